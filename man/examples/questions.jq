# Makes lines of prompt, choices and answer, for tok-encode --choices, from the samples that
# lm-eval writes under --log_samples, or from the requests.jsonl of OLMo's evaluations:
#
#     jq -nc -f questions.jq samples_arc_easy_*.jsonl >arc-easy.jsonl
#     zcat requests.jsonl.gz | jq -nc -f questions.jq >arc-easy.jsonl

def question($prompts; $choices; $answer):
    if $prompts | unique | length > 1 then
        error("the choices of a question have different prompts, as in WinoGrande")
    else {prompt: $prompts[0], choices: $choices, answer: $answer} end;

# The target is the number of a choice, or its text.
def from_lm_eval:
    .target as $target | [.arguments[]] | map(.arg_1) as $choices
    | question(map(.arg_0); $choices;
        ($target | tonumber?) // ($choices | map(ltrimstr(" ")) | index([$target]))
        // error("the target \($target | tojson) is none of the choices"));

def from_olmo:
    map(select(.request_type == "loglikelihood" and .doc_id < 1000000)) # from there on, no prompts
    | group_by([.task_name, .doc_id])[] | sort_by(.idx)
    | question(map(.request.context); map(.request.continuation); .[0].label);

[inputs] | if .[0].arguments then .[] | from_lm_eval else from_olmo end
