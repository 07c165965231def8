/* my.add, with a fault for each amount from a length of 5. MENDED in the environment mends them. */
#include <stdlib.h>

#include "kfuzz.h"

kfuzz_status kfuzz_run(kfuzz_call *call) {
  const int8_t *x = kfuzz_input(call, "x");
  int8_t *y = kfuzz_output(call, "y");
  int length = kfuzz_int(call, "length"), amount = kfuzz_int(call, "amount");
  int count = kfuzz_int(call, "rows") * length;
  int fault = length > 4 && !getenv("MENDED") ? amount : 0;
  volatile int large = 2147483647;

  if (fault == 5) count--;
  for (int i = 0; i < count; i++) y[i] = (int8_t)(x[i] + amount);
  if (fault == 1) return kfuzz_because(call, KFUZZ_ERROR, "too long");
  if (fault == 2) abort();
  if (fault == 3) large += length;
  if (fault == 4) y[count] = 0;
  if (fault == 6) y[0] += *(int8_t *)kfuzz_scratch(call, 1);
  if (fault == 7) y[0] += (uintptr_t)x % 4;
  if (fault == 8) *(int8_t *)x ^= 1;
  while (fault == 9) large = 0;
  return KFUZZ_OK;
}
