/* Self-attention for this rank's heads and rows, up to but without o_proj. */
#pragma once

#include "model/query_blocks.h"

/* What attention keeps during a pass. */
typedef struct {
    trp_pass *pass;
    trp_attention call; /* for all rows */
    trp_query_blocks blocks;
    trp_view qkv;                      /* of all rows */
    trp_view cos_sin[TRP_NO_ROPE + 1]; /* of all rows, by trp_rope_choice; empty for no rotation */
    trp_view gathered_kv;              /* of the rows of all context-parallel ranks */
    trp_view all_heads; /* q or k of all tensor-parallel ranks, for a norm that spans them */
    trp_view output;    /* of a chunk */
} trp_self_attention;

/* Tells the device, once for all layers, which keys each query sees. */
trp_self_attention trp_attention_begin(trp_pass *pass);

/* Computes q, k and v of all rows from norm(x), and gathers k and v. The norm may be absent.
 * In the model's last layer, pass->x loses the rows that no score needs before q is computed. */
void trp_attention_project(trp_self_attention *attention, const trp_layer *layer,
                           const trp_layer_spec *spec, const trp_norm *norm);

/* After trp_attention_project: the output of the chunk that begins at this row. */
trp_view trp_attention_chunk(const trp_self_attention *attention, int64_t row);
