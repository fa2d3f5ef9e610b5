/* What moves bytes between the ranks of a job: the table of the MPI module. One thread calls it.
 * Functions return NULL, or the text of their error. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TRP_TRANSPORT_VERSION = 1 };

typedef struct {
    int rank, size;
    int local_rank, local_size; /* among the ranks of this machine */
} trp_place;

typedef struct {
    int version;
    const char *(*start)(trp_place *place);
    /* Returns once the receiver has come for it. Messages between two ranks keep their order. */
    const char *(*send)(int to, const void *data, size_t size);
    /* Waits for a message and gives its size; receive must follow at once. */
    const char *(*await)(int from, size_t *size);
    const char *(*receive)(int from, void *data, size_t size);
    const char *(*barrier)(void);
    /* With status 0, after all ranks have called it; with any other it ends the whole job. */
    void (*finish)(int status);
} trp_transport;
