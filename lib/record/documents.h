/* Records of documents: their fields, their checks, and gathering many into one. */
#pragma once

#include "record/record.h"
#include "record/vocab.h"

/* The per-token fields with a meaning. */
typedef enum {
    TRP_INPUT_IDS,
    TRP_LABELS,
    TRP_LOSS_MASK,
    TRP_COMPLETION_MASK,
    TRP_ASSISTANT_MASKS,
    TRP_SPECIAL_TOKENS_MASK,
    TRP_ATTENTION_MASK,
    TRP_TOKEN_TYPE_IDS,
    TRP_LOSS_WEIGHTS,
    TRP_KNOWN_FIELDS,
} trp_field;

enum { TRP_MAX_KEPT = 24, TRP_MAX_FIELDS = TRP_KNOWN_FIELDS + TRP_MAX_KEPT };

/* By trp_field; ends with NULL. */
extern const char *const trp_field_names[];

/* Whether the name is bytes, doc_id, meta or offsets, which no per-token field may have. */
bool trp_is_reserved_name(const char *name);
/* The names of --keep that a reader must be asked for: those that are not reserved, as doc_id and
 * the like are always kept. Also leaves out except, unless that is NULL. */
trp_strings trp_names_to_keep(trp_strings names, const char *except, trp_arena *arena);
/* Whether the name is reserved or in trp_field_names, so that no document field may have it. */
bool trp_is_document_key(const char *name);
/* A usage error if one of the names that the flag gives for document fields is such a key. */
TRP_CHECKED int trp_check_doc_field_names(trp_strings names, const char *flag, trp_error *err);

/* Whether the documents have labels or a loss mask. */
bool trp_documents_labelled(const trp_record *docs);
/* Whether a cut may part an answer from its prompt: they are labelled, and not meta.splittable. */
bool trp_documents_have_prompts(const trp_record *docs);

/* Whether the token at this offset is special, by the vocabulary or by special_tokens_mask. The
 * documents need not be converted. */
bool trp_documents_is_special(const trp_record *docs, const trp_vocab *vocab, int64_t token);

/* The index of the document that holds the token at this offset. Takes linear time. */
size_t trp_document_of_token(const trp_doc_table *docs, int64_t token);

/* Checks every value and brings the record to the form that all later code relies on: input_ids
 * and labels are aligned I32, loss_weights aligned F32, masks are BOOL, and attention_mask is gone
 * with the padding that it marked. On failure, *bad_index is the document at fault. */
TRP_CHECKED int trp_documents_convert(trp_record *docs, size_t *bad_index, trp_arena *arena,
                                      trp_error *err);

/* The checks of trp_documents_convert alone: all data stays where it is. */
TRP_CHECKED int trp_documents_check(trp_record *docs, size_t *bad_index, trp_error *err);

/* Makes documents, not yet converted, of the sorted tensors of a documents frame. */
TRP_CHECKED int trp_documents_from_tensors(trp_record *record, trp_arena *arena, trp_error *err);
/* The tensors of a documents frame for these documents. */
trp_record trp_documents_to_tensors(const trp_record *docs, trp_arena *arena);

/* Whether a documents frame that holds this much closes. */
static inline bool trp_frame_full(int64_t tokens, size_t documents)
{
    return tokens >= 65536 || documents >= 65536;
}

/* Documents first to first + count - 1, borrowed. */
trp_record trp_documents_slice(const trp_record *docs, size_t first, size_t count,
                               trp_arena *arena);

/* Gathers copies of documents that have the same fields and meta. A zeroed struct is empty. */
typedef struct {
    trp_record all; /* what it holds, until the next add or clear */
    trp_buf columns[TRP_MAX_FIELDS], offsets, bytes, doc_id, line, fields;
    trp_arena arena;
} trp_collector;

bool trp_collector_accepts(const trp_collector *collector, const trp_record *docs);
/* Adds documents first to first + count - 1 of a record that it accepts. */
void trp_collector_add(trp_collector *collector, const trp_record *docs, size_t first,
                       size_t count);
void trp_collector_clear(trp_collector *collector);
void trp_collector_free(trp_collector *collector);
