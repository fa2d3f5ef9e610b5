#include "cli/cli.h"
#include "corpus/text.h"

int main(int argc, char **argv)
{
    trp_encode_job job = {.format = TRP_UNSET};
    bool decode = false;
    const trp_option options[] = {
        TEXT("tokenizer", "PATH", &job.tokenizer,
             "a model's folder, a tokenizer.json or .model, esm2 or bytes"),
        CHOICE("format", &job.format, trp_text_format_names,
               "of the input (by its content and name)"),
        TEXT("field", "NAME", &job.field, "the key or column of the text (text)"),
        TEXT("prompt-field", "NAME", &job.prompt_field,
             "put the text of this key first, and give it no loss"),
        NAMES("keep", &job.keep, TRP_MAX_KEPT, "keys or columns to carry as document fields"),
        FLAG("lines", &job.lines, "plain text, with a document on each line"),
        CHOICE("on-error", &job.on_error, ONE_OF("error", "skip"),
               "at a record that cannot be read or encoded"),
        FLAG("no-special", &job.specials.no_template, "leave out the tokenizer's own template"),
        FLAG("split-special", &job.specials.split,
             "encode special tokens in the text as ordinary characters"),
        FLAG("bos", &job.specials.bos, "make sure that each document has an opening token"),
        FLAG("eos", &job.specials.eos, "make sure that each document has a closing token"),
        TEXT("dataset", "NAME", &job.dataset, "set meta.dataset"),
        FLAG("decode", &decode, "print the text of documents or batches instead"),
        {0},
    };
    const trp_command command = {
        .name = "tok-encode",
        .purpose = "Turn JSON, tables, FASTA, FASTQ or plain text into documents of token ids.",
        .example = "tok-encode --tokenizer esm2 proteins.fasta.gz -o proteins.tps",
        .options = options,
        .reads_documents = true,
        .writes_records = true,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    if (!job.tokenizer)
        trp_cli_misuse("give --tokenizer");
    trp_error err;
    return trp_cli_status((decode ? trp_run_decode : trp_run_encode)(&io, &job, &err), &err);
}
