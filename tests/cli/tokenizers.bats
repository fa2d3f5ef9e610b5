#!/usr/bin/env bats
# tok-encode with tokenizers from files, and --decode.

load ../helpers

# tokenizer [FILTER]: writes tokenizer.json, a small BPE as jq changes it.
tokenizer() {
    jq "${1:-.}" >tokenizer.json <<'END'
{"pre_tokenizer": {"type": "WhitespaceSplit"},
 "added_tokens": [{"id": 7, "content": "<s>", "special": true},
                  {"id": 8, "content": "</s>", "special": true}],
 "model": {"type": "BPE", "unk_token": "?", "merges": ["b c", "a b", "a a"],
           "vocab": {"?": 0, "a": 1, "b": 2, "c": 3, "bc": 4, "ab": 5, "aa": 6}}}
END
}

# config OBJECT: writes tokenizer_config.json.
config() {
    jq -n "$1" >tokenizer_config.json
}

# encodes TEXT WANT [FLAG]...: the line TEXT has these ids, by the tokenizer in this folder.
encodes() {
    gives .input_ids "$2" tok-encode --tokenizer . --json --lines "${@:3}" <<<"$1"
}

# silent COMMAND...: it succeeds without a warning.
silent() {
    "$@" >/dev/null 2>warnings
    [ ! -s warnings ]
}

# roles WANT [PATH]: the opening and closing ids, then pad_id, mask_id and special_ids.
roles() {
    gives '.input_ids + (.meta | [.pad_id, .mask_id, .special_ids])' "$1" \
        tok-encode --tokenizer "${2:-.}" --json --no-special --bos --eos <<<'{"text":""}'
}

@test "every style and component gives the ids and texts recorded from the tokenizers library" {
    check tokenizers recorded
}

@test "merges go by rank, then from the left, in either spelling" {
    for spelling in . '.model.merges |= map(split(" "))'; do
        tokenizer "$spelling"
        encodes 'abc aaa aab</s>' '[1,4,6,1,1,5,8]'
    done
}

@test "thousands of merges are numbered across the threads that read them" {
    local long='.model.vocab += ([range(5000) | {key: "t\(.)", value: (. + 9)}, {key: "at\(.)", value: (. + 5009)}] | from_entries) |
                .model.merges += [range(5000) | "a t\(.)"]'
    tokenizer "$long"
    encodes abc '[1,4]'
    tokenizer "$long"' | .model.merges[4000] = 1 | .model.merges[2500, 3000] = "c c"'
    ends 1 'merges: number 2501 joins or makes a token' tok-encode --tokenizer . /dev/null
    tokenizer "$long"' | .model.merges[4000] = ["a", "b", "c"]'
    ends 1 'merges: number 4001 is not a pair' tok-encode --tokenizer . /dev/null
}

@test "NULs survive, in the text and in the vocabulary" {
    tokenizer '.model.vocab["\u0000"] = 7 | .added_tokens = [{content: "c\u0000c"}]'
    tok-encode --tokenizer . -o ids <<<'{"text":"a\u0000bc\u0000c"}'
    gives .input_ids '[1,7,2,8]' tensor-cat --json ids
    gives .text '"a \u0000 b c\u0000c"' tok-encode --tokenizer . --decode ids
}

@test "truncation and padding are not applied, but name the padding token" {
    tokenizer '.truncation.max_length = 2 | .padding = {strategy: {Fixed: 9}, pad_token: "c"}'
    encodes 'a b a' '[1,2,1]'
    roles '[7,8,3,null,[3,7,8]]'
}

@test "unknown and dropped characters are counted, each time they occur" {
    tokenizer
    ends 0 'does not know: 4$' tok-encode --tokenizer . --lines <<<'axé axé'
    echo '{"bos_token": "?", "eos_token": "?"}' >tokenizer_config.json
    ends 0 'does not know: 1$' tok-encode --tokenizer . --bos --eos <<<axa
    tokenizer '.model.unk_token = null'
    encodes 'axb axb' '[5,5]'
    ends 0 'dropped.*: 2$' tok-encode --tokenizer . --lines <<<'axb axb'
    tokenizer '.model.unk_token = "absent"'
    ends 1 'line 2: .*unk_token' tok-encode --tokenizer . --lines <<<$'a\nx'
}

