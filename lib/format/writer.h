/* Writes records as a tensor stream or as JSON lines. */
#pragma once

#include <stdatomic.h>

#include "io/sink.h"
#include "record/record.h"

typedef struct trp_writer trp_writer;

typedef struct {
    const char *path;    /* NULL for standard output */
    bool json;           /* also implied by a terminal or a name that ends in .jsonl */
    size_t backlog;      /* if not 0, write from a thread, and let this many bytes wait for it */
    atomic_bool *opened; /* or NULL; that thread sets it once the path is open */
} trp_write_options;

/* Whether the options ask for JSON lines, by the flag or by the name. */
bool trp_writes_json(trp_write_options options);

/* Free *writer even if this fails. */
TRP_CHECKED int trp_writer_open(trp_writer **writer, trp_write_options options, trp_error *err);

/* Writes a tensor stream to a sink, which the writer then owns. The stream has an index however
 * small it is, unless its records cannot have one. */
trp_writer *trp_writer_new_indexed(trp_sink *sink);

/* Documents may be held until their frame is full; any other record is passed on at once. */
TRP_CHECKED int trp_writer_put(trp_writer *writer, const trp_record *record, trp_error *err);

/* Makes record i, in memory from the arena, or fails. Runs on any of the pool's threads. */
typedef int trp_record_maker(void *context, size_t i, int thread_id, trp_record *record,
                             trp_arena *arena, trp_error *err);

/* Makes and encodes count records in parallel, each while it is in one core's cache, and writes
 * them in order. */
TRP_CHECKED int trp_writer_put_many(trp_writer *writer, size_t count, trp_record_maker *make,
                                    void *context, trp_error *err);

/* Writes the end frame of each writer. */
TRP_CHECKED int trp_writers_finish(trp_writer *const *writers, size_t count, trp_error *err);
/* Then makes their files appear together, and with them that of also, unless it is NULL. */
TRP_CHECKED int trp_writers_commit(trp_writer *const *writers, size_t count, trp_sink *also,
                                   trp_error *err);
/* Leaves an unfinished stream without its end frame, and an unfinished file unwritten. */
void trp_writer_free(trp_writer *writer);
