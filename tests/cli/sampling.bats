#!/usr/bin/env bats
# Crops, clusters and overlapping windows: how ESM-2 and Evo 2 sample their data.

load ../helpers

# wrapped N LENGTH: N documents that open with 0 and close with 2, in which no other id comes twice.
wrapped() {
    jq -nc --argjson n "$1" --argjson length "$2" 'range($n) as $d |
        {input_ids: [0, (range($length - 2) | 10 + $d * $length + .), 2], meta: {special_ids: [0, 2]}}'
}

@test "a crop starts anywhere with equal chance, between the document's special tokens" {
    wrapped 1 9 | doc-mix --epochs 5000 |
        pack-collate --batch-size 1 --max-length 5 --overlong crop --json >crops
    gives 'map(.[0])' '[[0,10,11,12,2],[0,11,12,13,2],[0,12,13,14,2],[0,13,14,15,2],[0,14,15,16,2]]' \
        jq -s 'map(.input_ids[0]) | group_by(.)' crops
    gives 'all(. > 887 and . < 1113)' true jq -s 'group_by(.input_ids) | map(length)' crops # 4 sigma
}

@test "crops are the same from a pipe, an indexed file and a blend, on every rank" {
    wrapped 40 30 | tensor-cat -o docs.tps
    echo '{"sources": {"a": {"files": ["docs.tps"]}}, "epochs": 2}' >blend.json
    for strategy in greedy fill best-fit; do
        local pack=(pack-collate --max-tokens 25 --max-length 12 --overlong crop --strategy "$strategy"
            --objective mlm --mask-id 1 --vocab-size 9999 --doc-ids --dp-size 5 --dp-rank 3 --json)
        tensor-cat docs.tps | "${pack[@]}" | jq -c 'del(.meta.resume)' >want
        "${pack[@]}" docs.tps | prints want jq -c 'del(.meta.resume)'
        [[ $strategy != best-fit ]] || continue # whose buffers end elsewhere in a blend
        doc-mix --blend blend.json | "${pack[@]}" --allow-copies | jq -c 'del(.meta.resume)' >want
        "${pack[@]}" --allow-copies --blend blend.json | prints want jq -c 'del(.meta.resume)'
    done
}

@test "two crops of a document never share a batch, and only fill cuts one" {
    wrapped 6 40 | doc-mix --epochs 50 -o mixed
    for strategy in greedy fill best-fit; do
        pack-collate --max-tokens 25 --max-length 10 --overlong crop --strategy $strategy --doc-ids \
            --json mixed >batches
        gives 'all(length == (unique | length))' true jq -s 'map(.doc_ids)' batches
        gives add 3000 jq -s 'map(.cu_seq_lens_q[-1])' batches
        [[ $strategy == fill ]] || gives unique '[0]' jq -s 'map(.cu_seq_lens_q[] % 10)' batches
    done
}

@test "crops are counted, follow the seed, and a mark of another seed is refused" {
    wrapped 20 30 >docs
    local pack=(pack-collate --batch-size 2 --max-length 10 --overlong crop --json docs)
    ends 0 '20 cropped, losing 400 of 600 tokens$' "${pack[@]}"
    "${pack[@]}" --seed 1 >one
    "${pack[@]}" --seed 2 >two
    [[ $(jq -c .input_ids one) != "$(jq -c .input_ids two)" ]]
    ends 1 'options' "${pack[@]}" --seed 2 --resume "$(jq -rs '.[3].meta.resume' one)"
}

@test "a --stride or an --overlap that multiplies the tokens more than tenfold brings a warning" {
    wrapped 3 2000 >docs
    ends 0 'multiplies the tokens by 1[0-9].*say --stride 95' pack-collate --max-tokens 100 --stride 5 docs
    ends 0 '^[^:]*: documents longer[^:]*: 3 split$' pack-collate --max-tokens 100 --stride 10 docs
    ends 0 'overlap 95 multiplies the tokens by 19' doc-mix --split 100 --overlap 95 docs
    [[ $(doc-mix --split 100 --overlap 90 docs 2>&1 >/dev/null) != *multiplies* ]]
}

@test "windows and clusters agree with the reference, in any encoding and on any threads" {
    check mix windows_and_clusters
}

