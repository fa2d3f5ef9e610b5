/* For --log-probs: the logits of scored tokens, which wait in a temporary file until the tokens'
 * lines are written. One window's logits can outgrow memory, and they come in any order. */
#pragma once

#include "io/spool.h"

/* A row for each token. A zeroed struct is empty. */
typedef struct {
    trp_scratch_file file;
    trp_buf slices;   /* where each slice of the vocabulary is in the file */
    size_t rows_read; /* for the reader to count */
    trp_buf row;
} trp_logit_spool;

/* Forgets all rows and slices. */
void trp_logit_spool_clear(trp_logit_spool *spool);
/* Begins the next slice of the vocabulary, of so many ids. */
void trp_logit_spool_add_slice(trp_logit_spool *spool, size_t ids);
/* Sets a row's logits in the last slice. */
TRP_CHECKED int trp_logit_spool_put(trp_logit_spool *spool, size_t row, const float *logits,
                                    trp_error *err);
/* Reads a row's logits of all slices into spool->row, as floats. */
TRP_CHECKED int trp_logit_spool_get(trp_logit_spool *spool, size_t row, trp_error *err);
void trp_logit_spool_free(trp_logit_spool *spool);
