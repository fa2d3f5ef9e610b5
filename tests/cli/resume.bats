#!/usr/bin/env bats
# Resume marks, and the steps that pack-collate makes for its ranks.

load ../helpers

# mark STEP ARGUMENT...: prints the mark of that step, for one batch a step.
mark() {
    pack-collate --json "${@:2}" | jq -sre ".[$1 - 1].meta.resume"
}

@test "a blend resumes at any size of step, and loses and repeats no batch" {
    check blend resumes blend
}

@test "a file resumes at any size of step, and loses and repeats no batch" {
    check blend resumes file
}

@test "a blend may be made longer and given a phase, in mid-run or after its end" {
    for strategy in greedy fill best-fit; do
        mkdir $strategy
        (cd $strategy && check blend changes $strategy)
    done
}

@test "a new phase or end that would replace the document that a mark lies in is refused" {
    jq -nc 'range(20) | [range(100)]' | tensor-cat -o a.tps
    jq -n '{sources: {a: {files: "a.tps"}, b: {files: "a.tps", weight: 0}}}' >old.json
    set -- --quiet --strategy fill --max-tokens 250 --blend
    mark=$(mark 1 "$@" old.json)
    for tokens in 150 200 201; do
        jq ".phases = [{from_tokens: $tokens, weights: {b: 1}}]" old.json >phase-$tokens.json
        jq ".tokens = $tokens" old.json >end-$tokens.json
    done
    for tokens in 150 200; do
        ends 1 'by a new phase' pack-collate --resume "$mark" "$@" phase-$tokens.json
        ends 1 'now ends before the mark' pack-collate --resume "$mark" "$@" end-$tokens.json
    done
    ends 0 '^$' pack-collate --resume "$mark" "$@" phase-201.json
    gives .cu_seq_lens_q '[0,50]' pack-collate --resume "$mark" --json "$@" end-201.json
}

@test "a mark from other options or other data is refused" {
    documents 300 >docs
    mark=$(mark 20 --max-tokens 200 docs)
    ends 0 '^$' pack-collate --resume "$mark" --max-tokens 200 --seed 1 --doc-ids --dtype int32 docs
    ends 1 'options that give other batches' pack-collate --resume "$mark" --max-tokens 201 docs
    ends 1 'options that give other' pack-collate --resume "$mark" --max-tokens 200 --balance steps docs
    for change in 30d '8s/\[/[1,/' '4s/\[[0-9]*/[999/'; do
        sed "$change" docs >other
        ends 1 'from other data' pack-collate --resume "$mark" --max-tokens 200 other -o out
    done
    head -n 20 docs >short
    ends 1 'ends before the mark' pack-collate --resume "$mark" --max-tokens 200 short
    for damaged in "${mark%?}" "${mark/20/21}" 20; do
        ends 1 'no mark, or it is damaged' pack-collate --resume "$damaged" --max-tokens 200 docs
    done
}

@test "a file that has changed since the mark is named, and one that was converted is accepted" {
    mkdir web
    for n in 1 2 3 4; do documents $((n * 100)) | tensor-cat -o web/$n.tps; done
    echo '{"sources": {"web": {"files": ["web"]}}}' >blend.json
    set -- --blend blend.json --max-tokens 200
    mark=$(mark 9 "$@")
    pack-collate --resume "$mark" "$@" >want
    tensor-cat web/2.tps --to megatron -o web/2 && rm web/2.tps
    prints want pack-collate --resume "$mark" "$@"
    documents 300 | jq -c '.input_ids[] += 1' | tensor-cat -o web/3.tps
    ends 1 'web/3.tps has changed since the mark' pack-collate --resume "$mark" "$@"
    rm web/1.tps
    ends 1 'files of source "web" have been added, removed or changed' pack-collate --resume "$mark" "$@"
    echo '{"seed": 1, "sources": {"web": {"files": ["web"]}}}' >blend.json
    ends 1 'another blend than blend.json' pack-collate --resume "$mark" "$@"
    ends 1 'from the feed of a blend' pack-collate --resume "$mark" --max-tokens 200 web
}

@test "--balance steps resumes only with a step of the same size" {
    documents 300 >docs
    set -- --max-tokens 200 --balance steps docs
    ends 1 'the size of a step' pack-collate --resume "$(mark 3 "$@")" --batches-per-step 2 "$@"
}

@test "after a batch-size ramp, the length warm-up goes on" {
    documents 300 >docs
    set -- --max-tokens 256 --max-length 128 docs
    pack-collate --resume "$(mark 3 "$@")" --batches-per-step 2 "$@" |
        seqlen-sched --quiet --min-length 16 --warmup-steps 8 -o out
    gives '.meta | [.step, .seq_len]' '[4,64] [4,64] [5,64]' tensor-cat --json --take 3 out
}

@test "balancing reaches 1.08 within steps and 1.03 across them: greedy" {
    check blend balance greedy
}

@test "balancing reaches 1.08 within steps and 1.03 across them: best-fit" {
    check blend balance best-fit
}

@test "--balance steps keeps the epochs of doc-mix apart" {
    jq -nc 'range(60) | [range(5 + . * 7 % 60)]' | doc-mix --epochs 3 -o mixed
    pack-collate --batch-size 2 --batches-per-step 3 --balance steps --doc-ids --json mixed >out
    gives '[.[].doc_ids[]] | [.[:60], .[60:120], .[120:] | unique | length]' '[60,60,60]' jq -s . out
}

@test "--label-next-row labels every token with the next, across rows, batches and ranks" {
    documents 40 >docs
    jq -c '.input_ids[]' docs | tail -n +2 >want
    for rank in 0 1 2; do
        pack-collate --layout fixed --max-length 16 --batch-size 2 --shift-labels --label-next-row \
            --dp-size 3 --dp-rank $rank --json docs
    done >out
    prints want jq -s 'sort_by(.meta.step)[] | select(.meta.repeated | not) | .shift_labels[][] |
        select(. != -100)' out
    gives '[.shift_labels, .meta.loss_tokens]' '[[[2,-100]],1] [[[4,5]],2]' \
        pack-collate --layout fixed --max-length 2 --batch-size 1 --shift-labels --label-next-row \
        --json < <(echo '{"input_ids": [1,2,3,4,5], "loss_mask": [1,1,0,1,1]}') --overlong split \
        --quiet --drop-last --batches-per-step 2
    ends 2 'needs --layout fixed and --shift-labels' pack-collate --max-tokens 8 --label-next-row docs
}

@test "ranks that read only their own tokens give the batches of one that reads all" {
    check blend own_tokens_only
}

@test "a rank reads little more than its own bytes, of any width" {
    for kind in megatron int32 datatrove stream; do check blend bytes_read $kind; done
}

@test "a run can be made longer from any of its last marks" {
    check blend extensions
}

@test "a mark is refused once a file has lost its loss mask" {
    documents 200 | jq -c '.loss_mask = (.input_ids | map(. % 2))' | tensor-cat -o a.tps
    echo '{"sources": {"a": {"files": "a.tps"}}}' >blend.json
    set -- --blend blend.json --max-tokens 200
    local made
    made=$(mark 3 "$@")
    documents 200 | tensor-cat -o a.tps
    ends 1 'a.tps has changed' pack-collate --resume "$made" "$@"
}

@test "over restarts on any ranks, no token is lost, repeated, or parted from its fields or group" {
    check restarts runs "${TRAINPIPE_ROUNDS:-16}"
}
