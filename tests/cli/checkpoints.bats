#!/usr/bin/env bats
# Other people's weights. peers/record_checkpoints.py and peers/record_deepspeed.py wrote the files,
# all with the same embedding.

load ../helpers

DATA=$TESTS/data/checkpoints
DEEPSPEED=$TESTS/data/deepspeed
NUMBERS='[(.tev_mean, .tev_sd, .token_tev_mean, .token_tev_sd | . * 1e9 | round), .rows, .cols, .lowest]'

# copy NAME...: into the working folder, whose path holds no step.
copy() {
    for name; do cp -R "$DATA/$name" .; done
}

# change FILE OLD NEW: replaces bytes, in sed's notation, and fails if there are none.
change() {
    cp "$1" before
    LC_ALL=C sed -i "s/$2/$3/" "$1"
    if cmp -s before "$1"; then false; fi
}

@test "every format gives the numbers of safetensors, and its own step" {
    while read -r name step dtype tensor; do
        copy "$name"
        gives '[.step, .dtype, .tensor]' "[$step,\"$dtype\",\"$tensor\"]" tev-stat "$name"
        for rows in 2 4 6; do
            set -- tev-stat --lowest 2 --vocab-size $rows
            gives "$NUMBERS" "$("$@" "$DATA/embedding.safetensors" | jq -c "$NUMBERS")" "$@" "$name"
        done
    done <<'END'
tied null BF16 encoder.embed_tokens.weight
lightning.ckpt 70 BF16 state_dict.net.wte.weight
megatron 30 BF16 model.embedding.word_embeddings.weight
nemo 40 BF16 module.embedding.word_embeddings.weight
olmo 50 BF16 model.embeddings.weight
columns 50 BF16 model.embeddings.weight
no-collectives 50 BF16 model.embeddings.weight
replicas 50 BF16 model.embeddings.weight
distcp-safetensors 50 BF16 model.embeddings.weight
hf-rows null BF16 model.embeddings.weight
hf-columns null BF16 model.embeddings.weight
F16.gguf null F16 token_embd.weight
Q8_0.gguf null Q8_0 token_embd.weight
END
}

