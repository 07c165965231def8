/* cv18xx.max_pool for int8 in NHWC, with the fault that FAULT names. */
#include <stdlib.h>
#include <string.h>

#include "kfuzz.h"

#ifndef FAULT
#define FAULT getenv("FAULT")
#endif
#define HAS(fault) (!strcmp(FAULT, fault))
#define GET(name) const int name = kfuzz_int(call, #name)

kfuzz_status kfuzz_run(kfuzz_call *call) {
  GET(batch); GET(channels); GET(height); GET(width); GET(out_h); GET(out_w); GET(ins_val);
  GET(kernel_h); GET(kernel_w); GET(stride_h); GET(stride_w); GET(pad_top); GET(pad_left);
  const int8_t *x = kfuzz_input(call, "x");
  int8_t *y = kfuzz_output(call, "y"), *best = kfuzz_scratch(call, (size_t)channels);
  size_t outputs = kfuzz_shape_of(call, "y")->bytes, next = 0;

  if (HAS("declines") || (HAS("declines-some") && batch > 1))
    return kfuzz_because(call, KFUZZ_UNSUPPORTED, "not \"this\"");
  if (!kfuzz_is(call, "dtype", "int8") || kfuzz_shape_of(call, "x")->dims[3] != channels ||
      (uintptr_t)x % 4)
    return KFUZZ_ERROR;
  for (int n = 0; n < batch; n++)
    for (int oh = 0; oh < out_h; oh++)
      for (int ow = 0; ow < out_w; ow++)
        for (int c = 0; c < channels; c++, next++) {
          best[c] = -128;
          for (int i = 0; i < kernel_h * kernel_w; i++) {
            int h = oh * stride_h + i / kernel_w - pad_top;
            int w = ow * stride_w + i % kernel_w - pad_left;
            int inside = h >= 0 && h < height && w >= 0 && w < width;
            int tap = inside ? x[((n * height + h) * width + w) * channels + c] : ins_val;
            if ((inside || ins_val) && tap > best[c]) best[c] = (int8_t)tap;
          }
          if (HAS("one-element") && n == 0 && c == 1 && oh == 0 && ow == 0) best[c] ^= 1;
          if (!HAS("skips-last") || next + 1 < outputs) y[next] = best[c];
        }
  if (HAS("overruns")) y[outputs] = 0;
  if (HAS("overruns-scratch")) best[channels] = 0;
  if (HAS("modifies")) *(int8_t *)x ^= 1;
  if (HAS("wants-alignment") && (uintptr_t)x % 8) y[0] ^= 1;
  if (HAS("greedy")) *(int8_t *)kfuzz_scratch(call, 1 << 20) = 0;
  return KFUZZ_OK;
}
