#!/usr/bin/env bats
# Model families, beyond their conformance cases. For a layout that transformers lacks,
# reference/check_weights.py makes a model from its twin, whose losses transformers gave.

load ../helpers
load ../models
load ../ranks

# equals_twin CASE: the folder model passes that conformance case, and brings no warning.
equals_twin() {
    jq -c --arg name "$1" --arg model "$PWD/model" 'select(.name == $name)
        | .run |= sub("--model [^ ]+"; "--model \($model)") | .stderr = "\\A\\Z"' \
        "$MODELS.jsonl" >case.jsonl
    grep -qF "$PWD/model" case.jsonl
    "$TESTS/conformance/run" --bin "$TOOLS" case.jsonl
}

# refused TWIN LAYOUT FILTER MESSAGE
refused() {
    convert "$1" "$2" "$3"
    ends 1 "$4" val-eval --model model <<<'[1,2]'
}

# edited FAMILY FILTER: makes the folder model, with that change to config.json.
edited() {
    rm -rf model && mkdir model
    ln -s "$MODELS/$1"/model* model/
    jq "$2" "$MODELS/$1/config.json" >model/config.json
}

@test "the recorded loss of each family depends on each option in its config.json" {
    local family key
    for family in $(jq -r .name "$MODELS/../families.jsonl" | grep -vx gemma3); do
        recorded "$family"
        passes "$family" val-eval --model "$MODELS/$family" docs 2>said
        same "$(<said)" ''
        for key in $(jq -r 'keys[]' "$MODELS/$family/config.json" | grep -vE '_size$|_id$|^max_pos|^model_type$|^num_(hidden|att|key)'); do
            echo "$family without $key"
            edited "$family" "del(.$key)"
            if passes "$family" val-eval --model model docs; then false; fi
        done
    done
}

@test "Gemma 3's language model is found under both of its prefixes, and its image encoder ignored" {
    recorded gemma3
    ends 0 '^$' val-eval --model "$MODELS/gemma3" docs
    edited gemma3 .
    check weights rename model '^language_model.model' model.language_model
    passes gemma3 val-eval --model model docs
}

@test "LongRoPE takes the factors of each sequence's own length, whatever is scored or shared" {
    local ids='[range(30) | . * 7 % 60]'
    local model=(val-eval --model "$MODELS/phi3" --per-token)
    jq -nc "{input_ids: $ids}" | "${model[@]}" | jq -c 'select(.position < 10) | {loss}' >long
    jq -nc "{input_ids: ${ids}[:10]}" | "${model[@]}" | jq -c '{loss}' >short
    if alike short long; then false; fi
    cat short long >want
    jq -nc "{input_ids: ${ids}[:10]}, {input_ids: $ids}" | "${model[@]}" | jq -c 'select(.position < 10) | {loss}' >got
    alike want got
    jq -nc "{input_ids: $ids} | .labels = .input_ids[:10] + [range(20) | -100]" | "${model[@]}" | jq -c '{loss}' >got
    alike long got
    # The same holds for a reference.
    jq -nc "{input_ids: ${ids}[:10]}, {input_ids: $ids}" |
        val-eval --model "$MODELS/granite" --reference "$MODELS/phi3" --per-token |
        jq -c 'select(.position < 10) | {loss: .reference_loss}' >got
    alike want got
}

@test "aux_loss merges over reports, keeps datasets apart, and is not the reference's" {
    local model=(val-eval --model "$MODELS/olmoe")
    recorded olmoe
    head -n 2 docs >first
    tail -n +3 docs >rest
    "${model[@]}" --input d=first >part1
    "${model[@]}" --input d=rest >part2
    passes olmoe val-eval --merge part1 part2
    passes olmoe "${model[@]}" --reference "$MODELS/mixtral" docs
    passes olmoe "${model[@]}" --micro-batch-tokens 7 docs
    # Each token chooses 3 experts in each of 2 layers.
    gives '(.expert_tokens | add) / .tokens' 6 cat report

    jq -c '{aux_loss, expert_tokens}' part1 part2 >want
    "${model[@]}" first rest | jq -c '{aux_loss, expert_tokens}' >got
    alike want got
    gives 'has("aux_loss")' false val-eval --model "$MODELS/granite" docs

    jq -c '.expert_probs |= .[1:]' part2 >uneven
    ends 1 'for each expert' val-eval --merge uneven
    jq -c '.expert_tokens |= .[1:]' uneven >fewer
    ends 1 'number of experts differs' val-eval --merge part1 fewer
}

@test "the last layer drops the rows that are not scored, and no family's loss changes" {
    for family in "$MODELS"/*; do
        echo "$family"
        few_scored_on "${family##*/}" '' cpu
    done
}

@test "ranks drop the rows that are not scored, also if that leaves a rank none" {
    needs_mpi
    few_scored_on olmoe '4 --tp-size 2 --ep-size 2,4 --cp-size 2 --pp-size 2' cpu
    few_scored_on modernbert '3 --cp-size 3' cpu
}

@test "fused experts give the loss of separate ones" {
    recorded mixtral
    edited mixtral .
    check weights fuse_experts model w1 w3 w2
    passes mixtral val-eval --model model docs
    for family in qwen3_moe olmoe; do
        edited $family .
        check weights fuse_experts model gate_proj up_proj down_proj
        passes $family val-eval --model model docs
    done
    jq '.intermediate_size += 1' "$MODELS/olmoe/config.json" >model/config.json
    ends 1 'gate_up_proj is \[5, ?40, ?16\], but config.json makes it' val-eval --model model docs
}

@test "tensor, context and pipeline parallelism together give transformers' loss" {
    needs_mpi
    for family in gemma3_text modernbert qwen3_moe; do
        recorded $family
        passes $family ranks 8 val-eval --mpi --tp-size 2 --cp-size 2 --pp-size 2 --model "$MODELS/$family" docs
    done
}

