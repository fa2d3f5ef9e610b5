/* A record's meta object. Values stay JSON text, so unknown ones pass through digit for digit. */
#pragma once

#include "base/json.h"
#include "base/util.h"

/* Members are sorted by key, and they and their text live in an arena. A zeroed struct is {}. */
typedef struct {
    struct trp_member {
        const char *key, *json;
    } * members;
    size_t count;
} trp_meta;

/* Reads the object at the cursor. Of equal keys the last one counts, as in Python. */
TRP_CHECKED bool trp_meta_parse(trp_meta *meta, trp_json *json, trp_arena *arena);
/* The same for a text that is one object and nothing more. */
TRP_CHECKED int trp_meta_read(trp_meta *meta, const char *text, size_t size, trp_arena *arena,
                              trp_error *err);
void trp_meta_print(const trp_meta *meta, trp_buf *out);
trp_meta trp_meta_copy(const trp_meta *meta, trp_arena *arena);
bool trp_meta_equal(const trp_meta *a, const trp_meta *b);

/* The value's JSON text; NULL if it is absent or null. */
const char *trp_meta_get(const trp_meta *meta, const char *key);
/* The same, but "null" if it is null. */
const char *trp_meta_find(const trp_meta *meta, const char *key);
bool trp_meta_is_true(const trp_meta *meta, const char *key);

/* These leave *value alone if the key is absent or null, and fail if it is of another kind. */
TRP_CHECKED int trp_meta_int(const trp_meta *meta, const char *key, int64_t min, int64_t max,
                             int64_t *value, trp_error *err);
TRP_CHECKED int trp_meta_real(const trp_meta *meta, const char *key, double *value, trp_error *err);
TRP_CHECKED int trp_meta_text(const trp_meta *meta, const char *key, const char **value,
                              trp_arena *arena, trp_error *err);
/* A list of token ids. */
TRP_CHECKED int trp_meta_ids(const trp_meta *meta, const char *key, trp_ints *value,
                             trp_arena *arena, trp_error *err);
/* The place of a string in names, which ends with NULL. */
TRP_CHECKED int trp_meta_choice(const trp_meta *meta, const char *key, const char *const *names,
                                int *value, trp_error *err);

/* key and json are borrowed. A NULL json or text removes the key. */
void trp_meta_set(trp_meta *meta, const char *key, const char *json, trp_arena *arena);
void trp_meta_set_int(trp_meta *meta, const char *key, int64_t value, trp_arena *arena);
void trp_meta_set_text(trp_meta *meta, const char *key, const char *text, trp_arena *arena);
void trp_meta_set_ids(trp_meta *meta, const char *key, trp_ints ids, trp_arena *arena);
