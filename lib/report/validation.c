#include "report/validation.h"

#include <search.h>

#include "record/doc_fields.h"

trp_validation trp_validation_empty(void)
{
    return (trp_validation){.step = TRP_UNSET,
                            .doc_id = TRP_UNSET,
                            .max_length = TRP_UNSET,
                            .stride = TRP_UNSET,
                            .vocab_size = TRP_UNSET};
}

static int text_order(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "");
}

static int source_order(const char *a_fields, const char *b_fields)
{
    size_t n, m;
    const char *a = trp_doc_fields_source(a_fields ? a_fields : "{}", &n);
    const char *b = trp_doc_fields_source(b_fields ? b_fields : "{}", &m);
    return n != m ? TRP_ORDER(n, m) : memcmp(a, b, n);
}

static int by_key(const void *a, const void *b)
{
    const trp_validation *x = a, *y = b;
    if (x->doc_id != y->doc_id)
        return TRP_ORDER(x->doc_id, y->doc_id);
    if (x->step != y->step)
        return TRP_ORDER(x->step, y->step);
    int order = strcmp(x->dataset, y->dataset);
    order = order ? order : text_order(x->by, y->by);
    order = order ? order : text_order(x->value, y->value);
    return order ? order : source_order(x->fields, y->fields);
}

/* Ignores trailing slashes, which completion in a shell adds. */
static bool same_path(const char *a, const char *b)
{
    for (; a && b && *a && *a == *b; a++)
        b++;
    return a && b ? !a[strspn(a, "/")] && !b[strspn(b, "/")] : a == b;
}

/* The setting that keeps two reports from being added, or NULL. A report without batches has no
 * window settings yet. */
static const char *differing_setting(const trp_validation *a, const trp_validation *b)
{
    return !same_path(a->model, b->model)           ? "model"
           : !same_path(a->reference, b->reference) ? "reference_model"
           : !trp_same(a->precision, b->precision)  ? "precision"
           : a->vocab_size != b->vocab_size         ? "vocab_size"
           : !a->sums.batches || !b->sums.batches   ? NULL
           : a->max_length != b->max_length         ? "max_length"
           : a->stride != b->stride                 ? "stride"
           : !trp_same(a->protocol, b->protocol)    ? "protocol"
                                                    : NULL;
}

trp_validation *trp_validations_find(const trp_validations *all, const trp_validation *like)
{
    trp_validation **found = tfind(like, &all->tree, by_key);
    return found ? *found : NULL;
}

int trp_validations_add(trp_validations *all, const trp_validation *more, trp_error *err)
{
    trp_validation *report = trp_validations_find(all, more);
    if (!report) {
        report = trp_arena_copy(&all->arena, more, sizeof *more);
        const char **texts[] = {&report->dataset,  &report->model,    &report->precision,
                                &report->protocol, &report->fields,   &report->by,
                                &report->value,    &report->reference};
        for (size_t i = 0; i < TRP_COUNT(texts); i++)
            *texts[i] = trp_arena_text(&all->arena, *texts[i]);
        if (more->router.experts)
            report->router.at = trp_arena_copy(&all->arena, more->router.at,
                                               2 * more->router.experts * sizeof(double));
        all->at = trp_arena_extend(&all->arena, all->at, all->count, sizeof(void *));
        all->at[all->count++] = report;
        return tsearch(report, &all->tree, by_key) ? 0 : trp_fail(err, "out of memory");
    }
    const char *differs = differing_setting(report, more);
    if (!differs && !trp_router_sums_add(&report->router, more->router, &all->arena))
        differs = "number of experts";
    if (differs)
        return trp_fail(err,
                        "its %s differs from that of an earlier part of dataset \"%s\" at the "
                        "same step, so they cannot be added",
                        differs, more->dataset);
    if (!report->sums.batches && more->sums.batches) {
        report->protocol = trp_arena_text(&all->arena, more->protocol);
        report->max_length = more->max_length;
        report->stride = more->stride;
    }
    if (!report->fields)
        report->fields = trp_arena_text(&all->arena, more->fields);
    const trp_loss_sums *s = &report->sums;
    if (TRP_MAX(TRP_MAX(s->tokens, s->choices.groups), TRP_MAX(s->batches, s->scored_batches)) >
        TRP_MAX_REPORT_COUNT)
        return trp_fail(err, "the counts are too large to add");
    trp_loss_sums_add(&report->sums, &more->sums);
    return 0;
}

static void leave_in_arena(void *report)
{
    (void)report;
}

void trp_validations_free(trp_validations *all)
{
    tdestroy(all->tree, leave_in_arena);
    trp_arena_free(&all->arena);
}
