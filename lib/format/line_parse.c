#include <inttypes.h>
#include <math.h>

#include "base/notice.h"
#include "format/line.h"
#include "record/doc_fields.h"
#include "record/groups.h"
#include "record/packed_row.h"

#define RAW_TEXT_ADVICE                                                                            \
    "this seems to be raw text, and token ids are needed: tok-encode turns text, FASTA and FASTQ " \
    "into documents, as in `tok-encode --tokenizer MODEL FILE | ...`"

void trp_line_begin(trp_line_parser *parser, const char *text, size_t size)
{
    for (size_t i = 0; i < TRP_COUNT(parser->arrays); i++)
        trp_array_set_text(&parser->arrays[i], text, size);
    parser->meta_text = NULL;
}

void trp_line_free(trp_line_parser *parser)
{
    for (size_t i = 0; i < TRP_COUNT(parser->arrays); i++)
        trp_buf_free(&parser->arrays[i].values);
    trp_buf_free(&parser->key);
    trp_buf_free(&parser->printed_fields);
}

/* JSON keeps values, not types: a tensor gets the type that models expect under its name. */
static trp_tensor typed(const trp_tensor *read, const char *name, trp_arena *arena)
{
    trp_tensor tensor = *read;
    bool narrow = !strncmp(name, "cu_seq_lens", 11) || trp_same(name, "seq_idx");
    if (read->dtype == TRP_F64)
        tensor.dtype = TRP_F32;
    else if (read->dtype == TRP_I32 && !narrow)
        tensor.dtype = TRP_I64;
    tensor.name = trp_arena_text(arena, name);
    trp_convert(trp_tensor_alloc(&tensor, arena), tensor.dtype, read->data, read->dtype,
                trp_tensor_count(read));
    return tensor;
}

static int parse_tensors(trp_line_parser *parser, trp_json *json, trp_record *record,
                         trp_arena *arena, trp_error *err)
{
    *record = (trp_record){0};
    bool good = true;
    for (size_t i = 0; good && trp_json_member(json, i, &parser->key); i++) {
        const char *key = parser->key.data;
        if (trp_json_word(json, "null"))
            continue;
        if (trp_same(key, "meta")) {
            good = trp_meta_parse(&record->meta, json, arena);
        } else if (trp_array_depth(*json) < 0 || trp_same(key, "__metadata__")) {
            good = trp_json_skip(json, 1);
            if (good && !trp_same(key, "text"))
                trp_notice_once("left out \"%s\" and any other key that holds no numbers; keys "
                                "under \"meta\" are passed on",
                                key);
        } else if ((good = trp_array_read(&parser->arrays[0], json))) {
            trp_record_append(record, typed(&parser->arrays[0].tensor, key, arena), arena);
        }
    }
    if (!trp_json_finish(json))
        return -1;
    if (!record->count)
        return trp_fail(err, "it holds no tensors; " RAW_TEXT_ADVICE);
    return trp_record_sort(record, err);
}

/* The index of the parser's array for this key of a document, or -1. */
static int slot_of(const char *key, const trp_read_options *options)
{
    if (trp_same(key, options->field ? options->field : "input_ids"))
        return TRP_INPUT_IDS;
    int known = trp_choice(trp_field_names, key);
    if (known >= 0)
        return known == TRP_INPUT_IDS ? -1 : known;
    for (size_t i = 0; i < options->keep.count; i++)
        if (trp_same(key, options->keep.at[i]))
            return TRP_KNOWN_FIELDS + (int)i;
    return -1;
}

static bool read_meta(trp_line_parser *parser, trp_json *json, trp_arena *arena)
{
    const char *start = json->p;
    size_t size = parser->meta_size;
    if (parser->meta_text && (size_t)(json->end - start) >= size &&
        !memcmp(start, parser->meta_text, size)) {
        json->p += size;
        return true;
    }
    bool good = trp_meta_parse(&parser->meta, json, arena);
    parser->meta_text = good ? start : NULL;
    parser->meta_size = (size_t)(json->p - start);
    return good;
}

/* Many corpora have a doc_id or bytes of their own that means something else. */
static const int64_t *read_count(trp_json *json, const char *key, int64_t *value)
{
    trp_json start = *json;
    trp_number number;
    if (trp_json_number(json, &number) && trp_number_whole(&number) && number.integer >= 0) {
        *value = number.integer;
        return value;
    }
    *json = start;
    if (trp_json_skip(json, 1))
        trp_notice_once("\"%s\" is not a whole number from 0 up, and is ignored", key);
    return NULL;
}

