#!/usr/bin/env bats
# What a model report needs: prefix trees, multiple choice, and a reference model. tests/peers
# compares them with lm-eval and torch.

load ../helpers
load ../models
load ../ranks

# question ANSWER LOGIT:CHARS...: a batch with a sequence for each choice. Its one token has the loss
# log(1 + exp(LOGIT)).
question() {
    jq -nc --argjson answer "$1" '$ARGS.positional | map(split(":") | map(tonumber))
        | {shift_labels: map([0]), logits: map([[0, .[0]]]), meta: {fields: {group: map(0),
            choice: [range(length)], answer: map($answer), choice_chars: map(.[1]),
            parity: map($answer % 2)}}}' --args "${@:2}"
}

# choices ANSWER...: a group of three documents for each answer.
choices() {
    jq -nc '$ARGS.positional | to_entries[] | .key as $q | .value as $answer | range(3) as $c
        | ([range(20 + $q * 9) | . * 3 % 67] + [range($c + 1) | $q + $c + .]) as $ids
        | {input_ids: $ids, completion_mask: [range($ids | length) | . >= 20 + $q * 9],
           group: $q, choice: $c, choice_chars: (1 + $c * 4), answer: $answer}' --jsonargs "$@"
}

@test "a prefix tree gives each token the loss that it has alone" {
    branching 30 >docs
    pack-collate --max-tokens 200 docs -o batches
    for model in gpt2 mistral; do
        alone docs --model "$MODELS/$model" >want
        for flags in 'docs' '--micro-batch-tokens 1 docs' '--micro-batch-tokens 70 batches'; do
            # shellcheck disable=SC2086
            val-eval --model "$MODELS/$model" --per-token $flags | jq -c '{loss, predicted, token, position}' >got
            TOLERANCE=1e-4 alike want got
        done
    done
}

@test "sequences with the same ids at other positions share nothing" {
    jq -nc '0, 9 | {input_ids: [[range(20)]], labels: [[range(20)]], position_ids: [[range(.; . + 20)]]}' >in
    alone in --model "$MODELS/gpt2" >want
    val-eval --model "$MODELS/gpt2" --per-token in | jq -c '{loss, predicted, token, position}' >got
    TOLERANCE=1e-4 alike want got
}

@test "prefix trees and a reference on several ranks" {
    needs_mpi
    trees_on '2,3 --cp-size 3,4 --tp-size 2 --pp-size 2' cpu
}

@test "the best choice has the least loss, in all or for each character; the first wins a tie" {
    { question 0 1:1 2:9 && question 1 3:1 2:1 2:1 && question 2 1:1 1:1 1:1 && question 1 5:1 2:1; } >in
    gives '[.groups, .choice_acc, .choice_acc_stderr, .choice_acc_norm, (.choice_acc_norm_stderr * 1e4 | round)]' \
        '[4,0.75,0.25,0.5,2887]' val-eval --answer-field answer in
    gives '[.parity, .groups, .choice_acc]' '[0,2,0.5] [1,2,1] [null,4,0.75]' \
        val-eval --answer-field answer --by parity in
    val-eval --answer-field answer in >want
    split -l 1 in part
    for part in part??; do val-eval --answer-field answer --input "in=$part"; done | val-eval --merge >got
    alike want got
}

@test "a prompt that is too long loses its start, and one that is empty gets a BOS token" {
    choices 0 1 2 0 >docs
    jq -c '{input_ids: .input_ids[-31:], completion_mask: .completion_mask[-31:]}' docs >short
    echo '{"input_ids": [5, 6], "completion_mask": [1, 1], "group": 9, "choice": 0, "answer": 0}' >>docs
    echo '{"input_ids": [0, 5, 6]}' >>short
    val-eval --model "$MODELS/llama" --per-document short | jq -c '{loss_sum, tokens}' >want
    val-eval --model "$MODELS/llama" --per-document --max-length 30 --answer-field answer docs 2>said |
        jq -c '{loss_sum, tokens}' >got
    grep 'loses its start' said
    TOLERANCE=1e-4 alike want got
    ends 1 'line 3: the choice has 3 tokens' val-eval --model "$MODELS/llama" --max-length 2 --answer-field answer docs
}

