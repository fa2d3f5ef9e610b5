#!/usr/bin/env bats
# Data-parallel feeds: doc-mix, then pack-collate on every rank.

load ../helpers

@test "thd: equal shares of batches, every token once an epoch, and exact resumes" {
    for strategy in greedy fill best-fit; do check feed properties thd $strategy; done
}

@test "padded: equal shares of batches, every token once an epoch, and exact resumes" {
    for strategy in greedy fill best-fit; do check feed properties padded $strategy; done
}

@test "fixed: equal shares of batches, every token once an epoch, and exact resumes" {
    for strategy in greedy fill; do check feed properties fixed $strategy; done
}

@test "batches may span mapped files and other input" {
    documents 3000 >docs
    split -n l/5 docs part
    for part in partaa partab partad partae; do tensor-cat $part -o $part; done
    for options in greedy fill best-fit 'best-fit --buffer-tokens 40000'; do
        read -ra words <<<"--max-tokens 999 --dp-size 50 --dp-rank 49 --doc-ids --strategy $options"
        pack-collate "${words[@]}" docs >want
        pack-collate "${words[@]}" parta? | cmp - want
    done
}

@test "up to four ranks check all frames, and more ranks check what they read" {
    documents 3000 | tensor-cat -o docs
    printf X | dd of=docs bs=1 seek=100000 conv=notrunc status=none
    ends 1 'frame 0: wrong checksum' pack-collate --max-tokens 999 --skip-steps 140 docs
    for rank in 0 1 2 3; do
        ends 1 'frame 0: wrong checksum' pack-collate --max-tokens 999 --dp-size 4 --dp-rank $rank docs
    done
    ends 0 '^$' pack-collate --max-tokens 30000 --dp-size 5 --dp-rank 3 docs
    ends 1 'docs: the frame at byte 0 is damaged: wrong checksum' \
        pack-collate --max-tokens 30000 --dp-size 5 --dp-rank 1 docs
}

@test "a rank's memory does not grow with a mapped file" {
    [[ -z ${TRAINPIPE_SANITIZED:-} ]] || skip 'AddressSanitizer takes memory of its own'
    check feed mapped_pages
}

@test "best-fit ends one epoch before the next, and puts no copies in one batch" {
    jq -nc 'range(200) | [range(5 + . * 7 % 60) | 1]' >docs
    doc-mix --epochs 3 docs | pack-collate --max-tokens 256 --strategy best-fit --doc-ids --json >out
    gives 'select(.doc_ids | length != (unique | length))' '' cat out
    gives '[.[].doc_ids[]] | [.[:200], .[200:400], .[400:] | sort == [range(200)]]' \
        '[true,true,true]' jq -s . out
}

@test "epochs stay apart when each fills several frames and buffers" {
    check feed long_epochs
}

@test "in a blend, copies from the small source stay apart and batches stay full" {
    check feed blend --strategy={greedy,fill,best-fit} --layout=padded \
        '--layout=padded --strategy=best-fit' '--layout=fixed --max-length=64'
}

@test "best-fit keeps a blend mixed" {
    check feed blend_is_mixed
}

@test "--drop-last leaves only full batches, over epochs and in a blend" {
    check feed full_batches
}

@test "a document that comes several times in a row leaves no batch short" {
    jq -nc 'range(40) | {input_ids: [.], doc_id: .} | ., ., .' >docs
    gives '.input_ids[0] | unique | length | select(. != 8)' '' \
        pack-collate --batch-size 8 --json docs
}

@test "--skip-steps names --allow-copies only if the skipped order depends on it" {
    jq -nc 'range(10) | [.]' | doc-mix --epochs 9 -o mixed
    for strategy in greedy best-fit; do
        read -ra words <<<"--batch-size 8 --strategy $strategy mixed"
        ends 0 'first release needs --allow-copies' pack-collate --skip-steps 9 "${words[@]}"
        ends 0 '^$' pack-collate --skip-steps 9 --allow-copies "${words[@]}"
        ends 0 '^$' pack-collate "${words[@]}"
    done
    ends 0 '^$' pack-collate --batch-size 8 --skip-steps 1 mixed
}

