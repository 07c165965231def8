/* The three matrix kernels, in every format and with every extra. It knows only the docs.
 * With -DFAULTY, a sum of more than four terms lacks its last, and the last key is never seen. */
#include <math.h>

#include "kfuzz.h"

#define GET(name) const int name = kfuzz_int(call, #name)
#define FOR(i, n) for (int i = 0; i < (n); i++)
#ifdef FAULTY
#define TERMS(n) ((n) > 4 ? (n) - 1 : (n))
#else
#define TERMS(n) (n)
#endif

typedef struct {
  void *data;
  kfuzz_dtype dtype;
} tensor;

static tensor input(kfuzz_call *call, const char *name) {
  void *data = (void *)kfuzz_input(call, name);
  return (tensor){data, data ? kfuzz_shape_of(call, name)->dtype : KFUZZ_INT8};
}

/* Both 16-bit formats are a sign, an exponent, and then this many bits. */
static int fraction_bits(tensor t) { return t.dtype == KFUZZ_FLOAT16 ? 10 : 7; }

/* An absent tensor reads as zeros. */
static double load(tensor t, int i) {
  if (!t.data) return 0;
  if (t.dtype == KFUZZ_FLOAT32) return ((float *)t.data)[i];
  if (t.dtype == KFUZZ_INT32) return ((int32_t *)t.data)[i];
  if (t.dtype == KFUZZ_INT8) return ((int8_t *)t.data)[i];
  if (t.dtype == KFUZZ_UINT8) return ((uint8_t *)t.data)[i];
  int code = ((uint16_t *)t.data)[i], bits = fraction_bits(t), top = 0x7FFF >> bits;
  int exponent = code >> bits & top, fraction = code % (1 << bits);
  double size = exponent == top ? (fraction ? NAN : INFINITY)
                : exponent      ? ldexp(fraction + (1 << bits), exponent - top / 2 - bits)
                                : ldexp(fraction, 1 - top / 2 - bits);
  return code >> 15 ? -size : size;
}

static uint16_t narrowed(double value, int bits) {
  int top = 0x7FFF >> bits, least = 1 - top / 2, infinity = top << bits;
  if (!isfinite(value)) return isnan(value) ? 0x7FFF : (value < 0) << 15 | infinity;
  int exponent = ilogb(value) > least ? ilogb(value) : least;
  int code = ((exponent - least) << bits) + (int)rint(ldexp(fabs(value), bits - exponent));
  return (value < 0) << 15 | (code < infinity ? code : infinity);
}

static void store(tensor t, int i, double value) {
  if (t.dtype == KFUZZ_FLOAT32) ((float *)t.data)[i] = (float)value;
  else if (t.dtype == KFUZZ_INT32) ((int32_t *)t.data)[i] = (int32_t)value;
  else if (t.dtype == KFUZZ_INT8) ((int8_t *)t.data)[i] = (int8_t)value;
  else ((uint16_t *)t.data)[i] = narrowed(value, fraction_bits(t));
}

static int matrix_of(kfuzz_call *call, const char *name, int index) {
  const kfuzz_shape *in = kfuzz_shape_of(call, name), *out = kfuzz_shape_of(call, "y");
  int matrix = 0, step = 1;
  for (int axis = 3; axis <= in->rank; axis++) {
    int length = in->dims[in->rank - axis], whole = out->dims[out->rank - axis];
    if (length > 1) matrix += index % whole * step;
    index /= whole, step *= length;
  }
  return matrix;
}

/* Requantises the int8 ones of `count` sums in rows of `n`, with two roundings. */
static void finish(kfuzz_call *call, tensor y, const double *sums, int count, int n) {
  GET(per_tensor); GET(output_zero_point); GET(act_min); GET(act_max);
  tensor multiplier = input(call, "multiplier"), shifts = input(call, "shift");
  FOR(i, count) {
    double value = sums[i];
    if (y.dtype == KFUZZ_INT8) {
      int column = per_tensor ? 0 : i % n, shift = (int)load(shifts, column);
      int64_t wide = (int64_t)ldexp(value, shift > 0 ? shift : 0) * (int64_t)load(multiplier, column);
      value = round(ldexp((double)((wide + (1 << 30)) >> 31), shift < 0 ? shift : 0));
      value = fmin(fmax(value + output_zero_point, act_min), act_max);
    }
    store(y, i, value);
  }
}

