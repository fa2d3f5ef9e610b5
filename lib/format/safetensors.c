#include "format/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_tree.h"

/* Where a tensor lies in the data. */
typedef struct {
    uint64_t begin, end;
    size_t tensor;
} extent;

/* Sizes and their products stay below this, where a double is exact. */
static const double LARGEST = 0x1p53;

enum { MOST_EMPTY_ROWS = 1 << 20 };

/* Reads up to max_count sizes and returns their count, or -1. */
static int sizes_of(const trp_json_value *array, int64_t *sizes, int max_count)
{
    int n = 0;
    if (!array || array->kind != TRP_JSON_ARRAY)
        return -1;
    for (const trp_json_value *item = array->child; item; item = item->next, n++)
        if (n == max_count ||
            (sizes[n] = trp_json_as_size(item, (int64_t)LARGEST - 1)) == TRP_UNSET)
            return -1;
    return n;
}

/* A string's text; NULL for a string with a NUL, and for any other value. */
static const char *text_of(const trp_json_value *value)
{
    bool good =
        value && value->kind == TRP_JSON_STRING && strlen(value->text.at) == value->text.size;
    return good ? value->text.at : NULL;
}

/* Readers disagree on which of two members with one key counts, so that is an error. */
static int member_of(const trp_json_value *object, const char *key, const trp_json_value **member,
                     trp_error *err)
{
    size_t count = 0;
    for (const trp_json_value *other = object ? object->child : NULL; other; other = other->next)
        count += trp_same(other->key, key);
    if (count > 1)
        return trp_fail(err, "\"%s\" appears twice", key);
    if ((*member = trp_json_get(object, key)) && (*member)->kind == TRP_JSON_UNREADABLE)
        return trp_fail(err, "\"%s\" holds half of a surrogate pair, or a key with a NUL", key);
    return 0;
}

static int read_entry(const trp_json_value *entry, trp_tensor *tensor, extent *where,
                      trp_error *err)
{
    const trp_json_value *dtype, *shape, *span;
    int64_t offsets[2];
    if (member_of(entry, "dtype", &dtype, err) < 0 || member_of(entry, "shape", &shape, err) < 0 ||
        member_of(entry, "data_offsets", &span, err) < 0)
        return -1;
    if (!text_of(dtype) || sizes_of(span, offsets, 2) != 2 || offsets[0] > offsets[1])
        return trp_fail(err, "it lacks a dtype or two rising data_offsets");
    tensor->dtype = trp_dtype_named(text_of(dtype));
    tensor->ndim = sizes_of(shape, tensor->shape, TRP_MAX_DIMS);
    if (tensor->ndim < 0)
        return trp_fail(err, "its shape is not a list of at most %d sizes", TRP_MAX_DIMS);
    double cells = 1;
    for (int i = 0; i < tensor->ndim; i++)
        cells *= (double)TRP_MAX(tensor->shape[i], 1);
    size_t bytes = (size_t)(offsets[1] - offsets[0]);
    if (cells >= LARGEST || (tensor->dtype != TRP_OPAQUE && trp_tensor_bytes(tensor) != bytes))
        return trp_fail(err, "its shape and data_offsets disagree");
    /* A dimension of 0 lets the others be vast at no cost in bytes. Such a tensor cannot be used,
     * but the rest of its file can. */
    if (!bytes && cells >= 0x1p24)
        tensor->dtype = TRP_OPAQUE;
    where->begin = (uint64_t)offsets[0];
    where->end = (uint64_t)offsets[1];
    return 0;
}

/* The rows of a tensor such as [1000, 0] cost the file nothing, but its users time and memory. */
static int64_t empty_rows(const trp_tensor *tensor)
{
    int64_t rows = 1;
    for (int i = 0; i < tensor->ndim; rows *= tensor->shape[i++])
        if (!tensor->shape[i])
            return i ? rows : 0;
    return 0;
}

static int read_keys(const trp_json_value *header, trp_frame_keys *keys, trp_arena *arena,
                     trp_error *err)
{
    static const char *const names[] = {"trainpipe",   "crc32",  "frame",
                                        "kind",        "meta",   "DCP_SHARDING_INFO",
                                        "block_crc32", "uniform"};
    const char **texts[] = {&keys->trainpipe,   &keys->crc32,  &keys->frame,
                            &keys->kind,        &keys->meta,   &keys->dcp_sharding_info,
                            &keys->block_crc32, &keys->uniform};
    const trp_json_value *metadata, *value;
    if (member_of(header, "__metadata__", &metadata, err) < 0)
        return -1;
    for (size_t i = 0; i < TRP_COUNT(names); i++) {
        if (member_of(metadata, names[i], &value, err) < 0)
            return -1;
        if (value && !text_of(value))
            return trp_fail(err, "\"%s\" in __metadata__ is not a string", names[i]);
        *texts[i] = trp_arena_text(arena, text_of(value));
    }
    return 0;
}

