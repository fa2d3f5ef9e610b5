#!/usr/bin/env bats
# Document fields, from the readers to batches. val-eval-by.bats has them in reports.

load ../helpers

encode() {
    tok-encode --tokenizer bytes --json "$@"
}

@test "--keep makes document fields of scalars, and per-token fields of lists" {
    printf '%s\n' '{"z":"caf\u00e9\/\n","w":[1,2],"input_ids":[5,6],"n":1.50,"b":false,"no":null,"other":1}' >in
    want='{"input_ids":[5,6],"w":[1,2],"b":false,"n":1.50,"no":null,"z":"café/\n"}'
    same "$(tensor-cat --json --keep z,w,n,b,no,absent in)" "$want"
    same "$(tensor-cat --keep no,b,n,w,z in | tensor-cat --json)" "$want"
    same "$(tensor-cat --json in)" '{"input_ids":[5,6]}'
}

@test "a kept key that holds an object, bad text or two values is an error" {
    ends 1 'line 1: a is not a flat list.*nor a string' tensor-cat --keep a <<<'{"input_ids":[1],"a":{}}'
    ends 1 'line 1: .*not UTF-8' tensor-cat --keep a <<<$'{"input_ids":[1],"a":"\xe9"}'
    ends 1 'line 1: .*surrogate' tensor-cat --keep a <<<'{"input_ids":[1],"a":"\ud800"}'
    for pair in '1,"a":2' '1,"a":[2]' '[1],"a":2'; do
        ends 1 'line 1: .*appears twice' tensor-cat --keep a <<<'{"input_ids":[1],"a":'"$pair}"
    done
}

@test "a per-token field may be null in some lines, and no key is printed twice" {
    printf '%s\n' '{"input_ids":[1],"w":null}' '{"input_ids":[2],"w":null,"w":[7]}' >in
    same "$(tensor-cat --json --keep w in | paste -sd ' ')" '{"input_ids":[1],"w":null} {"input_ids":[2],"w":[7]}'
    same "$(doc-mix --json --keep w in | sort | paste -sd ' ')" \
        '{"input_ids":[1],"w":[0],"doc_id":0} {"input_ids":[2],"w":[7],"doc_id":1}'
    echo '{"input_ids":[3],"w":"text"}' >>in
    ends 0 'left out the document field "w"' doc-mix --keep w in -o out.jsonl
    same "$(grep -F '[3]' out.jsonl)" '{"input_ids":[3],"w":[0],"doc_id":2}'
}

@test "all documents of a packed row have its fields" {
    gives '[.input_ids, .lang]' '[[1,2],"de"] [[3],"de"]' \
        tensor-cat --json --keep lang <<<'{"input_ids":[1,2,3],"seq_lengths":[2,1],"lang":"de"}'
}

@test "a stream with fields in a few documents has the same bytes on any threads" {
    documents 9000 | jq -c 'if input_line_number % 4000 == 7 then .n = input_line_number else . end' >in
    tensor-cat --keep n --threads 1 in >want
    prints want tensor-cat --keep n --threads 7 in
    prints want tensor-cat want
    prints in tensor-cat --json want
}

@test "tensor-cat --select filters fields, and --to warns that they are lost" {
    printf '%s\n' '{"input_ids":[1],"a":1,"b":null}' '{"input_ids":[2],"a":2}' >in
    tensor-cat --keep a,b in >docs
    gives . '{"input_ids":[1],"a":1} {"input_ids":[2],"a":2}' tensor-cat --json --select a docs
    gives . '{"input_ids":[1],"b":null}' tensor-cat --json --select b --take 1 in
    tensor-cat in >bare
    prints bare tensor-cat --select input_ids docs
    ends 1 'line 2: --select b' tensor-cat --select b in
    ends 0 'document fields are left out' tensor-cat --to megatron -o pair docs
}

