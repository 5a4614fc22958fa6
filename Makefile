CARGO ?= cargo
LIB := build/lib
PRELOAD := $(LIB)/ferrule

# Every private ABI number from libibverbs 39 to 65. libibverbs looks for NAME-rdmavNN.so.
PRIVATE_ABIS := 34 57 59 64 65

# Replaces $2 by renaming, so that processes which have the old file mapped keep running.
place = mkdir -p $(dir $2) && { cmp -s $1 $2 || { cp $1 $2.new && mv $2.new $2; }; }
plugin_links = for abi in $(PRIVATE_ABIS); do ln -sfn $2 $(LIB)/$1-rdmav$$abi.so; done

.PHONY: all providers preloads tools vfio clean
all: providers preloads tools

providers:
	$(CARGO) build --profile library -p ferrule-efa -p ferrule-hfi1verbs -p ferrule-ipathverbs
	@$(call place,target/library/libefa.so,$(LIB)/libefa.so.1)
	@$(call place,target/library/libhfi1verbs.so,$(LIB)/libhfi1verbs.so)
	@$(call place,target/library/libipathverbs.so,$(LIB)/libipathverbs.so)
	@ln -sfn libefa.so.1 $(LIB)/libefa.so
	@$(call plugin_links,libefa,libefa.so.1)
	@$(call plugin_links,libhfi1verbs,libhfi1verbs.so)
	@$(call plugin_links,libipathverbs,libipathverbs.so)

preloads:
	$(CARGO) build --profile library -p ferrule-shim -p ferrule-tracer -p ferrule-loader
	@$(call place,target/library/libferrule_loader.so,$(PRELOAD)/libferrule-loader.so)
	@$(call place,target/library/libferrule_shim.so,$(PRELOAD)/libferrule-shim.so)
	@$(call place,target/library/libferrule_tracer.so,$(PRELOAD)/libferrule-tracer.so)

tools:
	$(CARGO) build --release -p ferrule-cli
	@$(call place,target/release/ferrule,build/bin/ferrule)

vfio:
	$(CARGO) build --release -p ferrule-vfio
	@$(call place,target/release/ferrule-vfio,build/bin/ferrule-vfio)

clean:
	rm -rf build target
