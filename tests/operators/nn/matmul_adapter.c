/* A float32 matmul. With -DFAULTY, it reads b's first matrix for every batch. */
#include "kfuzz.h"

/* The place of the matrix that an operand gives to the result's matrix number `index`. */
static int matrix_of(const kfuzz_shape *operand, const kfuzz_shape *result, int index) {
  int place = 0, step = 1;
  for (int axis = 3; axis <= operand->rank; axis++) {
    int length = operand->dims[operand->rank - axis], whole = result->dims[result->rank - axis];
    if (length > 1) place += index % whole * step;
    index /= whole, step *= length;
  }
  return place;
}

kfuzz_status kfuzz_run(kfuzz_call *call) {
  int m = kfuzz_int(call, "m"), k = kfuzz_int(call, "k"), n = kfuzz_int(call, "n");
  int turn_a = kfuzz_int(call, "transpose_a"), turn_b = kfuzz_int(call, "transpose_b");
  const kfuzz_shape *result = kfuzz_shape_of(call, "y");
  float *y = (float *)kfuzz_output(call, "y");
  for (int index = 0; index < kfuzz_int(call, "batch"); index++) {
    const float *a = (const float *)kfuzz_input(call, "a");
    const float *b = (const float *)kfuzz_input(call, "b");
    a += matrix_of(kfuzz_shape_of(call, "a"), result, index) * m * k;
#ifndef FAULTY
    b += matrix_of(kfuzz_shape_of(call, "b"), result, index) * k * n;
#endif
    for (int i = 0; i < m; i++)
      for (int j = 0; j < n; j++) {
        float sum = 0;
        for (int t = 0; t < k; t++)
          sum += a[turn_a ? t * m + i : i * k + t] * b[turn_b ? j * k + t : t * n + j];
        *y++ = sum;
      }
  }
  return KFUZZ_OK;
}
