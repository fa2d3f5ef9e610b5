/* The flags of val-eval(1). */
#pragma once

#include "eval/windows.h"

typedef enum { TRP_PRECISION_F32, TRP_PRECISION_BF16 } trp_precision;
extern const char *const trp_precision_names[];

typedef struct {
    const char *model, *reference, *field, *by, *answer_field; /* or NULL */
    const char *base, *config;                                 /* of the model, or NULL */
    trp_strings keep;
    trp_windows windows;
    int precision; /* trp_precision */
    int64_t micro_batch_tokens;
    int objective;            /* trp_objective, or TRP_UNSET */
    int64_t step, vocab_size; /* or TRP_UNSET */
    int64_t tp_size;
    bool merge, log, per_document, per_token, log_probs;
} trp_eval_job;

/* Refuses flags that do not go together. */
TRP_CHECKED int trp_eval_job_validate(const trp_eval_job *job, bool mpi, trp_error *err);

/* Whether the output tells documents apart. */
static inline bool trp_eval_job_needs_doc_ids(const trp_eval_job *job)
{
    return job->per_document || job->per_token;
}

/* Whether the scores of a batch must be divided among its sequences. */
static inline bool trp_eval_job_needs_sequences(const trp_eval_job *job)
{
    return trp_eval_job_needs_doc_ids(job) || job->by || job->answer_field;
}

/* The document field that --by names; NULL without the flag, and for --by position. */
static inline const char *trp_eval_job_by_field(const trp_eval_job *job)
{
    return trp_same(job->by, "position") ? NULL : job->by;
}
