/* Granite: Llama with four constant factors. */
#include "model/families/families.h"

void trp_family_granite(trp_model_spec *spec, trp_config *config)
{
    float attention_scale = 1, logits_divisor = 1;
    trp_read_llama(spec, config);
    trp_config_positive(config, "embedding_multiplier", false, &spec->embedding_scale);
    trp_config_positive(config, "residual_multiplier", false, &spec->residual_scale);
    trp_config_positive(config, "attention_multiplier", false, &attention_scale);
    trp_config_positive(config, "logits_scaling", false, &logits_divisor);
    spec->logit_scale = 1 / logits_divisor;
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].attention_scale = attention_scale;
}
