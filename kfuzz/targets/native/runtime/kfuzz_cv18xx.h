/* What an adapter needs besides kfuzz.h to call a cvikernel driver on Sophgo's simulator.
 *
 * Every tensor and scratch buffer lies in device memory, so kfuzz_input(), kfuzz_output() and
 * kfuzz_scratch() give the host's view of the bytes that the TPU reads and writes. */
#ifndef KFUZZ_CV18XX_H
#define KFUZZ_CV18XX_H

#ifndef KFUZZ_CHIP
#error "kfuzz_cv18xx.h is for a target with the key chip, such as chip = \"cv181x\""
#endif

#include "kfuzz.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The cvk_context_t, with no command queued and no local memory allocated. It is also the
 * CVI_RT_KHANDLE. kfuzz submits whatever is still queued when kfuzz_run() returns KFUZZ_OK. */
struct cvikernel_context *kfuzz_context(kfuzz_call *call);
/* The CVI_RT_HANDLE, for CVI_RT_MemAlloc() and CVI_RT_SetBaseReg(). */
void *kfuzz_runtime(kfuzz_call *call);

/* The device address of an input or output, or 0 for an optional input that is absent. */
uint64_t kfuzz_address(kfuzz_call *call, const char *name);
/* The same tensor as a CVI_RT_MEM, or NULL. It is valid until kfuzz_run() returns. */
void *kfuzz_memory(kfuzz_call *call, const char *name);
/* The device address of a byte in a tensor or in a buffer from kfuzz_scratch(). */
uint64_t kfuzz_address_of(kfuzz_call *call, const void *pointer);

#ifdef __cplusplus
}
#endif
#endif
