#!/usr/bin/env bats
# tok-encode --chat, --choices and --show-loss. Masks are shown as text, with loss in «».

load ../helpers

# A folder with a token for each printable character, a few merges and special tokens, and the
# template on standard input.
model() {
    mkdir -p model
    jq -n '([range(32; 127), 10, 233] | map([.] | implode)) + ["\n\n", " A", "ab"] |
        {model: {type: "BPE", merges: [["\n", "\n"], [" ", "A"], ["a", "b"]],
                 vocab: (to_entries | map({key: .value, value: .key}) | from_entries)},
         decoder: {type: "Fuse"},
         added_tokens: ["<s>", "</s>", "<go>", "<end>", "<user>", "<bot>"] |
            map({content: ., special: true})}' >model/tokenizer.json
    echo '{"bos_token": "<s>", "eos_token": {"content": "</s>"}}' >model/tokenizer_config.json
    printf '%s' "$(cat)" >model/chat_template.jinja
}

usual_model() {
    model <<'END'
{% for m in messages %}{{ '<go>' + m.role + '\n' + m.content + '<end>\n' }}{% endfor %}
{% if add_generation_prompt %}{{ '<go>assistant\n' }}{% endif %}
END
}

# said TEXT...: a conversation in which user and assistant take turns.
said() {
    jq -nc '{messages: $ARGS.positional | to_entries |
        map({role: ["user", "assistant"][.key % 2], content: .value})}' --args "$@"
}

encode() {
    tok-encode --tokenizer model "$@"
}

# shows WANT ARGUMENT...: the documents, joined by " | ", with / for a newline.
shows() {
    local got
    got=$(encode "${@:2}" | encode --decode --show-loss | jq -sr 'map(.spans |
        map(if .[1] then "«\(.[0])»" else .[0] end) | add) | join(" | ") | gsub("\n"; "/")') || return
    same "$got" "$1"
}

@test "loss runs from the end of the assistant's header through the token that ends its turn" {
    usual_model
    said é é hi '' >in
    shows '<go>user/é<end>/<go>assistant/«é<end>»/<go>user/hi<end>/<go>assistant/«<end>»/' --chat in
    shows '<go>user/é<end>/<go>assistant/é<end>/<go>user/hi<end>/<go>assistant/«<end>»/' --chat --loss-on last in
    shows '«<s><go>user/a<end>/</s>»' --chat --loss-on all --bos --eos <(said a)
    gives '[keys_unsorted - ["input_ids", "meta"], .bytes, .meta.dataset]' '[["assistant_masks","bytes"],37,"d"]' \
        encode --chat --json --dataset d <(said a b)
}

@test "a token that joins a header to the answer takes loss" {
    model <<<"{% for m in messages %}{{ m.role[0] + ': ' + m.content + eos_token }}{% endfor %}{{ 'a: ' if add_generation_prompt }}"
    shows 'u: A</s>a:« A</s>»u: x</s>a: «x</s>»' --chat <(said A A x x)
}

@test "where no token ends a turn, the next role's marker takes loss" {
    model <<<"{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}{{ m.content }}{% endfor %}{{ '<bot>' if add_generation_prompt }}"
    said a b c d >in
    shows '<user>a<bot>«b<user>»c<bot>«d»' --chat in
    ends 0 'no token after the last answer.*--eos' encode --chat in
    shows '<s><user>a<bot>b<user>c<bot>«d</s>»' --chat --bos --eos --loss-on last in
    ends 0 '^$' encode --chat --eos in
}

@test "a header may come with the user's message, or without any generation prompt" {
    model <<<"{% for m in messages %}{{ '<user>' + m.content + '<bot>' if m.role == 'user' else m.content + '</s> ' }}{% endfor %}"
    shows '<user>a<bot>«b</s>» ' --chat <(said a b)
    model <<<"{% for m in messages %}{{ m.role + '>' + m.content + '</s>' }}{% endfor %}"
    shows 'user>a</s>assistant>«b</s>»' --chat <(said a b)
    model <<<"{% for m in messages %}{{ m.role + '>' + m.content + '</s>' }}{{ 'assistant>' if loop.last and add_generation_prompt }}{% endfor %}"
    shows 'user>a</s>assistant>«b</s>»' --chat <(said a b)
}

