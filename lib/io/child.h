/* A program that runs to supply an input, as gzip does for tar. It cannot outlive this process.
 *
 * To spare a start for each input, the child also gets a SOCK_SEQPACKET socket, whose descriptor is
 * in the variable TRAINPIPE_CONTROL_FD. In place of exiting, it may send a newline there once its
 * output is written, and wait for a packet with its next arguments, each ended by a NUL. Any other
 * packet that it sends is a warning. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* A zeroed struct is no child. */
typedef struct {
    const char *name, *extra; /* static; the program needs that extra of the Python package */
    pid_t pid;
    int status;
    int input, output, control;
    bool written, drained; /* the newline has come; all output before it has been read */
} trp_child;

/* Starts argv[0] from PATH, with no shell. */
TRP_CHECKED int trp_child_start(trp_child *child, const char *const *argv, const char *extra,
                                trp_error *err);
/* The same for a child that reads what trp_child_write sends. */
TRP_CHECKED int trp_child_start_with_input(trp_child *child, const char *const *argv,
                                           const char *extra, trp_error *err);
/* Gives the arguments to the idle child. False if there is none of that name. */
bool trp_child_reuse(trp_child *child, const char *const *argv);

/* Waits until the child has taken the bytes, or has ended, which the next read tells. */
TRP_CHECKED int trp_child_write(trp_child *child, const void *bytes, size_t size, trp_error *err);
/* Waits for output, and returns its size. At the end returns 0, or fails if the child has. */
TRP_CHECKED ssize_t trp_child_read(trp_child *child, char *to, size_t room, trp_error *err);

/* Keeps the child as the idle one if it waits for arguments; else ends it. */
void trp_child_release(trp_child *child);
/* Ends the idle child, if there is one. */
void trp_child_stop_idle(void);
