#include "record/documents.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "record/doc_fields.h"
#include "simd/kernel.h"

const char *const trp_field_names[] = {
    "input_ids",           "labels",         "loss_mask",      "completion_mask", "assistant_masks",
    "special_tokens_mask", "attention_mask", "token_type_ids", "loss_weights",    NULL,
};

/* The tensors of a documents frame that are not per-token. */
static const char *const per_document[] = {"offsets", "bytes", "doc_id", NULL};

bool trp_is_reserved_name(const char *name)
{
    return trp_choice(per_document, name) >= 0 || trp_same(name, "meta");
}

trp_strings trp_names_to_keep(trp_strings names, const char *except, trp_arena *arena)
{
    trp_strings kept = {0};
    for (size_t i = 0; i < names.count; i++)
        if (!trp_is_reserved_name(names.at[i]) && !trp_same(names.at[i], except))
            trp_strings_add(&kept, names.at[i], arena);
    return kept;
}

bool trp_documents_labelled(const trp_record *docs)
{
    for (int field = TRP_LABELS; field <= TRP_ASSISTANT_MASKS; field++)
        if (trp_record_find(docs, trp_field_names[field]))
            return true;
    return false;
}

bool trp_documents_have_prompts(const trp_record *docs)
{
    return trp_documents_labelled(docs) && !trp_meta_is_true(&docs->meta, "splittable");
}

bool trp_documents_is_special(const trp_record *docs, const trp_vocab *vocab, int64_t token)
{
    const trp_tensor *ids = docs->tensors;
    const trp_tensor *marks = trp_record_find(docs, trp_field_names[TRP_SPECIAL_TOKENS_MASK]);
    return (marks && trp_int_at(marks->data, marks->dtype, (size_t)token)) ||
           trp_vocab_is_special(vocab, trp_int_at(ids->data, ids->dtype, (size_t)token));
}

size_t trp_document_of_token(const trp_doc_table *docs, int64_t token)
{
    size_t d = 0;
    while (docs->offsets[d + 1] <= token)
        d++;
    return d;
}

bool trp_is_document_key(const char *name)
{
    return trp_is_reserved_name(name) || trp_choice(trp_field_names, name) >= 0;
}

int trp_check_doc_field_names(trp_strings names, const char *flag, trp_error *err)
{
    for (size_t i = 0; i < names.count; i++)
        if (trp_is_document_key(names.at[i]))
            return trp_misuse(err, "%s %s: that name has a meaning of its own in a document", flag,
                              names.at[i]);
    return 0;
}

typedef struct {
    trp_dtype dtype;
    int32_t max, also; /* unless F32, values are whole and from 0 to max, or also */
    const char *wanted;
} rule;

static const rule id_rule = {TRP_I32, INT32_MAX, 0, "a whole number from 0 to 2147483647"};
static const rule label_rule = {TRP_I32, INT32_MAX, TRP_NO_LOSS, "a token id or -100"};
static const rule mask_rule = {TRP_BOOL, 1, 0, "0 or 1"};
static const rule weight_rule = {TRP_F32, 0, 0, "a finite number that float32 can hold"};

/* Nearly all input is of a few types, and good, which one vector pass shows. */
static bool all_good(const trp_tensor *field, const rule *wanted)
{
    const char *data = field->data;
    size_t n = trp_tensor_count(field);
    if (field->dtype == TRP_I32 || field->dtype == TRP_U32) {
        size_t good = trp_kernel->count_within(data, n, 0, wanted->max);
        if (good < n && field->dtype == TRP_I32 && wanted->also)
            good += trp_kernel->count_within(data, n, wanted->also, wanted->also);
        return good == n;
    }
    if (field->dtype == TRP_I64 && !wanted->also) {
        uint64_t seen = 0, value;
        for (size_t i = 0; i < n; i++) {
            memcpy(&value, data + 8 * i, 8);
            seen |= value;
        }
        return seen <= (uint64_t)wanted->max;
    }
    return (field->dtype == TRP_U8 || field->dtype == TRP_U16) && wanted->max == INT32_MAX;
}

/* The place of the first value that is not finite as F32, else the count. */
static size_t first_nonfinite(const trp_tensor *field)
{
    size_t n = trp_tensor_count(field), size = trp_dtype_size(field->dtype);
    float x[1024];
    for (size_t at = 0; at < n; at += TRP_COUNT(x)) {
        size_t m = TRP_MIN(TRP_COUNT(x), n - at), finite = 0;
        trp_convert(x, TRP_F32, (const char *)field->data + at * size, field->dtype, m);
        int any = 0;
        for (size_t i = 0; i < m; i++)
            any |= !(fabsf(x[i]) <= FLT_MAX);
        if (!any)
            continue;
        while (isfinite(x[finite]))
            finite++;
        return at + finite;
    }
    return n;
}