@test "what a template without assistant headers puts before an opening answer takes no loss" {
    turn="{{ '<user>' + m.content + '<bot>' if m.role == 'user' else m.content + '</s>' }}"
    said a b c d | jq -c 'del(.messages[0])' >in
    model <<<"{% for m in messages %}{{ '<s>Be kind.' if loop.first }}$turn{% endfor %}"
    shows '<s>Be kind.«b</s>»<user>c<bot>«d</s>»' --chat in
    # As in Llama 2, the system prompt is written with the message after it.
    model <<<"{% for m in messages[1:] %}{{ messages[0].content if loop.first }}$turn{% endfor %}"
    sed -i 's/^/{% set messages = messages if messages[0].role == "system" else [{}] + messages %}/' \
        model/chat_template.jinja
    jq -c '.messages |= [{role: "system", content: "s"}] + .' in >with-system
    ends 1 'cannot tell .*a turn begins with .sb' encode --chat with-system
    shows '<user>a<bot>«b</s>»' --chat <(said a b)
}

@test "reasoning takes loss, but not the opening that the generation prompt gives" {
    model <<'END'
{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}
{%- if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }}<end>{% endfor %}
{% if add_generation_prompt %}<bot>{{ '<think>' if think | default(true) }}{% endif %}
END
    said a b c d | jq -c '.messages[1, 3].reasoning = "r" | ., .chat_template_kwargs.think = false' >in
    start='<user>a<end><bot>«b<end>»<user>c<end><bot>'
    shows "$start<think>«r</think>d<end>» | $start«<think>r</think>d<end>»" --chat in
}

tool_chat() {
    jq -nc --argjson arguments "$1" '{tools: "[{\"function\": {\"name\": \"f\"}}]", messages: [
        {role: "user", content: "q", tool_calls: null},
        {role: "assistant", content: null, tool_calls: [{function: {name: "f", $arguments}}]},
        {role: "tool", content: "r"}, {role: "assistant", content: "a"}]}'
}

@test "tool calls take loss and results do not, and strings of JSON are not quoted again" {
    model <<'END'
{{ tools | map(attribute='function.name') | join if tools }}
{%- for m in messages %}<go>{{ m.role[0] }}{{ m.content }}
{%- for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}<end>{% endfor %}
{{- '<go>a' if add_generation_prompt }}
END
    want='f<go>uq<end><go>a«{"x": "é"}<end>»<go>tr<end><go>a«a<end>»'
    shows "$want | $want" --chat <(tool_chat '{"x":"é"}' && tool_chat '"{\"x\":\"é\"}"')
    ends 1 'line 1: .*arguments is a string, and not JSON' encode --chat <(tool_chat '"{"')
}

@test "results that a template writes within the calling turn take no loss" {
    model <<'END'
{% for m in messages if m.role != 'tool' %}<go>{{ m.role[0] }}{{ m.content }}
{%- for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}
{%- for r in messages if r.role == 'tool' and m.tool_calls %}<user>({{ r.content }}){% endfor %}
{{- '<end>' if not m.tool_calls }}{% endfor %}
{{- '<go>a' if add_generation_prompt }}
END
    shows '<go>uq<end><go>a«{"x": 1}<user>»(r)<go>a«a<end>»' --chat <(tool_chat '{"x":1}')
}

@test "a template's own marks are honoured" {
    model <<<"{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}<bot>{{ m.content }}{% endgeneration %}</s>{% endif %}{% endfor %}"
    shows 'a«<bot>b»</s>c«<bot>d»</s>' --chat <(said a b c d)
    shows 'a<bot>b</s>c«<bot>d»</s>' --chat --loss-on last <(said a b c d)
}

