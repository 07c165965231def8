/* A float convolution with a bug that needs size. A define chooses the bug. */
#include "kfuzz.h"

#define GET(name) const int name = kfuzz_int(call, #name)
#define FOR(i, n) for (int i = 0; i < (n); i++)

#ifndef COUNTER
#define COUNTER int32_t
#endif
#ifndef LOCAL_BYTES
#define LOCAL_BYTES 0x7fffffff
#endif
#ifndef EARLY_TILE
#define EARLY_TILE -1
#endif

kfuzz_status kfuzz_run(kfuzz_call *call) {
  GET(batch); GET(group_channels); GET(group_filters); GET(channels); GET(filters);
  GET(height); GET(width); GET(kernel_h); GET(kernel_w); GET(out_h); GET(out_w);
  GET(stride_h); GET(stride_w); GET(dilation_h); GET(dilation_w); GET(pad_top); GET(pad_left);
  const float *x = kfuzz_input(call, "x"), *weight = kfuzz_input(call, "weight");
  const float *bias = kfuzz_input(call, "bias");
  float *y = kfuzz_output(call, "y");
  const COUNTER taps = (COUNTER)(group_channels * kernel_h * kernel_w);
  /* Local memory holds one image, or as many of its rows as fit. */
  const int64_t row_bytes = 4 * ((int64_t)channels * width * stride_h + (int64_t)filters * out_w);
  const int tile_rows = LOCAL_BYTES / row_bytes ? (int)(LOCAL_BYTES / row_bytes) : 1;

  for (int first = 0, tile = 0; first < out_h; first += tile_rows, tile++) {
    const int rows = out_h - first < tile_rows ? out_h - first : tile_rows;
    const int top = first * stride_h - pad_top - (tile == EARLY_TILE);
    FOR(n, batch) FOR(o, filters) FOR(i, rows) FOR(j, out_w) {
      double sum = bias ? bias[o] : 0;
      FOR(tap, taps) {
        int c = o / group_filters * group_channels + tap / (kernel_h * kernel_w);
        int row = top + i * stride_h + tap / kernel_w % kernel_h * dilation_h;
        int column = j * stride_w + tap % kernel_w * dilation_w - pad_left;
        if (row >= 0 && row < height && column >= 0 && column < width)
          sum += (double)x[((n * channels + c) * height + row) * width + column] *
                 weight[o * taps + tap];
      }
      y[((n * filters + o) * out_h + first + i) * out_w + j] = (float)sum;
    }
  }
  return KFUZZ_OK;
}
