# Scores protein variants with a masked model, by masked marginals: the sum, over a variant's
# substitutions, of log p(mutant) - log p(wild type) with that position masked.
#
#     make -f variants.mk MODEL=facebook/esm2_t6_8M_UR50D FASTA=wild-type.fasta CSV=assay.csv
#
# The CSV has a column `mutant`, with cells such as A24G:K30R. The result, OUT/scores.csv, is that
# table with one more column, which SCORE names.
#
# If the FASTA file has several records, PROTEIN=name picks one, or PROTEIN_COLUMN=column names the
# CSV's column that does. FIRST_POSITION is the number that the CSV gives a protein's first residue.
# OPTIONS has more of val-eval's, such as --max-length 1024 or --precision bf16.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
MODEL :=
TOKENIZER := $(MODEL)
FASTA :=
CSV :=
MUTANT_COLUMN := mutant
PROTEIN :=
PROTEIN_COLUMN :=
FIRST_POSITION := 1
SCORE := score
OPTIONS :=
OUT := variant-scores
$(foreach name,MODEL FASTA CSV,$(if $($(name)),,$(error give $(name)=...; see the top of $(HERE)variants.mk)))

SETTINGS := MODEL TOKENIZER FASTA CSV MUTANT_COLUMN PROTEIN PROTEIN_COLUMN FIRST_POSITION SCORE OPTIONS
export $(SETTINGS)
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
JQ := jq -L $(HERE) -n
.DELETE_ON_ERROR:
.PHONY: always

$(OUT)/scores.csv: $(OUT)/variants.jsonl $(OUT)/marginals.jsonl
	$(JQ) -r --slurpfile marginals $(OUT)/marginals.jsonl 'include "variants"; scores($$marginals)' $< >$@

$(OUT)/marginals.jsonl: $(OUT)/documents.jsonl
	val-eval --model "$$MODEL" --protocol pseudo --per-token --log-probs --keep name $(OPTIONS) -o $@ $<

# Only the positions that some variant changes are masked.
$(OUT)/documents.jsonl: $(OUT)/variants.jsonl
	$(JQ) -c 'include "variants"; documents' $< >$@

$(OUT)/variants.jsonl: $(OUT)/proteins.jsonl $(OUT)/alphabet.jsonl
	gzip -dcf <"$$CSV" | $(JQ) -cR --slurpfile proteins $< --slurpfile alphabet $(OUT)/alphabet.jsonl \
	    'include "variants"; variants($$proteins; $$alphabet)' >$@

$(OUT)/proteins.jsonl: $(OUT)/inputs
	tok-encode --tokenizer bytes --format fasta --keep name --json -o $@ -- "$$FASTA"

# A document for each letter tells which id, and so which column of log_probs, is that residue.
$(OUT)/alphabet.jsonl: $(OUT)/inputs
	printf '{"text":"%s"}\n' {A..Z} | tok-encode --quiet --tokenizer "$$TOKENIZER" --keep text --json -o $@

# Changes whenever a setting, an input or the model does, and then takes the old scores away.
$(OUT)/inputs: always
	@mkdir -p $(OUT)
	@{ printenv $(SETTINGS); cksum <"$$FASTA"; cksum <"$$CSV"; \
	   if [ -e "$$MODEL" ]; then ls -lL --full-time -- "$$MODEL" | grep -v '^d'; fi; } >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else rm -f $(OUT)/scores.csv; mv $@.new $@; fi
