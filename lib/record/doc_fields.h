/* Document fields: strings, numbers and booleans that belong to a whole document.
 *
 * A document's fields travel as the text of one JSON object, which most tools only copy. Those that
 * look inside parse the text into a trp_meta. A null marks a value that the input lacked. */
#pragma once

#include "record/record.h"

/* The fields of document d; "{}" if it has none. */
static inline const char *trp_doc_fields(const trp_doc_table *docs, size_t d)
{
    return docs->fields ? docs->fields[d] : "{}";
}

/* Whether any of the documents has a field. */
bool trp_doc_fields_any(const trp_doc_table *docs);

/* Reads the string, number, boolean or null at the cursor. Returns its JSON text, in which a string
 * has one spelling however it was escaped; or NULL, with the fault in the cursor. */
const char *trp_doc_field_read(trp_json *json, trp_arena *arena);

/* For fields that a reader has checked. */
trp_meta trp_doc_fields_parse(const char *fields, trp_arena *arena);
const char *trp_doc_fields_text(const trp_meta *fields, trp_arena *arena);

/* The JSON text of the field "source", as a part of fields; size is 0 if it is absent or null. The
 * documents of a blend have one doc_id only within their source. */
const char *trp_doc_fields_source(const char *fields, size_t *size);

/* Appends the fields to an open JSON object. One whose name is_taken is left out, with a warning
 * unless it is null. */
typedef bool trp_name_test(const char *name, const void *context);
void trp_doc_fields_print(const char *fields, trp_name_test *is_taken, const void *context,
                          trp_buf *out, trp_arena *arena);

/* In a documents frame, the fields are this U8 tensor [bytes, 1] of JSON lines, one a document.
 * Having two dimensions, it cannot pass for a per-token field. */
#define TRP_DOC_FIELDS_TENSOR "doc_fields"

trp_tensor trp_doc_fields_to_tensor(const trp_doc_table *docs, trp_arena *arena);

/* Where each of those lines begins, and then their end, for a reader that wants only one. */
#define TRP_DOC_FIELD_OFFSETS_TENSOR "doc_field_offsets"
trp_tensor trp_doc_fields_offsets(const trp_doc_table *docs, trp_arena *arena);
/* Checks the tensor's lines, and sets docs->fields to copies of them. */
TRP_CHECKED int trp_doc_fields_from_tensor(trp_doc_table *docs, const trp_tensor *lines,
                                           trp_arena *arena, trp_error *err);
