#include "record/meta.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/print.h"

typedef struct trp_member member;

/* A copy of checked JSON without the white space between its tokens. */
static const char *minified(const char *p, const char *end, trp_arena *arena)
{
    char *copy = trp_arena_alloc(arena, (size_t)(end - p) + 1, 1), *to = copy;
    for (bool quoted = false; p < end; p++) {
        if (*p == '\\')
            *to++ = *p++;
        else if (*p == '"')
            quoted = !quoted;
        if (quoted || (uint8_t)*p > ' ')
            *to++ = *p;
    }
    *to = 0;
    return copy;
}

typedef struct {
    member member;
    size_t place;
} numbered;

static int by_key_then_place(const void *a, const void *b)
{
    const numbered *x = a, *y = b;
    int order = strcmp(x->member.key, y->member.key);
    return order ? order : TRP_ORDER(x->place, y->place);
}

static void append(trp_meta *meta, member next, trp_arena *arena)
{
    meta->members = trp_arena_extend(arena, meta->members, meta->count, sizeof next);
    meta->members[meta->count++] = next;
}

bool trp_meta_parse(trp_meta *meta, trp_json *json, trp_arena *arena)
{
    trp_buf key = {0};
    numbered *all = NULL;
    size_t n = 0;
    for (; trp_json_member(json, n, &key); n++) {
        const char *start = json->p;
        if (!trp_json_skip(json, 2))
            break;
        all = trp_arena_extend(arena, all, n, sizeof *all);
        all[n] = (numbered){{trp_arena_text(arena, key.data), minified(start, json->p, arena)}, n};
    }
    trp_buf_free(&key);
    if (n)
        qsort(all, n, sizeof *all, by_key_then_place);
    *meta = (trp_meta){0};
    for (size_t i = 0; i < n; i++)
        if (i + 1 == n || !trp_same(all[i].member.key, all[i + 1].member.key))
            append(meta, all[i].member, arena);
    return !json->fault;
}

int trp_meta_read(trp_meta *meta, const char *text, size_t size, trp_arena *arena, trp_error *err)
{
    trp_json json = trp_json_over(text, size);
    return trp_meta_parse(meta, &json, arena) && trp_json_finish(&json)
               ? 0
               : trp_json_error(&json, text, err);
}

void trp_meta_print(const trp_meta *meta, trp_buf *out)
{
    trp_buf_puts(out, "{");
    for (size_t i = 0; i < meta->count; i++) {
        trp_print_key(out, meta->members[i].key);
        trp_buf_puts(out, meta->members[i].json);
    }
    trp_buf_puts(out, "}");
}

trp_meta trp_meta_copy(const trp_meta *meta, trp_arena *arena)
{
    trp_meta copy = {0};
    for (size_t i = 0; i < meta->count; i++) {
        const member *m = &meta->members[i];
        append(&copy, (member){trp_arena_text(arena, m->key), trp_arena_text(arena, m->json)},
               arena);
    }
    return copy;
}

bool trp_meta_equal(const trp_meta *a, const trp_meta *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; a->members != b->members && i < a->count; i++)
        if (!trp_same(a->members[i].key, b->members[i].key) ||
            !trp_same(a->members[i].json, b->members[i].json))
            return false;
    return true;
}

