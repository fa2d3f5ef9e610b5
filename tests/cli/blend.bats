#!/usr/bin/env bats
# Blends: their order, their files, and their errors.

load ../helpers

# two_sources [JQ]: writes web.tps, code.tps and blend.json, which the filter changes.
two_sources() {
    documents 300 | tensor-cat -o web.tps
    documents 120 | tensor-cat -o code.tps
    jq -n '{sources: {web: {files: ["web.tps"], weight: 3, held_out: 0.1},
        code: {files: ["code.tps"], weight: 1, held_out: 0.05}}, tokens: 9000} | '"${1:-.}" >blend.json
}

@test "the feed, the held-out documents and the plan agree with the reference, in any formats" {
    check blend orders
}

@test "a source of many windows agrees with the reference, and seeks: Megatron's files" {
    check blend windows megatron
}

@test "a source of many windows agrees with the reference, and seeks: tensor streams" {
    check blend windows stream
}

@test "early batches come from all over a source, and neighbours in a file rarely meet" {
    check blend shuffle_is_good
}

@test "thousands of files need few descriptors" {
    check blend many_files
}

@test "files that one thread looked at and another opened anew are read alike on all threads" {
    documents 30 >docs.jsonl
    tensor-cat docs.jsonl --to megatron -o pair
    jq -j '.input_ids[] | "\u0001"' docs.jsonl >mask
    for n in {10..137}; do ln pair.bin "$n.bin" && ln pair.idx "$n.idx" && ln mask "${n}_mask.bin"; done
    jq -n '{sources: {a: {files: [range(10; 138) | "\(.).idx"]}}, epochs: 8}' >blend.json
    doc-mix --quiet --blend blend.json --threads 1 | cksum >want
    for _ in {1..20}; do
        doc-mix --quiet --blend blend.json --threads 8 | prints want cksum
    done
}

@test "a trillion tokens are planned and entered without a pass over their index" {
    check blend trillion
}

@test "without weights, one epoch gives every document once" {
    two_sources 'del(.tokens, .sources[].weight, .sources[].held_out)'
    doc-mix --blend blend.json --json >out
    gives 'group_by(.source)[] | map(.doc_id) | sort == [range(length)], length' 'true 120 true 300' \
        jq -s . out
}

@test "the held-out documents do not depend on the seed or the weights" {
    two_sources
    doc-mix --blend blend.json --held-out >want
    two_sources '.seed = 9 | .sources.web.weight = 0'
    prints want doc-mix --blend blend.json --held-out
}

@test "val-eval reports each source, as it does files of its held-out documents" {
    local model=$TESTS/../man/examples/tiny/checkpoint-800
    for name in web code; do
        seq 1000 1400 | sed "s/^/$name /" | tok-encode --tokenizer bytes --bos --lines -o $name.tps
    done
    jq -n '{sources: {web: {files: "web.tps", held_out: 0.1}, code: {files: "code.tps", held_out: 0.02}}}' \
        >blend.json
    doc-mix --blend blend.json --held-out --json >held
    for name in web code; do jq -c "select(.source == \"$name\") | .input_ids" held >$name.jsonl; done
    local filter='[.dataset, .tokens, (.loss * 1e4 | round)]'
    val-eval --model "$model" web.jsonl code.jsonl | jq -c "$filter" | paste -sd ' ' >want
    gives "$filter" "$(<want)" val-eval --model "$model" --blend blend.json --held-out
    pack-collate --blend blend.json --held-out --max-tokens 99 -o batches
    gives "$filter" "$(<want)" val-eval --model "$model" batches
    gives '[.dataset, .tokens]' '["web",320] ["code",72]' val-eval --model "$model" batches
    ends 2 'needs --model' val-eval --blend blend.json --held-out
}

@test "masks, per-token fields, document fields and bytes survive in a stream that seeks" {
    documents 900 | jq -c '.loss_mask = (.input_ids | map(. % 2 == 1)) | .w = (.input_ids | map(. / 8 + 0.0625))
        | .name = "n\(input_line_number)" | .bytes = input_line_number' >docs.jsonl
    tensor-cat --keep w,name docs.jsonl -o docs.tps
    echo '{"sources": {"a": {"files": ["docs.tps"]}}}' >blend.json
    TMPDIR=absent doc-mix --blend blend.json --json >out
    jq -Sc . docs.jsonl >want
    prints want jq -Ssc 'sort_by(.doc_id)[] | del(.doc_id, .source, .meta)' out
    pack-collate --blend blend.json --batch-size 5 --keep name,w --doc-ids --json >out
    gives 'map(.meta.fields.name == (.doc_ids | map("n\(. + 1)")) and
        .w[0] == (.input_ids[0] | map(. / 8 + 0.0625))) | [length, all]' '[180,true]' jq -s . out
}