static int by_offset(const void *a, const void *b)
{
    const extent *x = a, *y = b;
    return x->begin != y->begin ? TRP_ORDER(x->begin, y->begin) : TRP_ORDER(x->end, y->end);
}

/* Fills extents, one a tensor, in the order of the data. */
static int read_header(const trp_json_value *header, trp_record *record, trp_frame_keys *keys,
                       extent *extents, trp_arena *arena, trp_error *err)
{
    if (read_keys(header, keys, arena, err) < 0)
        return trp_fail_at(err, "damaged header");
    int64_t empty = 0;
    for (const trp_json_value *entry = header->child; entry; entry = entry->next) {
        if (trp_same(entry->key, "__metadata__"))
            continue;
        trp_tensor tensor = {.name = trp_arena_text(arena, entry->key)};
        extents[record->count].tensor = record->count;
        if (read_entry(entry, &tensor, &extents[record->count], err) < 0)
            return trp_fail_at(err, "damaged header: tensor \"%s\"", tensor.name);
        int64_t rows = tensor.dtype == TRP_OPAQUE ? 0 : empty_rows(&tensor);
        if (rows && (empty += rows) > MOST_EMPTY_ROWS)
            tensor.dtype = TRP_OPAQUE;
        trp_record_append(record, tensor, arena);
    }
    qsort(extents, record->count, sizeof *extents, by_offset);
    for (size_t i = 0; i < record->count; i++)
        if (extents[i].begin != (i ? extents[i - 1].end : 0))
            return trp_fail(err, "damaged header: the tensors overlap or leave a gap");
    return 0;
}

int trp_safetensors_parse(trp_safetensors_header *header, const char *text, size_t length,
                          trp_arena *arena, trp_error *err)
{
    *header = (trp_safetensors_header){0};
    trp_json json = trp_json_over(text, length);
    trp_arena scratch = {0};
    trp_json_tree tree = trp_json_tree_new("header", NULL, &scratch, err);
    const trp_json_value *root = trp_json_tree_parse(&tree, &json);
    size_t entries = 0;
    for (const trp_json_value *entry = root ? root->child : NULL; entry; entry = entry->next)
        entries++;
    extent *extents = trp_arena_alloc(&scratch, entries, sizeof *extents);
    int rc = root ? read_header(root, &header->record, &header->keys, extents, arena, err)
                  : (trp_json_error(&json, text, err), trp_fail_at(err, "damaged header"));
    header->starts = trp_arena_alloc(arena, entries, sizeof *header->starts);
    for (size_t i = 0; rc == 0 && i < header->record.count; i++) {
        header->starts[extents[i].tensor] = (int64_t)extents[i].begin;
        header->data_size = (int64_t)extents[i].end;
    }
    trp_arena_free(&scratch);
    return rc;
}

static int need_all(trp_source *source, uint64_t size, trp_error *err)
{
    if (!source->mapped && size > trp_max.frame)
        return trp_fail(err,
                        "%" PRIu64 " bytes is over the limit of %zu for piped or compressed "
                        "input, which TRAINPIPE_MAX_RECORD raises",
                        size, trp_max.frame);
    int rc = trp_source_need(source, size, err);
    if (rc == 0)
        return trp_fail(err, "cut short: only %zu of %" PRIu64 " bytes are there", source->size,
                        size);
    return rc;
}

int trp_safetensors_read(trp_source *source, trp_record *record, trp_frame_keys *keys, size_t *size,
                         trp_arena *arena, trp_error *err)
{
    *record = (trp_record){0};
    *keys = (trp_frame_keys){0};
    uint64_t length;
    if (need_all(source, 9, err) < 0)
        return -1;
    memcpy(&length, source->data, sizeof length);
    if (length > TRP_MAX_HEADER || source->data[8] != '{')
        return trp_fail(err, "expected a frame with a header of at most 100 MB; the input is "
                             "damaged, or something else was written into it");
    trp_safetensors_header header;
    if (need_all(source, 8 + length, err) < 0 ||
        trp_safetensors_parse(&header, source->data + 8, length, arena, err) < 0)
        return -1;
    *record = header.record;
    *keys = header.keys;
    *size = 8 + length + (size_t)header.data_size;
    if (need_all(source, *size, err) < 0)
        return -1;
    for (size_t i = 0; i < record->count; i++)
        record->tensors[i].data = source->data + 8 + length + header.starts[i];
    return trp_record_sort(record, err);
}
