# On Debian and Ubuntu each target installs what it lacks, saying so first.

require := tools/setup/require
sample := testdata/smollm2_layer.safetensors

.PHONY: run viewer capi test build dist compare gpu-kit against roofline generate lint api release-baseline go device
.NOTPARALLEL:

# Runs a real model's tensors through the paged cache and compares with PyTorch.
run: device
	@printf '\n== Prefill, with an f16 cache ==\n'
	@bin/vkattn run $(sample) --kv f16
	@printf '\n== Token by token, with the f16 cache ==\n'
	@bin/vkattn run $(sample) --chunk 1
	@printf '\n== Prefill, with an E4M3 cache of half the size ==\n'
	@bin/vkattn run $(sample) --kv e4m3
	@printf '\n== Token by token, with the E4M3 cache ==\n'
	@bin/vkattn run $(sample) --kv e4m3 --chunk 1

# Opens a window on requests and their blocks. ARGS='--model NAME' generates with a real model.
viewer: device
	@$(require) viewer-tools
	CGO_ENABLED=1 go build -tags viewer -o bin/viewer ./tools/viewer
	bin/viewer $(ARGS)

# Builds the C library, and runs a C++ application that lends it a device. bin/capi has it as it ships.
capi_flags := -O2 -Wall -Wextra -Werror -Icapi -Lbin -lvkattn -Wl,-rpath,'$$ORIGIN'
capi: device
	@$(require) capi-tools
	tools/setup/build-capi linux bin/capi
	ln -f bin/capi/lib/libvkattn.so bin/libvkattn.so
	$(CC) -o bin/capi-steps capi/tests/steps.c $(capi_flags)
	$(CXX) -std=c++17 -o bin/attend capi/examples/attend.cpp $(capi_flags) -lvulkan
	bin/attend

# Go's test cache does not see a change of driver, hence -count=1. CI also runs the long tests.
test: device
	@$(require) test-tools
	VKATTN_TEST_VALIDATE=1 go test -count=1 -short ./...

build: go
	go build -o bin/vkattn ./tools/vkattn

# Packs the command for every system, and the C library, into dist/. VERSION names the release.
dist: go
	@tools/setup/dist

# Times the standard table beside ggml, which needs npm and a C compiler.
# For example: make compare ARGS='--shapes decode-small --rounds 1'
compare: device
	go run ./tools/compare $(ARGS)

# Packs dist/gpu-kit, which checks and times a GPU on a bare x86-64 Linux machine. It needs what compare needs.
gpu-kit: go
	@tools/kit/pack

# Times the working tree beside a commit, on the standard table and on SmolLM2.
# For example: make against REF=main ARGS='--shapes "decode*" --model "" --rounds 5'
against: device
	go run ./tools/against --ref '$(or $(REF),HEAD)' $(ARGS)

# Counts the instructions of decode and matvec for each byte, as compiled for two Radeons.
roofline: go
	@bash .ci/roofline

# Compiles the kernels whose sources changed.
generate: go
	tools/setup/with-shader-tools go generate ./...

lint: go
	@bash .ci/lint

# Fails if an exported name of the last release is gone or has changed.
api: go
	go -C tools/api test .
	go -C tools/api run .

# At a release, records its names, flags, JSON fields and saved sequences as those to keep.
release-baseline: api device
	go test -count=1 -run 'TestReleased(Flags|JSON)' ./tools/vkattn
	go -C tools/api run . -renew
	go test -count=1 -run TestReleased ./paged ./tools/vkattn -renew

go:
	@$(require) go

device: build
	@$(require) device bin/vkattn
