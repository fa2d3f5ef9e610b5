#include "batch/shard.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/random.h"
#include "batch/labels.h"

/* Transformer Engine caches its plans by the longest length, so few different ones are better. */
enum { MAX_LENGTH_MULTIPLE = 64 };

static int pad(trp_unsharded *unsharded, const trp_record *batch, trp_arena *arena, trp_error *err)
{
    trp_layout old = unsharded->layout, *layout = &unsharded->layout;
    int64_t multiple = trp_lcm(old.pad_sequences_to, trp_unsharded_chunks(unsharded));
    if (multiple > TRP_MAX_MULTIPLE)
        return trp_fail(err, "sequences would be padded to multiples of %" PRId64, multiple);
    trp_notice_once("padding what does not divide by %" PRId64 ", so batches outgrow their budget; "
                    "pack-collate --pad-sequences-to %" PRId64 " avoids that",
                    trp_unsharded_chunks(unsharded), multiple);
    layout->sequences = NULL;
    layout->count = 0;
    size_t kept = trp_unsharded_is_one_span(unsharded) ? old.count : trp_layout_before_filler(&old);
    for (size_t s = 0; s < kept; s++)
        trp_layout_add(layout, old.sequences[s], arena);
    if (trp_unsharded_is_one_span(unsharded) && kept) {
        int64_t size = trp_layout_size(layout);
        int64_t more = trp_round_up(size, trp_lcm(multiple, old.pad_to_multiple_of)) - size;
        layout->sequences[kept - 1].span += more;
        layout->filler += layout->filler ? more : 0;
    } else {
        layout->pad_sequences_to = multiple;
        trp_layout_pad(layout, arena);
    }
    layout->has_padded_cu_seqlens = true;
    if (trp_layout_apply(layout, &old, batch, &unsharded->batch, arena, err) < 0)
        return -1;
    if (layout->pad_sequences_to > 1)
        trp_meta_set_int(&unsharded->batch.meta, "pad_sequences_to", layout->pad_sequences_to,
                         arena);
    return trp_layout_of_batch(layout, &unsharded->batch, arena, err);
}

static void round_scalar(trp_record *batch, const char *name, trp_arena *arena)
{
    const trp_tensor *old = trp_record_find(batch, name);
    int64_t value = trp_round_up(trp_int_at(old->data, old->dtype, 0), MAX_LENGTH_MULTIPLE);
    trp_record_put_scalar(batch, name, value > INT32_MAX ? TRP_I64 : old->dtype, value, arena);
}

/* Tells the shards of one batch from those of another with the same step and boundaries. */
static int64_t fingerprint(const trp_tensor *tokens)
{
    enum { SAMPLES = 64 };
    size_t count = trp_tensor_count(tokens);
    uint64_t mixed = count;
    for (size_t t = 0; t < count; t += count / SAMPLES | 1)
        mixed = trp_splitmix(mixed, (uint64_t)trp_int_at(tokens->data, tokens->dtype, t));
    return (int64_t)(mixed >> 33);
}

static void warn_of_pitfalls(const trp_record *batch, const trp_layout *layout, bool shift,
                             trp_arena *arena)
{
    const trp_tensor *given = trp_record_find(batch, "position_ids");
    if (given && !layout->packed && !trp_record_find(batch, "attention_mask")) {
        const int64_t *positions = trp_tensor_as(given, TRP_I64, arena);
        for (size_t t = 0, n = trp_tensor_count(given); t < n; t++)
            if (positions[t] == 0 && t % (size_t)given->shape[1])
                trp_notice_once("position_ids restart within a row, but without cu_seq_lens_q each "
                                "row is cut as one sequence");
    }
    if (shift && trp_record_find(batch, "loss_mask"))
        trp_notice_once("labels are shifted, but loss_mask stays in line with input_ids");
}

