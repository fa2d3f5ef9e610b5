#include "eval/model_source.h"

#include <errno.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "checkpoint/hub.h"
#include "comm/same_inputs.h"
#include "eval/lora.h"
#include "eval/state_dict.h"
#include "format/config.h"
#include "tokenizer/tokenizer.h"

static bool has_file(const char *folder, const char *name, trp_arena *arena)
{
    return access(trp_path_join(folder, name, arena), F_OK) == 0;
}

static bool has_tokenizer(const char *folder, trp_arena *arena)
{
    return has_file(folder, "tokenizer_config.json", arena) || trp_tokenizer_is_in(folder, arena);
}

static int find_path(const char *name, const char **path, trp_arena *arena, trp_error *err)
{
    *path = trp_hub_resolve(name, arena);
    if (access(*path, F_OK) == 0)
        return 0;
    trp_error_set(err, TRP_BAD_DATA, "%s: %s", name,
                  errno == ENOENT ? "there is no such file or folder" : strerror(errno));
    return trp_hub_add_hint(name, err);
}

/* An adapter's files beside a whole model may already be merged into it, so only --base applies
 * them. */
static bool takes_adapter(const char *folder, const char *base, trp_arena *arena)
{
    static const char *const whole[] = {"model.safetensors", "model.safetensors.index.json",
                                        "pytorch_model.bin", "pytorch_model.bin.index.json"};
    if (!trp_is_adapter(folder))
        return false;
    for (size_t i = 0; !base && i < TRP_COUNT(whole); i++)
        if (has_file(folder, whole[i], arena)) {
            trp_notice("%s: the adapter is not applied, as the whole model beside it may hold it "
                       "already; --base applies it",
                       folder);
            return false;
        }
    return true;
}

/* Sets *name, unless --base has, and *path. */
static int find_base(trp_model_files *f, const char *folder, const char **name, const char **path,
                     trp_error *err)
{
    const trp_adapter *adapter = &f->adapter;
    if (*name)
        return find_path(*name, path, &f->arena, err) < 0 ? trp_fail_at(err, "--base") : 0;
    if (!(*name = adapter->base))
        return trp_misuse(err, "%s: the adapter names no base model; give --base", folder);
    if (adapter->base_revision && access(*name, F_OK) < 0)
        *name = trp_arena_printf(&f->arena, "%s@%s", *name, adapter->base_revision);
    if (find_path(*name, path, &f->arena, err) < 0)
        return trp_fail_at(err, "%s: give --base, or get the base model that the adapter names",
                           folder);
    return 0;
}

/* Lists the checkpoint. name is what the user calls path. */
static int list_weights(trp_model_files *f, const char *name, const char *path, bool has_config,
                        trp_error *err)
{
    if (trp_is_gguf(path))
        return trp_fail(err,
                        "%s: this is llama.cpp's GGUF format, which only tev-stat reads; name the "
                        "Hugging Face model that it was converted from, or score it with "
                        "llama-perplexity",
                        name);
    if (!has_config)
        trp_error_set(
            err, TRP_BAD_DATA,
            "%s: this is not a folder with config.json; name the one that holds that and "
            "the weights, as save_pretrained leaves it, or give a trainer's checkpoint its "
            "config.json with --config",
            name);
    if (!has_config || trp_checkpoint_list(&f->checkpoint, path, err) < 0)
        return trp_hub_add_hint(name, err);
    return 0;
}

static int read_spec(trp_model_spec *spec, const char *path, trp_arena *arena, trp_error *err)
{
    trp_meta keys;
    if (trp_meta_load(path, &keys, arena, err) < 0)
        return -1;
    if (trp_model_spec_read(spec, &keys, arena, err) < 0)
        return trp_fail_at(err, "%s", path);
    if (spec->unknown_auto_map)
        trp_notice("%s: the model's own code in auto_map is not run; it is taken as plain %s", path,
                   spec->model_type);
    return 0;
}

int trp_model_files_open(trp_model_files *f, trp_model_source source, const trp_group *world,
                         trp_error *err)
{
    *f = (trp_model_files){0};
    trp_arena *arena = &f->arena;
    const char *model;
    if (find_path(source.path, &model, arena, err) < 0)
        return -1;
    bool adapted = takes_adapter(model, source.base, arena);
    if (source.base && !adapted)
        return trp_misuse(err, "--base is for a LoRA adapter, but %s has no adapter_config.json",
                          source.path);
    /* The checkpoint with the whole weights: as it was named, and as a path. */
    const char *name = adapted ? source.base : source.path, *whole = model;
    if (adapted && (trp_adapter_open(&f->adapter, model, err) < 0 ||
                    find_base(f, source.path, &name, &whole, err) < 0))
        return -1;
    const char *config = whole;
    if (source.config && find_path(source.config, &config, arena, err) < 0)
        return trp_fail_at(err, "--config");
    if (!source.config || trp_path_is_folder(config))
        config = trp_path_join(config, "config.json", arena);
    bool has_config = source.config || (access(config, F_OK) == 0);
    if ((has_config && read_spec(&f->spec, config, arena, err) < 0) ||
        list_weights(f, name, whole, has_config, err) < 0)
        return -1;

    const char *paths[] = {model, whole, config};
    if (trp_check_same_inputs(world, (trp_strings){paths, adapted || source.config ? 3 : 1}, err) <
        0)
        return -1;
    const char *folders[] = {model, whole, trp_path_folder(config, arena)};
    for (size_t i = TRP_COUNT(folders); i--;)
        if (has_tokenizer(folders[i], arena))
            f->tokenizer_folder = folders[i];

    if (trp_state_dict_find(&f->weights, &f->checkpoint, &f->spec, err) < 0)
        return trp_fail_at(err, "%s", name);
    if (adapted && trp_lora_merge(&f->weights, &f->spec, &f->adapter, arena, err) < 0)
        return trp_fail_at(err, "%s", source.path);
    return 0;
}

void trp_model_files_close(trp_model_files *f)
{
    trp_checkpoint_close(&f->checkpoint);
    trp_adapter_close(&f->adapter);
    trp_arena_free(&f->arena);
}
