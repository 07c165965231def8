/* It has one fault, of a kind that tests on 8, 16 or 32 channels never meet. */
#include "depthwise.h"

#define BLOCK 8 /* channels in a vector register */

/* A tap that lies inside the image. Padding adds nothing once the zero point is taken off. */
typedef struct {
  const int8_t *x, *weights;
} tap;

size_t depthwise_scratch_bytes(const depthwise_params *p) {
  return (size_t)p->kernel_h * p->kernel_w * sizeof(tap);
}

static int8_t requantise(const depthwise_params *p, int32_t sum, int32_t multiplier, int shift) {
  int left = shift > 0 ? shift : 0, right = shift > 0 ? 0 : -shift;
  int64_t high = ((int64_t)sum * (1 << left) * multiplier + (1 << 30)) >> 31;
  int64_t half = right ? ((int64_t)1 << (right - 1)) - (high < 0) : 0; /* ties go away from zero */
  int64_t value = ((high + half) >> right) + p->output_zero_point;
  return (int8_t)(value < p->act_min ? p->act_min : value > p->act_max ? p->act_max : value);
}

/* Clips the window once, so that the loops over channels have no test of the borders. */
static int gather(const depthwise_params *p, const int8_t *image, const int8_t *weights, int i,
                  int j, tap *taps) {
  int count = 0;
  for (int r = 0; r < p->kernel_h; r++) {
    int row = i * p->stride_h + r * p->dilation_h - p->pad_top;
    if (row < 0 || row >= p->height) continue;
    for (int q = 0; q < p->kernel_w; q++) {
      int column = j * p->stride_w + q * p->dilation_w - p->pad_left;
      if (column < 0 || column >= p->width) continue;
      taps[count].x = image + (row * p->width + column) * p->channels;
      taps[count++].weights = weights + (r * p->kernel_w + q) * p->channels;
    }
  }
  return count;
}

void depthwise(const depthwise_params *p, const int8_t *x, const int8_t *weights,
               const int32_t *bias, const int32_t *multiplier, const int32_t *shift, int8_t *y,
               void *scratch) {
  const int channels = p->channels, zero = p->input_zero_point;
  tap *taps = scratch;
  for (int n = 0; n < p->batch; n++, x += p->height * p->width * channels) {
    for (int pixel = 0; pixel < p->out_h * p->out_w; pixel++, y += channels) {
      int count = gather(p, x, weights, pixel / p->out_w, pixel % p->out_w, taps);
      int c = 0;
      for (; c + BLOCK <= channels; c += BLOCK) {
        int32_t sums[BLOCK];
        for (int k = 0; k < BLOCK; k++) sums[k] = bias ? bias[c + k] : 0;
        for (int t = 0; t < count; t++)
          for (int k = 0; k < BLOCK; k++)
            sums[k] += (taps[t].x[c + k] - zero) * taps[t].weights[c + k];
        for (int k = 0; k < BLOCK; k++)
          y[c + k] = requantise(p, sums[k], multiplier[c + k], shift[c + k]);
      }
      for (int k = 0; c + k < channels; k++) { /* the tail */
        int32_t sum = bias ? bias[k] : 0;
        for (int t = 0; t < count; t++) sum += (taps[t].x[c + k] - zero) * taps[t].weights[c + k];
        y[c + k] = requantise(p, sum, multiplier[c + k], shift[c + k]);
      }
    }
  }
}
