/* One rank's shard of a transformer on a device, and the forward pass of all families. */
#pragma once

#include "comm/group.h"
#include "model/weights.h"

/* The count items from first on. */
typedef struct {
    int64_t first, count;
} trp_shard;

typedef struct {
    trp_fused_linear gate_up_proj, down_proj;
} trp_mlp;

/* A linear layer that the family lacks, or of which this rank has nothing, has no parts. */
typedef struct {
    trp_norm attention_norm, q_norm, k_norm, attention_output_norm, mlp_norm, mlp_output_norm;
    trp_fused_linear qkv_proj, o_proj, router;
    trp_fused_linear q_proj; /* only of the model's last layer, whose qkv_proj then lacks q */
    trp_mlp mlp;
    trp_mlp *experts; /* of a sparse layer: this rank's [experts.count] */
} trp_layer;

/* The ranks that share a model, as in Megatron. Tensor-parallel ranks divide the heads, the MLP's
 * columns and the vocabulary; context-parallel ranks the tokens; pipeline stages the layers.
 *
 * The ranks of etp_ep have one copy of the experts between them, though their micro-batches may
 * differ. Each run of etp_size ranks has the same experts, and divides their columns. */
typedef struct {
    trp_group tp, cp, pp, etp_ep;
    int etp_size;
} trp_parallel;

typedef struct {
    trp_model_spec spec;
    const trp_backend *backend;
    trp_device *device;
    trp_parallel parallel;

    /* This rank's shards. kv_heads are those that its query heads use, so two ranks may have the
     * same one. Any but layer_range can be empty, except on tensor-parallel rank 0. */
    trp_shard layer_range, heads, kv_heads, intermediate, vocab;
    trp_shard experts, expert_intermediate;

    trp_weight embed_tokens, embed_positions, embed_token_types; /* on the first stage */
    trp_norm embed_norm;
    trp_layer *layers;              /* [layer_range.count] */
    const float *inv_freq;          /* in host memory */
    trp_norm final_norm, head_norm; /* these and the head are on the last stage */
    trp_fused_linear head_dense, lm_head;
} trp_model;

/* Finds this rank's weights in the checkpoint, and places them on the device. The checkpoint and
 * the arena must outlast the model. There may not be more pipeline stages than layers. */
TRP_CHECKED int trp_model_init(trp_model *model, const trp_model_spec *spec,
                               const trp_record *checkpoint, trp_gpu device, trp_parallel parallel,
                               trp_arena *arena, trp_error *err);

/* Packed sequences, in host memory, with at least one token in all. Ids, positions and types are
 * within the model's tables.
 *
 * For a causal model they may be a prefix tree: a sequence then begins with the first shared[s]
 * tokens of the sequence before, and only its other tokens, if any, are listed and counted. */
typedef struct {
    const int32_t *ids, *positions, *types; /* [tokens] */
    const int32_t *cu_seqlens;              /* [sequences + 1] */
    const int32_t *shared;                  /* [sequences], or NULL for zeros */
    const int32_t *multiplicity; /* [tokens]: the sequences that have each; or NULL for ones */
    int64_t sequences;
    int64_t max_chunk;            /* at most this many tokens go through a product at once */
    trp_score *scores;            /* [scored], as trp_score_start gives them */
    const int32_t *scored_tokens; /* [scored]: for each score, the token whose logits it takes */
    size_t scored;
    /* NULL, or [2, num_experts], to which this rank adds for the tokens that it routes, in each of
     * its sparse layers: 1 for each expert that is chosen, then each expert's probability. A token
     * counts as often as its multiplicity says, and no two ranks route the same one. */
    double *router_sums;
    /* NULL, or takes each score's logits [vocab_size], on the rank whose scores are complete. */
    int (*take_logits)(void *context, size_t score, const float *logits, trp_error *err);
    void *context;
} trp_micro_batch;

/* The progress before a micro-batch and after it, out of a total that is 0 if unknown. */
typedef struct {
    int64_t before, after, total;
} trp_token_progress;

/* Runs the micro-batch, and adds the logits of the ids below vocab_size to its scores. All ranks of
 * the model call this with the same micro-batch; afterwards the scores are complete on the rank of
 * the last stage that is 0 in tp and in cp. Unless reference is NULL, they are then also compared
 * with that model's, which has the same ranks, backend and vocabulary. */
TRP_CHECKED int trp_model_forward(const trp_model *model, const trp_model *reference,
                                  const trp_micro_batch *batch, int64_t vocab_size,
                                  trp_token_progress progress, trp_arena *arena, trp_error *err);

/* Lends this rank's experts to one forward pass of other ranks of etp_ep. A rank that has run out
 * of micro-batches must call this, before any other collective, until it returns 0: all of the
 * ranks have run out. Returns 1 after a pass. */
TRP_CHECKED int trp_model_serve_experts(const trp_model *model, trp_arena *arena, trp_error *err);

static inline bool trp_layer_is_last(const trp_model_spec *spec, const trp_layer_spec *layer)
{
    return layer == &spec->layers[spec->num_layers - 1];
}

/* This rank's share of n items, in units of multiple. Rank 0 never gets an empty share. */
static inline trp_shard trp_shard_of(int64_t n, int64_t multiple, const trp_group *group)
{
    int64_t units = trp_divide_up(n, multiple);
    int64_t first = TRP_MIN(trp_divide_up(units * group->rank, group->size) * multiple, n);
    int64_t end = TRP_MIN(trp_divide_up(units * (group->rank + 1), group->size) * multiple, n);
    return (trp_shard){first, end - first};
}
