#!/usr/bin/env bats
# val-eval --by, and document fields in its other reports.

load ../helpers
load ../ranks

MODELS=$TESTS/conformance/cases/models

# batch LOSSES FIELDS [FILTER]: a packed batch. LOSSES has a list for each sequence, with the loss of
# each token after the first: the logits 0 and ln(e^loss - 1) give label 0 that loss.
batch() {
    jq -nc --argjson losses "$1" --argjson fields "$2" '[$losses[] | .[], null] as $all | {
        input_ids: [$all | map(0)], shift_labels: [$all | map(if . then 0 else -100 end)],
        logits: [$all | map([0, (. // 1 | exp - 1 | log)])],
        cu_seq_lens_q: [0, foreach $losses[] as $s (0; . + ($s | length) + 1)],
        doc_ids: [$losses | keys[]], meta: {fields: $fields}} | '"${3:-.}"
}

LOSSES='def near: if . then . * 1000 | round / 1000 else . end; [.[.by // ""], .tokens, (.loss, .macro_loss | near)]'

@test "--by reports each value, and then the dataset with the mean over the values" {
    { batch '[[1,2,3],[7]]' '{"lang":["en","de"]}' && batch '[[6],[]]' '{"lang":["e\u006e","fr"]}'; } >a
    batch '[[1],[2],[6]]' '{"lang":[1,1.5,2]}' | sed 's/,2]}/,1.0]}/' >b
    gives "$LOSSES" '["en",4,3,null] ["de",1,7,null] ["fr",0,null,null] [null,5,3.8,5] [1,2,3.5,null] [1.5,1,2,null] [null,3,3,2.75]' \
        val-eval --by lang a b
    val-eval a b >want
    val-eval --by lang a b >reports
    prints want sed '/"by"/d; s/,"macro_loss":[^,]*//' reports
}

@test "--by reports documents without the field under null, and fails if none has it" {
    { batch '[[1],[2]]' '{"lang":["en",null]}' && batch '[[4]]' null; } >in
    gives "$LOSSES" '["en",1,1,null] [null,2,3,null] [null,3,2.333,2]' val-eval --by lang in
    ends 0 'without that field' val-eval --by lang in
    ends 1 '--by topic: no document has' val-eval --by topic in
}

@test "--by refuses a report's keys, other grains, and rows of several documents" {
    batch '[[1]]' '{"lang":["en","de"]}' >in
    ends 1 'line 1: meta.fields .*thd or padded' val-eval --by lang in
    for name in loss dataset tokens doc_id labels; do ends 2 "--by $name" val-eval --by $name in; done
    ends 2 '--by does not go with --per-token' val-eval --by lang --per-token in
}

@test "--by position has buckets in powers of two, in rising order" {
    { batch '[[9,9,9,9,9,9,9,9,9]]' null '.shift_labels[0][:7][] = -100' && batch '[[1,2,4,5,5],[3]]' null; } >in
    gives "$LOSSES" '[1,2,2,null] [2,2,3,null] [4,2,5,null] [8,2,9,null] [null,8,4.75,4.75]' val-eval --by position in
    gives '[.position, .tokens]' '[0,1] [2,1] [null,2]' val-eval --by position --objective mlm \
        <<<'{"labels":[[0,-100,-100,0]],"logits":[[[0,0],[0,0],[0,0],[0,0]]]}'
}

@test "--merge adds up reports by a field without counting a token twice" {
    batch '[[1,2,3],[7]]' '{"lang":["en","de"]}' | val-eval --by lang >rank0
    batch '[[6],[2]]' '{"lang":["en",null]}' | val-eval --by lang >rank1
    want='["en",4,3,null] ["de",1,7,null] [null,1,2,null] [null,6,3.5,4]'
    gives "$LOSSES" "$want" val-eval --merge rank0 rank1
    gives "$LOSSES" "$want" val-eval --merge --by lang rank0 rank1
    batch '[[6]]' null | val-eval >plain
    batch '[[6]]' null | val-eval --by position >positions
    ends 1 'has 5 tokens, but its reports by lang have 4' val-eval --merge rank0 plain
    ends 1 'by lang and by position' val-eval --merge rank0 positions
    ends 1 'its own is missing' val-eval --merge <(head -n 2 rank0)
    ends 1 'line 1: .*no such field' val-eval --merge <(jq -c 'del(.lang)' rank0)
}

@test "--per-document prints fields and tells sources apart, also under --merge" {
    batch '[[1],[2],[5]]' '{"source":["web","code","web"],"loss":[0,0,0],"token":["a","b","a"]}' '.doc_ids = [3,3,3]' >in
    ends 0 'left out the document field "loss"' val-eval --per-document in -o documents
    row='[.doc_id, .source, .token, .tokens, (.loss | round)]'
    gives "$row" '[3,"web","a",2,3] [3,"code","b",1,2]' cat documents
    gives "$row" '[3,"web","a",4,3] [3,"code","b",2,2]' val-eval --merge --per-document documents documents
    gives '[.source, .tokens]' '[null,3]' val-eval --merge documents
    gives "$LOSSES" '["web",2,3,null] ["code",1,2,null] [null,3,2.667,2.5]' val-eval --merge --by source documents
}

@test "--per-token prints fields, and each token's offset in its whole document" {
    batch '[[1,1],[1]]' '{"id":["a","b"],"token":[7,7]}' '.meta.doc_offsets = [100,0]' >in
    gives '[.id, .position, .offset, .token]' '["a",1,101,0] ["a",2,102,0] ["b",1,1,0]' val-eval --per-token in
    echo '{"input_ids":[5,6,7,8],"id":"c"}' >doc
    run=(val-eval --model "$MODELS/llama" --per-token --keep id --max-length 3 doc)
    gives '[.id, .position, .offset, .token]' '["c",1,1,6] ["c",2,2,7] ["c",3,3,8]' "${run[@]}"
    gives '[.position, .offset, .token]' '[1,0,5] [2,1,6] [3,2,7] [4,3,8]' "${run[@]}" --protocol lm-eval
}

@test "with a model, a value's loss is the one that transformers gives its documents" {
    jq -c 'select(.name == "gpt2, documents")' "$MODELS.jsonl" >case.json
    jq -c '.stdin[] | (if type == "array" then {input_ids: .} else . end) | .kind = "known",
        {input_ids: [1, 2, 3], kind: "other"}' case.json >docs
    tensor-cat --keep kind docs >stream
    for input in docs stream; do
        val-eval --model "$MODELS/gpt2" --by kind $input >reports
        jq -se --slurpfile case case.json '$case[0].expect[0] as $want | map(.kind) == ["known", "other", null]
            and .[0].tokens == $want.tokens and (.[0].loss - $want.loss | fabs) < 2e-5' reports
    done
}

@test "with a model, --by position counts within each window" {
    # Windows of five tokens start at 0, 4 and 8.
    gives '[.position, .tokens]' '[1,3] [2,5] [4,2] [null,10]' \
        val-eval --model "$MODELS/llama" --by position --max-length 5 <(jq -nc '[range(11)]')
}

@test "reports with fields are those of one process on any ranks" {
    needs_mpi
    texts 200 | jq -c '.source = "s\(input_line_number % 3)" | .doc_id = (input_line_number / 3 | floor)' >docs
    for flags in '--by source' '--by position' '--keep source --per-document' '--keep source --per-token'; do
        read -ra job <<<"$flags docs"
        val-eval --model "$MODELS/gpt2" "${job[@]}" >want
        TOLERANCE=1e-4 on '4 --pp-size 2' val-eval --model "$MODELS/gpt2" "${job[@]}"
    done
    for n in 1 2 3 4 5; do batch "[[$n,2],[3]]" "{\"n\":[$n,\"all\"]}"; done >batches
    val-eval --by n batches >want
    on 3 val-eval --by n batches
    ends 1 'no document has' ranks 2 val-eval --mpi --by other batches
}
