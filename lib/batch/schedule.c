#include "batch/schedule.h"

#include <inttypes.h>

#include "base/notice.h"
#include "batch/labels.h"
#include "batch/piece_lists.h"

int trp_schedule_check(const trp_schedule *s, trp_error *err)
{
    if (s->truncate && s->min_length < s->keep_multiple_of)
        return trp_misuse(err,
                          "--min-length %" PRId64 " is below --keep-multiple-of %" PRId64
                          ", so the first lengths would be 0",
                          s->min_length, s->keep_multiple_of);
    if (s->max_length == TRP_UNSET)
        return 0;
    if (s->max_length <= s->min_length)
        return trp_misuse(err,
                          "the full length, %" PRId64 " (--max-length), must be above "
                          "--min-length %" PRId64,
                          s->max_length, s->min_length);
    int64_t ratio = s->max_length / s->min_length;
    if (!s->truncate && (s->max_length % s->min_length || (ratio & (ratio - 1))))
        return trp_misuse(err,
                          "the full length, %" PRId64
                          " (--max-length), is not --min-length %" PRId64
                          " times a power of two, so it cannot be split; change either, or "
                          "use --truncate",
                          s->max_length, s->min_length);
    return 0;
}

static bool warms_up(const trp_schedule *s, int64_t step)
{
    return s->warmup_steps && step <= s->warmup_steps;
}

int64_t trp_schedule_length(const trp_schedule *s, int64_t step)
{
    if (!warms_up(s, step))
        return s->max_length;
    int64_t x = s->min_length + (s->max_length - s->min_length) * step / s->warmup_steps;
    if (s->truncate)
        return x - x % s->keep_multiple_of;
    int64_t length = s->min_length;
    while (2 * length <= x)
        length *= 2;
    return length;
}

int64_t trp_schedule_next_change(const trp_schedule *s, int64_t step)
{
    int64_t length = trp_schedule_length(s, step), low = step, high = s->warmup_steps + 1;
    if (length == s->max_length)
        return TRP_UNSET;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(trp_schedule_length(s, middle) == length ? &low : &high) = middle;
    }
    return high;
}

/* Splits each sequence into pieces of at most length. To truncate instead, pass real, the mask of
 * tokens that are not padding: each sequence then keeps the piece with its first tokens. */
static trp_layout cut_layout(const trp_layout *old, int64_t length, const uint8_t *real,
                             trp_arena *arena)
{
    trp_layout layout = *old;
    layout.sequences = NULL;
    layout.count = 0;
    for (size_t i = 0, count = trp_layout_before_filler(old); i < count; i++) {
        const trp_sequence *s = &old->sequences[i];
        int64_t at = 0;
        while (real && !old->packed && at + length < s->length && !real[s->from + at])
            at++;
        do {
            trp_sequence piece = {.from = s->from + at, .parent = i};
            piece.length = piece.span = piece.copied = TRP_MIN(length, s->length - at);
            /* A sequence's last piece keeps the padding that it has use for. */
            if (old->packed && at + piece.length == s->length) {
                piece.span = at || old->pad_sequences_to > 1
                                 ? trp_round_up(piece.length, old->pad_sequences_to)
                                 : s->span;
                piece.copied = TRP_MIN(piece.span, s->span - at);
            }
            trp_layout_add(&layout, piece, arena);
            at += length;
        } while (at < s->length && !real);
    }
    trp_layout_pad(&layout, arena);
    return layout;
}

/* tensor may be NULL. */
static void set_cell(trp_tensor *tensor, int64_t offset, int64_t value)
{
    if (tensor)
        trp_fill((char *)tensor->data + (size_t)offset * trp_dtype_size(tensor->dtype),
                 tensor->dtype, value, 0, 1);
}

/* Counts from 0, up to a place where the old positions restart by themselves. */
static void restart_positions(trp_tensor *positions, int64_t offset, int64_t span, trp_arena *arena)
{
    char *at = (char *)positions->data + (size_t)offset * trp_dtype_size(positions->dtype);
    trp_tensor piece = {.dtype = positions->dtype, .ndim = 1, .shape = {span}, .data = at};
    const int64_t *old = trp_tensor_as(&piece, TRP_I64, arena);
    int64_t n = 0;
    while (n < span && old[n] != 0)
        n++;
    trp_fill(at, positions->dtype, 0, 1, (size_t)n);
}