@test "a script in a pattern is without its extensions" {
    for script in Han Yi; do
        tokenizer '.normalizer = {type: "Replace", pattern: {Regex: "\\p{'$script'}"}, content: "a"}'
        encodes '、' '[0]'
    done
}

@test "of added tokens that are normalized alike, the lowest id counts" {
    tokenizer '.normalizer.type = "Lowercase" | .added_tokens = [{content: ("Xy", "xY", "XY")}]'
    encodes xy '[7]'
}

@test "an empty pattern makes a word of each character" {
    for pattern in '{String: ""}' '{Regex: ""}'; do
        tokenizer ".pre_tokenizer = {type: \"Split\", pattern: $pattern, behavior: \"Isolated\"} |
            .model.type = \"WordLevel\" | .model.vocab += {\"é\": 7, \"\\n\": 8}"
        gives .input_ids '[1,2,3,0,7,8,8,0,0,9,1]' \
            tok-encode --tokenizer . --json <<<'{"text":"abc é\n\n語x<s>a"}'
    done
}

@test "long runs of single characters, among wide ids, unknown ones and added tokens" {
    local text want
    text=$(jq -rn '[range(3000) | if . % 411 == 0 then "<s>" elif . % 293 == 0 then "x"
                    elif . % 197 == 0 then "N" elif . % 151 == 0 then "GT" else "ACG"[. * . % 7 % 3:][:1] end] | add')
    tokenizer '.pre_tokenizer = {type: "Split", pattern: {String: ""}} | .added_tokens = [.added_tokens[0]] |
               .model = {type: "WordLevel", unk_token: "?", vocab: {"?": 0, A: 1, C: 254, G: 3, T: 255, N: 70000, "<s>": 7}}'
    want=$(jq -cR '[scan("<s>|.") | {x: 0, A: 1, C: 254, G: 3, T: 255, N: 70000, "<s>": 7}[.]]' <<<"$text")
    encodes "$text" "$want"
    ends 0 'does not know: 1' tok-encode --tokenizer . --lines <<<'A?C'
    jq '.normalizer = {type: "Replace", pattern: {String: "AC"}, content: "G"}' tokenizer.json >other.json
    gives .input_ids '[3,1]' tok-encode --tokenizer other.json --json --lines <<<ACA
    jq '.added_tokens += [{id: 8, content: "CA"}]' tokenizer.json >other.json
    gives '.input_ids | length' 2 tok-encode --tokenizer other.json --json --lines <<<ACA
    # In ESM's vocab.txt, G is also the start of a longer token.
    rm tokenizer.json
    printf '%s\n' '<cls>' '<pad>' '<eos>' '<unk>' A C G N GT '<s>' '<mask>' >vocab.txt
    want=$(jq -cR '[scan("<s>|GT|.") | {x: 3, A: 4, C: 5, G: 6, N: 7, GT: 8, "<s>": 9}[.]]' <<<"$text")
    encodes "$text" "$want" --no-special
}

@test "an added token of white space that strips both sides stands once for a whole run" {
    tokenizer '.added_tokens += [{id: 9, content: " ", lstrip: true, rstrip: true}]'
    encodes 'a   b c' '[1,9,2,9,3]'
}

@test "Unigram takes the tokens whose scores have the highest sum, not the longest" {
    tokenizer '.model = {type: "Unigram", unk_id: 0,
        vocab: [["?", 0], ["a", -3], ["b", -3], ["c", -9], ["ab", -1], ["bc", -2]]}'
    encodes 'abc abb xyab' '[1,5,4,2,0,4]'
    tokenizer '.model = {vocab: [["a", -1]]}'
    ends 1 'line 1: .*no unk_id' tok-encode --tokenizer . <<<x
}

@test "a text that has the template's token already draws a warning" {
    tokenizer '.post_processor = {type: "BertProcessing", cls: ["<s>", 7], sep: ["</s>", 8]}'
    ends 0 'begins with the opening token.*--no-special' tok-encode --tokenizer . <<<'<s>a'
    ends 0 'ends with the closing token.*--no-special' tok-encode --tokenizer . --lines <<<'a</s>'
    silent tok-encode --tokenizer . --no-special <<<'<s>a</s>'
    silent tok-encode --tokenizer . <<<'a<s></s>a'
}

