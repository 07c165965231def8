/* How the runner and a simulated device call each other. Only a build with KFUZZ_DEVICE has this,
 * and adapters do not include it. */
#ifndef KFUZZ_DEVICE_H
#define KFUZZ_DEVICE_H

#include "kfuzz_core.h"

#define KFUZZ_FAULT 12 /* an outcome, whose subject is a finding's kind, a space and its site */
#define KFUZZ_MAX_FRAMES 48

/* ---- The device supplies these ---- */

/* Returns a block of device memory for the buffer, or NULL if there is no room. */
void *kfuzz_device_allocate(kfuzz_buffer *buffer, size_t bytes);
void kfuzz_device_free(void *block);

/* A *suspect* is a read of memory that holds only poison. They are numbered from 1 in each call.
 * The suspect with this number reads the other poison, or ends the call if `report` is set. */
void kfuzz_device_probe(unsigned suspect, int report);
/* Resets the device, calls kfuzz_run, and runs the commands that it left queued. */
kfuzz_status kfuzz_device_run(kfuzz_call *call);

/* Called as the process dies. Each reports the death itself if it knows more than the runner. */
void kfuzz_device_crashed(const char *cause);
void kfuzz_device_bad_access(const void *address, int is_write);

/* ---- The runner supplies these ---- */

/* Stores up to KFUZZ_MAX_FRAMES addresses of the stack, and returns how many. */
size_t kfuzz_stack(uintptr_t *addresses);
/* Replies to the current call. The process must then end. */
void kfuzz_failed(int outcome, const char *subject, const char *message,
                  const uintptr_t *addresses, size_t count);

#endif
