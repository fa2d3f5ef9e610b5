/* Each tool's whole job: read, compute, write. Output files appear only if it returns 0. */
#pragma once

#include "backend/gpu.h"
#include "batch/pack.h"
#include "batch/schedule.h"
#include "batch/shard.h"
#include "comm/cluster.h"
#include "eval/job.h"
#include "format/read_options.h"
#include "tokenizer/tokenizer.h"

/* What every command line gives. */
typedef struct {
    trp_strings files;  /* at least one; "-" is standard input */
    const char **names; /* for each file, the NAME of --input NAME=FILE, or NULL */
    const char *output, *stats, *tensorboard, *plot; /* or NULL */
    const char *blend;                               /* or NULL; it is then the only file */
    bool json, held_out;
    trp_raw_flags raw;
    trp_cluster cluster;
    trp_device_choice device;
} trp_io;

typedef enum { TRP_ON_ERROR_FAIL, TRP_ON_ERROR_SKIP } trp_on_error;

typedef struct {
    const char *tokenizer, *field, *prompt_field, *dataset, *chat_template;
    trp_strings keep, choices;
    int format;   /* trp_text_format, or TRP_UNSET */
    int on_error; /* trp_on_error */
    int loss_on;  /* trp_loss_on, or TRP_UNSET */
    bool lines, chat, show_loss;
    trp_specials specials;
} trp_encode_job;

TRP_CHECKED int trp_run_encode(const trp_io *io, const trp_encode_job *job, trp_error *err);
/* The reverse. field is the key of the ids, and no_template leaves out all special tokens. */
TRP_CHECKED int trp_run_decode(const trp_io *io, const trp_encode_job *job, trp_error *err);

typedef struct {
    int64_t seed, epochs, tokens;                    /* or TRP_UNSET */
    int64_t split, overlap;                          /* or 0 */
    const char *weights, *one_per, *dataset, *field; /* or NULL */
    trp_ints special_ids;                            /* at is NULL unless given */
    trp_strings keep;
    bool wrap, plan;
} trp_mix_job;

trp_read_options trp_mix_read_options(const trp_io *io, const trp_mix_job *job, trp_arena *arena);
TRP_CHECKED int trp_run_mix(const trp_io *io, const trp_mix_job *job, trp_error *err);
TRP_CHECKED int trp_run_mix_blend(const trp_io *io, const trp_mix_job *job, trp_error *err);

/* field is the key of the ids, and mark the text of --resume; either may be NULL. */
TRP_CHECKED int trp_run_pack(const trp_io *io, trp_pack_options options, const char *field,
                             const char *mark, trp_error *err);

TRP_CHECKED int trp_run_schedule(const trp_io *io, const trp_schedule *schedule, trp_error *err);
TRP_CHECKED int trp_run_schedule_plan(const trp_io *io, const trp_schedule *schedule,
                                      trp_error *err);

/* cp_rank may be TRP_UNSET, for all. */
TRP_CHECKED int trp_run_shard(const trp_io *io, const trp_sharding *sharding, int64_t cp_rank,
                              trp_error *err);
/* As a rank of the cluster, whose cp size is that of the sharding. */
TRP_CHECKED int trp_run_shard_mpi(const trp_io *io, const trp_sharding *sharding, trp_error *err);
TRP_CHECKED int trp_run_shard_merge(const trp_io *io, const trp_sharding *sharding, trp_error *err);

TRP_CHECKED int trp_run_eval(const trp_io *io, const trp_eval_job *job, trp_error *err);

typedef struct {
    const char *tensor;
    int64_t vocab_size, lowest; /* or TRP_UNSET */
    int64_t tp_size;
    int last_dim; /* shards are joined by columns */
    bool merge;
} trp_tev_job;

TRP_CHECKED int trp_run_tev(const trp_io *io, const trp_tev_job *job, trp_error *err);

typedef struct {
    const char *field;
    trp_strings keep, select;
    int64_t skip, take; /* take may be TRP_UNSET */
    bool summary, check;
    int to;             /* trp_export_format, or TRP_UNSET */
    int64_t vocab_size; /* or TRP_UNSET */
} trp_cat_job;

TRP_CHECKED int trp_run_cat(const trp_io *io, const trp_cat_job *job, trp_error *err);