/* The place of the first value that breaks the rule, else the count. */
static size_t first_bad(const trp_tensor *field, const rule *wanted)
{
    size_t n = trp_tensor_count(field), size = trp_dtype_size(field->dtype);
    if (wanted->dtype == TRP_F32)
        return first_nonfinite(field);
    if (field->dtype == TRP_BOOL)
        return wanted->dtype == TRP_BOOL ? n : 0;
    if (all_good(field, wanted))
        return n;
    double x[256];
    for (size_t at = 0; at < n; at += TRP_COUNT(x)) {
        size_t m = TRP_MIN(TRP_COUNT(x), n - at);
        trp_convert(x, TRP_F64, (const char *)field->data + at * size, field->dtype, m);
        for (size_t i = 0; i < m; i++)
            if (!(x[i] >= 0 && x[i] <= wanted->max && x[i] == (int32_t)x[i]) &&
                x[i] != wanted->also)
                return at + i;
    }
    return n;
}

static void remove_padding(trp_record *docs, const uint8_t *real, trp_arena *arena)
{
    const int64_t *old = docs->docs.offsets;
    int64_t *offsets = trp_arena_alloc(arena, docs->docs.count + 1, sizeof *offsets), kept = 0;
    for (size_t d = 0; d < docs->docs.count; d++) {
        offsets[d] = kept;
        for (int64_t t = old[d]; t < old[d + 1]; t++)
            kept += real[t] != 0;
    }
    offsets[docs->docs.count] = kept;
    docs->docs.offsets = offsets;
    for (size_t f = 0; f < docs->count; f++) {
        trp_tensor *field = &docs->tensors[f];
        const char *from = field->data;
        size_t size = trp_dtype_size(field->dtype), n = trp_tensor_count(field);
        field->shape[0] = kept;
        char *to = trp_tensor_alloc(field, arena);
        for (size_t t = 0; t < n; t++)
            if (real[t])
                to = mempcpy(to, from + t * size, size);
    }
}

/* NULL for a field that has no meaning here. */
static const rule *rule_for(const trp_tensor *field)
{
    int known = trp_choice(trp_field_names, field->name);
    if (known == TRP_INPUT_IDS || known == TRP_TOKEN_TYPE_IDS)
        return &id_rule;
    if (known == TRP_LOSS_WEIGHTS)
        return &weight_rule;
    return known < 0 ? NULL : known == TRP_LABELS ? &label_rule : &mask_rule;
}

int trp_documents_check(trp_record *docs, size_t *bad_index, trp_error *err)
{
    const int64_t *offsets = docs->docs.offsets;
    for (size_t f = 0; f < docs->count; f++) {
        trp_tensor *field = &docs->tensors[f];
        const rule *wanted = rule_for(field);
        if (!wanted)
            continue;
        int64_t bad = (int64_t)first_bad(field, wanted);
        if (bad < field->shape[0]) {
            *bad_index = trp_document_of_token(&docs->docs, bad);
            int64_t at = bad - offsets[*bad_index];
            if (field->dtype == TRP_BOOL)
                return trp_fail(err, "%s holds true or false, not numbers", field->name);
            return trp_fail(err, "%s[%" PRId64 "] is %.15g, but must be %s", field->name, at,
                            trp_real_at(field->data, field->dtype, (size_t)bad), wanted->wanted);
        }
        if (field->dtype == TRP_U32 &&
            wanted->dtype != TRP_F32) /* good values are the same bytes */
            field->dtype = TRP_I32;
    }
    return 0;
}

int trp_documents_convert(trp_record *docs, size_t *bad_index, trp_arena *arena, trp_error *err)
{
    if (trp_documents_check(docs, bad_index, err) < 0)
        return -1;
    for (size_t f = 0; f < docs->count; f++) {
        trp_tensor *field = &docs->tensors[f];
        const rule *wanted = rule_for(field);
        if (!wanted)
            continue;
        field->data = trp_tensor_as(field, wanted->dtype, arena);
        field->dtype = wanted->dtype;
    }
    trp_tensor *mask = trp_record_find(docs, "attention_mask");
    if (mask) {
        const uint8_t *real = mask->data;
        bool padded = memchr(real, 0, trp_tensor_count(mask));
        memmove(mask, mask + 1, (size_t)(&docs->tensors[--docs->count] - mask) * sizeof *mask);
        if (padded)
            remove_padding(docs, real, arena);
    }
    return 0;
}

