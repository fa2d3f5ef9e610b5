#!/usr/bin/env bats
# What all tools share.
# shellcheck disable=SC2317 # "each" calls the functions named "one"

load ../helpers

# An input for each tool, and a command that takes it.
JOBS=(
    'text tok-encode --tokenizer bytes'
    'docs doc-mix --quiet'
    'dna dna-prep --acgt-only'
    'docs pack-collate --max-tokens 8'
    'rows seqlen-sched --quiet --min-length 2'
    'rows cp-shard --cp-size 2'
    'logits val-eval'
    'weights tev-stat'
    'docs tensor-cat'
)

# each FUNCTION: calls it with INPUT COMMAND... for every tool.
each() {
    local job words
    printf '%s\n' '{"text":"ab"}' '{"text":"c"}' >text
    printf '%s\n' '{"input_ids":[5,6,7]}' '[8,9]' >docs
    printf '%s\n' '{"input_ids":[65,67,78]}' '[71,116]' >dna
    echo '{"input_ids":[[5,6,7,8]],"labels":[[-100,6,7,8]],"meta":{"objective":"causal"}}' >rows
    echo '{"logits":[[[0.5,1]]],"shift_labels":[[1]]}' >logits
    echo '{"wte.weight":[[0.5,1],[2,4]]}' >weights
    for job in "${JOBS[@]}"; do
        echo "$job"
        read -ra words <<<"$job"
        "$1" "${words[@]}"
    done
}

@test "--help has an example, --version names the tool, and bad usage is exit 2" {
    one() {
        [[ $("$2" --help) == "Usage: $2 "*Example:* ]]
        [[ $("$2" --version) == "$2 "*[0-9].[0-9]* ]]
        ends 2 "^$2: .*--nonsense" "${@:2}" --nonsense "$1"
        ends 2 "^$2: .*--threads" "${@:2}" --threads 2x "$1"
        ends 2 "^$2: .*--threads" "${@:2}" "$1" --threads
        ends 2 "^$2: .*TRAINPIPE_ISA" env TRAINPIPE_ISA=mmx "${@:2}" "$1"
    }
    each one
}

@test "failed I/O is exit 1 and names the file" {
    one() {
        ends 1 "^$2: absent: No such file" "${@:2}" "$1" absent
        ends 1 "^$2: no/out: No such file" "${@:2}" "$1" -o no/out
        ends 1 "^$2: stdout: No space left" bash -c '"$@" >/dev/full' - "${@:2}" "$1"
    }
    each one
}

@test "a byte-order mark, CRLF, blank lines and no last newline change nothing" {
    one() {
        { printf '\xef\xbb\xbf\r\n' && sed 's/$/\r\n \r/' "$1" | head -c -5; } >windows
        "${@:2}" <"$1" >want
        "${@:2}" - <windows | cmp - want
    }
    each one
}

@test "gzip and zstd are known by content, and refused when cut short" {
    one() {
        "${@:2}" <"$1" >want
        for squeeze in gzip zstd; do
            { head -c 9 "$1" | "$squeeze" && tail -c +10 "$1" | "$squeeze"; } >packed
            "${@:2}" <packed | cmp - want
            head -c -1 packed >short
            ends 1 "^$2: short: .*cut short" "${@:2}" short
        done
    }
    each one
}

@test "the ending of -o chooses the encoding and the compression" {
    documents 2000 >docs
    tensor-cat docs >want.tps
    for name in out out.tps.gz out.tps.zst out.jsonl out.jsonl.gz out.jsonl.zst; do
        tensor-cat docs -o "$name"
    done
    prints want.tps tensor-cat out # which leaves out its index
    gzip -dc out.tps.gz | cmp - want.tps
    zstd -dc out.tps.zst | cmp - want.tps
    jq -c '{input_ids}' out.jsonl | cmp - docs
    gzip -dc out.jsonl.gz | cmp - out.jsonl
    zstd -dc out.jsonl.zst | cmp - out.jsonl
    cp out.tps.zst misnamed.jsonl
    tensor-cat misnamed.jsonl | cmp - want.tps
}

