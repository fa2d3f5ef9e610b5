#include "checkpoint/adapter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <float.h>
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "format/config.h"

/* Settings that change the forward pass in a way that is not implemented. */
static const char *const refused[] = {"alora_invocation_tokens",
                                      "arrow_config",
                                      "kasa_config",
                                      "layer_replication",
                                      "lora_bias",
                                      "megatron_config",
                                      "monteclora_config",
                                      "target_parameters",
                                      "trainable_token_indices",
                                      "use_bdlora",
                                      "use_dora",
                                      "use_qalora",
                                      NULL};

/* Settings that are read here, that the tensors' names show, or that matter only in training. */
static const char *const accepted[] = {"alpha_pattern",
                                       "astra_config",
                                       "auto_mapping",
                                       "base_model_name_or_path",
                                       "bias",
                                       "corda_config",
                                       "ensure_weight_tying",
                                       "eva_config",
                                       "exclude_modules",
                                       "fan_in_fan_out",
                                       "inference_mode",
                                       "init_lora_weights",
                                       "layers_pattern",
                                       "layers_to_transform",
                                       "loftq_config",
                                       "lora_alpha",
                                       "lora_dropout",
                                       "lora_ga_config",
                                       "megatron_core",
                                       "modules_to_save",
                                       "modules_to_tie",
                                       "peft_type",
                                       "peft_version",
                                       "qalora_group_size",
                                       "r",
                                       "rank_pattern",
                                       "revision",
                                       "runtime_config",
                                       "target_modules",
                                       "target_modules_to_tie",
                                       "task_type",
                                       "use_rslora",
                                       "velora_config",
                                       NULL};

static bool is_set(const trp_json_value *value)
{
    if (value->kind == TRP_JSON_OBJECT || value->kind == TRP_JSON_ARRAY)
        return value->child != NULL;
    return value->kind != TRP_JSON_NULL && value->kind != TRP_JSON_FALSE;
}

static void check_settings(const trp_json_value *root, const char *path)
{
    /* Other initializations, such as pissa and olora, subtract their first B A from the base's
     * weights. */
    static const char *const plain_inits[] = {"gaussian", "eva", "orthogonal", NULL};
    const char *type = trp_json_get_string(root, "peft_type", NULL).at;
    const trp_json_value *init = trp_json_get(root, "init_lora_weights");
    if (!trp_same(type, "LORA"))
        trp_json_reject(root, "\"peft_type\" %s is not implemented, only LORA", type);
    if (init && init->kind == TRP_JSON_STRING && trp_choice(plain_inits, init->text.at) < 0)
        trp_json_reject(root,
                        "\"init_lora_weights\" %s is not implemented; save the adapter as plain "
                        "LoRA, or merge it with peft's merge_and_unload",
                        init->text.at);
    for (const trp_json_value *value = root->child; value && !root->tree->failed;
         value = value->next)
        if (is_set(value) && trp_choice(refused, value->key) >= 0)
            trp_json_reject(root, "\"%s\" is not implemented; merge the adapter with peft",
                            value->key);
        else if (is_set(value) && trp_choice(accepted, value->key) < 0)
            trp_notice("%s: \"%s\" is not known, and is ignored", path, value->key);
}

static double read_number(const trp_json_value *value, double fallback, trp_arena *arena)
{
    if (!value)
        return fallback;
    double number = value->kind == TRP_JSON_NUMBER
                        ? strtod(trp_arena_copy(arena, value->text.at, value->text.size), NULL)
                        : NAN;
    if (!(fabs(number) <= FLT_MAX))
        trp_json_reject(value, "expected a number that a float32 can hold");
    return number;
}

/* A key is a regular expression for the end of a module's name, from a dot or from its start. */
static void read_patterns(trp_buf *patterns, const trp_json_value *object, trp_arena *arena)
{
    if (object && object->kind != TRP_JSON_OBJECT) {
        trp_json_reject(object, "expected an object");
        return;
    }
    for (const trp_json_value *item = object ? object->child : NULL; item; item = item->next) {
        const char *source = trp_arena_printf(arena, "(.*\\.)?(%s)$", item->key);
        int error;
        size_t where;
        trp_adapter_pattern pattern = {pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED,
                                                     PCRE2_ANCHORED, &error, &where, NULL),
                                       read_number(item, 0, arena)};
        if (pattern.regex)
            trp_buf_add(patterns, &pattern, sizeof pattern);
        else
            trp_json_reject(item, "the key is not a regular expression");
    }
}