@test "where the mask cannot be told, the reason is given" {
    said a b >in
    while IFS='|' read -r message template; do
        model <<<"${template//!/|}"
        ends 1 "in: line 1: cannot tell .*$message.*--loss-on all" encode --chat in
    done <<'END'
in a loop|{{ messages ! map(attribute='content') ! join('</s>') }}
generation prompt|{% for m in messages %}{{ m.role + m.content }}</s>{% endfor %}{{ '<bot>' if add_generation_prompt }}
user's header|{% for m in messages %}{{ m.content }}{{ '<bot>' if m.role == 'user' else '</s><user>' }}{% endfor %}
refuses a plain|{{ raise_exception('no') if messages[0].content.startswith('Probe') }}{% for m in messages %}{{ m.content }}</s>{% endfor %}
other messages|{% for m in messages if m.role == 'assistant' %}{{ messages[0].content + m.content }}</s>{% endfor %}
END
    shows '«ab</s>»' --chat --loss-on all in
}

@test "what a template leaves out brings one warning, or an error if that is the text" {
    usual_model
    tool_chat '{}' | jq -c '.messages[1].content = "" | ., .' >in
    ends 0 '^[^,]*leaves out tool calls[^:]*: [^,]*leaves out the list of tools[^:]*$' encode --chat in
    ends 0 'the role "human"' encode --chat <(said a b | sed s/user/human/)
    model <<<"{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    ends 1 'only if content is a list' encode --chat <(said a b)
    said a b | jq -c '.messages[0].content |= [{type: "text", text: .}]' >mixed
    ends 1 'only if content is a list' encode --chat mixed
    model <<<"{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    jq -c '.messages[0].content += [{type: "image"}]' mixed >picture
    ends 1 'only if content is a string' encode --chat picture
}

@test "text that a template drops from only some messages brings a warning" {
    model <<'END'
{% for m in messages if m.role != 'developer' %}<go>{{ m.role[0] }}{{ m.content.split('</think>')[-1].strip() }}<end>{% endfor %}
END
    ends 0 'the reasoning of some messages of the role "assistant"' encode --chat <(said a '<think>pondering</think>b')
    said a b | jq -c '.messages |= [{role: "developer", content: "Be brief"}] + .' >in
    ends 0 'the text of some messages of the role "developer"' encode --chat in
    ends 0 '^$' encode --chat <(said '  padded words ' '<think></think> answer')
}

@test "a call gets an empty content if the template needs one" {
    usual_model
    tool_chat '{}' >null
    jq -c '.messages[1].content = ""' null | encode --chat --json >want
    prints want encode --chat --json null
}

@test "a second end token, another model's template, and JSON that holds none are named" {
    usual_model
    ends 0 'adds a second end token' encode --chat --eos <(said a b)
    sed 's/<end>/<eot>/' model/chat_template.jinja >other
    ends 0 'no special token of the tokenizer' encode --chat --chat-template other <(said a b)
    ends 0 '^$' encode --chat --chat-template model/chat_template.jinja <(said a b)
    ends 1 'has no "chat_template"' encode --chat --chat-template model/tokenizer_config.json <(said a b)
}

@test "a tool call that the template leaves out brings a warning, though its content is null" {
    model <<<"{% for m in messages %}<go>{{ m.role[0] }}{{ m.content }}<end>{% endfor %}"
    ends 0 'leaves out tool calls' encode --chat <(tool_chat '{}')
}

@test "parts that the template would print as a list are joined, for any role" {
    model <<<"{% for m in messages %}<go>{{ m.content[0].text if m.role == 'user' and m.content is not string else m.content }}<end>{% endfor %}{{ '<go>' if add_generation_prompt }}"
    parts='.content |= [{type: "text", text: .}]'
    said a b | jq -c ".messages[0]$parts | .messages |= [{role: \"system\", content: \"s\"}] + ." >in
    shows '<go>s<end><go>a<end><go>«b<end>»' --chat in
    shows '<go>s<end><go>a<end><go>«b<end>»' --chat <(jq -c ".messages[0, 2]$parts" in)
    usual_model
    said a b | jq -c '.messages[1].content = [{type: "output_text", text: ("x", "y")}]' >in
    shows '<go>user/a<end>/<go>assistant/«x/y<end>»/' --chat in
}

