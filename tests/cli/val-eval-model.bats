#!/usr/bin/env bats
# val-eval --model. The losses that transformers gives are in conformance/cases/models.jsonl; these
# tests carry them over to other ways of asking.

load ../helpers

MODELS=$TESTS/conformance/cases/models

# known NAME: writes that case's documents to docs, and its tokens and loss to want.
known() {
    jq -c --arg name "$1" 'select(.name == $name)' "$MODELS.jsonl" >case.json
    jq -c '.stdin[]' case.json >docs
    jq -c '.expect[0]' case.json >want
}

# agrees FILTER COMMAND...: FILTER makes the tokens and loss in want of the list of its reports.
agrees() {
    "${@:2}" >reports
    jq -se --slurpfile want want "$1"' | debug
        | .tokens == $want[0].tokens and (.loss - $want[0].loss | fabs) < 2e-5' reports
}

# variant MODEL FILTER: makes the folder model, with that change to config.json.
variant() {
    rm -rf model && mkdir model
    ln -s "$MODELS/$1"/model* model/
    jq "$2" "$MODELS/$1/config.json" >model/config.json
}

@test "threads, micro-batches and batching do not change the loss" {
    for model in gpt2 llama3 olmo2; do
        known "$model, documents"
        agrees '.[0]' val-eval --model "$MODELS/$model" --threads 1 --micro-batch-tokens 1 docs
        agrees '.[0]' val-eval --model "$MODELS/$model" --threads 5 --micro-batch-tokens 17 docs
        for flags in '--shift-labels --pad-to-multiple-of 64 --no-position-ids' '--strategy best-fit --dtype int32'; do
            # shellcheck disable=SC2086
            agrees '.[0]' val-eval --model "$MODELS/$model" <(pack-collate --max-tokens 64 $flags docs)
        done
    done
}

@test "a fixed row is scored as the one sequence that it is" {
    known 'llama, long document, stride 48'
    agrees '.[0]' val-eval --model "$MODELS/llama" <(pack-collate --layout fixed --max-length 48 --batch-size 2 docs)
}

@test "left padding is not seen" {
    known 'gpt2, documents'
    jq -sc 'map(.input_ids) | (map(length) | max) as $width
        | def padded(f; $pad): map([range($width - length) | $pad] + map(f));
        {input_ids: padded(.; 5), labels: padded(.; -100), attention_mask: padded(1; 0)}' docs >padded
    agrees '.[0]' val-eval --model "$MODELS/gpt2" padded
}

@test "shards are refused, and score once merged; repeated batches do not count" {
    known 'qwen3, documents'
    pack-collate --max-tokens 96 --pad-sequences-to 4 --batches-per-step 7 docs | cp-shard --cp-size 2 >shards
    ends 1 'frame 0: .*cp-shard --merge' val-eval --model "$MODELS/qwen3" shards
    agrees '.[0]' val-eval --model "$MODELS/qwen3" <(cp-shard --merge --cp-size 2 shards)
}

@test "the reports of documents and of tokens add up to the dataset's" {
    known 'gpt2, long document, stride 20'
    local run=(val-eval --model "$MODELS/gpt2" --stride 20)
    agrees '{tokens: length, loss: (map(.loss) | add / length)}' "${run[@]}" --per-token docs
    same "$(jq -c '[.doc_id, .position, .token]' reports)" \
        "$(jq -sc 'to_entries[] | .key as $d | .value.input_ids | to_entries[1:][] | [$d, .key, .value]' docs)"
    "${run[@]}" --per-document docs >each
    gives '[.doc_id, .tokens]' "$(jq -sc 'to_entries[] | [.key, (.value.input_ids | length - 1)]' docs | paste -sd ' ')" cat each
    agrees '.[0]' val-eval --merge each
    prints each val-eval --merge --per-document each
}

@test "doc_id follows a document through packing" {
    printf '{"doc_id":%s,"input_ids":%s}\n' 70 '[3,4,5]' 8 '[9]' 31 '[1,2,3,4,5,6]' >docs
    local run=(val-eval --model "$MODELS/llama" --per-document) fields='[.doc_id, .tokens]'
    gives "$fields" '[70,2] [8,0] [31,5]' "${run[@]}" docs
    gives "$fields" '[70,2] [8,0] [31,4]' "${run[@]}" <(pack-collate --max-tokens 4 --pad-to-multiple-of 4 --doc-ids docs)
    ends 0 'pack-collate --doc-ids' "${run[@]}" <(pack-collate --max-tokens 16 docs)
    ends 1 'thd or padded' "${run[@]}" <(pack-collate --layout fixed --max-length 8 --batch-size 2 --doc-ids docs)
}

