/* The sliding windows in which a causal model reads a document; see masked_documents.h for others.
 */
#pragma once

#include "record/documents.h"

typedef enum { TRP_SLIDING, TRP_LM_EVAL, TRP_PSEUDO } trp_protocol;
extern const char *const trp_protocol_names[];

typedef struct {
    int protocol;               /* trp_protocol */
    int64_t max_length, stride; /* or TRP_UNSET */
} trp_windows;

static inline trp_windows trp_windows_unset(void)
{
    return (trp_windows){.protocol = TRP_SLIDING, .max_length = TRP_UNSET, .stride = TRP_UNSET};
}

/* The tokens of a full window. lm-eval gives the model max_length tokens, and scores the token
 * after each of them. */
static inline int64_t trp_windows_length(const trp_windows *windows)
{
    return windows->max_length + (windows->protocol == TRP_LM_EVAL);
}

/* Checks the windows against a model's limits, and fills in the defaults. */
TRP_CHECKED int trp_windows_validate(trp_windows *windows, int64_t context_length,
                                     int64_t max_seqlen, trp_error *err);

/* Tokens offset to offset + length - 1 of a document. The first `overlap` are only context, as the
 * previous window has scored them. */
typedef struct {
    int64_t offset, length, overlap;
} trp_window;

/* Moves a window, which starts zeroed, along a document of n tokens. False at the end. */
bool trp_window_next(trp_window *window, const trp_windows *windows, int64_t n);

/* A view of one document of a record, perhaps with a BOS token before it. */
typedef struct {
    int64_t length; /* with the BOS token */
    bool added_bos;
    int32_t bos_id;
    const int32_t *ids, *labels;
    const uint8_t *loss_masks[TRP_ASSISTANT_MASKS - TRP_LOSS_MASK + 1]; /* each may be NULL */
    const float *weights;                                               /* or NULL */
    bool labelled; /* the record has labels or a loss mask */
} trp_document;

/* Puts bos_id before the document, unless it is TRP_UNSET, or the document is empty or begins with
 * that token. */
trp_document trp_document_view(const trp_record *docs, size_t index, int64_t bos_id);

static inline int32_t trp_document_token(const trp_document *doc, int64_t t)
{
    return t < doc->added_bos ? doc->bos_id : doc->ids[t - doc->added_bos];
}

/* The label of a token other than an added BOS, or TRP_NO_LOSS. */
int32_t trp_document_label(const trp_document *doc, int64_t t);

/* A document of a group, as lm-eval reads a choice: bos_id comes first only if there is no prompt.
 */
trp_document trp_choice_view(const trp_record *docs, size_t index, int64_t bos_id);

/* lm-eval's one window of a choice, which leaves out the start of a long prompt. Fails if the
 * choice has no token to score, or if the window cannot hold them all. */
TRP_CHECKED int trp_choice_window(trp_window *window, const trp_document *doc, int64_t max_length,
                                  trp_error *err);
