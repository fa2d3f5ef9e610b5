/* A blend file, and the order that it gives the files a, b and g. */
#include "../fuzz.h"
#include "feed/blend_order.h"

enum { STEPS = 60 };

static void check_spec(const trp_blend_spec *spec)
{
    REQUIRE(spec->source_count && spec->phase_count && !spec->phases[0].from_tokens);
    REQUIRE(spec->tokens > 0 || spec->epochs > 0);
    for (size_t s = 0; s < spec->source_count; s++) {
        const trp_source_spec *source = &spec->sources[s];
        REQUIRE(!s || strcmp(source[-1].name, source->name) < 0);
        REQUIRE(source->files.count && source->held_out >= 0 && source->held_out <= 1);
        REQUIRE(spec->as_written[s] < spec->source_count);
    }
    for (size_t p = 1; p < spec->phase_count; p++)
        REQUIRE(spec->phases[p].from_tokens > spec->phases[p - 1].from_tokens);
}

/* The fuzzer must open no other files than its own. */
static bool stays_in_folder(const trp_blend_spec *spec)
{
    for (const trp_source_spec *s = spec->sources; s < spec->sources + spec->source_count; s++)
        for (size_t f = 0; f < s->files.count; f++)
            if (strpbrk(s->files.at[f], "/.-~\\"))
                return false;
    return true;
}

/* From this many tokens on, a seek must give the documents that reading on gives. */
static int check_order(const trp_blend *blend, int64_t from, trp_error *err)
{
    trp_blend_order read, sought = {0};
    trp_blend_document want, got;
    int rc = trp_blend_order_init(&read, blend, err);
    if (rc == 0)
        rc = trp_blend_order_seek(&read, from, err);
    for (int step = 0; rc >= 0 && step < STEPS; step++) {
        int64_t before = read.tokens;
        if ((rc = trp_blend_order_next(&read, &want, err)) <= 0)
            break;
        REQUIRE(blend->spec.phases[want.phase].weights[want.source] > 0);
        REQUIRE(before >= blend->spec.phases[want.phase].from_tokens);
        if (step % 20 != 19)
            continue;
        REQUIRE(trp_blend_order_init(&sought, blend, err) == 0 &&
                trp_blend_order_seek(&sought, before, err) == 0 &&
                trp_blend_order_next(&sought, &got, err) == 1);
        REQUIRE(got.source == want.source && got.ref.doc_id == want.ref.doc_id &&
                sought.tokens == read.tokens && sought.documents == read.documents);
        trp_blend_order_free(&sought);
    }
    trp_blend_order_free(&read);
    return TRP_MIN(rc, 0);
}

int fuzz_blend(char *data, size_t size, trp_error *err)
{
    const trp_raw_flags raw = {TRP_UNSET, TRP_UNSET};
    trp_blend_spec spec;
    if (trp_blend_parse(&spec, data, size, raw, &fuzz_arena, err) < 0)
        return -1;
    check_spec(&spec);
    if (!stays_in_folder(&spec))
        return 0;
    fuzz_put_sources();
    trp_blend blend;
    int rc = trp_blend_open(&blend, fuzz_unpack(data, size, ".blend.json"),
                            (trp_read_options){.raw = &raw}, true, err);
    int64_t last_phase = spec.phases[spec.phase_count - 1].from_tokens;
    if (rc == 0 && (rc = check_order(&blend, 0, err)) == 0)
        rc = check_order(&blend, TRP_MAX(TRP_MAX(last_phase, spec.tokens) - 200, 1), err);
    trp_blend_close(&blend);
    return rc;
}
