#include "cli/cli.h"
#include "corpus/export.h"

int main(int argc, char **argv)
{
    trp_cat_job job = {.take = TRP_UNSET, .to = TRP_UNSET, .vocab_size = TRP_UNSET};
    const trp_option options[] = {
        FLAG("summary", &job.summary, "print counts, the range of ids and a histogram of lengths"),
        FLAG("check", &job.check, "read and check everything, and write nothing"),
        INT("skip", &job.skip, 0, INT64_MAX / 2, "leave out the first N documents or batches"),
        INT("take", &job.take, 0, INT64_MAX / 2, "stop after N of them"),
        NAMES("select", &job.select, INT32_MAX, "write only these tensors and document fields"),
        TEXT("field", "NAME", &job.field, "the key of the ids in JSON lines (input_ids)"),
        NAMES("keep", &job.keep, TRP_MAX_KEPT, "more fields of documents in JSON lines"),
        CHOICE("to", &job.to, trp_export_format_names,
               "write the ids as PREFIX.bin and PREFIX.idx for -o PREFIX, or as one array"),
        INT("vocab-size", &job.vocab_size, 1, 1ll << 31,
            "below 65500, --to megatron writes uint16, else int32 (from meta)"),
        {0},
    };
    const trp_command command = {
        .name = "tensor-cat",
        .purpose =
            "Look at, check and convert tensor streams, safetensors, JSON lines and token files.",
        .example = "tensor-cat --json --take 1 --select input_ids,labels batches.tps",
        .options = options,
        .reads_documents = true,
        .writes_records = true,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    return trp_cli_status(trp_run_cat(&io, &job, &err), &err);
}
