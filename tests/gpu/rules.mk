# The checks of the CUDA code: under emulation for make test-instrumented, and on a GPU.

.PHONY: emulated gpu-kit gpu-check

# The sanitized tools, beside modules that are the same sources compiled for the CPU.
EMULATED := $(BUILD)/emulated
EMULATION := $(wildcard tests/gpu/emulation/*.cc)
EMULATION_HEADERS := $(wildcard tests/gpu/emulation/*.h) tests/gpu/emulation/backend/cuda/ptx.cuh
EMULATED_OBJECTS := $(patsubst %,$(EMULATED)/%.o,$(CUDA_SOURCES) $(EMULATION))
EMULATE = mpicxx -std=c++17 -Itests/gpu/emulation -Ilib $(SANITIZE) -fPIC -fcf-protection=none \
          -fno-strict-aliasing -Wall -Wextra -Wno-unknown-pragmas -Wno-missing-field-initializers \
          -DOMPI_SKIP_MPICXX -DTRP_SM90A -DTRP_PIECE_BYTES=20000

$(EMULATED)/%.o: % $(CUDA_HEADERS) $(EMULATION_HEADERS)
	@mkdir -p $(@D)
	$(EMULATE) -x c++ -c -o $@ $<

$(EMULATED)/nccl.o: lib/comm/nccl/nccl.c lib/comm/modules.h $(EMULATION_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -Itests/gpu/emulation $(SANITIZE) -fPIC -c -o $@ $<

$(EMULATED)/lib/trainpipe/cuda.so: $(EMULATED_OBJECTS) $(EMULATED)/nccl.o
	@mkdir -p $(@D)
	$(EMULATE) -shared -o $@ $^
	ln -sf cuda.so $(@D)/nccl.so
	ln -sf cuda.so $(@D)/libcuda.so.1

$(EMULATED)/planted: $(patsubst %,$(EMULATED)/%.o,tests/gpu/planted.cu $(EMULATION))
	$(EMULATE) -o $@ $^

$(EMULATED)/gpu-bench: $(EMULATED)/tests/gpu/bench.cu.o $(EMULATED_OBJECTS)
	$(EMULATE) -o $@ $^

# After the sanitized build. Copies, because a program looks for modules beside its real path.
emulated: $(EMULATED)/lib/trainpipe/cuda.so $(EMULATED)/planted $(EMULATED)/gpu-bench
	@mkdir -p $(EMULATED)/bin
	@cp -u $(BUILD)/sanitized/bin/* $(BUILD)/sanitized/tests/unit/backend_test \
	    $(BUILD)/sanitized/tests/collectives $(EMULATED)/bin
	@cp -u $(BUILD)/sanitized/lib/trainpipe/mpi.so $(EMULATED)/lib/trainpipe

# The host side and the libraries that it needs, for a machine with only the CUDA toolkit.
KIT := $(BUILD)/gpu-kit

gpu-kit:
	@tests/need build test
	@$(MAKE) -s $(JOBS) $(TOOLS) $(BUILD)/tests/unit/backend_test
	rm -rf $(KIT)
	mkdir -p $(KIT)/bin $(KIT)/lib/trainpipe
	install -s $(TOOLS) $(BUILD)/tests/unit/backend_test $(KIT)/bin
	ldd $(KIT)/bin/* | awk '/=> \// && !/lib(c|m|dl|pthread|stdc\+\+|gcc_s)\.so/ { print $$3 }' | \
	    sort -u | xargs cp -t $(KIT)/lib
	@du -sh $(KIT)

$(BUILD)/gpu-bench: $(BUILD)/tests/gpu/bench.cu.o $(CUDA_OBJECTS)
	$(CUDA_LINK) -o $@ $^ -lcublas

# A kit that was brought along is taken as it is. Where the host side is built, it is made anew.
gpu-check:
	@test -d $(KIT) -a ! -e $(LIBRARY) || $(MAKE) -s gpu-kit
	@$(MAKE) -s $(JOBS) $(MODULE)/cuda.so $(BUILD)/gpu-bench
	@cp $(MODULE)/cuda.so $(KIT)/lib/trainpipe
	@tests/gpu/check $(KIT) $(BUILD)/gpu-bench
