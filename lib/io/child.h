/* A program that runs to supply an input, as gzip does for tar. It cannot outlive this process. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* A zeroed struct is no child. */
typedef struct {
    const char *name, *advice; /* borrowed; advice says how to install the program */
    pid_t pid;
    int status;
} trp_child;

/* Starts argv[0] from PATH, with no shell. Returns the pipe from its standard output, or -1. */
TRP_CHECKED int trp_child_start(trp_child *child, const char *const *argv, const char *advice,
                                trp_error *err);
/* Waits for its end, and fails unless it succeeded. May be called again. */
TRP_CHECKED int trp_child_wait(trp_child *child, trp_error *err);
/* Ends it, if it still runs. */
void trp_child_stop(trp_child *child);
