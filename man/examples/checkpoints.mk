# Scores each checkpoint of a run on each set, and plots the run. Run it again whenever you like:
# only what is new is measured.
#
#     make -j8 -f checkpoints.mk RUN=runs/a TOKENIZER=runs/a SETS='wiki.jsonl.gz code.jsonl.zst'
#
# A set is named by its file, up to the first dot; in a .txt each line is a document.
# Paths cannot hold spaces.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
RUN := $(HERE)tiny
SETS := $(HERE)tiny/held-out.txt
TOKENIZER := bytes
OUT := results

# A folder counts once it has weights, or the index that follows the last of their shards.
WEIGHTS := $(wildcard $(RUN)/*/model.safetensors $(RUN)/*/model.safetensors.index.json)
CHECKPOINTS := $(sort $(notdir $(patsubst %/,%,$(dir $(WEIGHTS)))))
name = $(firstword $(subst ., ,$(notdir $1)))
NAMES := $(foreach set,$(SETS),$(call name,$(set)))
$(if $(filter-out $(words $(SETS)),$(words $(sort $(NAMES)))),$(error two sets have one name))

# Reports outlive their checkpoints, which trainers delete as they go.
SCORES := $(sort $(foreach name,$(NAMES),$(CHECKPOINTS:%=$(OUT)/val/$(name)/%.jsonl) \
                                         $(wildcard $(OUT)/val/$(name)/*.jsonl)))
SPREADS := $(sort $(CHECKPOINTS:%=$(OUT)/tev/%.jsonl) $(wildcard $(OUT)/tev/*.jsonl))
$(if $(SPREADS),,$(error no checkpoints in $(RUN)))

.PHONY: all
.DELETE_ON_ERROR:

all: $(OUT)/val.svg $(OUT)/tev.svg

$(OUT)/val.svg: $(SCORES)
	val-eval --merge --plot $@ -o $(OUT)/val.jsonl $^

$(OUT)/tev.svg: $(SPREADS)
	tev-stat --merge --plot $@ -o $(OUT)/tev.jsonl $^

# A set's name, and its file.
define encode
$(OUT)/$1.tps: $2
	@mkdir -p $$(@D)
	tok-encode --tokenizer $(TOKENIZER) --bos $(if $(filter %.txt,$2),--lines) -o $$@ $$<
endef

# A checkpoint.
define measure
$(OUT)/tev/$1.jsonl: $(wildcard $(RUN)/$1/*.safetensors)
	@mkdir -p $$(@D)
	tev-stat --tensorboard $(OUT)/logs -o $$@ $(RUN)/$1

$(OUT)/val/%/$1.jsonl: $(OUT)/%.tps $(wildcard $(RUN)/$1/*.safetensors)
	@mkdir -p $$(@D)
	val-eval --model $(RUN)/$1 --input $$*=$$< --tensorboard $(OUT)/logs -o $$@
endef

$(foreach set,$(SETS),$(eval $(call encode,$(call name,$(set)),$(set))))
$(foreach checkpoint,$(CHECKPOINTS),$(eval $(call measure,$(checkpoint))))
