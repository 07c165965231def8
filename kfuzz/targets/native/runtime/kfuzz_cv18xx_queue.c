/* Wraps the operations of every cvk_context_t, to see each command as the driver queues it.
 *
 * A command runs much later, when it is submitted. So each gets a tag that leads back to the line
 * of the driver that queued it. */
#include "kfuzz.h"

#ifdef KFUZZ_DEVICE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kfuzz_cv18xx_internal.h"

void *CVI_RT_RegisterKernel(void *runtime, uint32_t bytes);
int CVI_RT_Submit(void *context);

/* The operations that queue commands, in the order of the context's table. */
#define COMMANDS(X) \
  X(tdma_l2l_tensor_copy) X(tdma_l2l_bf16_tensor_copy) X(tdma_l2l_tensor_lrn_shift) \
  X(tdma_l2g_tensor_copy) X(tdma_l2g_bf16_tensor_copy) X(tdma_l2g_tensor_copy_nc_transposed) \
  X(tdma_l2g_bf16_tensor_copy_nc_transposed) X(tdma_l2g_tensor_copy_compressed) \
  X(tdma_l2g_tensor_fill_constant) X(tdma_l2g_tensor_copy_cw_transposed) \
  X(tdma_l2g_bf16_tensor_copy_cw_transposed) X(tdma_l2g_matrix_copy) X(tdma_l2g_bf16_matrix_copy) \
  X(tdma_l2g_general_copy) X(tdma_l2g_bf16_general_copy) X(tdma_g2l_tensor_copy) \
  X(tdma_g2l_bf16_tensor_copy) X(tdma_g2l_tensor_copy_nc_transposed) \
  X(tdma_g2l_bf16_tensor_copy_nc_transposed) X(tdma_g2l_tensor_copy_chw_rotated) \
  X(tdma_g2l_tensor_copy_decompressed) X(tdma_g2l_tensor_fill_constant) \
  X(tdma_g2l_bf16_tensor_fill_constant) X(tdma_g2l_matrix_copy_decompressed) \
  X(tdma_l2g_matrix_copy_compressed) X(tdma_g2l_matrix_copy) X(tdma_g2l_bf16_matrix_copy) \
  X(tdma_g2l_matrix_copy_row_col_transposed) X(tdma_g2l_general_copy) \
  X(tdma_g2l_bf16_general_copy) X(tdma_g2g_tensor_copy) X(tdma_g2g_general_copy) \
  X(tdma_g2g_bf16_general_copy) X(tdma_g2g_bf16_tensor_copy) X(tiu_mul) X(tiu_mul_qm) X(tiu_mac) \
  X(tiu_add) X(tiu_sub) X(tiu_max) X(tiu_min) X(tiu_and_int8) X(tiu_arith_shift) X(tiu_and_int16) \
  X(tiu_or_int8) X(tiu_or_int16) X(tiu_xor_int8) X(tiu_xor_int16) X(tiu_copy) X(tiu_lookup_table) \
  X(tiu_bf16_lookup_interp_table) X(tiu_pt_convolution) X(tiu_convolution) X(tiu_max_pooling) \
  X(tiu_average_pooling) X(tiu_pt_depthwise_convolution) X(tiu_depthwise_convolution) \
  X(tiu_matrix_multiplication) X(tiu_matrix_multiplication_qm) X(tiu_ge) X(tiu_min_pooling)

#define AS_INDEX(name) name,
enum { CLEANUP, RESET, ALLOCATE_TENSOR = 8, FREE_TENSOR = 11, LAST_HELPER = 23,
       COMMANDS(AS_INDEX) OPERATIONS };