@test "DeepSpeed's folders give the numbers of safetensors, by their tag or through latest" {
    want=$(tev-stat --lowest 2 "$DATA/embedding.safetensors" | jq -c "$NUMBERS")
    cp -R "$DEEPSPEED"/* .
    for name in zero2 zero3 zero3-frozen tp autotp pipeline pipeline-tp; do
        gives "$NUMBERS" "$want $want" tev-stat --lowest 2 $name $name/last
        gives .step 60 tev-stat $name
        ends 0 '^$' tev-stat $name
    done
    printf '\xef\xbb\xbflast\r\n' >tp/latest
    gives .rows 6 tev-stat tp
    echo gone >tp/latest
    ends 1 'latest: it names "gone"' tev-stat tp
}

@test "DeepSpeed's tensor-parallel parts join by rows or columns, count once, or are refused" {
    check checkpoints deepspeed_splits
}

@test "a folder that lacks any one rank's file is refused" {
    while read -r folder files; do
        for file in $files; do
            rm -rf part && cp -R "$folder" part
            rm part/"$file"
            ends 1 'No such file|saved by 2 tensor-parallel ranks|gap' tev-stat part
        done
    done <<END
$DEEPSPEED/tp/last mp_rank_00_model_states.pt mp_rank_01_model_states.pt
$DEEPSPEED/pipeline-tp/last layer_01-model_00-model_states.pt layer_01-model_01-model_states.pt
$DEEPSPEED/zero3/last bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt
$DEEPSPEED/zero3-frozen/last zero_pp_rank_1_mp_rank_00_model_states.pt
$DATA/no-collectives __0.metadata __1.metadata __1_0.distcp
$DATA/hf-rows shard-00001-model-00001-of-00001.safetensors
END
    copy no-collectives columns
    rm no-collectives/__1* columns/.metadata
    ends 1 'do not make up .6, 32' tev-stat no-collectives
    ends 1 'the save did not finish' tev-stat columns
}

@test "only config.json can show that distributed safetensors lack their last rank" {
    copy hf-rows hf-columns
    for name in hf-rows hf-columns; do
        ends 0 'no config.json confirms that .6, 32' tev-stat $name
        for widths in '"hidden_size": 64, "embedding_size": 32' '"hidden_size": 32'; do
            echo "{\"vocab_size\": 6, $widths}" >$name/config.json
            ends 0 '^$' tev-stat $name
        done
        rm $name/shard-00002-*
        ends 1 'files of the last ranks are missing' tev-stat $name
    done
    mkdir renamed
    for rank in 1 2; do cp "$DATA"/hf-rows/shard-0000$rank-* renamed/rank$rank.safetensors; done
    echo '{"vocab_size": 9}' >renamed/config.json
    ends 1 'files of the last ranks are missing' tev-stat renamed
}

@test "one rank's file does not pass for the whole" {
    for file in "$DATA"/hf-{rows,columns}/*; do
        ends 1 'which is .6, 32.; name the folder' tev-stat "$file"
    done
    for file in "$DEEPSPEED"/{tp/last/mp_rank,pipeline-tp/last/layer_01}*; do
        ends 0 'the folder above them stands for all' tev-stat "$file"
    done
    ends 1 'word_embeddings.weight" is empty' tev-stat "$DEEPSPEED"/zero3/last/zero_pp_rank_0_*
}

@test "one rank's distributed safetensors do not pass for the whole under another name" {
    mkdir both first second
    cp "$DATA"/hf-rows/shard-00001-* both/a.safetensors
    cp "$DATA"/hf-rows/shard-00002-* both/b.safetensors
    for file in both/*; do ends 1 'which is .6, 32.; name the folder' tev-stat "$file"; done
    cp both/a.safetensors first
    ends 0 "this is one rank's file" tev-stat first/a.safetensors
    ends 0 'no config.json confirms' tev-stat first
    cp both/b.safetensors second/model.safetensors
    ends 1 'which is .6, 32.' tev-stat second/model.safetensors
}

@test "a file brings a warning if its numbered neighbours hold other parts of the embedding" {
    shard() {
        mkdir -p "$(dirname "$1")"
        echo "{\"wte.weight\":[[$2,2.5],[3,4]]}" | tensor-cat -o "$1"
    }
    while read -r first second; do
        shard "$first" 0
        shard "$second" 1
        ends 0 "may be only a part.*$second.*--tp-size" tev-stat "$first"
        ends 0 "may be only a part.*$first" tev-stat "$second"
        ends 0 '^$' tev-stat --tp-size 2 "$first" "$second"
    done <<'END'
a/consolidated.00.safetensors a/consolidated.01.safetensors
b/rank9.safetensors b/rank10.safetensors
c/step5_0_of_2.safetensors c/step5_1_of_2.safetensors
d/tp_rank_0/model.safetensors d/tp_rank_2/model.safetensors
END
    ends 0 'may be only a part' tev-stat d/tp_rank_0
    ends 1 'name them all to tev-stat, with --tp-size' tev-stat a
    shard b/rank11.safetensors 2
    ends 0 'may be only a part.*rank11' tev-stat --tp-size 2 b/rank{9,10}.safetensors

    echo '{"vocab_size": 2, "hidden_size": 2}' >a/config.json
    ends 0 '^$' tev-stat a/consolidated.00.safetensors
    echo '{"vocab_size": 2, "hidden_size": 4}' >a/config.json
    ends 0 'only 2 columns, but config.json has a width of 4' tev-stat a/consolidated.00.safetensors
    for n in 1 2; do
        shard steps/step_$n.safetensors $n
        shard runs/try$n/model.safetensors $n
        shard replicas/rank$n.safetensors 0
    done
    ends 0 '^$' tev-stat steps/* runs/* replicas/*
}

@test "a folder stands for its one PyTorch file, or for the subfolder that Accelerate saves" {
    mkdir step_70 checkpoint-50
    cp "$DATA/lightning.ckpt" step_70/checkpoint.pt
    for name in optimizer.pt scheduler.pt rng_state_0.pth training_args.bin; do
        cp "$DATA/tied/pytorch_model.bin" step_70/$name
    done
    gives '[.step, .tensor]' '[70,"state_dict.net.wte.weight"]' tev-stat step_70
    cp "$DATA/tied/pytorch_model.bin" step_70/other.pt
    ends 1 'which of 2 files.*checkpoint.pt or other.pt' tev-stat step_70
    cp -R "$DATA/columns" checkpoint-50/pytorch_model_fsdp_0
    gives '[.rows, .cols]' '[6,32]' tev-stat checkpoint-50
}

@test "a file is known by its content, and the path's step comes first" {
    cp "$DATA/lightning.ckpt" step=9.jsonl
    gives '[.step, .rows]' '[9,6]' tev-stat step=9.jsonl
}

@test "--tp-size joins rank folders, and shards of any format" {
    copy megatron
    want=$(tev-stat "$DATA/embedding.safetensors" | jq -c "$NUMBERS")
    gives "$NUMBERS" "$want" tev-stat --tp-size 2 megatron/mp_rank_0?_000
    gives '[.rows, .cols]' '[6,64]' tev-stat --tp-size 2 --gather last-dim "$DATA"/{columns,Q8_0.gguf}
    copy nemo olmo
    ends 1 'olmo: .*step 50' tev-stat --tp-size 2 nemo olmo
}

@test "an optimizer's state or an average is measured only by name" {
    want=$(tev-stat "$DATA/olmo" | jq '.tev_mean * 3 * 100 | round')
    gives '.tev_mean * 100 | round' "$want" tev-stat --tensor optim.embeddings.weight "$DATA/olmo"
    gives .rows 2 tev-stat --tensor state_dict.net.ema.wte.weight "$DATA/lightning.ckpt"
    for name in optimizer.wte.weight model_ema.wte.weight EMA.embed state.0.exp_avg_sq; do
        ends 1 "cannot tell.*$name" tev-stat <<<"{\"$name\":[[1,2]]}"
    done
    gives .tensor '"gemma.wte.weight"' tev-stat <<<'{"gemma.wte.weight":[[1,2]]}'
}

@test "what is not read is refused by name" {
    ends 1 'legacy format' tev-stat "$DATA/legacy.pt"
    ends 1 'token_embd.weight" is of type Q4_0' tev-stat "$DATA/Q4_0.gguf"
    gives .dtype '"F32"' tev-stat --tensor output.weight "$DATA/Q4_0.gguf"
    cp "$TESTS/conformance/cases/models/llama/config.json" .
    cp -R "$DATA/olmo/model_and_optim" .
    ends 1 'such as model.embeddings.weight, do not have the names' val-eval --model . <<<'[1,2]'
}

@test "a cut file of each kind is refused" {
    while read -r name file size; do
        rm -rf "$name" && copy "$name"
        truncate -s "$size" "$name$file"
        ends 1 "${file##*/}: .*cut short" tev-stat "$name"
    done <<'END'
