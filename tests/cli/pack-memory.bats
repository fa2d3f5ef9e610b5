#!/usr/bin/env bats
# pack-collate stays under 64 MB however large a step is, and best fit adds little to its tokens.

load ../helpers

# within MB COMMAND...: it succeeds, and its resident memory stays below that. Under the sanitizers,
# which need memory of their own, it only has to succeed.
within() {
    python3 -S -c '
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
if usage.ru_maxrss >> 10 >= int(sys.argv[1]) and not os.environ.get("TRAINPIPE_SANITIZED"):
    sys.exit(f"{usage.ru_maxrss >> 10} MB: {sys.argv[2:]}")
sys.exit(status != 0)' "$@"
}

# repeated N FILE
repeated() {
    local files=() i
    for ((i = 0; i < $1; i++)); do files+=("$2"); done
    cat "${files[@]}"
}

# 300 documents with 14,000 tokens, some with ids of more than 16 bits, and all kinds of fields.
varied() {
    documents 300 | jq -c '(.input_ids | length) as $n
        | .input_ids[0] += (if $n == 50 then 70000 else 0 end)
        | {input_ids, n: "s\($n)", w: (.input_ids | map(. / 8)), bytes: $n,
           loss_mask: (if $n % 5 == 0 then .input_ids | map(. % 2) else null end),
           meta: {special_ids: [0, 7], mask_id: 7, vocab_size: 80000, dataset: "d"}}'
}

@test "a rank of 100,000 that reads a pipe holds no step in memory" {
    documents 2000 | tensor-cat >docs
    for flags in '--dp-rank 0' '--dp-rank 99999' '--dp-rank 7 --batches-per-step 2 --balance ranks'; do
        # shellcheck disable=SC2086
        repeated 250 docs | within 64 pack-collate --max-tokens 8192 --dp-size 100000 $flags >out
    done
}

@test "nor does one that reads a file of tiny documents" {
    seq -f '[%.0f]' 100000 >lines
    repeated 15 lines | tensor-cat -o docs.tps
    within 64 pack-collate --max-tokens 512 --dp-size 100000 --dp-rank 99999 docs.tps >out
}

@test "a batch that has waited in a temporary file is the same, also when it fills the last step" {
    varied >first
    tensor-cat --keep n --keep w first >docs
    repeated 200 docs >all
    local shown='del(.meta.step, .meta.resume, .meta.repeated)' flags rank batches
    for flags in '--strategy fill' '--objective mlm --max-length 40 --overlong crop' \
        '--layout fixed --max-length 256 --shift-labels --label-next-row'; do
        # shellcheck disable=SC2206
        local pack=(pack-collate --quiet --max-tokens 1024 --keep n --keep w --doc-ids $flags)
        "${pack[@]}" --json first | sed -n 4p | jq -c "$shown" >want
        "${pack[@]}" --stats stats all >/dev/null
        batches=$(jq .batches stats)
        for rank in 3 $((2 * batches + 3)); do
            "${pack[@]}" --json --dp-size 100000 --dp-rank $rank all | jq -c "$shown" | cmp - want
            repeated 200 docs | "${pack[@]}" --json --dp-size 100000 --dp-rank $rank |
                jq -c "$shown" | cmp - want
        done
    done
}

@test "without a temporary file, batches wait in memory, and a rank that needs none makes none" {
    documents 2000 | tensor-cat >docs
    repeated 60 docs >all
    local pack=(pack-collate --max-tokens 8192 --dp-size 1000)
    "${pack[@]}" --dp-rank 900 all >want
    TMPDIR=missing prints want "${pack[@]}" --dp-rank 900 all
    TMPDIR=missing ends 0 'wait in memory.*missing.*TMPDIR' "${pack[@]}" --dp-rank 900 all
    TMPDIR=missing ends 0 $'^[^\n]*--drop-last: [0-9]+$' "${pack[@]}" --dp-rank 900 --drop-last all
}

@test "spilled batches are the same under --balance, --rng torch, groups, a resume and a full disk" {
    varied | jq -c '. + if .bytes % 2 == 0 then {group: "g", choice: (.bytes % 4)} else {} end' |
        tensor-cat --keep n --keep w >docs
    repeated 400 docs >all
    local flags
    for flags in '--balance ranks --objective mlm --rng torch' '--balance steps --buffer-tokens 9999' \
        '--strategy best-fit --buffer-tokens 300000 --layout padded --objective mlm'; do
        # shellcheck disable=SC2206
        local pack=(pack-collate --max-tokens 8192 --keep n --keep w --doc-ids --dp-size 200
            --dp-rank 150 --batches-per-step 3 $flags)
        TMPDIR=missing "${pack[@]}" --json all >want 2>said
        grep -q 'wait in memory' said
        "${pack[@]}" --json all | cmp - want
        (ulimit -f 100 && "${pack[@]}" --json all 2>said) | cmp - want
        grep -q 'wait in memory.*too large' said
        sed 1,3d want >rest
        prints rest "${pack[@]}" --json --resume "$(head -1 want | jq -r .meta.resume)" all
    done
}

@test "best fit keeps ids of more than 16 bits, also at the ends of a crop" {
    jq -nc 'range(9000) | {input_ids: [(if . == 4100 then 65536 else 1 end), 5, 5, 5, 5, 5, 5, 5, 5,
        (if . == 8500 then 70000 else 2 end)]}' >docs
    gives '.input_ids[0] | group_by(.) | map([.[0], length])' \
        '[[1,8999],[2,8999],[5,18000],[65536,1],[70000,1]]' \
        pack-collate --json --max-tokens 36000 --max-length 4 --overlong crop --strategy best-fit \
        --special-ids 1,2,65536,70000 docs
}

@test "best fit holds a few bytes for each tiny document, of a pipe or a blend" {
    seq -f '[%.0f]' 100000 | tensor-cat >docs
    repeated 20 docs | within 64 pack-collate --max-tokens 8192 --strategy best-fit --stats stats >/dev/null
    gives '[.tokens_out, .batches]' '[2000000,245]' cat stats
    repeated 8 docs | within 64 pack-collate --max-tokens 2 --strategy best-fit \
        --dp-size 1000 --dp-rank 0 >/dev/null
    seq -f '[%.0f]' 400000 | tensor-cat -o docs.tps
    echo '{"tokens":800000,"sources":{"a":{"files":["docs.tps"]}}}' >blend.json
    within 64 pack-collate --max-tokens 8192 --strategy best-fit --blend blend.json \
        --dp-size 32 --dp-rank 0 >/dev/null
}

@test "a Megatron index is let go as it is read" {
    python3 -S -c '
import array, struct
n = 4_000_000
with open("ones.idx", "wb") as index:
    index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, n, n + 1))
    for items in array.array("i", [1]) * n, array.array("q", range(0, 2 * n, 2)), array.array("q", range(n + 1)):
        index.write(items)
with open("ones.bin", "wb") as ids:
    ids.truncate(2 * n)'
    within 64 pack-collate --max-tokens 8192 --dp-size 4 --dp-rank 0 ones.idx >/dev/null
}
