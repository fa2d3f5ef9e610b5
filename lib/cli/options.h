/* How a command describes itself. One table of options gives the parser, --help and --completion.
 */
#pragma once

#include "base/util.h"

typedef enum {
    TRP_OPT_FLAG,    /* bool */
    TRP_OPT_INT,     /* int64_t, from min to max */
    TRP_OPT_SHARE,   /* double, from 0 to 1 */
    TRP_OPT_TEXT,    /* const char * */
    TRP_OPT_CHOICE,  /* int: the index among choices */
    TRP_OPT_NAMES,   /* trp_strings: A,B,..., repeatable, at most max */
    TRP_OPT_IDS,     /* trp_ints: A,B,..., repeatable */
    TRP_OPT_INPUT,   /* NAME=FILE, repeatable; joins the files */
    TRP_OPT_HEADING, /* no option: in --help, the title of those that follow */
} trp_option_kind;

typedef struct {
    const char *name, *value, *help;
    trp_option_kind kind;
    void *target; /* holds the default */
    int64_t min, max;
    const char *const *choices; /* a choice's values; for other kinds, what completion offers */
} trp_option;

/* Rows of a table, which ends with {0}. _Generic checks the type of each target. */
/* clang-format off */
#define TARGET(type, target) _Generic(target, type: (target)) /* NOLINT(bugprone-macro-parentheses) */
#define FLAG(name, target, help) {name, NULL, help, TRP_OPT_FLAG, TARGET(bool *, target)}
#define INT(name, target, min, max, help) {name, "N", help, TRP_OPT_INT, TARGET(int64_t *, target), min, max}
#define SHARE(name, target, help) {name, "P", help, TRP_OPT_SHARE, TARGET(double *, target)}
#define TEXT(name, value, target, help) {name, value, help, TRP_OPT_TEXT, TARGET(const char **, target)}
#define CHOICE(name, target, names, help) {name, NULL, help, TRP_OPT_CHOICE, TARGET(int *, target), .choices = (names)}
#define NAMES(name, target, most, help) {name, "A,B", help, TRP_OPT_NAMES, TARGET(trp_strings *, target), .max = (most)}
#define IDS(name, target, help) {name, "A,B", help, TRP_OPT_IDS, TARGET(trp_ints *, target)}
#define INPUT(name, help) {name, "NAME=FILE", help, TRP_OPT_INPUT}
#define HEADING(title) {"", NULL, title, TRP_OPT_HEADING}
#define ONE_OF(...) ((const char *const[]){__VA_ARGS__, NULL})
/* clang-format on */

typedef struct {
    const char *name, *purpose, *example;
    const trp_option *options;
    bool reads_documents;              /* adds --raw-dtype and --eos-id */
    bool reads_blends;                 /* adds --blend and --held-out */
    bool writes_records, writes_stats; /* add --json, and --stats */
    bool writes_metrics;               /* adds --device, --tensorboard and --plot */
    const int64_t *tp_size, *cp_size;  /* its own --tp-size or --cp-size; either adds --mpi */
    const char *operands;              /* for the help of a tool that reads no files */
} trp_command;