@test "lm-eval's windows score every token once, the last with a full context" {
    local run=(val-eval --model "$MODELS/llama" --per-token)
    "${run[@]}" --protocol lm-eval --max-length 3 <<<'[11,12,13,14,15,16,17]' >rolling
    gives .position '1 2 3 4 5 6 7' cat rolling
    printf '%s\n' '[0,11,12,13]' '[13,14,15,16]' '{"input_ids":[14,15,16,17],"loss_mask":[0,0,0,1]}' >windows
    local fields='[.token, (.loss * 1e3 | round)]'
    gives "$fields" "$(jq -c "$fields" rolling | paste -sd ' ')" "${run[@]}" windows
    gives '.offset -= 1' "$(jq -c . rolling | paste -sd ' ')" \
        "${run[@]}" --protocol lm-eval --max-length 3 <<<'[0,11,12,13,14,15,16,17]'
}

@test "the model starts before all windows of a long document are in memory" {
    # The last label is an error, which would come first if all were read ahead.
    jq -nc '[range(30000) | . % 60] + [66]' >docs
    gives .position 1 head -1 <(val-eval --model "$MODELS/llama" --per-token --stride 1 --vocab-size 60 docs)
}

@test "a batch is the successive windows of one dataset that fit in 4096 tokens" {
    local run=(val-eval --model "$MODELS/llama")
    jq -nc 'range(128) | [range(32)]' >full
    jq -nc '(range(128) | [range(32)]), [1, 2]' >over
    echo '[1,2]' >short
    gives .batches '1 2' "${run[@]}" full over
    gives .batches 1 "${run[@]}" --input a=short --input a=short
    gives .batches '2 1' "${run[@]}" --input a=short --input b=short --input a=short
}

@test "the lines of documents and of batches come in input order" {
    echo '[1,2]' >docs
    echo '{"input_ids":[[1,2]],"labels":[[1,2]],"doc_ids":[0]}' >packed
    for grain in --per-token --per-document; do
        gives .dataset '"docs" "packed"' val-eval --model "$MODELS/llama" $grain docs packed
    done
}

@test "bits_per_byte needs all of the text to be scored" {
    local run=(val-eval --model "$MODELS/llama" --max-length 4)
    local bits='if .bits_per_byte then .loss_sum / (2 | log) / .bits_per_byte | round else null end'
    echo '{"input_ids":[0,5,6,7,8,9],"bytes":40}' >opened
    echo '{"input_ids":[4,5,6,7,8,9],"bytes":40}' >bare
    gives "$bits" 40 "${run[@]}" opened
    gives "$bits" null "${run[@]}" --stride 4 opened
    gives "$bits" null "${run[@]}" bare
    gives "$bits" 40 "${run[@]}" --protocol lm-eval bare
    gives "$bits" '40 null' "${run[@]}" --per-document --input both=opened --input both=bare
}

@test "several datasets, an empty one among them, and the step in the path" {
    known 'llama, documents'
    ln -s "$MODELS/llama" checkpoint-70
    touch none.jsonl
    ends 0 '"none" has nothing to score' val-eval --model checkpoint-70 --input a=docs none.jsonl --input b=docs -o out
    gives '[.dataset, .step, .model, .max_length, .stride, .tokens]' \
        '["a",70,"checkpoint-70",48,47,153] ["none",70,"checkpoint-70",null,null,0] ["b",70,"checkpoint-70",48,47,153]' cat out
    agrees '.[2]' cat out
}

@test "input that the model cannot take is named, with what to do" {
    local run=(val-eval --model "$MODELS/llama")
    ends 1 'stdin: line 2: .*id 5000 .*tokenizer' "${run[@]}" < <(printf '[1,2]\n[3,5000]\n')
    ends 1 'line 1: .*id -1' "${run[@]}" <<<'{"input_ids":[[-1,2]],"labels":[[1,2]]}'
    ends 1 'line 1: .*label 5000' "${run[@]}" <<<'{"input_ids":[[1,2]],"labels":[[1,5000]]}'
    ends 1 'line 1: .*no shift_labels or labels' "${run[@]}" <<<'{"input_ids":[[1,2]]}'
    ends 1 'line 1: .*padding but has a label' "${run[@]}" <<<'{"input_ids":[[1,0,0]],"labels":[[1,0,0]],"attention_mask":[[1,0,0]]}'
    ends 1 '49 tokens.*context of 48.*--max-length' "${run[@]}" <(jq -nc '[range(49)]' | pack-collate --batch-size 1)
    ends 1 'objective is mlm' "${run[@]}" <<<'{"input_ids":[[1]],"labels":[[1]],"meta":{"objective":"mlm"}}'
    ends 1 'objective is mlm' "${run[@]}" <<<'{"input_ids":[[1]],"shift_labels":[[1]],"meta":{"objective":"mlm"}}'
    ends 1 'pack-collate --objective mlm' val-eval --model "$MODELS/esm" <<<'[1,2]'
    ends 1 'pack-collate --objective mlm' val-eval --model "$MODELS/bert" <(pack-collate --batch-size 1 <<<'[1,2]')
    ends 1 'position_ids' val-eval --model "$MODELS/gpt2" <<<'{"input_ids":[[1,2]],"labels":[[1,2]],"position_ids":[[48,49]]}'
    ends 1 'token type 9' val-eval --model "$MODELS/bert" <<<'{"input_ids":[[1]],"labels":[[1]],"token_type_ids":[[9]]}'
    ends 1 'line 2: the label 9 for position 5 .*of 8' "${run[@]}" --vocab-size 8 --max-length 3 <<<$'[1,2]\n[1,2,3,4,5,9]'
    ends 1 'line 1: the label 9 for position 2 ' "${run[@]}" --vocab-size 8 --protocol lm-eval <<<'[3,4,9]'
    ends 1 'line 1: token_type_ids' val-eval --model "$MODELS/gpt2" <<<'{"input_ids":[1,2],"token_type_ids":[0,1]}'
    ends 1 'tok-encode' "${run[@]}" <<<'{"text":"hello"}'
}