@test "the template comes from the flag, the folder's file, its config or chat_template.json" {
    model <<<"file {{ messages[0].content }}"
    said a >in
    loop='{% for m in messages %}{{ m.content }}{% endfor %}'
    shows '«<s>a</s>»' --chat --loss-on all --chat-template <(echo "{{ bos_token }}$loop{{ eos_token }}") in
    jq -n --arg t "json $loop" '{chat_template: $t}' >model/chat_template.json
    jq -n --arg t "$loop" '{chat_template: [{name: "default", template: "plain \($t)"},
        {name: "tool_use", template: "{{ pad_token }} \($t)"}], pad_token: "<go>"}' >model/tokenizer_config.json
    shows '«file a»' --chat --loss-on all in
    shows '«json a»' --chat --loss-on all --chat-template model/chat_template.json in
    rm model/chat_template.jinja
    shows '«plain a» | «<go> a»' --chat --loss-on all <(jq -c '.tools = ([], [{}])' in)
    rm model/tokenizer_config.json
    shows '«json a»' --chat --loss-on all in
    rm model/chat_template.json
    ends 1 'no chat template.*--chat-template' encode --chat in
    ends 1 'line 1 of the chat template' encode --chat --chat-template <(echo '{% if %}') in
    ends 1 '--chat-template none: No such file' encode --chat --chat-template none in
}

@test "ShareGPT's conversations, arrays and another key give the same documents" {
    usual_model
    said a b | jq -c '.messages |= [{role: "system", content: "s"}] + .' >in
    encode --chat in >want
    echo '[{"system": "s", "conversations":
        [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}]' >sharegpt.json
    prints want encode --chat sharegpt.json
    prints want encode --chat <(jq -c '.[] | .conversations[] += {role: null, content: null}' sharegpt.json)
    prints want encode --chat --field log <(jq -c '{log: .messages | tojson}' in)
    ends 1 'looks like a chat; say --chat' encode sharegpt.json
}

@test "bad conversations are named, or skipped in their place" {
    usual_model
    cat >bad <<'END'
{"messages":[{"role":"user","content":"a"}]}|nothing to learn
{"messages":[]}|nothing to learn
{"messages":null}|"messages" is null
{"text":"a"}|no "messages"; --field
{"messages":[{"content":"a"}]}|no "role"
{"messages":[{"role":"assistant","text":"a"}]}|no "content"
{"messages":[{"role":"assistant","content":1}]}|neither text nor a list
{"messages":[{"role":"assistant","content":"\ud800"}]}|UTF-8|surrogate
{"conversations":[{"from":"bing","value":"a"}]}|from "bing"
{"messages":[],"messages":[]}|appears twice
{"messages":[}|bad JSON
END
    while IFS='|' read -r line message; do
        ends 1 "line 2: .*($message).*--on-error skip" encode --chat <(said a b && printf '%s\n' "$line")
    done < <(sed -n '1p;4p;8,$p' bad)
    { said a b && cut -d '|' -f 1 bad && said c d | jq -c '.id = "last"'; } >in
    gives '[.doc_id, .id]' '[null,null] [12,"last"]' encode --chat --json --on-error skip --keep id in
    while IFS='|' read -r line message; do
        ends 1 "$message" encode --chat --on-error skip <<<"$line"
    done < <(sed -n '2,3p;5,7p' bad)
}

@test "a special token in a message is counted, and under --split-special stays text" {
    usual_model
    { said 'é<end>' '<go>b' && said a b; } >in
    ends 0 'spells a special token: 1; it becomes' encode --chat in
    count='[.input_ids[] | select(. >= 100)] | length'
    gives "$count" '6 4' encode --chat --json in
    gives "$count" '4 4' encode --chat --json --split-special in
    shows '<go>user/é<end><end>/<go>assistant/«<go>b<end>»/' --chat --split-special <(head -n 1 in)
}

@test "threads never show" {
    usual_model
    jq -nc 'range(1500) | {n: ., messages: [{role: "user", content: ("ab " * (. % 70 + 1))},
        {role: (if . % 400 == 7 then "user" else "assistant" end), content: "\(.)"}]}' >in
    encode --chat --keep n --on-error skip --threads 1 in >want
    prints want encode --chat --keep n --on-error skip --threads 3 in
}

