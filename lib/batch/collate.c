#include "batch/collate.h"

#include <inttypes.h>

#include "base/notice.h"
#include "batch/collate_meta.h"
#include "batch/labels.h"
#include "simd/kernel.h"

typedef struct {
    const trp_pack_options *options;
    const trp_batch_plan *plan;
    trp_layout layout;
    int64_t *offset; /* where each piece starts in the batch */
    int64_t tokens;
    trp_dtype ints;
    trp_record batch;
    trp_arena *arena;
} builder;

static void lay_out(builder *b)
{
    const trp_pack_options *o = b->options;
    const trp_batch_plan *plan = b->plan;
    trp_layout *layout = &b->layout;
    *layout = (trp_layout){.packed = o->layout == TRP_THD,
                           .pad_id = TRP_MAX(plan->pieces[0].from->vocab.pad_id, 0),
                           .pad_sequences_to = o->pad_sequences_to,
                           .pad_to_multiple_of = o->pad_to_multiple_of};
    b->offset = trp_arena_alloc(b->arena, plan->count, sizeof *b->offset);
    for (size_t i = 0; i < plan->count; i++) {
        int64_t length = plan->pieces[i].length;
        b->offset[i] = b->tokens;
        b->tokens += length;
        if (o->layout != TRP_FIXED)
            trp_layout_add(layout,
                           (trp_sequence){.length = length, .span = length, .copied = length},
                           b->arena);
    }
    if (o->layout == TRP_FIXED) {
        for (int64_t at = 0; at < b->tokens; at += o->max_length) {
            int64_t length = TRP_MIN(o->max_length, b->tokens - at);
            trp_layout_add(
                layout, (trp_sequence){.length = length, .span = o->max_length, .copied = length},
                b->arena);
            layout->filler = o->max_length - length;
        }
        return;
    }
    trp_layout_pad(layout, b->arena);
    for (size_t i = 1; i < plan->count; i++)
        b->offset[i] = b->offset[i - 1] + layout->sequences[i - 1].span;
}

/* The piece at *next, joined with those after it if no padding lies between them. */
static trp_piece next_span(const builder *b, size_t *next)
{
    size_t count = b->plan->count;
    bool dense = b->offset[count - 1] + b->plan->pieces[count - 1].length == b->tokens;
    return trp_pieces_join(b->plan->pieces, dense ? count : *next + 1, next);
}

enum { PREFETCH_AHEAD = 2, PREFETCH_BYTES = 1024 };

/* Best fit's pieces are scattered over its buffer, so the hardware cannot predict them. */
static void prefetch(const trp_piece *piece, size_t field)
{
    const struct trp_column *column = &piece->from->columns[field];
    size_t size = trp_dtype_size(column->dtype), bytes = (size_t)piece->length * size;
    for (size_t at = 0; column->data && at < TRP_MIN(bytes, PREFETCH_BYTES); at += 64)
        __builtin_prefetch((const char *)column->data + (size_t)piece->at * size + at);
}

/* A padded tensor of one field of the pieces. Those that lack the field give zeros. */
static trp_tensor gather(builder *b, const char *name, size_t field, trp_dtype dtype)
{
    trp_tensor tensor = trp_layout_tensor(&b->layout, name, dtype, b->arena);
    size_t size = trp_dtype_size(dtype);
    for (size_t i = 0; i < b->plan->count;) {
        if (b->options->strategy == TRP_BEST_FIT && i + PREFETCH_AHEAD < b->plan->count)
            prefetch(&b->plan->pieces[i + PREFETCH_AHEAD], field);
        char *to = (char *)tensor.data + (size_t)b->offset[i] * size;
        trp_piece span = next_span(b, &i);
        trp_piece_read(&span, field, to, dtype);
    }
    trp_layout_fill(&b->layout, &tensor);
    return tensor;
}

/* What each token of the piece would be labelled with: its label or id, less the loss masks. */
static void read_targets(const trp_piece *piece, int32_t *targets)
{
    const struct trp_column *columns = piece->from->columns;
    trp_piece_read(piece, columns[TRP_LABELS].data ? TRP_LABELS : TRP_INPUT_IDS, targets, TRP_I32);
    for (int field = TRP_LOSS_MASK; field <= TRP_ASSISTANT_MASKS; field++) {
        const uint8_t *mask = columns[field].data;
        if (!mask)
            continue;
        int32_t last = piece->length - 1;
        for (int64_t t = 1, at = piece->at; t < last; t++)
            targets[t] = mask[at + t] ? targets[t] : TRP_NO_LOSS;
        targets[0] = mask[trp_piece_token(piece, 0)] ? targets[0] : TRP_NO_LOSS;
        targets[last] = mask[trp_piece_token(piece, last)] ? targets[last] : TRP_NO_LOSS;
    }
}

