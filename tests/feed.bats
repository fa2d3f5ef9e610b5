#!/usr/bin/env bats
# Data-parallel feeds: doc-mix, then pack-collate on every rank.

load helpers

@test "thd: equal shares of batches, every token once an epoch, and exact resumes" {
    for strategy in greedy fill best-fit; do check feed properties thd $strategy; done
}

@test "padded: equal shares of batches, every token once an epoch, and exact resumes" {
    for strategy in greedy fill best-fit; do check feed properties padded $strategy; done
}

@test "fixed: equal shares of batches, every token once an epoch, and exact resumes" {
    for strategy in greedy fill; do check feed properties fixed $strategy; done
}

@test "batches may span mapped files and other input" {
    documents 3000 >docs
    split -n l/5 docs part
    for part in partaa partab partad partae; do tensor-cat $part -o $part; done
    for options in greedy fill best-fit 'best-fit --buffer-tokens 40000'; do
        read -ra words <<<"--max-tokens 999 --dp-size 50 --dp-rank 49 --doc-ids --strategy $options"
        pack-collate "${words[@]}" docs >want
        pack-collate "${words[@]}" parta? | cmp - want
    done
}

@test "frames are checked even if none of their batches is built" {
    documents 3000 | tensor-cat -o docs
    printf X | dd of=docs bs=1 seek=100000 conv=notrunc status=none
    ends 1 'frame 0: wrong checksum' pack-collate --max-tokens 999 --skip-steps 140 docs
    ends 1 'frame 0: wrong checksum' pack-collate --max-tokens 999 --dp-size 999 --dp-rank 100 docs
}

@test "a rank's memory does not grow with a mapped file" {
    [[ -z ${TRAINPIPE_SANITIZED:-} ]] || skip 'AddressSanitizer takes memory of its own'
    check feed mapped_pages
}
