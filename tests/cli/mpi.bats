#!/usr/bin/env bats
# shellcheck disable=SC2030,SC2031 # each test exports variables for itself alone
# --mpi, with all ranks on this host. One process, which the other files check, gives the answers.

load ../helpers
load ../ranks

MODELS=$TESTS/conformance/cases/models

# with_logits: adds 11 logits a position to batches, by a formula, and brings the labels below that.
with_logits() {
    jq -c '.labels[][] |= (if . < 0 then . else . % 11 end)
        | .logits = [.input_ids[] | map(. as $id | [range(11) | (. * $id) % 7 / 2])]'
}

@test "collectives give the sums and parts of the right ranks, in every group" {
    needs_mpi
    [[ -e $TOOLS/../tests/collectives ]] || skip "make test-programs builds the program"
    ranks 8 "$TOOLS/../tests/collectives" host 2 2 1
    ranks 6 "$TOOLS/../tests/collectives" host 3 1 2
}

@test "a model's reports are equal on 1, 2, 3 and 8 ranks" {
    needs_mpi
    texts 500 >large.jsonl
    texts 2 >small.jsonl
    touch none.jsonl
    local job=(--model "$MODELS/llama" large.jsonl none.jsonl small.jsonl)
    val-eval "${job[@]}" >want
    gives '.batches > 3' 'true false false' cat want
    on 1,2,3,8 val-eval "${job[@]}"
}

@test "a model's reports are equal on mixed layouts" {
    needs_mpi
    texts 300 >docs
    local job=(--model "$MODELS/gpt2" --micro-batch-tokens 300 docs)
    val-eval "${job[@]}" >want
    on '2 --pp-size 2,3 --tp-size 3,8 --pp-size 2 --tp-size 2,8 --pp-size 2 --cp-size 2 --order dp-cp-tp-pp' val-eval "${job[@]}"
}

@test "tensor- and context-parallel ranks give each token of every family its loss" {
    needs_mpi
    export TOLERANCE=1e-4
    # Three ranks divide neither the heads nor the key-value heads, and the last micro-batch has
    # fewer tokens than context parallelism has pieces.
    { texts 6 && jq -nc '{input_ids: [range(48)]}, {input_ids: [0, 7]}'; } >docs
    jq -c '{input_ids: (.input_ids[:40] | map(. % 32))}' docs |
        pack-collate --batch-size 3 --objective mlm --mask-id 32 --vocab-size 33 --pad-id 1 --mlm-probability 0.4 >masked
    for model in "$MODELS"/*; do
        local job=(--model "$model" --per-token --micro-batch-tokens 48 docs)
        [[ $model != *bert && $model != *roberta && $model != */esm ]] || job[-1]=masked
        val-eval "${job[@]}" >want
        on '6 --tp-size 3 --cp-size 2' val-eval "${job[@]}"
    done
}

@test "there may be more tensor-parallel ranks than heads, and a sequence may span chunks and ranks" {
    needs_mpi
    export TOLERANCE=1e-4
    texts 6 >docs
    for model in olmo2 gpt_neox; do
        local job=(--model "$MODELS/$model" --per-token --micro-batch-tokens 5 --vocab-size 60 docs)
        val-eval "${job[@]}" >want
        on '7 --tp-size 7,3 --cp-size 3' val-eval "${job[@]}"
    done
}

@test "reports of documents and tokens are equal on several ranks, and in the same order" {
    needs_mpi
    # A few tokens do not average out the rounding that other neighbours in a micro-batch bring.
    export TOLERANCE=1e-4
    texts 200 >docs
    for grain in --per-document --per-token; do
        val-eval --model "$MODELS/qwen2" $grain docs >want
        on '6 --tp-size 2' val-eval --model "$MODELS/qwen2" $grain docs
    done
    jq -c '.input_ids |= map(. % 32)' docs | pack-collate --max-tokens 200 --max-length 40 \
        --objective mlm --mask-id 32 --vocab-size 33 --batches-per-step 9 -o masked.tps
    local job=(--model "$MODELS/esm" --per-document masked.tps)
    val-eval "${job[@]}" >want
    on '4 --pp-size 2' val-eval "${job[@]}"
}

