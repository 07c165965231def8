/* my.add, with the fault that -DFAULT= names. Most strike from a length of 5. */
#include <stdio.h>
#include <stdlib.h>

#include "kfuzz.h"

enum {
  NONE, CHATTY, WRONG, ERROR, SIGNAL, EXIT, VANISH, HANG, OVERRUN, UNDERRUN, OVERREAD, SMALL_SCRATCH,
  FREED, UNDEFINED, UNWRITTEN, MODIFIED, SCRATCH, HEAP, LOCAL, ALIGNED, STALE, STALE_HANG, TYPO,
  NEGATIVE, DECLINES
};

__attribute__((noinline)) static int unset_local(void) {
  volatile signed char deep[400];
  return deep[0];
}

__attribute__((noinline)) static void strike(kfuzz_call *call, const int8_t *x, int8_t *y, int n) {
  volatile int large = 2147483647;
  volatile int8_t *memory;
  switch (FAULT) {
  case WRONG: y[n - 1] ^= 1; break;
  case SIGNAL: __builtin_trap();
  case EXIT: exit(3);
  case VANISH: _Exit(0);
  case HANG: for (;;) large = 0;
  case OVERRUN: y[n] = 0x5A; break; /* the first poison */
  case UNDERRUN: y[-1] = 0; break;
  case OVERREAD: large = x[n]; break;
  case SMALL_SCRATCH:
    kfuzz_scratch(call, 100);
    ((int8_t *)kfuzz_scratch(call, 4))[4] = 1;
    break;
  case FREED: free((void *)(memory = malloc(8))), large = *memory; break;
  case UNDEFINED: large += n; break;
  case MODIFIED: *(int8_t *)x ^= 1; break;
  case SCRATCH: y[0] += *(int8_t *)kfuzz_scratch(call, 1); break;
  case HEAP: y[0] += *(memory = malloc(8)), free((void *)memory); break;
  case LOCAL: y[0] += unset_local(); break;
  case ALIGNED: y[0] += (uintptr_t)x % 4; break;
  case TYPO: kfuzz_int(call, "lenght"); break;
  case NEGATIVE: *(char *)kfuzz_scratch(call, (size_t)-1) = 0; break;
  }
}

kfuzz_status kfuzz_run(kfuzz_call *call) {
  static volatile int longest;
  const int8_t *x = kfuzz_input(call, "x");
  int8_t *y = kfuzz_output(call, "y");
  int length = kfuzz_shape_of(call, "y")->dims[1], count = kfuzz_int(call, "rows") * length;
  int amount = kfuzz_int(call, "amount"), stale = length == 1 && longest > 4;
  if (FAULT == CHATTY) printf("\xF5kfuzz<\n%d%c and no end of line", count, 0), fflush(stdout);
  if (FAULT == ERROR && length > 4) return kfuzz_because(call, KFUZZ_ERROR, "too long");
  if (FAULT == DECLINES && length > 4) return KFUZZ_UNSUPPORTED;
  for (int i = 0; i < count; i++)
    if (FAULT != UNWRITTEN || i % length < 4) y[i] = (int8_t)(x[i] + amount);
  if (FAULT == STALE && stale) y[0] ^= 1;
  while (FAULT == STALE_HANG && stale && longest) continue;
  if (length > longest) longest = length;
  if (length > 4) strike(call, x, y, count);
  return KFUZZ_OK;
}
