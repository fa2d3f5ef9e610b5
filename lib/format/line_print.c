#include <stdlib.h>

#include "base/print.h"
#include "format/line.h"
#include "record/doc_fields.h"

static void print_values(trp_buf *out, const char *data, trp_dtype dtype, size_t n)
{
    union {
        int64_t ints[256];
        double reals[256];
    } wide;
    size_t size = trp_dtype_size(dtype);
    for (size_t at = 0; at < n; at += TRP_COUNT(wide.ints)) {
        size_t m = TRP_MIN(TRP_COUNT(wide.ints), n - at);
        trp_convert(&wide, trp_dtype_is_int(dtype) ? TRP_I64 : TRP_F64, data + at * size, dtype, m);
        for (size_t i = 0; i < m; i++) {
            if (at + i)
                trp_buf_puts(out, ",");
            if (dtype == TRP_BOOL)
                trp_buf_puts(out, wide.ints[i] ? "true" : "false");
            else if (dtype == TRP_U64)
                trp_buf_printf(out, "%llu", (unsigned long long)trp_int_at(data, TRP_I64, at + i));
            else if (trp_dtype_is_int(dtype))
                trp_print_int(out, wide.ints[i]);
            else
                trp_print_real(out, wide.reals[i], dtype != TRP_F64);
        }
    }
}

/* Returns the data after what it printed. */
static const char *print_level(trp_buf *out, const trp_tensor *tensor, int level, const char *data)
{
    size_t n = tensor->ndim ? (size_t)tensor->shape[level] : 1;
    trp_buf_puts(out, tensor->ndim ? "[" : "");
    if (level + 1 >= tensor->ndim) {
        print_values(out, data, tensor->dtype, n);
        data += n * trp_dtype_size(tensor->dtype);
    } else {
        for (size_t i = 0; i < n; i++) {
            trp_buf_puts(out, i ? "," : "");
            data = print_level(out, tensor, level + 1, data);
        }
    }
    trp_buf_puts(out, tensor->ndim ? "]" : "");
    return data;
}

static int ids_first(const void *a, const void *b)
{
    const char *x = ((const trp_tensor *)a)->name, *y = ((const trp_tensor *)b)->name;
    int order = trp_same(y, "input_ids") - trp_same(x, "input_ids");
    return order ? order : strcmp(x, y);
}

static bool is_key_of_line(const char *name, const void *record)
{
    return trp_is_document_key(name) || trp_record_find(record, name);
}

void trp_line_print(const trp_record *record, bool always_meta, trp_buf *out, trp_arena *arena)
{
    trp_record sorted = trp_record_view(record, arena);
    if (sorted.count)
        qsort(sorted.tensors, sorted.count, sizeof *sorted.tensors, ids_first);
    const trp_doc_table *docs = &record->docs;
    for (size_t d = 0; d < (docs->offsets ? docs->count : 1); d++) {
        trp_buf_puts(out, "{");
        for (size_t i = 0; i < sorted.count; i++) {
            trp_tensor tensor = sorted.tensors[i];
            const char *data = tensor.data;
            if (docs->offsets) {
                tensor.shape[0] = docs->offsets[d + 1] - docs->offsets[d];
                data += (size_t)docs->offsets[d] * trp_dtype_size(tensor.dtype);
            }
            trp_print_key(out, tensor.name);
            print_level(out, &tensor, 0, data);
        }
        if (docs->bytes)
            trp_member_count(out, "bytes", docs->bytes[d]);
        if (docs->doc_id)
            trp_member_count(out, "doc_id", docs->doc_id[d]);
        if (docs->fields)
            trp_doc_fields_print(docs->fields[d], is_key_of_line, record, out, arena);
        if (record->meta.count || always_meta) {
            trp_print_key(out, "meta");
            trp_meta_print(&record->meta, out);
        }
        trp_buf_puts(out, "}\n");
    }
}
