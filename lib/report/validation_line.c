/* Validation reports as lines of text, and back. */
#include <inttypes.h>
#include <math.h>

#include "base/print.h"
#include "batch/token_counts.h"
#include "record/doc_fields.h"
#include "report/validation.h"

static const struct {
    const char *key;
    size_t offset;
    bool real;
    bool of_reference; /* only a report with a reference has it */
} sums_table[] = {
    {"tokens", offsetof(trp_loss_sums, tokens)},
    {"correct", offsetof(trp_loss_sums, correct)},
    {"nonfinite", offsetof(trp_loss_sums, nonfinite)},
    {"loss_sum", offsetof(trp_loss_sums, loss_sum), .real = true},
    {"loss_scatter", offsetof(trp_loss_sums, loss_scatter), .real = true},
    {"batches", offsetof(trp_loss_sums, batches)},
    {"scored_batches", offsetof(trp_loss_sums, scored_batches)},
    {"batch_mean_sum", offsetof(trp_loss_sums, batch_mean_sum), .real = true},
    {"kl_sum", offsetof(trp_loss_sums, reference.kl_sum), .real = true, .of_reference = true},
    {"loss_diff_sum", offsetof(trp_loss_sums, reference.loss_diff_sum), .real = true,
     .of_reference = true},
    {"loss_diff_scatter", offsetof(trp_loss_sums, reference.loss_diff_scatter), .real = true,
     .of_reference = true},
    {"top1_agreed", offsetof(trp_loss_sums, reference.top1_agreed), .of_reference = true},
};

bool trp_validation_has_key(const char *key)
{
    static const char *const keys[] = {"dataset",
                                       "step",
                                       "doc_id",
                                       "by",
                                       "loss",
                                       "perplexity",
                                       "acc",
                                       "loss_stderr",
                                       "bits_per_byte",
                                       "batch_mean_loss",
                                       "macro_loss",
                                       "weighted_loss",
                                       "weighted_loss_sum",
                                       "weight_sum",
                                       "model",
                                       "precision",
                                       "protocol",
                                       "max_length",
                                       "stride",
                                       "vocab_size",
                                       "bytes",
                                       "loose_ends",
                                       "groups",
                                       "choice_acc",
                                       "choice_acc_stderr",
                                       "choice_acc_norm",
                                       "choice_acc_norm_stderr",
                                       "choice_correct",
                                       "choice_correct_norm",
                                       "reference_model",
                                       "reference_loss",
                                       "loss_diff",
                                       "loss_diff_stderr",
                                       "kl",
                                       "top1_agreement",
                                       "aux_loss",
                                       "expert_tokens",
                                       "expert_probs",
                                       NULL};
    for (size_t i = 0; i < TRP_COUNT(sums_table); i++)
        if (trp_same(sums_table[i].key, key))
            return true;
    return trp_choice(keys, key) >= 0;
}

static bool is_key_of_report(const char *name, const void *unused)
{
    (void)unused;
    return trp_validation_has_key(name);
}

void trp_validation_print_opening(trp_buf *out, const trp_validation *report,
                                  trp_name_test *is_taken, trp_arena *scratch)
{
    trp_buf_puts(out, "{");
    trp_member_text(out, "dataset", report->dataset);
    trp_member_count(out, "step", report->step);
    if (report->doc_id != TRP_UNSET)
        trp_member_count(out, "doc_id", report->doc_id);
    if (report->fields)
        trp_doc_fields_print(report->fields, is_taken, NULL, out, scratch);
    if (report->by) {
        trp_member_text(out, "by", report->by);
        trp_print_key(out, report->by);
        trp_buf_puts(out, report->value);
    }
}

static void print_weighted(trp_buf *out, const trp_weighted_sums *sums, const trp_loss_metrics *m)
{
    trp_member_real(out, "weighted_loss", m->weighted_loss);
    trp_member_real(out, "weighted_loss_sum", sums->loss_sum);
    trp_member_real(out, "weight_sum", sums->weight_sum);
}