@test "a terminal gets JSON lines" {
    check process terminal_output
}

@test "zero bytes are an error, except in a regular file that is not .tps" {
    touch empty.jsonl empty.tps
    one() {
        ends 1 "^$2: stdin: .*empty" "${@:2}" < <(:)
        ends 1 "^$2: .*empty" "${@:2}" <(:)
        ends 1 "^$2: empty.tps: .*empty" "${@:2}" empty.tps
        [[ $2 == tev-stat ]] || ends 0 '' "${@:2}" empty.jsonl "$1"
    }
    each one
    ends 0 'empty.jsonl: it holds no record' tev-stat empty.jsonl
}

@test "several files read as one input" {
    documents 30 >docs
    head -n 10 docs | gzip >a
    sed -n 11,20p docs | tensor-cat >b
    pack-collate --max-tokens 256 --doc-ids docs >want
    tail -n 10 docs | pack-collate --max-tokens 256 --doc-ids a b - | cmp - want
}

@test "a closed pipe ends a tool by SIGPIPE, silently" {
    one() { check process closed_pipe "$1" "${*:2}"; }
    each one
}

@test "a failure leaves the old output, and no other file" {
    mkdir out
    echo old >out/old
    one() {
        { cat "$1" && echo '{"broken'; } >bad
        ends 1 "^$2: bad: line [23]: " "${@:2}" bad -o out/old
        ends 1 "^$2: bad: line [23]: " "${@:2}" bad -o out/new.gz
        same "$(ls -A out) $(<out/old)" 'old old'
    }
    each one
    ends 1 'no/stats: No such file' pack-collate --max-tokens 8 docs -o out/new --stats no/stats
    same "$(ls -A out)" old
}

@test "--stats does not replace the output" {
    documents 3 | pack-collate --max-tokens 128 --pad-sequences-to 4 >in
    ends 2 --stats cp-shard --cp-size 2 in -o out --stats out
    ends 2 'two outputs' cp-shard --cp-size 2 in -o out --stats ./out
    ends 2 'two outputs' cp-shard --cp-size 2 in -o 'out{rank}' --stats out0
}

@test "-o follows a link, keeps the mode, may name the input, and writes a FIFO in place" {
    documents 3 >docs
    tensor-cat docs >want
    mkdir links
    ln -s ../docs links/out
    chmod 640 docs
    tensor-cat docs -o links/out
    cmp docs want
    same "$(readlink links/out) $(stat -c %a docs)" '../docs 640'
    mkfifo fifo
    timeout 60 tensor-cat docs -o fifo 3>&- &
    timeout 60 cat fifo | cmp - want
    wait $!
    [[ -p fifo ]]
}

@test "a finished record is passed on while the input stays open" {
    printf '%s\n' '{"text":"ab"}' >text
    printf '%s\n' '[5,6,7,8]' '[5,6,7,8]' >docs
    pack-collate --max-tokens 4 docs -o batch.tps
    check process prompt text 'tok-encode --tokenizer bytes --json'
    check process prompt docs 'tensor-cat --json'
    check process prompt docs 'pack-collate --max-tokens 4'
    check process prompt batch.tps 'seqlen-sched --min-length 2'
    check process prompt batch.tps 'cp-shard --cp-size 2'
}

@test "threads, vector level, and file or pipe never show in the bytes" {
    documents 1500 >part
    for _ in {1..10}; do cat part; done >docs
    jq -c '{text: tostring}' docs >text
    pack-collate --max-tokens 1024 --max-length 128 part -o batches
    while read -r input command; do
        read -ra words <<<"$command --quiet"
        echo "$command"
        TRAINPIPE_ISA=scalar "${words[@]}" --threads 1 "$input" >want
        TRAINPIPE_ISA=avx2 "${words[@]}" --threads 2 "$input" | cmp - want
        TRAINPIPE_ISA=neon "${words[@]}" --threads 3 "$input" | cmp - want
        dd if="$input" bs=4099 status=none | "${words[@]}" --threads 7 | cmp - want
        "${words[@]}" --threads 1 "$input" >want
        dd if="$input" bs=4099 status=none | prints want "${words[@]}" --threads 7
    done <<'END'
text tok-encode --tokenizer bytes --eos
docs tensor-cat
docs doc-mix --epochs 2
docs pack-collate --max-tokens 999 --strategy fill --json
docs pack-collate --max-tokens 4096 --objective mlm --mask-id 4 --vocab-size 1000 --strategy best-fit --buffer-tokens 99999
part pack-collate --batch-size 9 --objective mlm --mask-id 4 --vocab-size 1000 --rng torch
batches seqlen-sched --min-length 16 --warmup-steps 50
batches cp-shard --cp-size 3
END
}

