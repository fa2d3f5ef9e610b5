/* The outputs of a filter, its records and its --stats file, which appear together. */
#pragma once

#include "io/sink.h"
#include "io/writer.h"
#include "run/run.h"

typedef struct {
    trp_writer **writers;
    size_t count;
    trp_sink *stats;
} trp_outputs;

/* Checks that the inputs exist, and opens one writer; or, if the output's name holds {rank} and
 * ranks > 0, one for each rank from first_rank on. Call trp_outputs_close even if this fails. */
TRP_CHECKED int trp_outputs_open(trp_outputs *outputs, const trp_io *io, int64_t first_rank,
                                 size_t ranks, trp_error *err);

/* If rc is not negative, writes the tally and ends the outputs; else discards them. Returns the
 * result of the whole job, 0 or -1. */
TRP_CHECKED int trp_outputs_close(trp_outputs *outputs, int rc, const trp_tally *tally,
                                  trp_error *err);

/* The same pair for a tool that writes reports. */
TRP_CHECKED int trp_reports_open(trp_sink **sink, const trp_io *io, trp_error *err);
TRP_CHECKED int trp_reports_close(trp_sink *sink, int rc, trp_error *err);
