/* A model's config.json. */
#include "format/config.h"
#include "../fuzz.h"
#include "model/spec.h"

int fuzz_config(char *data, size_t size, trp_error *err)
{
    trp_meta keys;
    trp_model_spec c;
    if (trp_meta_load(fuzz_unpack(data, size, "config.json"), &keys, &fuzz_arena, err) < 0 ||
        trp_model_spec_read(&c, &keys, &fuzz_arena, err) < 0)
        return -1;
    /* What the forward pass relies on. */
    REQUIRE(c.num_layers > 0 && c.num_kv_heads > 0 && c.num_heads % c.num_kv_heads == 0);
    REQUIRE(c.head_dim > 0 && c.head_dim <= 4096 && 2 * c.rope.pairs <= c.head_dim);
    REQUIRE(c.context_length > 0 && c.context_length <= c.max_seqlen &&
            (c.rope.pairs || c.max_seqlen <= c.max_position_embeddings));
    REQUIRE(TRP_MAX(TRP_MAX(c.bos_token_id, c.eos_token_id),
                    TRP_MAX(c.pad_token_id, c.mask_token_id)) < c.vocab_size);
    REQUIRE(c.layout && c.padded_vocab_size >= c.vocab_size);
    fuzz_touch(c.layers, (size_t)c.num_layers * sizeof *c.layers);
    fuzz_touch(c.rope.inv_freq, (size_t)c.rope.pairs * sizeof *c.rope.inv_freq);
    REQUIRE(2 * c.local_rope.pairs <= c.head_dim);
    fuzz_touch(c.local_rope.inv_freq, (size_t)c.local_rope.pairs * sizeof(float));
    if (c.rope.long_inv_freq)
        fuzz_touch(c.rope.long_inv_freq, (size_t)c.rope.pairs * sizeof(float));
    REQUIRE(!c.num_experts || (c.experts_per_token > 0 && c.experts_per_token <= c.num_experts &&
                               c.expert_intermediate_size > 0));
    return 0;
}
