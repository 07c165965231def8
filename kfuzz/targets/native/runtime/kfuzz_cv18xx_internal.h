/* What the files kfuzz_cv18xx_*.c share. They watch a driver's commands on Sophgo's simulator.
 *
 * They do so by defining some of the vendor's functions again. The dynamic linker then sends every
 * call here, even one from within the vendor's libraries, and `kfuzz_vendors` finds the original.
 * None of them includes a vendor header: the layouts are those of the one build of the simulator
 * that `kfuzz setup sophgo` installs. */
#ifndef KFUZZ_CV18XX_INTERNAL_H
#define KFUZZ_CV18XX_INTERNAL_H

#include "kfuzz_device.h"

/* The libraries look these up by name, so -fvisibility and -flto must not hide them. */
#define REPLACEMENT __attribute__((used, visibility("default")))
#define LANE_BYTES 32768u
#define MAX_LANES 32

typedef void (*kfuzz_function)(void);
kfuzz_function kfuzz_vendors(const char *symbol);

typedef struct {
  void *model, *runtime; /* the simulator's and the runtime library's handles */
  unsigned char *memory; /* the host's pointer to device address 0 */
  uint32_t lanes;
  int is_cv183x;          /* whose compute commands have another layout */
  uint64_t address_bias;  /* what the library adds to each device address in a command */
  uint64_t device_bytes;
  kfuzz_call *call;       /* NULL between calls */
  unsigned char filler;   /* the poison of the latest call */
} kfuzz_chip;
extern kfuzz_chip kfuzz_cv18xx;

/* ---- kfuzz_cv18xx_queue.c ---- */

/* Where a command came from: the operation's name and the driver's stack. */
typedef struct {
  const char *operation;
  size_t depth;
  uintptr_t stack[KFUZZ_MAX_FRAMES];
} kfuzz_origin;

struct cvikernel_context *kfuzz_new_context(void);
/* Runs the context's queued commands if `submit` is set, and empties it in either case. */
void kfuzz_finish_context(struct cvikernel_context *context, int submit);
const kfuzz_origin *kfuzz_origin_of(uint32_t tag);
/* The command that the vendor's code is queueing or running now, or NULL. */
extern const kfuzz_origin *volatile kfuzz_current;

/* ---- kfuzz_cv18xx_commands.c ---- */

typedef enum { KFUZZ_TIU, KFUZZ_TDMA } kfuzz_engine;

/* The bytes that a command reads or writes for one operand. Strides are in bytes. */
typedef struct {
  const char *operand;
  int is_write, is_local;
  int is_flat; /* `w` bytes in a row, which in local memory may go on into the next lane */
  uint32_t base_register;
  uint64_t address;
  uint32_t element, planes, n, c, h, w;
  uint32_t last_w; /* the width of the last channel, which is less in some matrices */
  uint64_t plane_stride, n_stride, c_stride, h_stride, w_stride;
} kfuzz_access;

typedef struct {
  kfuzz_engine engine;
  uint32_t id;        /* counts the engine's commands in one submit, from 1 */
  uint32_t waits_for; /* the id of a command of the other engine */
  uint32_t tag;
  int count;
  kfuzz_access accesses[5];
} kfuzz_command;

void kfuzz_decode(kfuzz_engine engine, const void *descriptor, kfuzz_command *command);
/* Stores 16 bits in the descriptor's layer id, which only profilers read. */
void kfuzz_set_tag(kfuzz_engine engine, void *descriptor, uint16_t tag);
/* Visits each run of adjacent bytes. In device memory `lane` is 0 and `start` is an address. */
typedef void (*kfuzz_visitor)(const kfuzz_access *, uint32_t lane, uint64_t start, uint64_t bytes);
void kfuzz_each_run(const kfuzz_access *access, kfuzz_visitor visit);

/* ---- kfuzz_cv18xx_defects.c ---- */

/* Why the simulator cannot give the right result of the current call, or NULL. */
extern const char *kfuzz_unchecked;
/* Each takes the parameters of an operation that the library has accepted. */
void kfuzz_check_per_channel_depthwise(const void *parameters);
void kfuzz_check_min_pool(const void *parameters);

/* ---- kfuzz_cv18xx_local.c ---- */

void kfuzz_poison_local(void);
void kfuzz_begin_submit(void);
void kfuzz_check_local(const kfuzz_command *command);

/* ---- kfuzz_cv18xx_global.c ---- */

void kfuzz_check_global(const kfuzz_command *command);
/* Undoes what kfuzz_check_global did to probe a suspect, once the command has run. */
void kfuzz_restore_global(const kfuzz_command *command);
void kfuzz_forget_freed(void);
void *kfuzz_handle_of(const void *data);

/* ---- kfuzz_cv18xx_simulator.c ---- */

/* Ends the call with a finding about the commands from `first` and, unless it is NULL, `second`.
 * In the message, kfuzz replaces {1} and {2} with their source lines. */
__attribute__((noreturn, format(printf, 5, 6))) void kfuzz_fail(
    const char *kind, const char *site, const kfuzz_origin *first, const kfuzz_origin *second,
    const char *format, ...);

typedef enum { KFUZZ_LEAVE, KFUZZ_FLIP, KFUZZ_REPORT } kfuzz_treatment;
int kfuzz_is_probing(void);
/* Says what to do with a suspect. The current command's reads of one `place` are one suspect. */
kfuzz_treatment kfuzz_suspect(const void *place);
#define OTHER_POISON(poison) ((poison) ^ KFUZZ_FIRST_POISON ^ KFUZZ_SECOND_POISON)

#endif
