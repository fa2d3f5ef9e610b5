#!/usr/bin/env bats

load ../helpers

@test "shuffles agree with the reference, in any encoding and on any threads" {
    check mix random_cases shuffle
}

@test "blends agree with the reference, in any encoding and on any threads" {
    check mix random_cases blend
}

@test "outputs of many frames agree with the reference" {
    check mix many_frames
}

@test "the shuffle is uniform, and each epoch is independent of the last" {
    check mix uniform
}

@test "a blend holds its shares to 1% of ten million tokens, or says by how much it misses" {
    check mix accuracy
}

@test "raising a limit keeps what came before" {
    documents 50 >a
    documents 7 >b
    extends() {
        doc-mix --json "${@:3}" "$1" a b >short
        doc-mix --json "${@:3}" "$2" a b >long
        [[ -s short && $(wc -l <long) -gt $(wc -l <short) ]]
        head -n "$(wc -l <short)" long | cmp - short
    }
    extends --epochs=2 --epochs=3
    extends --tokens=3000 --tokens=9000
    extends --tokens=3000 --tokens=9000 --weights 1,2
    extends --epochs=2 --epochs=3 --weights 1,2 --tokens 9000
}

@test "weights count only in proportion" {
    yes '[1]' | head -n 9 >a || :
    doc-mix --weights 7,2,1 --tokens 999 a a a >want
    doc-mix --weights 0.7,0.2,0.1 --tokens 999 a a a | cmp - want
}

@test "doc_id, bytes, fields and meta survive, also a second mix" {
    local meta='{"dataset":"d","own":[1,2.50],"special_ids":[2,0]}'
    local rest='"loss_mask":[false,true],"w":[0.5,2.0],"bytes":9,"doc_id":77,"meta":'$meta'}'
    same "$(doc-mix --field ids --keep w,bytes <<<'{"ids":[5,6],'"$rest" | doc-mix --json)" \
        '{"input_ids":[5,6],'"$rest"
}

@test "corpora with different names, fields and meta give full batches, and that is said" {
    jq -nc 'range(40) | {input_ids: [5, 6], bytes: 2, meta: {dataset: "web", url: ., v: 1}}' >web
    jq -nc 'range(40) | {input_ids: [7, 8, 9], loss_mask: [0, 0, 1],
        meta: {dataset: "chat", pad_id: 3, v: 1}}' >chat
    ends 0 'meta.url .*left out.*meta.dataset .*--dataset.*without loss_mask get ones.* bytes' \
        doc-mix web chat -o mix
    gives '[.meta, .bytes]' '[{"pad_id":3,"v":1},null]' tensor-cat --json --take 1 mix
    gives '.meta.loss_tokens' 80 pack-collate --json --max-tokens 200 mix
    gives .meta.dataset '"both"' doc-mix --json --dataset both --tokens 1 web chat
    [[ $(doc-mix --dataset both web chat 2>&1 >/dev/null) != *meta.dataset* ]]
}

@test "a field of integers in one document and floats in another leaves as floats" {
    printf '%s\n' '{"input_ids":[1],"w":[2]}' '{"input_ids":[1],"w":[0.5]}' '[1]' >docs
    same "$(doc-mix --json --keep w docs | grep -o '"w":[^]]*]' | sort | paste -sd ' ')" \
        '"w":[0.0] "w":[0.5] "w":[2.0]'
}

@test "different vocabularies are refused" {
    echo '{"input_ids":[1],"meta":{"vocab_size":9,"pad_id":0,"mask_id":4,"special_ids":[0,4]}}' >a
    for change in vocab_size=10 pad_id=1 mask_id=5 'special_ids=[0]'; do
        { echo '[1]' && jq -c ".meta.$change" a; } >b
        ends 1 "^doc-mix: b: line 2: meta.${change%=*} .*vocabularies" doc-mix a b
    done
    jq -c '.meta.special_ids = [4, 0]' a >b
    gives .meta.special_ids '[0,4] [0,4]' doc-mix --json b a
}

