/* The whole job of dna-prep, as in run.h. */
#pragma once

#include "dna/prep.h"
#include "run/run.h"

/* Of reading, only field and keep are used. */
TRP_CHECKED int trp_run_dna(const trp_io *io, const trp_dna_options *options,
                            trp_read_options reading, trp_error *err);
