#include "model/rope_table.h"

static void fill(const trp_pass *p, trp_view cos_sin, const trp_rope_spec *rope,
                 const int32_t *positions, const float *inv_freq)
{
    TRP_RUN(p, rope_table, cos_sin, positions,
            trp_pass_upload(p, inv_freq, (size_t)rope->pairs * sizeof *inv_freq),
            rope->attention_factor);
}

/* For each row, its place in a table that has all rows with LongRoPE's short factors, and then all
 * with its long ones. Each sequence chooses for itself. */
static const int32_t *short_or_long(const trp_pass *p, const trp_rope_spec *rope)
{
    const trp_micro_batch *b = p->batch;
    int32_t *is_long = trp_arena_alloc(p->arena, (size_t)p->zigzag.tokens, sizeof *is_long);
    for (int64_t s = 0; s < b->sequences; s++) {
        bool reaches = false;
        for (int64_t t = b->cu_seqlens[s]; t < b->cu_seqlens[s + 1]; t++)
            reaches |= b->positions[t] >= rope->long_position;
        for (int64_t t = b->cu_seqlens[s]; t < b->cu_seqlens[s + 1]; t++)
            is_long[t] = reaches;
    }
    int32_t *places = trp_zigzag_take(&p->zigzag, is_long, p->arena);
    for (int64_t row = 0; row < p->zigzag.rows; row++)
        places[row] = (int32_t)(places[row] * p->zigzag.rows + row);
    return trp_pass_upload(p, places, (size_t)p->zigzag.rows * sizeof *places);
}

trp_view trp_rope_table(const trp_pass *p, const trp_rope_spec *rope, const float *inv_freq)
{
    if (!rope->pairs)
        return (trp_view){0};
    int64_t rows = p->zigzag.rows;
    trp_view cos_sin = trp_pass_floats(p, rows, 2 * rope->pairs);
    const int32_t *positions = trp_pass_upload_rows(p, p->batch->positions);
    if (!rope->long_inv_freq) {
        fill(p, cos_sin, rope, positions, inv_freq);
        return cos_sin;
    }
    trp_view both = trp_pass_floats(p, 2 * rows, cos_sin.cols);
    fill(p, trp_view_rows(both, 0, rows), rope, positions, inv_freq);
    fill(p, trp_view_rows(both, rows, rows), rope, positions, rope->long_inv_freq);
    TRP_RUN(p, gather, cos_sin, both, short_or_long(p, rope));
    return cos_sin;
}
