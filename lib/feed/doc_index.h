/* An index of documents that lie in mapped files, to read them in any order.
 *
 * It knows no file format. A segment is any run of tokens with an array for each field, of any type
 * and alignment, such as a frame or a whole token file. A document is a range of a segment. */
#pragma once

#include "feed/schema.h"
#include "record/groups.h"

/* All that is kept for a document, or for a piece of one that is split. A group has one entry,
 * whose start and document are the first and the count of its members. */
typedef struct {
    int64_t start; /* in the segment */
    uint32_t length;
    uint32_t segment;
    uint32_t document; /* among those of the segment; for a piece, among the split documents */
    bool is_piece, is_group;
} trp_doc_entry;

/* How documents are cut into pieces. A zeroed struct keeps them whole. */
typedef struct {
    int64_t length;  /* of the longest piece */
    int64_t overlap; /* tokens that a piece shares with the next, not counting those of wrap */
    bool wrap;       /* each piece has the opening and closing special tokens of its document */
} trp_split_options;

/* Where a document lies. */
typedef struct {
    int64_t start, length; /* in the segment */
    size_t document;       /* among those of the segment */
    bool opens, closes;    /* its first token, and its last, go into each of its pieces */
} trp_doc_span;

/* A zeroed struct is empty, and splits no document. */
typedef struct {
    trp_split_options split;
    trp_schema schema; /* add a segment's documents here before setting the segment */
    trp_buf entries;   /* trp_doc_entry, as listed; the owner may reorder them */
    trp_buf members;   /* trp_doc_entry: the documents of the groups */
    int64_t documents, tokens;
    int64_t split_documents, unwrapped_documents; /* of those, with no special token for wrap */
    bool has_copies, has_pieces;                  /* in the input; set by the loader */

    /* Private. */
    bool has_fields; /* some segment has document fields */
    trp_buf segments;
    trp_buf split_spans; /* trp_doc_span */
    trp_arena arena;
} trp_doc_index;

/* Returns the number of a new segment, whose documents may be added before it is set. */
uint32_t trp_doc_index_new_segment(trp_doc_index *doc_index);

/* Says where a segment lies. The data of the tensors, bytes and doc_id of docs are borrowed; its
 * offsets are not used. Without doc_id, its documents count from first_id. */
void trp_doc_index_set_segment(trp_doc_index *doc_index, uint32_t segment, const trp_record *docs,
                               int64_t first_id);

/* Replaces the contents of block with the document fields of docs, in the form that a segment
 * takes: an I64 offset into the block for each document, then the texts, each with its NUL. */
void trp_doc_index_pack_fields(const trp_doc_table *docs, trp_buf *block);
/* Gives a segment that has been set its document fields. The block is borrowed. */
void trp_doc_index_set_fields(trp_doc_index *doc_index, uint32_t segment, const void *block);

/* Adds a document of a segment, or its pieces. Fails if it is too large for an entry. */
TRP_CHECKED int trp_doc_index_add(trp_doc_index *doc_index, uint32_t segment, trp_doc_span span,
                                  trp_group_role role, trp_error *err);

/* Whether some document was cut with an overlap, or with special tokens for each piece. */
static inline bool trp_doc_index_repeats_tokens(const trp_doc_index *doc_index)
{
    return doc_index->split_documents && (doc_index->split.overlap || doc_index->split.wrap);
}

/* Whether the entry is a piece, and not the first of its document. */
bool trp_doc_index_is_later_piece(const trp_doc_index *doc_index, const trp_doc_entry *entry);

/* The fields, and the doc_id, of the entry's document; for a group, of its first. */
const char *trp_doc_index_fields(const trp_doc_index *doc_index, const trp_doc_entry *entry);
int64_t trp_doc_index_doc_id(const trp_doc_index *doc_index, const trp_doc_entry *entry);

/* Appends the entry to a list; for a group, those of its members. Returns their count. */
size_t trp_doc_index_expand(const trp_doc_index *doc_index, const trp_doc_entry *entry,
                            trp_buf *list);

/* Copies of these documents, converted, with doc_id and the fields of the schema, but without meta.
 * Their document fields are borrowed from the segments. Safe on many threads at once. */
trp_record trp_doc_index_gather(const trp_doc_index *doc_index, const trp_doc_entry *entries,
                                size_t count, trp_arena *arena);
void trp_doc_index_free(trp_doc_index *doc_index);
