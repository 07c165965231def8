/* 2 cases of nn.conv2d for depthwise, from kfuzz export with seed 0.
 * Compile the .c files here with an adapter, which defines kfuzz_run() of kfuzz.h.
 *
 * Peak RAM: 4370 bytes, all static, plus KFUZZ_SUITE_SCRATCH and the stack. */
#ifndef KFUZZ_SUITE_H
#define KFUZZ_SUITE_H

#include "kfuzz_core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The least that is left for kfuzz_scratch(). Each request takes 320 bytes more than it asks. */
#ifndef KFUZZ_SUITE_SCRATCH
#define KFUZZ_SUITE_SCRATCH 65536
#endif

#define KFUZZ_SUITE_COUNT 2
#define KFUZZ_SUITE_RECORD 128
#define KFUZZ_SUITE_TEXT 758
#define KFUZZ_SUITE_ARENA \
  (796 + 11 * (2 * KFUZZ_GUARD + KFUZZ_SUITE_RECORD) + KFUZZ_SUITE_SCRATCH)
#define KFUZZ_SUITE_RAM (KFUZZ_SUITE_ARENA + KFUZZ_SUITE_TEXT)

typedef enum {
  KFUZZ_PASSED,
  KFUZZ_FAILED,
  KFUZZ_SKIPPED /* the adapter answered KFUZZ_UNSUPPORTED */
} kfuzz_verdict;

/* Gets all text, in pieces. While it is NULL nothing is printed. */
extern void (*kfuzz_suite_print)(const char *text);
/* If set, each case prints its outputs for `kfuzz check`, as a line of JSON, and nothing else. */
extern int kfuzz_suite_dump; /* -DKFUZZ_SUITE_DUMP sets it from the start */

/* Runs every case. Returns 0 if none failed, 1 if one did, and 2 if all were skipped. */
int kfuzz_suite_run(void);

/* Gives X the function of each case. */
#define KFUZZ_SUITE_CASES(X) \
 X(kfuzz_case_000) X(kfuzz_case_001)

kfuzz_verdict kfuzz_case_000(void); /* covers 0 < pad_top != pad_bottom > 0 and stride_h == 1; sum_past_16_bits; kernel_h > 3; and 52 more */
kfuzz_verdict kfuzz_case_001(void); /* covers channels % 8 == 4 and pad_top + pad_bottom + pad_left + pad_right > 0; channels % 8 == 4 and (pad_top != pad_bottom or pad_left != pad_right); channels == 4; and 38 more */

#ifdef __cplusplus
}
#endif
#endif
