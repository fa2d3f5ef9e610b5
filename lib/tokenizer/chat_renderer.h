/* Applies chat templates through the program chat-render, whose page has the protocol. A renderer
 * is one such process, and serves one thread at a time. */
#pragma once

#include "io/child.h"
#include "tokenizer/marked_text.h"

typedef enum { TRP_LOSS_ON_ASSISTANT, TRP_LOSS_ON_LAST, TRP_LOSS_ON_ALL } trp_loss_on;
extern const char *const trp_loss_on_names[];

typedef struct {
    const char *template_file; /* or NULL, for the template of the tokenizer's folder */
    trp_loss_on loss_on;
    bool split_special, adds_eos;
    const char *field, *prompt_field; /* keys of a record, or NULL */
    trp_strings choices;
} trp_chat_options;

/* Appends what every renderer of a job is told at its start. */
TRP_CHECKED int trp_chat_settings(trp_buf *settings, const trp_tokenizer *tokenizer,
                                  const trp_chat_options *options, trp_error *err);

/* A zeroed struct has not been started. */
typedef struct {
    trp_buf warnings; /* trp_span; from trp_chat_render, and valid until its next call */

    /* Private. */
    trp_child child;
    trp_buf reply;
    size_t read; /* bytes of the reply */
    bool garbled;
} trp_chat_renderer;

typedef struct {
    trp_marked_text marked;
    bool spells_special; /* a message has the text of a special token */
    int64_t choice_chars;
} trp_chat_document;

/* Does nothing if the renderer has been started. Fails if there is no usable template. */
TRP_CHECKED int trp_chat_start(trp_chat_renderer *renderer, const trp_buf *settings,
                               trp_error *err);

/* Renders count records, which are JSON objects with a NUL after each. A failure here is the
 * renderer's, not a record's. */
TRP_CHECKED int trp_chat_render(trp_chat_renderer *renderer, const trp_buf *records, size_t count,
                                trp_error *err);

/* Replaces the contents of documents with the trp_chat_document of the next record, which last
 * until the next trp_chat_render. Fails if that record is bad. */
TRP_CHECKED int trp_chat_next(trp_chat_renderer *renderer, trp_buf *documents, trp_error *err);

void trp_chat_stop(trp_chat_renderer *renderer);
