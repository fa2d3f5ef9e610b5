/* JSON lines. cJSON says what a line holds. It is lax, so a regular expression says what is JSON.
 */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <cjson/cJSON.h>
#include <pcre2.h>

#include "../fuzz.h"
#include "format/line.h"
#include "simd/kernel.h"

#define SPACE "[ \\t\\r]*+"
#define STRING "\"(?:[^\"\\\\\\x00-\\x1f]|\\\\[\"\\\\/bfnrt]|\\\\u[[:xdigit:]]{4})*+\""
#define NUMBER "-?(?:0|[1-9]\\d*+)(?:\\.\\d++)?(?:[eE][-+]?\\d++)?|NaN|-?Infinity"
#define MEMBER SPACE STRING SPACE ":(?1)"

enum { GRAMMAR, TRAP };
static const char *const patterns[] = {
    "\\A(" SPACE "(?>" STRING "|" NUMBER "|true|false|null|\\[(?:(?1)(?:,(?1))*+|" SPACE
    ")]|\\{(?:" MEMBER "(?:," MEMBER ")*+|" SPACE ")})" SPACE ")\\z",
    /* cJSON cuts strings at a NUL, and holds no large integer exactly. */
    "\\\\u0000|\\d{19}",
};

static bool matches(int which, const char *line, size_t size)
{
    static pcre2_code *codes[TRP_COUNT(patterns)];
    static pcre2_match_data *found;
    if (!codes[which])
        codes[which] = pcre2_compile((PCRE2_SPTR)patterns[which], PCRE2_ZERO_TERMINATED, 0,
                                     &(int){0}, &(size_t){0}, NULL);
    found = found ? found : pcre2_match_data_create(2, NULL);
    int rc = pcre2_match(codes[which], (PCRE2_SPTR)line, size, 0, 0, found, NULL);
    REQUIRE(rc > 0 || rc == PCRE2_ERROR_NOMATCH);
    return rc > 0;
}

static size_t brackets(const char *line, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += line[i] == '[' || line[i] == '{';
    return count;
}

static bool fill(const cJSON *item, const trp_tensor *tensor, int level, trp_buf *values)
{
    if (level == tensor->ndim) {
        trp_buf_add(values, &(double){cJSON_IsBool(item) ? cJSON_IsTrue(item) : item->valuedouble},
                    sizeof(double));
        return tensor->dtype == TRP_BOOL ? cJSON_IsBool(item) : cJSON_IsNumber(item);
    }
    bool good = cJSON_IsArray(item) && cJSON_GetArraySize(item) == tensor->shape[level];
    for (item = item->child; good && item; item = item->next)
        good = fill(item, tensor, level + 1, values);
    return good;
}

/* The value as a tensor of doubles; without data if it is no tensor. */
static trp_tensor tensor_of(const cJSON *item)
{
    trp_tensor tensor = {0};
    trp_buf values = {0};
    const cJSON *first = item;
    for (; cJSON_IsArray(first) && tensor.ndim < TRP_MAX_DIMS; first = first->child)
        tensor.shape[tensor.ndim++] = cJSON_GetArraySize(first);
    tensor.dtype = cJSON_IsBool(first) ? TRP_BOOL : TRP_F64;
    if (item && fill(item, &tensor, 0, &values))
        tensor.data = trp_arena_copy(&fuzz_arena, values.data, values.size);
    trp_buf_free(&values);
    return tensor;
}

/* The last that is not null. */
static const cJSON *member(const cJSON *object, const char *key)
{
    const cJSON *found = NULL;
    for (const cJSON *item = object->child; item; item = item->next)
        found = trp_same(item->string, key) && !cJSON_IsNull(item) ? item : found;
    return found;
}

static void compare(const trp_record *record, const cJSON *tree)
{
    for (const trp_tensor *ours = record->tensors; ours < record->tensors + record->count; ours++) {
        trp_tensor theirs = tensor_of(cJSON_IsArray(tree) ? tree : member(tree, ours->name));
        REQUIRE(theirs.data && trp_tensor_same_shape(ours, &theirs));
        REQUIRE((ours->dtype == TRP_BOOL) == (theirs.dtype == TRP_BOOL));
        for (size_t i = 0; i < trp_tensor_count(ours); i++) {
            double want = ((const double *)theirs.data)[i];
            REQUIRE(trp_real_at(ours->data, ours->dtype, i) ==
                    (ours->dtype == TRP_F32 ? (float)want : want));
        }
    }
    for (size_t i = 0; i < record->meta.count; i++) {
        const cJSON *item = member(member(tree, "meta"), record->meta.members[i].key);
        cJSON *ours = cJSON_Parse(record->meta.members[i].json);
        REQUIRE(ours && (cJSON_IsNull(ours) ||
                         trp_same(cJSON_PrintUnformatted(ours), cJSON_PrintUnformatted(item))));
    }
}

