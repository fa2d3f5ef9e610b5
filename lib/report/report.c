#include "report/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/print.h"

void trp_report_token_counts(trp_buf *out, const trp_token_counts *counts)
{
    trp_buf_puts(out, "{");
    trp_member_count(out, "tokens_in", counts->tokens_in);
    trp_member_count(out, "tokens_repeated", counts->tokens_repeated);
    trp_member_count(out, "tokens_out", counts->tokens_out);
    trp_member_count(out, "tokens_dropped", counts->tokens_dropped);
    trp_member_count(out, "tokens_skipped", counts->tokens_skipped);
    trp_member_count(out, "padding", counts->padding);
    trp_member_count(out, "loss_tokens", counts->loss_tokens);
    trp_member_count(out, "batches", counts->batches);
    if (counts->mean_cost > 0)
        trp_member_real(out, "imbalance", counts->max_cost / counts->mean_cost);
    trp_buf_puts(out, "}\n");
}

static void print_histogram(trp_buf *out, const int64_t *counts)
{
    trp_print_key(out, "lengths");
    trp_buf_puts(out, "{");
    for (int k = 0; k < 63; k++) {
        char range[48];
        int64_t low = ((int64_t)1 << k) / 2, high = ((int64_t)1 << k) - 1;
        if (low == high)
            snprintf(range, sizeof range, "%" PRId64, low);
        else
            snprintf(range, sizeof range, "%" PRId64 "-%" PRId64, low, high);
        if (counts[k])
            trp_member_count(out, range, counts[k]);
    }
    trp_buf_puts(out, "}");
}

void trp_report_summary(trp_buf *out, const trp_summary *s)
{
    trp_buf_puts(out, "{");
    trp_member_count(out, "documents", s->documents);
    trp_member_count(out, "batches", s->batches);
    trp_member_count(out, "shards", s->shards);
    trp_member_count(out, "other_records", s->others);
    trp_member_count(out, "sequences", s->sequences);
    trp_member_count(out, "tokens", s->tokens);
    trp_member_count(out, "min_id", s->tokens ? s->min_id : TRP_UNSET);
    trp_member_count(out, "max_id", s->tokens ? s->max_id : TRP_UNSET);
    trp_member_count(out, "min_length", s->sequences ? s->min_length : TRP_UNSET);
    trp_member_count(out, "max_length", s->sequences ? s->max_length : TRP_UNSET);
    trp_member_real(out, "mean_length", (double)s->tokens / (double)s->sequences);
    if (s->batches) {
        trp_member_count(out, "padding", s->padding);
        trp_member_count(out, "loss_tokens", s->loss_tokens);
        trp_member_count(out, "largest_batch", s->largest_batch);
        trp_member_real(out, "fill",
                        (double)s->batch_tokens / (double)s->batches / (double)s->largest_batch);
    }
    print_histogram(out, s->lengths);
    trp_buf_puts(out, "}\n");
}

void trp_report_tev(trp_buf *out, const trp_tev_about *about, const trp_tev *tev)
{
    trp_tev_result result = trp_tev_finish(tev);
    trp_buf_puts(out, "{");
    trp_member_text(out, "source", about->source);
    trp_member_count(out, "step", about->step);
    trp_member_real(out, "tev_mean", result.tev_mean);
    trp_member_real(out, "tev_sd", result.tev_sd);
    trp_member_real(out, "token_tev_mean", result.token_tev_mean);
    trp_member_real(out, "token_tev_sd", result.token_tev_sd);
    trp_member_count(out, "zero_rows", result.zero_rows);
    trp_member_count(out, "nonfinite", tev->nonfinite);
    trp_member_text(out, "tensor", about->tensor);
    trp_member_text(out, "dtype", about->dtype);
    trp_member_count(out, "rows", tev->rows);
    trp_member_count(out, "cols", tev->cols);
    if (about->lowest != TRP_UNSET) {
        trp_arena arena = {0};
        trp_ints ids = trp_tev_lowest(tev, (size_t)about->lowest, &arena);
        trp_print_key(out, "lowest");
        trp_print_ints(out, ids.at, ids.count);
        trp_arena_free(&arena);
    }
    trp_buf_puts(out, "}\n");
}
