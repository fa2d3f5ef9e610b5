#!/usr/bin/env bats
# shellcheck disable=SC2030,SC2031 # each test exports variables for itself alone
# --device, against the emulated GPU in TRAINPIPE_BIN. Nothing here runs on hardware.

load ../helpers
load ../models
load ../ranks

# Lets --device auto find the emulated libcuda.so.1.
emulate_driver() {
    export LD_LIBRARY_PATH=$TOOLS/../lib/trainpipe
}

@test "emulated: each kind of planted bug is caught, in both orders of threads" {
    export ASAN_OPTIONS=exitcode=99:detect_leaks=0
    for order in forward reverse; do
        EMULATED_ORDER=$order "$TOOLS/../planted" none
        while read -r bug sign; do
            if EMULATED_ORDER=$order "$TOOLS/../planted" "$bug" 2>said; then false; fi
            grep -E "$sign" said
        done <<'END'
shared-overrun global-buffer-overflow|out of bounds
global-overrun heap-buffer-overflow
divergent-shuffle divergent warp
missing-barrier result: wrong
missing-wait result: wrong
misaligned-copy misaligned or out of bounds
missing-copy-wait result: wrong
host-pointer launch: a host address
shared-memory launch: invalid argument
direction copy: invalid argument
host-matrix product: execution failed
leading-dimension product: invalid value
END
    done
}

@test "emulated: without a usable GPU, --device cuda says why, and auto takes the CPU" {
    local model=(val-eval --model "$MODELS/llama")
    EMULATED_GPUS=0 ends 1 '^val-eval: --device cuda: there is no usable GPU.*no emulated GPU$' "${model[@]}" --device cuda <<<'[1,2]'
    ends 1 'no GPU 3; .* 0 to 0' tev-stat --device cuda:3 "$MODELS/llama"
    ends 2 'auto, cpu, cuda or cuda:N' tev-stat --device gpu "$MODELS/llama"
    LD_LIBRARY_PATH=$TOOLS/../lib/trainpipe EMULATED_GPUS=0 ends 0 '^$' "${model[@]}" <<<'[1,2]'
}

@test "emulated: auto runs a model on a GPU that passes the self-test, and nothing else" {
    emulate_driver
    texts 3 >docs
    # In bf16 the two devices round at different places, which tells them apart.
    local model=(val-eval --model "$MODELS/qwen3" --precision bf16 docs)
    "${model[@]}" --device cpu >by-cpu
    "${model[@]}" --device cuda >by-cuda
    if cmp by-cpu by-cuda; then false; fi
    "${model[@]}" | cmp - by-cuda
    EMULATED_BYTES=20000 ends 0 'runs on the CPU.*out of memory' "${model[@]}" -o full
    EMULATED_CAPABILITY=7 ends 0 'runs on the CPU.*compute capability' "${model[@]}" -o old
    cmp by-cpu full
    cmp by-cpu old
    EMULATED_BYTES=0 ends 0 '^$' tev-stat "$MODELS/llama"
}

@test "emulated: the self-test finds one wrong product, in whichever layer or in the head" {
    emulate_driver
    local model=(val-eval --model "$MODELS/llama" --precision bf16 docs) layers
    layers=$(jq .num_hidden_layers "$MODELS/llama/config.json")
    texts 3 >docs
    "${model[@]}" --device cpu >by-cpu
    # A layer's products: q, k and v together, the output, gate and up together, and down.
    # The last layer has one more, as its q is apart.
    for ((layer = 0; layer < layers; layer++)); do
        EMULATED_WRONG_PRODUCT=$((4 * layer + 4)) ends 0 "runs on the CPU.*layer $layer differs" "${model[@]}" -o got
        cmp by-cpu got
    done
    EMULATED_WRONG_PRODUCT=$((4 * layers + 2)) ends 0 'runs on the CPU.*loss differs' "${model[@]}"
    EMULATED_WRONG_PRODUCT=$((4 * layers + 6)) ends 0 'runs on the CPU.*on 512 tokens, layer 0' "${model[@]}"
}

