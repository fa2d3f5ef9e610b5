#!/usr/bin/env bats
# Rows of JSON lines that hold several documents. python/test_arrow_cat.py has those of Arrow.

load ../helpers

# row MEMBERS: a line with the ids 1 to 5.
row() {
    echo "{\"input_ids\":[1,2,3,4,5],$1}" >row
}

@test "each kind of mark divides a row, and no label crosses a boundary" {
    for marks in '"seq_lengths":[3,2]' '"position_ids":[0,1,2,0,1]' '"attention_mask":[1,1,1,2,2]' \
        '"seq_lengths":[3.0,0,2,0]' '"position_ids":[7,8,9,0,1]' '"attention_mask":[2,2,2,5.0,5]' \
        '"seq_lengths":[3,2],"position_ids":[0,1,2,3,4],"attention_mask":[1,1,1,1,1]' \
        '"attention_mask":[1,1,1,2,2],"position_ids":[0,1,2,0,1],"seq_lengths":[3,2]'; do
        row "$marks"
        gives '.cu_seq_lens_q, .labels' '[0,3,5] [[-100,2,3,-100,5]]' \
            pack-collate --max-tokens 8 --json row
    done
}

@test "padding begins no document, and seq_lengths may count it or not" {
    for marks in '"attention_mask":[0,1,0,2,2]' \
        '"attention_mask":[0,1,0,1,1],"position_ids":[0,0,0,0,1]' \
        '"attention_mask":[0,1,0,1,1],"seq_lengths":[1,2]' \
        '"attention_mask":[0,1,0,1,1],"seq_lengths":[1,1,3]'; do
        row "$marks"
        gives .input_ids '[2] [4,5]' tensor-cat --json row
    done
}

@test "many packed rows give the stream of their documents, in any number of threads" {
    documents 6000 | jq -c '.labels = (.input_ids | map(if . % 3 == 0 then -100 else . end))' >docs
    tensor-cat docs >want
    for marks in 'seq_lengths: map(.input_ids | length)' \
        'position_ids: map(range(.input_ids | length))' \
        'attention_mask: [to_entries[] | .key + 1 + (.value.input_ids[] | 0)]'; do
        jq -sc "range(0; length; 4) as \$at | .[\$at:\$at + 4] |
            {input_ids: map(.input_ids[]), labels: map(.labels[]), $marks}" docs >rows
        prints want tensor-cat --threads 1 rows
        prints want tensor-cat --threads 3 rows
    done
}

@test "the documents of a row share its doc_id, bytes and line, and keep their fields" {
    row '"position_ids":[0,1,2,0,1],"doc_id":7,"bytes":20'
    gives '[.doc_id, .bytes, .position_ids]' '[7,20,[0,1,2]] [7,0,[0,1]]' \
        tensor-cat --json --keep position_ids row
    ends 0 'same doc_id, such as 7, .*packed row' pack-collate --max-tokens 8 --doc-ids row
    row '"seq_lengths":[1,4]'
    ends 1 'line 2:' pack-collate --max-tokens 3 --overlong error <<<"[1]"$'\n'"$(<row)"
}

@test "marks that are wrong or disagree are refused" {
    while read -r marks message; do
        row "$marks"
        ends 1 "row: line 1: .*$message" tensor-cat row
    done <<'END'
"seq_lengths":[3,3] seq_lengths adds up to 6 for 5 tokens
"seq_lengths":[] seq_lengths adds up to 0 for 5 tokens
"seq_lengths":[6,-1] seq_lengths.1. is -1
"seq_lengths":[2.5,2.5] seq_lengths.0. is 2.5
"seq_lengths":[5],"seq_lengths":[5] appears twice
"position_ids":[0,1,0] position_ids has 3 values for 5 tokens
"attention_mask":[1,2,0,1,1] attention_mask.3. is 1, .* rising order
"attention_mask":[1,1,1,1,-1] attention_mask.4. is -1
"seq_lengths":[3,2],"position_ids":[0,1,0,1,2] disagree.*: seq_lengths, position_ids
"position_ids":[0,0,0,1,2],"attention_mask":[1,2,2,2,2] disagree.*: position_ids, attention_mask
END
}

@test "boundaries that are not read bring a warning" {
    for key in cu_seqlens cu_seq_lens_q seq_lens doc_lens seq_start_id segment_ids input_pos lengths; do
        row "\"$key\":[0,3,5]"
        ends 0 "\"$key\" is ignored" tensor-cat row
    done
    row '"position_ids":[[0,1,2,0,1]]'
    ends 0 '"position_ids" is ignored' tensor-cat row
    row '"position_ids":[2,3,4,2,3]'
    ends 0 'only a 0 begins a document' tensor-cat row
}

@test "the marks of a packed row bring a warning in a batch" {
    local batch='"input_ids":[[1,2,3,4],[5,6,7,0]],"labels":[[1,2,3,4],[5,6,7,-100]]'
    for marks in '"attention_mask":[[1,1,1,1],[1,2,2,0]]' '"seq_lengths":[[2,2],[1,2]]'; do
        ends 0 'does not divide a batch' seqlen-sched --min-length 8 --max-length 16 \
            --warmup-steps 1 <<<"{$batch,$marks}"
    done
}
