#!/usr/bin/env bats
# Every threaded path, for tools built with -fsanitize=thread, which TRAINPIPE_BIN names. A report
# ends its tool with status 66, and so fails the test.

load ../helpers

export TSAN_OPTIONS="halt_on_error=1 atexit_sleep_ms=0 suppressions='$BATS_TEST_DIRNAME/suppressions'"
DATA=$BATS_TEST_DIRNAME/../data
MODELS=$BATS_TEST_DIRNAME/../conformance/cases/models

# alike COMMAND...: it writes the same on four threads as on one, to the file out.
alike() {
    "$@" --quiet --threads 4 >out
    "$@" --quiet --threads 1 | cmp - out
}

# close FILTER COMMAND...: the number in its report is the same on four threads, to rounding.
close() {
    { "${@:2}" --quiet --threads 4 && "${@:2}" --quiet --threads 1; } >reports
    jq -se "map($1) | length == 2 and (.[0] - .[1] | fabs) < 1e-4" reports
}

# many N: N times 300 documents, which are 15,000 tokens.
many() {
    documents 300 >part
    for ((i = 0; i < $1; i++)); do cat part; done
}

@test "the tools are built with ThreadSanitizer" {
    [[ $(TSAN_OPTIONS=help=1 tensor-cat --version 2>&1) == *ThreadSanitizer* ]]
}

@test "tok-encode, with a shared word cache and with patterns" {
    for _ in {1..6}; do cat "$DATA/tokenizers/texts.jsonl"; done >text
    alike tok-encode --tokenizer bytes text
    for name in neox falcon llama2 wordpiece; do
        jq --arg name $name 'select(.name == $name).tokenizer' "$DATA/tokenizers/answers.jsonl" >tokenizer.json
        alike tok-encode --tokenizer tokenizer.json text
    done
    jq -n '{pre_tokenizer: {type: "Split", pattern: {Regex: "\\w+"}, behavior: "Isolated"},
        model: {type: "WordLevel", unk_token: "?", vocab: {"?": 0, a: 1}}}' >tokenizer.json
    alike tok-encode --tokenizer tokenizer.json text
    { cat text && echo '{' && cat text; } >bad
    ends 1 'line 2401' tok-encode --tokenizer bytes --threads 4 bad
}

@test "JSON lines, doc-mix and pack-collate" {
    many 12 >docs
    alike doc-mix --epochs 2 docs
    mv out mixed
    alike pack-collate --max-tokens 4096 --strategy best-fit --objective mlm --mask-id 4 \
        --vocab-size 1000 --stats stats mixed
    alike pack-collate --batch-size 64 --layout padded --json docs
    mv out batches
    alike seqlen-sched --min-length 32 --max-length 128 batches
    ends 1 'No space' pack-collate --max-tokens 999 --threads 4 -o /dev/full mixed
}

@test "cp-shard's relays, to files and FIFOs, and when one fails" {
    many 8 | pack-collate --max-tokens 2048 --pad-sequences-to 6 >batches
    cp-shard --cp-size 3 batches | cp-shard --cp-size 3 --merge >want
    cp-shard --cp-size 3 batches -o 's{rank}.zst' --stats stats
    cp-shard --cp-size 3 --merge s{0,1,2}.zst | cmp - want
    mkfifo f0 f1 f2
    timeout 60 cp-shard --cp-size 3 batches -o 'f{rank}' 3>&- &
    timeout 60 cp-shard --cp-size 3 --merge f2 f0 f1 | cmp - want
    wait $!
    ln -s /dev/full full1
    ends 1 'full1: No space' cp-shard --cp-size 3 batches -o 'full{rank}'
    ends 1 'cut short' cp-shard --cp-size 3 -o 'short{rank}' < <(head -c -1 batches)
    ends 2 'two outputs' cp-shard --cp-size 3 batches -o 'out{rank}' --stats out1
}

@test "tev-stat, val-eval on logits, and the checksums of large frames" {
    python3 -BS - "$BATS_TEST_DIRNAME/../reference" <<'END'
import struct, sys
sys.path.append(sys.argv[1])
from stream import Tensor, safetensors
data = Tensor.of("F32", [i * i % 97 / 9 for i in range(4099)]).data * 1024
open("weights", "wb").write(safetensors({"wte.weight": Tensor("F32", [4099, 1024], data)}))
labels = Tensor.of("I64", range(1024), [1, 1024])
open("logits", "wb").write(safetensors({"logits": Tensor("F32", [1, 1024, 4099], data), "shift_labels": labels}))
# A GGUF file of one Q8_0 tensor, whose rows are gathered as they are decoded.
name = b"token_embd.weight"
head = struct.pack("<4sIQQQ17sIQQIQ", b"GGUF", 3, 1, 0, len(name), name, 2, 1024, 999, 8, 0)
open("quantized.gguf", "wb").write(head.ljust(96, b"\0") + (b"\0\x3c" + bytes(range(32))) * 32 * 999)
END
    close .tev_mean tev-stat weights
    close .loss val-eval logits
    close .tev_mean tev-stat quantized.gguf
    tensor-cat weights >frame
    tensor-cat --check --threads 4 frame{,}{,}{,}{,}
}

@test "val-eval --model" {
    documents 30 | jq -c '.input_ids[] %= 30' >docs
    close .loss val-eval --model "$MODELS/llama" docs
    close .loss val-eval --model "$MODELS/gpt2" --precision bf16 docs
    pack-collate --max-tokens 1024 --max-length 32 --objective mlm --mask-id 4 --vocab-size 30 --quiet docs >masked
    close .loss val-eval --model "$MODELS/bert" masked
}
