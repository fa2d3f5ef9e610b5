#!/usr/bin/env bats
# --plot and --tensorboard. tests/peers has TensorBoard's own reader.

bats_require_minimum_version 1.5.0
load ../helpers

# report NAME STEP LOGIT: one token, whose loss is log(1 + exp(LOGIT)).
report() {
    val-eval --input "$1=-" --step "$2" <<<"{\"logits\":[[[0,$3]]],\"shift_labels\":[[0]]}"
}

# svg FILE EXPRESSION: evaluates Python over the parsed picture. texts lists its words, and
# dots[TITLE] the centres of the marks in that panel.
svg() {
    python3 - "$@" <<'END'
import sys, xml.etree.ElementTree as tree
root = tree.parse(sys.argv[1]).getroot()
texts = [text.text for text in root.iterfind(".//{*}text")]
dots = {g[0].text: [(float(c.get("cx")), float(c.get("cy"))) for c in g.iterfind("{*}circle")] for g in root.iterfind("{*}g")}
sys.exit(0 if eval(sys.argv[2]) else f"not {sys.argv[2]}\n{texts}\n{dots}")
END
}

@test "a run is drawn in the order of its steps, to scale, with names as text" {
    local name=$'<a "x">&\xff\x01'
    { report "$name" 400 12 && report "$name" 0 20 && report "$name" 100 14 && report other 0 11; } >run
    val-eval --merge --plot run.svg run >merged
    cmp run merged
    svg run.svg '{"loss", "perplexity", "acc", "step", "other", "<a \"x\">&\ufffd\ufffd"} <= set(texts)'
    svg run.svg '"bits_per_byte" not in texts and len(dots["loss"]) == 4'
    svg run.svg 'all(abs((b - a) / (c - a) - want) < 0.01 for (a, b, c), want in zip(zip(*dots["loss"][:3]), (0.25, 0.75)))'
}

@test "one point, huge values, null metrics and nothing at all still give a picture" {
    touch none.jsonl
    for logit in 0 690 1e30 NaN; do
        report set 9007199254740993 $logit | val-eval --merge --plot "$logit.svg" >/dev/null
        run ! grep -Ei 'nan|inf' "$logit.svg"
    done
    svg 0.svg 'len(dots["loss"]) == 1'
    svg NaN.svg '"no finite value" in texts[0]'
    val-eval --plot none.svg none.jsonl
    svg none.svg '"no finite value" in texts[0]'
}

@test "values at the ends of a double's range have a place in the picture" {
    for values in 5e-324 '5e-324 1' '1e-250 1e299'; do
        # shellcheck disable=SC2086
        printf '{"tensor":"a","rows":1,"tev_mean":%s}\n' $values | tev-stat --merge --plot out.svg
        run -1 grep -E 'nan|inf' out.svg
    done
}

@test "tev-stat draws one checkpoint's tokens, or a run from checkpoints or saved reports" {
    for step in 10 20; do
        echo "{\"wte.weight\":[[0,0.5],[1,$step],[0,1]],\"meta\":{\"step\":$step}}" >"at$step"
    done
    tev-stat --plot one.svg at10
    svg one.svg '"at10" in texts and len([p for p in root.iterfind("{*}path") if p.get("fill")]) == 3'
    tev-stat --plot run.svg at10 at20 >reports
    svg run.svg '[len(points) for points in dots.values()] == [2] * 4'
    sed 's/$/\r/' reports | tev-stat --merge --plot again.svg >merged
    cmp run.svg again.svg
    cmp reports merged
    ends 1 'line 1: .*not a report' tev-stat --merge <(report set 1 0)
    ends 2 --merge tev-stat --merge --lowest 3 reports
}

@test "a failed run leaves no plot, and a bad place is refused before the work" {
    ends 1 'line 1' val-eval --plot out.svg <<<'{'
    [[ ! -e out.svg ]]
    touch file
    ends 1 'file/logs: Not a directory' val-eval --tensorboard file/logs missing
    ends 2 SVG val-eval --plot out.png missing
    ends 2 SVG tev-stat --plot file missing
    ends 2 'local folder' val-eval --tensorboard s3://bucket missing
}

@test "each job has an event file of its own" {
    report set 1 0 >saved
    for _ in 1 2 3; do val-eval --merge --tensorboard logs/run saved >/dev/null; done
    same "$(grep -l 'val/set_plex' logs/run/events.out.tfevents.* | wc -l)" 3
}

@test "--by gives each value a line and tags, and position is drawn as x" {
    echo '{"shift_labels": [[0,0,0,0],[0,0,0,0]], "meta": {"fields": {"lang": ["en","de"]}}}' |
        jq -c '.logits = [range(2) as $row | [range(4) | [0, . + $row]]]' >rows
    val-eval --by lang --step 3 --plot lang.svg --tensorboard logs rows >/dev/null
    svg lang.svg '{"rows", "rows/lang=en", "rows/lang=de", "step"} <= set(texts) and len(dots["loss"]) == 3'
    grep -qa 'val/rows/lang=de_loss' logs/*
    val-eval --by position --plot position.svg rows >/dev/null
    svg position.svg '"position" in texts and len({x for x, _ in dots["loss"]}) == 3'
}

@test "a plot has 64 values of --by, each at every step" {
    jq -nc '[range(70)] | {shift_labels: map([0]), logits: map([[0, .]]), meta: {fields: {n: .}}}' >rows
    for step in 1 2; do val-eval --by n --step $step rows; done >reports
    ends 0 'all but the first 65 lines' val-eval --merge --plot n.svg reports
    svg n.svg 'len(dots["loss"]) == 2 * 65'
}

@test "names from files steer no terminal, and stay text in reports, plots and tags" {
    local name='\u001b]0;x\u0007\u009b2J\u007f</text>' shown='\?]0;x\?\?2J\?</text>'
    echo '{"logits": [[[0, 1]]], "shift_labels": [[0]], "meta": {"dataset": "'"$name"'"}}' >in
    val-eval --step 1 --plot run.svg --tensorboard logs in >report
    gives ".dataset == \"$name\"" true cat report
    run ! grep -q $'[\e\a]' report
    svg run.svg '"\ufffd]0;x\ufffd\ufffd2J\ufffd</text>" in texts'
    grep -qaF $'val/\xef\xbf\xbd]0;x\xef\xbf\xbd\xef\xbf\xbd2J\xef\xbf\xbd</text>_loss' logs/*

    echo '{"sources": {"'"$name"'": {"files": "absent"}}}' >blend.json
    ends 1 "source \"$shown\"" doc-mix --blend blend.json
    echo '{"input_ids": [1], "source": "x"}' | tensor-cat --keep source -o absent
    ends 0 "source \"$shown\" have a field" doc-mix --blend blend.json
    ends 1 $'a\\?\\[2J\\?b\xc3\xa9: No such file' tensor-cat $'a\e[2J\x9bb\xc3\xa9'

    printf '>\e[2J\nAC\n' | tok-encode --tokenizer bytes --format fasta --keep name --json >named
    grep -qF '"name":"\u001b[2J"' named
}
