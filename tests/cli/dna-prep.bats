#!/usr/bin/env bats
# shellcheck disable=SC2016 # the variables are jq's

load ../helpers

# dna SEQUENCE...: a document for each, with an end token.
dna() {
    printf '>name\n%s\n' "$@" | tok-encode --tokenizer bytes --eos
}

# bases N: that many, in both cases and with some N, by a formula.
bases() {
    awk -v n="$1" 'BEGIN { for (x = 1; n--; ) printf "%s", substr("ACGTACGTacgtN", (x = x * 75 % 65537) % 13 + 1, 1) }'
}

TEXT='.input_ids | map(select(. > 3)) | implode'
MASK='.loss_mask | map(if . then "1" else "0" end) | add'

@test "all options and fields follow the plain reference" {
    check dna follows_the_manual
}

@test "the reverse complement honours IUPAC codes and case, and leaves tags and special tokens" {
    dna 'ACGTRYKMBVDHSWN-acgu' 'AA|d__Cat|CCCG' 'AX' >in
    gives "$TEXT" '"acgt-NWSDHBVKMRYACGT" "CG|d__Cat|GGTT" "XT"' dna-prep --reverse-complement 1 --json in
    gives '.input_ids[-1]' '0 0 0' dna-prep --reverse-complement 1 --json in
    gives .input_ids '[71,84,10,67,99]' dna-prep --reverse-complement 1 --eos-id 10 --json <<<'[65,67,10,103,71]'
    gives .position_ids '[0,1]' dna-prep --reverse-complement 1 --keep position_ids --json \
        <<<'{"input_ids":[65,67],"position_ids":[0,1]}'
}

@test "--mask-tags masks tags that a window has cut" {
    dna 'AC|d__A|GT' 'a_A|ACG' 'ACG|d' 'ACG|A' 'cteria;p' 'ACGN' >in
    gives "$MASK" '"11000000111" "00001111" "111001" "000011" "000000001" "11111"' dna-prep --mask-tags --json in
    ends 0 '^$' dna-prep --mask-tags in
    ends 0 'masks all of it' dna-prep --mask-tags < <(dna ACGX)
}

@test "a document of several million bases is reversed as a whole, on any number of threads" {
    local unit
    unit=$(bases 3001)
    for _ in {1..1001}; do printf %s "$unit"; done >forward
    dna "$(<forward)" >in
    dna "$(LC_ALL=C rev forward | tr ACGTacgt TGCAtgca)" >reverse
    local job=(dna-prep --acgt-only --lowercase-weight 0.5 --uppercase labels)
    "${job[@]}" --threads 1 reverse >want
    prints want "${job[@]}" --threads 3 --reverse-complement 1 in
    dna-prep --acgt-only in | pack-collate --quiet --layout fixed --max-tokens 99999 --shift-labels \
        --label-next-row --stats stats >/dev/null
    gives .loss_tokens "$(tail -c +2 forward | tr -d N | wc -c)" cat stats
}

@test "strands differ by seed and epoch, and copies raise no alarm" {
    dna "$(bases 50)" >in
    doc-mix --quiet --epochs 400 in >epochs
    dna-prep --reverse-complement 0.25 --json epochs >got
    tensor-cat --json in >forward
    jq -se --slurpfile old forward 'map(select(.input_ids != $old[0].input_ids)) | length | 65 < . and . < 135' got
    dna-prep --reverse-complement 0.25 --seed 1 --json epochs >other
    ends 1 '' cmp got other
    ends 0 '^$' pack-collate --batch-size 1 --doc-ids got
}

@test "ids of another tokenizer are refused" {
    ends 1 'line 1.*vocab_size is 33.*ASCII' dna-prep <<<'{"input_ids":[0,5,2],"meta":{"vocab_size":33}}'
    ends 1 'vocab_size is 50257' dna-prep <<<'{"input_ids":[65],"meta":{"vocab_size":50257}}'
    ends 1 'line 2.*input_ids\[1\] is 321.*ASCII' dna-prep < <(printf '%s\n' '[65]' '[65,321]')
    ends 1 'input_ids\[2\] is 20' dna-prep <<<'[0,65,20]'
    ends 1 'input_ids\[0\] is 200' dna-prep <<<'[200]'
    ends 0 '^$' dna-prep --mask-tags < <(printf '%s\n' '|s__é|ACGT' | tok-encode --tokenizer bytes --lines)
    ends 0 'is this DNA' dna-prep < <(dna "$(bases 5000 | tr ACGTacgt DFJWdfjw)")
    ends 1 'batch' dna-prep <<<'{"input_ids":[[65]]}'
}

