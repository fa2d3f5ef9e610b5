/* Small arithmetic and string helpers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define TRP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TRP_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TRP_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* -1, 0 or 1, as qsort wants. */
#define TRP_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* An integer option or meta key that was not given. */
enum { TRP_UNSET = -1 };

typedef struct {
    const char **at;
    size_t count;
} trp_strings;

typedef struct {
    const int64_t *at;
    size_t count;
} trp_ints;

/* ceil(n / size). */
static inline int64_t trp_divide_up(int64_t n, int64_t size)
{
    return (n + size - 1) / size;
}

static inline int64_t trp_round_up(int64_t n, int64_t multiple)
{
    return trp_divide_up(n, multiple) * multiple;
}

/* The least common multiple of two positive numbers whose product fits. */
static inline int64_t trp_lcm(int64_t a, int64_t b)
{
    int64_t x = a, y = b;
    while (y) {
        int64_t rest = x % y;
        x = y;
        y = rest;
    }
    return a / x * b;
}

/* NULL equals only NULL. */
static inline bool trp_same(const char *a, const char *b)
{
    return a == b || (a && b && *a == *b && strcmp(a, b) == 0);
}

static inline bool trp_ends_with(const char *text, const char *end)
{
    size_t n = strlen(text), m = strlen(end);
    return n >= m && strcmp(text + n - m, end) == 0;
}

/* The index of name in a list that ends with NULL, or -1. */
static inline int trp_choice(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (trp_same(names[i], name))
            return i;
    return -1;
}