static void print_choices(trp_buf *out, const trp_choice_sums *sums, const trp_loss_metrics *m)
{
    trp_member_real(out, "choice_acc", m->choice_acc);
    trp_member_real(out, "choice_acc_stderr", m->choice_acc_stderr);
    trp_member_real(out, "choice_acc_norm", m->choice_acc_norm);
    trp_member_real(out, "choice_acc_norm_stderr", m->choice_acc_norm_stderr);
    trp_member_count(out, "groups", sums->groups);
    trp_member_count(out, "choice_correct", sums->correct);
    trp_member_count(out, "choice_correct_norm", sums->correct_norm);
}

static void print_comparison(trp_buf *out, const char *reference, const trp_loss_metrics *m)
{
    trp_member_real(out, "reference_loss", m->reference_loss);
    trp_member_real(out, "loss_diff", m->loss_diff);
    trp_member_real(out, "loss_diff_stderr", m->loss_diff_stderr);
    trp_member_real(out, "kl", m->kl);
    trp_member_real(out, "top1_agreement", m->top1_agreement);
    trp_member_text(out, "reference_model", reference);
}

/* The two rows of trp_router_sums. */
static const char *const router_keys[] = {"expert_tokens", "expert_probs"};

static void print_router_sums(trp_buf *out, trp_router_sums sums)
{
    for (size_t row = 0; sums.experts && row < 2; row++) {
        trp_print_key(out, router_keys[row]);
        for (size_t e = 0; e < sums.experts; e++) {
            double sum = sums.at[row * sums.experts + e];
            trp_buf_puts(out, e ? "," : "[");
            if (!isfinite(sum))
                trp_buf_puts(out, "null");
            else if (row == 0 && sum <= (double)TRP_MAX_REPORT_COUNT)
                trp_print_int(out, (int64_t)sum);
            else
                trp_print_real(out, sum, false);
        }
        trp_buf_puts(out, "]");
    }
}

void trp_validation_print(trp_buf *out, const trp_validation *report, trp_arena *scratch)
{
    trp_loss_metrics metrics = trp_loss_metrics_of(&report->sums);
    trp_validation_print_opening(out, report, is_key_of_report, scratch);
    trp_member_real(out, "loss", metrics.loss);
    trp_member_real(out, "perplexity", metrics.perplexity);
    trp_member_real(out, "acc", metrics.acc);
    trp_member_real(out, "loss_stderr", metrics.loss_stderr);
    trp_member_real(out, "bits_per_byte", metrics.bits_per_byte);
    trp_member_real(out, "batch_mean_loss", metrics.batch_mean_loss);
    if (report->has_macro_loss)
        trp_member_real(out, "macro_loss", report->macro_loss);
    if (report->sums.weighted.any)
        print_weighted(out, &report->sums.weighted, &metrics);
    if (report->router.experts)
        trp_member_real(out, "aux_loss", trp_aux_loss(report->router));
    if (report->sums.choices.groups)
        print_choices(out, &report->sums.choices, &metrics);
    if (report->reference)
        print_comparison(out, report->reference, &metrics);
    trp_member_text(out, "model", report->model);
    trp_member_text(out, "precision", report->precision);
    trp_member_text(out, "protocol", report->protocol);
    trp_member_count(out, "max_length", report->max_length);
    trp_member_count(out, "stride", report->stride);
    if (report->vocab_size != TRP_UNSET)
        trp_member_count(out, "vocab_size", report->vocab_size);
    for (size_t i = 0; i < TRP_COUNT(sums_table); i++) {
        const void *sum = (const char *)&report->sums + sums_table[i].offset;
        if (sums_table[i].of_reference && !report->reference)
            continue;
        if (sums_table[i].real)
            trp_member_real(out, sums_table[i].key, *(const double *)sum);
        else
            trp_member_count(out, sums_table[i].key, *(const int64_t *)sum);
    }
    trp_member_count(out, "bytes", report->sums.text.bytes);
    if (report->sums.text.loose_ends && report->sums.text.bytes != TRP_UNSET)
        trp_member_count(out, "loose_ends", report->sums.text.loose_ends);
    print_router_sums(out, report->router);
    trp_buf_puts(out, "}\n");
}

