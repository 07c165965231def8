/* A kernel for my.swap, with one bug: it never stores a row in the last slot. */
#include "kfuzz.h"

kfuzz_status kfuzz_run(kfuzz_call *call) {
  const int32_t count = kfuzz_int(call, "count"), width = kfuzz_int(call, "width");
  const int32_t capacity = kfuzz_int(call, "capacity");
  const int16_t *rows = (const int16_t *)kfuzz_input(call, "rows");
  const int32_t *slots = (const int32_t *)kfuzz_input(call, "slots");
  int16_t *cache = (int16_t *)kfuzz_output(call, "cache"); /* it holds the input's values */
  int16_t *evicted = (int16_t *)kfuzz_output(call, "evicted");
  int32_t *sums = (int32_t *)kfuzz_output(call, "sums");

  for (int32_t i = 0; i < count; i++) {
    sums[i] = 0;
    for (int32_t j = 0; j < width; j++) {
      evicted[i * width + j] = cache[slots[i] * width + j];
      if (slots[i] < capacity - 1) cache[slots[i] * width + j] = rows[i * width + j];
      sums[i] += rows[i * width + j];
    }
  }
  return KFUZZ_OK;
}
