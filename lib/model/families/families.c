#include "model/families/families.h"

#include "base/notice.h"

static const struct {
    const char *model_type;
    trp_family *fill;
} families[] = {
    {"gpt2", trp_family_gpt2},
    {"gpt_neox", trp_family_gpt_neox},
    {"llama", trp_family_llama},
    {"mistral", trp_family_mistral},
    {"ministral", trp_family_mistral},
    {"qwen2", trp_family_qwen2},
    {"qwen3", trp_family_qwen3},
    {"olmo2", trp_family_olmo2},
    {"olmo3", trp_family_olmo3},
    {"smollm3", trp_family_smollm3},
    {"phi3", trp_family_phi3},
    {"granite", trp_family_granite},
    {"gemma2", trp_family_gemma2},
    {"gemma3_text", trp_family_gemma3_text},
    {"gemma3", trp_family_gemma3},
    {"mixtral", trp_family_mixtral},
    {"qwen3_moe", trp_family_qwen3_moe},
    {"olmoe", trp_family_olmoe},
    {"bert", trp_family_bert},
    {"roberta", trp_family_roberta},
    {"xlm-roberta", trp_family_xlm_roberta},
    {"modernbert", trp_family_modernbert},
    {"esm", trp_family_esm},
    {"nv_esm", trp_family_nv_esm},
    {"internlm2", trp_family_internlm2},
};

static int fail_unknown(const char *model_type, trp_arena *arena, trp_error *err)
{
    const char *known = families[0].model_type;
    for (size_t i = 1; i < TRP_COUNT(families); i++)
        known = trp_arena_printf(arena, "%s, %s", known, families[i].model_type);
    return trp_fail(err,
                    "model_type \"%.60s\" is not one of %s; val-eval without --model scores the "
                    "logits of any model",
                    model_type, known);
}

static void refuse_for_all_families(trp_config *config)
{
    trp_config_require(config, "quantization_config", NULL);
    trp_config_require(config, "per_layer_config", "{}");
    trp_config_require(config, "add_cross_attention", "false");
    trp_config_require(config, "is_folding_model", "false");
    trp_config_require(config, "rope_interleaved", "false");
    trp_config_require(config, "is_causal", "true");
}

int trp_model_spec_read(trp_model_spec *spec, const trp_meta *json, trp_arena *arena,
                        trp_error *err)
{
    const char *model_type = "";
    if (trp_meta_text(json, "model_type", &model_type, arena, err) < 0)
        return -1;
    size_t i = 0;
    while (i < TRP_COUNT(families) && !trp_same(families[i].model_type, model_type))
        i++;
    if (i == TRP_COUNT(families))
        return fail_unknown(model_type, arena, err);

    trp_config config = {.json = json, .arena = arena, .err = err};
    refuse_for_all_families(&config);
    *spec = (trp_model_spec){.model_type = model_type,
                             .unknown_auto_map = trp_meta_get(json, "auto_map") != NULL,
                             .bos_token_id = TRP_UNSET,
                             .eos_token_id = TRP_UNSET,
                             .pad_token_id = TRP_UNSET,
                             .mask_token_id = TRP_UNSET};
    families[i].fill(spec, &config);
    if (config.json != json) /* the family has entered the configuration of a part */
        refuse_for_all_families(&config);
    if (spec->masked_lm)
        trp_config_require(&config, "is_decoder", "false");
    const char *precisions = trp_meta_get(json, "layer_precision"); /* BioNeMo's */
    if (precisions && strstr(precisions, "\"fp"))
        trp_notice_once(
            "config.json: \"layer_precision\" is not applied; no layer runs in FP8 or FP4");
    return config.failed ? -1 : 0;
}
