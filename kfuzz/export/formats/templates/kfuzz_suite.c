/* Runs the cases of an exported suite. It uses no heap and no floating point. */
#include "kfuzz_cases.h"

#if __STDC_HOSTED__
#include <setjmp.h>
#endif

#define MISMATCHES_SHOWN 4

typedef char a_record_fits[sizeof(kfuzz_buffer) <= KFUZZ_SUITE_RECORD ? 1 : -1];

void (*kfuzz_suite_print)(const char *text);
#ifdef KFUZZ_SUITE_DUMP
int kfuzz_suite_dump = 1;
#else
int kfuzz_suite_dump;
#endif

static uint64_t arena[(KFUZZ_SUITE_ARENA + 7) / 8];
static char values_text[KFUZZ_SUITE_TEXT];
static size_t peak_used;

/* In the order of kfuzz_dtype. `infinity` is a float's bits for +inf, and 0 for an integer. */
static const struct {
  const char *name;
  uint8_t bytes, is_signed;
  uint64_t infinity;
} types[] = {
    {"int8", 1, 1, 0},         {"int16", 2, 1, 0},
    {"int32", 4, 1, 0},        {"int64", 8, 1, 0},
    {"uint8", 1, 0, 0},        {"uint16", 2, 0, 0},
    {"uint32", 4, 0, 0},       {"uint64", 8, 0, 0},
    {"float16", 2, 1, 0x7C00}, {"float32", 4, 1, 0x7F800000},
    {"float64", 8, 1, UINT64_C(0x7FF0000000000000)}, {"bfloat16", 2, 1, 0x7F80},
    /* E4M3 has no infinity, and its NaN stands for one. */
    {"float8_e4m3fn", 1, 1, 0x7F}, {"float8_e5m2", 1, 1, 0x7C}, {"float8_e8m0fnu", 1, 0, 0},
};

/* ---- Text ---- */

static void say(const char *text) {
  if (kfuzz_suite_print) kfuzz_suite_print(text);
}

/* Prints in decimal by repeated subtraction, since a small core has no 64-bit division. */
static void say_number(uint64_t number) {
  char digits[21];
  int length = 0;
  uint64_t powers[20];
  int top = 0;
  for (powers[0] = 1; top < 19 && powers[top] * 10 <= number; top++)
    powers[top + 1] = powers[top] * 10;
  for (; top >= 0; top--, length++)
    for (digits[length] = '0'; number >= powers[top]; number -= powers[top]) digits[length]++;
  digits[length] = 0;
  say(digits);
}

static void say_byte(unsigned byte) {
  char digits[3];
  digits[0] = "0123456789abcdef"[byte >> 4 & 15];
  digits[1] = "0123456789abcdef"[byte & 15];
  digits[2] = 0;
  say(digits);
}

static void say_list(const int32_t *numbers, int count) {
  say("[");
  for (int i = 0; i < count; i++) {
    if (i) say(", ");
    say_number((uint64_t)numbers[i]);
  }
  say("]");
}

static void say_json(const char *text) {
  char plain[2] = {0, 0};
  say("\"");
  for (; *text; text++) {
    unsigned char byte = (unsigned char)*text;
    plain[0] = *text;
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\') say(plain);
    else say("\\u00"), say_byte(byte);
  }
  say("\"");
}

/* ---- Elements ---- */

/* Reads an element's bits byte by byte, since the buffer may be misaligned for its type. */
static uint64_t element(const kfuzz_tensor *tensor, const void *data, size_t index) {
  union { unsigned char raw[8]; uint16_t u16; uint32_t u32; uint64_t u64; } cell;
  size_t size = types[tensor->dtype].bytes;
  cell.u64 = 0;
  for (size_t i = 0; i < size; i++) cell.raw[i] = ((const unsigned char *)data)[index * size + i];
  return size == 1 ? cell.raw[0] : size == 2 ? cell.u16 : size == 4 ? cell.u32 : cell.u64;
}