/* The text of a member that is a string, a number, a boolean or null; else NULL. */
static const char *scalar_of(const char *member, trp_arena *arena)
{
    if (!member)
        return NULL;
    trp_json json = trp_json_over(member, strlen(member));
    return trp_doc_field_read(&json, arena);
}

/* A document's fields are the scalars under the keys that a report has no use for. */
static const char *parse_fields(const trp_meta *members, trp_arena *arena)
{
    trp_meta fields = {0};
    for (const struct trp_member *m = members->members; m < members->members + members->count; m++)
        if (!trp_validation_has_key(m->key))
            trp_meta_set(&fields, m->key, scalar_of(m->json, arena), arena);
    return fields.count ? trp_doc_fields_text(&fields, arena) : NULL;
}

static int parse_by(trp_validation *report, const trp_meta *members, trp_arena *arena,
                    trp_error *err)
{
    if (trp_meta_text(members, "by", &report->by, arena, err) < 0)
        return -1;
    if (!report->by)
        return 0;
    report->value = scalar_of(trp_meta_find(members, report->by), arena);
    if (!report->value || trp_validation_has_key(report->by))
        return trp_fail(err, "this report is by \"%s\", but has no such field", report->by);
    return 0;
}

static int parse_choices(trp_choice_sums *sums, const trp_meta *members, trp_error *err)
{
    if (!trp_meta_get(members, "choice_correct"))
        return 0;
    sums->correct_norm = TRP_UNSET;
    if (trp_meta_int(members, "groups", 1, TRP_MAX_REPORT_COUNT, &sums->groups, err) < 0 ||
        trp_meta_int(members, "choice_correct", 0, sums->groups, &sums->correct, err) < 0)
        return -1;
    return trp_meta_int(members, "choice_correct_norm", 0, sums->groups, &sums->correct_norm, err);
}

/* Needs the other sums, as the tokens of a report without weights weigh 1. */
static int parse_weighted(trp_loss_sums *sums, const trp_meta *members, trp_error *err)
{
    trp_weighted_sums *weighted = &sums->weighted;
    *weighted = (trp_weighted_sums){.weight_sum = (double)(sums->tokens - sums->nonfinite),
                                    .loss_sum = sums->loss_sum};
    if (!trp_meta_get(members, "weight_sum") || !trp_meta_get(members, "weighted_loss_sum"))
        return 0;
    weighted->any = true;
    if (trp_meta_real(members, "weight_sum", &weighted->weight_sum, err) < 0)
        return -1;
    return trp_meta_real(members, "weighted_loss_sum", &weighted->loss_sum, err);
}

/* Appends a list of numbers from 0 up, as doubles; null is NaN. */
static bool parse_sums(trp_buf *sums, const char *text)
{
    trp_json json = trp_json_over(text, strlen(text));
    for (size_t i = 0; trp_json_element(&json, i); i++) {
        trp_number sum = {.real = NAN};
        if (!trp_json_word(&json, "null") && !(trp_json_number(&json, &sum) && sum.real >= 0))
            return false;
        trp_buf_add(sums, &sum.real, sizeof sum.real);
    }
    return !json.fault;
}

static int parse_router_sums(trp_router_sums *sums, const trp_meta *members, trp_arena *arena,
                             trp_error *err)
{
    const char *chosen = trp_meta_get(members, router_keys[0]);
    const char *probabilities = trp_meta_get(members, router_keys[1]);
    if (!chosen && !probabilities)
        return 0;
    trp_buf both = {0};
    bool valid = chosen && probabilities && parse_sums(&both, chosen);
    size_t experts = TRP_LENGTH(both, double);
    valid = valid && experts && parse_sums(&both, probabilities) &&
            TRP_LENGTH(both, double) == 2 * experts;
    if (valid)
        *sums = (trp_router_sums){experts, trp_arena_copy(arena, both.data, both.size)};
    trp_buf_free(&both);
    return valid ? 0
                 : trp_fail(err,
                            "\"%s\" and \"%s\" must each have a number from 0 up for each expert",
                            router_keys[0], router_keys[1]);
}