typedef struct {
    uint64_t present; /* a bit for each slot */
    int misshapen;    /* a slot that is not a flat list of numbers, or -1 */
    bool has_text, has_logits, has_sources;
    bool ignored_weights;    /* loss_weights is no flat list, so it is a key of the user's own */
    bool signed_ids;         /* the ids came under InternLM's key */
    const char *ignored_key; /* a key that looks like a mask or like boundaries, or NULL */
    trp_row_marks marks;
    trp_meta doc_fields;
    trp_meta unasked; /* group and choice, where --keep does not name them */
} found_fields;

/* arrow_rows.py has the same rule. */
static bool looks_like_mask_or_boundaries(const char *key)
{
    static const char *const names[] = {"seq_lengths",  "position_ids",
                                        "seq_lens",     "seqlens",
                                        "doc_lens",     "seq_idx",
                                        "seq_start_id", "sequence_id",
                                        "sequence_ids", "document_ids",
                                        "segment_ids",  "input_pos",
                                        "lengths",      NULL};
    return strstr(key, "mask") || strstr(key, "cu_seq") || trp_ends_with(key, "labels") ||
           trp_choice(names, key) >= 0;
}

static bool read_mark(trp_json *json, trp_array *array, const trp_tensor **mark)
{
    if (*mark)
        return trp_json_fault(json, "a key appears twice");
    *mark = &array->tensor;
    return trp_array_read(array, json);
}

/* A null gives way to any other value of its key, as it does for every key. */
static bool read_doc_field(trp_json *json, const char *name, found_fields *found, trp_arena *arena)
{
    const char *value = trp_doc_field_read(json, arena);
    if (!value)
        return false;
    if (trp_meta_get(&found->doc_fields, name))
        return trp_same(value, "null") || trp_json_fault(json, "a key appears twice");
    trp_meta_set(&found->doc_fields, name, value, arena);
    return true;
}

static int put_doc_fields(trp_line_parser *parser, const trp_meta *fields, trp_record *record,
                          trp_error *err)
{
    if (!fields->count)
        return 0;
    for (size_t f = 0; f < record->count; f++)
        if (trp_meta_get(fields, record->tensors[f].name))
            return trp_fail(err, "\"%s\" appears twice", record->tensors[f].name);
    parser->printed_fields.size = 0;
    trp_meta_print(fields, &parser->printed_fields);
    parser->doc_fields = trp_buf_text(&parser->printed_fields);
    record->docs.fields = &parser->doc_fields;
    return 0;
}

static int assemble(trp_line_parser *parser, uint64_t present, const trp_read_options *options,
                    trp_record *record, trp_arena *arena, trp_error *err)
{
    int64_t length = parser->offsets[1] = parser->arrays[0].tensor.shape[0];
    for (size_t slot = 0; slot < TRP_MAX_FIELDS && present >> slot; slot++) {
        if (!(present >> slot & 1))
            continue;
        bool known = slot < TRP_KNOWN_FIELDS;
        const char *name =
            known ? trp_field_names[slot] : options->keep.at[slot - TRP_KNOWN_FIELDS];
        trp_tensor field = parser->arrays[slot].tensor;
        if (field.shape[0] != length)
            return trp_fail(err, "%s has %" PRId64 " values for %" PRId64 " tokens", name,
                            field.shape[0], length);
        field.name = name;
        record->tensors[record->count++] = known ? field : typed(&field, name, arena);
    }
    return 0;
}

/* InternLM negates the ids that take no loss. Makes a loss_mask, and returns whether any id was
 * negative. */
static bool mask_negative_ids(trp_line_parser *parser)
{
    trp_array *ids = &parser->arrays[TRP_INPUT_IDS], *mask = &parser->arrays[TRP_LOSS_MASK];
    size_t n = trp_tensor_count(&ids->tensor);
    mask->values.size = 0;
    uint8_t *loss = trp_buf_push(&mask->values, n);
    mask->tensor = (trp_tensor){NULL, TRP_BOOL, 1, {(int64_t)n}, loss};
    if (ids->tensor.dtype == TRP_I32) {
        int32_t *id = TRP_ITEMS(ids->values, int32_t);
        for (size_t i = 0; i < n; i++) {
            loss[i] = id[i] >= 0;
            id[i] = id[i] < 0 && id[i] > INT32_MIN ? -id[i] : id[i];
        }
    } else if (ids->tensor.dtype == TRP_F64) {
        double *id = TRP_ITEMS(ids->values, double);
        for (size_t i = 0; i < n; i++) {
            loss[i] = id[i] >= 0;
            id[i] = fabs(id[i]);
        }
    } else {
        return false; /* these are no ids, as trp_documents_convert will say */
    }
    return memchr(loss, 0, n);
}

