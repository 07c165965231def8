/* Allocates device memory, both for tensors and for the driver, and checks each DMA against it. */
#include "kfuzz.h"

#ifdef KFUZZ_DEVICE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kfuzz_cv18xx_internal.h"

uint64_t bm_cmodel_read_base_reg(void *model, uint32_t index);
void *bmmem_device_prealloc_raw(void *runtime, void *within, uint64_t address, size_t bytes);

/* A board's memory starts here too, so an address that is kept in an int goes wrong as it would. */
#define FIRST_ADDRESS 0x80000000ull
#define ADDRESS_MASK ((1ull << 40) - 1)
/* Buffers lie far apart, so that a stray DMA does not land in another one. The gap is no round
 * number, since a wrong offset often is. A driver with very many buffers gets narrow gaps. */
#define WIDE_GAP (4099 * 4096ull)
#define NARROW_GAP 4096ull
#define MAX_WIDE_GAPS 32
#define NEAR (WIDE_GAP / 2) /* a DMA that starts further from a buffer was not meant for it */

typedef struct region {
  uint64_t start, bytes; /* guards included */
  kfuzz_buffer *buffer;  /* a tensor, or else `own` */
  kfuzz_buffer own;
  void *handle; /* its CVI_RT_MEM, if it has one yet */
  int is_freed;
  struct region *next;
} region;

static region *regions; /* in order of address */

static uint64_t first_byte(const region *r) { return r->buffer->data - kfuzz_cv18xx.memory; }
static uint64_t end_of(const region *r) { return first_byte(r) + r->buffer->spec.shape.bytes; }
static int is_drivers(const region *r) { return r->buffer == &r->own; }

/* ---- Allocation ---- */

static region *reserve_with_gap(uint64_t bytes, uint64_t gap) {
  uint64_t start = FIRST_ADDRESS + gap;
  region **link = &regions, *fresh;
  for (; *link && (*link)->start < start + bytes + gap; link = &(*link)->next)
    start = ((*link)->start + (*link)->bytes + gap + 4095) / 4096 * 4096;
  if (start + bytes + gap > kfuzz_cv18xx.device_bytes) return NULL;
  if (!(fresh = (region *)calloc(1, sizeof *fresh))) return NULL;
  fresh->start = start;
  fresh->bytes = bytes;
  fresh->next = *link;
  return *link = fresh;
}

static region *reserve(uint64_t bytes) {
  region *fresh = NULL;
  int count = 0;
  if (bytes > kfuzz_cv18xx.device_bytes) return NULL;
  for (const region *r = regions; r && count < MAX_WIDE_GAPS; r = r->next) count++;
  if (count < MAX_WIDE_GAPS) fresh = reserve_with_gap(bytes, WIDE_GAP);
  return fresh ? fresh : reserve_with_gap(bytes, NARROW_GAP);
}

static void free_handle(void *runtime, void *handle) {
  ((void (*)(void *, void *))kfuzz_vendors("CVI_RT_MemFree"))(runtime, handle);
}

static void release(region **link) {
  region *r = *link;
  KFUZZ_ALLOW(kfuzz_cv18xx.memory + r->start, r->bytes);
  if (r->handle) free_handle(kfuzz_cv18xx.runtime, r->handle);
  *link = r->next;
  free(r);
}

void *kfuzz_device_allocate(kfuzz_buffer *buffer, size_t bytes) {
  region *r = reserve(bytes);
  if (!r) return NULL;
  r->buffer = buffer;
  return kfuzz_cv18xx.memory + r->start;
}

void kfuzz_device_free(void *block) {
  region **link = &regions;
  while (kfuzz_cv18xx.memory + (*link)->start != block) link = &(*link)->next;
  release(link);
}

static void *handle_of(region *r) {
  if (!r->handle)
    r->handle = bmmem_device_prealloc_raw(kfuzz_cv18xx.runtime, NULL, first_byte(r),
                                          r->buffer->spec.shape.bytes);
  return r->handle;
}

void *kfuzz_handle_of(const void *data) {
  for (region *r = regions; r; r = r->next)
    if (r->buffer->data == data) return handle_of(r);
  return NULL;
}

/* The buffer lasts until the driver frees it, which may be in a later call. */
REPLACEMENT void *CVI_RT_MemAlloc(void *runtime, uint64_t bytes) {
  region *r = bytes <= kfuzz_cv18xx.device_bytes ? reserve(bytes + 2 * NARROW_GAP) : NULL;
  (void)runtime;
  if (!r) return NULL;
  r->buffer = &r->own;
  r->own.spec.name = "the driver's own buffer";
  r->own.spec.role = KFUZZ_SCRATCH;
  r->own.spec.shape.bytes = bytes;
  r->own.data = kfuzz_cv18xx.memory + r->start + NARROW_GAP;
  KFUZZ_FORBID(kfuzz_cv18xx.memory + r->start, r->bytes);
  KFUZZ_ALLOW(r->own.data, bytes);
  memset(r->own.data, kfuzz_cv18xx.filler, bytes);
  return handle_of(r);
}

/* A freed buffer keeps its addresses until the call ends, so that a later use of it is seen. */
REPLACEMENT void CVI_RT_MemFree(void *runtime, void *handle) {
  for (region *r = regions; r && handle; r = r->next) {
    if (r->handle != handle) continue;
    r->handle = NULL;
    if ((r->is_freed = is_drivers(r))) KFUZZ_FORBID(kfuzz_cv18xx.memory + r->start, r->bytes);
  }
  free_handle(runtime, handle);
}

/* The same two in the older interface, which the runtime library also uses itself. */
REPLACEMENT void *bmmem_device_alloc_raw(void *runtime, size_t bytes) {
  return CVI_RT_MemAlloc(runtime, bytes);
}

