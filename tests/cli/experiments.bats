#!/usr/bin/env bats
# man/examples/checkpoints.mk, on a run that grows.

load ../helpers

EXAMPLES=$TESTS/../man/examples

# save STEP...: those checkpoints appear in the run.
save() {
    mkdir -p run
    for step; do cp -r "$EXAMPLES/tiny/checkpoint-$step" run/; done
}

sets() {
    head -n 5 "$EXAMPLES/tiny/held-out.txt" >log.txt
    echo '{"text":"Quartz jugs vex my sphinx"}' | gzip >other.jsonl.gz
}

experiment() {
    MAKEFLAGS='' make -j4 --no-print-directory -f "$EXAMPLES/checkpoints.mk" RUN=run \
        SETS='log.txt other.jsonl.gz' "$@"
}

# The reports of single checkpoints that a run of the experiment makes.
made() {
    experiment | sed -nE 's|.* -o results/([a-z]+/[^ ]*)\.jsonl.*|\1|p' | sort | paste -sd ' '
}

@test "every checkpoint is scored on every set, as val-eval alone scores it" {
    sets
    save 0 40 800
    experiment
    for step in 0 40 800; do
        tok-encode --tokenizer bytes --bos --lines log.txt |
            val-eval --model "run/checkpoint-$step" --input log=-
        tok-encode --tokenizer bytes --bos other.jsonl.gz |
            val-eval --model "run/checkpoint-$step" --input other=-
    done >alone.jsonl
    table='map([.dataset, .step, .tokens, (.loss * 1000 | round)]) | sort'
    gives .step '0 0 40 40 800 800' cat alone.jsonl
    jq -sc "$table" alone.jsonl >want
    prints want jq -sc "$table" results/val.jsonl
    gives .step '0 40 800' cat results/tev.jsonl
    grep -q '>other<' results/val.svg
    grep -q tev_mean results/tev.svg
    grep -rq val/other_loss results/logs
}

@test "only what is new is measured, and a deleted checkpoint stays in the plot" {
    sets
    save 0 40
    experiment
    experiment --question

    find . -exec touch -d '2020-01-01' {} +
    save 800
    rm -r run/checkpoint-0
    mkdir run/checkpoint-900 # not yet written
    same "$(made)" 'tev/checkpoint-800 val/log/checkpoint-800 val/other/checkpoint-800'
    gives .step '0 40 800 0 40 800' cat results/val.jsonl

    find . -exec touch -d '2020-01-01' {} +
    touch log.txt
    same "$(made)" 'val/log/checkpoint-40 val/log/checkpoint-800'
}

@test "a half-written checkpoint fails the run, and is measured once it is whole" {
    sets
    save 0 40
    truncate -s 100000 run/checkpoint-40/model.safetensors
    ends 2 'checkpoint-40/model.safetensors' experiment --keep-going
    [ ! -e results/val.svg ]
    save 40
    same "$(made)" 'tev/checkpoint-40 val/log/checkpoint-40 val/other/checkpoint-40'
}

@test "a run without checkpoints, or two sets of one name, is an error" {
    sets
    ends 2 'no checkpoints in run' experiment
    save 0
    ends 2 'two sets have one name' experiment SETS='log.txt log.jsonl'
}

@test "takes sets of tokens, passes over a folder without a step, and keeps runs apart" {
    sets
    save 0
    cp -r run/checkpoint-0 run/final
    tok-encode --tokenizer bytes --bos --lines log.txt | tensor-cat --to megatron -o tokens
    experiment SETS='log.txt tokens.bin'
    gives .dataset '"log" "tokens"' cat results/val.jsonl
    same "$(jq .loss results/val.jsonl | uniq | wc -l)" 1
    ends 2 'another OUT' experiment TOKENIZER=esm2
}

@test "a run of adapters is scored on their base, and has no embedding to plot" {
    mkdir run
    cp -r "$TESTS/data/adapters/patterns" run/checkpoint-7
    echo '[1,5,9,2,7,3,30,11,4,20,8,6]' | tensor-cat -o ids.tps
    experiment SETS=ids.tps BASE="$TESTS/conformance/cases/models/llama"
    want=$(jq -c '[7, (add / length * 1000 | round)]' run/checkpoint-7/losses.json)
    gives '[.step, (.loss * 1000 | round)]' "$want" cat results/val.jsonl
    [ ! -e results/tev.svg ]
}

@test "a trainer's own checkpoints count once CONFIG is given" {
    data=$TESTS/data/torchtitan/llama
    mkdir -p run/step-20 # not yet written
    cp -r "$data/step-10" run/
    echo '[1,5,9,2,7,3,30,11,4,20,8,6]' | tensor-cat -o ids.tps
    ends 2 'need CONFIG=' experiment SETS=ids.tps
    experiment SETS=ids.tps CONFIG="$data/config.json"
    want=$(jq -c '[10, (add / length * 1000 | round)]' "$data/losses.json")
    gives '[.step, (.loss * 1000 | round)]' "$want" cat results/val.jsonl
    gives .tensor '"tok_embeddings.weight"' cat results/tev.jsonl

    model=$TESTS/conformance/cases/models/mistral
    mkdir files
    check checkpoints convert "$model/model.safetensors" files/epoch=1-step=30.ckpt
    experiment RUN=files OUT=other SETS=ids.tps CONFIG="$model/config.json"
    gives .step 30 cat other/val.jsonl
    experiment RUN=files OUT=other SETS=ids.tps CONFIG="$model/config.json" --question
}

@test "a setting that is dropped is refused, and another file under a set's name is scored anew" {
    sets
    save 40
    experiment BASE=unused
    ends 2 'other settings' experiment
    mkdir old && head -n 1 log.txt >old/log.txt && touch -d 2001-01-01 old/log.txt
    experiment BASE=unused SETS=old/log.txt
    gives .tokens "$(tr -d '\n' <old/log.txt | wc -c)" cat results/val.jsonl
}

@test "any number in a checkpoint's name is its step, and a set may be chats" {
    mkdir run
    for step in 40 800; do cp -r "$EXAMPLES/tiny/checkpoint-$step" run/ckpt_$step; done
    echo '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]}' >chats.jsonl
    printf '%s' '{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}' >chat.jinja
    experiment SETS=chats.jsonl ENCODE='--chat --chat-template chat.jinja'
    gives '[.step, .tokens]' '[40,8] [800,8]' cat results/val.jsonl
}
