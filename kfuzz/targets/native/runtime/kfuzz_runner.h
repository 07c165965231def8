/* The runner answers kfuzz over any stream of bytes. A port gives it that stream and some
 * memory: kfuzz_posix.c is the port for an operating system, and a bare-metal board needs its
 * own. */
#ifndef KFUZZ_RUNNER_H
#define KFUZZ_RUNNER_H

#include "kfuzz.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  /* Each waits until it has moved at least one byte, and returns how many; 0 at the stream's end. */
  size_t (*read)(void *data, size_t bytes);
  size_t (*write)(const void *data, size_t bytes);
  void *arena; /* for a case's tensors and scratch. A case that does not fit is refused. */
  size_t arena_bytes;
  /* Optional. Called with the timeout before the adapter runs, and with 0 afterwards. */
  void (*watch)(uint32_t milliseconds, unsigned char poison);
} kfuzz_port;

/* Serves requests until the stream ends. After an unknown name or a lack of room it serves from
 * within the adapter, whose buffers are freed, so `read` should exit or halt rather than return
 * 0. */
void kfuzz_serve(const kfuzz_port *port);

/* Call these from a fault handler or a watchdog, then halt or reset. The cause is a fixed text,
 * such as "BusFault". The addresses are the stack, innermost first, and may be empty. */
void kfuzz_crashed(const char *cause, const uintptr_t *addresses, size_t count);
void kfuzz_timed_out(const uintptr_t *addresses, size_t count);
/* Call this from a sanitizer or an MPU handler, before kfuzz_crashed, to name the buffer. */
void kfuzz_bad_access(const void *address, int is_write);

#ifdef __cplusplus
}
#endif
#endif