@test "experts are divided over ranks that have other batches, fewer batches or none" {
    needs_mpi
    experts_on mixtral '2 --ep-size 2,5 --ep-size 5,4 --ep-size 2 --pp-size 2,4 --ep-size 2 --tp-size 2'
    experts_on olmoe '6 --tp-size 2 --etp-size 1 --ep-size 3,4 --cp-size 2 --etp-size 4'
    experts_on olmoe '4 --ep-size 2 --pp-size 2' --reference "$MODELS/qwen3_moe"
    ends 0 'llama model has no experts' ranks 2 val-eval --mpi --ep-size 2 --model "$MODELS/llama" batches
}

@test "a setting of the newer families that is not implemented, or is malformed, is refused by name" {
    while read -r family message filter; do
        edited "$family" "$filter"
        ends 1 "$message" val-eval --model model <<<'[1,2]'
    done <<'END'
phi3 long_factor.*4.numbers .rope_scaling.long_factor += [1]
phi3 short_factor del(.rope_scaling.short_factor)
smollm3 no_rope_layers .no_rope_layers = [1]
granite logits_scaling .logits_scaling = 0
gemma2 use_bidirectional_attention .use_bidirectional_attention = true
gemma2 no.window .sliding_window = null
gemma3_text attn_logit_softcapping .attn_logit_softcapping = 50
gemma3_text each.layer.type .rope_parameters = {rope_theta: 5}
gemma3_text rope_type .rope_scaling = {type: "linear", factor: 2}
gemma3 quantization_config .text_config.quantization_config = {}
gemma3 final_logit_softcapping .text_config.final_logit_softcapping = 30
olmoe clip_qkv .clip_qkv = 8
mixtral num_experts_per_tok .num_experts_per_tok = 5
modernbert local_rope_theta .local_rope_theta = null
roberta relative_key .position_embedding_type = "relative_key"
END
    edited olmo3 '.rope_theta = 300'
    ends 0 'sliding layers ignore "rope_theta"' val-eval --model model <<<'[1,2]'
}

@test "BioNeMo's Llama and InternLM2 give the loss of their twin in transformers" {
    for layout in te_llama internlm2; do
        for twin in llama llama3; do
            convert $twin $layout
            equals_twin "$twin, documents"
        done
    done
}

@test "BioNeMo's ESM-2 gives the loss of its twin, however QKV is fused and the vocabulary padded" {
    for options in {} '{qkv_weight_interleaved: false, padded_vocab_size: null}' \
        '{fuse_qkv_params: false, padded_vocab_size: 40}'; do
        convert esm te_esm ". + $options"
        equals_twin 'esm, thd'
    done
    check weights rename model '^model' esm
    equals_twin 'esm, padded'
    ends 1 'id 33' val-eval --model model <<<'{"input_ids":[[1,33]],"labels":[[1,2]]}'
}

@test "InternLM2's dynamic RoPE is plain RoPE within max_position_embeddings, and refused beyond" {
    convert llama internlm2 \
        'del(.rope_parameters) | .rope_theta = 500 | .rope_scaling = {type: "dynamic", factor: 2}'
    equals_twin 'llama, documents'
    ends 2 'context of 48' val-eval --model model --max-length 49 <<<'[1,2]'
    ends 1 'position' val-eval --model model \
        <<<'{"input_ids":[[1,2,3]],"labels":[[1,2,3]],"position_ids":[[47,48,49]]}'
}

@test "InternLM2 has attention biases unless config.json says otherwise" {
    convert qwen2 internlm2
    equals_twin 'qwen2, documents'
    refused llama internlm2 '.attention_bias = true' 'no tensor layers.0.attention.wqkv.bias'
}

@test "interleaved QKV is sharded over tensor-parallel ranks, also inside a key-value group" {
    needs_mpi
    fused_models_on '3 --tp-size 3,4 --tp-size 2 --cp-size 2' cpu
}

@test "OLMo 2's norm of k counts a key-value head once, though several ranks have it" {
    needs_mpi
    texts 3 >docs
    for heads in 1 2; do
        convert olmo2 first_kv_heads ".num_key_value_heads = $heads"
        val-eval --model model --per-token docs >want
        TOLERANCE=1e-4 on '3 --tp-size 3,5 --tp-size 5' val-eval --model model --per-token docs
    done
}

@test "a setting with which a BioNeMo model differs from its twin is refused by name" {
    refused esm te_esm '.encoder_activation = "swiglu"' 'encoder_activation'
    refused esm te_esm '.attn_mask_type = "causal"' 'attn_mask_type'
    refused esm te_esm '.zero_centered_gamma = true' 'zero_centered_gamma'
    refused esm te_esm '.rope_theta = 500' 'rope_theta'
    refused esm te_esm '.position_embedding_type = "absolute"' 'position_embedding_type'
    refused llama te_llama '.hidden_act = "relu"' 'hidden_act'
    refused llama te_llama '.self_attn_mask_type = "padding"' 'self_attn_mask_type'
    refused llama te_llama '.zero_centered_gamma = true' 'zero_centered_gamma'
    refused llama te_llama '.rope_parameters += {rope_type: "yarn", factor: 4}' 'yarn'
}

@test "FP8 layers, and code other than the family's own, bring a warning" {
    convert llama te_llama '.layer_precision = [null, "fp8"]'
    ends 0 'layer_precision" is not applied' val-eval --model model <<<'[1,2]'
    convert esm te_esm '.auto_map = {AutoModelForMaskedLM: "mine.MyEsm"}'
    ends 0 'auto_map is not run' val-eval --model model <<<'{"input_ids":[[4,32]],"labels":[[-100,5]]}'
}
