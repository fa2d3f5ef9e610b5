/* What the targets of blends, marks and indexes share. */
#include "base/path.h"
#include "fuzz.h"

static void put_source(const char *name, int documents, int choices)
{
    trp_buf text = {0};
    for (int d = 0; d < documents; d++) {
        trp_buf_puts(&text, "{\"input_ids\":[9");
        for (int t = d * d % 13; t > 0; t--)
            trp_buf_puts(&text, ",7");
        trp_buf_puts(&text, choices
                                ? trp_arena_printf(&fuzz_arena, "],\"group\":%d,\"choice\":%d}\n",
                                                   d / choices, d % choices)
                                : "]}\n");
    }
    fuzz_unpack(text.data, text.size, name);
    trp_buf_free(&text);
}

void fuzz_put_sources(void)
{
    put_source("a", 24, 0);
    put_source("b", 3, 0);
    put_source("g", 8, 2);
}

int fuzz_pack(const char *name, trp_pack_options options, const char *mark, trp_error *err)
{
    const char *path = trp_path_join(fuzz_folder, name, &fuzz_arena);
    trp_io io = {.files = {&path, 1},
                 .output = "/dev/null",
                 .blend = trp_ends_with(name, ".json") ? path : NULL,
                 .raw = {TRP_UNSET, TRP_UNSET},
                 .cluster.world.size = 1};
    return trp_run_pack(&io, options, NULL, mark, err);
}
