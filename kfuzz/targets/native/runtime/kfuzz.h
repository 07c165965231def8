/* All that an adapter needs: write kfuzz_run(), and read the case through these functions.
 * `kfuzz list KERNEL` gives the names. C99 or C++, with no dependency. */
#ifndef KFUZZ_H
#define KFUZZ_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KFUZZ_VERSION 1
#define KFUZZ_MAX_RANK 8

typedef enum {
  KFUZZ_OK,
  KFUZZ_UNSUPPORTED, /* counted separately from passes */
  KFUZZ_ERROR        /* a finding, on a case that the target claims to support */
} kfuzz_status;

typedef enum {
  KFUZZ_INT8, KFUZZ_INT16, KFUZZ_INT32, KFUZZ_INT64,
  KFUZZ_UINT8, KFUZZ_UINT16, KFUZZ_UINT32, KFUZZ_UINT64,
  KFUZZ_FLOAT16, KFUZZ_FLOAT32, KFUZZ_FLOAT64, KFUZZ_BFLOAT16,
  KFUZZ_FLOAT8_E4M3FN, KFUZZ_FLOAT8_E5M2, KFUZZ_FLOAT8_E8M0FNU
} kfuzz_dtype;

/* A tensor of sub-byte elements is packed, and its shape is that of the packed bytes. */
typedef struct {
  kfuzz_dtype dtype;
  int32_t rank;
  int32_t dims[KFUZZ_MAX_RANK]; /* in the target's layout, outermost first */
  size_t bytes;
} kfuzz_shape;

typedef struct kfuzz_call kfuzz_call;

/* You write this one. */
kfuzz_status kfuzz_run(kfuzz_call *call);

/* A parameter or a size, such as "stride_h", "channels" or "out_w". A flag is 0 or 1. */
int32_t kfuzz_int(kfuzz_call *call, const char *name);
/* The same, for a size such as "outputs" that passes 2^31 under --huge. */
int64_t kfuzz_int64(kfuzz_call *call, const char *name);
double kfuzz_float(kfuzz_call *call, const char *name);
/* An item of a parameter that is a list: kfuzz_item(call, "perm", 2) is the value of "perm2". */
int32_t kfuzz_item(kfuzz_call *call, const char *name, int32_t index);
/* Tests a string: kfuzz_is(call, "dtype", "int8"), or kfuzz_is(call, "kernel", "nn.conv2d"). */
int kfuzz_is(kfuzz_call *call, const char *name, const char *word);

/* For an optional input that is absent, the data and the shape are NULL. */
const void *kfuzz_input(kfuzz_call *call, const char *name);
void *kfuzz_output(kfuzz_call *call, const char *name);
const kfuzz_shape *kfuzz_shape_of(kfuzz_call *call, const char *name);
/* The stride of an axis, in elements. Only a target with `views` needs this. */
int32_t kfuzz_stride(kfuzz_call *call, const char *name, int32_t axis);

/* Allocates exactly this many poisoned bytes, valid until kfuzz_run() returns. Call it as often
 * as you need, with the library's own size query: an oversized buffer hides real bugs. */
void *kfuzz_scratch(kfuzz_call *call, size_t bytes);

/* Attaches a reason to a status: return kfuzz_because(call, KFUZZ_UNSUPPORTED, "no dilation"); */
kfuzz_status kfuzz_because(kfuzz_call *call, kfuzz_status status, const char *reason);

#ifdef __cplusplus
}
#endif
#endif