/* The tensor of that name, if there is one, with data that it does not share with the old batch. */
static trp_tensor *writable_tensor(trp_record *batch, const trp_record *old, const char *name,
                                   trp_arena *arena)
{
    trp_tensor *tensor = trp_record_find(batch, name);
    if (tensor && tensor->data == trp_record_find(old, name)->data)
        tensor->data = trp_arena_copy(arena, tensor->data, trp_tensor_bytes(tensor));
    return tensor;
}

/* Makes each piece a sequence of its own, in a batch that trp_layout_apply has just made. */
static void fix_cut_boundaries(const trp_layout *layout, const trp_layout *old, bool causal,
                               trp_record *batch, const trp_record *uncut, trp_arena *arena)
{
    trp_tensor *positions = writable_tensor(batch, uncut, "position_ids", arena);
    trp_tensor *labels = causal ? writable_tensor(batch, uncut, "labels", arena) : NULL;
    trp_tensor *shifted = writable_tensor(batch, uncut, "shift_labels", arena);
    trp_tensor *weights = shifted && trp_batch_weights(batch)
                              ? writable_tensor(batch, uncut, "loss_weights", arena)
                              : NULL;
    int64_t offset = 0;
    for (const trp_sequence *s = layout->sequences; s < layout->sequences + layout->count;
         offset += s++->span) {
        if (!s->copied)
            continue;
        const trp_sequence *parent = &old->sequences[s->parent];
        set_cell(labels, offset, TRP_NO_LOSS);
        if (positions && s->from > parent->from)
            restart_positions(positions, offset, s->span, arena);
        if (s->from + s->length < parent->from + parent->length) {
            set_cell(shifted, offset + s->length - 1, TRP_NO_LOSS);
            set_cell(weights, offset + s->length - 1, 0);
        }
    }
}

static int64_t count_tokens(const trp_layout *layout, const trp_record *batch, trp_arena *arena)
{
    trp_tensor real = trp_layout_real(layout, batch, arena);
    return trp_count_other_than(&real, 0);
}

static int cut(const trp_record *batch, trp_layout *layout, int64_t length, bool truncate,
               trp_record *out, trp_arena *arena, trp_error *err)
{
    int objective = TRP_UNSET;
    const uint8_t *real = truncate ? trp_layout_real(layout, batch, arena).data : NULL;
    trp_layout pieces = cut_layout(layout, length, real, arena);
    trp_record uncut = trp_record_view(batch, arena);
    if (trp_piece_lists_remove_unaligned(&uncut.meta, layout, arena))
        trp_notice_once(
            "meta.fields and meta.doc_offsets are left out of the batches that are cut, "
            "since they do not have one item for each sequence");
    const char *fields = trp_meta_get(&uncut.meta, "fields");
    if (fields && strstr(fields, "\"choice\":") && strstr(fields, "\"group\":"))
        trp_notice_once(
            "the documents of groups are cut too, which parts a choice from its prompt");
    if (trp_objective_read(&batch->meta, &objective, err) < 0 ||
        trp_layout_apply(&pieces, layout, &uncut, out, arena, err) < 0)
        return -1;
    if (objective == TRP_UNSET && trp_record_find(out, "labels"))
        trp_notice_once("there is no meta.objective, so labels are cut as they are; a causal model "
                        "needs \"causal\" there, for the first label of each piece to become -100");
    if (trp_layout_size(&pieces) > trp_layout_size(layout))
        trp_notice_once(
            "pieces of %" PRId64
            " tokens need more padding, so batches outgrow their budget; a --min-length that is a "
            "multiple of the padding, and divides the rows, avoids that",
            length);
    const trp_tensor *doc_ids = trp_record_find(batch, "doc_ids");
    if (doc_ids && doc_ids->ndim && doc_ids->shape[0] != (int64_t)layout->count) {
        trp_notice_once(
            "doc_ids is left out of the batches that are cut, since it does not have one "
            "id for each sequence");
        trp_record_remove(out, "doc_ids");
    }
    fix_cut_boundaries(&pieces, layout, objective == TRP_CAUSAL, out, batch, arena);
    if (trp_meta_get(&out->meta, "bytes"))
        trp_meta_set(&out->meta, "partly_scored", "true", arena);
    return trp_layout_of_batch(layout, out, arena, err);
}