@test "flags that cannot work are usage errors" {
    for flags in '--max-length 49' '--max-length 1' '--stride 49' '--protocol lm-eval --stride 3' \
        '--objective mlm' '--tp-size 2' --merge '--per-token --per-document' '--vocab-size 5000'; do
        # shellcheck disable=SC2086
        ends 2 "${flags%% *}" val-eval --model "$MODELS/llama" $flags <<<'[1,2]'
    done
    ends 2 '--stride is for --model' val-eval --stride 3 </dev/null
}

@test "a checkpoint that is not whole, or not implemented, is refused by name" {
    refused() {
        variant "$1" "$2"
        ends 1 "$3" val-eval --model model <<<'[1,2]'
    }
    refused llama '.model_type = "mamba"' 'mamba.*without --model'
    refused llama '.num_hidden_layers += 1' 'no tensor layers\.[0-9]\.'
    refused llama '.intermediate_size += 1' 'gate_proj.weight is \[.*config.json makes it'
    refused llama '.rope_scaling = {type: "dynamic", factor: 2}' 'dynamic'
    refused llama '.hidden_act = "mish"' 'mish'
    refused gpt2 '.scale_attn_weights = "no"' '"scale_attn_weights" is'
    refused llama '.rms_norm_eps = null' 'rms_norm_eps'
    refused llama '.quantization_config = {bits: 4}' 'quantization_config'
    refused bert '.position_embedding_type = "relative_key"' 'relative_key'
    refused bert '.is_decoder = true' 'is_decoder'
    variant llama .
    rm model/model-00002*
    ends 1 'model-00002-of-00002.safetensors' val-eval --model model <<<'[1,2]'
    ends 1 'org/name: .*folder' val-eval --model org/name <<<'[1,2]'
}

@test "keys of other families in config.json are passed over, as in transformers" {
    known 'llama, documents'
    variant llama 'del(.rms_norm_eps) | .layer_norm_eps = 0.1'
    agrees '.[0]' val-eval --model model docs
    known 'gpt2, documents'
    variant gpt2 'del(.activation_function) | .hidden_act = "relu" | .intermediate_size = 7'
    agrees '.[0]' val-eval --model model docs
    variant gpt2 '.num_attention_heads = .n_head | .n_head = 2' # but this is an alias, and wins
    agrees '.[0]' val-eval --model model docs
}

@test "config.json cannot set a switch that its family lacks" {
    local switches='{_scale: false, _parallel: true, _qkv_bias: true, _embedding_norm: true,
        _scale_by_layer: true, _token_dropout: true, _positions_after_pad: true, _decoder: true}'
    for model in llama gpt2 qwen2; do
        known "$model, documents"
        variant $model ". + $switches"
        agrees '.[0]' val-eval --model model docs
    done
    variant qwen2 '.scale_attn_weights = false | .use_parallel_residual = true | .token_dropout = true'
    agrees '.[0]' val-eval --model model docs
    variant llama '._partial_rotary = true | .partial_rotary_factor = 0.5'
    ends 1 'partial_rotary_factor.*not implemented for llama' val-eval --model model docs
}

