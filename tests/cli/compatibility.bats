#!/usr/bin/env bats
# Users keep files, and resume runs, across releases. The first release wrote data/streams-1, by the
# commands listed there, and gave these sums. If a test fails, mend the code, not the file or the sum.

load ../helpers

STORED=$TESTS/data/streams-1

@test "stored streams and JSON lines open whole" {
    check compatibility contents "$STORED"
}

@test "each tool makes of them what it made then" {
    check compatibility commands "$STORED"
}

@test "stored logits are scored, and saved reports merged" {
    check compatibility reports "$STORED"
}

@test "the order of doc-mix never changes" {
    documents 500 >a
    documents 30 >b
    sum() { doc-mix --json "$@" a b | jq .doc_id | sha256sum; }
    same "$(sum --seed 7 --epochs 3)" '07e25a4128e4eea619914b5f959f750e5d318e6bb381a7695ab54e7eaa59e45f  -'
    same "$(sum --weights 0.7,0.3 --tokens 50000)" '4fc5ed0dcf86c33bd925850f9974ca1e9de17357f45b943ea3f8872fab2e443b  -'
}

@test "the masks and the best-fit order never change" {
    documents 500 | pack-collate --json --max-tokens 256 --strategy best-fit --buffer-tokens 9000 \
        --objective mlm --mask-id 4 --vocab-size 1000 --special-ids 0,1,2 --seed 7 >out
    same "$(jq -c '[.input_ids, .labels, .cu_seq_lens_q]' out | sha256sum)" \
        '2e4b4202639efab5f5d476d9fc486043b43718ab0b69d1a1d5a3908ca3bb5db1  -'
}

@test "nor does any tensor of a shuffled, best-fit or masked run" {
    documents 500 | jq -c '.meta = {vocab_size: 1000, mask_id: 4, special_ids: [0, 1, 2]}' >a
    head -n 30 a >b
    while read -r sum command; do
        read -ra words <<<"$command"
        same "$("${words[@]}" --quiet | check compatibility digest) $command" "$sum $command"
    done <<'END'
8f1c3f942d4cd91fab7b32b617e03658e6a00d099ce14d2dd36ef3b83e87cfaa doc-mix --seed 7 --epochs 3 a b
9808d6eb40491b28257ae7da5ef9e58039888edea308897f7ce9596a52a89c22 doc-mix --split 40 a
0f8126fc4d1b2962cf2169ebabffa84b2b28f388da6b285fa0d33a5aa9e6c3fa doc-mix --weights 0.7,0.3 --tokens 200000 a b
2b99ea093fed1ef0096af3bf6873bd45087406015cafcacb3ee84c9a642c5b42 pack-collate --max-tokens 256 --strategy best-fit --buffer-tokens 9000 --doc-ids a
b8d58c5ca5b0131d7661c2f5d6835fc2d38810c3a06ac596136aa69f0c55687a pack-collate --max-tokens 512 --strategy best-fit --batch-size 7 --pad-sequences-to 8 --dp-size 3 --dp-rank 2 a
b4a339e3ec17ab59f32cd847a6672ac8de3fbbd08c1d1f39adc71f31ce6a5b46 pack-collate --max-tokens 512 --strategy best-fit --layout padded --seed 1 a
a6ab33ed107cbd0ae449b18e7eb9a9f553f307d49a95b02b4c3859cfd75bf533 pack-collate --max-tokens 256 --strategy fill --objective mlm a
c97a47e67c36cd03626528a077ad8da8ca52b6f745875a45b2ff210c092db6b7 pack-collate --batch-size 8 --layout fixed --max-length 64 --objective mlm --mlm-probability 0.5 --seed 9007199254740993 a
1c41e3739902952b73131559b681a35b31ef767f30328c67423ca98f140f4beb pack-collate --max-tokens 256 --objective mlm --rng torch --rng-pad 8 a
18fdf699a3329bcaa3668d70cf95726ca23e92a804ac9618bec3b0c77597f40d pack-collate --batch-size 8 --layout padded --objective mlm --rng torch --seed 3 --dp-size 2 --dp-rank 1 --skip-steps 5 a
END
}