@test "a megabyte without spaces" {
    tokenizer
    jq -nc '{text: ("aab" * 400000)}' >in
    gives '.input_ids == [range(400000) | 1, 5]' true tok-encode --tokenizer . --json in
}

@test "more words than the cache holds, on any number of threads" {
    jq -n '{pre_tokenizer: {type: "WhitespaceSplit"},
            model: {merges: [], vocab: ([range(10) | {(tostring): .}] | add)}}' >tokenizer.json
    # Words with few ids, with many, and too long to be their own keys; each comes twice.
    { seq 400000 && seq -f '1234567890123456%g' 40000; } | sed p | paste -d ' ' - - - - - - - - >in
    tr -d ' ' <in >want
    for threads in 1 3; do
        tok-encode --tokenizer . --lines --threads $threads in | tok-encode --tokenizer . --decode |
            tr -dc '0-9\n' | cmp - want
    done
}

@test "special tokens come from the folder's files, else the template, else their names" {
    tokenizer
    roles '[7,8,null,null,[7,8]]'
    tokenizer '.post_processor = {type: "BertProcessing", cls: ["a", 1], sep: ["b", 2]}'
    roles '[1,2,null,null,[1,2,7,8]]'
    encodes c '[1,3,2]' --bos --eos
    echo '{"bos_token_id": 50256, "eos_token_id": [3, 4], "pad_token_id": 0}' >config.json
    roles '[1,3,0,null,[0,1,2,3,7,8]]'
    echo '{"eos_token": {"content": "ab"}, "mask_token": "aa"}' >special_tokens_map.json
    roles '[1,5,0,6,[0,1,2,5,6,7,8]]'
    config '{bos_token: "c", eos_token: "</s>", pad_token: null, added_tokens_decoder: {}}'
    roles '[3,8,0,6,[0,1,2,3,6,7,8]]'
    roles '[1,2,null,null,[1,2,7,8]]' tokenizer.json
    echo '{' >config.json
    ends 1 'config.json: bad JSON' tok-encode --tokenizer . <<<a
}

@test "without added_tokens_decoder, special_tokens_map.json overrides the config, with a warning" {
    tokenizer
    config '{eos_token: "</s>"}'
    echo '{"eos_token": "c"}' >special_tokens_map.json
    roles '[7,3,null,null,[3,7,8]]'
    ends 0 'eos_token "c" overrides "</s>"' tok-encode --tokenizer . <<<a
}

@test "a token that only added_tokens_decoder or added_tokens.json lists gets its id" {
    tokenizer
    config '{added_tokens_decoder: {"10": {content: "<y>", special: true}, "9": {content: "<x>"}}}'
    encodes 'a<x>b<y>' '[1,9,2,10]'
    gives '.meta | [.vocab_size, .special_ids]' '[11,[7,8,10]]' tok-encode --tokenizer . --json <<<a
    silent tok-encode --tokenizer . <<<'a<x>'
    echo '{"<y>": 9, "<x>": 10}' >added_tokens.json
    encodes '<x><y>' '[9,10]'
    config '{}'
    encodes '<x><y>' '[10,9]'
}

@test "a tokenizer.json that is named alone warns of a config that would change its ids" {
    tokenizer
    for content in '{split_special_tokens: true}' '{added_tokens_decoder: {"9": {content: "x"}}}'; do
        config "$content"
        ends 0 'is not read; name the folder' tok-encode --tokenizer tokenizer.json <<<a
    done
    config '{added_tokens_decoder: {"7": {content: "<s>"}}}'
    silent tok-encode --tokenizer tokenizer.json <<<a
}

@test "a token that cannot have the id that the config gives or implies draws a warning" {
    tokenizer
    config '{added_tokens_decoder: {"20": {content: "<x>"}}}'
    encodes '<x>' '[9]'
    ends 0 '"<x>" is listed with id 20 but gets id 9' tok-encode --tokenizer . <<<a
    config '{bos_token: "<new>"}'
    encodes a '[9,1]' --bos
    ends 0 'bos_token "<new>" is not in the vocabulary.* id 9' tok-encode --tokenizer . <<<a
}

