#!/usr/bin/env bats
# Sizes past what 32 bits count. This takes minutes, and a few GB of memory and of TMPDIR.

load ../helpers

# The last line has 40 of the 60 bases.
chromosome() {
    echo '>chr1'
    { yes ACGTTGCAACACGTTGCAACACGTTGCAACACGTTGCAACACGTTGCAACACGTTGCAAC || :; } | head -c $((4166666 * 61 + 40))
}

# genome TOKENIZER TOKENS IDS
genome() {
    chromosome | tok-encode --tokenizer "$1" | doc-mix |
        pack-collate --max-tokens 1048576 --max-length 8192 --pad-sequences-to 4 --stats pack |
        seqlen-sched --min-length 1024 --warmup-steps 100 --stats sched |
        cp-shard --cp-size 2 --stats shard | cp-shard --cp-size 2 --merge | tensor-cat --summary >summary
    gives '[.tokens_in, .tokens_out, .batches]' "[$2,$2,239] [$2,$2,239] [$2,$2,239]" cat pack sched shard
    gives '[.tokens, .batches, [.min_id, .max_id]]' "[$2,239,$3]" cat summary
    # Steps 1 to 14 have sequences of 1,024 tokens, to 42 of 2,048 and to 99 of 4,096.
    local sequences=$((14 * 1024 + 28 * 512 + 57 * 256 + ($2 - 99 * 1048576 + 8191) / 8192))
    gives '[.sequences, .loss_tokens]' "[$sequences,$(($2 - sequences))]" cat summary
}

@test "one document of 250 million bases, as bytes" {
    genome bytes 250000000 '[65,84]'
}

@test "and as residues" {
    genome esm2 250000002 '[0,23]'
}

# 4,300,001 documents of 1,000 tokens: 67,187 batches of 64, and one of 33.
TOKENS=4300001000
PACK=(pack-collate --max-tokens 64000 --dtype int32 --no-position-ids --doc-ids)
lines() {
    { yes "$(printf '%01000d' 7)" || :; } | head -n 4300001 | tok-encode --tokenizer bytes --lines
}

@test "more than 2^32 tokens are counted exactly by every tool" {
    lines | "${PACK[@]}" --stats pack |
        seqlen-sched --min-length 500 --max-length 1000 --warmup-steps 67000 --stats sched |
        cp-shard --cp-size 2 --stats shard | cp-shard --cp-size 2 --merge --stats merge |
        tensor-cat --summary >summary
    local loss=$((TOKENS - 4300001 - 66999 * 64))
    gives '[.tokens_in, .tokens_out, .padding, .batches]' "[$TOKENS,$TOKENS,0,67188]" cat pack
    gives .loss_tokens "$((TOKENS - 4300001)) $loss $loss $loss $loss" cat pack sched shard merge summary
    gives .tokens_out "$TOKENS $TOKENS $TOKENS" cat sched shard merge
    gives '[.tokens, .batches]' "[$TOKENS,67188]" cat summary
}

@test "a rank resumes past 2^32 tokens" {
    lines | "${PACK[@]}" --dp-size 2 --dp-rank 1 --skip-steps 33592 --stats stats >rest
    gives '[.meta.step, .doc_ids[0], .doc_ids[-1]]' '[33593,4299840,4299903] [33594,4299968,4300000]' \
        tensor-cat --json --select doc_ids rest
    gives '[.tokens_in, .tokens_out, .tokens_skipped]' "[$TOKENS,97000,$((TOKENS - 97000))]" cat stats
}

@test "a blend of more than 2^32 tokens keeps its shares" {
    jq -nc '[range(1000) | 5]' >a
    jq -nc '[range(1000) | 6]' >b
    doc-mix --weights 3,1 --tokens 6000000000 a b 2>said | tensor-cat --summary >summary
    gives '[.tokens, .documents]' '[6000000000,6000000]' cat summary
    [[ $(<said) == *'a: '*' 4500000000 tokens'*'b: '*' 1500000000 tokens'* ]]
}

@test "documents are numbered past 2^32" {
    local names=()
    { yes '[]' || :; } | head -n $((1 << 20)) | tensor-cat >empty
    printf '%s\n' '[5]' '[6,7]' >last
    for _ in {1..4097}; do names+=(empty); done
    gives .doc_ids '[4296015872,4296015873]' pack-collate --json --batch-size 2 --doc-ids "${names[@]}" last
    gives '[.doc_id, .input_ids]' '[4296015873,[6,7]]' tensor-cat --json --skip 4296015873 "${names[@]}" last
}