static const char *read_name(const trp_json_value *root, const char *key)
{
    const char *name = trp_json_get_string(root, key, "").at;
    return *name ? name : NULL;
}

static int read_config(trp_adapter *a, const char *path, trp_error *err)
{
    trp_json_file file;
    const trp_json_value *root = trp_json_file_open(&file, path, NULL, &a->arena, err);
    if (root) {
        check_settings(root, path);
        a->base = read_name(root, "base_model_name_or_path");
        a->base_revision = read_name(root, "revision");
        a->rank = read_number(trp_json_get(root, "r"), 8, &a->arena);
        a->alpha = read_number(trp_json_get(root, "lora_alpha"), 8, &a->arena);
        a->rslora = trp_json_get_bool(root, "use_rslora", false);
        read_patterns(&a->rank_patterns, trp_json_get(root, "rank_pattern"), &a->arena);
        read_patterns(&a->alpha_patterns, trp_json_get(root, "alpha_pattern"), &a->arena);
        for (const trp_json_value *module = trp_json_get_array(root, "modules_to_save"); module;
             module = module->next)
            if (module->kind == TRP_JSON_STRING)
                trp_strings_add(&a->modules_to_save, module->text.at, &a->arena);
            else
                trp_json_reject(module, "expected a string");
    }
    return trp_json_file_close(&file);
}

bool trp_is_adapter(const char *folder)
{
    trp_arena arena = {0};
    bool found = access(trp_path_join(folder, "adapter_config.json", &arena), F_OK) == 0;
    trp_arena_free(&arena);
    return found;
}

int trp_adapter_open(trp_adapter *a, const char *folder, trp_error *err)
{
    static const char *const files[] = {"adapter_model.safetensors", "adapter_model.bin"};
    *a = (trp_adapter){0};
    if (read_config(a, trp_path_join(folder, "adapter_config.json", &a->arena), err) < 0)
        return -1;
    for (size_t i = 0; i < TRP_COUNT(files); i++) {
        const char *path = trp_path_join(folder, files[i], &a->arena);
        if (access(path, F_OK) < 0)
            continue;
        if (trp_checkpoint_open(&a->checkpoint, path, err) < 0)
            return -1;
        return a->checkpoint.weights.count ? 0 : trp_fail(err, "%s: it holds no tensors", path);
    }
    return trp_fail(err, "%s: it has adapter_config.json, but neither %s nor %s", folder, files[0],
                    files[1]);
}

static void free_patterns(trp_buf *patterns)
{
    for (size_t i = 0; i < TRP_LENGTH(*patterns, trp_adapter_pattern); i++)
        pcre2_code_free(TRP_ITEMS(*patterns, trp_adapter_pattern)[i].regex);
    trp_buf_free(patterns);
}

void trp_adapter_close(trp_adapter *a)
{
    free_patterns(&a->rank_patterns);
    free_patterns(&a->alpha_patterns);
    trp_checkpoint_close(&a->checkpoint);
    trp_arena_free(&a->arena);
}

/* The value of the first pattern that matches. */
static double value_for(const trp_buf *patterns, const char *module, double fallback)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    for (size_t i = 0; i < TRP_LENGTH(*patterns, trp_adapter_pattern); i++) {
        const trp_adapter_pattern *pattern = &TRP_ITEMS(*patterns, trp_adapter_pattern)[i];
        if (pcre2_match(pattern->regex, (PCRE2_SPTR)module, strlen(module), 0, 0, match, NULL) >=
            0) {
            fallback = pattern->value;
            break;
        }
    }
    pcre2_match_data_free(match);
    return fallback;
}

double trp_adapter_rank(const trp_adapter *a, const char *module)
{
    return value_for(&a->rank_patterns, module, a->rank);
}

double trp_adapter_scale(const trp_adapter *a, const char *module)
{
    double rank = trp_adapter_rank(a, module);
    return value_for(&a->alpha_patterns, module, a->alpha) / (a->rslora ? sqrt(rank) : rank);
}

bool trp_adapter_saves(const trp_adapter *a, const char *name)
{
    for (size_t i = 0; i < a->modules_to_save.count; i++) {
        const char *module = a->modules_to_save.at[i];
        for (const char *at = name; *module && (at = strstr(at, module)); at++)
            if (at[strlen(module)] == '.')
                return true;
    }
    return false;
}
