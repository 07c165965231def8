/* Starts Sophgo's simulator, runs the adapter on it, and checks each command just before it runs. */
#define _GNU_SOURCE
#include "kfuzz.h"

#ifdef KFUZZ_DEVICE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kfuzz_cv18xx.h"
#include "kfuzz_cv18xx_internal.h"
#include "kfuzz_runner.h"

int CVI_RT_Init(void **runtime);

#define MAX_SUSPECTS 255

kfuzz_chip kfuzz_cv18xx;
static struct cvikernel_context *context;

kfuzz_function kfuzz_vendors(const char *symbol) {
  union { void *object; kfuzz_function function; } found;
  if ((found.object = dlsym(RTLD_NEXT, symbol))) return found.function;
  fprintf(stderr, "Sophgo's simulator lacks %s. Run `kfuzz setup sophgo` to repair it.\n", symbol);
  exit(1);
}

/* ---- Findings ---- */

void kfuzz_fail(const char *kind, const char *site, const kfuzz_origin *first,
                const kfuzz_origin *second, const char *format, ...) {
  static uintptr_t stacks[2 * KFUZZ_MAX_FRAMES + 1];
  char subject[128], message[400];
  size_t count = 0;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  snprintf(subject, sizeof subject, "%s %s", kind, site);
  if (!kfuzz_cv18xx.call) fprintf(stderr, "%s\n", message); /* there is no call to answer */
  if (!first) count = kfuzz_stack(stacks);
  for (size_t i = 0; first && i < first->depth; i++) stacks[count++] = first->stack[i];
  if (second) stacks[count++] = 0;
  for (size_t i = 0; second && i < second->depth; i++) stacks[count++] = second->stack[i];
  kfuzz_failed(KFUZZ_FAULT, subject, message, stacks, count);
  abort();
}

/* A command aborts when it is submitted, but the mistake is in the line that queued it. */
void kfuzz_device_crashed(const char *cause) {
  const kfuzz_origin *origin = kfuzz_current;
  char message[160];
  if (!origin || !origin->depth) return;
  snprintf(message, sizeof message, "%s during %s", cause, origin->operation);
  kfuzz_crashed(message, origin->stack, origin->depth);
}

/* ---- Suspects ---- */

static struct { const kfuzz_origin *origin; const void *place; } suspects[MAX_SUSPECTS];
static unsigned suspect_count, probed;
static kfuzz_treatment treatment;

void kfuzz_device_probe(unsigned suspect, int report) {
  suspect_count = 0;
  probed = suspect <= MAX_SUSPECTS ? suspect : 0;
  treatment = report ? KFUZZ_REPORT : KFUZZ_FLIP;
}

int kfuzz_is_probing(void) { return probed > 0; }

kfuzz_treatment kfuzz_suspect(const void *place) {
  unsigned i = 0;
  while (i < suspect_count && (suspects[i].origin != kfuzz_current || suspects[i].place != place)) i++;
  if (i == suspect_count && i < probed) {
    suspects[i].origin = kfuzz_current;
    suspects[suspect_count++].place = place;
  }
  return i + 1 == probed ? treatment : KFUZZ_LEAVE;
}

/* ---- The simulator ---- */

typedef struct {
  uint32_t version, unused[2], lanes, unused_too[10];
  uint64_t address_bias, device_bytes, features;
} chip_info;

typedef struct {
  uint64_t unused[10], device_bytes;
  void *local_memory, *device_memory;
} model_state;

static void fail_to_start(void) {
  fputs("Sophgo's simulator did not start. It needs 4 GiB of address space.\n", stderr);
  exit(1);
}

/* The simulator would take its 4 GiB from the heap, which costs AddressSanitizer 512 MB and a
 * third of a second at every start. So it allocates one byte, and gets a mapping in its place. */
REPLACEMENT void bm_cmodel_init(model_state **model, const chip_info *info) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *memory = mmap(NULL, info->device_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  chip_info small = *info;
  if (memory == MAP_FAILED) fail_to_start();
  small.device_bytes = 1;
  ((void (*)(model_state **, const chip_info *))kfuzz_vendors("bm_cmodel_init"))(model, &small);
  free((*model)->device_memory);
  (*model)->device_memory = kfuzz_cv18xx.memory = (unsigned char *)memory;
  (*model)->device_bytes = info->device_bytes;
  kfuzz_cv18xx.model = *model;
  kfuzz_cv18xx.lanes = info->lanes;
  kfuzz_cv18xx.address_bias = info->address_bias;
  kfuzz_cv18xx.device_bytes = info->device_bytes;
}

/* Every way of submitting commands ends here. */
REPLACEMENT void bm_cmodel_run_gmem_cmdbuf(void *model, uint64_t tiu, uint64_t tiu_bytes,
                                           uint64_t tdma, uint64_t tdma_bytes) {
  typedef void (*submit)(void *, uint64_t, uint64_t, uint64_t, uint64_t);
  kfuzz_begin_submit();
  ((submit)kfuzz_vendors("bm_cmodel_run_gmem_cmdbuf"))(model, tiu, tiu_bytes, tdma, tdma_bytes);
}

