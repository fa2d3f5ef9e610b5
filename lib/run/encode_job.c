#include "run/encode_job.h"

#include "corpus/text.h"
#include "record/documents.h"
#include "tokenizer/chat_renderer.h"

const char *const trp_choice_field_names[] = {"group", "choice", TRP_CHOICE_CHARS_FIELD, NULL};

/* The flag, if any, that only JSON and tables can answer. */
static const char *json_flag(const trp_encode_job *job)
{
    return job->chat           ? "--chat"
           : job->field        ? "--field"
           : job->prompt_field ? "--prompt-field"
                               : NULL;
}

static const char *text_field(const trp_encode_job *job)
{
    if (job->field || job->choices.count)
        return job->field ? job->field : job->choices.at[0];
    return job->prompt_field ? "completion" : job->chat ? "messages" : "text";
}

static int check_choices(const trp_encode_job *job, trp_error *err)
{
    if (job->field)
        return trp_misuse(err, "--choices takes the place of --field");
    if (!job->prompt_field && !job->chat)
        return trp_misuse(err, "--choices needs --prompt-field, or --chat");
    for (size_t i = 0; i < job->choices.count; i++)
        if (trp_same(job->choices.at[i], job->prompt_field))
            return trp_misuse(err, "--prompt-field and --choices name one key");
    for (size_t i = 0; i < job->keep.count; i++)
        if (trp_choice(trp_choice_field_names, job->keep.at[i]) >= 0)
            return trp_misuse(err, "--keep %s: --choices writes a field of that name",
                              job->keep.at[i]);
    return 0;
}

static int check_chat(const trp_encode_job *job, trp_error *err)
{
    if (!job->chat && (job->chat_template || job->loss_on != TRP_UNSET))
        return trp_misuse(err, "%s needs --chat",
                          job->chat_template ? "--chat-template" : "--loss-on");
    if (job->loss_on == TRP_LOSS_ON_ALL && (job->prompt_field || job->choices.count))
        return trp_misuse(err, "--loss-on all is for whole conversations; a prompt takes no loss");
    return 0;
}

int trp_encode_check_job(const trp_encode_job *job, const trp_tokenizer *tokenizer, trp_error *err)
{
    if (job->show_loss)
        return trp_misuse(err, "--show-loss needs --decode");
    if (job->specials.bos && tokenizer->bos_id == TRP_UNSET)
        return trp_misuse(err,
                          "--bos: %s has no opening token; bos_token in a folder's "
                          "tokenizer_config.json names one",
                          job->tokenizer);
    if (job->specials.eos && tokenizer->eos_id == TRP_UNSET)
        return trp_misuse(err,
                          "--eos: %s has no closing token; eos_token in a folder's "
                          "tokenizer_config.json names one",
                          job->tokenizer);
    if (job->lines && job->format != TRP_UNSET && job->format != TRP_PLAIN)
        return trp_misuse(err, "--lines is for plain text, not --format %s",
                          trp_text_format_names[job->format]);
    if (check_chat(job, err) < 0 || (job->choices.count && check_choices(job, err) < 0))
        return -1;
    if (job->prompt_field && trp_same(job->prompt_field, text_field(job)))
        return trp_misuse(err, "--prompt-field and --field name one key");
    if (json_flag(job) && (job->lines || job->format == TRP_FASTA || job->format == TRP_FASTQ ||
                           job->format == TRP_PLAIN))
        return trp_misuse(err, "%s is for JSON lines and tables, not %s", json_flag(job),
                          job->lines ? "--lines" : "another --format");
    return trp_check_doc_field_names(job->keep, "--keep", err);
}

static trp_strings columns_of(const trp_encode_job *job, trp_arena *arena)
{
    static const char *const beside_messages[] = {"tools", "chat_template_kwargs", "system"};
    trp_strings columns = {0};
    if (!job->chat && !job->choices.count)
        return columns;
    if (job->prompt_field)
        trp_strings_add(&columns, job->prompt_field, arena);
    trp_strings_add(&columns, text_field(job), arena);
    for (size_t i = 1; i < job->choices.count; i++)
        trp_strings_add(&columns, job->choices.at[i], arena);
    if (!job->field && !job->prompt_field && !job->choices.count)
        trp_strings_add(&columns, "conversations", arena);
    for (size_t i = 0; job->chat && i < TRP_COUNT(beside_messages); i++)
        trp_strings_add(&columns, beside_messages[i], arena);
    return columns;
}

trp_text_options trp_encode_text_options(const trp_encode_job *job, const trp_tokenizer *tokenizer,
                                         trp_arena *arena)
{
    return (trp_text_options){.format = job->format,
                              .field = text_field(job),
                              .prompt_field = job->prompt_field,
                              .columns = columns_of(job, arena),
                              .keep = job->keep,
                              .needs_fields = json_flag(job) != NULL,
                              .vocab_size = tokenizer->vocab.size,
                              .by_line = job->lines};
}

const char *trp_encode_mask_name(const trp_encode_job *job)
{
    if (job->prompt_field || job->choices.count)
        return trp_field_names[TRP_COMPLETION_MASK];
    return job->chat ? trp_field_names[TRP_ASSISTANT_MASKS] : NULL;
}
