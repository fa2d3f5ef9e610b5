/* tok-encode: the documents of one entry of plain text, or of a prompt with its completions. */
#pragma once

#include "corpus/text.h"
#include "run/run.h"

/* A document whose ids have been appended. */
typedef struct {
    int64_t stop;         /* of its ids */
    int64_t bytes;        /* of its text */
    int64_t choice_chars; /* under --choices */
} trp_encoded_document;

/* One thread's means of encoding, and its results. */
typedef struct {
    const trp_encode_job *job;
    const trp_tokenizer *tokenizer;
    const trp_text_file *file;
    int thread_id;

    trp_buf ids, mask; /* int32_t, and bool if the job has a mask, for each token */
    trp_buf documents; /* trp_encoded_document */
    trp_token_losses losses;

    trp_buf text, scratch, prompt_ids, values; /* reused memory */
} trp_entry_encoder;

/* Ends the document that the ids since the last one make. */
void trp_encode_end_document(trp_entry_encoder *encoder, size_t bytes, int64_t choice_chars);
void trp_entry_encoder_free(trp_entry_encoder *encoder);

/* These append the entry's documents. After a failure, some may have been appended in part. */
TRP_CHECKED int trp_encode_text(trp_entry_encoder *encoder, const trp_text_entry *entry,
                                trp_error *err);
TRP_CHECKED int trp_encode_choices(trp_entry_encoder *encoder, const trp_text_entry *entry,
                                   trp_error *err);
