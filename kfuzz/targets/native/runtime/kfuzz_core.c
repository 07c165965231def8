#include "kfuzz_core.h"

#ifdef KFUZZ_MALLOC
#include <stdlib.h>
#endif
#ifdef KFUZZ_DEVICE
#include "kfuzz_device.h"
#else
#define kfuzz_device_allocate(buffer, bytes) malloc(bytes)
#define kfuzz_device_free free
#define kfuzz_device_run kfuzz_run
#endif

/* ---- Outcomes ---- */

static void append(kfuzz_call *call, const char *text) {
  size_t length = 0;
  while (call->message[length]) length++;
  while (*text && length < sizeof call->message - 1) call->message[length++] = *text++;
  call->message[length] = 0;
}

static void append_number(kfuzz_call *call, size_t number) {
  char digits[24], *first = digits + sizeof digits;
  *--first = 0;
  do *--first = (char)('0' + number % 10);
  while (number /= 10);
  append(call, first);
}

/* Records the outcome, unless a problem is already recorded: later ones tend to follow from it. */
static int conclude(kfuzz_call *call, int outcome, const char *subject, const char *message) {
  if (call->outcome > KFUZZ_ERROR) return 0;
  call->outcome = outcome;
  call->subject = subject;
  call->message[0] = 0;
  append(call, message);
  return 1;
}

static void give_up(kfuzz_call *call, int outcome, const char *name, const char *message) {
  if (!conclude(call, outcome, name, message)) return;
  append(call, name);
  if (call->stuck) call->stuck(call);
}

kfuzz_status kfuzz_because(kfuzz_call *call, kfuzz_status status, const char *reason) {
  conclude(call, (int)status, "", reason ? reason : "");
  return status;
}

/* ---- Named values ---- */

/* Returns what follows `word` in `text`, or NULL if `text` does not start with it. */
static const char *after(const char *text, const char *word) {
  while (*word && *word == *text) word++, text++;
  return *word ? NULL : text;
}

/* Looks up a value. `ending` is "=", or a tensor's property such as ".view=". */
static const char *value_or_null(kfuzz_call *call, const char *name, const char *ending) {
  const char *text = call->values;
  while (*text) {
    const char *rest = after(text, name);
    if (rest && (rest = after(rest, ending))) return rest;
    while (*text && *text++ != ' ') continue;
  }
  return NULL;
}

static const char *value_of(kfuzz_call *call, const char *name) {
  const char *text = value_or_null(call, name, "=");
  if (text) return text;
  give_up(call, KFUZZ_UNKNOWN_NAME, name, "there is no value named ");
  return "1";
}

static int64_t up_to(int64_t max, kfuzz_call *call, const char *name, const char *text) {
  int negative = *text == '-';
  const char *first = text + negative;
  int64_t size = 0;
  for (text = first; *text >= '0' && *text <= '9' && size <= max; text++)
    size = size * 10 + (*text - '0');
  if (text > first && (*text == ' ' || !*text) && size - negative <= max)
    return negative ? -size : size;
  give_up(call, KFUZZ_UNKNOWN_NAME, name,
          size > INT32_MAX ? "only kfuzz_int64() can give the value of "
                           : "an int32_t cannot hold the value of ");
  return 1;
}

static int32_t integer(kfuzz_call *call, const char *name, const char *text) {
  return (int32_t)up_to(INT32_MAX, call, name, text);
}

int64_t kfuzz_int64(kfuzz_call *call, const char *name) {
  return up_to(INT64_MAX / 16, call, name, value_of(call, name));
}

int32_t kfuzz_int(kfuzz_call *call, const char *name) {
  return integer(call, name, value_of(call, name));
}

int32_t kfuzz_item(kfuzz_call *call, const char *name, int32_t index) {
  const char *text = call->values;
  while (*text) {
    const char *first = after(text, name), *rest = first;
    int32_t number = 0;
    while (rest && rest < first + 4 && *rest >= '0' && *rest <= '9')
      number = number * 10 + (*rest++ - '0');
    if (rest != first && *rest == '=' && number == index) return integer(call, name, rest + 1);
    while (*text && *text++ != ' ') continue;
  }
  give_up(call, KFUZZ_UNKNOWN_NAME, name, "there is no value at that index of ");
  return 1;
}