@test "documents, packed batches and ranks give the same accuracies" {
    local job=(val-eval --model "$MODELS/llama" --answer-field answer) filter='[.groups, .choice_correct, .choice_correct_norm]'
    for _ in {1..40}; do choices 0 1 2; done >docs
    val-eval --model "$MODELS/llama" --per-document --keep answer,choice_chars docs |
        jq -sc '[range(0; length; 3) as $at | .[$at:$at + 3]]
            | [length, (map(min_by(.loss_sum)), map(min_by(.loss_sum / .choice_chars))
                | map(select(.choice == .answer)) | length)]' >counts
    gives "$filter" "$(<counts)" "${job[@]}" docs
    pack-collate --max-tokens 300 --strategy best-fit --keep answer,choice_chars docs -o batches
    gives "$filter" "$(<counts)" "${job[@]}" batches
    needs_mpi
    gives "$filter" "$(<counts)" ranks 3 "${job[@]}" --mpi docs
}

@test "an answer that is missing or names no choice is an error" {
    local job=(val-eval --model "$MODELS/llama" --answer-field answer)
    ends 1 'has the answer 3, but its choices are numbered from 0 to 2' "${job[@]}" <(choices 0 3)
    ends 1 'line 1: .*"yes" is neither' "${job[@]}" <(choices '"yes"')
    ends 1 'line 2: --by choice: it differs within a group' "${job[@]}" --by choice <(choices 0)
    ends 2 'needs a causal model' val-eval --model "$MODELS/esm" --answer-field answer <(choices 0)
    choices 0 1 2 | "${job[@]}" >want
    choices '"0"' '"B"' '"2"' | prints want "${job[@]}"
    choices 0 | val-eval --model "$MODELS/llama" | ends 1 'only some reports' val-eval --merge want -
    ends 1 'line 1: .*no such field' "${job[@]}" <(choices null)
    ends 1 'line 2: .*this is choice 2' "${job[@]}" <(choices 0 | sed 2d)
    ends 1 'line 1: .*in no group' "${job[@]}" <<<'{"input_ids": [1, 2], "answer": 0}'
    choices 0 | jq -c 'del(.choice_chars)' >in
    ends 0 'choice_acc_norm is null' "${job[@]}" in
    gives '[.groups, .choice_acc_norm]' '[1,null]' "${job[@]}" in
}

@test "against a reference: KL, agreement and the paired difference are those that torch gives" {
    jq -nc '[48, 5, 30] | to_entries[] | .key as $d | [range(.value) | (7 * . * . + $d) % 67]' >docs
    local job=(val-eval --model "$MODELS/llama" --reference "$MODELS/gpt2")
    local filter='{kl, reference_loss, loss_diff_stderr, top1_agreement}'
    echo '{"kl":2.3334889,"reference_loss":5.2261663,"loss_diff_stderr":0.2668704,"top1_agreement":0.0375}' >want
    "${job[@]}" docs | jq -c "$filter" >got
    TOLERANCE=1e-5 alike want got
    "${job[@]}" --per-document docs | val-eval --merge | jq -c "$filter" >got
    TOLERANCE=1e-5 alike want got
    gives "$filter | del(.reference_loss)" '{"kl":0,"loss_diff_stderr":0,"top1_agreement":1}' \
        val-eval --model "$MODELS/gpt2" --reference "$MODELS/gpt2" docs
    { "${job[@]}" docs && val-eval --model "$MODELS/llama" docs; } >mixed
    ends 1 'reference_model differs' val-eval --merge mixed
}

@test "a reference with another vocabulary or objective is refused" {
    ends 1 'the model has 67 ids, but the reference 33' val-eval --model "$MODELS/bert" --reference "$MODELS/esm" /dev/null
    ends 1 'differ in objective' val-eval --model "$MODELS/llama" --reference "$MODELS/bert" /dev/null
    for name in a b; do
        cp -r "$MODELS/llama" $name
        { printf '%s\n' '<cls>' '<pad>' '<eos>' '<unk>' '<mask>' && seq -f "$name%g" 62; } >$name/vocab.txt
    done
    ends 1 'id 5 is "a1" to the model, but "b1"' val-eval --model a --reference b /dev/null
}

@test "a terminal gets a summary, and a pipe does not" {
    { question 0 1:1 2:9 && question 1 1:1 2:1; } >in
    python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' val-eval --answer-field answer --by parity in -o out >shown </dev/null
    grep 'in/parity=1: 2 tokens' shown
    grep 'in: 4 tokens, loss 1.7201' shown
    grep '2 questions, choice_acc 50.0% +/- 50.0, choice_acc_norm 0.0%' shown
    ends 0 '^$' val-eval --answer-field answer in
}
