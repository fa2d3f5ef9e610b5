/* A LoRA adapter's adapter_config.json. cJSON says what it holds. */
#include <cjson/cJSON.h>
#include <math.h>

#include "../fuzz.h"
#include "checkpoint/adapter.h"

static const char weights[] =
    "\x38\0\0\0\0\0\0\0{\"a\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}  \0\0\0\0";

/* Of a key that is written twice, peft takes the last. */
static const cJSON *member(const cJSON *object, const char *key)
{
    const cJSON *found = NULL;
    for (const cJSON *item = object->child; item; item = item->next)
        found = trp_same(item->string, key) ? item : found;
    return found;
}

static double number(const cJSON *config, const char *key)
{
    return cJSON_IsNumber(member(config, key)) ? member(config, key)->valuedouble : 8;
}

static bool has_patterns(const cJSON *config, const char *key)
{
    return member(config, key) && member(config, key)->child;
}

static void check_module(const trp_adapter *adapter, const cJSON *config, const char *module)
{
    double rank = trp_adapter_rank(adapter, module), scale = trp_adapter_scale(adapter, module);
    /* A rank that is no count of rows is refused when the tensors are merged. */
    REQUIRE(rank < 1 || isfinite((float)scale));
    if (trp_adapter_saves(adapter, module))
        REQUIRE(adapter->modules_to_save.count);
    if (!config)
        return;
    REQUIRE(!cJSON_IsTrue(member(config, "use_dora")));
    REQUIRE(has_patterns(config, "rank_pattern") || rank == number(config, "r"));
    double divisor = cJSON_IsTrue(member(config, "use_rslora")) ? sqrt(rank) : rank;
    REQUIRE(has_patterns(config, "alpha_pattern") || rank < 1 ||
            scale == number(config, "lora_alpha") / divisor);
}

int fuzz_adapter(char *data, size_t size, trp_error *err)
{
    trp_adapter adapter;
    fuzz_unpack(weights, sizeof weights - 1, "adapter_model.safetensors");
    fuzz_unpack(data, size, "adapter_config.json");
    int rc = trp_adapter_open(&adapter, fuzz_folder, err);
    if (rc == 0) {
        /* cJSON cuts strings at a NUL. */
        cJSON *config = memmem(data, size, "\\u0000", 6) ? NULL : cJSON_ParseWithLength(data, size);
        check_module(&adapter, config, "model.layers.0.self_attn.q_proj");
        check_module(&adapter, config, "lm_head.weight");
        cJSON_Delete(config);
    }
    trp_adapter_close(&adapter);
    return rc;
}
