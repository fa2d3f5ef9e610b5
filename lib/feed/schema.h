/* One set of fields and one meta for documents that differ in them. Mixed as they are, they would
 * close a frame, and often a batch, at every document. */
#pragma once

#include "record/documents.h"

typedef struct {
    const char *name;
    trp_dtype dtype;
    bool partial; /* some documents lack it */
} trp_schema_field;

/* A zeroed struct has seen no documents. */
typedef struct {
    trp_schema_field fields[TRP_MAX_FIELDS]; /* those of any document; input_ids is the first */
    size_t count;
    bool some_bytes, some_without_bytes;
    bool some_splittable, some_prompts;
    trp_meta vocab; /* what any document's meta says of the vocabulary */

    /* Private. */
    trp_meta shared;
    trp_strings lost; /* the first few keys of meta that are not shared */
    trp_arena arena, scratch;
} trp_schema;

/* Takes in the fields and meta of some documents. Fails if their vocabulary is another. */
TRP_CHECKED int trp_schema_add(trp_schema *schema, const trp_record *docs, trp_error *err);

/* The same for their fields alone. */
TRP_CHECKED int trp_schema_add_fields(trp_schema *schema, const trp_record *docs, trp_error *err);

/* Whether the mix keeps meta.splittable: documents without labels or masks have no prompt either.
 */
static inline bool trp_schema_is_splittable(const trp_schema *schema)
{
    return schema->some_splittable && !schema->some_prompts;
}

/* Gives notice of the fields that some documents lack. */
void trp_schema_report_fields(const trp_schema *schema);

/* The place of a field, or the count of fields. */
size_t trp_schema_find(const trp_schema *schema, const char *name);

/* After the last documents: gives notice of what they gain and lose, and returns the meta for all.
 * It has the keys on which all agree, what any says of the vocabulary, and dataset unless NULL. */
trp_meta trp_schema_finish(trp_schema *schema, const char *dataset);

/* Writes a field for n tokens that lack it, such that they train as they would without it. */
void trp_schema_fill(const trp_schema_field *field, void *to, const int32_t *ids, size_t n);
void trp_schema_free(trp_schema *schema);