double kfuzz_float(kfuzz_call *call, const char *name) {
  const char *text = value_of(call, name);
  union { uint64_t bits; double value; } number = {0};
  if (*text != '#') return integer(call, name, text);
  for (int i = 1; i <= 16 && text[i]; i++)
    number.bits = number.bits << 4 | (uint64_t)(text[i] <= '9' ? text[i] - '0' : text[i] - 'a' + 10);
  return number.value;
}

int kfuzz_is(kfuzz_call *call, const char *name, const char *word) {
  const char *rest = after(value_of(call, name), word);
  return rest && (*rest == ' ' || !*rest);
}

/* ---- Buffers ---- */

void kfuzz_begin(kfuzz_call *call, void *arena, size_t bytes, unsigned char poison, int tight) {
  call->values = call->subject = "";
  call->scratch_align = 16;
  call->scratch_overread = call->used = 0;
  call->stuck = NULL;
  call->outcome = KFUZZ_OK;
  call->message[0] = 0;
  call->buffers = NULL;
  call->last = &call->buffers;
  call->poison = poison;
  call->filler = poison ^ KFUZZ_FIRST_POISON ^ KFUZZ_SECOND_POISON;
  call->tight = tight;
  call->low = call->high = (unsigned char *)arena;
  if (bytes >= 8) call->high += bytes - ((uintptr_t)arena + bytes) % 8;
}

static kfuzz_buffer *allocate(kfuzz_call *call, size_t bytes) {
  kfuzz_buffer *buffer;
#ifdef KFUZZ_MALLOC
  (void)call;
  if (!(buffer = (kfuzz_buffer *)malloc(sizeof *buffer))) return NULL;
  if ((buffer->block = kfuzz_device_allocate(buffer, bytes))) return buffer;
  free(buffer);
  return NULL;
#else
  /* The records are at the far end of the arena, where an overrun is unlikely to reach them. */
  size_t record = (sizeof *buffer + 7) / 8 * 8;
  if (bytes + record > (size_t)(call->high - call->low)) return NULL;
  call->high -= record;
  buffer = (kfuzz_buffer *)(void *)call->high;
  buffer->block = call->low;
  call->low += bytes;
  call->used += bytes + record;
  return buffer;
#endif
}

static size_t guarded_bytes(const kfuzz_spec *spec) {
  return KFUZZ_GUARD + spec->shape.bytes + spec->overread + KFUZZ_GUARD;
}

static int32_t next_number(const char **text) {
  uint32_t number = 0;
  for (; **text >= '0' && **text <= '9'; ++*text) number = number * 10 + (uint32_t)(**text - '0');
  if (**text == ',') ++*text;
  return (int32_t)(number & INT32_MAX);
}

/* A tensor with a view is sent flat, with "x.view=RANK,DIMS...,STRIDES..." among the values. */
static const char *view_of(kfuzz_call *call, const kfuzz_buffer *buffer) {
  return value_or_null(call, buffer->spec.name, ".view=");
}

static void read_dims(kfuzz_shape *shape, const char *view) {
  int32_t rank = next_number(&view);
  shape->rank = rank < KFUZZ_MAX_RANK ? rank : KFUZZ_MAX_RANK;
  for (int axis = 0; axis < shape->rank; axis++) shape->dims[axis] = next_number(&view);
}

/* Returns the buffer that the adapter writes this one to. That is the buffer itself, unless it is an
 * output with "NAME.in_place=N" among the values, where N counts the tensors from 1. */
static kfuzz_buffer *written_to(kfuzz_call *call, kfuzz_buffer *buffer) {
  kfuzz_buffer *input = call->buffers;
  const char *place;
  if (buffer->spec.role != KFUZZ_OUTPUT) return buffer;
  if (!(place = value_or_null(call, buffer->spec.name, ".in_place="))) return buffer;
  for (int32_t count = next_number(&place); input && count > 1; count--) input = input->next;
  return input && input->spec.shape.bytes == buffer->spec.shape.bytes ? input : buffer;
}

