#!/usr/bin/env bats
# loss_weights, through every tool. A weight here is a formula of its token's id, so a weight in the
# wrong cell shows.
# shellcheck disable=SC2016 # the variables are jq's

load ../helpers
load ../ranks

MODELS=$TESTS/conformance/cases/models

# weighted N: documents in which an id below 60 weighs (id + 1) / 64. Every third one has higher ids
# and no weights.
weighted() {
    documents "$1" | jq -c 'if input_line_number % 3 == 0 then .input_ids |= map(. % 4 + 60)
        else .input_ids |= map(. % 60) | .loss_weights = (.input_ids | map((. + 1) / 64)) end'
}

# aligned COMMAND...: in its batches, each label has its weight.
aligned() {
    echo "$*"
    "$@" --json --quiet >aligned.jsonl || return
    jq -se '[.[] | ((.shift_labels // .labels) | flatten) as $labels
            | ((.loss_weights // [$labels[] | 1]) | flatten) as $weights
            | range($labels | length) | select($labels[.] != -100)
            | $weights[.] == if $labels[.] < 60 then ($labels[.] + 1) / 64 else 1 end]
        | length > 20 and all' aligned.jsonl >/dev/null
}

@test "weights are read unasked, as F32, and are 0 in padding" {
    printf '%s\n' '{"input_ids":[5,6,7],"loss_weights":[3,-1,2]}' '[8,9]' >in
    gives .loss_weights '[3,-1,2] null' tensor-cat --json in
    gives .loss_weights '[[3,-1,2],[1,1,0]]' pack-collate --batch-size 2 --layout padded --json in
    gives .loss_weights '[[-1,2,0,0,1,0,0,0]]' \
        pack-collate --max-tokens 8 --pad-sequences-to 4 --shift-labels --json in
    pack-collate --max-tokens 8 in >packed
    grep -aq '"loss_weights":{"dtype":"F32"' packed
    head -n 1 in >one
    pack-collate --max-tokens 8 --shift-labels one >want
    prints want pack-collate --max-tokens 8 --shift-labels --keep loss_weights one
}

@test "weights must be finite, and one for each token" {
    ends 1 'line 1.*loss_weights\[1\] is 1e\+39, but must be a finite' \
        tensor-cat <<<'{"input_ids":[5,6],"loss_weights":[1,1e39]}'
    ends 1 'loss_weights has 1 values for 2 tokens' tensor-cat <<<'{"input_ids":[5,6],"loss_weights":[1]}'
}

@test "a key loss_weights that is no flat list is ignored, with a warning" {
    printf '{"input_ids":[5,6],"loss_weights":%s}\n' 2 '{"a":1}' '"high"' '[[1,2]]' >in
    ends 0 '"loss_weights" is ignored' tensor-cat in
    gives keys "$(printf '["input_ids"] %.0s' 1 2 3)"'["input_ids"]' tensor-cat --json in
}

@test "24 kept fields fit beside the known ones" {
    jq -nc '{input_ids: [5], loss_weights: [0.5]} + ([range(24) | {"f\(.)": [.]}] | add)' >in
    gives '[.loss_weights, .f23]' '[[0.5],[23]]' tensor-cat --json --keep "$(seq -s, -f f%g 0 23)" in
}

@test "weights follow the labels in every layout and strategy" {
    weighted 20 >in
    local shift how
    for shift in '' --shift-labels; do
        for how in '' '--strategy fill' '--strategy best-fit' '--layout padded' '--layout fixed' \
            '--pad-sequences-to 8' '--overlong truncate' '--overlong crop' '--stride 9' \
            '--dp-size 7 --dp-rank 6'; do
            # shellcheck disable=SC2086
            aligned pack-collate --max-tokens 96 --max-length 32 $how $shift in
        done
    done
    aligned pack-collate --max-tokens 96 --objective mlm --mask-id 64 --vocab-size 65 in
    aligned pack-collate --batch-size 2 --max-length 7 --layout fixed --shift-labels --label-next-row in
}

@test "a batch without weights gains them for the next row's label" {
    gives '[.shift_labels, .loss_weights]' '[[[6,7]],[[1,0.5]]] [[[8,-100]],[[2,0]]]' pack-collate --json \
        --batch-size 1 --max-length 2 --layout fixed --shift-labels --label-next-row \
        < <(printf '%s\n' '[5,6]' '{"input_ids":[7,8],"loss_weights":[0.5,2]}')
}

@test "weights follow the labels through warm-up, shards and merging" {
    weighted 12 >in
    local how mode
    for how in '' --shift-labels '--layout padded'; do
        # shellcheck disable=SC2086
        pack-collate --max-tokens 256 --max-length 64 $how in -o batches
        aligned seqlen-sched --min-length 8 --max-length 64 batches
        for mode in zigzag striped contiguous; do
            aligned cp-shard --cp-size 3 --mode $mode batches
            cp-shard --quiet --cp-size 3 --mode $mode batches >shards
            aligned cp-shard --cp-size 3 --merge shards
        done
    done
    pack-collate --max-tokens 4 --shift-labels <<<'{"input_ids":[1,2,3,4],"loss_weights":[1,2,3,4]}' >packed
    gives .loss_weights '[[2,0,4,0]]' seqlen-sched --json --min-length 2 packed
}

@test "documents without weights weigh 1 in a mix, a blend, and on a rank that seeks" {
    weighted 150 >in
    jq -c 'select(.loss_weights)' in | tensor-cat -o with.tps
    jq -c 'select(.loss_weights | not)' in | tensor-cat -o without.tps
    ends 0 $'without loss_weights get ones for it\n' doc-mix with.tps without.tps -o mixed.tps
    aligned pack-collate --max-tokens 512 mixed.tps
    aligned pack-collate --max-tokens 64 --dp-size 8 --dp-rank 3 --overlong truncate --shift-labels with.tps
    echo '{"sources":{"a":{"files":["with.tps"]},"b":{"files":["without.tps"]}}}' >blend.json
    aligned pack-collate --blend blend.json --batch-size 1 --max-length 16 --layout fixed \
        --shift-labels --label-next-row --dp-size 8 --dp-rank 1
    jq -se 'all(.loss_weights)' aligned.jsonl
    doc-mix --blend blend.json >blended
    aligned pack-collate --max-tokens 512 blended
}

@test "meta.splittable lets labelled documents be split, unless they are mixed with prompts" {
    documents 150 | jq -c '.loss_mask = (.input_ids | map(. % 2))' >prompts
    jq -c '.meta.splittable = true' prompts | tensor-cat -o free.tps
    documents 150 | tensor-cat -o plain.tps
    echo '{"sources":{"a":{"files":["free.tps"]},"b":{"files":["plain.tps"]}}}' >blend.json
    doc-mix --quiet free.tps plain.tps -o mixed.tps
    doc-mix --quiet --blend blend.json -o blended.tps
    local pack=(pack-collate --max-tokens 32 --strategy fill --max-length 32) input
    for input in free.tps '--dp-size 8 --dp-rank 1 free.tps' mixed.tps blended.tps '--blend blend.json'; do
        # shellcheck disable=SC2086
        "${pack[@]}" $input -o out 2>said
        grep -q split said
        ends 1 '^$' grep prompt said
    done
    ends 1 'part its labels from their prompt' "${pack[@]}" prompts
    doc-mix --quiet free.tps prompts -o mixed.tps
    ends 1 'part its labels from their prompt' "${pack[@]}" mixed.tps
    cat free.tps <(tensor-cat prompts) | tensor-cat -o free.tps
    ends 1 'part its labels from their prompt' "${pack[@]}" --blend blend.json
    doc-mix --quiet --blend blend.json -o blended.tps
    ends 1 'part its labels from their prompt' "${pack[@]}" blended.tps
}

@test "val-eval weighs given logits, and adds up reports with and without weights" {
    local logits='"logits":[[[0,0],[0,1.0986123],[0,0]]]' round='(.weighted_loss * 1e4 | round), .weight_sum'
    # (ln 2 + 3 ln 4) / 4
    echo "{$logits"',"labels":[[-100,1,0]],"loss_weights":[[9,1,3]],"meta":{"objective":"causal"}}' >in
    gives "$round" '12130 4' val-eval in
    gives "$round" '12130 4' val-eval <<<"{$logits"',"shift_labels":[[1,0,-100]],"loss_weights":[[1,3,9]]}'
    echo "{$logits"',"shift_labels":[[1,-100,-100]]}' >plain
    gives 'has("weighted_loss")' false val-eval plain
    val-eval --input d=in >reports
    val-eval --input d=plain >>reports
    gives "$round" '11090 5' val-eval --merge reports
    gives .weighted_loss null val-eval <<<"{$logits"',"shift_labels":[[1,0,0]],"loss_weights":[[0,0,0]]}'
    ends 0 'negative' val-eval <<<"{$logits"',"shift_labels":[[1,0,0]],"loss_weights":[[2,-1,0]]}'
    ends 0 'nor applied' val-eval <<<"{$logits"',"shift_labels":[[1,0,0]],"loss_weights":[2]}'
    ends 1 'not finite' val-eval <<<"{$logits"',"shift_labels":[[1,0,0]],"loss_weights":[[1e39,1,1]]}'
}

@test "a model's weighted_loss is the weighted mean of its tokens' losses" {
    weighted 9 >docs
    pack-collate --quiet --max-tokens 64 --max-length 32 docs >batches
    local job input
    for input in docs '--max-length 16 --stride 5 docs' '--protocol lm-eval docs' batches; do
        # shellcheck disable=SC2206
        job=(val-eval --device cpu --model "$MODELS/llama" $input)
        "${job[@]}" --per-token | jq -cs 'map(.w = if .token < 60 then (.token + 1) / 64 else 1 end)
            | {weighted_loss: ((map(.w * .loss) | add) / (map(.w) | add))}' >want
        "${job[@]}" | jq -c '{weighted_loss}' >got
        alike want got
    done
    gives 'has("weighted_loss")' 'false true false' val-eval --model "$MODELS/llama" --per-document < <(sed -n '3,4p;6p' docs)
}

@test "weighted_loss is the same on several ranks" {
    needs_mpi
    weighted 120 >docs
    val-eval --model "$MODELS/llama" docs >want
    on '2,4 --cp-size 2 --pp-size 2' val-eval --model "$MODELS/llama" docs
}