@test "ranks gather in the middle of a document, and again at the end" {
    needs_mpi
    # The windows hold 2.4 million tokens, but the model runs only those with a label.
    jq -nc '[range(50000) | . % 61] | {input_ids: ., labels: map(-100)} | .labels[range(9; 50000; 997)] = 5' >docs
    for grain in --per-document --per-token; do
        local job=(--model "$MODELS/llama" --stride 1 "$grain" docs)
        val-eval "${job[@]}" >want
        TOLERANCE=1e-4 on '4 --pp-size 2' val-eval "${job[@]}"
    done
}

@test "given logits are shared by batch and by vocabulary, whole or in slices" {
    needs_mpi
    documents 20 | pack-collate --json --max-tokens 128 | with_logits >whole
    jq -c '.logits[][] |= .[:4]' whole >low
    jq -c '.logits[][] |= .[4:]' whole >high
    paste -d '\n' low high >both
    val-eval --input set=whole >want
    on '3,6 --tp-size 3,4 --tp-size 2 --pp-size 2' val-eval --input set=whole
    on '4 --tp-size 2' val-eval --input set=low --input set=high
    on '2 --tp-size 2' val-eval --input set=both
}

@test "a batch and its repeat are not taken for two slices" {
    needs_mpi
    documents 3 | pack-collate --json --max-tokens 256 --batches-per-step 2 | with_logits >whole
    val-eval whole >want
    on '2 --tp-size 2' val-eval whole
}

@test "tev-stat divides a matrix by rows, or takes a shard on each rank" {
    needs_mpi
    jq -nc '{"wte.weight": [range(7) as $r | [range(5) | ($r * 31 + . * . * 17) % 23 / 4 * $r + 0.0]]}' >whole
    jq -c '.[] |= .[:3]' whole >top
    jq -c '.[] |= .[3:]' whole >bottom
    tev-stat --lowest 3 --vocab-size 6 whole whole whole >want
    on 2,3,8 tev-stat --lowest 3 --vocab-size 6 whole whole whole
    tev-stat whole >want
    on '8 --tp-size 2 --pp-size 2' tev-stat whole
    tev-stat --tp-size 2 --vocab-size 6 top bottom >want
    on '2,8 --pp-size 2' tev-stat --tp-size 2 --vocab-size 6 top bottom
    tev-stat --tp-size 2 --gather last-dim top top >want
    on 4 tev-stat --tp-size 2 --gather last-dim top top
}

@test "tev-stat divides a checkpoint's chunks, or takes a rank's folder on each rank" {
    needs_mpi
    cp -R "$TESTS/data/checkpoints/." .
    set -- tev-stat --lowest 3 --vocab-size 5 olmo columns megatron lightning.ckpt Q8_0.gguf
    "$@" >want
    on '3,4 --cp-size 2' "$@"
    tev-stat --tp-size 2 megatron/mp_rank_0?_000 >want
    on 2 tev-stat --tp-size 2 megatron/mp_rank_0?_000
}

@test "cp-shard scatters the bytes that one process writes, a group for each input" {
    needs_mpi
    for dp in 0 1; do
        documents 60 | pack-collate --max-tokens 256 --pad-sequences-to 6 --dp-size 2 --dp-rank $dp -o in$dp.tps
        cp-shard --cp-size 3 in$dp.tps -o "want$dp-{rank}" --stats want$dp.json
    done
    ranks 6 cp-shard --mpi --cp-size 3 'in{dp_rank}.tps' -o 'got{rank}' --stats got.json
    for rank in 0 1 2 3 4 5; do cmp "want$((rank / 3))-$((rank % 3))" got$rank; done
    cmp want0.json got.json
    touch none.jsonl
    ranks 2 cp-shard --mpi --cp-size 2 none.jsonl -o 'none{rank}.tps'
    tensor-cat --check none0.tps none1.tps
}

