/* The documents of a masked model, and the windows in which it reads them.
 *
 * Under --protocol pseudo each scored token has a window of its own, in which it alone is masked.
 * Otherwise the documents come masked, and each is one window. They are held before their windows
 * are made, so that the work that they will take is known. */
#pragma once

#include "eval/batch_tag.h"
#include "eval/load_model.h"
#include "eval/sequences.h"
#include "record/vocab.h"

typedef struct {
    size_t dataset;
    trp_sequence_tag tag;           /* its doc_id, fields and text */
    const trp_queued_token *tokens; /* their id, type, target and weight */
    int64_t length;
    int32_t mask_id;    /* TRP_UNSET if the document came masked */
    bool opens, closes; /* with a special token, which every window keeps */
} trp_masked_document;

typedef struct {
    const trp_model_spec *spec;
    const trp_windows *windows;
    int64_t vocab_size;
    trp_vocab model_vocab; /* for documents whose meta does not say which tokens are special */
    bool guesses_specials; /* model_vocab is only what config.json has */
    bool seen_masked;      /* some label has differed from its token */
    int64_t plain_labels;  /* how many labels in a row have not */

    trp_buf held;   /* trp_masked_document */
    int64_t tokens; /* of the held documents */
    int64_t work;   /* the tokens of their windows */
    trp_arena arena, vocab_arena;
} trp_masked_documents;

/* spec and windows are borrowed. */
trp_masked_documents trp_masked_documents_new(const trp_loaded_model *model,
                                              const trp_model_spec *spec,
                                              const trp_windows *windows);
void trp_masked_documents_free(trp_masked_documents *all);

/* Checks and holds a copy of a document, whose token ids have been checked. vocab is what the
 * record's meta says. */
TRP_CHECKED int trp_masked_documents_add(trp_masked_documents *all, const trp_record *docs,
                                         size_t index, const trp_vocab *vocab, size_t dataset,
                                         trp_sequence_tag tag, trp_error *err);
/* At the end of the input: fails if the documents should have come masked, and none did. */
TRP_CHECKED int trp_masked_documents_check(const trp_masked_documents *all, trp_error *err);
void trp_masked_documents_clear(trp_masked_documents *all);

/* Tokens offset to offset + length - 1 of a document, but with the document's own opening and
 * closing special tokens at the two ends. */
typedef struct {
    int64_t offset, length;
    int64_t masked; /* the document's token that is masked, or TRP_UNSET */
} trp_masked_window;

/* Moves a window, which starts zeroed, along a document. False at the end. */
bool trp_masked_window_next(trp_masked_window *window, const trp_masked_document *doc,
                            int64_t max_length);
/* Writes the window's tokens, whose cells count from first_cell. Returns how many are scored. */
size_t trp_masked_window_fill(trp_queued_token *tokens, const trp_masked_document *doc,
                              trp_masked_window window, int64_t first_cell,
                              const trp_model_spec *spec);