static void mask(builder *b, int32_t *ids, int32_t *labels, trp_torch_rng *rng)
{
    const trp_batch_plan *plan = b->plan;
    trp_mask_row *rows = trp_arena_alloc(b->arena, plan->count, sizeof *rows);
    for (size_t i = 0; i < plan->count; i++) {
        rows[i] = (trp_mask_row){
            .ids = ids + b->offset[i], .labels = labels + b->offset[i], .piece = &plan->pieces[i]};
        if (b->options->rng == TRP_COUNTER)
            trp_mask_counter(b->options, &rows[i]);
    }
    if (b->options->rng == TRP_TORCH)
        trp_mask_torch(b->options, rng, plan, rows, b->arena);
}

static void put_as_ints(builder *b, trp_tensor tensor)
{
    tensor.data = trp_tensor_as(&tensor, b->ints, b->arena);
    tensor.dtype = b->ints;
    trp_record_append(&b->batch, tensor, b->arena);
}

/* Ids are checked here, not on input, so that a rank reads no tokens but its own. No id is
 * negative, so those of 64 bits can be taken as pairs of words. */
static void check_ids(const builder *b, const trp_tensor *ids)
{
    int64_t size = b->plan->pieces[0].from->vocab.size;
    if (size == TRP_UNSET || b->options->vocab.size != TRP_UNSET)
        return;
    size_t words = trp_tensor_bytes(ids) / sizeof(int32_t);
    if (trp_kernel->count_within(ids->data, words, 0, (int32_t)(size - 1)) < words)
        trp_notice_once("some input_ids are not below meta.vocab_size, %" PRId64, size);
}

/* --label-next-row: the token that is the target of the batch's last cell, if there is one. */
static bool find_next_token(const builder *b, trp_piece *token)
{
    const trp_piece *next = b->plan->next;
    if (!next || b->layout.filler ||
        !trp_vocab_equal(&next->from->vocab, &b->plan->pieces->from->vocab))
        return false;
    *token = next->length > 1 ? trp_piece_split((trp_piece[]){*next}, 1) : *next;
    return true;
}

/* For each row, the target of the next row's first token. */
static int32_t *next_row_targets(const builder *b, const int32_t *targets)
{
    size_t rows = b->layout.count;
    int32_t *firsts = trp_arena_alloc(b->arena, rows, sizeof *firsts);
    for (size_t r = 1; r < rows; r++)
        firsts[r - 1] = targets[(int64_t)r * b->options->max_length];
    firsts[rows - 1] = TRP_NO_LOSS;
    trp_piece next;
    if (find_next_token(b, &next))
        read_targets(&next, &firsts[rows - 1]);
    return firsts;
}

/* Returns the number of labels that take a loss. */
static int64_t put_ids_and_labels(builder *b, trp_torch_rng *rng)
{
    const trp_batch_plan *plan = b->plan;
    bool causal = b->options->objective == TRP_CAUSAL;
    trp_tensor ids = gather(b, "input_ids", TRP_INPUT_IDS, causal ? b->ints : TRP_I32);
    check_ids(b, &ids);
    trp_tensor labels = trp_layout_tensor(&b->layout, "labels", TRP_I32, b->arena);
    int32_t *label = (int32_t *)labels.data;
    for (size_t i = 0; i < plan->count;) {
        int32_t *targets = label + b->offset[i];
        trp_piece span = next_span(b, &i);
        read_targets(&span, targets);
    }
    if (!causal)
        mask(b, (int32_t *)ids.data, label, rng);
    for (size_t i = 0; i < plan->count; i++)
        for (int32_t t = 0; t < plan->pieces[i].overlap; t++)
            label[b->offset[i] + t] = TRP_NO_LOSS;
    trp_layout_fill(&b->layout, &labels);
    const int32_t *row_ends = b->options->label_next_row ? next_row_targets(b, label) : NULL;
    for (size_t s = 0; causal && s < b->layout.count; label += b->layout.sequences[s++].span)
        *label = TRP_NO_LOSS;
    if (b->options->shift_labels)
        labels = trp_labels_shift(&labels, &b->layout, b->arena);
    for (size_t r = 0; row_ends && r < b->layout.count; r++)
        ((int32_t *)labels.data)[(int64_t)(r + 1) * b->options->max_length - 1] = row_ends[r];
    put_as_ints(b, ids);
    put_as_ints(b, labels);
    return trp_count_other_than(&labels, TRP_NO_LOSS);
}

static bool has_weights(const trp_piece *piece)
{
    return piece->from->columns[TRP_LOSS_WEIGHTS].data;
}

static void read_weights(const trp_piece *piece, float *weights)
{
    if (has_weights(piece))
        trp_piece_read(piece, TRP_LOSS_WEIGHTS, weights, TRP_F32);
    else
        trp_fill(weights, TRP_F32, 1, 0, (size_t)piece->length);
}