@test "an error on one rank ends the job with its message, and leaves no output" {
    needs_mpi
    printf '%s\n' '{"input_ids":[[1,2]],"labels":[[1,2]]}' '{"input_ids":[[1,5000]],"labels":[[1,2]]}' >in
    ends 1 'rank 1: in: line 2: .*id 5000' ranks 3 val-eval --mpi --model "$MODELS/llama" in -o out
    documents 60 | pack-collate --max-tokens 256 --pad-sequences-to 4 | head -c 30000 >cut.tps || true
    ends 1 'cut.tps: frame' ranks 2 cp-shard --mpi --cp-size 2 cut.tps -o 'out{rank}'
    documents 9 | pack-collate --max-tokens 256 --pad-sequences-to 4 >good.tps
    ln -s /dev/full full1
    ends 1 'rank 1: full1: No space' ranks 2 cp-shard --mpi --cp-size 2 good.tps -o 'full{rank}'
    same "$(find . -mindepth 1 | sort | paste -sd ' ')" './cut.tps ./full1 ./good.tps ./in'
}

@test "every rank's warnings arrive, each text once" {
    needs_mpi
    # Only the rank that runs a batch looks at its loss_mask.
    local job=(--bind-to none val-eval --mpi --model "$MODELS/llama")
    local plain='{"input_ids":[[1]],"shift_labels":[[1]]}'
    local masked='{"input_ids":[[1]],"shift_labels":[[1]],"loss_mask":[[0]]}'
    local warning="a batch's loss_mask is not applied: every label but -100 is scored"
    printf '%s\n' "$plain" "$masked" "$plain" >second
    printf '%s\n' "$plain" "$masked" "$masked" >later
    printf '%s\n' "$masked" "$masked" "$masked" >all
    ends 0 "^val-eval: rank 1: $warning\$" ranks 3 "${job[@]}" second
    ends 0 "^val-eval: rank 1 and 1 more: $warning\$" ranks 3 "${job[@]}" later
    ends 0 "^val-eval: $warning\$" ranks 3 "${job[@]}" all
    ends 0 '^$' ranks 3 "${job[@]}" --quiet later
    printf '%s\n' "$plain" "$masked" "$plain" '{"input_ids":[[5000]],"shift_labels":[[1]]}' >bad
    ends 1 "rank 1: $warning.*rank 1: bad: line 4" ranks 2 "${job[@]}" bad
}

@test "warns when mpirun binds a rank to fewer CPUs than it would use" {
    needs_mpi
    echo '{"logits":[[[0,1]]],"shift_labels":[[1]]}' >in
    ends 0 '^$' ranks 1 --bind-to none val-eval --mpi in
    ends 0 '^$' ranks 1 --bind-to hwthread val-eval --mpi --threads 1 in
    (($(env -u OMP_NUM_THREADS nproc) > 1)) || skip "there is only one CPU"
    ! grep -qs '^\([0-9]*\) \1$' /sys/fs/cgroup/cpu.max || skip "the quota is one CPU"
    ends 0 'bound to 1 of .*--bind-to none' ranks 1 --bind-to hwthread val-eval --mpi in
    ends 0 'bound to 1 of' ranks 1 --bind-to hwthread val-eval --mpi --threads 2 in
}

@test "a rank that is killed ends the job, and leaves no output" {
    needs_mpi
    mkfifo feed
    # shellcheck disable=SC2016
    ranks 2 bash -c 'echo $$ >"pid$OMPI_COMM_WORLD_RANK"; exec cp-shard --mpi --cp-size 2 feed -o "out{rank}"' 3>&- &
    local launcher=$! status=0
    exec {feed}>feed # returns once the ranks have met and the first one reads
    kill -KILL "$(cat pid1)"
    wait $launcher || status=$?
    exec {feed}>&-
    ((status != 0 && status != 124))
    same "$(find . -mindepth 1 | sort | paste -sd ' ')" './feed ./pid0 ./pid1'
}

@test "refuses jobs that cannot work" {
    echo '[1,2]' >docs
    ends 2 'for --mpi' val-eval --pp-size 2 docs
    ends 2 'named files' val-eval --mpi <docs
    needs_mpi
    mkfifo pipe
    ends 2 '3 .*2' ranks 3 tev-stat --mpi --tp-size 2 docs
    ends 2 'pp-size 3 .*layers' ranks 3 val-eval --mpi --pp-size 3 --model "$MODELS/llama" docs
    ends 2 'cannot be a pipe' ranks 2 val-eval --mpi pipe
    ends 2 'same inputs' ranks 1 val-eval --mpi docs : -n 1 val-eval --mpi docs docs
    ends 2 'same sizes.*pp 2.*dp 2' ranks 1 val-eval --mpi --pp-size 2 docs : -n 1 val-eval --mpi docs
    ends 2 'output of its own' ranks 2 cp-shard --mpi --cp-size 2 docs -o out
}