@test "split_special_tokens and --split-special spell special tokens, but no other added ones" {
    tokenizer '.added_tokens += [{content: "<x>"}]'
    encodes '<s>a<x>' '[7,1,9]'
    encodes '<s>a<x>' '[0,0,0,1,9]' --split-special
    config '{split_special_tokens: true}'
    encodes '<s>a<x>' '[0,0,0,1,9]'
    encodes '</s>' '[7,0,0,0,0,8]' --bos --eos
}

@test "add_bos_token and add_eos_token draw a warning if the template disagrees" {
    tokenizer
    config '{add_bos_token: true, add_eos_token: false}'
    encodes a '[1]'
    ends 0 'sets add_bos_token.*--bos' tok-encode --tokenizer . <<<a
    silent tok-encode --tokenizer . --bos <<<a
    config '{add_bos_token: true, add_eos_token: true}'
    ends 0 'sets add_bos_token.*sets add_eos_token' tok-encode --tokenizer . <<<a
    silent tok-encode --tokenizer . --bos --eos --prompt-field p <<<'{"p":"a","completion":"c"}'
    config '{add_eos_token: false}'
    tokenizer '.post_processor = {type: "BertProcessing", cls: ["<s>", 7], sep: ["</s>", 8]}'
    ends 0 'turns add_eos_token off.*--no-special' tok-encode --tokenizer . <<<a
    silent tok-encode --tokenizer . --no-special <<<a
    # As in Whisper, the template's token is another than the one that the setting is about.
    config '{add_bos_token: false, bos_token: "</s>"}'
    silent tok-encode --tokenizer . <<<a
}

@test "a folder with BERT's vocab.txt" {
    printf '%s\n' '[PAD]' '[UNK]' '[CLS]' '[SEP]' '[MASK]' cat Cat '##s' . >vocab.txt
    echo '{"model_type": "bert"}' >config.json
    encodes 'Cats. dog[MASK]' '[2,5,7,8,1,4,3]'
    roles '[2,3,0,4,[0,1,2,3,4]]'
    config '{do_lower_case: false}'
    encodes Cats '[2,6,7,3]'
}

@test "a bad tokenizer_config.json is refused by its place" {
    tokenizer
    while IFS='#' read -r content message; do
        config "$content"
        ends 1 "tokenizer_config.json: $message" tok-encode --tokenizer . <<<a
    done <<'END'
{added_tokens_decoder: {x: {content: "<x>"}}}#added_tokens_decoder: x: .*whole number
{added_tokens_decoder: {"9": {}}}#added_tokens_decoder: 9: "content"
{added_tokens_decoder: ["<x>"]}#added_tokens_decoder: .*whole number
{eos_token: 5}#eos_token: it is not a token
{split_special_tokens: "yes"}#"split_special_tokens" must be true or false
END
}

@test "--bos and --eos never double a token, and need one" {
    tokenizer
    encodes '<s>a' '[7,1,8]' --bos --eos
    gives .meta.vocab_size 9 tok-encode --tokenizer . --json <<<a
    tokenizer '.added_tokens = [{content: "<|endoftext|>"}]'
    roles '[7,7,null,null,[7]]'
    tokenizer 'del(.added_tokens)'
    ends 2 '--bos: .*bos_token' tok-encode --tokenizer . --bos <<<a
    ends 2 '--eos: .*eos_token' tok-encode --tokenizer . --eos <<<a
}

@test "a folder with ESM's vocab.txt" {
    printf '%s\r\n' '<cls>' '<pad>' '<eos>' '<unk>' L A '<mask>' >vocab.txt
    encodes 'LA jj<mask>L' '[0,4,5,3,6,4,2]'
    roles '[0,2,1,6,[0,1,2,3,6]]' vocab.txt
    echo '{"[LA]": 7}' >added_tokens.json
    encodes 'L[LA]A' '[0,4,7,5,2]'
    echo L >>vocab.txt
    ends 1 'vocab.txt: line 8: ' tok-encode --tokenizer . <<<L
    printf '%s\r' '<cls>' '<eos>' '<unk>' >vocab.txt
    ends 1 'vocab.txt: .*CR alone' tok-encode --tokenizer . <<<L
    printf '%s\n' '[UNK]' '[CLS]' >vocab.txt
    ends 1 "vocab.txt: .*not ESM's.*tokenizer.json" tok-encode --tokenizer . <<<L
}

