#!/usr/bin/env bats
# val-eval on the documents of a masked model, and --log-probs. The files in data/pseudo have what
# transformers gives; peers/record_pseudo.py writes them.

load ../helpers
load ../models
load ../ranks

DATA=$TESTS/data/pseudo
PSEUDO=(--protocol pseudo --max-length 9)

# as_recorded NAME COMMAND...: with --per-token --log-probs, it gives the lines of that file.
as_recorded() {
    "${@:2}" --per-token --log-probs | jq -c '{doc_id, offset, token, loss, log_probs}' >got
    TOLERANCE=1e-4 alike "$DATA/$1.jsonl" got
}

@test "pseudo gives each token the log-probabilities of transformers, in the window centred on it" {
    for family in esm bert roberta modernbert; do
        as_recorded $family val-eval --model "$MODELS/$family" "${PSEUDO[@]}" "$DATA/documents.jsonl"
    done
    as_recorded esm val-eval --model "$MODELS/esm" "${PSEUDO[@]}" --micro-batch-tokens 4 "$DATA/documents.jsonl"
}

@test "pseudo-perplexity is reported for datasets and documents, merges, and takes a reference" {
    local job=(val-eval --model "$MODELS/esm" "${PSEUDO[@]}" "$DATA/documents.jsonl")
    jq -sc '(group_by(.doc_id)[], .) | {tokens: length, perplexity: (map(.loss) | add / length | exp)}' \
        "$DATA/esm.jsonl" >want
    { "${job[@]}" --per-document && "${job[@]}"; } | jq -c '{tokens, perplexity}' >got
    TOLERANCE=1e-4 alike want got
    "${job[@]}" --per-document >documents
    gives '[.protocol, .max_length, .stride, .tokens]' '["pseudo",9,null,16]' val-eval --merge documents
    jq -c '{reference_loss: .loss}' "$DATA/esm.jsonl" >want
    "${job[@]}" --model "$MODELS/bert" --vocab-size 33 --reference "$MODELS/esm" --per-token | jq -c '{reference_loss}' >got
    TOLERANCE=1e-4 alike want got
}

@test "loss_weights stay with their tokens in the windows of pseudo" {
    jq -c '.loss_weights = [range(.input_ids | length)]' "$DATA/documents.jsonl" >docs
    jq -sc '{weighted_loss: ((map(.loss * .offset) | add) / (map(.offset) | add))}' "$DATA/esm.jsonl" >want
    val-eval --model "$MODELS/esm" "${PSEUDO[@]}" docs | jq -c '{weighted_loss}' >got
    TOLERANCE=1e-4 alike want got
}

@test "pseudo masks what is neither special nor left out by a loss mask" {
    local job=(val-eval --model "$MODELS/esm" --protocol pseudo --per-token)
    gives .offset '1 3' "${job[@]}" <<<'{"input_ids":[0,5,6,7,2],"loss_mask":[1,1,0,1,1]}'
    gives .offset '1 3' "${job[@]}" <<<'{"input_ids":[0,5,32,7,8],"special_tokens_mask":[1,0,0,0,1]}'
    gives .offset '0 2' "${job[@]}" <<<'{"input_ids":[0,5,6],"meta":{"special_ids":[5]}}'
    ends 0 'only those that config.json names' "${job[@]}" <<<'{"input_ids":[0,5,2]}'
    printf '{"input_ids":[%s],"bytes":2}\n' 0,2 0,5,6,2 0,5,32,2 >docs
    gives '[.tokens, .bytes]' '[0,2] [2,2] [1,null]' val-eval --model "$MODELS/esm" --protocol pseudo --per-document docs
}

@test "documents that come with masks and labels are scored as they are" {
    as_recorded masked-esm val-eval --model "$MODELS/esm" "$DATA/masked.jsonl"
    as_recorded masked-bert val-eval --model "$MODELS/bert" "$DATA/masked.jsonl"
    gives '[.protocol, .max_length, .tokens]' '[null,null,4]' val-eval --model "$MODELS/esm" "$DATA/masked.jsonl"
}

