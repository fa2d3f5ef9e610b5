#include "cli/cli.h"

int main(int argc, char **argv)
{
    trp_tev_job job = {.vocab_size = TRP_UNSET, .lowest = TRP_UNSET, .tp_size = 1};
    const trp_option options[] = {
        TEXT("tensor", "NAME", &job.tensor, "the embedding (found by its name)"),
        INT("vocab-size", &job.vocab_size, 1, INT64_MAX, "leave out the rows from N on"),
        INT("lowest", &job.lowest, 0, INT32_MAX, "list the ids of the N flattest tokens"),
        INT("tp-size", &job.tp_size, 1, 4096, "the embedding comes in N shards"),
        CHOICE("gather", &job.last_dim, ONE_OF("rows", "last-dim"),
               "join shards by rows, or by columns as BioNeMo's callback does"),
        FLAG("merge", &job.merge, "read saved reports, to plot or log a whole run"),
        {0},
    };
    const trp_command command = {
        .name = "tev-stat",
        .purpose = "Report the token embedding variance of each checkpoint file, folder or record.",
        .example = "tev-stat run/checkpoint-*/",
        .options = options,
        .writes_metrics = true,
        .tp_size = &job.tp_size,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    return trp_cli_status(trp_run_tev(&io, &job, &err), &err);
}
