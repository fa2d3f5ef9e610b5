#include "batch/shard.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/random.h"
#include "batch/labels.h"

const char *const trp_shard_mode_names[] = {"zigzag", "striped", "contiguous", NULL};

/* Transformer Engine caches its plans by the longest length, so few different ones are better. */
enum { MAX_LENGTH_MULTIPLE = 64 };

static int64_t chunks_of(const trp_whole *whole)
{
    return whole->mode == TRP_ZIGZAG ? 2 * whole->cp_size : whole->cp_size;
}

/* A packed batch in contiguous mode is cut as one stretch; otherwise each sequence is. */
static bool cuts_whole_row(const trp_whole *whole)
{
    return whole->layout.packed && whole->mode == TRP_CONTIGUOUS;
}

static bool divides(const trp_whole *whole)
{
    if (cuts_whole_row(whole))
        return trp_layout_cells(&whole->layout) % chunks_of(whole) == 0;
    for (size_t s = 0; s < whole->layout.count; s++)
        if (whole->layout.sequences[s].span % chunks_of(whole))
            return false;
    return true;
}

static inline void move(char *all, char *part, size_t bytes, bool to_part)
{
    memcpy(to_part ? part : all, to_part ? all : part, bytes);
}

/* Copies one rank's cells between the data of a whole tensor and that of its shard. */
static void exchange(const trp_whole *whole, const trp_tensor *full, const void *shard, size_t rank,
                     bool to_part)
{
    size_t cells = (size_t)trp_layout_cells(&whole->layout), chunks = (size_t)chunks_of(whole);
    size_t cell = cells ? trp_tensor_bytes(full) / cells : 0;
    char *all = (char *)full->data, *part = (char *)shard;
    if (whole->mode == TRP_STRIPED) {
        for (size_t t = rank; t < cells; t += chunks, part += cell) {
            if (cell == 8) /* a constant size spares the call */
                move(all + t * 8, part, 8, to_part);
            else
                move(all + t * cell, part, cell, to_part);
        }
        return;
    }
    for (size_t s = 0; s < (cuts_whole_row(whole) ? 1 : whole->layout.count); s++) {
        size_t span = cuts_whole_row(whole) ? cells : (size_t)whole->layout.sequences[s].span;
        size_t chunk = span / chunks * cell;
        move(all + rank * chunk, part, chunk, to_part);
        part += chunk;
        if (whole->mode == TRP_ZIGZAG) {
            move(all + (chunks - 1 - rank) * chunk, part, chunk, to_part);
            part += chunk;
        }
        all += span * cell;
    }
}

