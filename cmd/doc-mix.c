#include "cli/cli.h"

int main(int argc, char **argv)
{
    trp_mix_job job = {.seed = TRP_UNSET, .epochs = TRP_UNSET, .tokens = TRP_UNSET};
    const trp_option options[] = {
        HEADING("Order and amount"),
        INT("seed", &job.seed, 0, INT64_MAX, "for the shuffles (42)"),
        INT("epochs", &job.epochs, 1, INT64_MAX,
            "passes over the input, each shuffled anew (1; no limit with --tokens)"),
        INT("tokens", &job.tokens, 1, INT64_MAX / 2, "end with the document that makes N tokens"),
        TEXT("weights", "A,B", &job.weights,
             "blend the files in these shares of the tokens; needs --tokens"),
        TEXT("one-per", "NAME", &job.one_per,
             "in each epoch, take one document for each value of this field"),
        HEADING("Long documents"),
        INT("split", &job.split, 1, INT32_MAX, "cut documents into pieces of at most N tokens"),
        INT("overlap", &job.overlap, 0, INT32_MAX, "tokens that a piece shares with the next"),
        FLAG("wrap", &job.wrap,
             "give each piece the document's opening and closing special tokens"),
        IDS("special-ids", &job.special_ids, "the special tokens, for --wrap (from meta)"),
        HEADING("Input"),
        TEXT("field", "NAME", &job.field, "the key of the ids in JSON lines (input_ids)"),
        NAMES("keep", &job.keep, TRP_MAX_KEPT, "more fields of documents in JSON lines"),
        TEXT("dataset", "NAME", &job.dataset, "set meta.dataset"),
        FLAG("plan", &job.plan, "print the tokens and epochs of each phase and source of --blend"),
        {0},
    };
    const trp_command command = {
        .name = "doc-mix",
        .purpose = "Shuffle all documents of all files, or blend the files by shares of tokens.",
        .example = "doc-mix --seed 1 --weights 0.7,0.3 --tokens 1000000000 web.tps code.tps",
        .options = options,
        .reads_documents = true,
        .reads_blends = true,
        .writes_records = true,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    return trp_cli_status((io.blend ? trp_run_mix_blend : trp_run_mix)(&io, &job, &err), &err);
}
