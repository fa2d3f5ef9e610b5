# Fuzzing. The Makefile includes this after tests/rules.mk.
#
# make fuzz [TARGETS='jsonl gguf'] [FUZZ_SECONDS=600]   each target in turn; -j runs several at once

TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang-14
FUZZ := $(BUILD)/fuzz
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/fuzz/targets/*.c) \
                  $(addprefix tests/fuzz/,feeds.c fuzz.c records.c weights.c))
FUZZ_WRAPPED := mmap munmap read trp_child_start ZSTD_DCtx_setParameter \
                trp_has_crc trp_frame_is_intact trp_header_is_intact

.PHONY: fuzz fuzzer $(TARGETS:%=fuzz-%)

test-programs: $(BUILD)/tests/fuzz/replay

$(BUILD)/tests/fuzz/libfuzzer: private LDFLAGS += -fsanitize=fuzzer
$(BUILD)/tests/fuzz/replay $(BUILD)/tests/fuzz/libfuzzer: %: %.o $(FUZZ_OBJECTS) $(LIBRARY)
	$(LINK) $(FUZZ_WRAPPED:%=-Wl,--wrap=%) -o $@ $^ -lcjson $(LDLIBS)

fuzzer:
	@tests/need build fuzz
	@$(MAKE) -s $(JOBS) $(FUZZ)/tests/fuzz/libfuzzer BUILD=$(FUZZ) CC=$(FUZZ_CC) NVCC=none \
	    CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link'

fuzz: $(TARGETS:%=fuzz-%)

# An input that finds a fault is left as $(FUZZ)/TARGET-crash-*, or -leak-, -oom- or -timeout-.
$(TARGETS:%=fuzz-%): fuzz-%: fuzzer
	@tests/fuzz/gather $* $(FUZZ)/corpus/$*
	FUZZ_TARGET=$* $(FUZZ)/tests/fuzz/libfuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=16384 \
	    -timeout=20 -malloc_limit_mb=512 -dict=tests/fuzz/words -artifact_prefix=$(FUZZ)/$*- \
	    -verbosity=0 -print_final_stats=1 $(FUZZ)/corpus/$*

-include $(wildcard $(BUILD)/tests/fuzz/targets/*.d)