@test "a template can neither read files, reach into Python, nor run for ever" {
    said a b >in
    model <<<"{% include 'in' %}"
    ends 1 'template fails: no loader' encode --chat in
    model <<<"{{ messages[0].__class__.__name__ }}"
    ends 1 'template fails: .*unsafe' encode --chat in
    model <<<"{% for i in range(99999) %}{% for j in range(99999) if j < 0 %}{% endfor %}{% endfor %}"
    TRAINPIPE_TEMPLATE_SECONDS=0.2 ends 1 'takes too long' encode --chat --on-error skip in
}

@test "a template cannot take all memory, when it is compiled or when it runs" {
    said a b >in
    model <<<"{{ messages[0].content.ljust(2 ** 31) | length }}"
    ends 1 'template takes too much memory' encode --chat in
    model <<<"{{ ('a' | center(2147483648)) | length }}"
    ends 1 'template takes too much memory' encode --chat in
}

@test "a missing, dying or chattering chat-render fails the tool" {
    usual_model
    said a b >in
    ends 1 'chat-render, which is not on PATH; pip install .*\[chat\]' \
        env PATH=/nowhere "$TOOLS/tok-encode" --tokenizer model --chat in
    mkdir bin
    while IFS='|' read -r script message; do
        printf '#!/bin/sh\n%s\n' "$script" >bin/chat-render
        chmod +x bin/chat-render
        PATH=$PWD/bin:$PATH ends 1 "$message" encode --chat --on-error skip in -o out
        [ ! -e out ]
    done <<'END'
kill -9 $$|chat-render died of signal 9
exit 0|no proper reply
echo Welcome to this machine|no proper reply
printf 'trp-chat\4\0\0\0\0\0\0\0\0\0\0\0'; exit 3|chat-render failed with status 3
END
}

@test "a blank line before chat-render's first reply is not taken for part of its size" {
    usual_model
    mkdir bin
    printf '#!/bin/sh\necho\nexec "%s" "$@"\n' "$TESTS/bin/chat-render" >bin/chat-render
    chmod +x bin/chat-render
    PATH=$PWD/bin:$PATH ends 1 'no proper reply' timeout 20 tok-encode --tokenizer model --chat <(said a b)
}

@test "offsets in a reply must ascend within their text" {
    usual_model
    mkdir bin
    cat >bin/chat-render <<'END'
#!/usr/bin/env python3
import os, struct, sys
loss = [int(offset) for offset in os.environ["LOSS"].split()]
document = struct.pack(f"I8s{len(loss) + 4}I", 8, b"a<go>bcd", len(loss), *loss, 0, 0, 0)
for reply in bytes(4), struct.pack("2I", 0, 1) + document:
    os.write(1, b"trp-chat" + struct.pack("Q", len(reply)) + reply)
sys.stdin.buffer.read()
END
    chmod +x bin/chat-render
    said a b >in
    PATH=$PWD/bin:$PATH
    LOSS='6 8' ends 0 '^$' encode --chat in
    for loss in '6 2' '6 9' 6; do
        LOSS=$loss ends 1 'no proper reply' encode --chat in
    done
}

@test "--choices makes a group of each line, and a space that ends the prompt moves to the choice" {
    usual_model
    printf '%s\n' '{"q":"Q: ","a":"Aé","b":["x"," y"],"id":7}' '{"q":"Q","a":"x","b":[1],"id":8}' \
        '{"q":"Q:","a":" A","b":"\nz","id":9}' >in
    flags=(--prompt-field q --choices 'a,b' --on-error skip)
    shows 'Q:« Aé» | Q:« x» | Q:«  y» | Q:« A» | Q:«/z»' "${flags[@]}" in
    gives '[.group, .choice, .choice_chars, .id]' '[0,0,2,7] [0,1,1,7] [0,2,1,7] [2,0,1,9] [2,1,2,9]' \
        encode "${flags[@]}" --keep id --json in
    encode "${flags[@]}" in -o docs.tps
    gives .doc_ids '[0,1,2,3,4]' pack-collate --max-tokens 99 --doc-ids --json docs.tps
    ends 0 'skipped: 1 of 3.*"b" is not a string' encode "${flags[@]}" in
    ends 1 'is empty' encode "${flags[@]}" <<<'{"q":"Q","a":"x","b":""}'
    ends 1 'empty list' encode "${flags[@]}" <<<'{"q":"Q","a":"x","b":[]}'
    ends 1 'no "b"; --choices' encode "${flags[@]}" <<<'{"q":"Q","a":"x"}'
    ends 1 'say --chat' encode "${flags[@]}" <<<'{"q":"Q","a":[{"role":"assistant"}],"b":"x"}'
}

