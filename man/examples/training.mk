# Three experiments that need PyTorch, on the tiny model and its text unless told otherwise.
#
#     make -f training.mk train     trains with Trainer, and scores the checkpoints on TEXT
#     make -f training.mk tev       logs embedding variance from a live loop
#     make -f training.mk logits    scores a model through its logits

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
PYTHON := python3
MODEL := $(HERE)tiny/checkpoint-40
TEXT := $(HERE)tiny/held-out.txt
STEPS := 20
OUT := results

BATCHES := tok-encode --tokenizer bytes --bos --lines $(TEXT) | \
           pack-collate --max-tokens 512 --max-length 128

# These two are quick, and depend on the variables, so they always run.
.PHONY: all train tev logits $(OUT)/live-tev.jsonl $(OUT)/logits.jsonl
.DELETE_ON_ERROR:

all: train tev logits
tev: $(OUT)/live-tev.jsonl
logits: $(OUT)/logits.jsonl

# With more STEPS, both commands go on from where they were.
train: | $(OUT)
	$(PYTHON) $(HERE)trainer.py $(MODEL)/config.json $(TEXT) $(OUT)/run $(STEPS)
	$(MAKE) -f $(HERE)checkpoints.mk RUN=$(OUT)/run SETS=$(TEXT) TOKENIZER=bytes OUT=$(OUT)/scores

$(OUT)/live-tev.jsonl: | $(OUT)
	$(BATCHES) | $(PYTHON) $(HERE)live_tev.py $(MODEL) $(OUT)/live-logs >$@

$(OUT)/logits.jsonl: | $(OUT)
	$(BATCHES) | $(PYTHON) $(HERE)logits.py $(MODEL) | val-eval -o $@

$(OUT):
	mkdir -p $@
