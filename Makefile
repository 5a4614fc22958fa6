# `make` builds into build/. CONTRIBUTING.md lists the other targets.

CARGO ?= cargo
LIB := build/lib
PRELOAD := $(LIB)/ferrule

# Every private ABI number from libibverbs 36 to 65. libibverbs looks for NAME-rdmavNN.so.
PRIVATE_ABIS := 34 57 59 64 65

# Debian's and Ubuntu's names for what each kind of target needs.
BUILD_PACKAGES := build-essential pkg-config libibverbs-dev
DEMO_PACKAGES := $(BUILD_PACKAGES) ibverbs-providers ibverbs-utils perftest rdmacm-utils
TEST_PACKAGES := $(DEMO_PACKAGES) binutils fio iproute2 libjemalloc2 librdmacm-dev \
	python3-pyverbs qperf strace util-linux valgrind
NEWEST_PACKAGES := $(TEST_PACKAGES) clang debian-archive-keyring libclang-rt-dev
INTEROP_PACKAGES := $(TEST_PACKAGES) libcurl4 libfabric-bin libfabric-dev libgloo-dev libnuma1 \
	python3-pip
KERNEL_PACKAGES := $(TEST_PACKAGES) debian-archive-keyring linux-perf xz-utils
LINT_PACKAGES := $(BUILD_PACKAGES) clang-format cppcheck librdmacm-dev python3-venv shellcheck

SUITE = $(CARGO) test --workspace --exclude ferrule-test-system --no-fail-fast
# Naming the whole workspace lets cargo reuse the dependencies that it built for the suite.
SYSTEM = $(CARGO) test --workspace --test system

# Runs the module $1 of tests/system. ONLY narrows it, as in `make test-kernel ONLY='tools guest'`.
system_tests = $(foreach name,$(call chosen,$1),$(call must_exist,$(name)) &&) \
	$(SYSTEM) -- $(call chosen,$1)
chosen = $(addprefix $1::,$(or $(filter-out --test,$(ONLY)),""))
must_exist = { $(SYSTEM) -q -- --list $1 | grep ': test$$' >/dev/null || ! echo No test is named $1; }

# rdma-sys, which tests/layout compares us with, does not build with a later libclang.
LAYOUT_CARGO = cd tests/layout && LIBCLANG_PATH=$(LIBCLANG_PATH) CARGO_TARGET_DIR=../../target $(CARGO)
LIBCLANG_PATH ?= /usr/lib/llvm-14/lib

# Replaces $2 by renaming, so that processes which have the old file mapped keep running.
place = mkdir -p $(dir $2) && { cmp -s $1 $2 || { cp $1 $2.new && mv $2.new $2; }; }
# Older releases (25, 33) get a name too, so that they load us and hear why we decline.
plugin_links = for abi in 25 33 $(PRIVATE_ABIS); do ln -sfn $2 $(LIB)/$1-rdmav$$abi.so; done

# Installs the missing packages among $1, then builds.
prepare = scripts/need-packages $1 && $(MAKE) --no-print-directory all $2

.PHONY: all providers preloads tools vfio demo lint bench clean
.PHONY: test test-newest test-layout test-interop test-kernel test-efa-rc
all: providers preloads tools

# No file is named libhfi1verbs.so: libfabric's OPX provider opens that for the vendor's library.
providers:
	$(CARGO) build --profile library -p ferrule-efa -p ferrule-hfi1verbs -p ferrule-ipathverbs \
		-p ferrule-rxe
	@$(call place,target/library/libefa.so,$(LIB)/libefa.so.1)
	@$(call place,target/library/libhfi1verbs.so,$(LIB)/libferrule-hfi1verbs.so)
	@$(call place,target/library/libipathverbs.so,$(LIB)/libipathverbs.so)
	@$(call place,target/library/librxe.so,$(LIB)/libferrule-rxe.so)
	@rm -f $(LIB)/libhfi1verbs.so
	@ln -sfn libefa.so.1 $(LIB)/libefa.so
	@$(call plugin_links,libefa,libefa.so.1)
	@$(call plugin_links,libhfi1verbs,libferrule-hfi1verbs.so)
	@$(call plugin_links,libipathverbs,libipathverbs.so)
	@$(call plugin_links,librxe,libferrule-rxe.so)

preloads:
	$(CARGO) build --profile library -p ferrule-shim -p ferrule-tracer -p ferrule-relay
	@$(foreach name,shim tracer relay, \
		$(call place,target/library/libferrule_$(name).so,$(PRELOAD)/libferrule-$(name).so) &&) true

tools:
	$(CARGO) build --release -p ferrule-cli
	@$(call place,target/release/ferrule,build/bin/ferrule)

vfio:
	$(CARGO) build --release -p ferrule-vfio
	@$(call place,target/release/ferrule-vfio,build/bin/ferrule-vfio)

demo:
	@$(call prepare,$(DEMO_PACKAGES),--silent CARGO='$(CARGO) --quiet')
	@scripts/demo build/bin/ferrule

test:
	@$(call prepare,$(TEST_PACKAGES))
	FERRULE_NO_DOWNLOADS=1 $(SUITE) -- --skip newest $(ONLY)

test-newest:
	@$(call prepare,$(NEWEST_PACKAGES))
	$(SUITE) --tests -- newest

test-layout:
	@scripts/need-packages $(BUILD_PACKAGES) libclang-14-dev librdmacm-dev
	$(LAYOUT_CARGO) test
	$(LAYOUT_CARGO) clippy --all-targets -- -D warnings

test-interop:
	@$(call prepare,$(INTEROP_PACKAGES))
	@$(call system_tests,interop) --test-threads=1

test-kernel:
	@$(call prepare,$(KERNEL_PACKAGES),vfio)
	@$(call system_tests,kernel) --test-threads=1

test-efa-rc:
	@$(call prepare,$(TEST_PACKAGES))
	@$(call system_tests,efa_rc) --skip ::efa_rc:: --test-threads=1

bench:
	@$(call prepare,$(TEST_PACKAGES) libfabric-bin libfabric-dev)
	$(CARGO) run --quiet -p ferrule-bench -- $(BENCH)

lint:
	@scripts/need-packages $(LINT_PACKAGES)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	$(LAYOUT_CARGO) fmt --check
	scripts/lint-others

clean:
	rm -rf build target

-include scripts/package.mk
