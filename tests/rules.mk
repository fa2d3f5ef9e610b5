# The targets for tests, lint and benchmarks. The Makefile includes this.

.PHONY: test test-all test-programs test-instrumented test-large test-trainers test-peers
.PHONY: bench lint lint-c lint-rest format

SANITIZE := -O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
UNITS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*_test.c))
KERNEL_CHECK := tests/unit/kernels.c lib/simd/kernel.c lib/simd/scalar.c lib/simd/ice_lake.c \
                lib/base/dtype.c lib/base/error.c
KERNEL_INPUTS := $(KERNEL_CHECK) lib/simd/vector.c $(wildcard lib/simd/*.h tests/unit/*.h)
FOREIGN_x86_64 := $(BUILD)/tests/unit/kernels-avx512 $(BUILD)/tests/unit/kernels-neon

# Python environments. Name one of your own with PEERS_VENV or TRAINERS_VENV.
PEERS_VENV ?= $(BUILD)/venv/peers
TRAINERS_VENV ?= $(BUILD)/venv/trainers
LINT_VENV := $(BUILD)/venv/lint
TEST_VENV := $(BUILD)/venv/test

$(BUILD)/tests/unit/dashboard_test: private LDFLAGS += -Wl,--wrap=strcmp
$(UNITS): %: %.o $(LIBRARY)
	$(LINK) -o $@ $^ -lcmocka -lcjson $(LDLIBS)

$(BUILD)/tests/unit/kernels: %: %.o $(LIBRARY)
	$(LINK) -o $@ $^ $(LDLIBS)

# One folder below the build, where a program finds the modules.
$(BUILD)/tests/collectives: $(BUILD)/tests/unit/collectives.o $(LIBRARY)
	$(LINK) -o $@ $^ $(LDLIBS)

# The AVX-512 kernels, for a CPU with AVX2.
$(BUILD)/tests/unit/kernels-avx512: $(KERNEL_INPUTS) $(BUILD)/lib/simd/vector-avx2.o
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -O1 -w -Wno-psabi -DTRP_ISA_avx512 $(FLAGS_avx2) \
	    -include tests/unit/avx512_on_avx2.h -c -o $@.o lib/simd/vector.c
	$(CC) $(LANGUAGE) -O2 -DEMULATED -o $@ $(KERNEL_CHECK) $@.o $(lastword $^) -lm

# The NEON kernels, for qemu-user.
$(BUILD)/tests/unit/kernels-neon: $(KERNEL_INPUTS)
	@mkdir -p $(@D)
	aarch64-linux-gnu-gcc $(LANGUAGE) $(WARNINGS) -O3 -ffp-contract=fast -static -DTRP_ISA_neon \
	    -o $@ $(KERNEL_CHECK) lib/simd/vector.c -lm

test-programs: all $(UNITS) $(BUILD)/tests/unit/kernels $(BUILD)/tests/collectives

test: $(TEST_VENV)/.installed
	@tests/need build test deb mpi
	@$(MAKE) -s $(JOBS) test-programs
	@tests/run plain $(BUILD) scalar $(LEVELS)

test-instrumented: $(TEST_VENV)/.installed
	@tests/need build test mpi $(if $(FOREIGN_$(ARCH)),cross)
	@$(MAKE) -s $(JOBS) test-programs $(FOREIGN_$(ARCH))
	@$(MAKE) -s $(JOBS) test-programs BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' NVCC=none
	@$(MAKE) -s $(JOBS) all BUILD=$(BUILD)/threads CFLAGS='-O1 -g -fsanitize=thread' NVCC=none MPICC=none
	@$(MAKE) -s $(JOBS) emulated
	@tests/run instrumented $(BUILD) scalar $(LEVELS)

# One after another, even under -j, since they share the build.
test-all:
	@$(MAKE) -s test
	@$(MAKE) -s test-instrumented
	@$(MAKE) -s test-trainers

test-large:
	@tests/need build test
	@$(MAKE) -s $(JOBS) all
	TRAINPIPE_BIN=$(abspath $(BUILD))/bin bats tests/large

PEERS = TRAINPIPE_BIN=$(abspath $(BUILD))/bin $(PEERS_VENV)/bin/python

$(PEERS_VENV)/.installed: tests/peers/requirements.txt tests/peers/trainer-requirements.txt
$(LINT_VENV)/.installed: tests/lint-requirements.txt
$(TEST_VENV)/.installed: tests/python/requirements.txt
$(PEERS_VENV)/.installed $(LINT_VENV)/.installed $(TEST_VENV)/.installed:
	@rm -f $@
	@tests/need python
	@echo "Installing the Python packages of $^ in $(@D)" >&2
	@test -d $(@D) || python3 -m venv $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(^:%=-r %)
	@touch $@

test-peers: $(PEERS_VENV)/.installed
	@tests/need build test
	@$(MAKE) -s $(JOBS) all
	@$(PEERS) -m pytest -rs tests/peers

# conda-forge has torch for the CPU alone. PyPI's brings gigabytes of CUDA libraries.
TRAINERS_TORCH := 2.13.0
TRAINER_TESTS := $(patsubst %,tests/peers/test_%.py,dataset resume trainer packing_check pairs finetune)

$(BUILD)/venv/trainers/.installed: tests/peers/trainer-requirements.txt
	@rm -rf $(@D)
	@tests/need python
	@echo "Installing torch and the Python packages of $< in $(@D)" >&2
	@{ command -v micromamba >/dev/null && micromamba create --quiet --yes --prefix $(abspath $(@D)) \
	    --override-channels --channel conda-forge python=3.11 pip pytorch-cpu=$(TRAINERS_TORCH); } || \
	    python3 -m venv --clear $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $< torch==$(TRAINERS_TORCH)
	@touch $@

# The peer tests of the Python modules that need torch. pytest lists each skipped test.
test-trainers: $(filter $(BUILD)/venv/trainers/%,$(TRAINERS_VENV)/.installed)
	@tests/need build
	@$(MAKE) -s $(JOBS) all
	@TRAINPIPE_BIN=$(abspath $(BUILD))/bin $(TRAINERS_VENV)/bin/python -m pytest -q \
	    --disable-warnings $(TRAINER_TESTS)

# Without micromamba, the benchmark says which peers it skips.
PEERS_CONDA ?= $(BUILD)/venv/conda
$(PEERS_CONDA)/.installed: tests/bench/conda.yml
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --file $<
	@touch $@

$(BUILD)/tests/bench/limits: tests/bench/limits.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) -O3 -march=native -ffp-contract=fast -pthread \
	    $(LDFLAGS) -o $@ $< -ldeflate

bench: $(PEERS_VENV)/.installed $(if $(shell command -v micromamba),$(PEERS_CONDA)/.installed)
	@tests/need build test
	@$(MAKE) -s $(JOBS) all $(BUILD)/tests/bench/limits
	@PEERS_CONDA=$(PEERS_CONDA) $(PEERS) tests/bench/bench.py $(ROWS)

C_FILES := $(wildcard cmd/*.c lib/*/*.[ch] lib/*/*/*.[ch] tests/unit/*.[ch] tests/bench/*.c \
                      tests/fuzz/*.[ch] tests/fuzz/targets/*.c tests/reference/*.c)
CUDA_FILES := $(wildcard lib/backend/cuda/* tests/gpu/*.cu tests/gpu/emulation/*.* \
                         tests/gpu/emulation/backend/cuda/*)
SHELL_FILES := tests/gpu/cases tests/gpu/check tests/gpu/emulated.bats .ci/run tests/need tests/run tests/layers man/examples/demo $(wildcard tests/cli/*.bats tests/*.bash)
SHELL_FILES += tests/bin/arrow-cat tests/bin/chat-render tests/fuzz/gather tests/threads/threads.bats tests/large/large.bats man/examples/slurm.sh man/examples/torchrun.sh
PYTHON_FILES := $(wildcard man/examples/*.py man/examples/*/*.py tests/*/*.py lib/python/*/*.py)
TYPED_FILES := $(filter-out tests/peers/test_% tests/peers/conftest.py tests/peers/record_models.py \
                            tests/python/%,$(PYTHON_FILES))
