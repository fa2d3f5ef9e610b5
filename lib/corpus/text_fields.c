#include "corpus/text_fields.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/notice.h"
#include "base/print.h"
#include "record/doc_fields.h"

enum { NAME, DESCRIPTION };
static const char *const header_fields[] = {"name", "description", NULL};

int trp_text_fields_check(const trp_text_file *file, trp_error *err)
{
    if (trp_text_is_json(file) || !file->source.size)
        return 0;
    for (size_t i = 0; i < file->options.keep.count; i++) {
        const char *name = file->options.keep.at[i];
        if (file->format != TRP_FASTA && file->format != TRP_FASTQ)
            return trp_misuse(err, "%s: --keep %s: plain text has no fields", file->source.name,
                              name);
        if (trp_choice(header_fields, name) < 0)
            return trp_misuse(err, "%s: --keep %s: FASTA and FASTQ have only name and description",
                              file->source.name, name);
    }
    return 0;
}

/* The list's own copy of the name, or NULL. */
static const char *find_name(trp_strings names, const char *name)
{
    for (size_t i = 0; i < names.count; i++)
        if (trp_same(names.at[i], name))
            return names.at[i];
    return NULL;
}

static int read_members(trp_text_fields *fields, trp_json json, trp_strings keep, trp_meta *found,
                        trp_error *err)
{
    if (trp_json_peek(&json) != '{') /* an array's item may be a bare string */
        return 0;
    for (size_t i = 0; trp_json_member(&json, i, &fields->scratch); i++) {
        const char *name = find_name(keep, fields->scratch.data);
        if (!name) {
            if (!trp_json_skip(&json, 1))
                break;
            continue;
        }
        if (trp_meta_find(found, name))
            return trp_fail(err, "\"%s\" appears twice", name);
        const char *value = trp_doc_field_read(&json, &fields->arena);
        if (!value)
            return trp_fail(err, "\"%s\": %s", name, json.fault);
        trp_meta_set(found, name, value, &fields->arena);
    }
    return 0;
}

static const char *skip_space(const char *p, const char *end)
{
    while (p < end && isspace((uint8_t)*p))
        p++;
    return p;
}

static int read_header(trp_text_fields *fields, const char *header, const char *end,
                       trp_strings keep, trp_meta *found, trp_error *err)
{
    const char *name = skip_space(skip_space(header, end) + 1, end), *name_end = name;
    while (end > name && isspace((uint8_t)end[-1]))
        end--;
    while (name_end < end && !isspace((uint8_t)*name_end))
        name_end++;
    for (size_t i = 0; i < keep.count; i++) {
        bool is_name = trp_choice(header_fields, keep.at[i]) == NAME;
        const char *text = is_name ? name : skip_space(name_end, end);
        size_t size = (size_t)((is_name ? name_end : end) - text);
        if (!trp_utf8_is_valid(text, size))
            return trp_fail(err, "the header's %s is not UTF-8", keep.at[i]);
        trp_buf *json = &fields->scratch;
        json->size = 0;
        trp_print_string(json, text, size);
        trp_meta_set(found, keep.at[i], trp_arena_copy(&fields->arena, json->data, json->size),
                     &fields->arena);
    }
    return 0;
}

int trp_text_fields_add(trp_text_fields *fields, const trp_text_file *file,
                        const trp_text_entry *entry, trp_error *err)
{
    trp_strings keep = file->options.keep;
    const char *data = file->source.data;
    trp_json json = trp_json_over(data + entry->start, entry->stop - entry->start);
    trp_meta found = {0};
    if ((trp_text_is_json(file)
             ? read_members(fields, json, keep, &found, err)
             : read_header(fields, data + entry->header, json.p, keep, &found, err)) < 0)
        return -1;
    for (size_t i = 0; i < keep.count; i++) {
        if (trp_meta_find(&found, keep.at[i]))
            continue;
        trp_meta_set(&found, keep.at[i], "null", &fields->arena);
        fields->lacking[i]++;
    }
    fields->scratch.size = 0;
    trp_meta_print(&found, &fields->scratch);
    const char *text = trp_arena_copy(&fields->arena, fields->scratch.data, fields->scratch.size);
    trp_buf_add(&fields->texts, &text, sizeof text);
    return 0;
}

void trp_text_fields_clear(trp_text_fields *fields)
{
    fields->texts.size = 0;
    trp_arena_reset(&fields->arena);
}

void trp_text_fields_free(trp_text_fields *fields)
{
    trp_buf_free(&fields->texts);
    trp_buf_free(&fields->scratch);
    trp_arena_free(&fields->arena);
}

int trp_text_fields_report(trp_strings keep, const int64_t *lacking, int64_t entries,
                           trp_error *err)
{
    for (size_t i = 0; i < keep.count; i++)
        if (entries && lacking[i] == entries)
            return trp_fail(err, "--keep %s: no record has that key", keep.at[i]);
    trp_buf counts = {0};
    for (size_t i = 0; i < keep.count; i++)
        if (lacking[i])
            trp_buf_printf(&counts, "%s%s in %" PRId64, counts.size ? ", " : "", keep.at[i],
                           lacking[i]);
    if (counts.size)
        trp_notice("kept keys that are missing, and become null: %s of %" PRId64 " records",
                   trp_buf_text(&counts), entries);
    trp_buf_free(&counts);
    return 0;
}