static void execute(kfuzz_engine engine, kfuzz_function original, void *chip, void *descriptor) {
  kfuzz_command command;
  kfuzz_decode(engine, descriptor, &command);
  kfuzz_current = kfuzz_origin_of(command.tag);
  kfuzz_check_local(&command);
  kfuzz_check_global(&command);
  ((void (*)(void *, void *))original)(chip, descriptor);
  kfuzz_restore_global(&command);
  kfuzz_current = NULL;
}

/* The simulator has a C++ function for each engine of each chip, which runs one command. */
#define WATCH(name, engine, symbol)                                    \
  REPLACEMENT void name(void *chip, void *descriptor) __asm__(symbol); \
  void name(void *chip, void *descriptor) {                            \
    static kfuzz_function original;                                    \
    if (!original) original = kfuzz_vendors(symbol);                   \
    execute(engine, original, chip, descriptor);                       \
  }
WATCH(kfuzz_tiu_cv183x, KFUZZ_TIU, "_Z17call_tiu_functionP6chip_tPv")
WATCH(kfuzz_tdma_cv183x, KFUZZ_TDMA, "_Z18call_tdma_functionP6chip_tPv")
WATCH(kfuzz_tiu_cv182x, KFUZZ_TIU, "_ZN12bm1822_space17call_tiu_functionEP6chip_tPv")
WATCH(kfuzz_tdma_cv182x, KFUZZ_TDMA, "_ZN12bm1822_space18call_tdma_functionEP6chip_tPv")
WATCH(kfuzz_tiu_cv181x, KFUZZ_TIU, "_ZN6cmodel4mars17call_tiu_functionEP6chip_tPv")
WATCH(kfuzz_tdma_cv181x, KFUZZ_TDMA, "_ZN6cmodel4mars18call_tdma_functionEP6chip_tPv")
WATCH(kfuzz_tiu_cv180x, KFUZZ_TIU, "_ZN6cmodel6phobos17call_tiu_functionEP6chip_tPv")
WATCH(kfuzz_tdma_cv180x, KFUZZ_TDMA, "_ZN6cmodel6phobos18call_tdma_functionEP6chip_tPv")

/* This runs before the driver's own constructors, which may use the runtime. */
__attribute__((constructor(101))) static void start(void) {
  setenv("SET_CHIP_NAME", KFUZZ_CHIP, 1);
  kfuzz_cv18xx.is_cv183x = !strcmp(KFUZZ_CHIP, "cv183x");
  kfuzz_cv18xx.filler = KFUZZ_SECOND_POISON;
  if (CVI_RT_Init(&kfuzz_cv18xx.runtime) || !kfuzz_cv18xx.memory || !(context = kfuzz_new_context()))
    fail_to_start();
  fflush(stdout); /* or its greeting would be taken for the first call's output */
}

kfuzz_status kfuzz_device_run(kfuzz_call *call) {
  kfuzz_status status;
  kfuzz_cv18xx.call = call;
  kfuzz_cv18xx.filler = call->filler;
  kfuzz_unchecked = NULL;
  kfuzz_poison_local();
  status = kfuzz_run(call);
  kfuzz_finish_context(context, status == KFUZZ_OK);
  kfuzz_forget_freed();
  kfuzz_cv18xx.call = NULL;
  if (status == KFUZZ_OK && kfuzz_unchecked)
    return kfuzz_because(call, KFUZZ_UNSUPPORTED, kfuzz_unchecked);
  return status;
}

/* ---- What the adapter calls ---- */

struct cvikernel_context *kfuzz_context(kfuzz_call *call) { return (void)call, context; }

void *kfuzz_runtime(kfuzz_call *call) { return (void)call, kfuzz_cv18xx.runtime; }

static const void *data_of(kfuzz_call *call, const char *name) {
  if (!kfuzz_shape_of(call, name)) return NULL;
  for (const kfuzz_buffer *buffer = call->buffers; buffer; buffer = buffer->next)
    if (buffer->spec.role == KFUZZ_OUTPUT && !strcmp(buffer->spec.name, name))
      return kfuzz_output(call, name);
  return kfuzz_input(call, name);
}

uint64_t kfuzz_address_of(kfuzz_call *call, const void *pointer) {
  uint64_t address = (uintptr_t)pointer - (uintptr_t)kfuzz_cv18xx.memory;
  (void)call;
  if (!pointer) return 0;
  if (address >= kfuzz_cv18xx.device_bytes)
    kfuzz_fail("error", "kfuzz_address_of", NULL, NULL,
               "kfuzz_address_of{1} got a pointer to the host's memory, which the TPU cannot reach. "
               "Use kfuzz_scratch() for such a buffer");
  return address;
}

uint64_t kfuzz_address(kfuzz_call *call, const char *name) {
  return kfuzz_address_of(call, data_of(call, name));
}

void *kfuzz_memory(kfuzz_call *call, const char *name) { return kfuzz_handle_of(data_of(call, name)); }
#endif
