/* A file that is one JSON array. cJSON says where its items are. */
#include <cjson/cJSON.h>

#include "../fuzz.h"
#include "corpus/text.h"
#include "format/json_array.h"

/* Appends the item as cJSON spells it, and a NUL. */
static void add_item(trp_buf *out, const cJSON *item)
{
    char *text = item ? cJSON_PrintUnformatted(item) : NULL;
    trp_buf_add(out, text ? text : "", text ? strlen(text) + 1 : 1);
    cJSON_free(text);
}

static int find_items(const char *path, const void *options, trp_buf *out, trp_error *err)
{
    trp_text_file file;
    trp_buf text = {0}, scratch = {0};
    const trp_text_entry *entries;
    size_t count;
    int rc = trp_text_open(&file, path, *(const trp_text_options *)options, err);
    if (rc == 0)
        rc = trp_json_array_begins(&file.source, false, err);
    while (rc >= 0 && (rc = trp_text_next(&file, &entries, &count, err)) > 0) {
        for (const trp_text_entry *e = entries; e < entries + count; e++) {
            cJSON *item = cJSON_ParseWithLength(file.source.data + e->start, e->stop - e->start);
            add_item(out, item);
            cJSON_Delete(item);
            if (trp_text_extract(&file, e, &text, &scratch, &(trp_error){0}) >= 0)
                fuzz_touch(text.data, text.size);
        }
    }
    trp_buf_free(&text);
    trp_buf_free(&scratch);
    trp_text_close(&file);
    return rc;
}

/* cJSON takes any control character for white space. */
static bool has_controls(const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((uint8_t)data[i] < ' ' && data[i] != '\t' && data[i] != '\r' && data[i] != '\n')
            return true;
    return false;
}

int fuzz_json_array(char *data, size_t size, trp_error *err)
{
    const trp_text_options options = {.format = TRP_JSON_ARRAY_FILE, .field = "text"};
    const char *path = fuzz_unpack(data, size, "in");
    cJSON *array = cJSON_ParseWithOpts(trp_arena_copy(&fuzz_arena, data, size), NULL, true);
    if (cJSON_IsArray(array) && !has_controls(data, size)) {
        trp_buf got = {0}, want = {0};
        for (const cJSON *item = array->child; item; item = item->next)
            add_item(&want, item);
        REQUIRE(find_items(path, &options, &got, err) == 0);
        REQUIRE(trp_span_equal(trp_span_of(&got), trp_span_of(&want)));
        trp_buf_free(&got);
        trp_buf_free(&want);
    }
    cJSON_Delete(array);
    return fuzz_both_ways(find_items, path, &options, err);
}
