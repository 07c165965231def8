/* libFuzzer's harness: it runs and checks a valid case, within the same size limit as kfuzz. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define IN_LIBFUZZER
#include "kernel.h"

#define MOST_WORK (1 << 18)

UNTRACED static float *filled(size_t count) {
  float *values = malloc(count * sizeof *values);
  for (size_t i = 0; i < count; i++) values[i] = (float)(i * 7 % 13) - 6;
  return values;
}

/* An image that is too small for its window is grown, so that few inputs are wasted. */
static int outputs(int *size, int kernel, int stride, int dilation, int pads) {
  int span = (kernel - 1) * dilation + 1;
  if (*size + pads < span) *size = span - pads;
  return (*size + pads - span) / stride + 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  /* One byte for each size, where 0 is the smallest. Each range just fits the paths. */
  uint8_t b[16] = {0};
  memcpy(b, data, size < sizeof b ? size : sizeof b);
  layer_sizes l = {b[0] % 4 + 1, b[1] % 32 + 1, b[2] % 64 + 1, b[3] % 32 + 1, b[4] % 32 + 1,
                   b[5] % 128 + 1, b[6] % 11 + 1, b[7] % 11 + 1, b[8] % 4 + 1, b[9] % 4 + 1,
                   b[10] % 4 + 1, b[11] % 4 + 1, b[12] % 4, b[13] % 4, b[14] % 4, b[15] % 4};
  l.out_h = outputs(&l.height, l.kernel_h, l.stride_h, l.dilation_h, l.pad_top + l.pad_bottom);
  l.out_w = outputs(&l.width, l.kernel_w, l.stride_w, l.dilation_w, l.pad_left + l.pad_right);
  size_t filters = l.groups * l.group_filters, terms = l.group_channels * l.kernel_h * l.kernel_w;
  size_t results = l.batch * filters * l.out_h * l.out_w;
  size_t pixels = (size_t)l.batch * l.groups * l.group_channels * l.height * l.width;
  if ((double)results * terms > MOST_WORK || pixels > 2 * MOST_WORK) return -1;
  float *x = filled(pixels), *weight = filled(filters * terms), *bias = filled(filters);
  float *got = filled(results), *wanted = filled(results);
  convolution(&l, x, weight, bias, got);
  plain_convolution(&l, x, weight, bias, wanted);
  if (memcmp(got, wanted, results * sizeof *got)) abort();
  free(x), free(weight), free(bias), free(got), free(wanted);
  return 0;
}
