/* One JSON line to a record, and a record to JSON lines. */
#pragma once

#include "format/array.h"
#include "format/read_options.h"

/* Scratch memory for one thread. Start with zeros. */
typedef struct {
    trp_array arrays[TRP_MAX_FIELDS + 2]; /* the fields, then seq_lengths and position_ids */
    trp_tensor fields[TRP_MAX_FIELDS];
    int64_t offsets[2], bytes, doc_id;
    trp_buf key, printed_fields;
    const char *doc_fields; /* the text in printed_fields */
    const char *meta_text;  /* most documents repeat the meta of the one before */
    size_t meta_size;
    trp_meta meta;
} trp_line_parser;

/* Starts on text that holds whole lines, and forgets the arena of earlier calls. */
void trp_line_begin(trp_line_parser *parser, const char *text, size_t size);

/* Parses a line of that text, less its newline. A tensors record lives in the arena. Documents, of
 * which a packed row gives several, still need trp_documents_convert, and last until the next call.
 * *has_meta tells whether the line had one. */
TRP_CHECKED int trp_line_parse(trp_line_parser *parser, const char *line, size_t size,
                               const trp_read_options *options, trp_record *record, bool *has_meta,
                               trp_arena *arena, trp_error *err);
void trp_line_free(trp_line_parser *parser);

/* Appends a line for a tensors record, or one for each document. An empty meta is left out unless
 * always_meta, which a document needs to undo the meta of an earlier one. */
void trp_line_print(const trp_record *record, bool always_meta, trp_buf *out, trp_arena *arena);
