/* The interface between a suite's data and its runner. */
#ifndef KFUZZ_CASES_H
#define KFUZZ_CASES_H

#include "kfuzz_suite.h"

typedef struct {
  const char *name;
  uint8_t role, dtype, rank;
  uint32_t align, overread;
  /* The shape in the case's axis order, then the permutation that gives the kernel's layout. */
  const int32_t *axes;
  /* In the kernel's layout. An output must have the bits of `data`, or lie within its bounds. */
  const void *data, *low, *high;
} kfuzz_tensor;

extern const char kfuzz_suite_names[];
extern const size_t kfuzz_suite_scratch_align, kfuzz_suite_scratch_overread;

/* `values` has a word for each of kfuzz_suite_names. */
kfuzz_verdict kfuzz_suite_case(const char *name, const char *values, const kfuzz_tensor *tensors,
                               int count);

#endif