/* The schedule with the full length of this batch. */
static int schedule_for(trp_scheduler *scheduler, const trp_record *batch, const trp_layout *layout,
                        trp_schedule *schedule, trp_error *err)
{
    *schedule = scheduler->schedule;
    if (schedule->max_length != TRP_UNSET)
        return 0;
    if (!layout->packed)
        schedule->max_length = trp_layout_longest(layout);
    else if (trp_meta_int(&batch->meta, "max_length", 1, INT32_MAX, &schedule->max_length, err) < 0)
        return trp_fail_at(err, "meta");
    if (schedule->max_length == TRP_UNSET)
        return trp_misuse(err, "the batch has no meta.max_length; give --max-length");
    if (scheduler->max_length && scheduler->max_length != schedule->max_length)
        trp_notice_once("the full length changes from %" PRId64 " to %" PRId64 ", and the schedule "
                        "with it; --max-length fixes it",
                        scheduler->max_length, schedule->max_length);
    scheduler->max_length = schedule->max_length;
    if (trp_schedule_check(schedule, err) < 0)
        return trp_fail_at(err, "without --max-length, %s is the full length",
                           layout->packed ? "meta.max_length" : "the row width");
    return 0;
}

static bool holds_longer(const trp_layout *layout, int64_t length)
{
    for (size_t s = 0, count = trp_layout_before_filler(layout); s < count; s++)
        if (layout->sequences[s].length > length)
            return true;
    return false;
}

trp_scheduler trp_scheduler_make(const trp_schedule *schedule)
{
    return (trp_scheduler){.schedule = *schedule};
}

int trp_scheduler_cut(trp_scheduler *scheduler, const trp_record *batch, trp_record *out,
                      trp_arena *arena, trp_error *err)
{
    trp_layout layout;
    trp_schedule schedule;
    if (trp_layout_of_batch(&layout, batch, arena, err) < 0 ||
        schedule_for(scheduler, batch, &layout, &schedule, err) < 0)
        return -1;
    int64_t step = TRP_UNSET;
    if (trp_meta_int(&batch->meta, "step", 0, INT64_MAX, &step, err) < 0)
        return trp_fail_at(err, "meta");
    if (step != TRP_UNSET && schedule.start_step != 1)
        trp_notice_once("--start-step is ignored, as the batches have a meta.step; pack-collate "
                        "--resume or --skip-steps goes on with a run");
    if (step == TRP_UNSET)
        step = schedule.start_step + scheduler->counted++;
    int64_t length = trp_schedule_length(&schedule, step);
    if (length != scheduler->length)
        trp_notice("step %" PRId64 ": sequence length %" PRId64, step, length);
    scheduler->length = length;

    int64_t before = count_tokens(&layout, batch, arena);
    bool cuts = warms_up(&schedule, step) && holds_longer(&layout, length);
    if (!cuts)
        *out = trp_record_view(batch, arena);
    else if (cut(batch, &layout, length, schedule.truncate, out, arena, err) < 0)
        return -1;
    int64_t after = cuts ? count_tokens(&layout, out, arena) : before;
    int64_t loss_tokens = trp_batch_loss_tokens(out);
    if (cuts && trp_meta_get(&out->meta, "loss_tokens"))
        trp_meta_set_int(&out->meta, "loss_tokens", loss_tokens, arena);
    if (after < before)
        trp_meta_set(&out->meta, "bytes", NULL, arena);
    trp_meta_set_int(&out->meta, "step", step, arena);
    trp_meta_set_int(&out->meta, "seq_len", length, arena);
    trp_meta_set_int(&out->meta, "split_factor",
                     schedule.truncate ? 1 : schedule.max_length / length, arena);

    trp_token_counts *counts = &scheduler->counts;
    counts->tokens_in += before;
    counts->tokens_out += after;
    counts->tokens_dropped += before - after;
    counts->padding += trp_layout_size(&layout) - after;
    counts->loss_tokens += loss_tokens;
    counts->batches++;
    return 0;
}
