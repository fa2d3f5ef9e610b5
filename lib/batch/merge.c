#include "batch/merge.h"

#include <inttypes.h>

#include "base/notice.h"

/* Sets up the whole batch after the shape of its first shard. */
static int begin_batch(trp_merger *merger, const trp_record *shard, const trp_sharding *sharding,
                       trp_arena *arena, trp_error *err)
{
    trp_unsharded *unsharded = &merger->unsharded;
    const trp_tensor *tokens = trp_batch_tokens(shard);
    *unsharded = (trp_unsharded){.cp_size = sharding->cp_size, .mode = sharding->mode};
    int mode = unsharded->mode == TRP_UNSET ? TRP_ZIGZAG : unsharded->mode;
    if (trp_meta_choice(&shard->meta, "cp_mode", trp_shard_mode_names, &mode, err) < 0)
        return trp_fail_at(err, "meta");
    if (unsharded->mode != TRP_UNSET && unsharded->mode != mode)
        return trp_misuse(err, "the shards were cut with --mode %s", trp_shard_mode_names[mode]);
    unsharded->mode = mode;
    merger->first = trp_meta_copy(&shard->meta, arena);
    merger->seen = trp_arena_zeroed(arena, (size_t)unsharded->cp_size, sizeof(bool));

    trp_record *batch = &unsharded->batch;
    *batch = trp_record_view(shard, arena);
    trp_meta_set(&batch->meta, "cp_size", NULL, arena);
    trp_meta_set(&batch->meta, "cp_rank", NULL, arena);
    trp_meta_set(&batch->meta, "cp_mode", NULL, arena);
    trp_meta_set(&batch->meta, "cp_batch", NULL, arena);
    for (trp_tensor *t = batch->tensors; t < batch->tensors + batch->count; t++) {
        t->name = trp_arena_text(arena, t->name);
        if (trp_is_per_token(t, tokens)) {
            t->shape[1] *= unsharded->cp_size;
            void *data = trp_tensor_alloc(t, arena);
            if (trp_same(t->name, "attention_mask")) /* the layout is read before it is filled */
                memset(data, 0, trp_tensor_bytes(t));
        } else {
            t->data = trp_arena_copy(arena, t->data, trp_tensor_bytes(t));
        }
    }
    if (trp_layout_of_batch(&unsharded->layout, batch, arena, err) < 0)
        return -1;
    if (unsharded->cp_size > 1 && !trp_unsharded_divides(unsharded))
        return trp_fail(err,
                        "its sequences do not divide into %" PRId64 " chunks, so it is not a %s "
                        "shard",
                        trp_unsharded_chunks(unsharded), trp_shard_mode_names[mode]);
    return 0;
}

static int check_sibling(const trp_merger *merger, const trp_record *shard, trp_error *err)
{
    static const char *const keys[] = {"cp_batch", "step", "loss_tokens", "dataset", "cp_mode"};
    static const char *const names[] = {"cu_seq_lens_q", "cu_seq_lens_q_padded", "doc_ids"};
    const trp_record *batch = &merger->unsharded.batch;
    const char *differing = shard->count != batch->count ? "list of tensors" : NULL;
    for (size_t i = 0; i < TRP_COUNT(keys); i++)
        if (!trp_same(trp_meta_get(&shard->meta, keys[i]), trp_meta_get(&merger->first, keys[i])))
            differing = keys[i];
    for (size_t i = 0; i < TRP_COUNT(names); i++)
        if (!trp_tensor_equal(trp_record_find(shard, names[i]), trp_record_find(batch, names[i])))
            differing = names[i];
    return differing ? trp_fail(err, "its %s differs from that of the other shards of the batch",
                                differing)
                     : 0;
}

int trp_merger_add(trp_merger *merger, const trp_record *shard, const trp_sharding *sharding,
                   trp_arena *arena, trp_error *err)
{
    int64_t size = sharding->cp_size, rank = merger->count;
    if (trp_batch_check(shard, err) < 0)
        return -1;
    if (trp_meta_int(&shard->meta, "cp_size", 1, INT32_MAX, &size, err) < 0 ||
        trp_meta_int(&shard->meta, "cp_rank", 0, size - 1, &rank, err) < 0)
        return trp_fail_at(err, "meta");
    if (size != sharding->cp_size)
        return trp_fail(err, "the shards were cut with --cp-size %" PRId64, size);
    if (size > 1 && !trp_meta_get(&shard->meta, "cp_size"))
        trp_notice_once("the records have no meta.cp_size; taking them as shards in rank order");
    if ((!merger->count && begin_batch(merger, shard, sharding, arena, err) < 0) ||
        check_sibling(merger, shard, err) < 0)
        return -1;
    if (merger->seen[rank])
        return trp_fail(err, "a second shard of rank %" PRId64 " for one batch", rank);
    merger->seen[rank] = true;

    trp_unsharded *unsharded = &merger->unsharded;
    trp_record *batch = &unsharded->batch;
    for (const trp_tensor *t = batch->tensors; t < batch->tensors + batch->count; t++) {
        const trp_tensor *part = trp_record_find(shard, t->name);
        if (!trp_is_per_token(t, trp_batch_tokens(batch))) {
            if (!trp_tensor_equal(t, part))
                trp_notice_once("%s differs between the shards, but only the first one's is kept: "
                                "its first two dimensions are not those of input_ids",
                                t->name);
            continue;
        }
        trp_tensor expected = *t;
        expected.shape[1] /= size;
        if (!part || part->dtype != expected.dtype || !trp_tensor_same_shape(part, &expected))
            return trp_fail(err, "%s is missing, or unlike that of the other shards", t->name);
        if (size == 1)
            memcpy((void *)t->data, part->data, trp_tensor_bytes(t));
        else
            trp_unsharded_copy(unsharded, t, part->data, (size_t)rank, false);
    }
    if (++merger->count == size && size > 1)
        trp_layout_describe(&unsharded->layout, batch, arena);
    return 0;
}