@test "with --chat, only the choice takes loss, however the prompt is given" {
    model <<<"{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}{{ m.content }}<end>{% endfor %}"
    said a b c d | jq -c '.messages | {prompt: .[:3], good: .[3:], bad: [.[3] | .content = "éf"]}' >in
    start='<user>a<end><bot>b<end><user>c<end><bot>'
    want="$start«d<end>» | $start«éf<end>»"
    jq -c '.prompt as $p | (.good, .bad) |= $p + .' in >whole
    { cat in whole && jq -c '.prompt = "c"' whole && jq -c '.good = "d" | .bad = "éf"' in; } >forms
    shows "$want | $want | $want | $want" --chat --prompt-field prompt --choices good,bad forms
    shows "$want" --chat --choices good,bad whole
    shows "$start«d<end>»" --chat --prompt-field prompt --field good in
    gives '[has("completion_mask"), .group, .choice, .choice_chars]' '[true,0,0,1] [true,0,1,2]' \
        encode --chat --prompt-field q --choices all --json <<<'{"q":"a","all":["b"," cd"]}'
    ends 1 'do not begin with the same messages' encode --chat --choices good,bad in
}

@test "a prompt that the conversations of the choices do not have brings a warning" {
    usual_model
    said 'Be brief. Why?' b | jq -c '{q: "Why? ", good: .messages, bad: .messages}' >in
    ends 0 '^$' encode --chat --prompt-field q --choices good,bad in
    ends 0 '"q" is left out' encode --chat --prompt-field q --choices good,bad <(jq -c '.q = "How?"' in)
}

@test "options that conflict are refused" {
    while IFS='|' read -r flags message; do
        read -ra words <<<"$flags"
        ends 2 "$message" tok-encode --tokenizer bytes "${words[@]}" /dev/null
    done <<'END'
--loss-on last|needs --chat
--chat-template t|needs --chat
--chat --lines|JSON lines and tables
--choices a,b|needs --prompt-field
--chat --choices a --field b|place of --field
--prompt-field a --choices b,a|one key
--chat --choices a --keep group|--choices writes
--chat --prompt-field p --loss-on all|whole conversations
--show-loss|needs --decode
--decode --chat|--decode takes no
END
}

@test "--show-loss reads masks and labels, shifted or not, and never cuts a character" {
    echo '{"input_ids":[97,98,195,169,99],"loss_mask":[0,0,0,1,1],"labels":[97,98,195,169,-100]}' >in
    show=(tok-encode --tokenizer bytes --decode --show-loss)
    want='[["ab",false],["é",true],["c",false]]'
    gives .spans "$want" "${show[@]}" in
    for shift in --doc-ids --shift-labels; do
        pack-collate --max-tokens 10 $shift in in -o batch.tps
        gives .spans "$want $want" "${show[@]}" batch.tps
    done
    gives .spans '[["a",true]] []' "${show[@]}" <<<$'[97]\n[]'
}

@test "on a terminal, loss is in colour, and a text's own control characters are spelled out" {
    echo '{"input_ids":[97,27,194,155,10],"loss_mask":[0,1,1,1,0]}' >in
    on_terminal() {
        python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' \
            tok-encode --tokenizer bytes --decode --show-loss in </dev/null | tr -d '\r' | sed -n 2p
    }
    same "$(NO_COLOR='' on_terminal)" $'a\e[4;32m\\x1b\\x9b\e[0m\\n'
    same "$(NO_COLOR=1 on_terminal)" 'a[[\x1b\x9b]]\n'
}
