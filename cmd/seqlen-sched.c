#include "cli/cli.h"

int main(int argc, char **argv)
{
    trp_schedule schedule = {.min_length = 128,
                             .max_length = TRP_UNSET,
                             .warmup_steps = 2000,
                             .keep_multiple_of = 128,
                             .start_step = 1};
    bool plan = false;
    const trp_option options[] = {
        INT("min-length", &schedule.min_length, 1, INT32_MAX, "the length to start from"),
        INT("max-length", &schedule.max_length, 1, INT32_MAX,
            "the full length (the row width, or meta.max_length for thd)"),
        INT("warmup-steps", &schedule.warmup_steps, 0, INT32_MAX, "steps to reach it in"),
        FLAG("truncate", &schedule.truncate, "drop the ends of sequences, and do not split them"),
        INT("keep-multiple-of", &schedule.keep_multiple_of, 1, INT32_MAX,
            "round truncated lengths down to a multiple of N"),
        INT("start-step", &schedule.start_step, 0, INT64_MAX / 2,
            "the step of the first batch without meta.step"),
        FLAG("plan", &plan, "read nothing; print the steps where the length changes"),
        {0},
    };
    const trp_command command = {
        .name = "seqlen-sched",
        .purpose =
            "Warm up the sequence length: cut the batches of early steps into short sequences.",
        .example = "pack-collate --max-tokens 8192 docs.tps | seqlen-sched --warmup-steps 100",
        .options = options,
        .writes_records = true,
        .writes_stats = true,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    if (plan && io.stats)
        trp_cli_misuse("--plan reads no batch, so it has no --stats");
    return trp_cli_status((plan ? trp_run_schedule_plan : trp_run_schedule)(&io, &schedule, &err),
                          &err);
}
