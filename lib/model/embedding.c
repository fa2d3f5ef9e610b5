#include "model/embedding.h"

/* ESM zeroes the embeddings of masks, and scales the others as dropout would, relative to the share
 * of masks that it was trained with. */
static const float *token_dropout_scales(const trp_pass *p)
{
    const trp_micro_batch *b = p->batch;
    int64_t mask_id = p->model->spec.mask_token_id;
    float *scales = trp_arena_alloc(p->arena, (size_t)p->zigzag.tokens, sizeof *scales);
    for (int64_t s = 0; s < b->sequences; s++) {
        int64_t masks = 0, start = b->cu_seqlens[s], end = b->cu_seqlens[s + 1];
        for (int64_t t = start; t < end; t++)
            masks += b->ids[t] == mask_id;
        float scale = (1 - 0.15f * 0.8f) / (1 - (float)masks / (float)(end - start));
        for (int64_t t = start; t < end; t++)
            scales[t] = b->ids[t] == mask_id ? 0 : scale;
    }
    return trp_pass_upload_rows(p, scales);
}

/* The factor of each row's token embedding, on the device; NULL if all are 1. */
static const float *token_scales(const trp_pass *p)
{
    const trp_model_spec *spec = &p->model->spec;
    if (spec->token_dropout)
        return token_dropout_scales(p);
    if (spec->embedding_scale == 0)
        return NULL;
    float *scales = trp_arena_alloc(p->arena, (size_t)p->x.rows, sizeof *scales);
    for (int64_t row = 0; row < p->x.rows; row++)
        scales[row] = spec->embedding_scale;
    return trp_pass_upload(p, scales, (size_t)p->x.rows * sizeof *scales);
}

static void add_rows(const trp_pass *p, const trp_weight *table, int64_t first_id,
                     const int32_t *ids, const float *scales)
{
    if (table->data)
        TRP_RUN(p, embed, p->x, table, first_id, trp_pass_upload_rows(p, ids), scales);
}

/* As in Megatron's VocabParallelEmbedding, a rank adds only the tokens of its shard. */
void trp_embed(trp_pass *p)
{
    const trp_model *m = p->model;
    TRP_RUN(p, zero, p->x);
    add_rows(p, &m->embed_tokens, m->vocab.first, p->batch->ids, token_scales(p));
    trp_pass_all_reduce(p, &m->parallel.tp, p->x);
    add_rows(p, &m->embed_token_types, 0, p->batch->types, NULL);
    add_rows(p, &m->embed_positions, 0, p->batch->positions, NULL);
    if (m->embed_norm.weight.data)
        TRP_RUN(p, norm, p->x, p->x, &m->embed_norm, false);
}