@test "epochs and copies are found although a filter follows doc-mix" {
    jq -nc 'range(100) | [2 * ., 2 * . + 1]' | doc-mix --split 1 --epochs 3 --json |
        jq -c 'select(.doc_id < 30)' >filtered
    pack-collate --batch-size 6 --strategy best-fit --json filtered >out
    gives '[.[].input_ids[0][]] | [.[:60], .[60:120], .[120:] | unique | length]' '[60,60,60]' \
        jq -s . out
    seq 70000 | sed 's/.*/[&]/' | doc-mix -o large
    tensor-cat --take 50 large -o few
    for strategy in greedy best-fit; do
        gives '.input_ids[0] | select(length != (unique | length))' '' \
            pack-collate --batch-size 60 --strategy $strategy --json few few
    done
}

@test "doc-mix lets the documents of a packed row share its doc_id" {
    printf '{"input_ids":[1,2,%s],"seq_lengths":[1,2],"doc_id":%s}\n' 3 0 4 1 >rows
    ends 0 '^[^;]*epochs[^;]*$' doc-mix rows -o mixed
    ends 0 '^$' pack-collate --batch-size 2 --doc-ids mixed
    sed 's/\[1,/[9,/' rows >other
    ends 0 'same doc_id' doc-mix rows other
}

@test "an epoch of more documents than are tracked ends exactly" {
    seq 140000 | sed 's/.*/[&]/' | doc-mix --epochs 2 -o mixed
    pack-collate --max-tokens 4000 --strategy best-fit --no-position-ids mixed -o batches
    tensor-cat --take 35 --select input_ids --json batches | grep -oE '[[,][0-9]+' >first
    same "$(tr -d '[,' <first | sort -u | wc -l) $(wc -l <first)" '140000 140000'
}

@test "pieces with equal ids, and different documents with one doc_id, are not copies" {
    jq -nc 'range(50) | [range(1 + . * 7 % 60) | 1]' | doc-mix --split 8 -o pieces
    documents 50 | jq -c '.doc_id = 7' >one-id
    for strategy in greedy fill best-fit; do
        for input in pieces one-id; do
            pack-collate --max-tokens 99 --strategy $strategy --allow-copies $input >want
            prints want pack-collate --max-tokens 99 --strategy $strategy $input
        done
    done
}

@test "a corpus that is smaller than a batch gives short batches, with a warning" {
    printf '%s\n' '[1]' '[2]' '[3]' | doc-mix --epochs 20000 -o mixed
    for strategy in greedy fill best-fit; do
        ends 0 'left short.*--allow-copies' pack-collate --batch-size 99999 --strategy $strategy \
            mixed -o out.jsonl
        gives 'map(.input_ids[0] | sort) | [length, unique]' '[20000,[[1,2,3]]]' jq -s . out.jsonl
    done
    gives '.input_ids[0] | length' 60000 pack-collate --batch-size 99999 --allow-copies --json mixed
}

@test "--drop-last warns of the padded batches that it keeps at the end" {
    jq -nc '[range(20)]' | doc-mix --epochs 4 -o mixed
    { jq -nc 'range(64) | [100 + .]' && tensor-cat --json mixed; } >docs
    ends 0 'left short' pack-collate --layout fixed --max-length 16 --max-tokens 32 --drop-last docs
}

@test "a token file cannot mark copies, and tensor-cat says so" {
    printf '%s\n' '[1]' '[2]' >docs
    doc-mix --epochs 2 docs -o twice
    ends 0 'cannot mark the copies' tensor-cat --to megatron twice -o copies
    doc-mix docs | tensor-cat --to megatron -o once 2>said
    if grep copies said; then false; fi
}

@test "the warning of short batches does not wait for the end of the input" {
    printf '%s\n' '[1]' '[2]' '[3]' | doc-mix --epochs 9 -o mixed
    for strategy in greedy fill best-fit; do
        ends 1 'left short.*line 1' pack-collate --batch-size 8 --strategy $strategy mixed - \
            <<<'[1,'
    done
}