/* An optional list of count whole numbers, none negative. */
static int index_list(const trp_record *record, const char *name, int64_t count,
                      const int64_t **list, trp_arena *arena, trp_error *err)
{
    const trp_tensor *tensor = trp_record_find(record, name);
    if (!tensor)
        return 0;
    if (!trp_dtype_is_int(tensor->dtype) || tensor->ndim != 1 || tensor->shape[0] != count)
        return trp_fail(err, "%s must be a list of %" PRId64 " integers", name, count);
    *list = trp_tensor_as(tensor, TRP_I64, arena);
    for (int64_t i = 0; i < count; i++)
        if ((*list)[i] < 0)
            return trp_fail(err, "%s[%" PRId64 "] is negative", name, i);
    return 0;
}

int trp_documents_from_tensors(trp_record *record, trp_arena *arena, trp_error *err)
{
    const trp_tensor *ids = trp_record_find(record, "input_ids");
    const trp_tensor *offsets = trp_record_find(record, "offsets");
    if (!ids || ids->ndim != 1 || !offsets || offsets->ndim != 1 || !offsets->shape[0])
        return trp_fail(err, "a documents frame needs 1-D input_ids and offsets");
    int64_t n = offsets->shape[0] - 1;
    trp_record docs = {.meta = record->meta, .docs.count = (size_t)n};
    if (index_list(record, "offsets", n + 1, &docs.docs.offsets, arena, err) < 0 ||
        index_list(record, "bytes", n, &docs.docs.bytes, arena, err) < 0 ||
        index_list(record, "doc_id", n, &docs.docs.doc_id, arena, err) < 0)
        return -1;
    const int64_t *at = docs.docs.offsets;
    bool rising = at && at[0] == 0 && at[n] == ids->shape[0];
    for (int64_t d = 0; rising && d < n; d++)
        rising = at[d] <= at[d + 1];
    if (!rising)
        return trp_fail(err, "offsets must rise from 0 to the length of input_ids");
    trp_record_append(&docs, *ids, arena);
    for (size_t i = 0; i < record->count; i++) {
        const trp_tensor *field = &record->tensors[i];
        if (field == ids || trp_choice(per_document, field->name) >= 0)
            continue;
        if (trp_same(field->name, TRP_DOC_FIELDS_TENSOR) && field->ndim == 2 &&
            trp_doc_fields_from_tensor(&docs.docs, field, arena, err) < 0)
            return -1;
        if (trp_tensor_same_shape(field, ids) && field->dtype != TRP_OPAQUE)
            trp_record_append(&docs, *field, arena);
        else if (trp_choice(trp_field_names, field->name) >= 0)
            return trp_fail(err, "%s must be numbers, as many as input_ids", field->name);
    }
    if (docs.count > TRP_MAX_FIELDS)
        return trp_fail(err, "more per-token fields than the limit of %d", TRP_MAX_FIELDS);
    *record = docs;
    return 0;
}

trp_record trp_documents_to_tensors(const trp_record *docs, trp_arena *arena)
{
    trp_record record = trp_record_view(docs, arena);
    const trp_doc_table *index = &docs->docs;
    int64_t n = (int64_t)index->count;
    const trp_tensor lists[] = {{"offsets", TRP_I64, 1, {n + 1}, index->offsets},
                                {"bytes", TRP_I64, 1, {n}, index->bytes},
                                {"doc_id", TRP_I64, 1, {n}, index->doc_id}};
    for (size_t i = 0; i < TRP_COUNT(lists); i++)
        if (lists[i].data)
            trp_record_append(&record, lists[i], arena);
    if (trp_doc_fields_any(index))
        trp_record_append(&record, trp_doc_fields_to_tensor(index, arena), arena);
    record.docs = (trp_doc_table){0};
    return record;
}

trp_record trp_documents_slice(const trp_record *docs, size_t first, size_t count, trp_arena *arena)
{
    trp_record slice = trp_record_view(docs, arena);
    const trp_doc_table *old = &docs->docs;
    int64_t *offsets = trp_arena_alloc(arena, count + 1, sizeof *offsets);
    for (size_t d = 0; d <= count; d++)
        offsets[d] = old->offsets[first + d] - old->offsets[first];
    for (size_t f = 0; f < slice.count; f++) {
        trp_tensor *field = &slice.tensors[f];
        field->data =
            (const char *)field->data + (size_t)old->offsets[first] * trp_dtype_size(field->dtype);
        field->shape[0] = offsets[count];
    }
    slice.docs.count = count;
    slice.docs.offsets = offsets;
    slice.docs.bytes = old->bytes ? old->bytes + first : NULL;
    slice.docs.doc_id = old->doc_id ? old->doc_id + first : NULL;
    slice.docs.line = old->line ? old->line + first : NULL;
    slice.docs.fields = old->fields ? old->fields + first : NULL;
    return slice;
}