static uint64_t sign_bit(const kfuzz_tensor *tensor) {
  return (uint64_t)types[tensor->dtype].is_signed << (8 * types[tensor->dtype].bytes - 1);
}

/* Returns an integer key that sorts as the elements' values do. +0 and -0 get the same key. */
static uint64_t rank_of(const kfuzz_tensor *tensor, uint64_t bits) {
  uint64_t sign = sign_bit(tensor);
  if (!types[tensor->dtype].infinity) return bits ^ sign;
  return bits & sign ? sign - (bits ^ sign) : sign + bits;
}

static int is_nan(const kfuzz_tensor *tensor, uint64_t bits) {
  uint64_t infinity = types[tensor->dtype].infinity;
  return infinity && (bits & ~sign_bit(tensor)) > infinity;
}

static int is_right(const kfuzz_tensor *tensor, size_t index, uint64_t got) {
  uint64_t low, high, infinity = types[tensor->dtype].infinity;
  if (got == element(tensor, tensor->data, index)) return 1;
  if (!tensor->low) return 0;
  if (is_nan(tensor, got) && is_nan(tensor, element(tensor, tensor->data, index))) return 1;
  low = element(tensor, tensor->low, index);
  high = element(tensor, tensor->high, index);
  if (infinity && low == (infinity | sign_bit(tensor)) && high == infinity) return 1;
  if (tensor->dtype == KFUZZ_FLOAT8_E4M3FN && (got & infinity) == infinity)
    return (low & infinity) == infinity || (high & infinity) == infinity;
  if (is_nan(tensor, low) || is_nan(tensor, high) || is_nan(tensor, got)) return 0;
  return rank_of(tensor, low) <= rank_of(tensor, got) &&
         rank_of(tensor, got) <= rank_of(tensor, high);
}

static void say_element(const kfuzz_tensor *tensor, uint64_t bits) {
  uint64_t sign = sign_bit(tensor);
  if (types[tensor->dtype].infinity) {
    say("0x");
    for (int i = types[tensor->dtype].bytes; i--;) say_byte((unsigned)(bits >> 8 * i));
  } else if (bits & sign) {
    say("-");
    say_number(sign - (bits ^ sign));
  } else {
    say_number(bits);
  }
}

/* ---- Tensors ---- */

/* Steps through the coordinates in the case's order. Returns 0 after the last. */
static int advance(const kfuzz_tensor *tensor, int32_t *place) {
  for (int axis = tensor->rank; axis--; place[axis] = 0)
    if (++place[axis] < tensor->axes[axis]) return 1;
  return 0;
}

static size_t index_of(const kfuzz_tensor *tensor, const int32_t *place) {
  size_t index = 0;
  for (int i = 0; i < tensor->rank; i++) {
    int32_t axis = tensor->axes[tensor->rank + i];
    index = index * (size_t)tensor->axes[axis] + (size_t)place[axis];
  }
  return index;
}

static void add(kfuzz_call *call, const kfuzz_tensor *tensor) {
  kfuzz_spec spec;
  kfuzz_buffer *buffer;
  spec.name = tensor->name;
  spec.role = (kfuzz_role)tensor->role;
  spec.align = tensor->align;
  spec.overread = tensor->overread;
  spec.shape.dtype = (kfuzz_dtype)tensor->dtype;
  spec.shape.rank = tensor->rank;
  spec.shape.bytes = tensor->data ? types[tensor->dtype].bytes : 0;
  for (int i = 0; i < KFUZZ_MAX_RANK; i++) {
    spec.shape.dims[i] = i < tensor->rank ? tensor->axes[tensor->axes[tensor->rank + i]] : 0;
    if (i < tensor->rank) spec.shape.bytes *= (size_t)spec.shape.dims[i];
  }
  buffer = kfuzz_add(call, &spec);
  if (buffer && spec.role == KFUZZ_INPUT)
    for (size_t i = 0; i < spec.shape.bytes; i++)
      buffer->data[i] = ((const unsigned char *)tensor->data)[i];
}

