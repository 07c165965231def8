/* One guarded call of the adapter. The runner and exported suites share this; adapters do not
 * include it. The order is kfuzz_begin, kfuzz_add for each tensor, kfuzz_invoke, kfuzz_end.
 *
 * Memory comes from the caller's arena. With KFUZZ_MALLOC each buffer has a heap block instead,
 * and with KFUZZ_ASAN as well, AddressSanitizer is told to watch the guards. With
 * KFUZZ_DEVICE as well, the blocks are in the memory of a simulated device. */
#ifndef KFUZZ_CORE_H
#define KFUZZ_CORE_H

#include "kfuzz.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef KFUZZ_GUARD
#define KFUZZ_GUARD 64 /* bytes on each side of a buffer */
#endif
#ifndef KFUZZ_STACK_POISON
#define KFUZZ_STACK_POISON 1024 /* bytes of stack that are poisoned before a call */
#endif
#define KFUZZ_ROOMY 64 /* the alignment of every buffer, unless the call is `tight` */

/* Each case runs twice, with one poison in its outputs and the other in all other memory, so
 * that a copy of scratch is not mistaken for an unwritten output. No real result equals both.
 * Bytes of 0xFF make a float NaN. */
#define KFUZZ_FIRST_POISON 0x5A
#define KFUZZ_SECOND_POISON 0xFF

#ifdef KFUZZ_ASAN
void __asan_poison_memory_region(void const volatile *start, size_t bytes);
void __asan_unpoison_memory_region(void const volatile *start, size_t bytes);
#define KFUZZ_FORBID __asan_poison_memory_region
#define KFUZZ_ALLOW __asan_unpoison_memory_region
#else
#define KFUZZ_FORBID(start, bytes) ((void)0)
#define KFUZZ_ALLOW(start, bytes) ((void)0)
#endif

/* How a call ended, beyond the values of kfuzz_status. */
enum {
  KFUZZ_OVERRUN = 3,
  KFUZZ_MODIFIED_INPUT,
  KFUZZ_UNKNOWN_NAME, /* the adapter's mistake, not the kernel's */
  KFUZZ_NO_ROOM
};

typedef enum { KFUZZ_INPUT, KFUZZ_OUTPUT, KFUZZ_ABSENT, KFUZZ_SCRATCH } kfuzz_role;

typedef struct {
  const char *name;
  kfuzz_role role;
  size_t align;    /* the minimum that the kernel must handle; a power of two */
  size_t overread; /* bytes past the end that it may read, but not write */
  kfuzz_shape shape;
} kfuzz_spec;

typedef struct kfuzz_buffer {
  kfuzz_spec spec;
  unsigned char *data;
  void *block;
  uint32_t checksum;
  struct kfuzz_buffer *next;
} kfuzz_buffer;

struct kfuzz_call {
  /* The caller sets these after kfuzz_begin. */

  /* "kernel=nn.conv2d dtype=int8 stride_h=2 ...". A float is # and its 16 hex digits. */
  const char *values;
  size_t scratch_align, scratch_overread;
  /* Optional. Called immediately on KFUZZ_UNKNOWN_NAME or KFUZZ_NO_ROOM, and need not return. If
   * it does, the adapter continues with a 1 or a NULL. */
  void (*stuck)(kfuzz_call *call);

  /* The result. */
  int outcome;
  const char *subject; /* the buffer or the name that the outcome is about, or "" */
  char message[160];
  kfuzz_buffer *buffers; /* in the order added */
  size_t used;           /* bytes of the arena */

  unsigned char poison, filler;
  int tight;
  unsigned char *low, *high; /* the free part of the arena */
  kfuzz_buffer **last;
};

/* In a `tight` call each buffer has the alignment of its spec, and no more. */
void kfuzz_begin(kfuzz_call *call, void *arena, size_t bytes, unsigned char poison, int tight);
/* Adds a poisoned buffer, into which the caller copies an input. Returns NULL if there is no
 * room. */
kfuzz_buffer *kfuzz_add(kfuzz_call *call, const kfuzz_spec *spec);
/* Calls kfuzz_run, checks the guards and the inputs, and returns the outcome. */
int kfuzz_invoke(kfuzz_call *call);
void kfuzz_end(kfuzz_call *call);

/* If the address is in a guard, makes the outcome KFUZZ_OVERRUN and returns 1. */
int kfuzz_blame(kfuzz_call *call, const void *address, const char *verb);
/* Adler-32, which starts from 1. */
uint32_t kfuzz_checksum(uint32_t sum, const void *data, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