@test "a masked model's documents that cannot be scored so are refused, with what to do" {
    local esm=(val-eval --model "$MODELS/esm")
    ends 1 'bare documents; --protocol pseudo' "${esm[@]}" "$DATA/documents.jsonl"
    jq -c '.labels = .input_ids' "$DATA/documents.jsonl" >visible
    ends 1 'unmasked tokens; --protocol pseudo' "${esm[@]}" visible
    cat "$DATA/masked.jsonl" visible visible >mixed
    ends 1 'mixed.*5.*unmasked tokens' "${esm[@]}" mixed
    ends 1 'leave out --protocol pseudo' "${esm[@]}" --protocol pseudo "$DATA/masked.jsonl"
    ends 1 'take --protocol pseudo' "${esm[@]}" --protocol lm-eval "$DATA/documents.jsonl"
    jq -nc '{input_ids: [range(49) | 32], labels: [range(49) | 5]}' >long
    ends 1 '49 tokens, more than .* 48' "${esm[@]}" long
    ends 1 "mask token is 4, but the model's is 32" "${esm[@]}" --protocol pseudo <<<'{"input_ids":[5],"meta":{"mask_id":4}}'
    ends 1 'needs a mask token' val-eval --model "$MODELS/bert" --protocol pseudo <<<'{"input_ids":[5]}'
    ends 2 'takes no --stride' "${esm[@]}" --protocol pseudo --stride 4 long
    ends 2 'raise --max-length' "${esm[@]}" --protocol pseudo --max-length 2 long
    ends 2 'needs a masked model' val-eval --model "$MODELS/gpt2" --protocol pseudo long
    ends 2 'log-probs is for --per-token' "${esm[@]}" --log-probs long
}

@test "--log-probs gives a causal model's, also in a prefix tree and under --vocab-size" {
    head -n 1 "$DATA/documents.jsonl" >first
    as_recorded gemma2 val-eval --model "$MODELS/gemma2" first
    branching 9 | jq -c '.input_ids |= map(. % 50)' >docs
    val-eval --model "$MODELS/mistral" --vocab-size 50 --micro-batch-tokens 60 --per-token --log-probs docs >lines
    jq -se 'length > 99 and all((.log_probs | length == 50 and (map(exp) | add - 1 | fabs < 1e-5))
        and (.log_probs[.token] + .loss | fabs < 1e-5) and .log_probs[.predicted] == (.log_probs | max))' lines
    TMPDIR=/nonexistent ends 1 'TMPDIR' val-eval --model "$MODELS/gemma2" --per-token --log-probs first
}

@test "--log-probs of given logits is their log-softmax, whole or in slices" {
    echo '{"shift_labels":[[-100,1,2]],"logits":[[[9,9,9],[5,5,-Infinity],[0,-20,-1e10]]]}' >whole
    local want='[-0.693147,-0.693147,null] [0,-20,-10000000000]'
    gives .log_probs "$want" val-eval --per-token --log-probs whole
    printf '{"shift_labels":[[-100,1,2]],"logits":[%s]}\n' '[[9,9],[5,5],[0,-20]]' '[[9,7],[-Infinity,7],[-1e10,7]]' >slices
    gives .log_probs "$want $want" val-eval --per-token --log-probs --tp-size 2 --vocab-size 3 < <(cat slices slices)
}

@test "ranks give the lines of one process, log_probs included" {
    needs_mpi
    local job=(val-eval --model "$MODELS/esm" --protocol pseudo --per-token --log-probs docs)
    jq -nc 'range(3) as $d | {input_ids: ([0] + [range(50 + $d * 9) | (. * . + $d) % 25 + 4] + [2])}' >docs
    "${job[@]}" >want
    TOLERANCE=1e-4 on '3,4 --tp-size 2 --cp-size 2,4 --pp-size 2' "${job[@]}"
    jq -nc 'range(5) as $d | {shift_labels: [[1, 0]], logits: [[[$d, 1, 2], [0, $d, 5]]]}' >logits
    val-eval --per-token --log-probs logits >want
    on '2' val-eval --per-token --log-probs logits
}

@test "the names of FASTA records reach every report, also through doc-mix and batches" {
    local esm=(val-eval --model "$MODELS/esm") names='[.name, .description]'
    local want='["long","a test"] ["short","a test"]'
    tok-encode --tokenizer esm2 --keep name,description "$DATA/proteins.fasta" -o docs.tps
    doc-mix --seed 1 --epochs 2 docs.tps >mixed.tps
    doc-mix --split 30 docs.tps >split.tps
    pack-collate --objective mlm --mlm-probability 0.5 --max-tokens 96 --max-length 40 --doc-ids \
        --keep name,description mixed.tps >batches.tps
    for input in '--protocol pseudo docs.tps' '--protocol pseudo mixed.tps' '--protocol pseudo split.tps' batches.tps; do
        read -ra input <<<"$input"
        for grain in --per-document --per-token; do
            same "$("${esm[@]}" $grain "${input[@]}" | jq -c "$names" | sort -u | paste -sd ' ')" "$want"
        done
        same "$("${esm[@]}" --by name "${input[@]}" | jq -c .name | sort | paste -sd ' ')" '"long" "short" null'
    done
    "${esm[@]}" --protocol pseudo --per-document docs.tps >documents
    gives '[.name, .tokens]' '["short",16] ["long",72] [null,88]' val-eval --merge --by name documents
}
