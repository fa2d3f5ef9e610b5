/* A place between two steps of the packer's output, which is what a resume mark holds. */
#pragma once

#include <stdint.h>

/* A point of the input at which the packer holds nothing over, so that it can begin there anew.
 * Only a feed that seeks has other points than its start, which is all zeros. */
typedef struct {
    int64_t tokens; /* of the feed, before a document */
    int64_t offset; /* the tokens of that document's pieces that are packed already */
    int64_t buffer; /* the number of the next best-fit buffer */
} trp_restart_point;

typedef struct {
    trp_restart_point restart;
    int64_t batches; /* made since the restart point */
    int64_t steps;   /* --balance steps: those taken of the buffer that follows these batches */
    uint64_t hash;   /* of the pieces in all those batches and steps */
    int64_t phase;   /* the last phase of a blend that has had a say in them */
    /* Where the feed ended, in tokens, if that lies after the restart point and has shaped the
     * batches; else 0. A feed that is made longer must end its buffers there again. */
    int64_t old_end;
} trp_position;

/* A hash is kept in a mark as so many bits. */
#define TRP_HASH_MASK (((uint64_t)1 << 30) - 1)
