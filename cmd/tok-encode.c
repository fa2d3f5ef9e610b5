#include "cli/cli.h"
#include "corpus/text.h"
#include "tokenizer/chat_renderer.h"

enum { MAX_CHOICE_KEYS = 64 };

int main(int argc, char **argv)
{
    trp_encode_job job = {.format = TRP_UNSET, .loss_on = TRP_UNSET};
    bool decode = false;
    const trp_option options[] = {
        HEADING("Tokenizer"),
        TEXT("tokenizer", "PATH", &job.tokenizer,
             "a model's folder or hub name, a tokenizer.json or .model, esm2 or bytes"),
        FLAG("bos", &job.specials.bos, "make sure that each document has an opening token"),
        FLAG("eos", &job.specials.eos, "make sure that each document has a closing token"),
        FLAG("no-special", &job.specials.no_template, "leave out the tokenizer's own template"),
        FLAG("split-special", &job.specials.split,
             "encode special tokens in the text as ordinary characters"),
        HEADING("Chats, prompts and choices"),
        FLAG("chat", &job.chat, "read messages, and apply the model's chat template"),
        TEXT("chat-template", "FILE", &job.chat_template, "use this template instead"),
        CHOICE("loss-on", &job.loss_on, trp_loss_on_names, "the turns of a chat that take loss"),
        TEXT("prompt-field", "NAME", &job.prompt_field,
             "put the text of this key first, and give it no loss"),
        NAMES("choices", &job.choices, MAX_CHOICE_KEYS,
              "a group of documents: the prompt with each of these keys"),
        HEADING("Decoding"),
        FLAG("decode", &decode, "print the text of documents or batches instead"),
        FLAG("show-loss", &job.show_loss, "with --decode: show which text takes loss"),
        HEADING("Input"),
        CHOICE("format", &job.format, trp_text_format_names,
               "of the input (by its content and name)"),
        TEXT("field", "NAME", &job.field, "the key or column of the text (text)"),
        NAMES("keep", &job.keep, TRP_MAX_KEPT, "keys or columns to carry as document fields"),
        FLAG("lines", &job.lines, "plain text, with a document on each line"),
        CHOICE("on-error", &job.on_error, ONE_OF("error", "skip"),
               "at a record that cannot be read or encoded"),
        TEXT("dataset", "NAME", &job.dataset, "set meta.dataset"),
        {0},
    };
    const trp_command command = {
        .name = "tok-encode",
        .purpose = "Turn JSON, tables, chats, FASTA, FASTQ or text into documents of token ids.",
        .example = "tok-encode --tokenizer esm2 proteins.fasta.gz -o proteins.tps",
        .options = options,
        .reads_documents = true,
        .writes_records = true,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    if (!job.tokenizer)
        trp_cli_misuse("give --tokenizer");
    static trp_arena arena;
    trp_error err;
    if (trp_tokenizer_resolve(&job.tokenizer, &arena, &err) < 0)
        return trp_cli_status(-1, &err);
    return trp_cli_status((decode ? trp_run_decode : trp_run_encode)(&io, &job, &err), &err);
}
