#include "kernel.h"
#include "kfuzz.h"

#define READ(name) layer.name = kfuzz_int(call, #name);

kfuzz_status kfuzz_run(kfuzz_call *call) {
  layer_sizes layer;
  SIZES(READ)
  convolution(&layer, kfuzz_input(call, "x"), kfuzz_input(call, "weight"), kfuzz_input(call, "bias"),
              kfuzz_output(call, "y"));
  return KFUZZ_OK;
}
