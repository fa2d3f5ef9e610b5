/* Charts as SVG. */
#pragma once

#include "base/memory.h"

typedef struct {
    size_t panel, line; /* places in the lists of names */
    double x, y;        /* a y that is not finite is a gap */
} trp_point;

typedef struct {
    trp_strings panels, lines;
    trp_point *points;
    size_t count;
    const char *x_name; /* of a whole number */
} trp_chart;

/* A panel for each name that has a finite point. Sorts the points. */
void trp_plot_lines(trp_buf *out, trp_chart *chart);

/* How many of the values fall where. Those that are not finite are left out. */
void trp_plot_histogram(trp_buf *out, const char *title, const char *x_name, const double *values,
                        size_t count);
