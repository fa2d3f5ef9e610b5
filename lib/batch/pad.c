#include "batch/layout.h"
#include "batch/piece_lists.h"

void trp_layout_pad(trp_layout *layout, trp_arena *arena)
{
    int64_t multiple = trp_lcm(layout->pad_sequences_to, layout->pad_to_multiple_of);
    int64_t width = trp_round_up(trp_layout_longest(layout), multiple);
    for (trp_sequence *s = layout->sequences; s < layout->sequences + layout->count; s++)
        s->span = layout->packed ? trp_round_up(s->span, layout->pad_sequences_to) : width;
    if (!layout->packed)
        return;
    int64_t size = trp_layout_size(layout);
    layout->has_padded_cu_seqlens |= layout->pad_sequences_to > 1;
    layout->filler = trp_round_up(size, multiple) - size;
    if (layout->filler)
        trp_layout_add(
            layout,
            (trp_sequence){.length = layout->filler, .span = layout->filler, .parent = SIZE_MAX},
            arena);
}

/* The elements that a tensor has for each index of its first dims dimensions. */
static size_t inner_count(const trp_tensor *tensor, int dims)
{
    size_t count = 1;
    for (int i = dims; i < tensor->ndim; i++)
        count *= (size_t)tensor->shape[i];
    return count;
}

void trp_layout_fill(const trp_layout *layout, trp_tensor *tensor)
{
    bool positions = trp_same(tensor->name, "position_ids");
    bool numbers = trp_same(tensor->name, "seq_idx");
    bool labels = trp_same(tensor->name, "labels") || trp_same(tensor->name, "shift_labels");
    int64_t value = labels ? TRP_NO_LOSS : trp_same(tensor->name, "input_ids") ? layout->pad_id : 0;
    size_t inner = inner_count(tensor, 2), token_bytes = inner * trp_dtype_size(tensor->dtype);
    char *at = (char *)tensor->data;
    for (size_t i = 0; i < layout->count; at += (size_t)layout->sequences[i++].span * token_bytes) {
        size_t span = (size_t)layout->sequences[i].span, kept = (size_t)layout->sequences[i].copied;
        if (numbers && layout->packed)
            value = (int64_t)i, kept = 0;
        if (kept == span)
            continue;
        /* Positions run on through the padding, and it belongs to the sequence before it. */
        if (kept && (positions || numbers))
            value = (int64_t)((uint64_t)trp_int_at(at, tensor->dtype, kept - 1) + positions);
        else if (positions || (numbers && !layout->packed))
            value = 0;
        trp_fill(at + kept * token_bytes, tensor->dtype, value, positions, (span - kept) * inner);
    }
}

/* Whether the new layout is a prefix of the old one, without new padding. */
static bool keeps_offsets(const trp_layout *layout)
{
    int64_t offset = 0;
    for (const trp_sequence *s = layout->sequences; s < layout->sequences + layout->count;
         offset += s++->span)
        if (s->from != offset || s->copied != s->span)
            return false;
    return true;
}

static void move_tokens(const trp_layout *layout, trp_tensor *tensor, trp_arena *arena)
{
    const char *from = tensor->data;
    size_t token_bytes = inner_count(tensor, 2) * trp_dtype_size(tensor->dtype);
    tensor->shape[0] = layout->packed ? 1 : (int64_t)layout->count;
    tensor->shape[1] = layout->packed ? trp_layout_size(layout) : trp_layout_longest(layout);
    /* seq_idx is numbered anew even then. */
    if (keeps_offsets(layout) && !trp_same(tensor->name, "seq_idx"))
        return;
    char *to = trp_tensor_alloc(tensor, arena);
    for (const trp_sequence *s = layout->sequences; s < layout->sequences + layout->count; s++) {
        memcpy(to, from + (size_t)s->from * token_bytes, (size_t)s->copied * token_bytes);
        to += (size_t)s->span * token_bytes;
    }
    trp_layout_fill(layout, tensor);
}

static void gather_per_sequence(const trp_layout *layout, trp_tensor *tensor, trp_arena *arena)
{
    const char *from = tensor->data;
    size_t inner = inner_count(tensor, 1), size = inner * trp_dtype_size(tensor->dtype);
    tensor->shape[0] = (int64_t)layout->count;
    char *to = trp_tensor_alloc(tensor, arena);
    for (size_t s = 0; s < layout->count; s++, to += size) {
        if (layout->sequences[s].parent == SIZE_MAX)
            trp_fill(to, tensor->dtype, -1, 0, inner);
        else
            memcpy(to, from + layout->sequences[s].parent * size, size);
    }
}

/* Rows can show padding only by an attention_mask, or at the very end by meta.filler. */
static void mark_padding(trp_layout *layout, const trp_layout *old, trp_record *batch,
                         const trp_tensor *tokens, trp_arena *arena)
{
    int64_t real_end = trp_layout_size(old) - old->filler;
    bool padded = false;
    layout->filler = 0;
    for (const trp_sequence *s = layout->sequences; s < layout->sequences + layout->count; s++) {
        int64_t real = TRP_MAX(TRP_MIN(real_end - s->from, s->copied), 0);
        padded |= s->copied < s->span;
        if (old->filler)
            layout->filler = (real ? 0 : layout->filler) + s->span - real;
    }
    if (padded && !trp_record_find(batch, "attention_mask")) {
        trp_tensor mask = trp_layout_real(old, NULL, arena);
        mask.data = trp_tensor_as(&mask, tokens->dtype, arena);
        mask.dtype = tokens->dtype;
        trp_record_append(batch, mask, arena);
    }
}

int trp_layout_apply(const trp_layout *layout, const trp_layout *old, const trp_record *batch,
                     trp_record *out, trp_arena *arena, trp_error *err)
{
    const trp_tensor *tokens = trp_batch_tokens(batch);
    trp_layout next = *layout;
    /* The longest first: many rows that are each over the limit could overflow their sum. */
    if (trp_layout_longest(layout) > TRP_MAX_BATCH || trp_layout_size(layout) > TRP_MAX_BATCH)
        return trp_fail(err, "with its padding the batch is over the limit of 2147483647 tokens");
    *out = trp_record_view(batch, arena);
    if (!layout->packed)
        mark_padding(&next, old, out, tokens, arena);
    for (trp_tensor *t = out->tensors; t < out->tensors + out->count; t++) {
        bool per_sequence = t->ndim && t->shape[0] == (int64_t)old->count &&
                            (!layout->packed || trp_same(t->name, "doc_ids"));
        if (trp_is_per_token(t, tokens))
            move_tokens(&next, t, arena);
        else if (per_sequence)
            gather_per_sequence(&next, t, arena);
    }
    trp_piece_lists_follow(&out->meta, &next, old, batch, arena);
    trp_layout_describe(&next, out, arena);
    return 0;
}
