#include "eval/logits_eval.h"

#include <inttypes.h>

#include "base/random.h"
#include "batch/labels.h"
#include "comm/scores.h"

trp_logits_eval trp_logits_eval_new(trp_accumulator *acc, const trp_gpu *gpu, size_t slices)
{
    return (trp_logits_eval){.acc = acc, .gpu = gpu, .slices = slices};
}

void trp_logits_eval_free(trp_logits_eval *e)
{
    trp_arena_free(&e->arena);
}

int trp_logits_eval_begin(trp_logits_eval *e, const trp_record *batch, size_t dataset,
                          trp_error *err)
{
    trp_arena_reset(&e->arena);
    trp_logit_spool_clear(&e->acc->logits);
    e->ours = false;
    if (trp_meta_is_true(&batch->meta, "repeated"))
        return 0;
    if (!trp_record_find(batch, "logits"))
        return trp_fail(err,
                        "there are no logits; give --model, or run a model on the batches first");
    int objective = e->acc->job->objective;
    if (trp_scores_begin(&e->scores, batch, objective, &e->arena, err) < 0 ||
        trp_objective_read(&batch->meta, &objective, err) < 0 ||
        trp_batch_tag_read(&e->tag, batch, dataset, err) < 0 ||
        (trp_eval_job_needs_sequences(e->acc->job) &&
         trp_batch_tag_sequences(&e->tag, batch, e->acc->job, objective != TRP_MLM,
                                 &e->sequences_seen, &e->arena, err) < 0))
        return -1;
    e->labels = *trp_batch_labels(batch);
    e->labels.data = trp_arena_copy(&e->arena, e->labels.data, trp_tensor_bytes(&e->labels));
    const trp_group *pp = &e->acc->cluster->pp;
    e->ours = trp_accumulator_assign(e->acc, (int64_t)e->scores.count, &e->tag.number) &&
              pp->rank == pp->size - 1;
    return 0;
}

static int check_slice(trp_logits_eval *e, const trp_tensor *logits, const trp_tensor *labels,
                       trp_error *err)
{
    if (!logits)
        return trp_fail(err, "this slice has no logits");
    if (logits->dtype == TRP_OPAQUE || logits->dtype == TRP_BOOL)
        return trp_fail(err, "logits has an unsupported type");
    trp_tensor positions = *logits;
    positions.ndim--;
    if (!logits->ndim || !trp_tensor_same_shape(&positions, &e->labels))
        return trp_fail(err, "logits is %s, but needs one more dimension than the labels, %s",
                        trp_tensor_shape_text(logits, &e->arena),
                        trp_tensor_shape_text(&e->labels, &e->arena));
    if (labels && !trp_tensor_equal(labels, &e->labels))
        return trp_fail(err, "its labels differ from those of the first slice of the vocabulary");
    return 0;
}

/* Keeps the first n columns of the scored rows for --log-probs. */
static int spool_slice(trp_logits_eval *e, const trp_tensor *logits, size_t n, trp_error *err)
{
    size_t row_bytes = (size_t)logits->shape[logits->ndim - 1] * trp_dtype_size(logits->dtype);
    float *row = trp_arena_alloc(&e->arena, n, sizeof *row);
    trp_logit_spool_add_slice(&e->acc->logits, n);
    for (size_t i = 0; i < e->scores.count; i++) {
        size_t cell = (size_t)e->scores.at[i].cell;
        trp_convert(row, TRP_F32, (const char *)logits->data + cell * row_bytes, logits->dtype, n);
        if (trp_logit_spool_put(&e->acc->logits, i, row, err) < 0)
            return -1;
    }
    return 0;
}

int trp_logits_eval_add(trp_logits_eval *e, const trp_record *slice, size_t index, trp_error *err)
{
    if (!e->ours)
        return 0;
    const trp_group *tp = &e->acc->cluster->tp;
    const trp_tensor *logits = trp_record_find(slice, "logits");
    if (check_slice(e, logits, trp_batch_labels(slice), err) < 0)
        return -1;
    int64_t vocab_size = e->acc->job->vocab_size, n = logits->shape[logits->ndim - 1];
    if (vocab_size != TRP_UNSET)
        n = TRP_MIN(n, vocab_size - e->scores.vocab_size);
    int64_t first = 0, end = tp->size == 1 || (size_t)tp->rank == index ? n : 0;
    if (e->slices == 1) {
        first = trp_share_start(n, tp->rank, tp->size);
        end = trp_share_start(n, tp->rank + 1, tp->size);
    }
    if (trp_scores_add(&e->scores, logits, n, first, end, e->gpu, err) < 0)
        return -1;
    if (e->acc->job->log_probs && tp->rank == 0 && n > 0 &&
        spool_slice(e, logits, (size_t)n, err) < 0)
        return -1;
    if (index + 1 < e->slices)
        return 0;
    if (vocab_size > e->scores.vocab_size)
        return trp_fail(err,
                        "--vocab-size is %" PRId64 ", but the logits have only %" PRId64 " columns",
                        vocab_size, e->scores.vocab_size);
    if (trp_scores_check(&e->scores, err) < 0 ||
        trp_scores_reduce(tp, e->scores.at, e->scores.count, err) < 0)
        return -1;
    return trp_accumulator_add(e->acc, &e->tag, e->scores.at, e->scores.count, err);
}

uint64_t trp_logits_batch_key(const trp_record *slice)
{
    const trp_tensor *labels = trp_batch_labels(slice);
    uint64_t key = 0;
    for (size_t t = 0; labels && trp_dtype_is_int(labels->dtype) && t < trp_tensor_count(labels);
         t++)
        key = trp_splitmix(key, (uint64_t)trp_int_at(labels->data, labels->dtype, t));
    /* The repeat of a batch has the same labels, but is no slice of that batch. */
    return key && trp_meta_is_true(&slice->meta, "repeated") ? ~key : key;
}
