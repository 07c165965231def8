#include "depthwise.h"
#include "kfuzz.h"

#define GET(name) .name = kfuzz_int(call, #name)

kfuzz_status kfuzz_run(kfuzz_call *call) {
  depthwise_params p = {
      GET(batch), GET(channels), GET(height), GET(width), GET(out_h), GET(out_w),
      GET(kernel_h), GET(kernel_w), GET(stride_h), GET(stride_w),
      GET(dilation_h), GET(dilation_w), GET(pad_top), GET(pad_left),
      GET(input_zero_point), GET(output_zero_point), GET(act_min), GET(act_max)};
  depthwise(&p, kfuzz_input(call, "x"), kfuzz_input(call, "weight"), kfuzz_input(call, "bias"),
            kfuzz_input(call, "multiplier"), kfuzz_input(call, "shift"), kfuzz_output(call, "y"),
            kfuzz_scratch(call, depthwise_scratch_bytes(&p)));
  return KFUZZ_OK;
}