@test "a vocabulary without lower case says so when it meets unknown tokens" {
    printf '%s\n' '<cls>' '<pad>' '<eos>' '<unk>' A G '<mask>' >vocab.txt
    ends 0 'does not know: 1; it has no lower case' tok-encode --tokenizer . <<<AggaG
    ends 0 'does not know: 1$' tok-encode --tokenizer esm2 <<<'Agga*'
}

@test "a vocab.txt without <eos> is ESM's only if the config says so" {
    printf '%s\n' '<unk>' '<cls>' '</s>' '<pad>' '<mask>' A >vocab.txt
    config '{tokenizer_class: "EsmTokenizer", eos_token: null}'
    encodes A '[1,5]'
    config '{tokenizer_class: "FunnelTokenizer", eos_token: "</s>"}'
    ends 1 "not ESM's" tok-encode --tokenizer . <<<A
}

@test "what we lack is refused by name, and a bad file by its place" {
    while IFS='#' read -r change message; do
        tokenizer "$change"
        ends 1 "^tok-encode: tokenizer.json: $message" tok-encode --tokenizer tokenizer.json <<<a
    done <<'END'
.model.type = "Other"#model: type "Other" is not supported
.model = {vocab: [["a", -1.5], ["b"]]}#model: vocab: id 1 is not a token and a finite score
.model = {vocab: [["a", -1.5]], unk_id: 1}#model: unk_id 1 is not in vocab
.model.dropout = 0.1#model: dropout
.normalizer = {type: "Sequence", normalizers: [{type: "Other"}]}#normalizer: .*"Other"
.normalizer = {type: "Precompiled", precompiled_charsmap: "CAAAAAAA"}#normalizer: .*damaged
.pre_tokenizer.type = "UnicodeScripts"#pre_tokenizer: .*"UnicodeScripts"
.post_processor.type = "Other"#post_processor: .*"Other"
.pre_tokenizer = {type: "Split", pattern: {Regex: "a\\h"}}#pre_tokenizer: pattern: .*"\\h"
.pre_tokenizer = {type: "Split", pattern: {Regex: "a{1,3}+"}}#pre_tokenizer: pattern: .*"\{1,3}\+"
.pre_tokenizer = {type: "Split", pattern: {Regex: "[a[^b]]"}}#pre_tokenizer: pattern: .*"\[\^b
.pre_tokenizer = {type: "Split", pattern: {Regex: "(a"}}#pre_tokenizer: pattern: .*parenthesis
.normalizer = {type: "Replace", pattern: {Regex: "a*"}, content: "b"}#normalizer: .*match nothing
.pre_tokenizer = {type: "Split"}#pre_tokenizer: "pattern"
.pre_tokenizer = {type: "Sequence", pretokenizers: [range(40) | {type: "Digits"}]}#.*31 steps
.normalizer.type = "Strip" | .pre_tokenizer = {type: "Metaspace", replacement: "_", prepend_scheme: "first"}#.*"first"
.post_processor = {type: "TemplateProcessing", single: []}#post_processor: .*just once
.post_processor = {type: "BertProcessing", cls: ["x", 99]}#post_processor: .*no id
.model.merges += ["a c"]#model: merges: number 4 .*not in vocab
.model.merges += ["ac"]#model: merges: number 4 is not a pair
.model.vocab.a = -1#model: vocab: "a"
.model.fuse_unk = "yes"#model: "fuse_unk" must be true or false
.added_tokens += [{content: "<s>"}]#added_tokens: "<s>" is listed twice
del(.model)#it has no "model"
[.]#it is not a JSON object
END
    tokenizer '.decoder.type = "CTC"'
    encodes a '[1]'
    ends 1 'decoder: .*"CTC"' tok-encode --tokenizer . --decode <<<'[1]'
    rm tokenizer.json
    ends 1 'no tokenizer.json' tok-encode --tokenizer . <<<a
    ends 2 'gpt2: No such file.*--tokenizer' tok-encode --tokenizer gpt2 <<<a
}

