#include "cli/cli.h"

int main(int argc, char **argv)
{
    trp_eval_job job = {.windows = trp_windows_unset(),
                        .micro_batch_tokens = 2048,
                        .objective = TRP_UNSET,
                        .step = TRP_UNSET,
                        .vocab_size = TRP_UNSET,
                        .tp_size = 1};
    const trp_option options[] = {
        HEADING("Model"),
        TEXT("model", "DIR", &job.model,
             "run this checkpoint, LoRA adapter or hub name; else score given logits"),
        TEXT("base", "DIR", &job.base, "the adapter's base model (the one that it names)"),
        TEXT("config", "FILE", &job.config,
             "the model's config.json, for a checkpoint without one"),
        TEXT("reference", "DIR", &job.reference,
             "also run this model, and report KL and the difference in loss"),
        CHOICE("precision", &job.precision, trp_precision_names, "the inputs of matrix products"),
        INT("micro-batch-tokens", &job.micro_batch_tokens, 1, INT32_MAX,
            "tokens that the model takes at once; bounds memory"),
        INT("vocab-size", &job.vocab_size, 1, INT64_MAX,
            "use only the first N logits, of a model or given"),
        HEADING("Windows of documents"),
        INT("max-length", &job.windows.max_length, 1, INT32_MAX - 1,
            "the tokens of a window (the model's context)"),
        INT("stride", &job.windows.stride, 1, INT32_MAX,
            "windows start N tokens apart (max-length - 1)"),
        CHOICE("protocol", &job.windows.protocol, trp_protocol_names,
               "lm-eval: the windows of that harness; pseudo: mask each token in turn"),
        HEADING("Given logits"),
        CHOICE("objective", &job.objective, trp_objective_names,
               "causal labels are shifted within each sequence (from meta)"),
        INT("tp-size", &job.tp_size, 1, 4096,
            "the logits come in N slices of the vocabulary, or N ranks share it"),
        HEADING("Reports"),
        TEXT("by", "NAME", &job.by,
             "also report each value of this document field, or of position"),
        TEXT("answer-field", "NAME", &job.answer_field,
             "the document field with the right choice of each group; reports choice_acc"),
        FLAG("per-document", &job.per_document, "report each document instead"),
        FLAG("per-token", &job.per_token, "report each scored token instead"),
        FLAG("log-probs", &job.log_probs, "with --per-token: the log-probability of every id"),
        INT("step", &job.step, 0, INT64_MAX, "the training step to report"),
        FLAG("merge", &job.merge, "add up saved reports of the same dataset and step"),
        FLAG("log", &job.log, "also print a line for each dataset on standard error"),
        HEADING("Input"),
        INPUT("input", "read FILE as the dataset NAME; may be repeated"),
        TEXT("field", "NAME", &job.field, "the key of a document's ids (input_ids)"),
        NAMES("keep", &job.keep, TRP_MAX_KEPT - 3,
              "document fields to read from JSON lines or Parquet"),
        {0},
    };
    const trp_command command = {
        .name = "val-eval",
        .purpose =
            "Report loss, accuracy and perplexity for each dataset, from a model or its logits.",
        .example = "tok-encode --tokenizer smollm2/ --bos val.jsonl.gz | val-eval --model smollm2/",
        .options = options,
        .reads_documents = true,
        .reads_blends = true,
        .writes_metrics = true,
        .tp_size = &job.tp_size,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    return trp_cli_status(trp_run_eval(&io, &job, &err), &err);
}