int trp_validation_parse(trp_validation *report, const char *line, size_t size, trp_arena *arena,
                         trp_error *err)
{
    trp_meta fields;
    if (trp_meta_read(&fields, line, size, arena, err) < 0)
        return -1;
    *report = trp_validation_empty();
    report->sums.text.bytes = TRP_UNSET;
    if (trp_meta_text(&fields, "dataset", &report->dataset, arena, err) < 0 ||
        trp_meta_text(&fields, "model", &report->model, arena, err) < 0 ||
        trp_meta_text(&fields, "reference_model", &report->reference, arena, err) < 0 ||
        trp_meta_text(&fields, "precision", &report->precision, arena, err) < 0 ||
        trp_meta_text(&fields, "protocol", &report->protocol, arena, err) < 0 ||
        trp_meta_int(&fields, "doc_id", 0, INT64_MAX, &report->doc_id, err) < 0 ||
        trp_meta_int(&fields, "step", 0, INT64_MAX, &report->step, err) < 0 ||
        trp_meta_int(&fields, "max_length", 0, TRP_MAX_REPORT_COUNT, &report->max_length, err) <
            0 ||
        trp_meta_int(&fields, "vocab_size", 0, INT64_MAX, &report->vocab_size, err) < 0 ||
        trp_meta_int(&fields, "stride", 0, TRP_MAX_REPORT_COUNT, &report->stride, err) < 0 ||
        trp_meta_int(&fields, "loose_ends", 0, TRP_LOOSE_ENDS_MASK, &report->sums.text.loose_ends,
                     err) < 0 ||
        trp_meta_int(&fields, "bytes", 0, INT64_MAX, &report->sums.text.bytes, err) < 0 ||
        parse_choices(&report->sums.choices, &fields, err) < 0 ||
        parse_router_sums(&report->router, &fields, arena, err) < 0)
        return -1;
    for (size_t i = 0; i < TRP_COUNT(sums_table); i++) {
        const char *key = report->dataset ? sums_table[i].key : "dataset";
        void *sum = (char *)&report->sums + sums_table[i].offset;
        if (sums_table[i].of_reference && !report->reference)
            continue;
        if (!trp_meta_get(&fields, key))
            return trp_fail(err, "this is not a dataset's report from val-eval: it has no \"%s\"",
                            key);
        if ((sums_table[i].real
                 ? trp_meta_real(&fields, key, sum, err)
                 : trp_meta_int(&fields, key, 0, TRP_MAX_REPORT_COUNT, sum, err)) < 0)
            return -1;
    }
    if (report->sums.nonfinite + report->sums.correct > report->sums.tokens)
        return trp_fail(err, "correct and nonfinite are more than tokens");
    if (parse_weighted(&report->sums, &fields, err) < 0)
        return -1;
    if (report->doc_id == TRP_UNSET)
        return parse_by(report, &fields, arena, err);
    report->fields = parse_fields(&fields, arena);
    return 0;
}

void trp_validation_log(trp_buf *out, const trp_validation *report)
{
    trp_loss_metrics metrics = trp_loss_metrics_of(&report->sums);
    const char *name = report->dataset;
    trp_buf_printf(out, "Validation on %s: ", name);
    if (report->step != TRP_UNSET)
        trp_buf_printf(out, "step=%" PRId64 " ", report->step);
    trp_buf_printf(out, "val/%s_loss=%.7g val/%s_acc=%.7g val/%s_plex=%.7g", name, metrics.loss,
                   name, metrics.acc, name, metrics.perplexity);
}