MYPY := $(LINT_VENV)/bin/mypy --strict --ignore-missing-imports --no-error-summary --cache-dir $(BUILD)/mypy
TIDY := $(patsubst %,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

lint: $(LINT_VENV)/.installed
	@tests/need build lint mpi
	@$(MAKE) -s $(JOBS) lint-c lint-rest
	@$(MAKE) -s $(JOBS) test-programs BUILD=$(BUILD)/strict CFLAGS='-O2 -Werror'
	@echo "lint: clean"

lint-c: $(TIDY)
	tests/layers $(filter lib/%,$(C_FILES) $(CUDA_FILES))
	clang-format-14 --dry-run --Werror $(C_FILES) $(CUDA_FILES)

$(BUILD)/tidy/lib/comm/mpi/%: CPPFLAGS += $(patsubst %,-isystem %,$(shell $(MPICC) -showme:incdirs))
$(BUILD)/tidy/lib/comm/nccl/%: CPPFLAGS += -isystem tests/gpu/emulation
$(BUILD)/tidy/%.ok: % .clang-tidy $(filter %.h,$(C_FILES))
	@mkdir -p $(@D)
	clang-tidy-14 --quiet $< -- $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) \
	    -DTRP_ISA_$(firstword $(LEVELS)) $(FLAGS_$(firstword $(LEVELS))) 2>$@.log || { cat $@.log; false; }
	@touch $@

lint-rest:
	shellcheck -x $(SHELL_FILES)
	@! grep -nE '\b(cmp|diff) .*<\(' $(filter %.bats,$(SHELL_FILES)) || \
	    { echo 'A command in <(...) can fail unseen; use prints, of tests/helpers.bash' >&2; false; }
	mandoc -T lint -W warning $(wildcard man/*.[1-9])
	$(LINT_VENV)/bin/ruff check --quiet $(PYTHON_FILES)
	$(LINT_VENV)/bin/ruff format --quiet --check $(PYTHON_FILES)
	$(MYPY) $(filter tests/bench/%,$(TYPED_FILES))
	$(MYPY) $(filter-out tests/bench/%,$(TYPED_FILES))

format: $(LINT_VENV)/.installed
	clang-format-14 -i $(C_FILES) $(CUDA_FILES)
	$(LINT_VENV)/bin/ruff format --quiet $(PYTHON_FILES)
