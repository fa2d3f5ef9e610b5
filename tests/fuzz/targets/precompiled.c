/* The charsmap of a Precompiled normalizer, as bytes and as tokenizer.json holds it. */
#include "tokenizer/precompiled.h"
#include "../fuzz.h"

static const char sample[] = "Hello, wORLD's 12 ab aab \t\r\n a\0b caf\u00e9 e\u0323\u0301 \ufb01 "
                             "\uff21\u2460\u00a0\u200b \u4e2d\u2581\U0001f600\u200d\U0001f600";

static const trp_charsmap *read_as_json(const char *data, size_t size, trp_error *err)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *base64 = trp_arena_zeroed(&fuzz_arena, 2 * size + 1, 1), *to = base64;
    for (size_t bit = 0; bit < 8 * size; bit += 6) {
        size_t at = bit / 8;
        int pair = (uint8_t)data[at] << 8 | (at + 1 < size ? (uint8_t)data[at + 1] : 0);
        *to++ = alphabet[pair >> (10 - bit % 8) & 63];
    }
    const char *text = trp_arena_printf(&fuzz_arena, "{\"precompiled_charsmap\":\"%s\"}", base64);
    trp_json json = trp_json_over(text, strlen(text));
    trp_json_tree tree = trp_json_tree_new("normalizer", NULL, &fuzz_arena, err);
    return trp_charsmap_read(trp_json_tree_parse(&tree, &json));
}

static void normalize(const trp_charsmap *map, trp_span text, trp_buf *out)
{
    trp_charsmap_apply(map, text, out);
    for (const char *p = text.at, *end = trp_span_end(text); p < end; p++) {
        const char *after = p, *found = trp_charsmap_longest_match(map, &after, end);
        REQUIRE(found ? after > p && after <= end : after == p);
        trp_buf_puts(out, found ? found : "");
    }
    REQUIRE(trp_utf8_check(trp_span_of(out)) == out->size);
}

int fuzz_precompiled(char *data, size_t size, trp_error *err)
{
    const trp_charsmap *maps[] = {trp_charsmap_new((trp_span){data, size}, &fuzz_arena),
                                  read_as_json(data, size, err)};
    REQUIRE(!maps[0] == !maps[1]);
    if (!maps[0])
        return -1;
    /* The end of the replacements is a text that the fuzzer can steer. */
    trp_span tail = {data + size - TRP_MIN(size, 64), TRP_MIN(size, 64)};
    tail.size = trp_utf8_check(tail);
    trp_buf outs[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        normalize(maps[i], TRP_SPAN(sample), &outs[i]);
        normalize(maps[i], tail, &outs[i]);
    }
    REQUIRE(trp_span_equal(trp_span_of(&outs[0]), trp_span_of(&outs[1])));
    for (uint8_t byte = 0; byte < 0x80; byte++) {
        const char key = (char)byte, *p = &key;
        REQUIRE(trp_charsmap_starts_ascii_key(maps[0], byte) ||
                !trp_charsmap_longest_match(maps[0], &p, &key + 1));
    }
    trp_buf_free(&outs[0]);
    trp_buf_free(&outs[1]);
    return 0;
}
