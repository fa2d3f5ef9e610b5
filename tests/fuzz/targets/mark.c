/* A resume mark, after a digit that chooses the run that goes on from it. */
#include "feed/mark.h"
#include "../fuzz.h"

static const char blend[] =
    "{\"tokens\":500,\"phases\":[{\"from_tokens\":200,\"weights\":{\"a\":1,\"b\":1}}],"
    "\"sources\":{\"a\":{\"files\":\"a\",\"held_out\":0.1},\"b\":{\"files\":\"b\"}}}";

static const struct {
    const char *input;
    int strategy, layout, balance;
    int64_t max_length;
} runs[] = {{"a", TRP_GREEDY, TRP_THD, TRP_UNBALANCED, 16},
            {"g", TRP_BEST_FIT, TRP_THD, TRP_BALANCE_STEPS, 16},
            {"blend.json", TRP_GREEDY, TRP_THD, TRP_BALANCE_RANKS, 4},
            {"blend.json", TRP_FILL, TRP_THD, TRP_UNBALANCED, 16},
            {"blend.json", TRP_GREEDY, TRP_FIXED, TRP_UNBALANCED, 8},
            {"blend.json", TRP_BEST_FIT, TRP_PADDED, TRP_UNBALANCED, 8},
            {"blend.json", TRP_BEST_FIT, TRP_THD, TRP_BALANCE_STEPS, 16},
            {"blend.json", TRP_GREEDY, TRP_THD, TRP_BALANCE_STEPS, 16}};

int fuzz_mark(char *data, size_t size, trp_error *err)
{
    trp_mark mark, again;
    const char *text = trp_arena_copy(&fuzz_arena, data + !!size, size - !!size);
    /* A mark that is refused has its numbers all the same. Written anew they have the right
     * checksum, without which few changes would get further. */
    bool accepted = trp_mark_parse(&mark, text, err) == 0;
    text = trp_mark_text(&mark, &fuzz_arena);
    if (trp_mark_parse(&again, text, err) < 0) {
        REQUIRE(!accepted);
        return -1;
    }
    mark.options &= TRP_HASH_MASK;
    REQUIRE(!memcmp(&mark, &again, sizeof mark));

    size_t run = (uint8_t)*data % TRP_COUNT(runs);
    trp_pack_options options = trp_pack_defaults();
    options.strategy = runs[run].strategy;
    options.layout = runs[run].layout;
    options.balance = runs[run].balance;
    options.max_length = runs[run].max_length;
    options.max_tokens = 32;
    options.buffer_tokens = 160;
    options.dp_size = 2;
    options.dp_rank = 1;
    fuzz_put_sources();
    fuzz_unpack(blend, sizeof blend - 1, "blend.json");
    return fuzz_pack(runs[run].input, options, text, err);
}