/* The fields of a group are read unasked, or a pipe of JSON lines would part it. */
static void keep_if_grouped(found_fields *found, trp_arena *arena)
{
    trp_meta all = trp_meta_copy(&found->doc_fields, arena);
    for (size_t i = 0; i < found->unasked.count; i++)
        trp_meta_set(&all, found->unasked.members[i].key, found->unasked.members[i].json, arena);
    if (trp_group_choice(&all) != TRP_UNSET)
        found->doc_fields = all;
}

/* Reads the members of an object that may be a document. Stops early if its ids are no flat list.
 */
static found_fields read_members(trp_line_parser *parser, trp_json *json,
                                 const trp_read_options *options, trp_record *record,
                                 bool *has_meta, trp_arena *arena)
{
    found_fields found = {.misshapen = -1};
    bool good = true;
    for (size_t i = 0; good && trp_json_member(json, i, &parser->key); i++) {
        const char *key = parser->key.data;
        int slot = slot_of(key, options);
        if (slot >= TRP_KNOWN_FIELDS && trp_json_peek(json) != '[' && trp_json_peek(json) != '{') {
            good = read_doc_field(json, options->keep.at[slot - TRP_KNOWN_FIELDS], &found, arena);
            continue;
        }
        if (trp_json_word(json, "null"))
            continue;
        /* "tokens" stands in for input_ids, and gives way to them. */
        bool tokens = trp_same(key, "tokens");
        if (tokens && slot < 0 && !options->field && trp_array_depth(*json) == 1 &&
            (found.signed_ids || !(found.present & 1)))
            slot = TRP_INPUT_IDS;
        if (slot == TRP_INPUT_IDS && found.signed_ids != tokens) {
            found.present &= ~(uint64_t)1;
            found.signed_ids = tokens;
        }
        if (slot == TRP_LOSS_WEIGHTS && trp_array_depth(*json) != 1) {
            found.ignored_weights = true;
            good = trp_json_skip(json, 1);
        } else if (slot >= 0 && trp_array_depth(*json) != 1) {
            found.misshapen = slot;
            good = slot != TRP_INPUT_IDS && trp_json_skip(json, 1);
        } else if (slot >= 0) {
            good = found.present >> slot & 1 ? trp_json_fault(json, "a key appears twice")
                                             : trp_array_read(&parser->arrays[slot], json);
            found.present |= (uint64_t)1 << slot;
            if (slot != TRP_INPUT_IDS && trp_same(key, "position_ids"))
                found.marks.position_ids = &parser->arrays[slot].tensor;
        } else if (trp_same(key, "seq_lengths") && trp_array_depth(*json) == 1) {
            good = read_mark(json, &parser->arrays[TRP_MAX_FIELDS], &found.marks.seq_lengths);
        } else if (trp_same(key, "position_ids") && trp_array_depth(*json) == 1) {
            good = read_mark(json, &parser->arrays[TRP_MAX_FIELDS + 1], &found.marks.position_ids);
        } else if (trp_same(key, "meta") && trp_json_peek(json) == '{') {
            good = *has_meta = read_meta(parser, json, arena);
            record->meta = parser->meta;
        } else if (trp_same(key, "bytes")) {
            record->docs.bytes = read_count(json, key, &parser->bytes);
        } else if (trp_same(key, "doc_id")) {
            record->docs.doc_id = read_count(json, key, &parser->doc_id);
        } else if (trp_choice(trp_group_fields, key) >= 0 && !strchr("[{", trp_json_peek(json))) {
            const char *name = trp_group_fields[trp_choice(trp_group_fields, key)];
            const char *value = trp_doc_field_read(json, arena);
            trp_meta_set(&found.unasked, name, value, arena);
            good = value != NULL;
        } else {
            found.has_logits |= trp_same(key, "logits");
            found.has_sources |= trp_same(key, "sources") && trp_json_peek(json) == '{';
            found.has_text |= trp_json_peek(json) == '"';
            if (trp_json_peek(json) == '[' && looks_like_mask_or_boundaries(key))
                found.ignored_key = trp_arena_text(arena, key);
            good = trp_json_skip(json, 1);
        }
    }
    if (found.unasked.count)
        keep_if_grouped(&found, arena);
    return found;
}