/* In the command buffer, each descriptor follows a header, whose first byte is never 0. */
enum { HEADER_BYTES = 8, HEADER_LENGTH = 1, HEADER_ENGINE = 2, TIU_ENGINE = 0 };
#define MAX_COMMAND_BYTES 120
#define MAX_OPERATION_BYTES (16 * MAX_COMMAND_BYTES) /* a few operations queue several commands */
#define OWN_BUFFER_BYTES (8u << 20)                  /* the simulator runs no more at once */
#define FIRST_TAG 0x8000 /* above the layer ids of commands that were not queued through here */
#define MAX_ORIGINS 4096

typedef struct cvikernel_context {
  uint64_t chip_info[10];
  kfuzz_function *operations;
  void *more_operations;
  void *state;
} context;

typedef struct {
  char chip[16];
  uint32_t buffer_bytes;
  unsigned char *buffer;
} registration;

/* The runtime library copies a context, so a queue is found by the `state` that copies share. */
typedef struct queue {
  void *state;
  unsigned char *buffer;
  size_t capacity, used, commands;
  struct queue *next;
} queue;

const kfuzz_origin *volatile kfuzz_current;
static kfuzz_function vendors[OPERATIONS], wrapped[OPERATIONS];
static queue *queues;
static context *own_context; /* NULL once the driver has destroyed it */
static kfuzz_origin origins[MAX_ORIGINS];
static uint32_t origin_count;

const kfuzz_origin *kfuzz_origin_of(uint32_t tag) {
  static const kfuzz_origin unknown = {"a command", 0, {0}};
  return tag - FIRST_TAG < origin_count ? &origins[tag - FIRST_TAG] : &unknown;
}

static uint16_t tag_of_caller(const char *operation) {
  kfuzz_origin here;
  uint32_t i;
  here.operation = operation;
  here.depth = kfuzz_stack(here.stack);
  for (i = 0; i < origin_count; i++)
    if (origins[i].operation == operation && origins[i].depth == here.depth &&
        !memcmp(origins[i].stack, here.stack, here.depth * sizeof *here.stack))
      break;
  if (i == origin_count && i < MAX_ORIGINS) origins[origin_count++] = here;
  return (uint16_t)(FIRST_TAG + i);
}

static queue **queue_of(const context *ctx) {
  queue **link = &queues;
  while (*link && (*link)->state != ctx->state) link = &(*link)->next;
  return link;
}

static void check_room(const context *ctx, const queue *q) {
  size_t needed = (q->commands + 1) * MAX_COMMAND_BYTES;
  char message[96];
  if (ctx == own_context && needed + MAX_OPERATION_BYTES > q->capacity) {
    snprintf(message, sizeof message, "no room for over %zu commands in one submit", q->commands);
    kfuzz_failed(KFUZZ_NO_ROOM, "commands", message, NULL, 0);
    abort();
  }
  if (needed > q->capacity)
    kfuzz_fail("broken-rule", "command-buffer", kfuzz_current, NULL,
               "%s{1} does not fit in the command buffer, whose %zu bytes hold %zu commands",
               kfuzz_current->operation, q->capacity, q->commands);
}

static void enqueue(int index, const char *operation, context *ctx, const void *parameters) {
  void (*original)(context *, const void *) = (void (*)(context *, const void *))vendors[index];
  queue *q = *queue_of(ctx);
  size_t before, room;
  uint16_t tag;
  if (kfuzz_current || !q) { /* one operation is made of others */
    original(ctx, parameters);
    return;
  }
  tag = tag_of_caller(operation);
  kfuzz_current = kfuzz_origin_of(tag);
  check_room(ctx, q);
  /* Asking the library for the buffer's length would make it go over every command so far. */
  before = q->used, room = q->capacity - q->used;
  if (room > MAX_OPERATION_BYTES) room = MAX_OPERATION_BYTES;
  memset(q->buffer + before, 0, room);
  original(ctx, parameters);
  while (q->used < before + room && q->buffer[q->used]) {
    unsigned char *header = q->buffer + q->used;
    kfuzz_engine engine = (header[HEADER_ENGINE] & 15) == TIU_ENGINE ? KFUZZ_TIU : KFUZZ_TDMA;
    kfuzz_set_tag(engine, header + HEADER_BYTES, tag);
    q->used += HEADER_BYTES + header[HEADER_LENGTH];
    q->commands++;
  }
  if (q->used == before)
    kfuzz_fail("dropped", operation, kfuzz_current, NULL,
               "the library dropped %s{1} without an error, because a parameter is illegal",
               operation);
  if (index == tiu_depthwise_convolution) kfuzz_check_per_channel_depthwise(parameters);
  if (index == tiu_min_pooling) kfuzz_check_min_pool(parameters);
  kfuzz_current = NULL;
}

