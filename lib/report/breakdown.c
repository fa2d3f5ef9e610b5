#include "report/breakdown.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/hash_map.h"
#include "base/notice.h"
#include "base/print.h"
#include "base/random.h"
#include "record/doc_fields.h"

const char *trp_breakdown_spelling(const char *value, trp_arena *arena)
{
    trp_json json = trp_json_over(value, strlen(value));
    if (trp_json_peek(&json) == '"')
        return trp_doc_field_read(&json, arena);
    /* From 2^53 on, a double would make one value of several. */
    trp_number number;
    if (!trp_json_number(&json, &number) || !(fabs(number.real) < 0x1p53))
        return value;
    trp_buf text = {0};
    if (trp_number_whole(&number))
        trp_print_int(&text, number.integer);
    else
        trp_print_real(&text, number.real, false);
    value = trp_arena_copy(arena, text.data, text.size);
    trp_buf_free(&text);
    return value;
}

const char *trp_breakdown_value(const char *fields, const char *by, trp_arena *arena)
{
    trp_meta parsed = fields ? trp_doc_fields_parse(fields, arena) : (trp_meta){0};
    const char *value = trp_meta_get(&parsed, by);
    if (!value)
        trp_notice_once("--by %s: documents without that field are reported under null", by);
    return value ? trp_breakdown_spelling(value, arena) : "null";
}

typedef struct {
    trp_validation *report;
    size_t dataset; /* the place of the dataset's own report */
    double place;   /* among the dataset's parts */
} entry;

static int by_dataset_then_place(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    return x->dataset != y->dataset ? TRP_ORDER(x->dataset, y->dataset)
                                    : TRP_ORDER(x->place, y->place);
}

static uint64_t key_of(const trp_validation *report)
{
    uint64_t key = trp_splitmix(0, (uintptr_t)report);
    return key + !key;
}

/* Positions rise, and the values of a field stay in order of appearance. */
static double place_of(const trp_validation *part, size_t appearance)
{
    double position = strtod(part->value, NULL);
    return trp_same(part->by, "position") && isfinite(position) ? position : (double)appearance;
}

/* Fills entries with the datasets and then the parts. */
static int list_entries(entry *entries, const trp_validations *datasets,
                        const trp_validations *parts, trp_error *err)
{
    trp_hash_map places = {0};
    for (size_t d = 0; d < datasets->count; d++) {
        *entries++ = (entry){datasets->at[d], d, INFINITY};
        *trp_hash_map_at(&places, key_of(datasets->at[d])) = d;
    }
    int rc = 0;
    for (size_t p = 0; rc == 0 && p < parts->count; p++) {
        trp_validation *part = parts->at[p], like = *part;
        like.by = like.value = NULL;
        const trp_validation *own = trp_validations_find(datasets, &like);
        if (own)
            *entries++ = (entry){part, trp_hash_map_get(&places, key_of(own)), place_of(part, p)};
        else
            rc = trp_fail(err, "dataset \"%s\" has reports by %s, but its own is missing",
                          part->dataset, part->by);
    }
    trp_hash_map_free(&places);
    return rc;
}

/* The parts with nothing to score have no loss, and do not count. */
static int set_macro_loss(trp_validation *own, const entry *parts, size_t count, const char *by,
                          trp_error *err)
{
    double sum = 0, scored_parts = 0;
    int64_t tokens = 0;
    for (size_t p = 0; p < count; p++) {
        const trp_validation *part = parts[p].report;
        if (!trp_same(part->by, by))
            return trp_fail(err, "dataset \"%s\" is reported by %s and by %s; merge those apart",
                            own->dataset, by, part->by);
        if (__builtin_add_overflow(tokens, part->sums.tokens, &tokens))
            return trp_fail(err, "the counts are too large to add");
        sum += part->sums.tokens ? trp_loss_metrics_of(&part->sums).loss : 0;
        scored_parts += part->sums.tokens > 0;
    }
    if (tokens != own->sums.tokens)
        return trp_fail(err,
                        "dataset \"%s\" has %" PRId64 " tokens, but its reports by %s have %" PRId64
                        "; merge whole outputs that were all made with that --by",
                        own->dataset, own->sums.tokens, by, tokens);
    own->has_macro_loss = true;
    own->macro_loss = scored_parts > 0 ? sum / scored_parts : NAN;
    return 0;
}

static bool all_are_null(const trp_validations *parts)
{
    for (size_t p = 0; p < parts->count; p++)
        if (!trp_same(parts->at[p]->value, "null"))
            return false;
    return parts->count > 0;
}

int trp_breakdown_finish(const trp_validations *datasets, const trp_validations *parts,
                         const char *by, trp_buf *order, trp_error *err)
{
    if (by && all_are_null(parts))
        return trp_fail(err,
                        "--by %s: no document has that field; tok-encode and pack-collate pass it "
                        "on under --keep %s",
                        by, by);
    size_t count = datasets->count + parts->count;
    entry *entries = trp_alloc(count, sizeof *entries);
    int rc = list_entries(entries, datasets, parts, err);
    qsort(entries, count, sizeof *entries, by_dataset_then_place);
    for (size_t i = 0, first = 0; rc == 0 && i < count; i++) {
        trp_buf_add(order, &entries[i].report, sizeof(void *));
        if (entries[i].report->by)
            continue;
        const char *name = by ? by : entries[first].report->by;
        if (name)
            rc = set_macro_loss(entries[i].report, entries + first, i - first, name, err);
        first = i + 1;
    }
    free(entries);
    return rc;
}