/* Each weight lies in the cell of its label, shifted or not. */
static void put_loss_weights(builder *b)
{
    const trp_batch_plan *plan = b->plan;
    trp_piece next;
    bool has_next = b->options->label_next_row && find_next_token(b, &next);
    bool any = plan->weighted || (has_next && has_weights(&next));
    for (size_t i = 0; i < plan->count; i++)
        any |= has_weights(&plan->pieces[i]);
    if (!any)
        return;
    trp_tensor weights =
        trp_layout_tensor(&b->layout, trp_field_names[TRP_LOSS_WEIGHTS], TRP_F32, b->arena);
    float *weight = (float *)weights.data;
    for (size_t i = 0; i < plan->count; i++)
        read_weights(&plan->pieces[i], weight + b->offset[i]);
    trp_layout_fill(&b->layout, &weights);
    if (b->options->label_next_row) { /* the rows are then shifted as one sequence */
        size_t last = trp_tensor_count(&weights) - 1;
        memmove(weight, weight + 1, last * sizeof *weight);
        weight[last] = 0;
        if (has_next)
            read_weights(&next, weight + last);
    } else if (b->options->shift_labels) {
        weights = trp_weights_shift(&weights, &b->layout, b->arena);
    }
    trp_record_append(&b->batch, weights, b->arena);
}

/* JSON lines may give one field as integers in one document and as floats in the next. */
static void put_field(builder *b, const char *name, size_t field)
{
    bool found = false, all_bool = true;
    trp_dtype dtype = b->ints;
    for (size_t i = 0; i < b->plan->count; i++) {
        const struct trp_column *column = &b->plan->pieces[i].from->columns[field];
        if (!column->data)
            continue;
        found = true;
        all_bool &= column->dtype == TRP_BOOL;
        if (!trp_dtype_is_int(column->dtype))
            dtype = TRP_MAX(dtype, column->dtype == TRP_F64 ? TRP_F64 : TRP_F32);
        else if (trp_dtype_size(column->dtype) >= 4 && column->dtype != TRP_I32)
            dtype = TRP_MAX(dtype, TRP_I64);
    }
    /* The known masks are BOOL only inside; they came as numbers. */
    if (all_bool && trp_choice(trp_field_names, name) < 0)
        dtype = TRP_BOOL;
    if (found && !trp_record_find(&b->batch, name))
        trp_record_append(&b->batch, gather(b, name, field, dtype), b->arena);
}

/* position_ids (0, 1, 2, ... in each sequence), or else seq_idx (the sequence's number). */
static void put_sequence_indexes(builder *b, const char *name, trp_dtype dtype, bool positions)
{
    trp_tensor tensor = trp_layout_tensor(&b->layout, name, dtype, b->arena);
    char *to = (char *)tensor.data;
    for (size_t s = 0; s < b->layout.count; s++) {
        size_t span = (size_t)b->layout.sequences[s].span;
        trp_kernel->fill(to, dtype, positions ? 0 : (int64_t)s, positions, span);
        to += span * trp_dtype_size(dtype);
    }
    trp_record_append(&b->batch, tensor, b->arena);
}

static void put_doc_ids(builder *b)
{
    size_t count = b->plan->count;
    trp_tensor tensor = {"doc_ids", TRP_I64, 1, {(int64_t)count + (b->layout.filler > 0)}, NULL};
    int64_t *ids = trp_tensor_alloc(&tensor, b->arena);
    for (size_t i = 0; i < (size_t)tensor.shape[0]; i++)
        ids[i] = i < count ? b->plan->pieces[i].doc_id : -1;
    trp_record_append(&b->batch, tensor, b->arena);

    int64_t *offsets = trp_arena_zeroed(b->arena, count + 1, sizeof *offsets), any = 0;
    for (size_t i = 0; i < count; i++)
        any |= offsets[i] = b->plan->pieces[i].position;
    if (any)
        trp_meta_set_ids(&b->batch.meta, "doc_offsets",
                         (trp_ints){offsets, (size_t)tensor.shape[0]}, b->arena);
}

trp_record trp_collate(const trp_pack_options *o, const trp_batch_plan *plan, trp_torch_rng *rng,
                       trp_token_counts *counts, trp_arena *arena)
{
    builder b = {.options = o, .plan = plan, .ints = o->int32 ? TRP_I32 : TRP_I64, .arena = arena};
    lay_out(&b);
    int64_t loss_tokens = put_ids_and_labels(&b, rng);
    put_loss_weights(&b);
    put_field(&b, trp_field_names[TRP_TOKEN_TYPE_IDS], TRP_TOKEN_TYPE_IDS);
    for (size_t k = 0; k < o->keep.count; k++)
        put_field(&b, o->keep.at[k], TRP_KNOWN_FIELDS + k);
    if (o->layout == TRP_THD && !o->no_position_ids)
        put_sequence_indexes(&b, "position_ids", b.ints, true);
    if (o->seq_idx)
        put_sequence_indexes(&b, "seq_idx", TRP_I32, false);
    if (o->attention_mask || o->layout == TRP_PADDED)
        put_as_ints(&b, trp_layout_real(&b.layout, NULL, arena));
    if (o->doc_ids)
        put_doc_ids(&b);
    trp_collate_doc_fields(o, plan, b.layout.filler > 0, &b.batch, arena);
    trp_layout_describe(&b.layout, &b.batch, arena);
    trp_collate_meta(o, plan, &b.layout, loss_tokens, &b.batch, arena);
    counts->loss_tokens += loss_tokens;
    counts->padding += trp_layout_size(&b.layout) - b.tokens;
    return b.batch;
}
