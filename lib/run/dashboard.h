/* Where metrics go besides the reports: --tensorboard and --plot. */
#pragma once

#include "io/sink.h"
#include "report/plot.h"
#include "run/run.h"

typedef struct {
    const char *folder; /* for events, or NULL */
    int events;         /* a file there, once there is one; else -1 */
    int64_t step;       /* of its last event */
    bool live;          /* the steps come from a running job, so rising ones can share a file */
    trp_buf pending;
    trp_sink *plot;  /* or NULL */
    trp_buf picture; /* if this is not empty at the end, it is the plot */
    trp_chart chart;
    trp_arena arena;
} trp_dashboard;

/* On rank 0, opens what the flags ask for. panels is borrowed. Close it even if this fails. */
TRP_CHECKED int trp_dashboard_open(trp_dashboard *board, const trp_io *io, trp_strings panels,
                                   trp_error *err);

/* values has one for each panel, and tags a TensorBoard tag or NULL for each. */
TRP_CHECKED int trp_dashboard_add(trp_dashboard *board, const char *line, int64_t step,
                                  const double *values, const char *const *tags, trp_error *err);

/* Also closes the reports, as trp_reports_close does: they and the plot appear together. */
TRP_CHECKED int trp_dashboard_close(trp_dashboard *board, trp_sink *reports, const trp_io *io,
                                    int rc, trp_error *err);