/* Returns 0 if the line is no document and the caller can use another kind of record. */
static int parse_document(trp_line_parser *parser, trp_json *json, const trp_read_options *options,
                          trp_record *record, bool *has_meta, trp_arena *arena, trp_error *err)
{
    *record = (trp_record){.tensors = parser->fields, .docs = {1, parser->offsets}};
    const char *field = options->field ? options->field : "input_ids";
    found_fields found = {.present = 1, .misshapen = -1};
    if (trp_json_peek(json) != '[')
        found = read_members(parser, json, options, record, has_meta, arena);
    else if (trp_array_depth(*json) != 1)
        return trp_fail(err, "a bare array must be a flat list of ids; each document needs a line "
                             "of its own, which jq -c '.[]' gives it");
    else if (!trp_array_read(&parser->arrays[0], json))
        return -1;
    if (found.misshapen != TRP_INPUT_IDS && !trp_json_finish(json))
        return -1;
    if ((!(found.present & 1) || found.has_logits) && options->kind != TRP_DOCUMENTS)
        return 0;
    if (found.misshapen == TRP_INPUT_IDS && trp_json_peek(json) == '"')
        return trp_fail(err, "\"%s\" is text; tok-encode turns text into ids", field);
    if (found.misshapen == TRP_INPUT_IDS && trp_array_depth(*json) < 0)
        return trp_fail(err, "\"%s\" holds strings or objects, not numbers", field);
    if (found.misshapen == TRP_INPUT_IDS)
        return trp_fail(err, "\"%s\" is not a flat list of ids; is this a batch already?", field);
    if (!(found.present & 1) && found.has_sources)
        return trp_fail(err, "there is no \"%s\"; if this is a blend, say --blend", field);
    if (!(found.present & 1))
        return trp_fail(err, "there is no \"%s\"; %s--field names another key", field,
                        found.has_text ? "tok-encode turns text into ids, and " : "");
    if (found.misshapen >= TRP_KNOWN_FIELDS)
        return trp_fail(err,
                        "%s is not a flat list with a number for each token, nor a string, a "
                        "number or a boolean",
                        options->keep.at[found.misshapen - TRP_KNOWN_FIELDS]);
    if (found.misshapen >= 0)
        return trp_fail(err, "%s is not a flat list with a number for each token",
                        trp_field_names[found.misshapen]);
    if (found.signed_ids && !(found.present >> TRP_LOSS_MASK & 1) && mask_negative_ids(parser))
        found.present |= 1u << TRP_LOSS_MASK;
    if (found.ignored_weights)
        trp_notice_once("\"loss_weights\" is ignored where it is not a flat list with a number for "
                        "each token");
    if (found.ignored_key)
        trp_notice_once(
            "\"%s\" is ignored; labels or loss_mask say which tokens take a loss, and a "
            "flat list seq_lengths or position_ids divides a packed row",
            found.ignored_key);
    if (assemble(parser, found.present, options, record, arena, err) < 0 ||
        put_doc_fields(parser, &found.doc_fields, record, err) < 0 ||
        trp_row_unpack(record, found.marks, arena, err) < 0)
        return -1;
    return 1;
}

int trp_line_parse(trp_line_parser *parser, const char *line, size_t size,
                   const trp_read_options *options, trp_record *record, bool *has_meta,
                   trp_arena *arena, trp_error *err)
{
    trp_json json = trp_json_over(line, size);
    int first = trp_json_peek(&json), rc = 0;
    *has_meta = false;
    if (first != '{' && first != '[')
        return trp_fail(err, "expected a JSON object or array; " RAW_TEXT_ADVICE);
    if (options->kind != TRP_TENSORS || first == '[')
        rc = parse_document(parser, &json, options, record, has_meta, arena, err);
    if (rc == 0) {
        json = trp_json_over(line, size);
        rc = parse_tensors(parser, &json, record, arena, err);
    }
    if (json.fault && json.p > line && json.p < json.end && json.p[-1] == '\r')
        return trp_fail(err, "lines end in CR alone; convert them with tr '\\r' '\\n'");
    if (json.fault && json.p == json.end)
        return trp_fail(err, "the JSON is cut short; each record must be whole on one line, as "
                             "jq -c prints it");
    return json.fault ? trp_json_error(&json, line, err) : TRP_MIN(rc, 0);
}