tied /pytorch_model.bin -1
megatron /mp_rank_01_000/model_optim_rng.pt 900
olmo /model_and_optim/.metadata -1
olmo /model_and_optim/__0_0.distcp 900
nemo /weights/common.pt 900
END
    head -c 100 "$DATA/Q8_0.gguf" >short
    ends 1 'cut short: the GGUF header' tev-stat short
    head -c -64 "$DATA/Q8_0.gguf" >short
    ends 1 'token_embd.weight": cut short' tev-stat short
}

@test "a folder that lacks a part, or contradicts itself, is refused" {
    copy megatron columns olmo lightning.ckpt
    cp "$DATA/lightning.ckpt" megatron/mp_rank_01_000/model_optim_rng.pt
    ends 1 'mp_rank_01_000.*another iteration' tev-stat megatron
    rm -r megatron/mp_rank_01_000
    ends 1 'mp_rank_01_000.*No such file' tev-stat megatron
    rm -r megatron/mp_rank_01_001
    ends 1 'saved by 2 tensor-parallel ranks' tev-stat megatron
    change columns/.metadata 'K\x06K\x20' 'K\x07K\x20'
    ends 1 'do not make up .7, 32.*row 6' tev-stat columns
    change olmo/model_and_optim/.metadata __0_0 '..\/_0'
    ends 1 'within the folder' tev-stat olmo
    change lightning.ckpt global_step global_stop
    ends 1 'checksum' tev-stat lightning.ckpt
}

@test "a pickle is never run, and cannot exhaust time, memory or the stack" {
    check checkpoints hostile_pickles
}

@test "a tensor must lie within its storage" {
    check checkpoints bad_tensors
}

@test "one tensor of a safetensors file does not pass for several chunks" {
    check checkpoints chunks_in_one_safetensors_file
}

@test "any damage ends in a report or a message" {
    check checkpoints damage "$DATA"
}

@test "val-eval gives pytorch_model.bin the loss of safetensors" {
    model=$TESTS/conformance/cases/models/mistral
    cp "$model/config.json" .
    check checkpoints convert "$model/model.safetensors" pytorch_model.bin
    echo '[1,5,9,2,7,3]' >docs
    gives .loss "$(val-eval --model "$model" docs | jq .loss)" val-eval --model . docs
}

@test "a table of positions is not the embedding, and a path that contradicts the step warns" {
    gives .tensor '"lm_head.weight"' tev-stat <<<'{"pos_embed.weight":[[1,2]],"lm_head.weight":[[1,2]]}'
    cp "$TESTS/data/checkpoints/lightning.ckpt" step5.ckpt
    ends 0 'checkpoint says 70' tev-stat step5.ckpt
}

@test "a folder's index or part is not measured alone, and its . has its step" {
    copy columns
    cp "$TESTS/conformance/cases/models/llama/model.safetensors.index.json" .
    for part in columns/.metadata columns/__0_0.distcp model.safetensors.index.json; do
        ends 1 "$part: .*name the folder" tev-stat $part
    done
    cp -R "$DATA/tied" checkpoint-500
    cd checkpoint-500
    gives .step 500 tev-stat .
}

@test "slashes after a folder of Megatron's ranks change nothing" {
    folder=$TESTS/data/checkpoints/megatron
    gives .tev_mean "$(tev-stat "$folder" | jq .tev_mean)" tev-stat "$folder//"
}
