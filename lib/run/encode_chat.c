#include "run/encode_chat.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "base/pool.h"
#include "base/print.h"

enum { MAX_WARNINGS = 20 }; /* some quote the input, so there may be any number */

typedef struct trp_chat_thread {
    trp_chat_renderer renderer;
    trp_buf records, documents;
    int64_t spelling_special; /* records, in all its tasks */
} chat_thread;

int trp_chat_encoder_open(trp_chat_encoder *chat, const trp_encode_job *job,
                          const trp_tokenizer *tokenizer, trp_error *err)
{
    trp_chat_options options = {.template_file = job->chat_template,
                                .loss_on = job->loss_on == TRP_UNSET ? TRP_LOSS_ON_ASSISTANT
                                                                     : (trp_loss_on)job->loss_on,
                                .split_special = job->specials.split,
                                .adds_eos = job->specials.eos,
                                .field = job->field,
                                .prompt_field = job->prompt_field,
                                .choices = job->choices};
    chat->threads = trp_alloc((size_t)trp_pool_threads(), sizeof *chat->threads);
    if (trp_chat_settings(&chat->settings, tokenizer, &options, err) < 0)
        return -1;
    return trp_chat_start(&chat->threads[0].renderer, &chat->settings, err);
}

void trp_chat_encoder_close(trp_chat_encoder *chat)
{
    for (int i = 0; chat->threads && i < trp_pool_threads(); i++) {
        trp_chat_stop(&chat->threads[i].renderer);
        trp_buf_free(&chat->threads[i].records);
        trp_buf_free(&chat->threads[i].documents);
    }
    free(chat->threads);
    trp_buf_free(&chat->settings);
    trp_buf_free(&chat->warnings);
}

/* The JSON of each of the file's columns in this entry, or NULL if the entry is bad. */
static const trp_span *values_of(trp_entry_encoder *e, const trp_text_entry *entry, trp_error *err)
{
    size_t count = e->file->options.columns.count;
    trp_span *values = (void *)trp_buf_room(&e->values, count * sizeof *values);
    return trp_text_values(e->file, entry, values, &e->scratch, err) < 0 ? NULL : values;
}

int trp_encode_render(trp_chat_encoder *chat, trp_entry_encoder *e, const trp_text_entry *entries,
                      size_t count, trp_error *err)
{
    chat_thread *t = &chat->threads[e->thread_id];
    trp_strings keys = e->file->options.columns;
    t->records.size = 0;
    for (const trp_text_entry *entry = entries; entry < entries + count; entry++) {
        /* A bad entry goes as an empty object, which the renderer refuses in its turn. */
        const trp_span *values = values_of(e, entry, err);
        trp_buf_puts(&t->records, "{");
        for (size_t i = 0; values && i < keys.count; i++) {
            if (values[i].at) {
                trp_print_key(&t->records, keys.at[i]);
                trp_span_add(&t->records, values[i]);
            }
        }
        trp_buf_add(&t->records, "}", sizeof "}");
    }
    if (trp_chat_start(&t->renderer, &chat->settings, err) < 0)
        return -1;
    return trp_chat_render(&t->renderer, &t->records, count, err);
}

/* --bos and --eos, for the document whose tokens begin at first. A closing token takes loss if the
 * token before it does. */
static void add_outer_tokens(trp_entry_encoder *e, size_t first)
{
    size_t count = e->mask.size - first;
    bool closing_takes_loss = e->mask.data[e->mask.size - 1];
    bool opened = TRP_ITEMS(e->ids, int32_t)[first] == e->tokenizer->bos_id;
    trp_add_bos_and_eos(e->tokenizer, e->job->specials, &e->ids, first);
    if (e->job->specials.bos && !opened) {
        trp_buf_push(&e->mask, 1);
        memmove(e->mask.data + first + 1, e->mask.data + first, count);
        TRP_ITEMS(e->mask, bool)[first] = e->job->loss_on == TRP_LOSS_ON_ALL;
    }
    if (e->mask.size < TRP_LENGTH(e->ids, int32_t))
        trp_buf_add(&e->mask, &closing_takes_loss, 1);
}

static int add_document(trp_entry_encoder *e, const trp_chat_document *document, trp_error *err)
{
    size_t first = e->mask.size;
    if (trp_tokenize_marked(e->tokenizer, &document->marked, e->thread_id, &e->ids, &e->mask,
                            &e->prompt_ids, &e->losses, err) < 0)
        return -1;
    if (e->mask.size == first || !memchr(e->mask.data + first, true, e->mask.size - first))
        return trp_fail(err, "there is nothing to learn: no token takes loss");
    add_outer_tokens(e, first);
    trp_encode_end_document(e, document->marked.text.size, document->choice_chars);
    return 0;
}

int trp_encode_chat(trp_chat_encoder *chat, trp_entry_encoder *e, const trp_text_entry *entry,
                    trp_error *err)
{
    chat_thread *t = &chat->threads[e->thread_id];
    if (trp_chat_next(&t->renderer, &t->documents, err) < 0) {
        values_of(e, entry, err); /* if the entry never reached the renderer, this says why */
        return -1;
    }
    bool spells_special = false;
    for (size_t i = 0; i < TRP_LENGTH(t->documents, trp_chat_document); i++) {
        const trp_chat_document *document = &TRP_ITEMS(t->documents, trp_chat_document)[i];
        if (add_document(e, document, err) < 0)
            return -1;
        spells_special |= document->spells_special;
    }
    t->spelling_special += spells_special;
    return 0;
}

void trp_chat_encoder_warn(trp_chat_encoder *chat, int thread_id)
{
    const trp_buf *list = &chat->threads[thread_id].renderer.warnings;
    for (size_t i = 0; i < TRP_LENGTH(*list, trp_span) && chat->warning_count < MAX_WARNINGS; i++) {
        trp_span text = TRP_ITEMS(*list, trp_span)[i];
        if (memmem(trp_buf_text(&chat->warnings), chat->warnings.size, text.at, text.size))
            continue;
        trp_notice("%.*s", (int)text.size, text.at);
        trp_buf_printf(&chat->warnings, "%.*s\n", (int)text.size, text.at);
        chat->warning_count++;
    }
}

void trp_chat_encoder_report(const trp_chat_encoder *chat, bool split_special)
{
    int64_t count = 0;
    for (int i = 0; i < trp_pool_threads(); i++)
        count += chat->threads[i].spelling_special;
    if (count)
        trp_notice("conversations whose text spells a special token: %" PRId64 "; %s", count,
                   split_special ? "it stays text"
                                 : "it becomes that token, unless you give --split-special");
}