@test "doc-mix gives each piece its document's fields, from files, pipes and JSON lines" {
    jq -nc 'range(3000) as $d | {input_ids: [range($d % 97 + 1) | $d]}
        | if $d % 5 > 0 and $d < 2000 then .name = "n\($d)" else . end' >in
    tensor-cat --keep name in >docs
    doc-mix --json --split 16 docs >want
    jq -se 'length > 9000 and all(.input_ids[0] as $d
        | .name == if $d % 5 > 0 and $d < 2000 then "n\($d)" else null end)' want
    prints want doc-mix --json --split 16 --keep name in
    prints want doc-mix --json --split 16 < <(cat docs)
}

@test "documents of different sources may have one doc_id" {
    printf '{"input_ids":[%s],"doc_id":0,"a":"source","source":"%s"}\n' 1 web 2 code >in
    doc-mix --keep source,a in 2>said >/dev/null
    same "$(grep -c 'same doc_id' said)" 0
    echo '{"input_ids":[3],"doc_id":0,"source":"web"}' >>in
    ends 0 'same doc_id' doc-mix --keep source,a in
}

@test "tok-encode --keep reads JSON lines and arrays, and counts what is missing" {
    printf '%s\r\n' '{"id":7,"text":"a","ok":true}' '{"text":"b","ok":null}' >in.jsonl
    echo '[{"ok":true,"text":"a","id":7}, "b"]' >in.json
    for file in in.jsonl in.json; do
        gives 'del(.meta, .bytes)' '{"input_ids":[97],"id":7,"ok":true} {"input_ids":[98],"id":null,"ok":null}' \
            encode --keep ok,id $file
    done
    ends 0 '^[^:]*: kept keys .*null: id in 1 of 2 records$' encode --keep ok,id in.jsonl
    ends 1 '--keep idd: no record has' encode --keep ok,idd in.jsonl -o out.jsonl
    [[ ! -e out.jsonl ]]
}

@test "a record with a bad field is a bad record" {
    printf '{"prompt":"p","completion":"%s","tag":%s}\n' aaa '[1]' b 2 >in
    ends 1 'line 1: "tag": .*must be a string.*--on-error skip' encode --prompt-field prompt --keep tag in
    gives '[.completion_mask, .doc_id, .tag]' '[[false,true],1,2]' \
        encode --prompt-field prompt --keep tag --on-error skip in
    ends 1 '"tag" appears twice' encode --keep tag <<<'{"text":"","tag":1,"tag":2}'
}

@test "FASTA and FASTQ offer name and description" {
    printf '\xef\xbb\xbf; note\r\n>sp|P1 a "b"  c \r\nAC\r\nG\r\n> two\tx\r\nT\r\n>three\r\n>\r\nA' >in.fa
    gives '[.name, .description, .bytes]' '["sp|P1","a \"b\"  c",3] ["two","x",1] ["three","",0] ["","",1]' \
        encode --keep name,description in.fa
    printf '@r1 1:N\r\nAC\r\n+r1\r\n@@\r\n@r2\r\nG\r\n+\r\nI\r\n' >in.fq
    gives '[.name, .description]' '["r1","1:N"] ["r2",""]' encode --keep description,name in.fq
    printf '>a caf\xe9\nAC\n' >latin.fa
    gives .name '"a"' encode --keep name latin.fa
    ends 1 'line 1: .*description is not UTF-8' encode --keep description latin.fa
}

@test "tok-encode --keep refuses names that the input or a document cannot have" {
    ends 2 '--keep id: FASTA and FASTQ have only name and description' encode --keep name,id <<<$'>a\nAC'
    ends 2 'plain text has no fields' encode --keep name --lines <<<'words'
    for name in doc_id bytes meta offsets input_ids labels; do
        ends 2 "--keep $name: .*meaning of its own" encode --keep $name <<<'{"text":"a"}'
    done
}