@test "a bad line deep in a large file is named by file and number" {
    { yes '{"text":"abcdefgh","input_ids":[1,2,3,4,5,6,7,8]}' || :; } | head -n 120000 >good
    { cat good && printf '\n\n{"text":7,"input_ids":[1,x]}\n' && cat good && echo '{'; } >bad
    zstd -q bad
    for threads in 1 4; do
        ends 1 '^pack-collate: bad: line 120003: ' \
            pack-collate --max-tokens 64 --threads $threads good bad
        ends 1 '^tok-encode: bad: line 120003: ' tok-encode --tokenizer bytes --threads $threads bad
        ends 1 '^tensor-cat: bad.zst: line 120003: ' tensor-cat --threads $threads bad.zst
    done
    { cat good && echo '[1,2,3,4,5,6,7,8,9]'; } >long
    ends 1 '^pack-collate: long: line 120001: ' pack-collate --max-tokens 8 --overlong error long
}

@test "--quiet silences all but errors" {
    documents 9 >docs
    ends 0 '^pack-collate: .*dropped' pack-collate --max-tokens 8 --overlong drop docs
    ends 0 '^$' pack-collate --quiet --max-tokens 8 --overlong drop docs
    ends 1 '^pack-collate: docs: line 2: ' pack-collate --quiet --max-tokens 8 --overlong error docs
}

@test "long work shows progress on a terminal, and only there" {
    check process progress
}

@test "nesting is limited to 64, and tensors to 8 dimensions" {
    nest() { jq -nc "reduce range($1) as \$i (1; [.])"; }
    gives .x "$(nest 8)" tensor-cat --json <<<"{\"x\":$(nest 8)}"
    ends 1 'line 1: .*(8|deep)' tensor-cat <<<"{\"x\":$(nest 9)}"
    gives .meta.k "$(nest 62)" tensor-cat --json <<<"{\"x\":1,\"meta\":{\"k\":$(nest 62)}}"
    ends 1 'line 1: .*(64|deep)' tensor-cat <<<"{\"x\":1,\"meta\":{\"k\":$(nest 65)}}"
}

@test "TRAINPIPE_MAX_RECORD moves the limits on a line and a piped frame" {
    check stream promise $((17 << 30)) TRAINPIPE_MAX_RECORD
    TRAINPIPE_MAX_RECORD=$((18 << 30)) check stream promise $((17 << 30)) 'cut short'
    { printf '[5' && head -c 3000000 /dev/zero | tr '\0' ' ' && echo ']'; } >long
    gives .input_ids '[5]' tensor-cat --json < <(cat long)
    ends 1 'line 1: .*TRAINPIPE_MAX_RECORD' env TRAINPIPE_MAX_RECORD=1000 tensor-cat < <(cat long)
    ends 2 TRAINPIPE_MAX_RECORD env TRAINPIPE_MAX_RECORD=lots tensor-cat long
}

@test "buffers grow as bytes arrive, not on a header's word" {
    [[ -z ${TRAINPIPE_SANITIZED:-} ]] || skip 'AddressSanitizer cannot run under ulimit -v'
    (ulimit -v 1000000 && check stream promise $((15 << 30)) 'cut short')
}

@test "a closed standard stream does not end up in an output file" {
    echo '[1,2,3,4,5]' >docs
    pack-collate --max-tokens 2 -o out.tps docs 2>&-
    tensor-cat --check out.tps
    ends 1 stdout bash -c 'pack-collate --max-tokens 8 --stats stats docs >&-'
    ends 1 stdin bash -c 'tensor-cat -o copy <&-'
    [[ ! -e stats && ! -e copy ]]
}