@test "a stream in a file takes two bytes a token if its ids fit, and a pipe gets four" {
    jq -nc 'range(200) | [range(65000; 65536), range(464)]' >narrow
    tensor-cat narrow -o narrow.tps
    (($(stat -c %s narrow.tps) < 200 * 1000 * 205 / 100))
    (($(tensor-cat narrow.tps | wc -c) > 200 * 1000 * 4))
    sed '100s/,0,/,65536,/' narrow >wide
    tensor-cat wide -o wide.tps
    prints wide jq -c .input_ids < <(tensor-cat --json wide.tps)
}

@test "a stream whose index lacks the lengths gives the same feed" {
    documents 4000 | jq -c 'if input_line_number > 3000 then .labels = .input_ids else . end' >docs.jsonl
    tensor-cat docs.jsonl -o docs.tps
    same "$(grep -ac '"lengths"' docs.tps)" 0
    documents 4000 | tensor-cat -o plain.tps
    for name in docs plain; do
        jq -n --arg file $name.tps '{sources: {a: {files: [$file], held_out: 0.05}}}' >blend.json
        TMPDIR=absent doc-mix --blend blend.json --json | jq -c '[.doc_id, .input_ids]' >$name.out
    done
    prints docs.out cat plain.out
}

@test "any changed byte of a stream that seeks is an error or harmless" {
    check blend damage
}

@test "a frame whose ids are not 1-D is an error in a stream that seeks" {
    check blend ids_in_rows
}

@test "input that cannot seek is copied, with a notice that says how to convert it" {
    documents 3000 | tensor-cat | cat >piped.tps
    tensor-cat piped.tps -o indexed.tps
    cat indexed.tps indexed.tps >joined.tps
    for name in piped indexed joined; do
        jq -n --arg file $name.tps '{sources: {a: {files: [$file]}}}' >$name.json
    done
    ends 0 '^$' doc-mix --blend indexed.json -o want
    ends 0 'piped.tps cannot seek.*tensor-cat' doc-mix --blend piped.json -o got
    cmp want got
    gives .documents 6000 doc-mix --blend joined.json --plan
    ends 1 'TMPDIR' env TMPDIR=absent doc-mix --blend piped.json
}

@test "paths are relative to the blend, and may be folders and patterns" {
    mkdir -p 'a[1]/x/y'
    for name in x/1 x/y/2 3; do echo "[${name##*/}]" | tensor-cat --to megatron -o "a[1]/$name"; done
    while read -r files want; do
        echo "{\"sources\": {\"a\": {\"files\": $files, \"held_out\": 1}}}" >'a[1]/blend.json'
        gives '.input_ids[0]' "$want" doc-mix --blend 'a[1]/blend.json' --held-out --json
    done <<END
["x"] 1 2
["x/*"] 1 2
["**/*.idx"] 3 1 2
["x/y/2","?.bin"] 2 3
["$PWD/a?1?/*/1.*"] 1
END
}

@test "a blend as users save it gives the same feed" {
    two_sources
    doc-mix --blend blend.json >want
    { printf '\xef\xbb\xbf\r\n' && jq -S . blend.json | sed 's/$/\r/'; } >saved.json
    prints want doc-mix --blend saved.json
    gzip saved.json
    prints want doc-mix --blend saved.json.gz
}

@test "a fault in a blend is named before any output" {
    while IFS='#' read -r change message; do
        two_sources "$change"
        ends 1 "$message" pack-collate --blend blend.json --max-tokens 99 -o out
        [ ! -e out ]
    done <<'END'
.sources.web.files = ["absent.tps"]#source "web": absent.tps: No such file
.sources.web.files = ["absent/*.idx"]#absent/\*.idx: the pattern matches no data files
.sources.web.files = []#web: "files" must list
.sources.web.wieght = 1#sources: web: unknown key "wieght"
.token = 5#unknown key "token"
.tokens = 1.5#tokens: must be a whole number
.sources.web.weight = -1#web: weight: must be a number from 0 up
del(.sources.web.weight)#web: it has no "weight"
.sources[].weight = 0#needs a weight above 0
.sources.web.held_out = 10#held_out: must be a number from 0 to 1
.sources.web.held_out = 1#"web" has a weight, but no tokens
.phases = [{from_tokens: 5, weights: {maths: 1}}]#there is no source "maths"
.phases = [{from_tokens: (5, 5), weights: {web: 1}}]#must rise
.phases = [{from: 5}]#unknown key "from"
END
    echo '{"seed": 1, "seed": 2}' >blend.json
    ends 1 '"seed" appears twice' doc-mix --blend blend.json
    printf '{\n"seed": 1,\n}' >blend.json
    ends 1 'blend.json: line 3: bad JSON' doc-mix --blend blend.json
}

