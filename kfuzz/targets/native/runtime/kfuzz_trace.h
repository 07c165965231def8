/* The interface between the runner and kfuzz_trace.c. Adapters do not include this. */
#ifndef KFUZZ_TRACE_H
#define KFUZZ_TRACE_H

#include <stdint.h>

typedef struct {
  uint32_t site;        /* its address in the program */
  uint32_t switch_case; /* counted from 1, or 0 for a plain comparison */
  uint32_t next_block;  /* the block that ran next, or 0 if another comparison came first */
  uint16_t outcomes;
  uint8_t is_constant; /* whether `a` is a compile-time constant */
  uint8_t repeats;     /* the most times in a row that it led to `next_block`: a loop's trips */
  int64_t a, b;
} kfuzz_comparison;

typedef struct {
  const uint32_t *new_edges; /* those that no earlier call of this process took */
  const kfuzz_comparison *comparisons;
  uint32_t edge_count, comparison_count;
} kfuzz_trace;

void kfuzz_trace_begin(int with_comparisons);
kfuzz_trace kfuzz_trace_end(void);

#endif