@test "--decode prints the fields of documents and of batches" {
    decode=(tok-encode --tokenizer bytes --decode)
    echo '{"text":"hi","id":3}' | encode --keep id,text >docs
    gives . '{"text":"hi","id":3}' "${decode[@]}" --keep id docs
    tensor-cat --keep id,text docs >stream
    ends 0 'left out the document field "text"' "${decode[@]}" stream
    gives . '{"text":"a","id":"x"} {"text":"bc","id":null}' "${decode[@]}" \
        <<<'{"input_ids":[[97,98,99,0]],"cu_seq_lens_q":[0,1,3,4],"meta":{"filler":1,"fields":{"id":["x",null,null]}}}'
    echo '{"input_ids":[[97,98]],"meta":{"fields":{"id":["x","y"]}}}' >fixed
    gives . '{"text":"ab"}' "${decode[@]}" fixed
    ends 0 'meta.fields is left out' "${decode[@]}" fixed
}

# Two documents of five and two tokens, and filler.
packed() {
    echo '{"input_ids":[[1,2,3,4,5,6,7,0]],"cu_seq_lens_q":[0,5,7,8],"doc_ids":[4,9,-1],"meta":{"filler":1,
        "pad_to_multiple_of":4,"fields":{"a":["x","y",null],"b":[1,true,null]}}}' | jq -c "${1:-.}"
}

@test "seqlen-sched repeats fields for each piece, and adds to the offsets" {
    sched=(seqlen-sched --json --min-length 2 --max-length 8)
    lists='[.doc_ids, .meta.fields, .meta.doc_offsets]'
    gives "$lists" '[[4,4,4,9,-1],{"a":["x","x","x","y",null],"b":[1,1,1,true,null]},[0,2,4,0,0]]' \
        "${sched[@]}" <(packed)
    gives .meta.doc_offsets '[10,12,14,3,0]' "${sched[@]}" <(packed '.meta.doc_offsets = [10,3,0]')
    gives '[.meta.fields.a, .meta.doc_offsets]' '[["x","x","x","y",null],null]' "${sched[@]}" <(packed 'del(.doc_ids)')
    gives "$lists" '[[4,9],{"a":["x","y"],"b":[1,true]},null]' "${sched[@]}" --truncate --keep-multiple-of 2 <(packed)
    gives .meta.fields '{"a":{"own":1}}' "${sched[@]}" <(packed '.meta.fields = {a: {own: 1}}')
}

@test "seqlen-sched counts no padding in offsets, and drops lists that it cannot follow" {
    gives '[.meta.fields.a, .meta.doc_offsets]' '[["x","x","y","y"],[0,1,0,2]]' seqlen-sched --json --min-length 2 \
        <<<'{"input_ids":[[0,1,2,3],[4,5,6,7]],"attention_mask":[[0,1,1,1],[1,1,1,1]],"doc_ids":[0,1],"meta":{"fields":{"a":["x","y"]}}}'
    echo '{"input_ids":[[1,2,3,4]],"doc_ids":[0,1],"meta":{"doc_offsets":[5,0],"fields":{"a":["x","y"]}}}' >fixed
    gives '[.doc_ids, .meta.fields, .meta.doc_offsets]' '[null,null,null]' seqlen-sched --json --min-length 2 fixed
    ends 0 'meta.fields and meta.doc_offsets are left out' seqlen-sched --min-length 2 fixed
}

@test "cp-shard passes fields and offsets on, also when its padding takes the filler's place" {
    packed '.meta.doc_offsets = [10,3,0]' >whole
    lists='[.doc_ids, .meta.fields.a, .meta.doc_offsets]'
    cp-shard --cp-size 2 whole >shards
    gives "$lists" '[[4,9],["x","y"],[10,3]] [[4,9],["x","y"],[10,3]]' tensor-cat --json shards
    gives "$lists" '[[4,9],["x","y"],[10,3]]' cp-shard --merge --cp-size 2 --json shards
    gives "$lists" '[[4,9,-1],["x","y",null],[10,3,0]]' cp-shard --cp-size 2 --cp-rank 1 --mode contiguous --json whole
}
