#!/usr/bin/env bats

load ../helpers

# reads INPUT WANT [FLAG]...: the documents of INPUT, a printf %b string, have these texts.
reads() {
    printf %b "$1" >in
    gives '.input_ids | implode' "$2" tok-encode --json --tokenizer bytes "${@:3}" in
}

@test "JSON lines" {
    reads '{"id":{"text":1},"text":"a\\n\\u0041"}\n{"text":""}' '"a\nA" ""'
    reads '{"text":"a","body":"b"}' '"b"' --field body
    gives '[.input_ids, .bytes]' '[[195,169,240,159,152,128,0],7]' \
        tok-encode --json --tokenizer bytes <<<'{"text":"é\ud83d\ude00\u0000"}'
}

@test "FASTA" {
    reads '>a b\nAC\nGT\n\n>empty\n>c\nT' '"ACGT" "" "T"'
    reads '\xef\xbb\xbf; comment\r\n>a\r\nAC \r\nG\r\n' '"ACG"'
}

@test "FASTA loses its white space and comments at any place in a line, and nothing else" {
    jq -rn 'range(40) as $n | ("A" * $n // "") as $a | ">r\n\($a)C \($a);\t\u0001G\r\n \t; \($a)\n\n\($a)T"' >in.fa
    jq -cn 'range(40) as $n | ("A" * $n // "") as $a | "\($a)C\($a);\u0001G\($a)T" | explode' >want
    gives .input_ids "$(paste -sd ' ' want)" tok-encode --tokenizer bytes --format fasta --json in.fa
}

@test "FASTQ, whose qualities may look like headers" {
    reads '@a\nACG\n+\n@II\n@b\nT\nT\n+b\n+\n>\n' '"ACG" "TT"'
    reads '@a\r\nAC\r\n+\r\nII\r\n\r\n@b\r\n\r\n+\r\n\r\n@c\r\nG\r\n+\r\nI' '"AC" "" "G"'
}

@test "plain text, by file or by line" {
    reads 'one\n\n two\n' '"one\n\n two\n"'
    reads 'one' '"one" "one"' in
    reads '\f\nan empty first page' '"\f\nan empty first page"'
    reads 'one\r\n\n two' '"one" " two"' --lines
}

@test "--format overrides the sniffed format" {
    reads '> quoted\n' '"> quoted\n"' --format text
    reads '{a}\n@b' '"{a}" "@b"' --lines
    ends 1 'in: line 1: .*FASTA' tok-encode --tokenizer bytes --format fasta in
    ends 1 'in: line 1: .*FASTQ' tok-encode --tokenizer bytes --format fastq in
    ends 1 'in: line 1: .*--format text' tok-encode --tokenizer bytes in
}

@test "records are whole wherever a large input is divided" {
    jq -nr 'range(30000) | "ACGT"[. % 4:] * (. % 50 + 1)' >lines
    sed 's/.*/@r\n&\n+\n&/' lines | tr T @ | sed '2~4y/@/T/' >fastq
    sed 's/^/>r\n/' lines | fold -w 60 >fasta
    tok-encode --tokenizer bytes --lines lines >want
    for file in fasta fastq; do
        tok-encode --tokenizer bytes $file | cmp - want
        dd if=$file bs=4099 status=none | tok-encode --tokenizer bytes | cmp - want
    done
}

@test "the ESM-2 alphabet, in either case" {
    printf '%s\n' 'LAGVSERTIDPKQNFYMHWCXBUZO.-' 'lagvsertidpkqnfymhwcxbuzo.-' >in
    gives '.input_ids == [0, range(4; 31), 2]' 'true true' tok-encode --json --tokenizer esm2 --lines in
    gives .input_ids '[0,4,3,4,32,2]' tok-encode --json --tokenizer esm2 <<<'LJL<mask>'
}

