#!/usr/bin/env bats
# The manual and the demo, checked against the tools.

load ../helpers

man=$TESTS/../man

tools() {
    basename -s .c "$TESTS"/../cmd/*.c
}

# The long options that a tool lists, and those that head an item in some pages, without dashes.
options_in_help() {
    "$1" --help | sed -nE 's/^  (-., )?--([a-z0-9-]+).*/\2/p' | sort -u
}

options_in_pages() {
    grep -h '^\.It Fl ' "$@" | grep -oE 'Fl \\-[a-z0-9-]+' | cut -c6- | sort -u
}

# The literal displays under EXAMPLES are one shell session. A command begins with "$ " and goes on
# while its lines end in | or a backslash. Other lines are what it prints, on either output.
# session PAGE commands|output prints that half.
session() {
    sed -n '/^\.Sh EXAMPLES/,/^\.Sh /{/^\.Bd -literal/,/^\.Ed/{/^\./!p}}' "$1" |
        sed 's/\\&//g; s/\\e/\\/g' |
        awk -v wanted="$2" '{
            command = continued || sub(/^\$ /, "")
            continued = command && /[|\\]$/
            if (command == (wanted == "commands")) print
        }'
}

check_examples() {
    session "$man/$1" commands >commands.sh
    session "$man/$1" output >shown
    [ -s commands.sh ]
    mkdir -p scratch
    if ! (cd scratch && bash -euo pipefail ../commands.sh </dev/null 2>&1) >printed; then
        cat printed
        return 1
    fi
    diff -u shown printed
}

@test "every option in --help is in the tool's page or in those that all share" {
    for tool in $(tools); do
        options_in_help "$tool" >listed
        grep -qx output listed
        options_in_pages "$man/$tool.1" "$man"/trainpipe-{tools,cluster}.7 | comm -23 listed - | sed "s/^/$tool --/"
    done >missing
    diff /dev/null missing
}

@test "every option in a tool's page is in its --help" {
    for tool in $(tools); do
        options_in_help "$tool" >listed
        options_in_pages "$man/$tool.1" | comm -13 listed - | sed "s/^/$tool --/"
    done >unknown
    diff /dev/null unknown
}

@test "the examples of tok-encode(1) print what it shows" {
    check_examples tok-encode.1
}

@test "the examples of dna-prep(1) print what it shows" {
    check_examples dna-prep.1
}

@test "the examples of doc-mix(1) print what it shows" {
    check_examples doc-mix.1
}

@test "the examples of pack-collate(1) print what it shows" {
    check_examples pack-collate.1
}

@test "the examples of seqlen-sched(1) print what it shows" {
    check_examples seqlen-sched.1
}

@test "the examples of cp-shard(1) print what it shows" {
    check_examples cp-shard.1
}

@test "the examples of val-eval(1) print what it shows" {
    check_examples val-eval.1
}

@test "the examples of tev-stat(1) print what it shows" {
    check_examples tev-stat.1
}

@test "the examples of rank-map(1) print what it shows" {
    check_examples rank-map.1
}

@test "the examples of tensor-cat(1) print what it shows" {
    check_examples tensor-cat.1
}

@test "the examples of trainpipe-stream(5) print what it shows" {
    check_examples trainpipe-stream.5
}

@test "the examples of trainpipe-blend(5) print what it shows" {
    check_examples trainpipe-blend.5
}

@test "the examples of trainpipe-tokens(5) print what it shows" {
    check_examples trainpipe-tokens.5
}

@test "the examples of trainpipe(7) print what it shows" {
    cp -R "$man/examples" scratch
    check_examples trainpipe.7
}

@test "the jobs of the README print what it shows" {
    # shellcheck disable=SC2016
    sed -n '/^```console/,/^```$/{/^```/!p}' "$man/../README.md" >page
    sed -n 's/^\$ //p; /^    /p' page >commands.sh
    cp -R "$man/examples/tiny" .
    bash -euo pipefail commands.sh >printed 2>&1
    [ -s printed ]
    grep -v '^\$ \|^    ' page | diff -u - printed
}

@test "every option of ours that the tour names exists" {
    { for tool in $(tools); do options_in_help "$tool"; done && options_in_pages "$man/arrow-cat.1"; } | sort -u >listed
    grep -oE '(\\-\\-|Fl \\-| --)[a-z][a-z-]*' "$man/trainpipe.7" | sed -E 's/^(Fl)?[-\\ ]*//' | sort -u >named
    [ -s named ]
    comm -13 listed named | diff /dev/null -
}

@test "the demo runs, twice in one folder, and its results bear out what it says" {
    "$man/examples/demo" "out dir" >first
    "$man/examples/demo" "out dir" >second
    diff first second
    grep -qF '<user>On the ebb?<end><assistant>[The dredger landed' first
    cd "out dir"
    cmp batches.svg "$man/examples/batches.svg" # the README's picture
    jq -se 'map(.tokens / 400 | round) == [5, 3, 2]' plan.jsonl
    jq -se '.[0].choice_acc < 0.5 and .[2].choice_acc > 0.7' choices.jsonl
    tensor-cat --check shard[0-3].tps
    tensor-cat --select input_ids,labels scheduled.tps >want
    prints want tensor-cat --select input_ids,labels merged.tps
    jq -se '[.[] | .tokens_in, .tokens_out] | unique | length == 1 and .[0] > 0' \
        pack.json sched.json shard.json
    jq -se '(.[0].bits_per_byte - 8 | fabs) < 0.2 and .[1].loss < .[0].loss and .[2].loss < .[1].loss' \
        validation.jsonl
    jq -se '.[0].tev_mean < .[1].tev_mean and .[1].tev_mean < .[2].tev_mean' tev.jsonl
}

@test "without the Python package, the demo says what it skips" {
    TRAINPIPE_PYTHON=/nonexistent "$man/examples/demo" out >printed
    grep -q 'Skipped: chat templates need chat-render' printed
    grep -q choice_acc printed
}
