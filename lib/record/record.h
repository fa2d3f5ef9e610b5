/* A record: named tensors and a meta object. It is a view. What it points to lives in an arena or
 * in the reader's input, and lasts as long as whoever made the record says. */
#pragma once

#include "base/dtype.h"
#include "record/meta.h"

enum { TRP_MAX_DIMS = 8, TRP_NO_LOSS = -100 };

typedef struct {
    const char *name;
    trp_dtype dtype;
    int ndim;
    int64_t shape[TRP_MAX_DIMS];
    const void *data; /* row-major; may be unaligned */
} trp_tensor;

/* What divides a record of documents. Its tensors are then the per-token fields [N], with
 * input_ids first. */
typedef struct {
    size_t count;
    const int64_t *offsets;    /* [count + 1], from 0 to N; NULL in any other record */
    const int64_t *bytes;      /* [count] or NULL */
    const int64_t *doc_id;     /* [count] or NULL */
    const int64_t *line;       /* [count] or NULL: where each stood in a text file */
    const char *const *fields; /* [count] or NULL: see doc_fields.h */
    bool from_packed_rows;     /* neighbours may then have one doc_id, that of their row */
} trp_doc_table;

typedef struct {
    trp_tensor *tensors;
    size_t count;
    trp_meta meta;
    trp_doc_table docs;
} trp_record;

size_t trp_tensor_count(const trp_tensor *tensor);
size_t trp_tensor_bytes(const trp_tensor *tensor);
bool trp_tensor_same_shape(const trp_tensor *a, const trp_tensor *b);
/* The same type, shape and bytes; NULL equals only NULL. */
bool trp_tensor_equal(const trp_tensor *a, const trp_tensor *b);
/* Such as "[2, 8]". */
const char *trp_tensor_shape_text(const trp_tensor *tensor, trp_arena *arena);
/* Gives the tensor new, unwritten data for its type and shape, and returns it. */
void *trp_tensor_alloc(trp_tensor *tensor, trp_arena *arena);
/* The values in another type, aligned: the data itself if that will do, else a copy. */
const void *trp_tensor_as(const trp_tensor *tensor, trp_dtype dtype, trp_arena *arena);

static inline bool trp_record_holds_documents(const trp_record *record)
{
    return record->docs.offsets != NULL;
}

/* NULL if absent. The pointer lasts until the record gains or loses a tensor. */
trp_tensor *trp_record_find(const trp_record *record, const char *name);
/* Adds a tensor whose name is new to a record made only by the functions here. */
void trp_record_append(trp_record *record, trp_tensor tensor, trp_arena *arena);
/* Adds or replaces. */
void trp_record_put(trp_record *record, trp_tensor tensor, trp_arena *arena);
void trp_record_put_scalar(trp_record *record, const char *name, trp_dtype dtype, int64_t value,
                           trp_arena *arena);
void trp_record_remove(trp_record *record, const char *name);
/* Sorts the tensors by name, and fails if two have the same. */
TRP_CHECKED int trp_record_sort(trp_record *record, trp_error *err);

/* A record that can be changed without touching the original, but still borrows its data. */
trp_record trp_record_view(const trp_record *record, trp_arena *arena);
/* A record that borrows nothing. */
trp_record trp_record_copy(const trp_record *record, trp_arena *arena);
