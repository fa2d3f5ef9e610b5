/* Turns the scores of a batch into messages for rank 0: the batch's sums, and whatever the job
 * reports of each of its sequences. */
#include <inttypes.h>

#include "eval/accumulator.h"
#include "report/breakdown.h"
#include "report/token_line.h"

/* One sequence of a batch, and its scores. */
typedef struct {
    trp_eval_message batch;
    const trp_sequence_tag *tag;
    const trp_score *scores;
    size_t count;
    bool last;        /* of the batch */
    size_t first_row; /* of its logits in the spool */
} scored_sequence;

static int send_document(trp_accumulator *acc, const scored_sequence *s, bool as_choice,
                         trp_error *err)
{
    trp_eval_message m = s->batch;
    m.kind = as_choice ? TRP_CHOICE_SUMS : TRP_DOCUMENT_SUMS;
    m.doc_id = s->tag->doc_id;
    m.sums = trp_loss_sums_of(s->scores, s->count, s->tag->text);
    return trp_accumulator_send(acc, m, s->tag->fields, err);
}

static int send_value(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    trp_eval_message m = s->batch;
    m.kind = TRP_VALUE_SUMS;
    m.sums = trp_loss_sums_of(s->scores, s->count, s->tag->text);
    return trp_accumulator_send(
        acc, m, trp_breakdown_value(s->tag->fields, acc->job->by, &acc->scratch), err);
}

static int64_t bucket_of(const scored_sequence *s, size_t t)
{
    return trp_position_bucket(s->tag->in_sequence + s->scores[t].cell - s->tag->first_cell);
}

static int send_positions(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    trp_eval_message m = s->batch;
    m.kind = TRP_VALUE_SUMS;
    for (size_t first = 0, end = 0; first < s->count; first = end) {
        int64_t bucket = bucket_of(s, first);
        while (end < s->count && bucket_of(s, end) == bucket)
            end++;
        m.sums =
            trp_loss_sums_of(s->scores + first, end - first, (trp_text_size){.bytes = TRP_UNSET});
        if (trp_accumulator_send(acc, m, trp_arena_printf(&acc->scratch, "%" PRId64, bucket), err) <
            0)
            return -1;
    }
    return 0;
}

static int send_lines(trp_accumulator *acc, trp_eval_message m, trp_error *err)
{
    m.kind = TRP_TOKEN_LINES;
    int rc = trp_accumulator_send(acc, m, trp_buf_text(&acc->lines), err);
    acc->lines.size = 0;
    return rc;
}

/* The lines wait in acc->lines until they are many, or the batch ends. */
static int send_tokens(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    trp_validation document = acc->common;
    document.dataset = acc->datasets->names.at[s->batch.dataset];
    document.doc_id = s->tag->doc_id;
    document.fields = s->tag->fields;
    const char *opening = trp_token_line_opening(&document, &acc->scratch);
    for (size_t i = 0; i < s->count; i++) {
        if (acc->job->log_probs && trp_logit_spool_get(&acc->logits, s->first_row + i, err) < 0)
            return -1;
        int64_t t = s->scores[i].cell - s->tag->first_cell;
        trp_token_line_print(&acc->lines, opening, &s->scores[i], s->tag->position + t,
                             s->tag->offset + t, TRP_ITEMS(acc->logits.row, float),
                             TRP_LENGTH(acc->logits.row, float));
        if (acc->lines.size >= TRP_REPORT_WRITE_BYTES && send_lines(acc, s->batch, err) < 0)
            return -1;
    }
    return s->last && acc->lines.size ? send_lines(acc, s->batch, err) : 0;
}

static int send_sequence(trp_accumulator *acc, const scored_sequence *s, trp_error *err)
{
    trp_arena_reset(&acc->scratch);
    if (acc->job->answer_field && send_document(acc, s, true, err) < 0)
        return -1;
    return acc->job->per_document            ? send_document(acc, s, false, err)
           : acc->job->per_token             ? send_tokens(acc, s, err)
           : trp_eval_job_by_field(acc->job) ? send_value(acc, s, err)
           : acc->job->by                    ? send_positions(acc, s, err)
                                             : 0;
}

static bool has_complete_scores(const trp_accumulator *acc)
{
    const trp_cluster *c = acc->cluster;
    bool cp_shares_batches = acc->data_parallel->size < c->dp_cp.size;
    return c->tp.rank == 0 && c->pp.rank == c->pp.size - 1 && !(cp_shares_batches && c->cp.rank);
}

int trp_accumulator_add(trp_accumulator *acc, const trp_batch_tag *tag, const trp_score *scores,
                        size_t count, trp_error *err)
{
    if (!has_complete_scores(acc))
        return 0;
    trp_eval_message m = {.kind = TRP_BATCH_SUMS,
                          .batch_number = tag->number,
                          .dataset = tag->dataset,
                          .doc_id = TRP_UNSET,
                          .windows = tag->windows,
                          .sums = trp_loss_sums_of(scores, count, tag->text)};
    int rc = trp_accumulator_send(acc, m, NULL, err);
    for (size_t i = 0, first = 0, end = 0; rc == 0 && i < tag->sequence_count; i++, first = end) {
        const trp_sequence_tag *s = &tag->sequences[i];
        bool last = i + 1 == tag->sequence_count;
        while (end < count && (last || scores[end].cell < s[1].first_cell))
            end++;
        scored_sequence scored = {m,           s,    scores + first,
                                  end - first, last, acc->logits.rows_read + first};
        rc = send_sequence(acc, &scored, err);
    }
    acc->logits.rows_read += count;
    return rc;
}