@test "a stream gets no end frame if its --stats cannot be finished" {
    echo '[1,2,3]' >docs
    full() { (ulimit -f 0 && pack-collate --max-tokens 8 --stats stats.zst docs) | tensor-cat --check; }
    ends 1 'without an end frame' full
}

@test "bzip2 of any level, and lz4, are not taken for text" {
    ends 1 bzcat tok-encode --tokenizer bytes <<<'BZh11AY&SY...'
    ends 1 bzcat tok-encode --tokenizer bytes <<<'BZh91AY&SY...'
    ends 1 lz4cat tok-encode --tokenizer bytes <<<$'\x04\x22\x4d\x18d@'
}

@test "damaged and wrapped text is not tokenized in silence" {
    ends 1 'line 3: .*zero bytes' tok-encode --tokenizer esm2 < <(printf '>a\nMK\n>b\0\0GSH\nML\n')
    ends 0 'line 2 looks like JSON lines' tok-encode --tokenizer bytes < <(printf '# exported\n{"text":"a"}\n')
    ends 1 'line 1: bad JSON' tok-encode --tokenizer bytes --field text < <(printf '# exported\n{"text":"a"}\n')
    echo hello >text
    tar czf text.tar.gz text
    ends 1 'tar archive' tok-encode --tokenizer bytes text.tar.gz
    ends 1 'CR alone' pack-collate --max-tokens 4 < <(printf '[1]\r[2]\r')
}

@test "what follows an output to /dev/stdout in one file comes after it" {
    { pack-collate --batch-size 1 --stats /dev/stdout -o batches.tps <<<'[1,2]' && echo 7; } >both
    gives '.batches? // .' '1 7' cat both
}

@test "a descriptor that was not given is refused, though the tool has one of that number" {
    ends 1 '/dev/fd/3: Bad file' pack-collate --batch-size 1 -o out.tps --stats /dev/fd/3 <<<'[1]' 3>&-
    [[ ! -e out.tps ]]
}

@test "an output appears though its working folder is renamed meanwhile" {
    mkdir run
    mkfifo feed
    (cd run && exec tensor-cat -o out.tps ../feed) 3>&- &
    { mv run old && echo '[1]'; } >feed
    wait $!
    tensor-cat --check old/out.tps
}

@test "a tool that is the first process of a container ends on SIGTERM" {
    unshare --pid --fork true || skip "no right to make a PID namespace"
    mkfifo feed
    local status=0
    unshare --pid --fork --kill-child tensor-cat -o out.tps feed 3>&- &
    { kill -TERM "$(tr -d ' ' <"/proc/$!/task/$!/children")" && sleep 0.5; } >feed
    wait $! || status=$?
    same "$status $(ls)" '143 feed'
}

@test "an output that is named as another format brings a warning" {
    for name in train.bin a.npy a.parquet a.arrow a.csv.gz a.pt; do
        ends 0 "^tensor-cat: $name: this gets a tensor stream.*--to" tensor-cat -o $name <<<'[1]'
    done
    ends 0 'a.json: this gets a tensor stream.*--json' tensor-cat -o a.json <<<'[1]'
    ends 0 'a.bin: this gets JSON lines' tok-encode --tokenizer bytes --json -o a.bin <<<a
    for name in a a.tps.zst a.jsonl.gz; do ends 0 '^$' tensor-cat -o $name <<<'[1]'; done
    ends 0 '^$' tensor-cat --to raw --raw-dtype uint16 --eos-id 0 -o a.bin <<<'[1,0]'
}

@test "standard input and output may be non-blocking" {
    local unblock='import os, sys
os.set_blocking(0, False), os.set_blocking(1, False), os.execvp(sys.argv[1], sys.argv[1:])'
    jq -nc 'range(300) | [range(3000)]' >docs
    tensor-cat docs >want
    # The pauses let the tool meet an empty pipe, and then a full one.
    { sleep 0.3 && cat docs; } | python3 -c "$unblock" tensor-cat | { sleep 0.6 && cmp - want; }
}
