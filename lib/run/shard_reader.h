/* Reads records that were sharded over N ranks: from N files in lockstep, or as N consecutive
 * records of one input. More files are taken N at a time. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "corpus/reader.h"

typedef struct {
    trp_strings files;
    size_t size;      /* N */
    const char *flag; /* the flag that gave N, for messages */
    bool checkpoints; /* a folder, or a PyTorch or GGUF file, reads as one record */
    trp_record_kind kind;
    const char *const *names; /* NULL, or what the user called each file */
} trp_shard_reader_options;

typedef struct trp_shard_reader trp_shard_reader;

typedef enum {
    TRP_SHARDS_END,   /* of all files */
    TRP_SHARDS_NEXT,  /* a record */
    TRP_SHARDS_EMPTY, /* the files of this group held no record */
} trp_shard_reader_event;

typedef struct {
    trp_record record;          /* lasts until the next call */
    size_t index;               /* the rank, from 0 to N - 1 */
    size_t file;                /* the first file of its group */
    const char *path;           /* of its own file */
    const char *name;           /* the same, as the user gave it */
    trp_checkpoint *checkpoint; /* if the record lists its weights; else NULL */
} trp_input_shard;

/* Free *shards even if this fails. */
TRP_CHECKED int trp_shard_reader_open(trp_shard_reader **shards, trp_shard_reader_options options,
                                      trp_error *err);
/* Returns a trp_shard_reader_event, or -1. */
TRP_CHECKED int trp_shard_reader_next(trp_shard_reader *shards, trp_input_shard *shard,
                                      trp_error *err);
/* As trp_reader_add_location, for the last shard. */
int trp_shard_reader_add_location(const trp_shard_reader *shards, trp_error *err);
void trp_shard_reader_free(trp_shard_reader *shards);