@test "emulated: float32 on a GPU says once what bfloat16 would gain" {
    local model=(val-eval --model "$MODELS/llama" --input a=docs --input b=docs)
    texts 3 >docs
    "${model[@]}" --device cuda 2>said
    grep -c -e '--precision bf16' said | grep -x 1
    ends 0 '^$' "${model[@]}" --device cuda --precision bf16
    ends 0 '^$' "${model[@]}" --device cpu
}

@test "emulated: a full GPU is an error that names the remedy, wherever it strikes" {
    texts 20 >docs
    for bytes in 0 30000 150000 400000 700000; do
        EMULATED_BYTES=$bytes ends 1 'out of memory; lower --micro-batch-tokens' \
            val-eval --device cuda --model "$MODELS/gpt2" docs -o out
    done
    EMULATED_BYTES=400000 val-eval --device cuda --model "$MODELS/gpt2" --micro-batch-tokens 48 docs
    EMULATED_BYTES=100 ends 1 'out of memory' tev-stat --device cuda "$MODELS/gpt2" -o out
    [[ ! -e out ]]
}

@test "emulated: a tensor larger than the GPU is measured" {
    jq -nc '{"wte.weight": [range(100) as $r | [range(500) | ($r * 31 + . * .) % 23 / 4]]}' >matrix
    tev-stat --device cpu matrix >want
    EMULATED_BYTES=100000 tev-stat --device cuda matrix >got
    alike want got
}

@test "emulated: NCCL's collectives give the sums and parts of the right ranks" {
    EMULATED_GPUS=8 ranks 8 "$TOOLS/collectives" gpu 2 2 2
}

@test "emulated: ranks on GPUs give the reports of one process" {
    export EMULATED_GPUS=8
    texts 6 >docs
    val-eval --device cuda --model "$MODELS/llama" --micro-batch-tokens 100 docs docs >want
    on '8 --pp-size 2 --tp-size 2,6 --tp-size 3 --cp-size 2' val-eval --device cuda --model "$MODELS/llama" --micro-batch-tokens 100 docs docs
    tev-stat --device cpu "$MODELS/gpt2" >want
    on 3 tev-stat --device cuda "$MODELS/gpt2"
}

@test "emulated: under auto, GPUs pass the self-test on their shards and communicate through MPI" {
    emulate_driver
    texts 3 >docs
    val-eval --device cpu --model "$MODELS/olmo2" docs >want
    EMULATED_GPUS=8 on '8 --pp-size 2 --tp-size 2 --cp-size 2,5 --tp-size 5' val-eval --model "$MODELS/olmo2" docs 2>said
    grep 'tensor cores' said
    if grep 'on the CPU' said; then false; fi
}

@test "emulated: interleaved QKV gives its twin's losses on one GPU, and sharded over several" {
    EMULATED_GPUS=8 fused_models_on '1,6 --tp-size 3 --cp-size 2' cuda
}

@test "emulated: prefix trees and a reference, on one GPU and on several" {
    EMULATED_GPUS=4 trees_on '1,4 --tp-size 2 --cp-size 2' cuda
    val-eval --device cuda --precision bf16 --model "$MODELS/mistral" --per-token docs | jq -c '{loss}' >got
    alone docs --model "$MODELS/mistral" --precision bf16 | jq -c '{loss}' >want
    TOLERANCE=5e-2 alike want got
}

@test "emulated: the last layer drops the rows that are not scored" {
    few_scored_on gemma2 '' cuda
    few_scored_on esm '' cuda
    EMULATED_GPUS=2 few_scored_on olmoe '2 --cp-size 2' cuda
}

@test "emulated: log_probs come from the GPUs that share the head" {
    local job=(val-eval --model "$MODELS/esm" --protocol pseudo --per-token --log-probs docs)
    head -n 1 "$TESTS/data/pseudo/documents.jsonl" >docs
    "${job[@]}" --device cpu >want
    EMULATED_GPUS=2 TOLERANCE=1e-4 on '1,2 --tp-size 2' "${job[@]}" --device cuda
}

