# For the .bats files that derive models from the conformance models, by reference/check_weights.py.

MODELS=$TESTS/conformance/cases/models

# convert TWIN LAYOUT [FILTER]: makes the folder model, after that change to the twin's config.json.
convert() {
    rm -rf model && mkdir model
    ln -s "$MODELS/$1"/model* model/
    jq "${3:-.}" "$MODELS/$1/config.json" >model/config.json
    check weights "$2" model
}

# recorded FAMILY: writes the input of its case in families.jsonl to the file docs.
recorded() {
    jq -c --arg name "$1" 'select(.name == $name) | .stdin[]' "$MODELS/../families.jsonl" >docs
}

# passes FAMILY COMMAND...: on that input, it gives the report that transformers gave.
passes() {
    jq -c --arg name "$1" 'select(.name == $name) | .expect[]' "$MODELS/../families.jsonl" >want
    "${@:2}" >report || return
    jq -c --slurpfile want want 'with_entries(select(.key | in($want[0])))' report |
        jq -cS . >got
    jq -cS . want >sorted
    alike sorted got
}

# experts_on FAMILY LAYOUTS OPTION...: each parallel layout reports as one process on the CPU does.
# The batches differ in size, so ranks differ in their numbers of micro-batches. Needs ranks.bash.
experts_on() {
    texts 7 | jq -c '.input_ids |= .[:48]' | pack-collate --batch-size 3 >batches
    local job=(val-eval --model "$MODELS/$1" "${@:3}" --input a=batches --input b=batches)
    "${job[@]}" --device cpu >want
    on "$2" "${job[@]}" --micro-batch-tokens 50
}

# fused_models_on LAYOUTS DEVICE: under each parallel layout, the models with interleaved QKV give
# every token the loss that their twin gives it in one process on the CPU. Needs ranks.bash.
fused_models_on() {
    local pair input
    texts 3 >docs
    jq -c '{input_ids: (.input_ids[:40] | map(. % 32))}' docs |
        pack-collate --batch-size 3 --objective mlm --mask-id 32 --vocab-size 33 --pad-id 1 --mlm-probability 0.4 >masked
    for pair in llama3:te_llama qwen2:internlm2 esm:te_esm; do
        [[ $pair == esm:* ]] && input=masked || input=docs
        convert "${pair%:*}" "${pair#*:}"
        val-eval --device cpu --model "$MODELS/${pair%:*}" --per-token $input >want
        TOLERANCE=1e-4 on "$1" val-eval --device "$2" --model model --per-token $input
    done
}

# branching N: documents that begin alike in many ways. Some are equal, some are the start of others,
# and the loss masks differ within what they share.
branching() {
    jq -nc --argjson n "$1" 'range($n) as $d | [range(8 + $d * 7 % 39) as $t
        | ($t * 5 + if $t < 6 + $d % 3 * 9 then $d % 2 elif $t < 30 then $d % 4 else $d % 7 end) % 67]
        | {input_ids: ., loss_mask: [range(length) | . > $d % 5 * 2]}'
}

# alone DOCUMENTS ARGUMENT...: the tokens' lines from a run for each document, which shares nothing.
alone() {
    local line
    while read -r line; do
        val-eval --device cpu --per-token "${@:2}" <<<"$line"
    done <"$1" | jq -c '{loss, predicted, token, position}'
}

# trees_on LAYOUTS DEVICE: a prefix tree gives each token the loss that it has alone, also against a
# reference. Needs ranks.bash.
trees_on() {
    local job=(--model "$MODELS/mistral" --per-token --micro-batch-tokens 60 docs)
    branching 14 >docs
    alone docs --model "$MODELS/mistral" >want
    val-eval --device "$2" "${job[@]}" | jq -c '{loss, predicted, token, position}' >got
    TOLERANCE=1e-4 alike want got
    val-eval --device cpu "${job[@]}" --reference "$MODELS/gpt2" >want
    TOLERANCE=1e-4 on "$1" val-eval --device "$2" "${job[@]}" --reference "$MODELS/gpt2"
}

# few_scored_on FAMILY LAYOUTS DEVICE: a token's loss is the same whether few tokens are scored, so that
# the last layer drops rows, or all are. Needs ranks.bash.
few_scored_on() {
    local job=(val-eval --model "$MODELS/$1" --per-token)
    jq -nc 'range(4) as $d | [range(40) | (. * . + $d * 5) % 29 + 3] | {input_ids: [.], labels: [.]}' >all
    jq -c 'input_line_number as $d | .labels[0] |= [to_entries[]
        | if [.key == 7, .key % 6 == 1, .key > 30, .key % 20 > 11][$d - 1] then .value else -100 end]' all >few
    "${job[@]}" --device cpu --input x=all |
        jq -c 'select([.offset == 7, .offset % 6 == 1, .offset > 30, .offset % 20 > 11][.doc_id])' >want
    job+=(--device "$3" --micro-batch-tokens 16 --input x=few)
    "${job[@]}" >got
    TOLERANCE=1e-4 alike want got
    [[ -z $2 ]] || TOLERANCE=1e-4 on "$2" "${job[@]}"
}