@test "sources of two vocabularies, and flags that a blend replaces, are refused" {
    two_sources
    ends 2 'go in its file' doc-mix --blend blend.json --seed 42
    ends 2 'takes the place of input files' doc-mix --blend blend.json web.tps
    ends 2 '--held-out needs --blend' doc-mix --held-out web.tps
    ends 2 '--plan needs --blend' doc-mix --plan web.tps
    echo a | tok-encode --tokenizer bytes -o web.tps
    echo A | tok-encode --tokenizer esm2 -o code.tps
    ends 1 'web.tps: meta.vocab_size .*different vocabularies' doc-mix --blend blend.json
}

@test "a blend warns of a phase that never begins, an early end, and a file listed twice" {
    two_sources '.phases = [{from_tokens: 9000, weights: {web: 1}}]'
    ends 0 'the phase from 9000 never begins' doc-mix --blend blend.json
    two_sources '.tokens = 1e6 | .epochs = 1'
    ends 0 '"web" has had its epochs.*short of "tokens"' doc-mix --blend blend.json
    two_sources '.sources.code.files += ["web.tps"]'
    ends 0 'web.tps is listed more than once' doc-mix --blend blend.json
}

@test "best-fit and --balance steps keep a phase apart from the one before" {
    two_sources '.sources.code.weight = 0 | .phases = [{from_tokens: 6000, weights: {code: 1}}]'
    for options in '--strategy best-fit' '--balance steps'; do
        read -ra words <<<"$options --blend blend.json --max-tokens 128 --keep source --json"
        pack-collate "${words[@]}" >out
        gives '[.[].meta.fields.source[-1]] | . == (sort | reverse), unique' 'true ["code","web"]' \
            jq -s . out
    done
}

@test "a field that a later phase's source lacks is an error before the first batch" {
    documents 300 | jq -c '.lang = "de"' | tensor-cat --keep lang -o web.tps
    documents 30 | tensor-cat -o code.tps
    jq -n '{sources: {web: {files: "web.tps", weight: 1}, code: {files: "code.tps", weight: 0}},
        tokens: 900000, phases: [{from_tokens: 800000, weights: {code: 1}}]}' >blend.json
    pack-collate --blend blend.json --max-tokens 99 --keep lang >out 2>said || :
    grep -q 'code.tps: document 0: --keep lang' said
    [[ ! -s out ]]
}

@test "a source need not have the field source, and is told when its own is replaced" {
    "$TRAINPIPE_PYTHON" -c 'import pyarrow, pyarrow.parquet as p
p.write_table(pyarrow.table({"input_ids": [[1, 2]]}), "table.parquet")'
    echo '{"input_ids": [3], "source": "wiki"}' | tensor-cat --keep source -o own.tps
    echo '{"sources": {"a": {"files": "table.parquet"}, "b": {"files": "own.tps"}}}' >blend.json
    ends 0 'source "b" have a field "source"' pack-collate --blend blend.json --batch-size 2 --keep source -o out
    gives '.meta.fields.source | sort' '["a","b"]' tensor-cat --json out
}

@test "the indexes that Megatron caches beside its files are no data" {
    mkdir -p web/part/cache/GPTDataset_indices
    echo '{' >web/part/cache/GPTDataset_indices/0f-GPTDataset-train-description.txt
    documents 5 | tensor-cat --to megatron -o web/part.bin
    for files in web 'web/*'; do
        jq -n --arg files "$files" '{sources: {web: {files: $files}}}' >blend.json
        gives .documents 5 bash -c 'doc-mix --blend blend.json | tensor-cat --summary'
    done
}

@test "slips with a blend are named" {
    two_sources
    ends 0 '--seed does not shuffle' pack-collate --blend blend.json --max-tokens 99 --seed 5 -o out
    ends 1 'if this is a blend, say --blend' pack-collate --max-tokens 99 <(jq -c . blend.json)
    ends 2 'web.tps: this output would be read' doc-mix --blend blend.json -o web.tps
    two_sources '.sources.web.held_out = null'
    ends 1 '"held_out" is null' doc-mix --blend blend.json
}