@test "text that is not UTF-8, or that a pattern cannot finish, is an error" {
    tokenizer
    ends 1 'line 2: byte 4 .*0xe9.*UTF-8' tok-encode --tokenizer . --lines <<<$'a\ncaf\xe9'
    tokenizer '.pre_tokenizer = {type: "Split", pattern: {Regex: "(a|aa)+[bc]"}}'
    ends 1 'line 1: .*backtracking' tok-encode --tokenizer . <<<"$(printf 'a%.0s' {1..80})"
}

@test "--decode with the built-in tokenizers" {
    gives . '{"text":"<cls>MKT<mask>-<eos>"}' \
        tok-encode --tokenizer esm2 --decode <<<'[0,20,15,11,32,30,2]'
    gives . '{"text":"MK","doc_id":7}' tok-encode --tokenizer esm2 --decode --no-special \
        --field ids <<<'{"ids":[0,20,15,2],"doc_id":7}'
    gives '.text | explode' '[233,0,34,65533] []' \
        tok-encode --tokenizer bytes --decode <<<$'[195,169,0,34,195]\n[]'
    ends 1 'line 2: id 33 .*--tokenizer' tok-encode --tokenizer esm2 --decode <<<$'[1]\n[33]'
    ends 2 '--decode takes no' tok-encode --tokenizer esm2 --decode --bos <<<'[1]'
}

@test "--decode gives each sequence of a batch, without padding or filler" {
    printf '%s\n' abc de fghij | tok-encode --tokenizer bytes --lines >documents
    while read -r want flags; do
        read -ra words <<<"$flags"
        pack-collate --quiet "${words[@]}" documents >batches
        gives '"\(.text)\(.doc_id // "")"' "${want//,/ }" tok-encode --tokenizer bytes --decode batches
    done <<'END'
"abc","de","fghij" --max-tokens 8
"abc0","de1","fghij2" --max-tokens 16 --pad-to-multiple-of 16 --doc-ids
"abc0","de1","fghij2" --max-tokens 32 --pad-sequences-to 4 --pad-to-multiple-of 32 --doc-ids
"abc0","de1","fghij2" --batch-size 3 --layout padded --pad-to-multiple-of 8 --doc-ids
"abcd","efgh","ij" --batch-size 3 --layout fixed --max-length 4 --doc-ids
END
    pack-collate --max-tokens 16 --pad-sequences-to 4 documents | cp-shard --cp-size 2 >shards
    ends 1 'cp-shard --merge' tok-encode --tokenizer bytes --decode shards
}

@test "--decode and --show-loss need no memory for the length of a document" {
    [[ -z ${TRAINPIPE_SANITIZED:-} ]] || skip 'AddressSanitizer takes memory of its own'
    tokenizer '.decoder = {type: "Fuse"}'
    jq -nc '{prompt: ("ab c " * 750000), completion: ("bc a " * 750000)}' |
        tok-encode --tokenizer . --prompt-field prompt >docs
    jq -nc '["abc", "bca" | . * 750000] | {text: add, spans: [[.[0], false], [.[1], true]]}' >want
    # Three million tokens, in 32 MiB of which the word cache reserves 22 and never touches them.
    (ulimit -d 32768 && prints want tok-encode --tokenizer . --threads 1 --decode --show-loss docs)
}

@test "half of a surrogate pair matters only in what is read" {
    tokenizer
    echo '{"label2id": {"\ud83d": 0}, "name": "\udc80", "eos_token_id": 3}' >config.json
    roles '[7,3,null,null,[3,7,8]]'
    sed -i 's/"<s>"/"\\ud83d"/' tokenizer.json
    ends 1 'added_tokens: content: .*surrogate' tok-encode --tokenizer . <<<a
}

@test "steps that double a text again and again are stopped" {
    double='[range(40) | {type: "Replace", pattern: {String: "a"}, content: "aa"}]'
    tokenizer ".normalizer = {type: \"Sequence\", normalizers: $double}"
    ends 1 'line 1: .*256 times' tok-encode --tokenizer . <<<a
    tokenizer ".decoder = {type: \"Sequence\", decoders: $double}"
    ends 1 'line 1: .*256 times' tok-encode --tokenizer . --decode <<<'[1]'
}
