/* Right float32 kernels, in NHWC and OHWI. It uses every name of kfuzz.h, as C99 or as C++. */
#include <math.h>
#include <string.h>

#include "kfuzz.h"

#if KFUZZ_VERSION < 1 || KFUZZ_MAX_RANK < 8
#error "kfuzz.h is not as it was"
#endif

#define GET(name) const int32_t name = kfuzz_int(call, #name)

/* A prebuilt adapter has these numbers in it. */
typedef char statuses[KFUZZ_OK == 0 && KFUZZ_UNSUPPORTED == 1 && KFUZZ_ERROR == 2 ? 1 : -1];
typedef char dtypes[KFUZZ_INT8 == 0 && KFUZZ_INT16 == 1 && KFUZZ_INT32 == 2 && KFUZZ_INT64 == 3 &&
                    KFUZZ_UINT8 == 4 && KFUZZ_UINT16 == 5 && KFUZZ_UINT32 == 6 &&
                    KFUZZ_UINT64 == 7 && KFUZZ_FLOAT16 == 8 && KFUZZ_FLOAT32 == 9 &&
                    KFUZZ_FLOAT64 == 10 && KFUZZ_BFLOAT16 == 11 ? 1 : -1];

static kfuzz_status scale(kfuzz_call *call, const float *x, float *y) {
  const float *bias = (const float *)kfuzz_input(call, "bias");
  double factor = kfuzz_float(call, "factor");
  GET(rows); GET(columns); GET(negate); GET(has_bias);
  if (has_bias != (bias != NULL) || has_bias != (kfuzz_shape_of(call, "bias") != NULL))
    return kfuzz_because(call, KFUZZ_ERROR, "an absent input is not NULL");
  for (int i = 0; i < rows * columns; i++)
    y[i] = (float)(x[i] * (negate ? -factor : factor) + (bias ? bias[i % columns] : 0));
  return KFUZZ_OK;
}

/* A convolution if it has weights, and else a max pool. */
static kfuzz_status slide(kfuzz_call *call, const float *x, const float *weight, const float *bias,
                          float *y) {
  const kfuzz_shape *shape = kfuzz_shape_of(call, "x");
  GET(batch); GET(channels); GET(height); GET(width); GET(filters); GET(out_h); GET(out_w);
  GET(kernel_h); GET(kernel_w); GET(stride_h); GET(stride_w); GET(dilation_h); GET(dilation_w);
  GET(pad_top); GET(pad_left);
  if (shape->rank != 4 || shape->dims[0] != batch || shape->dims[1] != height ||
      shape->dims[2] != width || shape->dims[3] != channels)
    return kfuzz_because(call, KFUZZ_ERROR, "x is not NHWC");
  for (int i = 0; i < batch * out_h * out_w * filters; i++) {
    int f = i % filters, pixel = i / filters;
    double result = !weight ? -INFINITY : bias ? bias[f] : 0;
    for (int tap = 0; tap < kernel_h * kernel_w; tap++) {
      int row = pixel / out_w % out_h * stride_h + tap / kernel_w * dilation_h - pad_top;
      int column = pixel % out_w * stride_w + tap % kernel_w * dilation_w - pad_left;
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      const float *in = x + ((pixel / out_w / out_h * height + row) * width + column) * channels;
      if (weight) {
        const float *taps = weight + (f * kernel_h * kernel_w + tap) * channels;
        for (int c = 0; c < channels; c++) result += (double)in[c] * taps[c];
      } else if (in[f] > result) {
        result = in[f];
      }
    }
    y[i] = (float)result;
  }
  return KFUZZ_OK;
}

kfuzz_status kfuzz_run(kfuzz_call *call) {
  const kfuzz_shape *shape = kfuzz_shape_of(call, "y");
  const kfuzz_dtype dtype = shape->dtype;
  const float *x = (const float *)kfuzz_input(call, "x");
  float *y = (float *)kfuzz_scratch(call, shape->bytes);
  kfuzz_status status;
  if (dtype != KFUZZ_FLOAT32) return kfuzz_because(call, KFUZZ_UNSUPPORTED, "only float32");
  if (kfuzz_is(call, "kernel", "my.scale"))
    status = scale(call, x, y);
  else if (!kfuzz_is(call, "dtype", "float32"))
    status = KFUZZ_ERROR;
  else if (kfuzz_is(call, "kernel", "nn.conv2d"))
    status = slide(call, x, (const float *)kfuzz_input(call, "weight"),
                   (const float *)kfuzz_input(call, "bias"), y);
  else
    status = slide(call, x, NULL, NULL, y);
  memcpy(kfuzz_output(call, "y"), y, shape->bytes);
  return status;
}