@test "the use of each file is told once" {
    printf '%s\n' '[1,1]' '[1,1]' '[1,1]' '[1,1]' >a
    echo '[2]' >b
    same "$(doc-mix --weights 1,1,0 --tokens 12 a - b <<<'[3,3,3]' 2>&1 >/dev/null)" \
        'doc-mix: a: 0.75 epochs, 6 tokens drawn from 8, 50.0% of the blend
doc-mix: stdin: 2.00 epochs, 6 tokens drawn from 3, 50.0% of the blend
doc-mix: b: 0.00 epochs, 0 tokens drawn from 1, 0.0% of the blend'
    ends 0 '^doc-mix: all files: 3.00 epochs, 27 tokens drawn from 9$' doc-mix --epochs 3 a b
    ends 0 '--epochs 2 .* 18 tokens, short of --tokens$' doc-mix --epochs 2 --tokens 99 a b
    ends 0 'longer than 1 tokens: 4 split' doc-mix --split 1 a b
    ends 0 '^$' doc-mix --quiet a b
}

@test "input without tokens is no error, unless tokens are asked of it" {
    touch none
    echo '[]' >empty
    echo '[1]' >one
    tensor-cat none >want
    prints want doc-mix --epochs 999999999999 none
    gives .doc_id '0 0' doc-mix --json --epochs 2 none empty
    ends 1 'empty: no tokens' doc-mix --tokens 5 empty
    ends 1 'none: no tokens' doc-mix --weights 1,1 --tokens 5 one none
    gives .doc_id '1 1' doc-mix --json --weights 0,1 --tokens 2 empty one
}

@test "damaged input gives no output at all" {
    documents 3000 | tensor-cat -o good
    tensor-cat good | head -c -128 >short
    cp good bad
    printf X | dd of=bad bs=1 seek=200000 conv=notrunc status=none
    ends 1 '^doc-mix: bad: frame 1: wrong checksum' doc-mix --tokens 1 good bad
    ends 1 '^doc-mix: short: .*without an end frame' doc-mix short
    ends 1 'not documents' doc-mix < <(pack-collate --max-tokens 99 <<<'[1]')
    same "$(doc-mix good bad | wc -c)" 0
}

@test "only input that cannot be mapped needs TMPDIR, and nothing is left there" {
    documents 3000 >docs
    tensor-cat docs -o docs.tps
    mkdir tmp
    TMPDIR=absent doc-mix docs.tps >want
    TMPDIR=absent doc-mix <docs.tps | cmp - want
    TMPDIR=tmp doc-mix < <(cat docs.tps) | cmp - want
    same "$(ls -A tmp)" ''
    ends 1 'absent: No such file.*TMPDIR' env TMPDIR=absent doc-mix docs
    ends 1 'temporary file .*too large' bash -c 'ulimit -f 4 && exec doc-mix docs'
}

@test "a large input and a large document pass through the temporary file" {
    documents 3000 | tensor-cat -o part
    { seq 5000000 | paste -sd , | sed 's/.*/[&]/' | tensor-cat && for _ in {1..40}; do cat part; done; } >docs
    cat part docs >all
    TMPDIR=absent doc-mix all >want
    prints want doc-mix < <(cat all)
}

@test "it may replace its input, and take more files than may be open" {
    documents 9 | tensor-cat -o docs
    doc-mix docs >want
    doc-mix docs -o docs
    cmp docs want
    local files=(docs{,,,,,,,,,}{,,,,,,,,,})
    same "$(ulimit -n 32 && doc-mix --json "${files[@]}" | wc -l)" 900
}

@test "a document takes at most 32 bytes of memory" {
    [[ -z ${TRAINPIPE_SANITIZED:-} ]] || skip 'AddressSanitizer takes memory of its own'
    check mix memory
}

@test "bad usage names the flag" {
    echo '[1]' >a
    while read -r flag rest; do
        read -ra words <<<"$rest"
        ends 2 "^doc-mix: .*$flag" doc-mix "${words[@]}" a a
    done <<'END'
--tokens --weights 1,1
--tokens --tokens 0
--epochs --epochs 0
--split --split 0
--weights --tokens 9 --weights 1
--weights --tokens 9 --weights ,
--weights --tokens 9 --weights 1,1,1
--weights --tokens 9 --weights 0,0
--weights --tokens 9 --weights 2,-1
--weights --tokens 9 --weights 1,nan
--weights --tokens 9 --weights 1,inf
--weights --tokens 9 --weights 1,2x
END
}