#define AS_WRAPPER(name) \
  static void wrapped_##name(context *ctx, const void *p) { enqueue(name, #name, ctx, p); }
COMMANDS(AS_WRAPPER)

static void reset(context *ctx) {
  queue *q = *queue_of(ctx);
  if (q) q->used = q->commands = 0;
  ((void (*)(context *))vendors[RESET])(ctx);
}

static void cleanup(context *ctx) {
  queue **link = queue_of(ctx), *q = *link;
  if (q) *link = q->next;
  free(q);
  if (ctx == own_context) own_context = NULL;
  ((void (*)(context *))vendors[CLEANUP])(ctx);
}

static void wrap_operations(const kfuzz_function *operations) {
  memcpy(vendors, operations, sizeof vendors);
  memcpy(wrapped, operations, sizeof wrapped);
  wrapped[CLEANUP] = (kfuzz_function)cleanup;
  wrapped[RESET] = (kfuzz_function)reset;
#define WRAP(name) if (vendors[name]) wrapped[name] = (kfuzz_function)wrapped_##name;
  COMMANDS(WRAP)
}

REPLACEMENT context *cvikernel_register(registration *request) {
  context *ctx = ((context *(*)(registration *))kfuzz_vendors("cvikernel_register"))(request);
  queue *q;
  if (!ctx) return NULL;
  if (strncmp(request->chip, KFUZZ_CHIP, sizeof request->chip))
    kfuzz_fail("error", "chip", NULL, NULL, "the driver made a context for %.16s, but the target's "
               "chip is " KFUZZ_CHIP, request->chip);
  if (!ctx->operations || !(q = (queue *)calloc(1, sizeof *q))) return ctx;
  if (!vendors[RESET]) wrap_operations(ctx->operations);
  ctx->operations = wrapped;
  q->state = ctx->state;
  q->buffer = request->buffer;
  q->capacity = request->buffer_bytes;
  q->next = queues;
  queues = q;
  return ctx;
}

context *kfuzz_new_context(void) {
  return own_context = (context *)CVI_RT_RegisterKernel(kfuzz_cv18xx.runtime, OWN_BUFFER_BYTES);
}

/* Local memory is allocated as a stack, so freeing a tensor at address 0 frees all of it. */
static void free_local_memory(context *ctx) {
  enum { INT8 = 4, TENSOR_BYTES = 48 };
  typedef struct { uint32_t n, c, h, w; } shape;
  const shape one = {1, 1, 1, 1};
  /* Some chips' libraries assert that there is something to free. */
  free(((void *(*)(context *, shape, int, int))vendors[ALLOCATE_TENSOR])(ctx, one, INT8, 1));
  ((void (*)(context *, void *))vendors[FREE_TENSOR])(ctx, calloc(1, TENSOR_BYTES));
}

void kfuzz_finish_context(context *ctx, int submit) {
  if (!own_context)
    kfuzz_fail("error", "context", NULL, NULL, "the driver destroyed the context from "
               "kfuzz_context(). To do that, it must make its own with CVI_RT_RegisterKernel");
  if (submit && (*queue_of(ctx))->commands) CVI_RT_Submit(ctx);
  reset(ctx);
  free_local_memory(ctx);
}
#endif