@test "ranks must agree on the options that shape a report, and on no others" {
    needs_mpi
    texts 9 >docs
    local job=(val-eval --mpi --model "$MODELS/llama")
    local others=(--precision bf16 --stride 7 --per-token --field ids --raw-dtype uint32 --eos-id 3 --device cuda --input b=docs)
    ends 2 "same options.*rank 1 .*$(printf '%s.*' "${others[@]}")" \
        ranks 1 "${job[@]}" docs : -n 1 "${job[@]}" "${others[@]}"
    echo '{"sources": {"a": {"files": ["docs"], "held_out": 0.5}}}' >blend.json
    ends 2 'same options.*--held-out' \
        ranks 1 "${job[@]}" --blend blend.json : -n 1 "${job[@]}" --blend blend.json --held-out
    val-eval --model "$MODELS/llama" docs >want
    ranks 1 "${job[@]}" docs -o got : -n 1 "${job[@]}" --precision=f32 --threads 1 --quiet --device cpu docs
    alike want got
}

@test "ranks may share a device as their output, but no file below /dev" {
    needs_mpi
    documents 9 | pack-collate --max-tokens 256 --pad-sequences-to 4 >in
    ranks 2 cp-shard --mpi --cp-size 2 in -o /dev/null
    ends 2 'output of its own' ranks 2 cp-shard --mpi --cp-size 2 in -o "/dev/..$PWD/out"
}

@test "each context-parallel group needs a pipe of its own" {
    needs_mpi
    mkfifo feed0 feed1
    ends 2 'share a pipe.*feed0' ranks 4 cp-shard --mpi --cp-size 2 --tp-size 2 'feed{dp_rank}' -o 'out{rank}'
    ends 2 'share a pipe.*feed0' ranks 2 cp-shard --mpi --cp-size 1 feed0 -o 'out{rank}'
    documents 9 | pack-collate --max-tokens 256 >in
    cp in feed0 3>&- &
    cp in feed1 3>&- &
    ranks 2 cp-shard --mpi --cp-size 1 'feed{dp_rank}' -o 'out{rank}'
    cmp out0 out1
}

@test "without the module, --mpi says what to install" {
    mkdir -p elsewhere/bin
    cp "$TOOLS/tev-stat" elsewhere/bin
    ends 1 'elsewhere/lib/trainpipe/mpi.so; install MPI' elsewhere/bin/tev-stat --mpi in
}

@test "refuses stale copies, outputs that collide, and inputs that are not slices" {
    needs_mpi
    mkdir a b
    echo '[1,2]' | tee a/same >b/same
    echo '[1,2]' >a/stale
    echo '[1,3]' >b/stale
    ln -s "$MODELS/llama" a/model
    ln -s "$MODELS/llama3" b/model
    both() { ranks 1 -wdir "$PWD/a" "$@" : -n 1 -wdir "$PWD/b" "$@"; }
    ends 2 'same inputs.*stale' both val-eval --mpi --model "$MODELS/llama" stale
    ends 2 'same inputs.*model' both val-eval --mpi --model model same
    ends 2 'output of its own' ranks 2 cp-shard --mpi --cp-size 2 a/same
    ends 2 'output of its own' ranks 2 cp-shard --mpi --cp-size 2 a/same -o 'out{rank}' --stats ./out1
    echo '{"logits":[[[0.5,1]]],"shift_labels":[[0]]}' >logits
    ends 2 'joins the datasets' ranks 2 val-eval --mpi --tp-size 2 --input a=logits --input b=logits
    ends 2 'not 3 files' ranks 2 val-eval --mpi --tp-size 2 logits logits logits
    ends 0 'the one before it' ranks 2 tev-stat --mpi --tp-size 2 "$MODELS/llama" "$MODELS/gpt2"
}
