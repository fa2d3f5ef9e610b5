/* From the flags that name a model to its architecture and its weights, whatever their files. */
#pragma once

#include "checkpoint/adapter.h"
#include "comm/group.h"
#include "model/spec.h"

typedef struct {
    const char *path;   /* a checkpoint, a LoRA adapter, or a hub name for either */
    const char *base;   /* the adapter's base model; NULL for the one that the adapter names */
    const char *config; /* a config.json; NULL for the one beside the weights */
} trp_model_source;

typedef struct {
    trp_model_spec spec;
    trp_record weights; /* as trp_model_init takes them */
    /* The first folder with a tokenizer: the adapter's, the weights' or the config's; or NULL. */
    const char *tokenizer_folder;

    /* Private. */
    trp_checkpoint checkpoint;
    trp_adapter adapter;
    trp_arena arena;
} trp_model_files;

/* All ranks of the group call this. Close the files even if it fails. */
TRP_CHECKED int trp_model_files_open(trp_model_files *files, trp_model_source source,
                                     const trp_group *world, trp_error *err);
void trp_model_files_close(trp_model_files *files);
