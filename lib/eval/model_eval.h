/* Runs a model on documents and batches. Input is queued until the accumulator's next gather, so
 * that bad input shows early and progress has a total; then the queue is run in micro-batches. */
#pragma once

#include "eval/accumulator.h"
#include "eval/load_model.h"

typedef struct trp_model_eval trp_model_eval;

/* The models and acc are borrowed; reference may be NULL. Free *eval even if this fails. */
TRP_CHECKED int trp_model_eval_open(trp_model_eval **eval, const trp_loaded_model *model,
                                    const trp_loaded_model *reference, trp_accumulator *acc,
                                    trp_error *err);
/* Takes documents or a batch; all ranks take every record. On failure, *bad_index is the document
 * at fault, 0 for a batch, or SIZE_MAX if the fault is not in this record. */
TRP_CHECKED int trp_model_eval_add(trp_model_eval *eval, const trp_record *record, size_t dataset,
                                   size_t *bad_index, trp_error *err);
/* For the time left: with the next record, this share of the input has been read. Any value that
 * is not between 0 and 1 means unknown. */
void trp_model_eval_expect(trp_model_eval *eval, double share);
/* Runs what is still queued. */
TRP_CHECKED int trp_model_eval_finish(trp_model_eval *eval, trp_error *err);
void trp_model_eval_free(trp_model_eval *eval);
