/* A 1x1 max pool of int8 images, with the fault that -DFAULT= names. */
#include <string.h>

#include "kfuzz.h"

enum { READS_TOO_FAR, WRITES_TOO_FAR, TWO_UNRELATED };

static volatile int8_t sink;

/* The offset grows with the channels, from within the guard of x to far beyond it. */
__attribute__((noinline)) static void prefetch(const int8_t *x, int count, int channels) {
  if (channels > 2) sink = x[count + (channels > 16 ? 5000 : 0)];
}

__attribute__((noinline)) static void store(volatile int8_t *y, int count) {
  for (int i = 0; i < count; i++) y[i] = y[i];
}

kfuzz_status kfuzz_run(kfuzz_call *call) {
  const int8_t *x = kfuzz_input(call, "x");
  int8_t *y = kfuzz_output(call, "y");
  int count = (int)kfuzz_shape_of(call, "x")->bytes, channels = kfuzz_int(call, "channels");
  int batch = kfuzz_int(call, "batch"), width = kfuzz_int(call, "width");
  memcpy(y, x, (size_t)count);
  if (FAULT != WRITES_TOO_FAR) prefetch(x, count, channels);
  if (FAULT == WRITES_TOO_FAR) store(y, count + (batch > 1 || width > 5));
  if (FAULT == TWO_UNRELATED) store(y, count + (batch > 1));
  return KFUZZ_OK;
}