static int is_poison(const kfuzz_call *call, const kfuzz_tensor *tensor, uint64_t bits) {
  for (int i = 0; i < types[tensor->dtype].bytes; i++, bits >>= 8)
    if ((bits & 0xFF) != call->poison) return 0;
  return 1;
}

/* Returns how many elements are wrong, and prints the first `shown` of them. */
static size_t compare(kfuzz_call *call, const kfuzz_tensor *tensor, size_t shown) {
  const void *data = kfuzz_output(call, tensor->name);
  int32_t place[KFUZZ_MAX_RANK] = {0};
  size_t wrong = 0;
  do {
    size_t index = index_of(tensor, place);
    uint64_t got = element(tensor, data, index);
    if (is_right(tensor, index, got) || wrong++ >= shown) continue;
    say("  "), say(tensor->name), say_list(place, tensor->rank), say(": expected ");
    if (is_nan(tensor, element(tensor, tensor->data, index)) && tensor->low) {
      say("NaN");
    } else {
      say_element(tensor, element(tensor, tensor->low ? tensor->low : tensor->data, index));
      if (tensor->low) say(" to "), say_element(tensor, element(tensor, tensor->high, index));
    }
    say(", got "), say_element(tensor, got);
    say(is_poison(call, tensor, got) ? ", as if never written\n" : "\n");
  } while (advance(tensor, place));
  return wrong;
}

static void dump_tensor(kfuzz_call *call, const kfuzz_tensor *tensor) {
  const void *data = kfuzz_output(call, tensor->name);
  int32_t place[KFUZZ_MAX_RANK] = {0};
  say_json(tensor->name), say(": {\"dtype\": "), say_json(types[tensor->dtype].name);
  say(", \"shape\": "), say_list(tensor->axes, tensor->rank), say(", \"hex\": \"");
  do {
    uint64_t bits = element(tensor, data, index_of(tensor, place));
    for (int i = 0; i < types[tensor->dtype].bytes; i++, bits >>= 8) say_byte((unsigned)bits);
  } while (advance(tensor, place));
  say("\"}");
}

/* ---- Cases ---- */

static void spell_values(const char *values) {
  const char *names = kfuzz_suite_names;
  char *next = values_text;
  while (*names) {
    if (next > values_text) *next++ = ' ', names++, values++;
    while (*names && *names != ' ') *next++ = *names++;
    *next++ = '=';
    while (*values && *values != ' ') *next++ = *values++;
  }
  *next = 0;
}

/* stuck() is called when the adapter's request for a name or a buffer fails. The adapter is likely
 * to use the result anyway, so jump out of it where longjmp is available. */
#if __STDC_HOSTED__
static jmp_buf way_out;

static void stuck(kfuzz_call *call) {
  (void)call;
  longjmp(way_out, 1);
}

static void invoke(kfuzz_call *call) {
  if (!setjmp(way_out)) kfuzz_invoke(call);
}
#else
static void stuck(kfuzz_call *call) {
  if (!kfuzz_suite_dump) say(call->message), say(": ");
}

static void invoke(kfuzz_call *call) { kfuzz_invoke(call); }
#endif

static kfuzz_verdict try_case(kfuzz_call *call, const kfuzz_tensor *tensors, int count) {
  call->values = values_text;
  call->scratch_align = kfuzz_suite_scratch_align;
  call->scratch_overread = kfuzz_suite_scratch_overread;
  for (int i = 0; i < count; i++) add(call, tensors + i);
  call->stuck = stuck;
  invoke(call);
  if (call->used > peak_used) peak_used = call->used;
  if (call->outcome == KFUZZ_UNSUPPORTED) return KFUZZ_SKIPPED;
  if (call->outcome != KFUZZ_OK) return KFUZZ_FAILED;
  for (int i = 0; i < count; i++)
    if (tensors[i].role == KFUZZ_OUTPUT && compare(call, tensors + i, 0)) return KFUZZ_FAILED;
  return KFUZZ_PASSED;
}

