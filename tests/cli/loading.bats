#!/usr/bin/env bats
# What val-eval --model takes besides a model's folder: hub names, adapters, training checkpoints.
# The files under data, and their losses, are those of peft, torchtitan and DeepSpeed.

load ../helpers
load ../models
load ../ranks

DATA=$TESTS/data
IDS='[1,5,9,2,7,3,30,11,4,20,8,6]'
export HF_HUB_CACHE=cache

# scores LOSSES OPTION...: val-eval gives IDS the losses in that file, and warns of nothing.
scores() {
    val-eval --per-token "${@:2}" <<<"$IDS" >tokens 2>said || { cat said; return 1; }
    same "$(cat said)" ''
    same "$(jq -s --slurpfile want "$1" '[map(.loss), $want[0]] | transpose | map(.[0] - .[1] | fabs) |
        length == 11 and max < 2e-5' tokens)" true
}

# losses_of MODEL: writes those of a conformance model to the file want.
losses_of() {
    val-eval --per-token --model "$MODELS/$1" <<<"$IDS" | jq -s 'map(.loss)' >want
}

refused() {
    ends 1 "$1" val-eval "${@:2}" <<<"$IDS"
}

# cache NAME REVISION FOLDER: puts the folder in the cache, as huggingface_hub lays it out.
cache() {
    local repo=$HF_HUB_CACHE/models--${1//\//--} commit
    commit=$(sha1sum <<<"$2" | cut -c1-40)
    mkdir -p "$repo/refs" "$repo/snapshots/$commit"
    printf %s "$commit" >"$repo/refs/$2"
    ln -s "$3"/* "$repo/snapshots/$commit/"
}

# adapter NAME FILTER: makes the folder adapter, with that change to its config.
adapter() {
    rm -rf adapter && cp -r "$DATA/adapters/$1" adapter
    jq "$2" "$DATA/adapters/$1/adapter_config.json" >adapter/adapter_config.json
}

@test "a hub name is the snapshot of its revision, unless a folder has that name" {
    cache tiny/lm main "$MODELS/llama"
    cache tiny/lm step30 "$MODELS/gpt2"
    losses_of llama
    scores want --model tiny/lm
    losses_of gpt2
    scores want --model tiny/lm@step30
    scores want --model "tiny/lm@$(cat cache/models--tiny--lm/refs/step30)"
    gives '[.model, .step]' '["tiny/lm@step30",30]' val-eval --model tiny/lm@step30 <<<"$IDS"
    gives '[.source, .step, .tensor]' '["tiny/lm@step30",30,"transformer.wte.weight"]' tev-stat tiny/lm@step30
    mkdir tiny && ln -s "$MODELS/gpt2" tiny/lm
    scores want --model tiny/lm
}

@test "the cache is found by the variables of huggingface_hub, in its order" {
    unset HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HOME XDG_CACHE_HOME
    export HOME=$PWD/home
    # shellcheck disable=SC2016,SC2088
    for place in 'OTHER x home/.cache/huggingface/hub' 'XDG_CACHE_HOME ~/x home/x/huggingface/hub' \
        'HF_HOME ${HOME}/h home/h/hub' 'HUGGINGFACE_HUB_CACHE old old' 'HF_HUB_CACHE $HOME/new home/new'; do
        read -r name value folder <<<"$place"
        export "$name=$value"
        ends 1 'hf download gpt2$' tev-stat gpt2
        HF_HUB_CACHE=$folder cache gpt2 main "$MODELS/gpt2"
        gives .source '"gpt2"' tev-stat gpt2
    done
}

@test "a tokenizer goes by its hub name, but a built-in one comes first" {
    mkdir words
    printf '%s\n' '<unk>' '<cls>' '<eos>' to be >words/vocab.txt
    cache tiny/words main "$PWD/words"
    cache bytes main "$PWD/words"
    gives .input_ids '[4,3]' tok-encode --tokenizer tiny/words --no-special --lines --json <<<'be to'
    gives .input_ids '[98,101]' tok-encode --tokenizer bytes --lines --json <<<be
}

@test "for what the cache lacks, the message has the line that downloads it" {
    refused 'cache cache/? either.*run: hf download tiny/lm$' --model tiny/lm
    refused 'run: hf download tiny/lm --revision v2$' --model tiny/lm@v2
    ends 1 'run: hf download tiny/lm-1.5$' tev-stat tiny/lm-1.5
    ends 2 'run: hf download tiny/lm$' tok-encode --tokenizer tiny/lm <<<a
    ends 1 'model.pt: No such file or directory$' tev-stat model.pt
    mkdir part && cp "$MODELS/llama/config.json" part/
    cache tiny/lm main "$PWD/part"
    refused 'only some of its files, run: hf download tiny/lm$' --model tiny/lm
    ends 1 'only some of its files, run: hf download tiny/lm$' tev-stat tiny/lm
    ends 1 'only some of its files, run: hf download tiny/lm$' tok-encode --tokenizer tiny/lm <<<a
}

@test "adapters give the losses of peft, on the base that they name" {
    cache tiny/llama main "$MODELS/llama"
    cache tiny/gpt2 main "$MODELS/gpt2"
    for name in patterns transposed tied-head; do
        scores "$DATA/adapters/$name/losses.json" --model "$DATA/adapters/$name"
    done
    cache tiny/adapter main "$DATA/adapters/patterns"
    scores "$DATA/adapters/patterns/losses.json" --model tiny/adapter
    adapter patterns '.revision = "v2"'
    refused 'give --base.*hf download tiny/llama --revision v2$' --model adapter
}

@test "--base replaces the adapter's base, whose names may lack their prefix" {
    mkdir model && cp "$MODELS"/gpt2/* model/
    check weights rename model '^transformer\.' ''
    scores "$DATA/adapters/transposed/losses.json" --model "$DATA/adapters/transposed" --base model
    cp "$DATA"/adapters/tied-head/* model/
    ends 0 'the adapter is not applied' val-eval --model model <<<"$IDS"
    scores model/losses.json --model model --base model
    adapter patterns '.base_model_name_or_path = null'
    ends 2 'names no base model' val-eval --model adapter <<<"$IDS"
    ends 2 'has no adapter_config.json' val-eval --model "$MODELS/llama" --base model <<<"$IDS"
    ends 2 'is for --model' val-eval --base model <<<"$IDS"
}

@test "an adapter's settings that are not implemented are refused by name" {
    for setting in use_dora=true lora_bias=true 'peft_type="IA3"' 'init_lora_weights="pissa_niter_4"' \
        'layer_replication=[[0,1]]' 'alora_invocation_tokens=[1]' 'target_parameters=["a"]'; do
        adapter patterns ".$setting"
        refused "\"${setting%=*}\".* is not implemented" --model adapter --base "$MODELS/llama"
    done
    adapter patterns '.use_new = true'
    ends 0 '"use_new" is not known' val-eval --model adapter --base "$MODELS/llama" <<<"$IDS"
    adapter patterns '.rank_pattern = {"(": 1}'
    refused 'not a regular expression' --model adapter --base "$MODELS/llama"
    adapter patterns '.rank_pattern = {}'
    refused 'gives it a rank of 2' --model adapter --base "$MODELS/llama"
}

@test "no tensor of an adapter goes unused" {
    refused 'belongs to no tensor of the gpt2' --model "$DATA/adapters/patterns" --base "$MODELS/gpt2"
    while read -r pattern replacement message; do
        adapter patterns .
        check weights rename_in_adapter adapter "$pattern" "$replacement"
        refused "$message" --model adapter --base "$MODELS/llama"
    done <<'END'
model\.norm\. score. score.weight belongs to no tensor
0.self_attn.q_proj.lora_B 0.self_attn.k_proj.lora_B q_proj.lora_A.weight lacks its other factor
down_proj up_proj do not fit the base model
model\.norm\. model.layers.0.mlp.up_proj. in the base model; is that
END
}

@test "torchtitan's distributed checkpoints give the losses of torchtitan" {
    for family in llama qwen3; do
        run=$DATA/torchtitan/$family
        scores "$run/losses.json" --model "$run/step-10" --config "$run/config.json"
    done
    scores "$run/losses.json" --model "$run/step-10" --config "$run"
    refused 'not a folder with config.json.*--config' --model "$run/step-10"
    cp -r "$run/step-10" . && rm step-10/__1_0.distcp
    refused '__1_0.distcp: No such file' --model step-10 --config "$run"
}

@test "torchtitan's earlier names, with q, k and v apart, give the loss of the twin" {
    losses_of llama3
    for attention in attention attention.qkv_linear; do
        rm -rf model && mkdir model && cp "$MODELS"/llama3/* model/
        check weights torchtitan model $attention
        scores want --model model
    done
    check weights rename model freqs_cis layers.0.attention.wo.lora_a.weight
    refused "lora_a.weight is no tensor of torchtitan's llama" --model model
}

@test "a checkpoint whose order of q and k cannot be told is refused" {
    run=$DATA/torchtitan
    jq '.model_type = "mistral"' "$run/llama/config.json" >config.json
    refused 'order of q and k is known only for llama and qwen3' --model "$run/llama/step-10" --config .
    jq '.model_type = "llama"' "$run/qwen3/config.json" >config.json
    refused "k_norm.weight is no tensor of torchtitan's llama" --model "$run/qwen3/step-10" --config .
    mkdir model && cp "$MODELS"/llama/* model/
    check weights rename model 'self_attn.(.)_proj' 'self_attention.linear_qkv.\1'
    refused "a name of Megatron's" --model model
}

@test "DeepSpeed's partitions, of ZeRO stage 3 or of AutoTP, give the loss of the model that it was given" {
    losses_of llama
    scores want --model "$DATA/deepspeed-models/zero3-llama" --config "$MODELS/llama/config.json"
    losses_of qwen2
    scores want --model "$DATA/deepspeed-models/autotp-qwen2" --config "$MODELS/qwen2"
}

@test "a model is found under a prefix, beside its running average, but not beside a second model" {
    losses_of llama3
    convert llama3 te_llama
    check weights copies model app.ema. app.model.
    scores want --model model/model.safetensors --config model/config.json
    rm model/*.safetensors && cp "$MODELS"/llama3/model* model/
    check weights copies model teacher. student.
    refused 'several models, under student. and teacher.' --model model
    rm model/*.safetensors && cp "$MODELS"/llama/model* model/ && cp "$MODELS/llama/config.json" model/
    check weights copies model value. policy.
    check weights rename model 'value.model.layers' value.blocks
    ends 0 'under policy.; others, such as value.*are not used' val-eval --model model <<<"$IDS"
}

@test "GGUF and raw text are called what they are" {
    mkdir folder && cp "$DATA"/checkpoints/*.gguf folder/
    for model in folder/F16.gguf folder; do
        refused 'GGUF format.*name the Hugging Face model' --model $model
        refused 'GGUF format' --model $model --config "$MODELS/llama"
    done
    for text in 'To be' '{"text":"To be"}' '{"text":"To be","id":3}'; do
        ends 1 'raw text.*tok-encode' val-eval --model "$MODELS/llama" <<<"$text"
    done
}

@test "ranks that share a model each take their part of an adapter or a distributed checkpoint" {
    needs_mpi
    echo "$IDS" >docs
    for flags in "--model $DATA/adapters/patterns --base $MODELS/llama" \
        "--model $DATA/deepspeed-models/zero3-llama --config $MODELS/llama"; do
        read -ra flags <<<"$flags"
        val-eval "${flags[@]}" --per-token docs >want
        TOLERANCE=1e-5 on '4 --tp-size 2 --pp-size 2' val-eval "${flags[@]}" --per-token docs
    done
}
