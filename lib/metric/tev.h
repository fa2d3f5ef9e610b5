/* Token embedding variance: the standard deviations of a matrix's columns and rows, in one pass. */
#pragma once

#include "backend/backend.h"
#include "metric/spread.h"
#include "record/record.h"

/* The mergeable statistics of a matrix. A zeroed struct stands for an empty matrix. */
typedef struct {
    int64_t rows, cols, nonfinite;
    trp_buf by_row, by_col; /* a trp_spread each */
} trp_tev;

/* Computes the statistics of a 2-D tensor, on the GPU if that takes the type, else on the thread
 * pool; the result does not depend on the number of threads. */
TRP_CHECKED int trp_tev_measure(trp_tev *tev, const trp_tensor *matrix, const trp_gpu *gpu,
                                trp_error *err);

/* Makes tev the statistics of torch.cat([tev, more], dim), where dim is 1 if last_dim, else 0. */
TRP_CHECKED int trp_tev_join(trp_tev *tev, const trp_tev *more, bool last_dim, trp_error *err);

typedef struct {
    double tev_mean, tev_sd, token_tev_mean, token_tev_sd; /* NaN if undefined */
    int64_t zero_rows;
} trp_tev_result;

trp_tev_result trp_tev_finish(const trp_tev *tev);
/* The ids of up to k rows with the least standard deviation, ascending; ties go to the lower id. */
trp_ints trp_tev_lowest(const trp_tev *tev, size_t k, trp_arena *arena);
void trp_tev_free(trp_tev *tev);