@test "the wrappers of torch.compile, activation checkpointing, FSDP and DDP may stand anywhere in a name" {
    while read -r model pattern replacement; do
        known "$model, documents"
        variant "$model" .
        check weights rename model "$pattern" "$replacement"
        agrees '.[0]' val-eval --model model docs
        ends 0 '^$' val-eval --model model docs
    done <<'END'
llama (layers\.\d+\.) \1_orig_mod.
llama (layers\.\d+\.) \1_fsdp_wrapped_module._checkpoint_wrapped_module._orig_mod.
qwen3 (self_attn|mlp)\. \1._checkpoint_wrapped_module.
gpt2 \.(weight|bias)$ ._orig_mod.\1
gpt_neox ^ module.module._orig_mod.
olmo2 ^ _forward_module.
END
}

@test "ESM's stored rotary frequencies win over rope_theta, under each of their names" {
    known 'esm, thd'
    pack-collate --batch-size 3 --objective mlm --mask-id 32 --vocab-size 33 --special-ids 0,1,2,3,32 \
        --pad-id 1 --mlm-probability 0.3 --rng torch --seed 5 docs >batches
    for name in rotary_emb rotary_embeddings encoder.layer.0.attention.self.rotary_embeddings; do
        variant esm '.rope_theta = 3'
        check weights rename model '.*inv_freq' "esm.$name.inv_freq"
        agrees '.[0]' val-eval --model model batches
    done
}

@test "config.json reads alike with a byte-order mark, CRLF and another key order" {
    known 'llama3, documents'
    variant llama3 'to_entries | reverse | from_entries'
    sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' model/config.json
    agrees '.[0]' val-eval --model model docs
}

@test "warns of weights, adapters and tokenizers that do not belong" {
    variant qwen3 '.model_type = "llama"'
    ends 0 'does not use: .*k_norm' val-eval --model model <<<'[1,2]'
    variant llama .
    touch model/adapter_config.json
    ends 0 '^val-eval: model: the adapter is not applied[^:]*$' val-eval --model model <<<'[1,2]'
    ends 0 '"shift_labels" is ignored' val-eval --model "$MODELS/llama" <<<'{"input_ids":[1,2],"shift_labels":[2,-100]}'
    for family in "$MODELS"/*/; do
        ends 0 '^$' val-eval --model "$family" <<<'{"input_ids":[[4,5]],"labels":[[4,5]]}'
    done
}

@test "lm-eval's windows open with the tokenizer's token, where the folder names one" {
    variant llama .
    echo '{"bos_token":null,"eos_token":"c"}' >model/tokenizer_config.json
    echo '{"model":{"type":"WordLevel","vocab":{"a":0,"b":1,"x":2,"c":3},"unk_token":"a"}}' >model/tokenizer.json
    val-eval --model model --per-token <<<'[3,7,8]' >want
    gives '.offset += 1' "$(jq -c . want | paste -sd ' ')" val-eval --model model --per-token --protocol lm-eval <<<'[7,8]'
}

@test "--merge takes a path with its slash, but not another --vocab-size" {
    val-eval --model "$MODELS/llama" <<<'[1,2]' >plain
    gives .tokens 2 val-eval --merge plain <(val-eval --model "$MODELS/llama/" <<<'[1,2]')
    ends 1 'vocab_size differs' val-eval --merge plain <(val-eval --model "$MODELS/llama" --vocab-size 9 <<<'[1,2]')
}

@test "at a vector level, the number of threads changes no bit of a token's loss" {
    grep -qwE 'avx2|asimd' /proc/cpuinfo || skip 'this CPU has no vector level'
    jq -nc 'range(40) as $d | [range(9 + $d) | (. * . + $d) % 23]' >docs
    TRAINPIPE_ISA='' val-eval --device cpu --per-token --threads 1 --model "$MODELS/llama" docs >one
    TRAINPIPE_ISA='' val-eval --device cpu --per-token --threads 7 --model "$MODELS/llama" docs >seven
    test -s one
    cmp one seven
}

@test "oneDNN's settings neither round float32 nor put its log into the report" {
    TRAINPIPE_ISA=scalar ONEDNN_VERBOSE=1 ONEDNN_DEFAULT_FPMATH_MODE=BF16 val-eval --device cpu --model "$MODELS/llama" <<<'[1,2]' >got 2>log
    gives .tokens 1 cat got
    grep -q ',matmul,' log
    if grep ',matmul,.*fpmath' log; then false; fi
}

@test "OMP_PROC_BIND does not tie the threads to one core" {
    (($(env -u OMP_NUM_THREADS nproc) > 1)) || skip "there is one CPU"
    mkfifo feed
    OMP_PROC_BIND=true val-eval --model "$MODELS/llama" feed >got 3>&- &
    exec {feed}>feed # returns once the tool reads
    local allowed
    allowed=$(grep Cpus_allowed: /proc/$!/status)
    echo '[1,2]' >&$feed
    exec {feed}>&-
    wait $!
    same "$allowed" "$(grep Cpus_allowed: /proc/self/status)"
}