int trp_shard_prepare(trp_unsharded *unsharded, const trp_record *batch,
                      const trp_sharding *sharding, trp_arena *arena, trp_error *err)
{
    *unsharded = (trp_unsharded){.batch = trp_record_view(batch, arena),
                                 .cp_size = sharding->cp_size,
                                 .mode = sharding->mode == TRP_UNSET ? TRP_ZIGZAG : sharding->mode};
    bool shift;
    if (trp_layout_of_batch(&unsharded->layout, batch, arena, err) < 0)
        return -1;
    if (unsharded->cp_size == 1)
        return 0;
    if (trp_labels_need_shift(batch, sharding->objective, &shift, err) < 0 ||
        (!trp_unsharded_divides(unsharded) && pad(unsharded, batch, arena, err) < 0))
        return -1;
    trp_record *out = &unsharded->batch;
    warn_of_pitfalls(out, &unsharded->layout, shift, arena);
    trp_meta_set_int(&out->meta, "cp_batch", fingerprint(trp_batch_tokens(out)), arena);
    if (shift) {
        trp_tensor *labels = trp_record_find(out, "labels"), *weights = trp_batch_weights(out);
        if (weights)
            *weights = trp_weights_shift(weights, &unsharded->layout, arena);
        *labels = trp_labels_shift(labels, &unsharded->layout, arena);
    } else if (trp_record_find(out, "shift_labels")) {
        trp_record_remove(out, "labels");
    }
    if (unsharded->layout.packed) {
        unsharded->layout.has_padded_cu_seqlens = true;
        trp_layout_describe(&unsharded->layout, out, arena);
        round_scalar(out, "max_length_q", arena);
        round_scalar(out, "max_length_k", arena);
    }
    if (sharding->objective != TRP_UNSET)
        trp_meta_set_text(&out->meta, "objective", trp_objective_names[sharding->objective], arena);
    if (trp_batch_labels(out))
        trp_meta_set_int(&out->meta, "loss_tokens", trp_batch_loss_tokens(out), arena);
    trp_meta_set_int(&out->meta, "cp_size", unsharded->cp_size, arena);
    trp_meta_set_text(&out->meta, "cp_mode", trp_shard_mode_names[unsharded->mode], arena);
    return 0;
}

static trp_tensor shard_of(const trp_unsharded *unsharded, const trp_tensor *tensor, int64_t rank,
                           trp_arena *arena)
{
    trp_tensor shard = *tensor;
    if (unsharded->cp_size > 1) {
        shard.shape[1] /= unsharded->cp_size;
        trp_unsharded_copy(unsharded, tensor, trp_tensor_alloc(&shard, arena), (size_t)rank, true);
    }
    return shard;
}

trp_record trp_shard_cut(const trp_unsharded *unsharded, int64_t rank, trp_arena *arena)
{
    trp_record shard = trp_record_view(&unsharded->batch, arena);
    const trp_tensor *tokens = trp_batch_tokens(&unsharded->batch);
    for (trp_tensor *t = shard.tensors; t < shard.tensors + shard.count; t++)
        if (trp_is_per_token(t, tokens))
            *t = shard_of(unsharded, t, rank, arena);
    if (unsharded->cp_size > 1)
        trp_meta_set_int(&shard.meta, "cp_rank", rank, arena);
    return shard;
}

void trp_shard_count(trp_token_counts *counts, const trp_unsharded *unsharded, int64_t rank,
                     trp_arena *arena)
{
    trp_tensor real = trp_layout_real(&unsharded->layout, &unsharded->batch, arena);
    trp_record written =
        rank == TRP_UNSET ? unsharded->batch : trp_shard_cut(unsharded, rank, arena);
    int64_t in = trp_count_other_than(&real, 0);
    if (rank != TRP_UNSET)
        real = shard_of(unsharded, &real, rank, arena);
    int64_t out = trp_count_other_than(&real, 0);
    counts->tokens_in += in;
    counts->tokens_out += out;
    counts->tokens_skipped += in - out;
    counts->padding += (int64_t)trp_tensor_count(&real) - out;
    counts->loss_tokens += trp_batch_loss_tokens(&written);
    counts->batches++;
}
