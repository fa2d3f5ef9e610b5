/* Where metrics go besides the reports: --tensorboard and --plot. */
#pragma once

#include "base/hash_map.h"
#include "io/sink.h"
#include "report/plot.h"
#include "run/run.h"

typedef struct {
    const char *folder; /* of --tensorboard, or NULL */
    int events;         /* the descriptor of the open event file, or -1 */
    int64_t step;       /* of the last event */
    bool live;          /* the steps come from a running job, so rising steps can share a file */
    trp_buf pending;    /* bytes for the event file */
    trp_sink *plot;     /* or NULL */
    trp_buf svg;        /* if the caller has drawn into this, it is written in place of the chart */
    trp_chart chart;
    trp_hash_map line_numbers; /* from 1, by the hash of the name; a collision takes a later key */
    size_t most_lines;         /* of the chart, or 0 for no limit */
    trp_arena arena;
} trp_dashboard;

/* On rank 0, opens what the flags ask for. panels is borrowed. Close the board even if this fails.
 */
TRP_CHECKED int trp_dashboard_open(trp_dashboard *board, const trp_io *io, trp_strings panels,
                                   trp_error *err);

/* For each panel, values has a number, and tags a TensorBoard tag or NULL. */
void trp_dashboard_draw(trp_dashboard *board, const char *line, double x, const double *values);
TRP_CHECKED int trp_dashboard_log(trp_dashboard *board, int64_t step, const double *values,
                                  const char *const *tags, trp_error *err);

/* Also closes the reports, as trp_reports_close does: reports and plot appear together. */
TRP_CHECKED int trp_dashboard_close(trp_dashboard *board, trp_sink *reports, const trp_io *io,
                                    int rc, trp_error *err);
