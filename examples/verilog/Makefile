# `make` tests the unit, and `make FAULT=1` the unit with a planted rounding fault.
KFUZZ ?= kfuzz
BUILD ?= build
FAULT ?= 0
HERE := $(dir $(lastword $(MAKEFILE_LIST)))

# The unit has one type and no insertion. It takes a cycle for each multiply-add.
WHERE := dtype == int8 and ins_h + ins_w + ins_last_h + ins_last_w == 0 and work <= 5000

.PHONY: test
test: $(BUILD)/suite/suite.vh
	mkdir -p $(BUILD)/outputs
	iverilog -g2012 -I $(BUILD)/suite -Ptestbench.ROUNDING_FAULT=$(FAULT) -o $(BUILD)/testbench \
	    $(HERE)testbench.v $(HERE)avg_pool.v
	vvp $(BUILD)/testbench +suite=$(BUILD)/suite +outputs=$(BUILD)/outputs

$(BUILD)/suite/suite.vh: $(HERE)Makefile
	$(KFUZZ) export cv18xx.avg_pool --format hex --width 32 --target reference --cases 100 \
	    --where '$(WHERE)' --out $(BUILD)/suite
