/* What the packer plans with: pieces of documents, and batches as lists of pieces. */
#pragma once

#include "batch/position.h"
#include "record/documents.h"
#include "record/vocab.h"

/* The per-token fields of some documents: by trp_field, then the kept ones. */
typedef struct {
    trp_vocab vocab;
    bool borrowed;           /* by trp_packer_add_borrowed: the data outlasts its record */
    const void *unread_from; /* if not NULL, there are no columns yet: the tokens lie there */
    struct trp_column {
        const void *data; /* NULL if the documents lack the field */
        trp_dtype dtype;
    } columns[];
} trp_columns;

/* The ids may be of any type, as they lie in a token file. */
static inline int32_t trp_columns_id(const trp_columns *from, int64_t token)
{
    const struct trp_column *ids = &from->columns[TRP_INPUT_IDS];
    return (int32_t)trp_int_at(ids->data, ids->dtype, (size_t)token);
}

/* A span of one document's tokens. */
typedef struct {
    const trp_columns *from;
    int64_t at, last;  /* indexes of its first and last token in from's columns */
    int64_t doc_index; /* of the document in the input, from 0 */
    int64_t position;  /* of its first token in the document */
    int64_t doc_id;
    uint64_t fingerprint; /* the same for the copies of this piece; 0 if copies are not tracked */
    int64_t bytes;        /* of the document's text in its first piece, then 0; or TRP_UNSET */
    union {
        const char *fields; /* the document's fields, if any are kept; else NULL */
        int64_t location;   /* of an unread document, from whose first token at and last count */
    };
    int32_t length;
    int32_t overlap;    /* how many of its first tokens the piece before holds too (--stride) */
    bool truncated;     /* or cropped; the last token may then be the document's closing one */
    bool keeps_opening; /* of a crop: the document's opening token stands in for the one at `at` */
    bool continues;     /* a later piece has more of the document */
    bool original;      /* known to be no copy of an earlier piece, whatever its fingerprint */
    bool has_prompt;    /* by trp_documents_have_prompts */
    bool in_group;
    uint16_t group_pieces; /* in the first piece of a group, which the others follow; else 0 */
} trp_piece;

/* The index of the piece's token t in its columns. */
static inline int64_t trp_piece_token(const trp_piece *piece, int64_t t)
{
    if (!t && piece->keeps_opening)
        return piece->at - piece->position;
    return t + 1 == piece->length ? piece->last : piece->at + t;
}

/* How many pieces must share a batch: those of the group that this piece begins, or else 1. */
static inline size_t trp_piece_group_size(const trp_piece *piece)
{
    return TRP_MAX(piece->group_pieces, 1u);
}

/* The columns of converted documents, in the arena, with those that keep names. */
trp_columns *trp_columns_of(const trp_record *docs, trp_strings keep, trp_arena *arena);

/* Fails unless each name in keep is a per-token field of the columns, or one of these document
 * fields. */
TRP_CHECKED int trp_columns_check_kept(const trp_columns *from, const char *fields,
                                       trp_strings keep, trp_arena *arena, trp_error *err);

/* Whether the documents have labels or a loss mask. */
bool trp_columns_labelled(const trp_columns *from);

/* Whether a document that is cut keeps this token, its first or last, in place of the one at the
 * cut. */
bool trp_columns_is_special(const trp_columns *from, int64_t token);

/* Copies one field of the piece to `to`, as dtype; zeros if the piece lacks the field. */
void trp_piece_read(const trp_piece *piece, size_t field, void *to, trp_dtype dtype);

/* Joins pieces[*next] with the following pieces that lie end to end with it in their columns, so
 * that short pieces are read in one copy. Moves *next past the joined pieces. */
trp_piece trp_pieces_join(const trp_piece *pieces, size_t count, size_t *next);

/* Takes the first length tokens off rest, and returns them as a piece. */
trp_piece trp_piece_split(trp_piece *rest, int32_t length);

/* Where the receiver has spilled a batch: its pieces, and then any next one, by trp_pieces_save. */
typedef struct {
    size_t offset;
    size_t size; /* 0 if the batch is not there */
} trp_spill_range;

typedef struct {
    const trp_piece *pieces;
    size_t count;
    trp_spill_range spilled; /* if its size is not 0, the receiver must load pieces and next */
    const trp_piece *next;   /* --label-next-row: the piece that follows the batch, or NULL */
    int64_t step;
    trp_position step_end;
    bool repeated;             /* to complete the last step */
    bool weighted;             /* has loss_weights even if no piece does */
    int64_t draws, step_draws; /* --rng torch: numbers drawn before this batch, and its step */
} trp_batch_plan;

typedef struct {
    /* Receives this rank's batches, in order. The plans last until it returns. */
    int (*emit)(void *context, const trp_batch_plan *plans, size_t count, trp_error *err);
    /* Keeps the bytes of a batch that waits for a large step, at this offset of a file. Once it has
     * returned false, all batches wait in memory. */
    bool (*spill)(void *context, const trp_buf *bytes, size_t offset);
    void *context;
} trp_plan_receiver;
