/* --mpi: its options, and the start and end of a rank. */
#pragma once

#include "cli/options.h"
#include "run/run.h"

/* The table of --mpi and of the parallel sizes that the command does not define itself. It is empty
 * if the command does not take --mpi. */
const trp_option *trp_mpi_options(const trp_command *command);

/* Sets io->cluster, and under --mpi a default for *threads. */
TRP_CHECKED int trp_mpi_start(const trp_command *command, trp_io *io, int64_t *threads,
                              trp_error *err);

/* Prints the held warnings and any error, and finalizes MPI. An error aborts the whole job. */
void trp_mpi_finish(const trp_cluster *cluster, const trp_error *err);
