/* The mean and scatter of some values, in a form that merges without losing accuracy. */
#pragma once

typedef struct {
    double mean;
    double scatter; /* the sum of squared distances from the mean */
} trp_spread;

/* Chan's formula: adds m values to n. */
static inline void trp_spread_merge(trp_spread *all, double n, trp_spread more, double m)
{
    if (m == 0)
        return;
    double delta = more.mean - all->mean;
    all->mean += delta * (m / (n + m));
    all->scatter += more.scatter + delta * delta * (n * m / (n + m));
}