# Users store marks, and change blends in mid-run. The test of the reference vouches for this order.
@test "the order of a blend never changes, and stored marks go on working" {
    documents 500 | tensor-cat -o web.tps
    documents 90 | tensor-cat --to megatron -o code
    echo '{"seed": 7, "tokens": 40000, "phases": [{"from_tokens": 9000, "weights": {"web": 1, "code": 1}}],
        "sources": {"web": {"files": ["web.tps"], "held_out": 0.1}, "code": {"files": ["code"]}}}' >blend.json
    same "$(doc-mix --blend blend.json --json | jq -c '[.source, .doc_id]' | sha256sum)" \
        'e8739c3995a089000451c29e148fc2266aec0dd33fa2439ac3c8e94ef9ec3cfd  -'
    while read -r mark arguments; do
        read -ra words <<<"--max-tokens 256 --buffer-tokens 5000 --batches-per-step 2 $arguments"
        pack-collate --quiet "${words[@]}" --skip-steps 30 >want
        prints want pack-collate "${words[@]}" --resume "$mark"
    done <<'END'
step30-1HMoGFABPjFOPGVrY1 web.tps
step30-1Tx4LFME-8000TLzAwpYZPZBjJLDIVvSCEZLiD-ep01 --blend blend.json --strategy fill
step30-1UTiDOwGQeRwWyTo21TLzAwpYZPZBjJLDIVvSCEZLiRQd031 --blend blend.json --strategy best-fit --balance steps
step30-1EZ4GJLAL4FOPGVrY1 web.tps --objective mlm --mask-id 1 --vocab-size 1000 --special-ids 1
END
}

# These sums are not the first release's, whose order for such input is now that of --allow-copies.
# They pin the order that a Python state calls version 2.
@test "the order of batches for input with repeats never changes" {
    documents 300 >large
    head -n 30 large >small
    doc-mix --epochs 3 small -o epochs
    doc-mix --epochs 3 --split 40 small -o pieces
    doc-mix --weights 1,1 --tokens 30000 large small -o blend
    while read -r sum arguments; do
        read -ra words <<<"$arguments"
        same "$(pack-collate --quiet "${words[@]}" | check compatibility digest) $arguments" \
            "$sum $arguments"
    done <<'END'
685c7b61d25ac0ba19c5d752b6e0897dbdc9784f0cdc7030c6ec5fd326773bd6 epochs --max-tokens 512
3594d61a16c0166642d0add25b53ebf9c10070ffb3bac436653031249fa2097b blend --max-tokens 2048
921262625350fd9f70ff7cd0d7e788d0347fb884b89d47fed336ffc5b807c5f0 epochs --max-tokens 512 --strategy fill --drop-last
3db221bb3f5353ebce721b6466d2b3f58857e2a88337d4ad4aa344c3f0d6fe58 blend --max-tokens 2048 --strategy fill --max-length 40
0f09fd7034f2d3a0d0f28886d7b05cc2795bfc9f87a89775e44c94b805e79381 blend --batch-size 32 --layout fixed --max-length 64
fa26e2efc159d014f9ce34a45dfa76d5d9793b26568030a6be8def10f21991c8 epochs --max-tokens 512 --strategy best-fit
c3aa28c8aa8a105755ad7d1e96b6ae7b314839f4df2540adbe19f72d81fdd609 epochs --max-tokens 512 --strategy best-fit --buffer-tokens 900 --dp-size 2 --dp-rank 1 --skip-steps 3
27799b7d8432e8a33d8ddae7ecd9effb3ee91456528599b7636bc2316148bfcd pieces --batch-size 7 --strategy best-fit --layout padded --drop-last
9bbcfbba61d8d5e1a9858e0084986e641b839d593a23c4fe32f0710b2d4c8764 blend --max-tokens 1024 --strategy best-fit --buffer-tokens 9000 --pad-sequences-to 8 --seed 7
b3b37c826163b4f6985c7121e38fb0004c2f3ea277ea7467f873160712025756 blend --max-tokens 1024 --strategy best-fit --layout padded
END
}

