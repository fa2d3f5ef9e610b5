/* val-eval on records that hold logits. */
#include <inttypes.h>

#include "batch/labels.h"
#include "run/ledger.h"
#include "run/parts.h"

/* One batch, as its slices of the vocabulary arrive. */
typedef struct {
    trp_ledger *ledger;
    trp_entry entry;
    trp_scores scores;
    trp_tensor labels;
    trp_arena arena;
} scoring;

static int begin_batch(scoring *s, const trp_record *batch, size_t file, trp_error *err)
{
    trp_arena_reset(&s->arena);
    if (trp_ledger_name(s->ledger, file, &batch->meta, &s->entry, &s->arena, err) < 0)
        return -1;
    if (trp_meta_is_true(&batch->meta, "repeated"))
        return 0;
    int objective = s->ledger->job->objective;
    if (trp_scores_begin(&s->scores, batch, objective, &s->arena, err) < 0 ||
        trp_objective_read(&batch->meta, &objective, err) < 0)
        return -1;
    s->labels = *trp_batch_labels(batch);
    s->labels.data = trp_arena_copy(&s->arena, s->labels.data, trp_tensor_bytes(&s->labels));
    return trp_ledger_describe(s->ledger, batch, objective != TRP_MLM, &s->entry, &s->arena, err);
}

static int add_slice(scoring *s, const trp_record *batch, int64_t vocab_size, trp_error *err)
{
    const trp_tensor *logits = trp_record_find(batch, "logits"), *labels = trp_batch_labels(batch);
    if (!logits)
        return trp_fail(err,
                        "there are no logits; give --model, or run a model on the batches first");
    if (logits->dtype == TRP_OPAQUE || logits->dtype == TRP_BOOL)
        return trp_fail(err, "logits has an unsupported type");
    trp_tensor positions = *logits;
    positions.ndim--;
    if (!logits->ndim || !trp_tensor_same_shape(&positions, &s->labels))
        return trp_fail(err, "logits is %s, but needs one more dimension than the labels, %s",
                        trp_tensor_shape_text(logits, &s->arena),
                        trp_tensor_shape_text(&s->labels, &s->arena));
    if (labels && !trp_tensor_equal(labels, &s->labels))
        return trp_fail(err, "its labels differ from those of the first slice of the vocabulary");
    int64_t n = logits->shape[logits->ndim - 1];
    if (vocab_size != TRP_UNSET)
        n = TRP_MIN(n, vocab_size - s->scores.vocab_size);
    trp_scores_add(&s->scores, logits, n);
    return 0;
}

static int score_part(scoring *s, const trp_part *part, trp_error *err)
{
    const trp_eval_job *job = s->ledger->job;
    if (part->index == 0 && begin_batch(s, &part->record, part->file, err) < 0)
        return -1;
    if (!s->entry.counts)
        return trp_ledger_add(s->ledger, &s->entry, NULL, 0, err);
    if (add_slice(s, &part->record, job->vocab_size, err) < 0)
        return -1;
    if ((int64_t)part->index + 1 < job->tp_size)
        return 0;
    if (job->vocab_size > s->scores.vocab_size)
        return trp_fail(err,
                        "--vocab-size is %" PRId64 ", but the logits have only %" PRId64 " columns",
                        job->vocab_size, s->scores.vocab_size);
    if (trp_scores_check(&s->scores, err) < 0)
        return -1;
    return trp_ledger_add(s->ledger, &s->entry, s->scores.at, s->scores.count, err);
}

int trp_score_logits(trp_ledger *ledger, trp_error *err)
{
    scoring s = {ledger};
    trp_parts *parts;
    trp_part part;
    trp_parts_options options = {ledger->io->files, (size_t)ledger->job->tp_size, "--tp-size",
                                 .kind = TRP_TENSORS};
    int rc = trp_parts_open(&parts, options, err);
    while (rc >= 0 && (rc = trp_parts_next(parts, &part, err)) > 0) {
        if (rc == TRP_PARTS_NEXT)
            rc = score_part(&s, &part, err);
        else if ((rc = trp_ledger_name(ledger, part.file, &(trp_meta){0}, &s.entry, &s.arena,
                                       err)) == 0)
            rc = trp_ledger_add(ledger, &s.entry, NULL, 0, err);
        if (rc < 0)
            trp_parts_blame(parts, 0, err);
    }
    trp_arena_free(&s.arena);
    trp_parts_free(parts);
    return rc;
}