@test "RNA brings a warning where U is not treated as T" {
    dna "$(bases 5000 | tr Tt Uu)" >rna
    ends 0 'seems to be RNA' dna-prep --acgt-only rna
    ends 0 'seems to be RNA' dna-prep --reverse-complement 0.5 rna
    ends 0 '^$' dna-prep --uppercase all rna
    ends 0 '^$' dna-prep --acgt-only < <(dna "$(bases 5000)")
}

@test "bad options are exit 2" {
    local weight
    for weight in -1 nan 1e39 0.1x; do
        ends 2 'lowercase-weight takes a number' dna-prep --lowercase-weight "$weight" /dev/null
    done
    ends 2 reverse-complement dna-prep --reverse-complement 1.5 /dev/null
    ends 2 uppercase dna-prep --uppercase both /dev/null
}

@test "names, bytes and meta stay" {
    printf '>chr1 first\nACgt\n>empty\n' | tok-encode --tokenizer bytes --keep name --dataset d >in
    gives '[.name, .bytes, .meta.dataset]' '["chr1",4,"d"] ["empty",0,"d"]' \
        dna-prep --reverse-complement 1 --acgt-only --json in
}

@test "DNA is split without talk of prompts, but a prompt is still refused" {
    dna "$(bases 5000)" >in
    dna-prep --acgt-only --uppercase labels in -o file.tps
    dna-prep --acgt-only --json in >lines
    dna-prep --acgt-only in | doc-mix --quiet >mixed
    echo '{"sources":{"a":{"files":["file.tps"]}}}' >blend.json
    local input
    for input in file.tps '--dp-size 8 --dp-rank 1 file.tps' lines mixed '--blend blend.json'; do
        # shellcheck disable=SC2086
        ends 0 '^[^;]*: 1 split$' pack-collate --max-tokens 64 $input
        # shellcheck disable=SC2086
        ends 0 '^[^;]*$' pack-collate --max-tokens 64 --layout fixed $input
    done
    dna-prep --acgt-only <<<'{"input_ids":[65,67,71],"completion_mask":[0,1,1]}' >prompt
    ends 1 'their prompt' pack-collate --max-tokens 2 prompt
}

@test "windows get the same labels and weights before and after doc-mix, and keep them in shards" {
    dna "$(bases 700)" "$(bases 90)" >in
    local prep=(dna-prep --acgt-only --lowercase-weight 0.25 --uppercase labels)
    local mix=(doc-mix --quiet --split 64 --overlap 8 --wrap) pack=(pack-collate --max-tokens 256 --pad-sequences-to 4)
    "${mix[@]}" in | "${prep[@]}" | "${pack[@]}" >want
    "${prep[@]}" in | "${mix[@]}" >windows
    prints want "${pack[@]}" windows
    cp-shard --cp-size 2 want | cp-shard --cp-size 2 --merge --json >merged
    # The target of a cell is the next input.
    jq -se '[.[] | .input_ids[0] as $ids | .cu_seq_lens_q_padded as $starts
            | range($ids | length - 1) as $t | select($starts | index($t + 1) | not)
            | ([$ids[$t + 1]] | implode) as $next | [.shift_labels[0][$t], .loss_weights[0][$t]]
            | if $next | test("^[ACGT]$") then . == [$ids[$t + 1], 1]
              elif $next | test("^[acgt]$") then . == [$ids[$t + 1] - 32, 0.25]
              else .[0] == -100 end]
        | length > 800 and all' merged
}

@test "val-eval scores upper-case targets after lower-case inputs" {
    dna ACgtNa | dna-prep --acgt-only --lowercase-weight 0.25 --uppercase labels |
        pack-collate --max-tokens 8 --json >packed
    # Each logit is 0 but that of G, so G costs ln 2 and any other target ln 254.
    jq -c '.logits = [.input_ids[] | map([range(128) | if . == 71 then 127 | log else 0 end])]' packed >logits
    gives '[.tokens, .correct, .weight_sum, (.weighted_loss * 1e4 | round)]' '[4,1,1.75,48453]' val-eval logits
}