kfuzz_buffer *kfuzz_add(kfuzz_call *call, const kfuzz_spec *spec) {
  size_t period = 2 * spec->align > KFUZZ_ROOMY ? 2 * spec->align : KFUZZ_ROOMY;
  size_t phase = call->tight ? spec->align : 0, bytes = guarded_bytes(spec);
  /* A size query that fails tends to give a negative number, which would wrap around below. */
  size_t max_bytes = spec->role == KFUZZ_SCRATCH ? INT32_MAX : SIZE_MAX / 2;
  kfuzz_buffer *buffer = spec->shape.bytes <= max_bytes ? allocate(call, bytes + period) : NULL;
  unsigned char *start, poison = call->poison, filler = call->filler;
  if (!buffer) {
    if (conclude(call, KFUZZ_NO_ROOM, spec->name, "no room for ")) {
      append_number(call, spec->shape.bytes);
      append(call, " bytes of ");
      append(call, spec->name);
      if (call->stuck) call->stuck(call);
    }
    return NULL;
  }
  start = (unsigned char *)buffer->block;
  start += (phase - ((uintptr_t)start + KFUZZ_GUARD)) % period;
  for (size_t i = 0; i < bytes; i++) start[i] = filler;
  if (spec->role == KFUZZ_OUTPUT)
    for (size_t i = 0, end = spec->shape.bytes; i < end; i++) start[KFUZZ_GUARD + i] = poison;
  buffer->spec = *spec;
  buffer->data = start + KFUZZ_GUARD;
  buffer->checksum = 0;
  buffer->next = NULL;
  if (view_of(call, buffer)) read_dims(&buffer->spec.shape, view_of(call, buffer));
  *call->last = buffer;
  call->last = &buffer->next;
  KFUZZ_FORBID(buffer->block, bytes + period);
  KFUZZ_ALLOW(buffer->data, spec->shape.bytes + spec->overread);
  return buffer;
}

void kfuzz_end(kfuzz_call *call) {
#ifdef KFUZZ_MALLOC
  while (call->buffers) {
    kfuzz_buffer *buffer = call->buffers;
    call->buffers = buffer->next;
    kfuzz_device_free(buffer->block);
    free(buffer);
  }
#endif
  call->buffers = NULL;
  call->last = &call->buffers;
}

#define BIT(role) (1u << (role))

static kfuzz_buffer *find(kfuzz_call *call, const char *name, unsigned roles, const char *lack) {
  for (kfuzz_buffer *buffer = call->buffers; buffer; buffer = buffer->next) {
    const char *rest = after(buffer->spec.name, name);
    if (rest && !*rest && (roles & BIT(buffer->spec.role)))
      return buffer->spec.role == KFUZZ_ABSENT ? NULL : buffer;
  }
  /* The input of an extra that the target did not ask for is named only among the values. */
  const char *value = value_or_null(call, name, "=");
  if (!(value && after(value, "absent") && (roles & BIT(KFUZZ_ABSENT))))
    give_up(call, KFUZZ_UNKNOWN_NAME, name, lack);
  return NULL;
}

const void *kfuzz_input(kfuzz_call *call, const char *name) {
  unsigned roles = BIT(KFUZZ_INPUT) | BIT(KFUZZ_ABSENT);
  kfuzz_buffer *buffer = find(call, name, roles, "there is no input named ");
  return buffer ? buffer->data : NULL;
}

void *kfuzz_output(kfuzz_call *call, const char *name) {
  kfuzz_buffer *buffer = find(call, name, BIT(KFUZZ_OUTPUT), "there is no output named ");
  return buffer ? written_to(call, buffer)->data : NULL;
}

const kfuzz_shape *kfuzz_shape_of(kfuzz_call *call, const char *name) {
  kfuzz_buffer *buffer = find(call, name, ~BIT(KFUZZ_SCRATCH), "there is no tensor named ");
  return buffer ? &buffer->spec.shape : NULL;
}

int32_t kfuzz_stride(kfuzz_call *call, const char *name, int32_t axis) {
  kfuzz_buffer *buffer = find(call, name, ~BIT(KFUZZ_SCRATCH), "there is no tensor named ");
  const char *view = buffer ? view_of(call, buffer) : NULL;
  uint32_t stride = 1;
  if (!buffer) return 0;
  if (axis < 0 || axis >= buffer->spec.shape.rank) {
    give_up(call, KFUZZ_UNKNOWN_NAME, name, "there is no such axis of ");
  } else if (view) {
    for (int i = 0; i <= 1 + buffer->spec.shape.rank + axis; i++) stride = (uint32_t)next_number(&view);
  } else {
    for (int i = axis + 1; i < buffer->spec.shape.rank; i++) stride *= (uint32_t)buffer->spec.shape.dims[i];
  }
  return (int32_t)(stride & INT32_MAX);
}