static void matmul(kfuzz_call *call, tensor y) {
  GET(batch); GET(m); GET(k); GET(n);
  GET(transpose_a); GET(transpose_b); GET(a_zero_point); GET(b_zero_point);
  tensor a = input(call, "a"), b = input(call, "b");
  double *sums = kfuzz_scratch(call, m * n * batch * sizeof *sums);
  FOR(index, batch) {
    int left = matrix_of(call, "a", index) * m * k, right = matrix_of(call, "b", index) * k * n;
    FOR(i, m) FOR(j, n) {
      double sum = 0;
      FOR(t, TERMS(k)) {
        sum += (load(a, left + (transpose_a ? t * m + i : i * k + t)) - a_zero_point) *
               (load(b, right + (transpose_b ? j * k + t : t * n + j)) - b_zero_point);
      }
      sums[(index * m + i) * n + j] = sum;
    }
  }
  finish(call, y, sums, batch * m * n, n);
}

static void fully_connected(kfuzz_call *call, tensor y) {
  GET(batch); GET(channels); GET(filters); GET(input_zero_point); GET(weight_zero_point);
  tensor x = input(call, "x"), weight = input(call, "weight"), bias = input(call, "bias");
  double *sums = kfuzz_scratch(call, batch * filters * sizeof *sums);
  FOR(row, batch) FOR(o, filters) {
    double sum = load(bias, o);
    FOR(c, TERMS(channels)) {
      sum += (load(x, row * channels + c) - input_zero_point) *
             (load(weight, o * channels + c) - weight_zero_point);
    }
    sums[row * filters + o] = sum;
  }
  finish(call, y, sums, batch * filters, filters);
}

static void attention(kfuzz_call *call, tensor y) {
  GET(batch); GET(heads); GET(kv_heads); GET(q_length); GET(kv_length); GET(head_size);
  GET(causal); GET(causal_offset); GET(mask_per_batch); GET(mask_per_head);
  const double scale = kfuzz_float(call, "scale");
  tensor q = input(call, "q"), k = input(call, "k"), v = input(call, "v");
  tensor mask = input(call, "mask");
  double *weights = kfuzz_scratch(call, kv_length * sizeof *weights);
  FOR(n, batch) FOR(h, heads) FOR(i, q_length) {
    int row = ((n * heads + h) * q_length + i) * head_size, seen = TERMS(kv_length);
    int keys = (n * kv_heads + h / (heads / kv_heads)) * kv_length * head_size;
    int plane = n * mask_per_batch * (mask_per_head ? heads : 1) + h * mask_per_head;
    double top = -INFINITY, total = 0;
    FOR(j, seen) {
      double score = 0, added = load(mask, (plane * q_length + i) * kv_length + j);
      if (mask.dtype == KFUZZ_UINT8) added = added ? 0 : -INFINITY;
      if (causal && j > i + causal_offset) added = -INFINITY;
      FOR(d, head_size) score += load(q, row + d) * load(k, keys + j * head_size + d);
      weights[j] = added == -INFINITY ? added : scale * score + added;
      top = fmax(top, weights[j]);
    }
    FOR(j, seen) total += weights[j] = weights[j] == -INFINITY ? 0 : exp(weights[j] - top);
    FOR(d, head_size) {
      double sum = 0;
      FOR(j, seen) sum += weights[j] * load(v, keys + j * head_size + d);
      store(y, row + d, total == 0 ? 0 : sum / total);
    }
  }
}

kfuzz_status kfuzz_run(kfuzz_call *call) {
  tensor y = {kfuzz_output(call, "y"), kfuzz_shape_of(call, "y")->dtype};
  if (kfuzz_is(call, "kernel", "nn.matmul")) matmul(call, y);
  else if (kfuzz_is(call, "kernel", "nn.attention")) attention(call, y);
  else fully_connected(call, y);
  return KFUZZ_OK;
}
