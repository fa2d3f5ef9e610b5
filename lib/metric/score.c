#include "metric/score.h"

#include <inttypes.h>
#include <math.h>

#include "base/notice.h"
#include "base/pool.h"
#include "batch/labels.h"

enum { TASK_CELLS = 1 << 18 };

/* weights is shifted too, if it has data. */
static int shift_labels(trp_tensor *labels, trp_tensor *weights, const trp_record *batch,
                        trp_arena *arena, trp_error *err)
{
    int64_t width = labels->ndim ? labels->shape[labels->ndim - 1] : 1, cp_size = 1;
    int64_t rows = width ? (int64_t)trp_tensor_count(labels) / width : 1;
    trp_layout layout;
    if (trp_meta_int(&batch->meta, "cp_size", 1, INT32_MAX, &cp_size, err) < 0)
        return trp_fail_at(err, "meta");
    if (cp_size > 1)
        return trp_fail(err,
                        "causal labels cannot be shifted within a shard; keep the shift_labels "
                        "that cp-shard writes");
    if (trp_layout_read(&layout, batch, rows, width, arena, err) < 0)
        return -1;
    *labels = trp_labels_shift(labels, &layout, arena);
    if (weights->data)
        *weights = trp_weights_shift(weights, &layout, arena);
    return 0;
}

static void warn_of_loss_mask(const trp_record *batch, const trp_tensor *labels, trp_arena *arena)
{
    const trp_tensor *mask = trp_record_find(batch, "loss_mask");
    if (!mask || mask->dtype == TRP_OPAQUE || !trp_tensor_same_shape(mask, labels))
        return;
    const int64_t *targets = labels->data, *kept = trp_tensor_as(mask, TRP_I64, arena);
    for (size_t t = 0, n = trp_tensor_count(labels); t < n; t++)
        if (!kept[t] && targets[t] != TRP_NO_LOSS)
            trp_notice_once("a batch's loss_mask is not applied: every label but -100 is scored");
}

static int weigh(trp_scores *scores, const trp_tensor *weights, trp_error *err)
{
    for (trp_score *s = scores->at; s < scores->at + scores->count; s++) {
        s->weighted = true;
        s->weight = (float)trp_real_at(weights->data, weights->dtype, (size_t)s->cell);
        if (!isfinite(s->weight))
            return trp_fail(err, "loss_weights is not finite for position %" PRId64, s->cell);
    }
    return 0;
}

int trp_scores_begin(trp_scores *scores, const trp_record *batch, int objective, trp_arena *arena,
                     trp_error *err)
{
    const trp_tensor *given = trp_batch_labels(batch);
    bool needs_shift;
    if (!given)
        return trp_fail(err, "there are no shift_labels or labels to score");
    if (!trp_dtype_is_int(given->dtype) || given->dtype == TRP_BOOL)
        return trp_fail(err, "%s must hold integers", given->name);
    trp_tensor labels = *given;
    labels.data = trp_tensor_as(given, TRP_I64, arena);
    labels.dtype = TRP_I64;
    warn_of_loss_mask(batch, &labels, arena);
    const trp_tensor *given_weights = trp_batch_weights(batch);
    trp_tensor weights = given_weights ? *given_weights : (trp_tensor){0};
    if (trp_labels_need_shift(batch, objective, &needs_shift, err) < 0 ||
        (needs_shift && shift_labels(&labels, &weights, batch, arena, err) < 0))
        return -1;
    size_t scored = (size_t)trp_count_other_than(&labels, TRP_NO_LOSS);
    *scores = (trp_scores){.at = trp_arena_alloc(arena, scored, sizeof(trp_score))};
    const int64_t *targets = labels.data;
    for (int64_t cell = 0; scores->count < scored; cell++)
        if (targets[cell] != TRP_NO_LOSS)
            scores->at[scores->count++] = trp_score_start(cell, targets[cell]);
    return given_weights ? weigh(scores, &weights, err) : 0;
}

typedef struct {
    trp_scores *scores;
    const trp_tensor *logits;
    size_t first, n; /* the columns to add */
    size_t task_rows;
} score_job;

static void score_rows(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const score_job *s = context;
    trp_dtype dtype = s->logits->dtype;
    size_t size = trp_dtype_size(dtype), width = (size_t)s->logits->shape[s->logits->ndim - 1];
    int64_t first_id = s->scores->vocab_size + (int64_t)s->first;
    size_t end = TRP_MIN((task + 1) * s->task_rows, s->scores->count);
    for (trp_score *score = s->scores->at + task * s->task_rows; score < s->scores->at + end;
         score++) {
        const char *row =
            (const char *)s->logits->data + ((size_t)score->cell * width + s->first) * size;
        if (dtype >= TRP_F16 && dtype <= TRP_F32) {
            trp_score_add(score, row, dtype, first_id, s->n);
            continue;
        }
        float floats[4096];
        for (size_t at = 0, m; at < s->n; at += m) {
            m = TRP_MIN(TRP_COUNT(floats), s->n - at);
            trp_convert(floats, TRP_F32, row + at * size, dtype, m);
            trp_score_add(score, floats, TRP_F32, first_id + (int64_t)at, m);
        }
    }
}

int trp_scores_add(trp_scores *scores, const trp_tensor *logits, int64_t n, int64_t first,
                   int64_t end, const trp_gpu *gpu, trp_error *err)
{
    int rc = 0;
    if (first < end && trp_gpu_takes(gpu, logits->dtype)) {
        trp_logits part = {(const char *)logits->data +
                               (size_t)first * trp_dtype_size(logits->dtype),
                           logits->dtype, logits->shape[logits->ndim - 1],
                           scores->vocab_size + first, end - first};
        rc = gpu->backend->add_host_logits(gpu->device, scores->at, (int64_t)scores->count, &part,
                                           err);
    } else if (first < end) {
        score_job s = {.scores = scores,
                       .logits = logits,
                       .first = (size_t)first,
                       .n = (size_t)(end - first),
                       .task_rows = TASK_CELLS / (size_t)(end - first) + 1};
        trp_pool_run((scores->count + s.task_rows - 1) / s.task_rows, score_rows, &s);
    }
    scores->vocab_size += n;
    return rc;
}

int trp_check_label(int64_t label, int64_t position, int64_t vocab_size, trp_error *err)
{
    if (label < 0 || label >= vocab_size)
        return trp_fail(err,
                        "the label %" PRId64 " for position %" PRId64 " is neither -100 nor "
                        "within the vocabulary of %" PRId64,
                        label, position, vocab_size);
    return 0;
}

int trp_scores_check(const trp_scores *scores, trp_error *err)
{
    for (const trp_score *s = scores->at; s < scores->at + scores->count; s++)
        if (trp_check_label(s->target, s->cell, scores->vocab_size, err) < 0)
            return -1;
    return 0;
}
