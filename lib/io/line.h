/* One JSON line to a record, and a record to JSON lines. */
#pragma once

#include "io/array.h"
#include "record/documents.h"

typedef enum { TRP_ANY_RECORDS, TRP_DOCUMENTS, TRP_TENSORS } trp_record_kind;

/* What only the user can say of a token file. Either may be TRP_UNSET. */
typedef struct {
    int dtype; /* of a raw array: 0 for uint16, 1 for uint32 */
    int64_t eos_id;
} trp_raw_flags;

static inline trp_dtype trp_raw_dtype(const trp_raw_flags *flags)
{
    return flags->dtype ? TRP_U32 : TRP_U16;
}

typedef struct {
    trp_record_kind kind;     /* what the caller can use */
    const char *field;        /* the key of a document's ids; NULL for input_ids */
    trp_strings keep;         /* more per-token fields of a document; at most TRP_MAX_KEPT */
    const trp_raw_flags *raw; /* with this, token files and Arrow's formats are read too */
    bool in_place; /* the caller takes input_ids of any type and alignment, to spare a copy */
} trp_read_options;

/* Scratch memory for one thread. Start with zeros. */
typedef struct {
    trp_array arrays[TRP_MAX_FIELDS];
    trp_tensor fields[TRP_MAX_FIELDS];
    int64_t offsets[2], bytes, doc_id;
    trp_buf key;
    const char *meta_text; /* most documents repeat the meta of the one before */
    size_t meta_size;
    trp_meta meta;
} trp_line_parser;

/* Starts on text that holds whole lines, and forgets the arena of earlier calls. */
void trp_line_begin(trp_line_parser *parser, const char *text, size_t size);

/* Parses a line of that text, less its newline. A tensors record lives in the arena. A document is
 * not yet settled and lasts until the next call. *has_meta tells whether the line had one. */
TRP_CHECKED int trp_line_parse(trp_line_parser *parser, const char *line, size_t size,
                               const trp_read_options *options, trp_record *record, bool *has_meta,
                               trp_arena *arena, trp_error *err);
void trp_line_free(trp_line_parser *parser);

/* Appends a line for a tensors record, or one for each document. An empty meta is left out unless
 * always_meta, which a document needs to undo the meta of an earlier one. */
void trp_line_print(const trp_record *record, bool always_meta, trp_buf *out, trp_arena *arena);
