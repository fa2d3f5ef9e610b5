#include "run/eval_dashboard.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/notice.h"

enum { MAX_SUMMARIES = 12, MAX_DRAWN_VALUES = 64 };

/* A panel that has no finite point is not drawn. */
static const char *panels[] = {"loss",       "perplexity",      "acc", "bits_per_byte",
                               "choice_acc", "choice_acc_norm", "kl",  "weighted_loss"};
static const char *const tag_endings[] = {
    "loss", "plex", "acc", NULL, "choice_acc", "choice_acc_norm", "kl", "weighted_loss"};
enum { PANELS = TRP_COUNT(panels), ALWAYS_LOGGED = 3 };

static const char *name_of(const trp_validation *report, trp_arena *arena)
{
    if (!report->by)
        return report->dataset;
    trp_json json = trp_json_over(report->value, strlen(report->value));
    trp_buf text = {0};
    bool quoted = trp_json_peek(&json) == '"' && trp_json_string(&json, &text);
    const char *name = trp_arena_printf(arena, "%s/%s=%s", report->dataset, report->by,
                                        quoted ? trp_buf_text(&text) : report->value);
    trp_buf_free(&text);
    return name;
}

/* Under --by position the plot has the position as its x, and a line for each dataset and step. */
static int add_report(trp_dashboard *board, const trp_validation *report, bool against_position,
                      trp_error *err)
{
    if (!report->sums.tokens)
        return 0;
    if (report->step == TRP_UNSET && board->folder)
        trp_notice_once("the step is not known, so TensorBoard gets step 0; --step gives it");
    trp_loss_metrics m = trp_loss_metrics_of(&report->sums);
    const double values[PANELS] = {m.loss,
                                   m.perplexity,
                                   m.acc,
                                   m.bits_per_byte,
                                   m.choice_acc,
                                   m.choice_acc_norm,
                                   report->reference ? m.kl : NAN,
                                   m.weighted_loss};
    const char *name = name_of(report, &board->arena), *tags[PANELS] = {0};
    for (size_t i = 0; i < PANELS; i++)
        if (tag_endings[i] && (i < ALWAYS_LOGGED || !isnan(values[i])))
            tags[i] = trp_arena_printf(&board->arena, "val/%s_%s", name, tag_endings[i]);
    int64_t step = TRP_MAX(report->step, 0);
    if (!against_position)
        trp_dashboard_draw(board, name, (double)step, values);
    else if (trp_same(report->by, "position"))
        trp_dashboard_draw(
            board,
            report->step == TRP_UNSET
                ? report->dataset
                : trp_arena_printf(&board->arena, "%s, step %" PRId64, report->dataset, step),
            strtod(report->value, NULL), values);
    return trp_dashboard_log(board, step, values, tags, err);
}

int trp_eval_dashboard_add(trp_dashboard *board, const trp_accumulator *acc, trp_error *err)
{
    const trp_validations *parts = &acc->by_value;
    if (!board->folder && !board->plot)
        return 0;
    bool against_position = parts->count && trp_same(parts->at[0]->by, "position");
    board->chart.panels = (trp_strings){panels, PANELS};
    board->chart.x_name = against_position ? "position" : "step";
    for (size_t i = 0; i < acc->by_dataset.count; i++)
        if (add_report(board, acc->by_dataset.at[i], against_position, err) < 0)
            return -1;
    board->most_lines = board->chart.lines.count + MAX_DRAWN_VALUES;
    for (size_t i = 0; i < parts->count; i++)
        if (add_report(board, parts->at[i], against_position, err) < 0)
            return -1;
    return 0;
}

static void put_share(trp_buf *line, const char *name, double share, double error)
{
    if (!isnan(share))
        trp_buf_printf(line, ", %s %.1f%%", name, 100 * share);
    if (!isnan(share) && !isnan(error))
        trp_buf_printf(line, " +/- %.1f", 100 * error);
}

static void summarize(const trp_validation *report)
{
    trp_loss_metrics m = trp_loss_metrics_of(&report->sums);
    trp_buf line = {0};
    trp_arena arena = {0};
    trp_buf_printf(&line, "%.200s", name_of(report, &arena));
    trp_arena_free(&arena);
    if (report->step != TRP_UNSET)
        trp_buf_printf(&line, ", step %" PRId64, report->step);
    trp_buf_printf(&line, ": %" PRId64 " tokens, loss %.4f, perplexity %.4g", report->sums.tokens,
                   m.loss, m.perplexity);
    if (!isnan(m.bits_per_byte))
        trp_buf_printf(&line, ", %.4f bits per byte", m.bits_per_byte);
    if (report->sums.choices.groups) {
        trp_buf_printf(&line, "\n  %" PRId64 " questions", report->sums.choices.groups);
        put_share(&line, "choice_acc", m.choice_acc, m.choice_acc_stderr);
        put_share(&line, "choice_acc_norm", m.choice_acc_norm, m.choice_acc_norm_stderr);
    }
    if (report->reference) {
        trp_buf_printf(&line, "\n  against the reference: loss %+.4f +/- %.4f, KL %.4g",
                       m.loss_diff, m.loss_diff_stderr, m.kl);
        put_share(&line, "top-1 agreement", m.top1_agreement, NAN);
    }
    trp_notice("%s", trp_buf_text(&line));
    trp_buf_free(&line);
}

static void summarize_first(const trp_validations *all)
{
    for (size_t i = 0; i < TRP_MIN(all->count, (size_t)MAX_SUMMARIES); i++)
        if (all->at[i]->sums.tokens && !all->at[i]->sums.nonfinite)
            summarize(all->at[i]);
    if (all->count > MAX_SUMMARIES)
        trp_notice("and %zu more reports", all->count - MAX_SUMMARIES);
}

void trp_eval_summarize(const trp_accumulator *acc)
{
    if (!trp_hooks.progress || acc->job->log)
        return;
    summarize_first(&acc->by_value);
    summarize_first(&acc->by_dataset);
}
