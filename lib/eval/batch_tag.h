/* Where the scores of a batch belong: their dataset, their documents, and their offsets there. */
#pragma once

#include "eval/job.h"
#include "metric/sums.h"

/* The cells of a batch that hold one sequence: a document, or a window of one. */
typedef struct {
    int64_t first_cell, doc_id;
    /* Three places of the token that first_cell predicts: */
    int64_t in_sequence; /* in the sequence or window that the model sees */
    int64_t position;    /* in the sequence of a batch, or in a document with any added BOS */
    int64_t offset;      /* in the whole document, as it came */
    const char *fields;  /* see record/doc_fields.h; or NULL */
    trp_text_size text;
} trp_sequence_tag;

typedef struct {
    int64_t number; /* among all batches of the job; see trp_accumulator_assign */
    size_t dataset;
    trp_windows windows; /* unset unless the batch is made of windows */
    trp_text_size text;
    trp_sequence_tag *sequences; /* by cell; none unless trp_eval_job_needs_sequences */
    size_t sequence_count;
} trp_batch_tag;

/* Sets the dataset, windows and text for a batch of the input. */
TRP_CHECKED int trp_batch_tag_read(trp_batch_tag *tag, const trp_record *batch, size_t dataset,
                                   trp_error *err);
/* Sets the sequences, in the arena. *seen counts the sequences of all batches, and numbers the
 * documents of a batch that has no doc_ids. */
TRP_CHECKED int trp_batch_tag_sequences(trp_batch_tag *tag, const trp_record *batch,
                                        const trp_eval_job *job, bool causal, int64_t *seen,
                                        trp_arena *arena, trp_error *err);
