/* tev-stat's reports on their way out: as lines, and to the dashboard. */
#pragma once

#include "report/report.h"
#include "run/dashboard.h"

typedef struct {
    trp_sink *sink; /* NULL on all ranks but 0 */
    trp_dashboard board;
    int64_t reports;
    trp_buf line;
} trp_tev_board;

/* Close it even if this fails. */
TRP_CHECKED int trp_tev_board_open(trp_tev_board *out, const trp_io *io, bool merging,
                                   trp_error *err);
TRP_CHECKED int trp_tev_board_add(trp_tev_board *out, const trp_tev_about *about,
                                  const trp_tev *tev, trp_error *err);
/* Adds the saved reports in a file. */
TRP_CHECKED int trp_tev_board_merge(trp_tev_board *out, const char *path, trp_error *err);
TRP_CHECKED int trp_tev_board_close(trp_tev_board *out, const trp_io *io, int rc, trp_error *err);
