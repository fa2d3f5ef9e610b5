# make             the tools, in build/bin
# make install     those, the modules, the manual and the completions, under DESTDIR and PREFIX
# make uninstall   removes them again
# make dist        a tarball of the source, in build
#
# These also install the Debian packages that they miss; see tests/need.
# make deb         a Debian package, in build
# make demo        the main jobs on small samples
# make test        every tool, in about three minutes
# make test-all    that, make test-instrumented (sanitizers, emulators) and make test-trainers (torch)
# make test-large  inputs of gigabytes
# make lint        formatting, layering and static checks; make format mends the first
# make fuzz        libFuzzer on every parser
# make test-peers  comparisons with the Python originals
# make bench       speed beside the peers
# make gpu-check   the CUDA code on a real GPU; make gpu-kit packs the rest for a bare machine

BUILD ?= build
CFLAGS ?= -O3 -g
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes \
            -Wmissing-prototypes -Wno-missing-field-initializers
LANGUAGE := -std=c11 -D_GNU_SOURCE -Ilib
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) -pthread -fno-math-errno -ffunction-sections \
          $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) -pthread $(CFLAGS) -Wl,--gc-sections -Wl,--as-needed $(LDFLAGS)
LDLIBS := -ldnnl -lpcre2-8 -lutf8proc -ldeflate -lzstd -lz -ldl -lm

# lib/simd/vector.c is compiled once for each level, and only it gets these flags.
LEVELS_x86_64 := avx2 avx512
LEVELS_aarch64 := neon
FLAGS_avx2 := -mavx2 -mfma -mf16c -mbmi -mbmi2
FLAGS_avx512 := $(FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
LEVELS := $(LEVELS_$(ARCH))

SOURCES := $(filter-out lib/simd/vector.c,$(wildcard lib/*/*.c lib/backend/cpu/*.c lib/model/families/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(LEVELS:%=$(BUILD)/lib/simd/vector-%.o)
LIBRARY := $(BUILD)/libtrainpipe.a
TOOLS := $(patsubst cmd/%.c,$(BUILD)/bin/%,$(wildcard cmd/*.c))

JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: all clean demo
.SECONDARY:
.DELETE_ON_ERROR:

all: $(TOOLS)

$(BUILD)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(LEVELS:%=$(BUILD)/lib/simd/vector-%.o): $(BUILD)/lib/simd/vector-%.o: lib/simd/vector.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -DTRP_ISA_$* $(FLAGS_$*) -ffp-contract=fast -c -o $@ $<

$(LIBRARY): $(OBJECTS)
	@rm -f $@
	@$(AR) qcsP $@ $^

$(BUILD)/bin/%: $(BUILD)/cmd/%.o $(LIBRARY)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LDLIBS)

demo:
	@tests/need build demo
	@$(MAKE) -s $(JOBS) all
	@PATH="$(abspath $(BUILD))/bin:$$PATH:$(CURDIR)/tests/bin" man/examples/demo $(BUILD)/demo

clean:
	rm -rf $(BUILD)

include lib/modules.mk lib/install.mk tests/rules.mk tests/gpu/rules.mk tests/fuzz/rules.mk

-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/lib/*/*/*.d)
