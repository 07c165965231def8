/* An int8 depthwise convolution, quantised as TensorFlow Lite's is. Images are NHWC. */
#include <stddef.h>
#include <stdint.h>

typedef struct {
  int batch, channels, height, width, out_h, out_w;
  int kernel_h, kernel_w, stride_h, stride_w, dilation_h, dilation_w, pad_top, pad_left;
  int input_zero_point, output_zero_point, act_min, act_max;
} depthwise_params;

size_t depthwise_scratch_bytes(const depthwise_params *p);

/* The weights are [1, kernel_h, kernel_w, channels]. The bias may be NULL. */
void depthwise(const depthwise_params *p, const int8_t *x, const int8_t *weights,
               const int32_t *bias, const int32_t *multiplier, const int32_t *shift, int8_t *y,
               void *scratch);