/* How many tensors the line has if it is surely a record of this kind; else 0. */
static size_t tensors_due(const cJSON *tree, bool document)
{
    trp_tensor ids = tensor_of(cJSON_IsArray(tree) ? tree : member(tree, "input_ids"));
    if ((document || cJSON_IsArray(tree)) && (!ids.data || ids.ndim != 1))
        return 0;
    size_t count = cJSON_IsArray(tree) != 0;
    for (const cJSON *item = count ? NULL : tree->child; item; item = item->next) {
        trp_tensor tensor = tensor_of(item);
        bool meta = trp_same(item->string, "meta");
        if (cJSON_IsNull(item) || (document && trp_choice(trp_field_names, item->string) < 0))
            continue;
        if (item != member(tree, item->string))
            return 0;
        if (meta ? cJSON_IsObject(item) : !document && !tensor.data && !cJSON_IsArray(item))
            continue;
        if (meta || !tensor.data || (document && !trp_tensor_same_shape(&tensor, &ids)))
            return 0;
        count += !trp_same(item->string, "__metadata__");
    }
    return count;
}

/* Keys whose meaning hangs on the others. */
static bool is_plain(const cJSON *tree, bool document)
{
    if (document && (member(tree, "seq_lengths") || member(tree, "position_ids") ||
                     member(tree, "attention_mask")))
        return false;
    size_t metas = 0;
    for (const cJSON *item = tree->child; item; item = item->next) {
        metas += trp_same(item->string, "meta");
        /* Of a key that comes twice, a later value that is no tensor is left out. */
        const cJSON *last = item->string ? member(tree, item->string) : NULL;
        if (last && last != item && !tensor_of(last).data)
            return false;
    }
    return metas < 2 && !member(tree, "tokens");
}

static void check_line(trp_line_parser *parser, const char *line, size_t size)
{
    trp_json json = trp_json_over(line, size);
    bool valid = matches(GRAMMAR, line, size), shallow = brackets(line, size) < TRP_MAX_NESTING;
    bool walked = trp_json_skip(&json, 0) && trp_json_finish(&json);
    REQUIRE(walked == valid || (valid && !shallow));
    cJSON *tree = valid && !matches(TRAP, line, size) ? cJSON_ParseWithLength(line, size) : NULL;
    for (int document = 0; document < 2; document++) {
        bool plain =
            tree && (cJSON_IsArray(tree) || cJSON_IsObject(tree)) && is_plain(tree, document);
        size_t due = plain && shallow ? tensors_due(tree, document) : 0;
        trp_read_options options = {document ? TRP_DOCUMENTS : TRP_TENSORS};
        for (size_t level = 0; trp_kernel_level(level); level++) {
            trp_record record;
            trp_error err;
            trp_kernel = trp_kernel_level(level);
            bool accepted = trp_line_parse(parser, line, size, &options, &record, &(bool){0},
                                           &fuzz_arena, &err) == 0;
            REQUIRE(valid || !accepted);
            REQUIRE(!due || (accepted && record.count == due));
            if (accepted && plain)
                compare(&record, tree);
        }
    }
}

static void *from_arena(size_t size)
{
    return trp_arena_alloc(&fuzz_arena, size, 1);
}

static void leave(void *memory)
{
    (void)memory;
}

int fuzz_jsonl(char *data, size_t size, trp_error *err)
{
    trp_line_parser parser = {0};
    cJSON_InitHooks(&(cJSON_Hooks){from_arena, leave});
    trp_line_begin(&parser, data, size);
    for (size_t at = 0, n; at < size; at += n + 1) {
        const char *newline = memchr(data + at, '\n', size - at);
        n = newline ? (size_t)(newline - data) - at : size - at;
        check_line(&parser, data + at, n);
    }
    trp_line_free(&parser);

    const char *path = fuzz_unpack(data, size, "in"), *kept[] = {"extra"};
    fuzz_records(path, (trp_read_options){TRP_DOCUMENTS, "ids", {kept, 1}}, err);
    return fuzz_records(path, (trp_read_options){TRP_ANY_RECORDS, NULL, {kept, 1}}, err);
}
