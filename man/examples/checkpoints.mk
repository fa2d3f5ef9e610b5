# Scores each checkpoint of a run on each set, and plots the run. Run it again whenever you like:
# only what is new is measured.
#
#     make -j8 -f checkpoints.mk RUN=runs/a TOKENIZER=runs/a SETS='wiki.jsonl.gz code.jsonl.zst'
#
# A set is named by its file, up to the first dot; in a .txt each line is a document, and a .tps,
# .bin or .npy holds tokens already.
# Paths cannot hold spaces.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
RUN := $(HERE)tiny
SETS := $(HERE)tiny/held-out.txt
TOKENIZER := bytes
OUT := results
ifneq ($(abspath $(RUN)),$(abspath $(HERE)tiny))
$(foreach name,SETS TOKENIZER,$(if $(filter file,$(origin $(name))),$(warning $(name) is still that of the tiny model)))
endif

# A folder counts if its name has a number, the step, once it has weights or the index that follows
# the last of their shards.
WEIGHTS := $(wildcard $(foreach file,model.safetensors pytorch_model.bin,\
                                $(RUN)/*[0-9]*/$(file) $(RUN)/*[0-9]*/$(file).index.json))
weights = $(wildcard $(RUN)/$1/*.safetensors $(RUN)/$1/pytorch_model*.bin)
CHECKPOINTS := $(sort $(notdir $(patsubst %/,%,$(dir $(WEIGHTS)))))
name = $(firstword $(subst ., ,$(notdir $1)))
NAMES := $(foreach set,$(SETS),$(call name,$(set)))
$(if $(filter-out $(words $(SETS)),$(words $(sort $(NAMES)))),$(error two sets have one name))

# Reports outlive their checkpoints, which trainers delete as they go.
SCORES := $(sort $(foreach name,$(NAMES),$(CHECKPOINTS:%=$(OUT)/val/$(name)/%.jsonl) \
                                         $(wildcard $(OUT)/val/$(name)/*.jsonl)))
SPREADS := $(sort $(CHECKPOINTS:%=$(OUT)/tev/%.jsonl) $(wildcard $(OUT)/tev/*.jsonl))
$(if $(SPREADS),,$(error no checkpoints in $(RUN)))

# So one folder of results belongs to one run.
SETTINGS := RUN=$(abspath $(RUN)) TOKENIZER=$(TOKENIZER)
$(shell mkdir -p $(OUT); test -e $(OUT)/settings || echo $(SETTINGS) >$(OUT)/settings)
$(if $(filter-out $(file <$(OUT)/settings),$(SETTINGS)),$(error $(OUT) is of other settings; give another OUT))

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
	$(if $(filter %.tps %.bin %.npy,$2),tensor-cat,tok-encode --tokenizer $(TOKENIZER) --bos) \
	    $(if $(filter %.txt %.txt.gz %.txt.zst,$2),--lines) -o $$@ $$<
endef

# A checkpoint.
define measure
$(OUT)/tev/$1.jsonl: $(call weights,$1)
	@mkdir -p $$(@D)
	tev-stat --tensorboard $(OUT)/logs -o $$@ $(RUN)/$1

$(OUT)/val/%/$1.jsonl: $(OUT)/%.tps $(call weights,$1)
	@mkdir -p $$(@D)
	val-eval --model $(RUN)/$1 --input $$*=$$< --tensorboard $(OUT)/logs -o $$@
endef

$(foreach set,$(SETS),$(eval $(call encode,$(call name,$(set)),$(set))))
$(foreach checkpoint,$(CHECKPOINTS),$(eval $(call measure,$(checkpoint))))