# The release that added these gave the sums; the tests of the references vouch for its draws.
@test "crops, the draws of --one-per, windows and strands never change" {
    documents 200 | jq -c '{input_ids: [1000, .input_ids[], 1001], family: (.input_ids[0] % 23),
        meta: {special_ids: [1000, 1001]}}' | tensor-cat --keep family -o a
    documents 60 | jq -r '">s", (.input_ids | map("ACGTacgtNR"[. % 10:][:1]) | add)' |
        tok-encode --quiet --tokenizer bytes --format fasta -o dna
    while read -r sum command; do
        read -ra words <<<"$command"
        same "$("${words[@]}" --quiet | check compatibility digest) $command" "$sum $command"
    done <<'END'
6cf348816b72824838eb4e676cda3efaf9bec7ed538e8b702042b795392182fb pack-collate --max-tokens 256 --max-length 24 --overlong crop a
1437ceda0d879114e635816eaf97bfb6485a9586e04ad827bbade83694b9c339 pack-collate --max-tokens 256 --max-length 24 --overlong crop --strategy best-fit --seed 7 --dp-size 5 --dp-rank 3 a
1a66fc16d20b051779b039fed5868ad440f4cffcc8dbf3b060b285968538ec92 doc-mix --one-per family --epochs 4 --seed 7 a
39ac4ffa71b7519fb0a01d915768f84fb24fc4afdca93f29dc5ee3c830f92799 doc-mix --split 24 --overlap 5 --epochs 2 a
a46e1eea149876009ef556f0fb8348c9375537a9ca0ebea7d985b60a529431d7 doc-mix --split 24 --overlap 5 --wrap --one-per family a
d1e545b92b6dcb153e00298aae0f9337825fc991e6130525373e872138b29f27 dna-prep --reverse-complement 0.5 dna
edd55eb5e1744a95443a428403c0fde1d1586a8164951b61bbe6ab5fefd881e9 dna-prep --reverse-complement 0.3 --seed 7 --acgt-only --lowercase-weight 0.1 --uppercase all dna
END
}

# The release that added the index wrote this file, by tensor-cat --keep name -o, and gave the mark.
@test "a stored stream with an index and fields opens whole, seeks, and resumes from a stored mark" {
    cp "$TESTS/data/streams-2/indexed.tps" .
    local values='[.input_ids, .group, .choice, .name, .loss_weights, .completion_mask]'
    documents 100 | jq -c '(input_line_number - 1) as $d | {input_ids, group: ($d / 2 | floor),
        choice: ($d % 2), name: "\u00e9\($d)", loss_weights: (.input_ids | map(. % 4 / 2)),
        completion_mask: (.input_ids | map(. % 2 == 1))}' | jq -c "$values" >want
    tensor-cat --json indexed.tps | prints want jq -c "$values"

    # A file that could not seek would need the temporary folder.
    echo '{"sources": {"a": {"files": ["indexed.tps"]}}}' >blend.json
    TMPDIR=/nowhere doc-mix --blend blend.json --json | prints want jq -sc "sort_by(.doc_id)[] | $values"

    echo '{"seed": 7, "epochs": 2, "sources": {"a": {"files": ["indexed.tps"], "held_out": 0.1}}}' >blend.json
    set -- pack-collate --quiet --blend blend.json --max-tokens 256 --strategy best-fit \
        --buffer-tokens 2000 --overlong crop --max-length 40 --keep name
    same "$("$@" | check compatibility digest)" 4c07abca28912d8f9ceb29ae6bafc2f4642099d4fbf6ef344e1b336828e17845
    "$@" --skip-steps 12 >want
    prints want "$@" --resume step12-1IWtXEPEIjQISBBg30VMYxLcwWzVIbwAL_OcwKTGXbXZ201
}