@test "copies stay apart after a second doc-mix, and when a file is named twice" {
    jq -nc 'range(40) | {input_ids: [range(10 * .; 10 * . + 10)], doc_id: .}' >docs
    doc-mix --split 4 --epochs 2 docs | doc-mix -o again
    doc-mix --split 4 docs docs -o twice
    for input in again twice; do
        gives '.input_ids[0] | select(length != (unique | length))' '' \
            pack-collate --max-tokens 99 --json $input
    done
}

@test "different documents with one doc_id bring a warning, and copies and pieces do not" {
    printf '%s\n' '[1,2]' '[3,4,5]' >a
    printf '%s\n' '[1,2]' '[3,4,6]' >b
    tensor-cat --skip 1 a -o a.tps
    tensor-cat --skip 1 b -o b.tps
    doc-mix --split 1 --epochs 2 a b -o pieces
    for tool in doc-mix 'pack-collate --batch-size 1 --doc-ids'; do
        read -ra words <<<"$tool"
        for files in 'a.tps b.tps' 'a b.tps' 'b.tps a'; do
            read -ra names <<<"$files"
            ends 0 'same doc_id, such as 1,' "${words[@]}" "${names[@]}"
        done
        "${words[@]}" a.tps a.tps >/dev/null 2>said
        "${words[@]}" pieces >/dev/null 2>>said
        [[ $(<said) != *doc_id* ]]
    done
}

@test "large or split files that doc-mix numbered one by one bring that warning, and no other" {
    seq 70000 | sed 's/.*/[&]/' | doc-mix -o large
    seq 70000 | sed 's/.*/[&1]/' | doc-mix -o as-large
    doc-mix --split 1 -o pieces <<<'[1,2]'
    doc-mix --split 1 -o more-pieces <<<'[1,2,3]'
    for files in 'large as-large' 'pieces more-pieces' 'large pieces'; do
        read -ra names <<<"$files"
        ends 0 'same doc_id' pack-collate --max-tokens 999 --doc-ids "${names[@]}"
        ends 0 $'^[^\n]*same doc_id[^\n]*\n[^\n]*1.00 epochs[^\n]*$' doc-mix "${names[@]}"
    done
}

@test "pieces of one document do not collide after doc-mix has joined them with other files" {
    doc-mix --split 1 -o pieces <<<'[1,2]'
    echo '{"input_ids":[3],"doc_id":9}' | doc-mix pieces - -o mixed
    ends 0 '^$' pack-collate --max-tokens 9 --doc-ids mixed
}

@test "best-fit keeps epochs apart when the input of doc-mix has a copy of its own" {
    jq -nc 'range(200), 7 | {input_ids: [range(5 + . * 7 % 60) | 1], doc_id: .}' >docs
    doc-mix --epochs 3 docs | pack-collate --max-tokens 256 --strategy best-fit --doc-ids --json >out
    gives 'select(.doc_ids | length != (unique | length))' '' cat out
    gives '[.[].doc_ids[]] | [.[:201], .[201:402], .[402:] | unique | length]' '[200,200,200]' \
        jq -s . out
}

@test "naming a file twice, as if for epochs, brings a warning" {
    documents 5 | tee a >b
    ends 0 'a is named more than once.*--epochs' doc-mix a b ./a
    ends 0 'a is named more than once' pack-collate --max-tokens 999 --strategy best-fit a b a
    ends 0 '^$' pack-collate --max-tokens 999 --strategy best-fit a b
    doc-mix a -o numbered
    ends 0 '^$' pack-collate --max-tokens 99 --strategy best-fit numbered numbered
}

@test "two runs of doc-mix are two epochs only if their documents are the same" {
    jq -nc 'range(40) | [range(10 * .; 10 * . + 10)]' >a
    jq -nc 'range(40) | [range(10 * .; 10 * . + 9)]' >b
    doc-mix --split 4 a -o first
    doc-mix --split 4 --seed 1 a -o second
    doc-mix --split 4 b -o other
    for strategy in greedy fill best-fit; do
        gives '.input_ids[0] | select(length != (unique | length))' '' \
            pack-collate --max-tokens 290 --strategy $strategy --json first second
    done
    pack-collate --max-tokens 290 --strategy best-fit --allow-copies first other >want
    prints want pack-collate --max-tokens 290 --strategy best-fit first other
}
