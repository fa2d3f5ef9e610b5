/* Loads this rank's shard of a model. */
#pragma once

#include "backend/gpu.h"
#include "comm/cluster.h"
#include "eval/job.h"
#include "eval/model_source.h"
#include "model/model.h"

typedef struct {
    trp_model model;
    int64_t vocab_size; /* the columns of the head that count: --vocab-size, or all */
    /* The BOS token, or else EOS, or TRP_UNSET: that of config.json, but with --protocol lm-eval or
     * --answer-field that of the folder's tokenizer, as in lm-evaluation-harness. */
    int64_t bos_id;

    trp_gpu device; /* a GPU, or the CPU */
    trp_model_files files;
    trp_arena arena;
} trp_loaded_model;

/* All ranks call this; job->model is not read. Unload the model even if this fails. */
TRP_CHECKED int trp_load_model(trp_loaded_model *loaded, trp_model_source source,
                               const trp_eval_job *job, const trp_cluster *cluster,
                               trp_device_choice device, trp_error *err);
void trp_unload_model(trp_loaded_model *loaded);