@test "wrapped windows share their overlap, and each has the special tokens" {
    wrapped 1 10 >doc
    gives 'sort[]' '[0,10,11,12,13,2] [0,13,14,15,16,2] [0,16,17,2]' \
        jq -s 'map(.input_ids)' <(doc-mix --split 6 --overlap 1 --wrap --json doc)
    gives 'sort[]' '[0,10,11,12,13,14] [14,15,16,17,2]' \
        jq -s 'map(.input_ids)' <(doc-mix --split 6 --overlap 1 --json doc)
    ends 0 'so that --wrap adds none: 1; .*--special-ids' doc-mix --split 2 --wrap <<<'[0,5,6,2]'
    ends 2 'no room beside an overlap of 4 and the 2 special' doc-mix --split 6 --overlap 4 --wrap doc
    ends 2 'below --split' doc-mix --split 6 --overlap 6 doc
    ends 2 'need --split' doc-mix --wrap doc
}

@test "fixed rows made of overlapping windows bring a warning" {
    wrapped 1 20 | doc-mix --split 8 --overlap 1 -o windows
    ends 0 'layout padded gives each window a row' pack-collate --layout fixed --max-tokens 8 windows
}

@test "val-eval says that it scores an overlap twice, and counts offsets by piece" {
    wrapped 1 20 | doc-mix --split 8 --overlap 1 -o windows
    ends 0 'scored twice.*start of each piece' val-eval --model "$TESTS/conformance/cases/models/llama" --per-token windows
}

@test "windows that repeat tokens have no bytes, which would give too many bits per byte" {
    wrapped 1 10 | jq -c '.bytes = 8' >doc
    gives 'map(.bytes) | add' 8 jq -s . <(doc-mix --split 6 --json doc)
    gives .bytes 8 doc-mix --split 10 --overlap 1 --wrap --json doc
    gives .bytes 'null null' doc-mix --split 6 --overlap 1 --json doc
    gives .bytes 'null null' doc-mix --split 6 --wrap --json doc
}

@test "the equal windows of a gap in a genome do not pass for copies, so batches stay full" {
    jq -nc '[0, (range(4000) | 78), range(100; 4100), 2]' >chromosome
    for strategy in greedy fill best-fit; do
        doc-mix --split 52 --overlap 0 --wrap --special-ids 0,2 --epochs 3 chromosome |
            gives '.cu_seq_lens_q[-1]' "$(printf '832 %.0s' {1..29})832" \
                pack-collate --max-tokens 832 --strategy $strategy --json
    done
}

@test "each epoch has one member of each cluster, drawn with equal chance" {
    jq -nc '"abacaab" / "" | to_entries[] | {input_ids: [.key], cluster: .value}' >docs
    ends 0 '2000.00 epochs, 6000 tokens drawn from 3 clusters of 7 documents' \
        doc-mix --one-per cluster --epochs 2000 --json docs -o drawn
    gives unique '["abc"]' jq -s 'group_by(.meta.mix_epoch) | map(map(.cluster) | sort | add)' drawn
    gives 'map(round)' '[1,2,1,4,1,1,2]' jq -s 'group_by(.doc_id) | map(length / 500)' drawn
    gives 'all(. > 422 and . < 578)' true \
        jq -s 'map(select(.cluster == "a")) | group_by(.doc_id) | map(length)' drawn # 4 sigma
}

@test "a group is one member of its cluster" {
    jq -nc 'range(6) | {input_ids: [.], group: (. / 2 | floor), choice: (. % 2), task: "t"}' >pairs
    doc-mix --one-per task --epochs 50 --json pairs >drawn
    gives unique '[[0,1],[2,3],[4,5]]' jq -s 'group_by(.meta.mix_epoch) | map(map(.input_ids[0]))' drawn
}

@test "a field that puts no two documents in one cluster brings a warning" {
    printf '{"input_ids":[5],"c":"%s"}\n' a b >apart
    ends 0 'no two documents share a value' doc-mix --one-per c apart
    ends 0 '2 clusters of 4 documents$' doc-mix --one-per c < <(cat apart apart)
}

@test "a document without a cluster is refused" {
    printf '%s\n' '{"input_ids":[5],"c":"a"}' '{"input_ids":[6],"c":""}' >blank
    ends 1 'blank: --one-per c: document 1 has no value' doc-mix --one-per c blank
    documents 3 | tensor-cat -o plain
    ends 1 'document 0 has no such field; tok-encode --keep' doc-mix --one-per c plain
    ends 2 'one-per' doc-mix --one-per doc_id plain
    echo '{"sources": {"a": {"files": ["plain"]}}}' >blend.json
    ends 2 'takes no --one-per' doc-mix --one-per c --blend blend.json
}
