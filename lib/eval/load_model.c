#include "eval/load_model.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/path.h"
#include "batch/layout.h"
#include "format/config.h"
#include "model/self_test.h"
#include "tokenizer/tokenizer.h"

static int check_job(const trp_model_spec *spec, const trp_eval_job *job, trp_error *err)
{
    if (job->objective != TRP_UNSET && (job->objective == TRP_MLM) != spec->masked_lm)
        return trp_misuse(err, "--objective %s is not that of a %s model",
                          trp_objective_names[job->objective], spec->model_type);
    if (job->vocab_size > spec->vocab_size)
        return trp_misuse(err, "--vocab-size is %" PRId64 ", but the model has only %" PRId64,
                          job->vocab_size, spec->vocab_size);
    return 0;
}

static int init_model(trp_model *model, trp_loaded_model *loaded, const trp_model_spec *spec,
                      const trp_cluster *cluster, trp_gpu device, const char *folder,
                      trp_error *err)
{
    trp_parallel parallel = {.tp = cluster->tp,
                             .cp = cluster->cp,
                             .pp = cluster->pp,
                             .etp_ep = cluster->etp_ep,
                             .etp_size = cluster->etp_size};
    if (trp_model_init(model, spec, &loaded->files.weights, device, parallel, &loaded->arena, err) <
        0)
        return trp_fail_at(err, "%s", folder);
    return device.backend->download(device.device, NULL, NULL, 0, err);
}

/* Moves the model from the CPU to a GPU, if there is one that holds it and agrees with the CPU. */
static void try_gpu(trp_loaded_model *loaded, const char *folder, const trp_eval_job *job,
                    const trp_cluster *cluster)
{
    bool bf16 = job->precision == TRP_PRECISION_BF16;
    trp_gpu gpu;
    trp_error err;
    trp_model moved;
    if (trp_gpu_try(&gpu, cluster->local_rank, bf16, &err) < 0 ||
        (gpu.device &&
         (init_model(&moved, loaded, &loaded->model.spec, cluster, gpu, folder, &err) < 0 ||
          trp_model_self_test(&moved, &loaded->model, bf16, &err) < 0))) {
        trp_notice("the model runs on the CPU, not on the GPU: %s", err.message);
        trp_gpu_close(&gpu);
    }
    if (gpu.device) {
        trp_gpu_close(&loaded->device);
        loaded->device = gpu;
        loaded->model = moved;
    }
}

/* The GPU of --device cuda, with NCCL for the ranks that share the model; or else the CPU. */
static int open_device(trp_gpu *device, trp_device_choice choice, const trp_cluster *cluster,
                       bool bf16, bool experts, trp_error *err)
{
    if (trp_gpu_open(device, choice, cluster->local_rank, bf16, err) < 0)
        return -1;
    if (device->device)
        return trp_cluster_init_nccl(cluster, device->index, experts, err);
    device->backend = &trp_backend_cpu;
    return trp_backend_cpu.open(&device->device, &(trp_device_options){.bf16 = bf16}, err);
}

static int64_t find_bos_id(const trp_model_files *files, const trp_eval_job *job, trp_arena *arena)
{
    const trp_model_spec *spec = &files->spec;
    const char *folder = files->tokenizer_folder;
    int64_t id = spec->bos_token_id == TRP_UNSET ? spec->eos_token_id : spec->bos_token_id;
    const trp_tokenizer *tokenizer;
    trp_meta keys;
    trp_error err;
    if ((job->windows.protocol != TRP_LM_EVAL && !job->answer_field) || !folder ||
        trp_meta_load(trp_path_join(folder, "tokenizer_config.json", arena), &keys, arena, &err) <
            0 ||
        !(trp_meta_get(&keys, "bos_token") || trp_meta_get(&keys, "eos_token")))
        return id;
    if (trp_tokenizer_open(&tokenizer, folder, false, &err) < 0) {
        trp_notice("documents open with the token that config.json names, as the tokenizer's is "
                   "not known: %s",
                   err.message);
        return id;
    }
    id = trp_meta_get(&keys, "bos_token") ? tokenizer->bos_id : tokenizer->eos_id;
    trp_tokenizer_close(tokenizer);
    return id < spec->vocab_size ? id : TRP_UNSET;
}

int trp_load_model(trp_loaded_model *loaded, trp_model_source source, const trp_eval_job *job,
                   const trp_cluster *cluster, trp_device_choice device, trp_error *err)
{
    *loaded = (trp_loaded_model){0};
    bool bf16 = job->precision == TRP_PRECISION_BF16;
    const char *folder = source.path;
    const trp_model_spec *spec = &loaded->files.spec;
    if (trp_model_files_open(&loaded->files, source, &cluster->world, err) < 0 ||
        check_job(spec, job, err) < 0)
        return -1;
    if (cluster->pp.size > spec->num_layers)
        return trp_misuse(err, "--pp-size %d is more than the model's %" PRId64 " layers",
                          cluster->pp.size, spec->num_layers);
    if (open_device(&loaded->device, device, cluster, bf16, spec->num_experts > 0, err) < 0 ||
        init_model(&loaded->model, loaded, spec, cluster, loaded->device, folder, err) < 0)
        return -1;
    if (device.kind == TRP_DEVICE_AUTO)
        try_gpu(loaded, folder, job, cluster);
    if (loaded->device.backend != &trp_backend_cpu && !bf16)
        trp_notice_once(
            "float32 leaves the GPU's tensor cores idle; with --precision bf16 an A100 or H100 "
            "multiplies over ten times as fast, and the loss moves by up to about 0.01");
    loaded->vocab_size = job->vocab_size == TRP_UNSET ? spec->vocab_size : job->vocab_size;
    loaded->bos_id = find_bos_id(&loaded->files, job, &loaded->arena);
    return 0;
}

void trp_unload_model(trp_loaded_model *loaded)
{
    trp_gpu_close(&loaded->device);
    trp_model_files_close(&loaded->files);
    trp_arena_free(&loaded->arena);
}
