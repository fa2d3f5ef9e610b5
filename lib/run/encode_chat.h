/* tok-encode --chat: the documents of conversations. A task's entries are rendered together, and
 * then tokenized one by one. */
#pragma once

#include "run/encode_text.h"
#include "tokenizer/chat_renderer.h"

/* What the threads share. A zeroed struct is closed. */
typedef struct {
    struct trp_chat_thread *threads;
    trp_buf settings;
    trp_buf warnings; /* those given, a line each */
    size_t warning_count;
} trp_chat_encoder;

/* Starts the first renderer, so that a missing program or template fails before any output. Close
 * the encoder even if this fails. */
TRP_CHECKED int trp_chat_encoder_open(trp_chat_encoder *chat, const trp_encode_job *job,
                                      const trp_tokenizer *tokenizer, trp_error *err);
void trp_chat_encoder_close(trp_chat_encoder *chat);

/* A failure here is the renderer's, and no bad record. */
TRP_CHECKED int trp_encode_render(trp_chat_encoder *chat, trp_entry_encoder *encoder,
                                  const trp_text_entry *entries, size_t count, trp_error *err);
/* As trp_encode_text. Call it for each of the rendered entries, in order. */
TRP_CHECKED int trp_encode_chat(trp_chat_encoder *chat, trp_entry_encoder *encoder,
                                const trp_text_entry *entry, trp_error *err);

/* Gives the new warnings of a thread's last entries. One thread at a time may call this. */
void trp_chat_encoder_warn(trp_chat_encoder *chat, int thread_id);
/* Gives the warning that counts over the whole job. */
void trp_chat_encoder_report(const trp_chat_encoder *chat, bool split_special);
