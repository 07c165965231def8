/* A convolution that chooses among special paths, which special_paths.py writes into paths.h. */
#include <stdio.h>

#define SIZES(EACH)                                                                              \
  EACH(batch) EACH(groups) EACH(group_channels) EACH(group_filters) EACH(height) EACH(width)     \
  EACH(kernel_h) EACH(kernel_w) EACH(stride_h) EACH(stride_w) EACH(dilation_h) EACH(dilation_w)  \
  EACH(pad_top) EACH(pad_bottom) EACH(pad_left) EACH(pad_right) EACH(out_h) EACH(out_w)
#define FIELD(name) int name;
#define LOCAL(name) const int name = layer->name;
#define FOR(i, n) for (int i = 0; i < (n); i++)

/* libFuzzer would spend nearly all its time on the comparisons of the inner loops. */
#ifdef IN_LIBFUZZER
#define UNTRACED __attribute__((noinline, no_sanitize("coverage")))
#else
#define UNTRACED
#endif

typedef struct { SIZES(FIELD) } layer_sizes;

/* Only checked calls count, and kfuzz's tracing build has no sanitizer. */
static void reached(int path) {
#if defined __SANITIZE_ADDRESS__ || defined IN_LIBFUZZER
  char name[32];
  snprintf(name, sizeof name, "reached.%d", path);
  static char is_marked[64];
  if (!is_marked[path]) fclose(fopen(name, "w"));
  is_marked[path] = 1;
#endif
}

UNTRACED static void plain_convolution(const layer_sizes *layer, const float *x,
                                       const float *weight, const float *bias, float *y) {
  SIZES(LOCAL)
  FOR(n, batch) FOR(o, groups * group_filters) FOR(i, out_h) FOR(j, out_w) {
    float sum = bias ? bias[o] : 0;
    FOR(k, group_channels) FOR(r, kernel_h) FOR(q, kernel_w) {
      int plane = (n * groups + o / group_filters) * group_channels + k;
      int row = i * stride_h + r * dilation_h - pad_top;
      int column = j * stride_w + q * dilation_w - pad_left;
      if (row >= 0 && row < height && column >= 0 && column < width)
        sum += x[(plane * height + row) * width + column] *
               weight[((o * group_channels + k) * kernel_h + r) * kernel_w + q];
    }
    *y++ = sum;
  }
}

static void convolution(const layer_sizes *layer, const float *x, const float *weight,
                        const float *bias, float *y) {
  SIZES(LOCAL)
  const int channels = groups * group_channels, filters = groups * group_filters;
#include "paths.h"
  plain_convolution(layer, x, weight, bias, y);
}
