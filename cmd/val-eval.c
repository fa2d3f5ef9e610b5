#include "cli/cli.h"

int main(int argc, char **argv)
{
    trp_eval_job job = {
        .objective = TRP_UNSET, .step = TRP_UNSET, .vocab_size = TRP_UNSET, .tp_size = 1};
    const trp_option options[] = {
        INPUT("input", "read FILE as the dataset NAME; may be repeated"),
        CHOICE("objective", &job.objective, trp_objective_names,
               "causal labels are shifted within each sequence (from meta)"),
        INT("step", &job.step, 0, INT64_MAX, "the training step to report"),
        INT("vocab-size", &job.vocab_size, 1, INT64_MAX, "ignore the columns from N on"),
        INT("tp-size", &job.tp_size, 1, 4096, "the logits come in N slices of the vocabulary"),
        FLAG("merge", &job.merge, "add up saved reports of the same dataset and step"),
        FLAG("log", &job.log, "also print a line for each dataset on standard error"),
        {0},
    };
    const trp_command command = {
        .name = "val-eval",
        .purpose = "Report loss, accuracy and perplexity for each dataset, from logits and labels.",
        .example = "val-eval --step 500 --input wiki=wiki.tps --input code=code.tps",
        .options = options,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    return trp_cli_status(trp_run_eval(&io, &job, &err), &err);
}