/* Where key is, or would go. */
static size_t place_of(const trp_meta *meta, const char *key, bool *found)
{
    size_t low = 0, high = meta->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(meta->members[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *found = low < meta->count && trp_same(meta->members[low].key, key);
    return low;
}

const char *trp_meta_find(const trp_meta *meta, const char *key)
{
    bool found;
    size_t at = place_of(meta, key, &found);
    return found ? meta->members[at].json : NULL;
}

const char *trp_meta_get(const trp_meta *meta, const char *key)
{
    const char *json = trp_meta_find(meta, key);
    return trp_same(json, "null") ? NULL : json;
}

bool trp_meta_is_true(const trp_meta *meta, const char *key)
{
    return trp_same(trp_meta_get(meta, key), "true");
}

static bool open_value(const trp_meta *meta, const char *key, trp_json *json)
{
    const char *text = trp_meta_get(meta, key);
    if (text)
        *json = trp_json_over(text, strlen(text));
    return text != NULL;
}

static int wrong(const trp_meta *meta, const char *key, const char *wanted, trp_error *err)
{
    return trp_fail(err, "\"%s\" is %.60s, but must be %s", key, trp_meta_get(meta, key), wanted);
}

static bool read_int(trp_json *json, int64_t min, int64_t max, int64_t *value)
{
    trp_number number;
    if (!trp_json_number(json, &number) || !trp_number_whole(&number))
        return false;
    *value = number.integer;
    return *value >= min && *value <= max;
}

int trp_meta_int(const trp_meta *meta, const char *key, int64_t min, int64_t max, int64_t *value,
                 trp_error *err)
{
    trp_json json;
    if (!open_value(meta, key, &json) || read_int(&json, min, max, value))
        return 0;
    return trp_fail(err, "\"%s\" is %.60s, but must be a whole number from %" PRId64 " to %" PRId64,
                    key, trp_meta_get(meta, key), min, max);
}

int trp_meta_real(const trp_meta *meta, const char *key, double *value, trp_error *err)
{
    trp_json json;
    trp_number number;
    if (!open_value(meta, key, &json))
        return 0;
    if (!trp_json_number(&json, &number))
        return wrong(meta, key, "a number", err);
    *value = number.real;
    return 0;
}

int trp_meta_text(const trp_meta *meta, const char *key, const char **value, trp_arena *arena,
                  trp_error *err)
{
    trp_json json;
    trp_buf text = {0};
    if (!open_value(meta, key, &json))
        return 0;
    bool good = trp_json_string(&json, &text) && strlen(trp_buf_text(&text)) == text.size;
    if (good)
        *value = trp_arena_text(arena, text.data);
    trp_buf_free(&text);
    return good ? 0 : wrong(meta, key, "a string without NULs", err);
}

int trp_meta_ids(const trp_meta *meta, const char *key, trp_ints *value, trp_arena *arena,
                 trp_error *err)
{
    trp_json json;
    if (!open_value(meta, key, &json))
        return 0;
    int64_t *ids = NULL;
    size_t n = 0;
    bool good = true;
    for (; good && trp_json_element(&json, n); n++) {
        ids = trp_arena_extend(arena, ids, n, sizeof *ids);
        good = read_int(&json, 0, INT32_MAX, &ids[n]);
    }
    *value = (trp_ints){ids, n};
    return good && !json.fault ? 0 : wrong(meta, key, "a list of token ids", err);
}

int trp_meta_choice(const trp_meta *meta, const char *key, const char *const *names, int *value,
                    trp_error *err)
{
    const char *json = trp_meta_get(meta, key);
    if (!json)
        return 0;
    trp_buf wanted = {0};
    int found = -1;
    for (int i = 0; names[i] && found < 0; i++) {
        trp_buf_puts(&wanted, i ? " or " : "");
        size_t start = wanted.size;
        trp_print_text(&wanted, names[i]);
        if (trp_same(trp_buf_text(&wanted) + start, json))
            *value = found = i;
    }
    int rc = found < 0 ? wrong(meta, key, wanted.data, err) : 0;
    trp_buf_free(&wanted);
    return rc;
}

void trp_meta_set(trp_meta *meta, const char *key, const char *json, trp_arena *arena)
{
    bool found;
    size_t at = place_of(meta, key, &found), after = meta->count - at - found;
    if (found && json) {
        meta->members[at].json = json;
    } else if (found) {
        memmove(&meta->members[at], &meta->members[at + 1], after * sizeof(member));
        meta->count--;
    } else if (json) {
        append(meta, (member){0}, arena);
        memmove(&meta->members[at + 1], &meta->members[at], after * sizeof(member));
        meta->members[at] = (member){key, json};
    }
}

static void set_printed(trp_meta *meta, const char *key, trp_buf *json, trp_arena *arena)
{
    trp_meta_set(meta, key, json->size ? trp_arena_copy(arena, json->data, json->size) : NULL,
                 arena);
    trp_buf_free(json);
}

void trp_meta_set_int(trp_meta *meta, const char *key, int64_t value, trp_arena *arena)
{
    trp_buf json = {0};
    trp_print_int(&json, value);
    set_printed(meta, key, &json, arena);
}

void trp_meta_set_text(trp_meta *meta, const char *key, const char *text, trp_arena *arena)
{
    trp_buf json = {0};
    if (text)
        trp_print_text(&json, text);
    set_printed(meta, key, &json, arena);
}

void trp_meta_set_ids(trp_meta *meta, const char *key, trp_ints ids, trp_arena *arena)
{
    trp_buf json = {0};
    trp_print_ints(&json, ids.at, ids.count);
    set_printed(meta, key, &json, arena);
}
