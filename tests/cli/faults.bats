#!/usr/bin/env bats
# When the machine or the input is against a tool, it says so and leaves nothing that looks whole.

load ../helpers

setup_file() {
    export FAULTS_LIBRARY=$BATS_FILE_TMPDIR/faults.so
    ${CC:-cc} -D_GNU_SOURCE ${TRAINPIPE_SANITIZED:+-DSANITIZED} -shared -fPIC \
        -o "$FAULTS_LIBRARY" "$TESTS/reference/faults.c" -ldl
}

# capped MEBIBYTES COMMAND...: with so much address space, and 30 seconds of the CPU.
capped() (
    [[ -n ${TRAINPIPE_SANITIZED:-} ]] || ulimit -v $(($1 << 10))
    ulimit -t 30
    "${@:2}"
)

unsanitized() {
    [[ -z ${TRAINPIPE_SANITIZED:-} ]] || skip 'AddressSanitizer takes memory in its own way'
}

@test "a full disk under any output leaves all the old files" {
    check faults full_disk
}

@test "files are synced before they are named, and no failed call leaves old ones beside new" {
    check faults replacing failed_calls
}

@test "SIGTERM at any call leaves all old files or all new, and SIGKILL never some of each" {
    check faults replacing signalled_calls
}

@test "a signal in mid-input leaves the old files, and no others" {
    check faults interrupted
}

@test "a producer that is killed fails every tool after it" {
    check faults dead_producer
}

@test "a rank whose reader leaves ends cp-shard, without the other ranks' files" {
    documents 50 >docs
    doc-mix --quiet --epochs 200 docs | pack-collate --max-tokens 4096 --pad-sequences-to 4 >in
    mkfifo out1
    timeout 60 head -c 1 out1 >/dev/null 3>&- &
    ends 141 '^$' cp-shard --cp-size 2 in -o 'out{rank}' --stats stats
    same "$(find . -type f | sort | xargs)" './docs ./in'
}

@test "a full disk under doc-mix's temporary file is named" {
    documents 200 >docs
    ends 1 'temporary file in .*too large; TMPDIR' prlimit --fsize=9999 doc-mix docs
}

@test "a mapped file may grow, but not shrink or be written anew" {
    check faults changed_input
    check faults growing_input
}

@test "any allocation, mapping or thread may fail: the result is right, or there is none" {
    unsanitized
    check faults failed_allocations
}

@test "a bomb of blank lines takes no memory, or meets the limit" {
    check bombs blank_lines
}

@test "a bomb of one line, document or frame meets the limit" {
    check bombs long_records
}

@test "a line is refused past 1 GiB, and a frame past 16 GiB or when memory runs out" {
    unsanitized
    check bombs default_limits
}

@test "a header may have 100 MB and no more, and no JSON is nested without end" {
    check bombs headers
}

@test "flags are refused past their limits, and cost little at them" {
    local pack=(capped 900 pack-collate --threads 1 --batch-size 1) names
    gives .input_ids '[[2147483647]]' "${pack[@]}" --json --max-tokens 2147483647 <<<'[2147483647]'
    ends 1 2147483647 "${pack[@]}" <<<'[2147483648]'
    ends 2 2147483647 "${pack[@]}" --max-tokens 2147483648 <<<'[1]'

    "${pack[@]}" --dtype int32 --no-position-ids --pad-to-multiple-of $((1 << 24)) --stats stats <<<'[1]' >/dev/null
    gives .padding $(((1 << 24) - 1)) cat stats
    ends 2 16777216 "${pack[@]}" --pad-to-multiple-of $(((1 << 24) + 1)) <<<'[1]'
    ends 2 16777216 "${pack[@]}" --pad-sequences-to $(((1 << 24) + 1)) <<<'[1]'
    ends 2 'padding multiple' "${pack[@]}" --pad-sequences-to $((1 << 24)) --pad-to-multiple-of 129 <<<'[1]'

    names=$(seq -s, -f 'k%g' 24)
    jq -c 'split(",") | map({(.): [7]}) | add | .input_ids = [1]' <<<"\"$names\"" >wide
    gives '[.k1, .k24]' '[[[7]],[[7]]]' "${pack[@]}" --json --keep "$names" wide
    ends 2 'at most 24' "${pack[@]}" --keep "$names,more" wide

    "${pack[@]}" --shift-labels <<<'[5,6]' >row
    capped 900 cp-shard --threads 1 --cp-size 4096 row >shards
    gives '.input_ids[0] | [length, .[:3]]' '[8192,[5,6,0]]' capped 900 cp-shard --threads 1 --cp-size 4096 --merge --json shards
    ends 2 4096 cp-shard --cp-size 4097 row
    jq -nc 'range(4096) | {"wte.weight": [[0.5, .]]}' >rows
    gives .rows 4096 capped 900 tev-stat --threads 1 --tp-size 4096 rows
    ends 2 4096 tev-stat --tp-size 4097 rows
    ends 2 4096 val-eval --tp-size 4097 rows
}

@test "padding that would take a batch past 2^31 - 1 tokens is refused before it is made" {
    jq -nc '{input_ids: [range(262144) | [1]]}' >rows
    ends 1 2147483647 capped 300 cp-shard --threads 1 --cp-size 4096 rows
}

@test "under any cap on its memory, a model gives its loss or says that memory ran out" {
    unsanitized
    local score=(val-eval --device cpu --threads 2 --model "$TESTS/conformance/cases/models/llama" ids)
    local least=16 ran=0 refused=0 isa size status
    echo '[1,2,3,4,5]' >ids
    until capped $least val-eval --version &>/dev/null; do ((least += 2, least < 2000)); done
    # At the scalar level the products are oneDNN's, which does not check all its allocations.
    for isa in avx512 scalar; do
        TRAINPIPE_ISA=$isa "${score[@]}" | jq .loss >want
        for size in $(seq $least 3 $((least + 100))) $((least + 1000)); do
            status=0
            TRAINPIPE_ISA=$isa capped "$size" "${score[@]}" >got 2>said || status=$?
            if ((status)); then
                same "$isa, $size MiB: $status $(grep -ci memory said)" "$isa, $size MiB: 1 1"
                ((++refused))
            else
                gives .loss "$(<want)" cat got
                ((++ran))
            fi
        done
    done
    ((ran && refused))
}

@test "blends and groups are refused past their limits" {
    echo '[1]' >a
    refused() { jq -nc "{sources: {a: {files: \"a\"}}} + $2" >blend.json && ends 1 "$1" capped 900 doc-mix --threads 1 --blend blend.json; }
    refused 'tokens: .* to 1152921504606846976' '{tokens: 2e18}'
    refused 'epochs: .* to 2147483647' '{epochs: 2147483648}'
    refused 'over the limit of 16777216' '{sources: [{key: "\(range(4097))", value: {files: "a"}}] | from_entries,
        phases: [{from_tokens: (range(4095) + 1), weights: {"0": 1}}]}'
    ends 1 'over the limit of 100 MB' capped 900 doc-mix --threads 1 --blend <(yes ' ')

    seq -f '{"input_ids":[1],"group":0,"choice":%g}' 0 65535 | tensor-cat -o a
    refused 'over the limit of 65535 documents' '{}'
    ends 1 'over the limit of 65535 sequences' pack-collate --max-tokens 99999 a
    tensor-cat --take 65535 a | pack-collate --max-tokens 99999 --stats stats -o out
    gives .batches 1 cat stats
    ends 2 'at most 64' tok-encode --tokenizer bytes --choices "$(seq -s, 65)" a
}
