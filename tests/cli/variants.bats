#!/usr/bin/env bats
# man/examples/variants.mk. The column `expected` of data/pseudo/variants.csv is from transformers.

load ../helpers

DATA=$TESTS/data/pseudo

score() {
    MAKEFLAGS='' make --no-print-directory -f "$TESTS/../man/examples/variants.mk" OUT=out TOKENIZER=esm2 \
        MODEL="$TESTS/conformance/cases/models/esm" FASTA="$DATA/proteins.fasta" "$@"
}

# as_expected ROWS: so many rows of the result end in two numbers that agree.
as_expected() {
    same "$(awk -F, 'NF > 2 && $NF ~ /[0-9]/ && ($NF - $(NF - 1)) ^ 2 < 1e-8' out/scores.csv | wc -l)" "$1"
}

# refuses PATTERN ROW...: a table of those rows about the short protein.
refuses() {
    printf '%s\n' mutant,note "${@:2}" >bad.csv
    ends 2 "$1" score CSV=bad.csv PROTEIN=short
    [ ! -e out/scores.csv ]
}

@test "each variant gets ProteinGym's score, of a protein longer than the context too" {
    score CSV="$DATA/variants.csv" PROTEIN_COLUMN=protein
    as_expected 4
    cut -d, -f1-3 out/scores.csv | cmp - "$DATA/variants.csv"
    same "$(head -n 1 out/scores.csv)" protein,mutant,expected,score
    score CSV="$DATA/variants.csv" PROTEIN_COLUMN=protein >again
    [[ $(<again) != *val-eval* ]]
    score CSV="$DATA/variants.csv" PROTEIN_COLUMN=protein SCORE=esm
    same "$(head -n 1 out/scores.csv)" protein,mutant,expected,esm
}

@test "tables and FASTA files as they are saved, with another numbering" {
    local want
    want=$(awk -F, '$2 == "K16R:A4G" { print $3 }' "$DATA/variants.csv")
    printf '>only\r\nmktayiak\r\nqrqisfvk*\r\n' >"it's one.fa"
    printf '\xef\xbb\xbf"note";Mutant;expected\r\n\r\n"a; ""b"",\r\nc";" k115r:A103G";%s\r\n;;\r\n' "$want" | gzip >'a b.csv.gz'
    score CSV='a b.csv.gz' FASTA="it's one.fa" FIRST_POSITION=100
    as_expected 1
    same "$(sed '$s/,[^,]*$//' out/scores.csv)" "$(printf 'note,Mutant,expected,score\n"a; ""b"",\nc", k115r:A103G,%s' "$want")"
}

@test "a variant that does not fit its protein, or is malformed, is refused by its line" {
    score CSV="$DATA/variants.csv" PROTEIN_COLUMN=protein
    refuses 'bad.csv:3: A2G does not match the protein, which has K there' M1A,x M1A:A2G,x
    refuses 'K17R is outside the protein, whose positions are 1 to 16' K17R,x
    refuses 'K0R is outside' K0R,x
    for mutant in M1 1A 'M1*' M1J M1.0A M1AK2R M1A: WT ''; do
        refuses 'bad.csv:2: .* is not a substitution' "$mutant,x"
    done
    refuses 'bad.csv has no variants'
    refuses 'changes one position twice' M1A:M1G,x
    refuses 'the row has 3 cells' M1A,K2R,x
    refuses 'bad.csv:2: a quote is never closed' 'M1A,"x' K2R,x
    refuses 'not UTF-8' $'M1A,caf\xe9'
}

@test "a protein or a column that is missing or ambiguous is refused" {
    local table=CSV=$DATA/variants.csv
    ends 2 'has 2 proteins; say which' score "$table"
    ends 2 '0 sequences named "other"' score "$table" PROTEIN=other
    ends 2 'no column "change"' score "$table" MUTANT_COLUMN=change
    ends 2 'has a column "expected" already' score "$table" SCORE=expected
    printf 'mutant\nM1A\n' >one.csv
    printf '>a\nMK\n>a\nMA\n' >twice.fa
    ends 2 '2 sequences named "a"' score CSV=one.csv FASTA=twice.fa
    printf '>a\nM-K\n' >aligned.fa
    ends 2 'a has "-", which is no residue' score CSV=one.csv FASTA=aligned.fa
}
