/* A fully connected layer and convolutions along one or three axes, in the formats that differ in
 * memory. It knows only docs/reference/formats.md. With -DHIGH_FIRST it expects the other order of bits. */
#include <math.h>

#include "kfuzz.h"

#define GET(name) const int name = kfuzz_int(call, #name)
#define IS(name, word) kfuzz_is(call, #name, #word)
#define FOR(i, n) for (int i = 0; i < (n); i++)

/* Element `index` of a stream of `bits` each. */
static int code_at(const void *data, int index, int bits) {
  const uint8_t *bytes = (const uint8_t *)data;
  int code = 0;
  FOR(bit, bits) {
    int place = index * bits + bit;
#ifdef HIGH_FIRST
    code = code << 1 | (bytes[place / 8] >> (7 - place % 8) & 1);
#else
    code |= (bytes[place / 8] >> place % 8 & 1) << bit;
#endif
  }
  return code;
}

static double decoded(int code, int exponent_bits, int fraction_bits) {
  int top = (1 << exponent_bits) - 1, exponent = code >> fraction_bits & top;
  int fraction = code % (1 << fraction_bits), least = 1 - top / 2 - fraction_bits;
  double size = ldexp(fraction + (exponent ? 1 << fraction_bits : 0), least + exponent - !!exponent);
  if (exponent_bits == 5 && exponent == top) size = fraction ? NAN : INFINITY;
  if (exponent_bits == 4 && (code & 0x7F) == 0x7F) size = NAN;
  return code >> (exponent_bits + fraction_bits) ? -size : size;
}

/* An absent tensor reads as `otherwise`. */
static double load(kfuzz_call *call, const char *name, int i, double otherwise) {
  const void *data = kfuzz_input(call, name);
  if (!data) return otherwise;
  switch (kfuzz_shape_of(call, name)->dtype) {
    case KFUZZ_INT8: return ((const int8_t *)data)[i];
    case KFUZZ_UINT8: return ((const uint8_t *)data)[i];
    case KFUZZ_INT16: return ((const int16_t *)data)[i];
    case KFUZZ_INT32: return ((const int32_t *)data)[i];
    case KFUZZ_INT64: return (double)((const int64_t *)data)[i];
    case KFUZZ_FLOAT16: return decoded(((const uint16_t *)data)[i], 5, 10);
    case KFUZZ_FLOAT8_E4M3FN: return decoded(((const uint8_t *)data)[i], 4, 3);
    case KFUZZ_FLOAT8_E5M2: return decoded(((const uint8_t *)data)[i], 5, 2);
    case KFUZZ_FLOAT8_E8M0FNU: return ldexp(1, ((const uint8_t *)data)[i] - 127);
    default: return ((const float *)data)[i];
  }
}

static double weight_at(kfuzz_call *call, int i) {
  const void *data = kfuzz_input(call, "weight");
  if (IS(weight_dtype, int4)) return (code_at(data, i, 4) ^ 8) - 8;
  if (IS(weight_dtype, uint4)) return code_at(data, i, 4);
  if (IS(weight_dtype, float4_e2m1fn)) return decoded(code_at(data, i, 4), 2, 1);
  if (IS(weight_dtype, float6_e2m3fn)) return decoded(code_at(data, i, 6), 2, 3);
  if (IS(weight_dtype, float6_e3m2fn)) return decoded(code_at(data, i, 6), 3, 2);
  return load(call, "weight", i, 0) - kfuzz_int(call, "weight_zero_point");
}

/* It overflows, to NaN where there is no infinity. */
static uint8_t fp8(double value, int fraction_bits) {
  int least = fraction_bits == 3 ? -6 : -14, limit = fraction_bits == 3 ? 0x7F : 0x7C;
  if (!isfinite(value)) return isnan(value) ? 0x7F : (value < 0) << 7 | limit;
  int exponent = value != 0 && ilogb(value) > least ? ilogb(value) : least;
  int code = ((exponent - least) << fraction_bits) + (int)rint(ldexp(fabs(value), fraction_bits - exponent));
  return (value < 0) << 7 | (code < limit ? code : limit);
}

static void store(kfuzz_call *call, int index, int filter, double sum) {
  void *y = kfuzz_output(call, "y");
  sum += load(call, "bias", filter, 0);
  if (kfuzz_input(call, "right_shift")) {
    sum = floor(ldexp(sum, -(int)load(call, "right_shift", filter, 0)) + 0.5);
    sum += kfuzz_int(call, "output_zero_point");
    sum = fmin(fmax(sum, kfuzz_int(call, "act_min")), kfuzz_int(call, "act_max"));
  }
  if (IS(y_dtype, int8)) ((int8_t *)y)[index] = (int8_t)sum;
  else if (IS(y_dtype, uint8)) ((uint8_t *)y)[index] = (uint8_t)sum;
  else if (IS(y_dtype, int16)) ((int16_t *)y)[index] = (int16_t)sum;
  else if (IS(y_dtype, float32)) ((float *)y)[index] = (float)sum;
  else ((uint8_t *)y)[index] = fp8(sum, IS(y_dtype, float8_e4m3fn) ? 3 : 2);
}

static void fully_connected(kfuzz_call *call) {
  GET(batch); GET(channels); GET(filters); GET(blocks); GET(block_size); GET(input_zero_point);
  const void *zeros = kfuzz_input(call, "block_zero_point");
  const double step = IS(weight_dtype, int8) && IS(block_scales, float8_e8m0fnu) ? 1. / 64 : 1;
  FOR(row, batch) FOR(o, filters) {
    double sum = 0;
    FOR(c, channels) {
      int block = o * blocks + c / block_size;
      double x = load(call, "x", row * channels + c, 0) - input_zero_point;
      double weight = weight_at(call, o * channels + c) - (zeros ? code_at(zeros, block, 4) : 0);
      x *= load(call, "input_block_scale", row * blocks + c / block_size, 1);
      sum += x * weight * load(call, "block_scale", block, 1) * step;
    }
    store(call, row * filters + o, o, sum);
  }
}

/* Channels last, in one group, with a window of one element that moves one at a time. */
static void pointwise(kfuzz_call *call) {
  GET(channels); GET(filters); GET(outputs); GET(input_zero_point);
  FOR(pixel, outputs / filters) FOR(o, filters) {
    double sum = 0;
    FOR(c, channels)
      sum += (load(call, "x", pixel * channels + c, 0) - input_zero_point) * weight_at(call, o * channels + c);
    store(call, pixel * filters + o, o, sum);
  }
}

kfuzz_status kfuzz_run(kfuzz_call *call) {
  if (IS(kernel, nn.fully_connected)) fully_connected(call);
  else pointwise(call);
  return KFUZZ_OK;
}