REPLACEMENT void bmmem_device_free(void *runtime, void *handle) { CVI_RT_MemFree(runtime, handle); }

void kfuzz_forget_freed(void) {
  for (region **link = &regions; *link;)
    if ((*link)->is_freed) release(link);
    else link = &(*link)->next;
}

/* ---- Findings ---- */

static uint64_t distance(const region *r, uint64_t address) {
  if (address < first_byte(r)) return first_byte(r) - address;
  return address < end_of(r) ? 0 : address - end_of(r) + 1;
}

static const region *meant_by(uint64_t address) {
  const region *best = NULL;
  for (const region *r = regions; r; r = r->next)
    if (r->buffer->spec.role != KFUZZ_ABSENT && distance(r, address) < NEAR &&
        (!best || distance(r, address) < distance(best, address)))
      best = r;
  return best;
}

static void report_stray(const kfuzz_origin *by, int is_write, const region *r, uint64_t address,
                         const char *consequence) {
  const char *verb = is_write ? "wrote" : "read", *name = r ? r->buffer->spec.name : "device memory";
  char site[96];
  long long byte;
  snprintf(site, sizeof site, "%s %s", verb, name);
  if (!r)
    kfuzz_fail("overrun", site, by, NULL, "%s{1} %s device address 0x%llx, which is in no buffer",
               by->operation, verb, (unsigned long long)address);
  if (r->is_freed)
    kfuzz_fail("overrun", site, by, NULL, "%s{1} %s %s after CVI_RT_MemFree%s", by->operation, verb,
               name, kfuzz_current ? ". A command runs only once it is submitted" : "");
  byte = (long long)(address - first_byte(r));
  kfuzz_fail("overrun", site, by, NULL, "%s{1} %s %s of %s, at byte %lld of %zu%s", by->operation,
             verb, byte < 0 ? "before the start" : "past the end", name, byte,
             r->buffer->spec.shape.bytes, consequence);
}

void kfuzz_device_bad_access(const void *pointer, int is_write) {
  uint64_t address = (uintptr_t)pointer - (uintptr_t)kfuzz_cv18xx.memory;
  const region *r = meant_by(address);
  static kfuzz_origin host = {"the host", 0, {0}};
  if (!r || !(kfuzz_current || is_drivers(r))) return;
  host.depth = kfuzz_stack(host.stack);
  report_stray(kfuzz_current ? kfuzz_current : &host, is_write, r, address, "");
}

/* ---- DMA ---- */

static int is_read_only(const region *r) {
  kfuzz_call *call = kfuzz_cv18xx.call;
  if (r->buffer->spec.role != KFUZZ_INPUT) return 0;
  for (const kfuzz_buffer *output = call->buffers; output; output = output->next)
    if (output->spec.role == KFUZZ_OUTPUT && kfuzz_output(call, output->spec.name) == r->buffer->data)
      return 0; /* it is updated in place */
  return 1;
}

static int has_run;

/* A load a little outside its buffer does no harm on the chip unless the bytes are used, and some
 * of the vendor's own code relies on that. So it gets poison, and is only a suspect. */
static void stray(const kfuzz_access *access, uint64_t start, uint64_t bytes) {
  const region *r = meant_by(access->address);
  unsigned char poison = kfuzz_cv18xx.filler;
  if (access->is_write || !r || r->is_freed || distance(r, start + bytes - 1) >= NEAR ||
      start + bytes > kfuzz_cv18xx.device_bytes)
    report_stray(kfuzz_current, access->is_write, r, start, "");
  switch (has_run ? KFUZZ_LEAVE : kfuzz_suspect(r)) {
    case KFUZZ_LEAVE: break;
    case KFUZZ_FLIP: poison = OTHER_POISON(poison); break;
    case KFUZZ_REPORT: report_stray(kfuzz_current, 0, r, start, ", and the result depends on that");
  }
  KFUZZ_ALLOW(kfuzz_cv18xx.memory + start, bytes);
  memset(kfuzz_cv18xx.memory + start, poison, bytes);
}

static void check_run(const kfuzz_access *access, uint32_t lane, uint64_t start, uint64_t bytes) {
  uint64_t end = start + bytes;
  (void)lane;
  for (const region *r = regions; r && start < end && first_byte(r) < end; r = r->next) {
    if (r->is_freed || end_of(r) <= start || first_byte(r) == end_of(r)) continue;
    if (start < first_byte(r)) stray(access, start, first_byte(r) - start), start = first_byte(r);
    if (access->is_write && is_read_only(r))
      kfuzz_fail("modified-input", r->buffer->spec.name, kfuzz_current, NULL,
                 "%s{1} wrote to the input %s, at byte %llu of %zu", kfuzz_current->operation,
                 r->buffer->spec.name, (unsigned long long)(start - first_byte(r)),
                 r->buffer->spec.shape.bytes);
    start = end_of(r);
  }
  if (start < end) stray(access, start, end - start);
}

static void check_accesses(const kfuzz_command *command) {
  for (int i = 0; i < command->count; i++) {
    kfuzz_access access = command->accesses[i];
    if (access.is_local) continue;
    access.address += bm_cmodel_read_base_reg(kfuzz_cv18xx.model, access.base_register);
    access.address = (access.address - kfuzz_cv18xx.address_bias) & ADDRESS_MASK;
    kfuzz_each_run(&access, check_run);
  }
}

void kfuzz_check_global(const kfuzz_command *command) {
  has_run = 0;
  check_accesses(command);
}

void kfuzz_restore_global(const kfuzz_command *command) {
  has_run = 1;
  if (kfuzz_is_probing()) check_accesses(command);
}
#endif