static const char *reason(const kfuzz_call *call) {
  if (call->message[0]) return call->message;
  return call->outcome == KFUZZ_ERROR ? "the adapter returned KFUZZ_ERROR" : "unsupported";
}

static void report(kfuzz_call *call, kfuzz_verdict verdict, const kfuzz_tensor *tensors, int count) {
  say(verdict == KFUZZ_PASSED ? "passed" : verdict == KFUZZ_FAILED ? "FAILED" : "skipped");
  if (call->outcome != KFUZZ_OK) say(": "), say(reason(call));
  if (call->outcome == KFUZZ_NO_ROOM) say("; raise KFUZZ_SUITE_SCRATCH");
  say("\n");
  if (verdict != KFUZZ_FAILED || call->outcome != KFUZZ_OK) return;
  for (int i = 0; i < count; i++) {
    size_t wrong = tensors[i].role == KFUZZ_OUTPUT ? compare(call, tensors + i, MISMATCHES_SHOWN) : 0;
    if (wrong > MISMATCHES_SHOWN) say("  and "), say_number(wrong - MISMATCHES_SHOWN), say(" more\n");
  }
}

static void dump(kfuzz_call *call, const char *name, const kfuzz_tensor *tensors, int count) {
  const char *before = ", \"outputs\": {";
  say("{\"name\": "), say_json(name);
  if (call->outcome != KFUZZ_OK) {
    say(call->outcome == KFUZZ_UNSUPPORTED     ? ", \"refused\": "
        : call->outcome >= KFUZZ_UNKNOWN_NAME ? ", \"not_run\": " /* no fault of the kernel's */
                                              : ", \"fault\": ");
    say_json(reason(call));
  } else {
    for (int i = 0; i < count; i++)
      if (tensors[i].role == KFUZZ_OUTPUT) say(before), dump_tensor(call, tensors + i), before = ", ";
    say("}");
  }
  say("}"), say("\n");
}

/* A case runs twice: with generous alignment, then with the minimum that the target allows. The
 * poison byte differs too, so that an unwritten element cannot be right both times. */
kfuzz_verdict kfuzz_suite_case(const char *name, const char *values, const kfuzz_tensor *tensors,
                               int count) {
  kfuzz_call call;
  kfuzz_verdict verdict;
  if (!kfuzz_suite_dump) say(name), say(": ");
  spell_values(values);
  kfuzz_begin(&call, arena, sizeof arena, KFUZZ_FIRST_POISON, 0);
  verdict = try_case(&call, tensors, count);
  if (verdict == KFUZZ_PASSED) {
    kfuzz_end(&call);
    kfuzz_begin(&call, arena, sizeof arena, KFUZZ_SECOND_POISON, 1);
    verdict = try_case(&call, tensors, count);
  }
  if (kfuzz_suite_dump) dump(&call, name, tensors, count);
  else report(&call, verdict, tensors, count);
  kfuzz_end(&call);
  return verdict;
}

int kfuzz_suite_run(void) {
#define LISTED(function) function,
  static kfuzz_verdict (*const cases[])(void) = {KFUZZ_SUITE_CASES(LISTED)};
  size_t counts[3] = {0, 0, 0};
  for (size_t i = 0; i < KFUZZ_SUITE_COUNT; i++) counts[cases[i]()]++;
  if (!kfuzz_suite_dump) {
    say_number(counts[KFUZZ_PASSED]), say(" passed, ");
    say_number(counts[KFUZZ_FAILED]), say(" failed, ");
    say_number(counts[KFUZZ_SKIPPED]), say(" skipped. The arena held at most ");
    say_number(peak_used), say(" of its "), say_number(sizeof arena), say(" bytes.\n");
    if (counts[KFUZZ_SKIPPED] == KFUZZ_SUITE_COUNT) say("FAILED: no case was checked\n");
  }
  return counts[KFUZZ_FAILED] ? 1 : counts[KFUZZ_PASSED] ? 0 : 2;
}
