#!/usr/bin/env bats
# Groups of documents, such as preference pairs.

load ../helpers

# pairs LENGTH...: documents of these lengths, each two of which are a group.
pairs() {
    jq -nc '$ARGS.positional | to_entries[] | {input_ids: [range(1; .value + 1)],
        group: (.key / 2 | floor), choice: (.key % 2)}' --jsonargs "$@"
}

@test "doc-mix moves a group whole, with and without a blend" {
    check groups mixing
}

@test "a group is held out whole" {
    check groups held_out
}

@test "a group shares a batch under any strategy, layout, ranks and resume: a blend" {
    check groups packing blend
}

@test "a group shares a batch under any strategy, layout, ranks and resume: a file" {
    check groups packing file
}

@test "meta.fields names the group and choice of each sequence, and null for others" {
    { pairs 2 3; echo '[7]'; } >in
    gives .meta.fields '{"choice":[0,1,null],"group":[0,0,null]}' pack-collate --max-tokens 9 --json in
}

@test "fill ends a batch early rather than cut a group" {
    pairs 2 3 2 3 >in
    gives .cu_seq_lens_q '[0,2,5] [0,2,5]' pack-collate --max-tokens 8 --strategy fill --json in
}

@test "a group that passes the batch is an error, or is dropped whole and counted" {
    pairs 2 2 5 5 1 1 >in
    ends 1 'line 4: its group does not fit' pack-collate --max-tokens 8 in -o out
    ends 1 'its group does not fit' pack-collate --batch-size 1 in -o out
    ends 0 'groups dropped whole.*: 1' pack-collate --max-tokens 8 --overlong drop --stats stats in -o out
    gives .meta.fields.group '[0,0,2,2]' tensor-cat --json out
    gives '[.tokens_in, .tokens_dropped]' '[16,10]' cat stats
}

@test "a group with an empty document is dropped whole" {
    pairs 0 3 2 2 4 0 >in
    ends 0 'groups dropped whole.*: 2' pack-collate --max-tokens 99 --stats stats in -o out
    gives .meta.fields.group '[1,1]' tensor-cat --json out
    gives '[.tokens_in, .tokens_dropped]' '[11,7]' cat stats
}

@test "the notice of overlong documents has its limit, and not the tokens of dropped groups" {
    { pairs 5 5 1 9; jq -nc '[range(20)], [1]'; } >in
    ends 0 'longer than 8 tokens: 1 dropped, losing 20 of 41 .*groups dropped.*: 2, with 20 tokens' \
        pack-collate --max-tokens 8 --overlong drop in -o out
}

@test "what would part a group is refused" {
    pairs 2 9 >in
    ends 1 'layout fixed would part' pack-collate --layout fixed --max-length 4 --batch-size 9 in -o out
    ends 1 'group' doc-mix --split 4 in -o out
}

@test "a document of a group is not split unasked" {
    pairs 2 9 >in
    ends 1 'line 2' pack-collate --max-tokens 99 --max-length 4 in -o out
    gives .cu_seq_lens_q '[0,2,6]' pack-collate --max-tokens 99 --max-length 4 --overlong truncate --json in
    ends 0 'documents of groups are cut' pack-collate --max-tokens 99 --max-length 4 --overlong truncate in
    pack-collate --max-tokens 99 in -o batches
    ends 0 'groups are cut too' seqlen-sched --min-length 4 --max-length 16 --warmup-steps 9 batches
}