@test "emulated: experts on several GPUs give the reports of one process" {
    EMULATED_GPUS=4 experts_on mixtral '4 --ep-size 2 --tp-size 2' --device cuda
}

@test "emulated: in bfloat16, experts pass the self-test, and a wrong product of theirs does not" {
    emulate_driver
    recorded olmoe
    local model=(val-eval --model "$MODELS/olmoe" --precision bf16 docs)
    ends 0 '^$' "${model[@]}"
    # After q, k and v together, the output, the router, and the first expert's gate and up.
    EMULATED_WRONG_PRODUCT=5 ends 0 'runs on the CPU.*layer 0 differs' "${model[@]}"
    for bytes in 30000 100000; do
        EMULATED_BYTES=$bytes ends 1 'out of memory' "${model[@]}" --device cuda
    done
}

@test "emulated: in bfloat16, attention over the key ranges of several ranks is that of one rank" {
    local job=(val-eval --device cuda --precision bf16 --model model --per-token docs)
    jq -nc '{input_ids: [range(300) | . * . % 61]}, {input_ids: [range(9)]}' >docs
    convert llama3 te_llama '.max_position_embeddings = 300'
    "${job[@]}" | jq -c '{loss}' >want
    for capability in 8 9; do
        EMULATED_CAPABILITY=$capability EMULATED_GPUS=2 ranks 2 "${job[@]}" --mpi --cp-size 2 | jq -c '{loss}' >got
        TOLERANCE=3e-2 alike want got
    done
}

@test "emulated: under auto, a rank whose GPU is too small shares a model from the CPU" {
    emulate_driver
    texts 3 >docs
    val-eval --device cpu --model "$MODELS/olmo2" docs >want
    for size in --tp-size --cp-size; do
        local job=(val-eval --mpi "$size" 2 --model "$MODELS/olmo2" docs)
        ranks 1 "${job[@]}" : -n 1 env EMULATED_BYTES=0 "${job[@]}" >got 2>said
        grep 'tensor cores' said
        grep 'rank 1: .*runs on the CPU' said
        alike want got
    done
}

@test "emulated: a GPU that fills up on one rank ends the job, while the other waits in a collective" {
    texts 20 >docs
    for size in --tp-size --cp-size --pp-size; do
        local job=(val-eval --mpi "$size" 2 --device cuda --model "$MODELS/olmo2" docs -o out)
        EMULATED_GPUS=2 ends 1 'rank 1: .*out of memory' \
            ranks 1 "${job[@]}" : -n 1 env EMULATED_BYTES=200000 "${job[@]}"
    done
    [[ ! -e out ]]
}

@test "emulated: NCCL's settings neither stop a job nor put its log into the report" {
    texts 3 >docs
    EMULATED_GPUS=2 NCCL_DEBUG=VERSION NCCL_COMM_BLOCKING=0 \
        ranks 2 val-eval --mpi --pp-size 2 --device cuda --model "$MODELS/gpt2" docs >got 2>said
    grep 'NCCL version' said
    jq -e . got
}

@test "emulated: a link that fails in the background, or a shared GPU, ends the job" {
    texts 3 >docs
    local job=(ranks 2 val-eval --mpi --pp-size 2 --device cuda --model "$MODELS/gpt2" docs -o out)
    EMULATED_GPUS=2 EMULATED_BROKEN_RANK=1 ends 1 'rank 1: .*NCCL: .*the link is down' "${job[@]}"
    ends 1 'GPU of its own' "${job[@]}"
    [[ ! -e out ]]
}

@test "emulated: the benchmark runs" {
    "$TOOLS/../gpu-bench" 100000 >figures
    grep -c GB/s figures | grep -x 3
    grep -c TFLOP/s figures | grep -x 9
}

@test "no tool links a CUDA, NCCL or MPI library" {
    ldd "$TOOLS"/* >libraries
    grep -q libc libraries
    if grep -Ei 'lib(cuda|cublas|nccl|mpi)' libraries; then false; fi
}