static int pad(trp_whole *whole, const trp_record *batch, trp_arena *arena, trp_error *err)
{
    trp_layout old = whole->layout, *layout = &whole->layout;
    int64_t each = trp_lcm(old.pad_each, chunks_of(whole));
    if (each > TRP_MAX_MULTIPLE)
        return trp_fail(err, "sequences would be padded to multiples of %" PRId64, each);
    trp_notice_once("padding what does not divide by %" PRId64 ", so batches outgrow their budget; "
                    "pack-collate --pad-sequences-to %" PRId64 " avoids that",
                    chunks_of(whole), each);
    layout->sequences = NULL;
    layout->count = 0;
    size_t kept = cuts_whole_row(whole) ? old.count : trp_layout_before_filler(&old);
    for (size_t s = 0; s < kept; s++)
        trp_layout_add(layout, old.sequences[s], arena);
    if (cuts_whole_row(whole) && kept) {
        int64_t cells = trp_layout_cells(layout);
        int64_t more = trp_round_up(cells, trp_lcm(each, old.pad_whole)) - cells;
        layout->sequences[kept - 1].span += more;
        layout->filler += layout->filler ? more : 0;
    } else {
        layout->pad_each = each;
        trp_layout_pad(layout, arena);
    }
    layout->gaps = true;
    if (trp_layout_apply(layout, &old, batch, &whole->batch, arena, err) < 0)
        return -1;
    if (layout->pad_each > 1)
        trp_meta_set_int(&whole->batch.meta, "pad_sequences_to", layout->pad_each, arena);
    return trp_layout_of_batch(layout, &whole->batch, arena, err);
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

static void doubt(const trp_record *batch, const trp_layout *layout, bool shift, trp_arena *arena)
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

int trp_shard_prepare(trp_whole *whole, const trp_record *batch, const trp_sharding *sharding,
                      trp_arena *arena, trp_error *err)
{
    *whole = (trp_whole){trp_record_view(batch, arena), .cp_size = sharding->cp_size,
                         .mode = sharding->mode == TRP_UNSET ? TRP_ZIGZAG : sharding->mode};
    bool shift;
    if (trp_layout_of_batch(&whole->layout, batch, arena, err) < 0)
        return -1;
    if (whole->cp_size == 1)
        return 0;
    if (trp_labels_need_shift(batch, sharding->objective, &shift, err) < 0 ||
        (!divides(whole) && pad(whole, batch, arena, err) < 0))
        return -1;
    trp_record *out = &whole->batch;
    doubt(out, &whole->layout, shift, arena);
    trp_meta_set_int(&out->meta, "cp_batch", fingerprint(trp_batch_tokens(out)), arena);
    if (shift) {
        trp_tensor *labels = trp_record_find(out, "labels");
        *labels = trp_labels_shift(labels, &whole->layout, arena);
    } else if (trp_record_find(out, "shift_labels")) {
        trp_record_remove(out, "labels");
    }
    if (whole->layout.packed) {
        whole->layout.gaps = true;
        trp_layout_describe(&whole->layout, out, arena);
        round_scalar(out, "max_length_q", arena);
        round_scalar(out, "max_length_k", arena);
    }
    if (sharding->objective != TRP_UNSET)
        trp_meta_set_text(&out->meta, "objective", trp_objective_names[sharding->objective], arena);
    if (trp_batch_labels(out))
        trp_meta_set_int(&out->meta, "loss_tokens", trp_batch_loss_tokens(out), arena);
    trp_meta_set_int(&out->meta, "cp_size", whole->cp_size, arena);
    trp_meta_set_text(&out->meta, "cp_mode", trp_shard_mode_names[whole->mode], arena);
    return 0;
}

trp_tensor trp_shard_tensor(const trp_whole *whole, const trp_tensor *tensor, int64_t rank,
                            trp_arena *arena)
{
    trp_tensor shard = *tensor;
    if (whole->cp_size > 1) {
        shard.shape[1] /= whole->cp_size;
        exchange(whole, tensor, trp_tensor_alloc(&shard, arena), (size_t)rank, true);
    }
    return shard;
}

trp_record trp_shard_cut(const trp_whole *whole, int64_t rank, trp_arena *arena)
{
    trp_record shard = trp_record_view(&whole->batch, arena);
    const trp_tensor *tokens = trp_batch_tokens(&whole->batch);
    for (trp_tensor *t = shard.tensors; t < shard.tensors + shard.count; t++)
        if (trp_is_per_token(t, tokens))
            *t = trp_shard_tensor(whole, t, rank, arena);
    if (whole->cp_size > 1)
        trp_meta_set_int(&shard.meta, "cp_rank", rank, arena);
    return shard;
}

void trp_shard_count(trp_tally *tally, const trp_whole *whole, int64_t rank, trp_arena *arena)
{
    trp_tensor real = trp_layout_real(&whole->layout, &whole->batch, arena);
    trp_record written = rank == TRP_UNSET ? whole->batch : trp_shard_cut(whole, rank, arena);
    int64_t in = trp_count_other_than(&real, 0);
    if (rank != TRP_UNSET)
        real = trp_shard_tensor(whole, &real, rank, arena);
    int64_t out = trp_count_other_than(&real, 0);
    tally->tokens_in += in;
    tally->tokens_out += out;
    tally->tokens_skipped += in - out;
    tally->padding += (int64_t)trp_tensor_count(&real) - out;
    tally->loss_tokens += trp_batch_loss_tokens(&written);
    tally->batches++;
}

/* Sets up the whole batch after the shape of its first shard. */
static int merger_begin(trp_merger *merger, const trp_record *shard, const trp_sharding *sharding,
                        trp_arena *arena, trp_error *err)
{
    trp_whole *whole = &merger->whole;
    const trp_tensor *tokens = trp_batch_tokens(shard);
    *whole = (trp_whole){.cp_size = sharding->cp_size, .mode = sharding->mode};
    int mode = whole->mode == TRP_UNSET ? TRP_ZIGZAG : whole->mode;
    if (trp_meta_choice(&shard->meta, "cp_mode", trp_shard_mode_names, &mode, err) < 0)
        return trp_fail_at(err, "meta");
    if (whole->mode != TRP_UNSET && whole->mode != mode)
        return trp_misuse(err, "the shards were cut with --mode %s", trp_shard_mode_names[mode]);
    whole->mode = mode;
    merger->first = trp_meta_copy(&shard->meta, arena);
    merger->seen = trp_arena_zeroed(arena, (size_t)whole->cp_size, sizeof(bool));

    trp_record *batch = &whole->batch;
    *batch = trp_record_view(shard, arena);
    trp_meta_set(&batch->meta, "cp_size", NULL, arena);
    trp_meta_set(&batch->meta, "cp_rank", NULL, arena);
    trp_meta_set(&batch->meta, "cp_mode", NULL, arena);
    trp_meta_set(&batch->meta, "cp_batch", NULL, arena);
    for (trp_tensor *t = batch->tensors; t < batch->tensors + batch->count; t++) {
        t->name = trp_arena_text(arena, t->name);
        if (trp_is_per_token(t, tokens)) {
            t->shape[1] *= whole->cp_size;
            trp_tensor_alloc(t, arena);
        } else {
            t->data = trp_arena_copy(arena, t->data, trp_tensor_bytes(t));
        }
    }
    if (trp_layout_of_batch(&whole->layout, batch, arena, err) < 0)
        return -1;
    if (whole->cp_size > 1 && !divides(whole))
        return trp_fail(err,
                        "its sequences do not divide into %" PRId64 " chunks, so it is not a %s "
                        "shard",
                        chunks_of(whole), trp_shard_mode_names[mode]);
    return 0;
}

static int check_sibling(const trp_merger *merger, const trp_record *shard, trp_error *err)
{
    static const char *const keys[] = {"cp_batch", "step", "loss_tokens", "dataset", "cp_mode"};
    static const char *const names[] = {"cu_seq_lens_q", "cu_seq_lens_q_padded", "doc_ids"};
    const trp_record *batch = &merger->whole.batch;
    const char *odd = shard->count != batch->count ? "list of tensors" : NULL;
    for (size_t i = 0; i < TRP_COUNT(keys); i++)
        if (!trp_same(trp_meta_get(&shard->meta, keys[i]), trp_meta_get(&merger->first, keys[i])))
            odd = keys[i];
    for (size_t i = 0; i < TRP_COUNT(names); i++)
        if (!trp_tensor_equal(trp_record_find(shard, names[i]), trp_record_find(batch, names[i])))
            odd = names[i];
    return odd ? trp_fail(err, "its %s differs from that of the other shards of the batch", odd)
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
    if ((!merger->count && merger_begin(merger, shard, sharding, arena, err) < 0) ||
        check_sibling(merger, shard, err) < 0)
        return -1;
    if (merger->seen[rank])
        return trp_fail(err, "a second shard of rank %" PRId64 " for one batch", rank);
    merger->seen[rank] = true;

    trp_whole *whole = &merger->whole;
    trp_record *batch = &whole->batch;
    for (const trp_tensor *t = batch->tensors; t < batch->tensors + batch->count; t++) {
        const trp_tensor *part = trp_record_find(shard, t->name);
        if (!trp_is_per_token(t, trp_batch_tokens(batch))) {
            if (!trp_tensor_equal(t, part))
                trp_notice_once("%s differs between the shards, but only the first one's is kept: "
                                "its first two dimensions are not those of input_ids",
                                t->name);
            continue;
        }
        trp_tensor due = *t;
        due.shape[1] /= size;
        if (!part || part->dtype != due.dtype || !trp_tensor_same_shape(part, &due))
            return trp_fail(err, "%s is missing, or unlike that of the other shards", t->name);
        if (size == 1)
            memcpy((void *)t->data, part->data, trp_tensor_bytes(t));
        else
            exchange(whole, t, part->data, (size_t)rank, false);
    }
    if (++merger->count == size && size > 1)
        trp_layout_describe(&whole->layout, batch, arena);
    return 0;
}
