/* BERT, and RoBERTa, which has another head and counts positions from after the padding id. */
#include "model/families/families.h"

#define ENCODER                                                                                    \
    TRP_BERT_MODULES, .embed_token_types = "embeddings.token_type_embeddings",                     \
                      .embed_norm = "embeddings.LayerNorm",                                        \
                      .attention_norm = "encoder.layer.#.attention.output.LayerNorm",              \
                      .mlp_norm = "encoder.layer.#.output.LayerNorm"

static const trp_weight_layout bert_layout = {
    .prefix = "bert.",
    ENCODER,
    .head_dense = "cls.predictions.transform.dense",
    .head_norm = "cls.predictions.transform.LayerNorm",
    .lm_head = "cls.predictions.decoder",
    .lm_head_bias = "cls.predictions.decoder|cls.predictions",
};

static const trp_weight_layout roberta_layout = {
    .prefix = "roberta.",
    ENCODER,
    .head_dense = "lm_head.dense",
    .head_norm = "lm_head.layer_norm",
    .lm_head = "lm_head.decoder",
    .lm_head_bias = "lm_head.decoder|lm_head",
};

static void read_encoder(trp_model_spec *spec, trp_config *config)
{
    trp_layer_spec layer = {.norm_placement = TRP_POST_NORM, .activation = TRP_GELU};
    spec->masked_lm = true;
    spec->hidden_size = 768;
    spec->intermediate_size = 3072;
    spec->num_layers = spec->num_heads = 12;
    spec->max_position_embeddings = 512;
    spec->type_vocab_size = 2;
    spec->norm_eps = 1e-12;
    spec->norm_bias = spec->qkv_bias = spec->o_bias = spec->mlp_bias = true;
    spec->embed_norm = spec->head_dense_bias = spec->tie_word_embeddings = true;

    trp_config_require(config, "position_embedding_type", "\"absolute\"");
    trp_config_int(config, "intermediate_size", 1, TRP_MAX_SIZE, &spec->intermediate_size);
    trp_config_int(config, "type_vocab_size", 1, TRP_MAX_SIZE, &spec->type_vocab_size);
    if (!spec->type_vocab_size)
        trp_config_fail(config, "there is no \"type_vocab_size\"");
    trp_config_common(config, spec);
    trp_config_norm_eps(config, "layer_norm_eps", &spec->norm_eps);
    trp_config_activation(config, "hidden_act", &layer.activation);
    trp_config_layers(config, spec, layer);
    spec->head_activation = layer.activation;
}

void trp_family_bert(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &bert_layout;
    spec->vocab_size = 30522;
    read_encoder(spec, config);
}

static void read_roberta(trp_model_spec *spec, trp_config *config)
{
    spec->layout = &roberta_layout;
    spec->bos_token_id = 0;
    spec->pad_token_id = 1;
    spec->eos_token_id = 2;
    read_encoder(spec, config);
    trp_config_positions_after_pad(config, spec);
    spec->head_activation = TRP_GELU; /* whatever hidden_act is */
}

void trp_family_roberta(trp_model_spec *spec, trp_config *config)
{
    spec->vocab_size = 50265;
    read_roberta(spec, config);
}

void trp_family_xlm_roberta(trp_model_spec *spec, trp_config *config)
{
    spec->vocab_size = 30522;
    read_roberta(spec, config);
}
