# Installing, packaging, and the tests of both. docs/installing.md describes these targets.

PREFIX ?= /usr/local
# A folder that `make` has filled, to take in place of building. `sudo make install` needs it
# where root has no Rust toolchain.
PREBUILT ?=

BUILT := $(or $(PREBUILT),build)

PACKAGING_PACKAGES := $(DEMO_PACKAGES) cmake lintian mandoc util-linux
AARCH64_PACKAGES := $(DEMO_PACKAGES) debian-archive-keyring gcc-aarch64-linux-gnu \
	libc6-dev-arm64-cross qemu-user

# Paths reach the scripts as variables, so that the shell never parses them.
install uninstall deb: export BUILT := $(BUILT)
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

.PHONY: install uninstall deb compare-providers
.PHONY: test-matrix test-package test-clone test-adapter test-aarch64 check-msrv

install: $(if $(PREBUILT),,all)
	@scripts/install

uninstall:
	@scripts/uninstall

# Installs the missing Debian packages among $1, then builds `all` and $2 unless PREBUILT is given.
ready = scripts/need-packages $1 $(if $(PREBUILT),,&& $(MAKE) --no-print-directory all $2)

deb:
	@$(call ready,$(BUILD_PACKAGES) debhelper)
	@scripts/build-deb

compare-providers:
	@$(call ready,$(BUILD_PACKAGES) ibverbs-providers ibverbs-utils)
	@$(CARGO) run --quiet -p ferrule-test-system --bin compare -- $(COMPARE)

test-matrix:
	@$(call ready,$(DEMO_PACKAGES))
	@$(call system_tests,matrix)

test-package: deb
	@scripts/need-packages $(PACKAGING_PACKAGES)
	@$(call system_tests,package) --skip package::clone::

# Builds everything again, in a clone of the last commit.
test-clone:
	@scripts/need-packages $(PACKAGING_PACKAGES)
	@$(call system_tests,package::clone)

test-adapter:
	@$(call ready,$(KERNEL_PACKAGES),vfio)
	$(CARGO) test -p ferrule-test-system --bin compare
	@$(call system_tests,adapter) --test-threads=1

test-aarch64:
	@$(call ready,$(AARCH64_PACKAGES))
	@$(call system_tests,toolchains::aarch64) --test-threads=1

check-msrv:
	@$(call system_tests,toolchains::oldest_rust)
