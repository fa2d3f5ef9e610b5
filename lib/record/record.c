#include "record/record.h"

#include <inttypes.h>
#include <stdlib.h>

#include "simd/kernel.h"

size_t trp_tensor_count(const trp_tensor *tensor)
{
    size_t count = 1;
    for (int i = 0; i < tensor->ndim; i++)
        count *= (size_t)tensor->shape[i];
    return count;
}

size_t trp_tensor_bytes(const trp_tensor *tensor)
{
    return trp_tensor_count(tensor) * trp_dtype_size(tensor->dtype);
}

bool trp_tensor_same_shape(const trp_tensor *a, const trp_tensor *b)
{
    return a->ndim == b->ndim && !memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape);
}

bool trp_tensor_equal(const trp_tensor *a, const trp_tensor *b)
{
    if (!a || !b)
        return a == b;
    return a->dtype == b->dtype && trp_tensor_same_shape(a, b) &&
           !memcmp(a->data, b->data, trp_tensor_bytes(a));
}

const char *trp_tensor_shape_text(const trp_tensor *tensor, trp_arena *arena)
{
    const char *dims = "";
    for (int i = 0; i < tensor->ndim; i++)
        dims = trp_arena_printf(arena, "%s%s%" PRId64, dims, i ? ", " : "", tensor->shape[i]);
    return trp_arena_printf(arena, "[%s]", dims);
}

void *trp_tensor_alloc(trp_tensor *tensor, trp_arena *arena)
{
    void *data = trp_arena_alloc(arena, trp_tensor_count(tensor), trp_dtype_size(tensor->dtype));
    tensor->data = data;
    return data;
}

const void *trp_tensor_as(const trp_tensor *tensor, trp_dtype dtype, trp_arena *arena)
{
    size_t size = trp_dtype_size(dtype), count = trp_tensor_count(tensor);
    if (tensor->dtype == dtype && ((uintptr_t)tensor->data & (size - 1)) == 0)
        return tensor->data;
    void *copy = trp_arena_alloc(arena, count, size);
    trp_kernel->convert(copy, dtype, tensor->data, tensor->dtype, count);
    return copy;
}

trp_tensor *trp_record_find(const trp_record *record, const char *name)
{
    for (size_t i = 0; i < record->count; i++)
        if (trp_same(record->tensors[i].name, name))
            return &record->tensors[i];
    return NULL;
}

void trp_record_append(trp_record *record, trp_tensor tensor, trp_arena *arena)
{
    record->tensors = trp_arena_extend(arena, record->tensors, record->count, sizeof tensor);
    record->tensors[record->count++] = tensor;
}

void trp_record_put(trp_record *record, trp_tensor tensor, trp_arena *arena)
{
    trp_tensor *old = trp_record_find(record, tensor.name);
    if (old)
        *old = tensor;
    else
        trp_record_append(record, tensor, arena);
}

void trp_record_put_scalar(trp_record *record, const char *name, trp_dtype dtype, int64_t value,
                           trp_arena *arena)
{
    trp_tensor scalar = {.name = name, .dtype = dtype};
    trp_fill(trp_tensor_alloc(&scalar, arena), dtype, value, 0, 1);
    trp_record_put(record, scalar, arena);
}

void trp_record_remove(trp_record *record, const char *name)
{
    trp_tensor *tensor = trp_record_find(record, name);
    if (tensor)
        *tensor = record->tensors[--record->count];
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const trp_tensor *)a)->name, ((const trp_tensor *)b)->name);
}

int trp_record_sort(trp_record *record, trp_error *err)
{
    if (record->count)
        qsort(record->tensors, record->count, sizeof *record->tensors, by_name);
    for (size_t i = 1; i < record->count; i++)
        if (!by_name(&record->tensors[i - 1], &record->tensors[i]))
            return trp_fail(err, "\"%s\" appears twice", record->tensors[i].name);
    return 0;
}

trp_record trp_record_view(const trp_record *record, trp_arena *arena)
{
    trp_record view = {.meta = trp_meta_copy(&record->meta, arena), .docs = record->docs};
    for (size_t i = 0; i < record->count; i++)
        trp_record_append(&view, record->tensors[i], arena);
    return view;
}

static const int64_t *copy_ints(const int64_t *ints, size_t count, trp_arena *arena)
{
    return ints ? trp_arena_copy(arena, ints, count * sizeof *ints) : NULL;
}

trp_record trp_record_copy(const trp_record *record, trp_arena *arena)
{
    trp_record copy = trp_record_view(record, arena);
    for (size_t i = 0; i < copy.count; i++) {
        trp_tensor *tensor = &copy.tensors[i];
        tensor->name = trp_arena_text(arena, tensor->name);
        tensor->data = trp_arena_copy(arena, tensor->data, trp_tensor_bytes(tensor));
    }
    trp_doc_table *docs = &copy.docs;
    docs->offsets = copy_ints(docs->offsets, docs->count + 1, arena);
    docs->bytes = copy_ints(docs->bytes, docs->count, arena);
    docs->doc_id = copy_ints(docs->doc_id, docs->count, arena);
    docs->line = copy_ints(docs->line, docs->count, arena);
    if (docs->fields) {
        const char **fields = trp_arena_alloc(arena, docs->count, sizeof *fields);
        for (size_t d = 0; d < docs->count; d++)
            fields[d] = trp_arena_text(arena, docs->fields[d]);
        docs->fields = fields;
    }
    return copy;
}