@test "--bos and --eos add a token only where the template has none" {
    while read -r want flags; do
        read -ra words <<<"$flags"
        gives '[.input_ids, .bytes]' "[$want,1]" tok-encode --json --lines --tokenizer "${words[@]}" <<<L
    done <<'END'
[0,4,2] esm2 --bos --eos
[4] esm2 --no-special
[4,2] esm2 --no-special --eos
[0,4] esm2 --no-special --bos
[76,0] bytes --eos
[0,76] bytes --bos
END
}

@test "meta describes the vocabulary and the dataset" {
    gives '.meta | [.vocab_size, .pad_id, .mask_id, .dataset]' '[33,1,32,"a \"b\""]' \
        tok-encode --json --tokenizer esm2 --dataset 'a "b"' <<<L
}

@test "bad input is named by its line" {
    while IFS='|' read -r input message; do
        printf %b "$input" >in
        ends 1 "^tok-encode: in: $message" tok-encode --tokenizer bytes in
    done <<'END'
{"text":"a"}\n{"body":"b"}|line 2: .*--field
{"messages":[]}|line 1: .*chat
{"text":"a"}\n{"text":null}|line 2: .*not a string
{"text":"a"}\n{"text":"b|line 2: .*JSON
@a\nAC\n+\nII\n@b\nAC\n+\nI\n|line 8: .*2 bases but 1
@a\nAC\n+\nII\n@b\nAC\n|line 6: .*'\+' line
>a\nAC>b\nGT\n|line 2: .*'>'
>a\rAC\r|line 1: .*CR
[\n{"text":"a"},\n{"text":1}]|line 3: item 1: .*not a string
\xff\xfe>\x00a\x00|.*UTF-
END
    tensor-cat <<<'[1]' >in
    ends 1 'in: .*tensor stream' tok-encode --tokenizer bytes in
    ends 2 --tokenizer tok-encode in
}

@test "--prompt-field puts a prompt before the text, and it takes no loss" {
    printf '%s\n' '{"completion":"c","q":"ab"}' '{"q":"","completion":"de"}' '{"q":"f","completion":""}' >in
    tok-encode --tokenizer bytes --prompt-field q --bos --eos in -o docs.tps
    gives '[.input_ids, .labels]' \
        '[[[0,97,98,99,0]],[[-100,-100,-100,99,0]]] [[[0,100,101,0]],[[-100,100,101,0]]] [[[0,102,0]],[[-100,-100,0]]]' \
        pack-collate --batch-size 1 --json docs.tps
    ends 1 'line 1: .*"p".*--prompt-field' tok-encode --tokenizer bytes --prompt-field p in
    gives .completion_mask '[false,false,true]' tok-encode --tokenizer esm2 --prompt-field q --json <(tail -n 1 in)
    ends 2 'one key' tok-encode --tokenizer bytes --prompt-field q --field q in
    ends 2 'JSON lines' tok-encode --tokenizer bytes --prompt-field q --lines in
}

@test "a token that spans prompt and completion takes loss, with a warning" {
    echo '{"model":{"vocab":{"a":0,"b":1,"ab":2},"merges":["a b"]}}' >tokenizer.json
    echo '{"p":"ba","completion":"bb"}' >in
    gives '[.input_ids, .completion_mask]' '[[1,2,1],[false,true,true]]' \
        tok-encode --tokenizer . --prompt-field p --json in
    ends 0 'joins the end of a prompt' tok-encode --tokenizer . --prompt-field p in
}

@test "every document before a bad one is written, on any number of threads" {
    { jq -nc 'range(3000) | {text: ("x" * 200)}' && echo '{"text":'; } >in
    for threads in 1 3 16; do
        same "$({ tok-encode --tokenizer bytes --json --threads $threads in 2>/dev/null || true; } | wc -l)" 3000
    done
}

@test "one JSON array of objects or strings, however it is laid out" {
    reads '[{"n":[1,{"text":"]"}],"text":"a"},{"text":"b\\\\"}]' '"a" "b\\"'
    reads '\xef\xbb\xbf\r\n[\r\n  "a,\\"",\r\n\r\n  {\r\n"text": "b"}\r\n]\r\n\r\n' '"a,\"" "b"'
    reads '[ ]\n' ''
    reads '[{"q":"a","r":"b"}]' '"ab"' --prompt-field q --field r
    reads '["a"]' '"[\"a\"]"' --format text
    reads '[1] is a footnote' '"[1] is a footnote"'
    reads '[{{cite}}] is a template' '"[{{cite}}] is a template"'
    reads '["Yes" he said] is prose' '"[\"Yes\" he said] is prose"'
}

@test "an array gives the documents of the same JSON lines, wherever a pipe divides it" {
    jq -nc 'range(20000) | {id: [., {}], text: ("\"]\\ \n" * (. % 9) + "\(.)")}' >lines
    tok-encode --tokenizer bytes lines >want
    for filter in . 'map(.text)'; do
        jq -s "$filter" lines >array
        prints want tok-encode --tokenizer bytes array
        dd if=array bs=4099 status=none | prints want tok-encode --tokenizer bytes
        jq -c . array | gzip | prints want tok-encode --tokenizer bytes
    done
}

@test "a broken array is an error, also under --on-error skip" {
    while IFS='|' read -r input message; do
        printf %b "$input" >in.json
        ends 1 "^tok-encode: in.json: $message" tok-encode --tokenizer bytes --on-error skip in.json
    done <<'END'
["a",\n"b"|line 2: .*cut short
["a",\n{"text":"b|line 2: .*cut short
["a" "b"]|line 1: .*expected ','
["a",]|line 1: .*expected an item
["a"]\n["b"]|line 2: more text follows
[{"text":"5" a"},{"text":"b"},{"text":"6" c"},"d"]|line 1: item 0: bad JSON at byte 13
["Yes", he said]|line 1: item 1: bad JSON.*--format text
{\n "data": [\n  {"text":"a"}\n ]\n}|a JSON object spans several lines; jq
END
}

@test "FASTA and A3M may have # lines before a header, but Markdown stays text" {
    reads '#2\t1\n>q\nMK\n>h\nM-t\n#1\t1\n>r\nA' '"MK" "M-t" "A"'
    reads '# made today\r\n\r\n;x\r\n> q\r\nMK\r\n' '"MK"'
    reads '# Title\n> a quotation\nand more' '"# Title\n> a quotation\nand more"'
    reads '# Title\n> Note\n---\nSome prose' '"# Title\n> Note\n---\nSome prose"'
    reads '# Title\n>note\nWord\n## Part\nSome prose' '"# Title\n>note\nWord\n## Part\nSome prose"'
    printf '#2\r>q\rMK\r' >a.a3m
    ends 1 'CR alone' tok-encode --tokenizer esm2 a.a3m
}

@test "an error page that was saved as a shard is refused" {
    for name in a.jsonl.gz a.jsonl.zstd a.json a.csv a.parquet a.fasta a.txt.gz a.bin; do
        printf '\n<!DOCTYPE html>\n<p>404</p>\n' >$name
        ends 1 "^tok-encode: $name: this is HTML.*--format text" \
            tok-encode --tokenizer bytes --on-error skip $name
        gives .bytes 28 tok-encode --tokenizer bytes --json --format text $name
    done
    ends 1 'stdin: this is HTML' tok-encode --tokenizer bytes --format jsonl --on-error skip <a.bin
    ends 1 'a.bin: this is HTML' tensor-cat --raw-dtype uint16 --eos-id 10 a.bin
    mv a.bin page.html
    ends 0 '^$' tok-encode --tokenizer bytes page.html
}

@test "a file named as JSON or Parquet must be that" {
    for name in a.jsonl a.JSON a.parquet; do
        echo 'Entry not found' >$name
        ends 1 "$name: it is named as .*--format text" tok-encode --tokenizer bytes --on-error skip $name
    done
    printf 'id,text\n1,a\n' >a.jsonl
    ends 1 'a.jsonl: .*--format csv' tok-encode --tokenizer bytes a.jsonl
    echo '{"text":"a"}' >a.csv
    gives .input_ids '[97]' tok-encode --tokenizer bytes --json a.csv
}

@test "plain text that may be something else brings a warning, which --format text ends" {
    while IFS='|' read -r name tokenizer input advice; do
        printf %b "$input" >"$name"
        ends 0 "^tok-encode: $name: it is read as one document.*$advice" tok-encode --tokenizer "$tokenizer" "$name"
        ends 0 '^$' tok-encode --tokenizer "$tokenizer" --format text "$name"
    done <<'END'
p.txt|bytes|MKT\r\n\r\nGSH\r\n|--lines
p.txt|esm2|M K T\nG S H\n|--lines
p.txt|bytes|# mine\n# v2\nM K T\nG S H\n|--lines
p.txt|bytes|smiles\nCC(=O)O\nc1ccccc1\n|--lines
t.txt|bytes|id,text\n1,a\n|--format csv
t.txt|bytes|größe (%),body,\n1,a b,\n|--format csv
t.txt|bytes|# today\nid, "text"\n1, a b\n|--format csv
t.txt|bytes|id\x7cbody\n1\x7ca b\n|--format csv
t.txt|bytes|text\na b\nc d\n|--format csv
t.txt|bytes|\ttext\n0\ta b\n|--format tsv
t.txt|bytes|1\tWell, yes!\n0\tNo.\n|--format tsv
t.txt|bytes|id\ttext\n1\ta\n|--format tsv
t.txt|bytes|A title\n{"text":"a"}\n|line 2 looks like JSON lines
t.txt|bytes|"a b"\n"c"\n|JSON strings
t.txt|bytes|[1,2]\n[3]\n|JSON array
t.txt|bytes|[\n null,\n "a"\n]|JSON array
a.sto|bytes|# STOCKHOLM 1.0\nq MK\nh MT\n//\n|Stockholm; convert it
a.gb|bytes|LOCUS       X1 4 bp\nORIGIN\n 1 acgt\n//\n|GenBank; convert it
shard|bytes|<html>404</html>|HTML
a.fa|bytes|404: Not Found|FASTA
a.txt.gz|bytes|404: Not Found|compressed
END
    printf 'Well, this is prose.\nIt has, as prose does, commas.\n' >t.txt
    printf 'int a,b;\nint c,d;\n' >t.c
    ends 0 '^$' tok-encode --tokenizer bytes t.txt t.c
}

@test "--lines refuses an error page and warns of FASTA and JSON, unless --format text is given" {
    local lines=(tok-encode --tokenizer bytes --lines)
    printf '<h1>Not Found</h1>\n' | tee a.txt.gz >a.txt
    printf '>a\nMK\n' >b
    printf '{"text":"a"}\n' >c
    ends 1 'a.txt.gz: this is HTML' "${lines[@]}" a.txt.gz
    ends 0 'a.txt: .*like HTML.*b: .*like FASTA.*c: .*like JSON lines' "${lines[@]}" a.txt b c
    printf '[\n"a"\n]\n' >d.json
    ends 0 'd.json: .*like JSON; leave out --lines' "${lines[@]}" d.json
    ends 0 '^$' "${lines[@]}" --format text a.txt.gz b c
    gives .bytes '18 2 2 12' "${lines[@]}" --format text --json a.txt.gz b c
}

@test "a file that is named twice brings a warning" {
    echo '{"text":"a"}' >a
    ends 0 'a is named more than once.*doc-mix --epochs' tok-encode --tokenizer bytes a a
}

@test "a file without documents brings one warning" {
    echo '[]' >a.json
    : >b.json
    ends 0 '^tok-encode: a.json: the file holds no documents.tok-encode: b.json: the file is empty$' \
        tok-encode --tokenizer bytes a.json b.json
}

@test "--on-error skip leaves out bad records, which keep their doc_ids" {
    printf '%s\n' '{"text":"a"}' '{"text":"b\ud83d"}' '{"text":null}' '{"text":"c"}' '{"te' >a
    printf '[7, "d", {}, "\\udc00", "e"]' >b.json
    ends 1 'a: line 2: .*--on-error skip' tok-encode --tokenizer bytes a b.json
    ends 0 '^tok-encode: bad records skipped: 6 of 10, .*a: line 2: .*a: line 3: .*a: line 5: [^]]*]$' \
        tok-encode --tokenizer bytes --on-error skip a b.json -o docs.tps
    gives '[.input_ids[0], .doc_id]' '[97,0] [99,3] [100,6] [101,9]' \
        tensor-cat --json --select doc_id docs.tps
}

@test "--on-error skip gives the same stream on any number of threads" {
    jq -nc 'range(9000) | {text: (if . % 1000 == 700 then null else "x" * (1 + . % 200) end)}' >in
    tok-encode --tokenizer bytes --on-error skip --threads 1 in >want
    prints want tok-encode --tokenizer bytes --on-error skip --threads 7 in
    jq -n 'range(9000) | select(. % 1000 != 700)' >places
    tensor-cat --json --select doc_id want | prints places jq .doc_id
}

@test "--on-error skip does not pass over a damaged file" {
    local skip=(tok-encode --tokenizer bytes --on-error skip)
    printf '{"text":"a"}\n{"text":"b' >short
    ends 1 'short: line 2: .*cut short' "${skip[@]}" short
    printf '{"text":"a"}\n{"te\0\0\0\0\0\0"}\n{"text":"c"}\n' >hole
    ends 1 'hole: line 2: .*damaged' "${skip[@]}" hole
    jq -nc 'range(999) | {text: "\(.)"}' | gzip >whole
    head -c 500 whole >cut.gz
    ends 1 'cut.gz: .*cut short' "${skip[@]}" cut.gz
    ends 1 'missing: No such file' "${skip[@]}" missing
}

@test "--on-error skip fails if every record is bad, and names a file in which every record is" {
    local skip=(tok-encode --tokenizer bytes --on-error skip)
    echo '{"text":"a"}' >good
    echo '{"text":null}' >bad
    ends 1 'every record is bad: 1 of 1.*--field' "${skip[@]}" --field txt good -o out
    [ ! -e out ]
    ends 0 'files in which every record is bad: 1 \(bad\)' "${skip[@]}" bad good
}

@test "a table or a server's error in one JSON object is no bad record" {
    local skip=(tok-encode --tokenizer bytes --on-error skip)
    echo '{"text":"a"}' >good
    while IFS='|' read -r input message; do
        echo "$input" >in
        ends 1 "in: this is one JSON object .*$message" "${skip[@]}" good in
        cat good >>in
        gives .input_ids '[97]' "${skip[@]}" --json in
    done <<'END'
{"id":{"0":0,"1":1},"text":{"0":"a","1":"b"}}|orient="records"
{"text":["a","b"]}|in "text"; jq
{"version":1,"data":[{"text":"a"},{"text":"b"}]}|in "data"; jq
{"error":"Entry not found"}|download
END
    reads '{"error":null,"data":[1,2],"text":"a"}' '"a"'
}

@test "a title, a quotation and a word are not taken for FASTA in silence" {
    reads '#Title\n>quote\nwords' '"#Title\n>quote\nwords"'
    ends 0 'line 2 looks like FASTA' tok-encode --tokenizer bytes in
    reads '#Title\n>chr1\nacgtN' '"acgtN"'
    ends 0 'read as FASTA' tok-encode --tokenizer bytes in
    printf '[![Build](http://x)](http://y)\n\ntext\n' >in
    ends 0 '^$' tok-encode --tokenizer bytes in
}

@test "--lines warns of a table" {
    printf 'body\n"a\nb"\n' >a.csv
    printf 'id\ttext\n1\ta\n' >b
    ends 0 'a.csv: .*like a table.*b: .*like a table' tok-encode --tokenizer bytes --lines a.csv b
}

@test "--show-loss prints whole spans for texts of any size" {
    jq -nc 'range(1; 600) | {prompt: ("a" * .), completion: " y"}' |
        tok-encode --tokenizer bytes --prompt-field prompt >docs
    gives 'select(.text != (.spans | map(.[0]) | add))' '' tok-encode --tokenizer bytes --decode --show-loss docs
}
