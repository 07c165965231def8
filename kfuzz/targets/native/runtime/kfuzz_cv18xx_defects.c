/* Recognises the commands that the vendor's own code gets wrong, although they are legal.
 *
 * Only the command can tell. A driver that forgets its dilation gives the same output as a correct
 * one whose dilation the simulator ignores. */
#include "kfuzz.h"

#ifdef KFUZZ_DEVICE
#include <string.h>

#include "kfuzz_cv18xx_internal.h"

enum { BF16 = 11 };
typedef struct { uint32_t address, format, compressed_format, n, c, h, w; } tensor;

typedef struct {
  const tensor *y, *x, *weight, *records;
  int32_t is_constant;
  int16_t constant;
  int32_t is_signed;
  uint8_t insertions[4], dilation_h, dilation_w;
} per_channel_depthwise;

typedef struct { const tensor *y, *x; } pool;

const char *kfuzz_unchecked;

void kfuzz_check_per_channel_depthwise(const void *parameters) {
  const per_channel_depthwise *p = (const per_channel_depthwise *)parameters;
  if (kfuzz_cv18xx.is_cv183x) return;
  if ((p->dilation_h > 1 && p->weight->h > 1) || (p->dilation_w > 1 && p->weight->w > 1))
    kfuzz_unchecked = "this chip's simulator has the defect per-channel-dilation-ignored";
  else if (p->is_constant && !p->is_signed && (p->constant & 0x80))
    kfuzz_unchecked = "this chip's simulator has the defect per-channel-constant-signed";
}

/* This one is in the library, so the driver's result would be wrong on the chip too. */
void kfuzz_check_min_pool(const void *parameters) {
  if (!strcmp(KFUZZ_CHIP, "cv182x") && ((const pool *)parameters)->x->format == BF16)
    kfuzz_fail("broken-rule", "min-pool-bf16-as-bytes", kfuzz_current, NULL,
               "tiu_min_pooling{1} has bf16 data, which the library for cv182x pools as bytes");
}
#endif
