#include "run/tev_output.h"

#include <math.h>
#include <sys/stat.h>

#include "base/notice.h"
#include "corpus/text.h"
#include "run/input_folders.h"
#include "run/outputs.h"

static const char *metrics[] = {"tev_mean", "tev_sd", "token_tev_mean", "token_tev_sd"};

int trp_tev_output_open(trp_tev_output *out, const trp_io *io, bool merging, trp_error *err)
{
    *out = (trp_tev_output){0};
    if (trp_dashboard_open(&out->dashboard, io, (trp_strings){metrics, TRP_COUNT(metrics)}, err) <
        0)
        return -1;
    if (merging && trp_output_check_not_input(io->output, io->files, err) < 0)
        return -1;
    struct stat status;
    const char *first = io->files.at[0];
    out->dashboard.live = !merging && (trp_same(first, "-") ||
                                       (stat(first, &status) == 0 && S_ISFIFO(status.st_mode)));
    return trp_reports_open(&out->sink, io, err);
}

/* Passes on one report, a JSON line that may lack its newline. */
static int add_line(void *context, const char *line, size_t size, trp_arena *arena, trp_error *err)
{
    trp_tev_output *out = context;
    trp_meta fields;
    const char *tensor = NULL;
    int64_t step = TRP_UNSET;
    double values[] = {NAN, NAN, NAN, NAN};
    if (trp_meta_read(&fields, line, size, arena, err) < 0)
        return -1;
    if (trp_meta_text(&fields, "tensor", &tensor, arena, err) < 0 ||
        trp_meta_int(&fields, "step", 0, INT64_MAX, &step, err) < 0)
        return -1;
    if (!tensor || !trp_meta_get(&fields, "rows"))
        return trp_fail(err, "this is not a report from tev-stat");
    for (size_t i = 0; i < TRP_COUNT(metrics); i++)
        if (trp_meta_real(&fields, metrics[i], &values[i], err) < 0)
            return -1;
    if (step == TRP_UNSET && out->reports && (out->dashboard.plot || out->dashboard.folder))
        trp_notice_once("a report without a step is shown at its place in the input, from 0");
    const char *const tags[] = {metrics[0], metrics[1], NULL, NULL};
    out->dashboard.svg.size = 0;
    int64_t x = step == TRP_UNSET ? out->reports : step;
    trp_dashboard_draw(&out->dashboard, tensor, (double)x, values);
    if (trp_dashboard_log(&out->dashboard, x, values, tags, err) < 0)
        return -1;
    out->reports++;
    while (line[size - 1] != '}')
        size--;
    trp_progress_clear();
    return trp_sink_writev(out->sink, (struct iovec[]){{(char *)line, size}, {"\n", 1}}, 2, err);
}

int trp_tev_output_add(trp_tev_output *out, const trp_tev_about *about, const trp_tev *tev,
                       trp_error *err)
{
    trp_arena arena = {0};
    out->line.size = 0;
    trp_report_tev(&out->line, about, tev);
    int rc = add_line(out, out->line.data, out->line.size, &arena, err);
    /* A single report is plotted as a histogram; add_line discards that if a second report comes.
     */
    if (rc == 0 && out->reports == 1 && out->dashboard.plot) {
        double *deviations = trp_arena_alloc(&arena, (size_t)tev->rows, sizeof *deviations);
        for (int64_t r = 0; r < tev->rows; r++)
            deviations[r] = sqrt(TRP_ITEMS(tev->by_row, trp_spread)[r].scatter / (double)tev->cols);
        trp_plot_histogram(&out->dashboard.svg, about->source,
                           "tokens, by the standard deviation of their embedding", deviations,
                           (size_t)tev->rows);
    }
    trp_arena_free(&arena);
    return rc;
}

int trp_tev_output_merge(trp_tev_output *out, const char *path, trp_error *err)
{
    return trp_text_each_line(path, add_line, out, err);
}

int trp_tev_output_close(trp_tev_output *out, const trp_io *io, int rc, trp_error *err)
{
    trp_buf_free(&out->line);
    return trp_dashboard_close(&out->dashboard, out->sink, io, rc, err);
}