void *kfuzz_scratch(kfuzz_call *call, size_t bytes) {
  kfuzz_spec spec = {"scratch", KFUZZ_SCRATCH, 0, 0, {KFUZZ_UINT8, 0, {0}, 0}};
  kfuzz_buffer *buffer;
  spec.align = call->scratch_align;
  spec.overread = call->scratch_overread;
  spec.shape.bytes = bytes;
  buffer = kfuzz_add(call, &spec);
  return buffer ? buffer->data : NULL;
}

/* ---- The call ---- */

uint32_t kfuzz_checksum(uint32_t sum, const void *data, size_t bytes) {
  const unsigned char *next = (const unsigned char *)data;
  uint32_t low = sum & 0xFFFF, high = sum >> 16;
  while (bytes) {
    size_t run = bytes < 5552 ? bytes : 5552; /* the longest run that cannot overflow */
    for (bytes -= run; run; run--) high += low += *next++;
    low %= 65521;
    high %= 65521;
  }
  return high << 16 | low;
}

int kfuzz_blame(kfuzz_call *call, const void *address, const char *verb) {
  for (kfuzz_buffer *buffer = call->buffers; buffer; buffer = buffer->next) {
    size_t place = (uintptr_t)address - (uintptr_t)(buffer->data - KFUZZ_GUARD);
    if (place >= guarded_bytes(&buffer->spec)) continue;
    if (conclude(call, KFUZZ_OVERRUN, buffer->spec.name, verb)) {
      append(call, place < KFUZZ_GUARD ? " before the start of " : " past the end of ");
      append(call, buffer->spec.name);
      append(call, place < KFUZZ_GUARD ? ", at byte -" : ", at byte ");
      append_number(call, place < KFUZZ_GUARD ? KFUZZ_GUARD - place : place - KFUZZ_GUARD);
      append(call, " of ");
      append_number(call, buffer->spec.shape.bytes);
    }
    return 1;
  }
  return 0;
}

static void check_guards(kfuzz_call *call, const kfuzz_buffer *buffer) {
  const unsigned char *start = buffer->data, *end = start + buffer->spec.shape.bytes;
  KFUZZ_ALLOW(start - KFUZZ_GUARD, guarded_bytes(&buffer->spec));
  for (size_t i = 0; i < buffer->spec.overread + KFUZZ_GUARD; i++)
    if (end[i] != call->filler) kfuzz_blame(call, end + i, "wrote");
  for (size_t i = 1; i <= KFUZZ_GUARD; i++)
    if (*(start - i) != call->filler) kfuzz_blame(call, start - i, "wrote");
}

static uint32_t fingerprint(const kfuzz_buffer *buffer) {
  if (buffer->spec.role != KFUZZ_INPUT) return 0;
  return kfuzz_checksum(1, buffer->data, buffer->spec.shape.bytes);
}

/* Poisons the stack, so that an uninitialised local variable differs between the two runs. */
static void poison_stack(unsigned char poison) {
  volatile size_t words[KFUZZ_STACK_POISON / sizeof(size_t)];
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) words[i] = (size_t)-1 / 255 * poison;
}

/* Copies an in-place output to its own buffer, and accepts the change to its input. */
static void collect_in_place(kfuzz_buffer *input, kfuzz_buffer *output) {
  for (size_t i = 0; i < output->spec.shape.bytes; i++) output->data[i] = input->data[i];
  input->checksum = fingerprint(input);
}

int kfuzz_invoke(kfuzz_call *call) {
  void (*volatile never_inlined)(unsigned char) = poison_stack;
  kfuzz_buffer *buffer;
  int status;
  if (call->outcome != KFUZZ_OK) return call->outcome;
  for (buffer = call->buffers; buffer; buffer = buffer->next) buffer->checksum = fingerprint(buffer);
  never_inlined(call->filler);
  status = (int)kfuzz_device_run(call);
  if (status < KFUZZ_OK || status > KFUZZ_ERROR)
    conclude(call, KFUZZ_ERROR, "", "kfuzz_run returned a number that is no kfuzz_status");
  else if (status != call->outcome)
    conclude(call, status, "", "");
  for (buffer = call->buffers; buffer; buffer = buffer->next) check_guards(call, buffer);
  for (buffer = call->buffers; buffer; buffer = buffer->next)
    if (written_to(call, buffer) != buffer) collect_in_place(written_to(call, buffer), buffer);
  for (buffer = call->buffers; buffer; buffer = buffer->next)
    if (buffer->checksum != fingerprint(buffer) &&
        conclude(call, KFUZZ_MODIFIED_INPUT, buffer->spec.name, "wrote to its input "))
      append(call, buffer->spec.name);
  return call->outcome;
}
