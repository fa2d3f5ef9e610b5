# Scores each checkpoint of a run on each set, and plots the run. Run it again whenever you like:
# only what is new is measured.
#
#     make -j8 -f checkpoints.mk RUN=runs/a TOKENIZER=runs/a SETS='wiki.jsonl.gz code.jsonl.zst'
#
# A set is named by its file, up to the first dot; in a .txt each line is a document, and a .tps,
# .bin or .npy holds tokens already. ENCODE has tok-encode's options, such as --chat for chats.
# Paths cannot hold spaces.
#
# A run may be of LoRA adapters; BASE=DIR replaces the base model that they name. With
# CONFIG=config.json, a trainer's own checkpoints count too: PyTorch files, distributed checkpoints
# and DeepSpeed's.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
RUN := $(HERE)tiny
SETS := $(HERE)tiny/held-out.txt
TOKENIZER := bytes
ENCODE := --bos
BASE :=
CONFIG :=
OUT := results
ifneq ($(abspath $(RUN)),$(abspath $(HERE)tiny))
$(foreach name,SETS $(if $(filter-out %.tps %.bin %.npy,$(SETS)),TOKENIZER),$(if $(filter file,$(origin $(name))),$(warning $(name) is still that of the tiny model)))
endif

# A folder counts if its name has a number, the step, once it has weights or the index that follows
# the last of their shards.
MARKS := $(foreach file,model.safetensors pytorch_model.bin,$(file) $(file).index.json)
FILES :=
ifneq ($(CONFIG),)
MARKS += .metadata $(addsuffix /.metadata,weights model_and_optim pytorch_model_fsdp_0) __0.metadata \
         *mp_rank_00_model_states.pt latest checkpoint.pt model.pt *.ckpt *.pth shard-*.safetensors
FILES := $(notdir $(wildcard $(addprefix $(RUN)/*[0-9]*,.pt .pth .ckpt)))
endif
folders = $(foreach folder,$(notdir $(wildcard $(RUN)/*[0-9]*)),\
                    $(if $(wildcard $(addprefix $(RUN)/$(folder)/,$1)),$(folder)))
weights = $(or $(wildcard $(addprefix $(RUN)/$1/,*.safetensors *_model*.bin $(if $(CONFIG),$(MARKS)))),\
               $(RUN)/$1)
# An adapter has no embedding of its own to measure.
WHOLE := $(sort $(call folders,$(MARKS)) $(FILES))
CHECKPOINTS := $(sort $(WHOLE) $(call folders,adapter_model.safetensors adapter_model.bin))
name = $(firstword $(subst ., ,$(notdir $1)))
NAMES := $(foreach set,$(SETS),$(call name,$(set)))
$(if $(filter-out $(words $(SETS)),$(words $(sort $(NAMES)))),$(error two sets have one name))

# Reports outlive their checkpoints, which trainers delete as they go.
SCORES := $(sort $(foreach name,$(NAMES),$(CHECKPOINTS:%=$(OUT)/val/$(name)/%.jsonl) \
                                         $(wildcard $(OUT)/val/$(name)/*.jsonl)))
SPREADS := $(sort $(WHOLE:%=$(OUT)/tev/%.jsonl) $(wildcard $(OUT)/tev/*.jsonl))
$(if $(SCORES)$(SPREADS),,$(error no checkpoints in $(RUN)$(if $(CONFIG),,; a trainer's own need CONFIG=config.json)))

# So one folder of results belongs to one run.
SETTINGS := RUN=$(abspath $(RUN)) TOKENIZER=$(TOKENIZER) $(BASE:%=BASE=%) $(CONFIG:%=CONFIG=%) \
            $(if $(filter file,$(origin ENCODE)),,$(ENCODE:%=ENCODE=%))
$(shell mkdir -p $(OUT); test -e $(OUT)/settings || echo $(SETTINGS) >$(OUT)/settings)
ifneq ($(strip $(file <$(OUT)/settings)),$(strip $(SETTINGS)))
$(error $(OUT) is of other settings; give another OUT)
endif

# Another file under a set's name is encoded anew, even if it is the older one.
$(foreach set,$(SETS),$(shell from=$(OUT)/$(call name,$(set)).from; \
    test ! -e $$from || test "$$(cat $$from)" = $(abspath $(set)) || rm -f $(OUT)/$(call name,$(set)).tps; \
    echo $(abspath $(set)) >$$from))

# val-eval finds the step only after one of these words.
step = $(if $(or $(findstring checkpoint,$1),$(findstring step,$1),$(findstring iter,$1)),,\
            --step $(lastword $(shell echo $1 | tr -c 0-9 ' ')))

.PHONY: all
.DELETE_ON_ERROR:

all: $(OUT)/val.svg $(if $(SPREADS),$(OUT)/tev.svg)

$(OUT)/val.svg: $(SCORES)
	val-eval --merge --plot $@ -o $(OUT)/val.jsonl $^

$(OUT)/tev.svg: $(SPREADS)
	tev-stat --merge --plot $@ -o $(OUT)/tev.jsonl $^

# A set's name, and its file.
define encode
$(OUT)/$1.tps: $2
	@mkdir -p $$(@D)
	$(if $(filter %.tps %.bin %.npy,$2),tensor-cat,tok-encode --tokenizer $(TOKENIZER) $(ENCODE)) \
	    $(if $(filter %.txt %.txt.gz %.txt.zst,$2),--lines) -o $$@ $$<
endef

# A checkpoint. Its name is expanded late, or make would take the = of step=500 for an assignment.
define measure
$(OUT)/tev/$$(checkpoint).jsonl: $$(call weights,$$(checkpoint))
	@mkdir -p $$(@D)
	tev-stat --tensorboard $(OUT)/logs -o $$@ $(RUN)/$1

$(OUT)/val/%/$$(checkpoint).jsonl: $(OUT)/%.tps $$(call weights,$$(checkpoint))
	@mkdir -p $$(@D)
	val-eval --model $(RUN)/$1 $(CONFIG:%=--config %) $(if $(filter $1,$(WHOLE)),,$(BASE:%=--base %)) \
	    $(call step,$1) --input $$*=$$< --tensorboard $(OUT)/logs -o $$@
endef

$(foreach set,$(SETS),$(eval $(call encode,$(call name,$(set)),$(set))))
$(foreach checkpoint,$(CHECKPOINTS),$(eval $(call measure,$(checkpoint))))
