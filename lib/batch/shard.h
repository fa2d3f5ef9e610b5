/* Context parallelism: a batch to shards, and shards to a batch. */
#pragma once

#include "batch/layout.h"
#include "batch/tally.h"

typedef enum { TRP_ZIGZAG, TRP_STRIPED, TRP_CONTIGUOUS } trp_shard_mode;
extern const char *const trp_shard_mode_names[];

enum { TRP_MAX_CP_SIZE = 4096 };

typedef struct {
    int64_t cp_size;
    int mode, objective; /* either may be TRP_UNSET */
} trp_sharding;

/* A whole batch that divides among the ranks. It lives in an arena. */
typedef struct {
    trp_record batch;
    trp_layout layout;
    int64_t cp_size;
    int mode;
} trp_whole;

/* Pads the batch if it must, and shifts causal labels. whole borrows from batch. */
TRP_CHECKED int trp_shard_prepare(trp_whole *whole, const trp_record *batch,
                                  const trp_sharding *sharding, trp_arena *arena, trp_error *err);

/* One rank's part of a per-token tensor, and of the batch. */
trp_tensor trp_shard_tensor(const trp_whole *whole, const trp_tensor *tensor, int64_t rank,
                            trp_arena *arena);
trp_record trp_shard_cut(const trp_whole *whole, int64_t rank, trp_arena *arena);

/* Counts a batch of which rank's shard is written, or all of it if rank is TRP_UNSET. */
void trp_shard_count(trp_tally *tally, const trp_whole *whole, int64_t rank, trp_arena *arena);

/* The shards of one batch as they arrive, in any order. Start each batch with zeros. */
typedef struct {
    trp_whole whole; /* complete once cp_size shards are added; borrows nothing */
    trp_meta first;  /* the meta of the first shard */
    bool *seen;
    int64_t count;
} trp_merger;

TRP_CHECKED int trp_merger_add(trp_merger *merger, const trp_record *shard,
                               const trp_sharding *sharding, trp_arena *arena, trp_error *err);
