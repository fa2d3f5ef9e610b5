/* Adds scores up by dataset and, if asked, by document or by value, or prints a line for each.
 *
 * Data-parallel ranks take the batches round-robin, and keep the sums of each batch. Rank 0 gathers
 * the sums periodically and merges them in batch order, so reports are those of one process. */
#pragma once

#include "comm/cluster.h"
#include "eval/batch_tag.h"
#include "eval/choices.h"
#include "eval/datasets.h"
#include "eval/job.h"
#include "eval/logit_spool.h"
#include "io/sink.h"
#include "report/validation.h"

/* Lines of output wait until they take this much. */
enum { TRP_REPORT_WRITE_BYTES = 1 << 20 };

/* What a rank sends to rank 0. A text with its NUL may follow. */
typedef struct {
    enum {
        TRP_BATCH_SUMS,
        TRP_DOCUMENT_SUMS, /* of one sequence; the text is its document's fields */
        TRP_VALUE_SUMS,    /* of one sequence, or some of its positions; the text is the value */
        TRP_CHOICE_SUMS,   /* like TRP_DOCUMENT_SUMS, for --answer-field */
        TRP_ROUTER_SUMS,   /* in place of a text come the doubles of trp_router_sums */
        TRP_TOKEN_LINES,   /* the text is lines of --per-token */
        TRP_SPOOLED_LINES, /* such lines that wait in the sender's file, as they have log_probs */
    } kind;
    int64_t batch_number;
    size_t text_bytes;
    struct {
        int rank;
        size_t offset, bytes;
    } spooled;
    size_t dataset;
    int64_t doc_id; /* TRP_UNSET except in TRP_DOCUMENT_SUMS */
    trp_windows windows;
    trp_loss_sums sums;
} trp_eval_message;

typedef struct {
    const trp_eval_job *job;
    const trp_cluster *cluster;
    const trp_group *data_parallel;
    const trp_datasets *datasets;
    trp_sink *sink;
    trp_validation common;                             /* what all reports share */
    trp_validations by_dataset, by_document, by_value; /* on rank 0 */
    int64_t batches;                                   /* of all ranks, so far */
    int64_t pending_batches, pending_tokens;           /* of all ranks, since the last gather */
    int64_t gather_tokens;  /* a rank's share of tokens after which a gather is due early */
    trp_buf messages;       /* for the next gather */
    trp_choices choices;    /* on rank 0 */
    trp_logit_spool logits; /* under --log-probs: a row for each score to be added, in order */
    trp_scratch_file spooled_lines;
    trp_buf lines;
    trp_arena scratch;
} trp_accumulator;

/* data_parallel is the cluster's dp_cp, or its dp if context-parallel ranks share each batch. Only
 * rank 0 has a sink. step may be TRP_UNSET. All pointers are borrowed. */
trp_accumulator trp_accumulator_new(const trp_eval_job *job, const trp_cluster *cluster,
                                    const trp_group *data_parallel, const trp_datasets *datasets,
                                    int64_t step, trp_sink *sink);
void trp_accumulator_free(trp_accumulator *acc);

/* Numbers a batch of at most so many tokens, and assigns it to a data-parallel rank, round-robin.
 * All ranks must call this for every batch. True if the batch is this rank's. */
bool trp_accumulator_assign(trp_accumulator *acc, int64_t tokens, int64_t *number);

/* Adds a batch that was assigned to this rank. scores are by cell. Of the ranks that share a batch,
 * only the first of the last stage needs complete scores; the calls of the others do nothing. */
TRP_CHECKED int trp_accumulator_add(trp_accumulator *acc, const trp_batch_tag *tag,
                                    const trp_score *scores, size_t count, trp_error *err);
/* Adds this rank's part of the router's sums, of batches of one dataset from the tagged one on. */
TRP_CHECKED int trp_accumulator_add_router(trp_accumulator *acc, const trp_batch_tag *tag,
                                           trp_router_sums sums, trp_error *err);
/* For trp_accumulator_add: sends a message, with a text or NULL, to rank 0. */
TRP_CHECKED int trp_accumulator_send(trp_accumulator *acc, trp_eval_message m, const char *text,
                                     trp_error *err);
/* Adds a saved report of a dataset, a document or a value. */
TRP_CHECKED int trp_accumulator_add_report(trp_accumulator *acc, trp_validation report,
                                           trp_error *err);

/* Whether it is time to gather; the same on all ranks. */
bool trp_accumulator_is_full(const trp_accumulator *acc);
/* A collective of all ranks, each of which has added all the batches assigned to it. */
TRP_CHECKED int trp_accumulator_gather(trp_accumulator *acc, trp_error *err);
/* Gathers, and writes the reports, with their warnings and log lines. */
TRP_CHECKED int trp_accumulator_finish(trp_accumulator *acc, trp_error *err);
