/* Reads from a command's descriptor which bytes it touches, and which command it waits for. */
#include "kfuzz.h"

#ifdef KFUZZ_DEVICE
#include <string.h>

#include "kfuzz_cv18xx_internal.h"

#define ALIGNMENT 16
#define AT(word, bit) (32 * (word) + (bit))

static uint32_t field(const void *descriptor, unsigned first, unsigned width) {
  uint64_t bits = 0;
  memcpy(&bits, (const unsigned char *)descriptor + first / 8, (first % 8 + width + 7) / 8);
  return (uint32_t)(bits >> first % 8 & ((1ull << width) - 1));
}

static uint64_t divided_up(uint64_t a, uint64_t b) { return b ? (a + b - 1) / b : 0; }

static kfuzz_access *added(kfuzz_command *command, const kfuzz_access *access, const char *operand,
                           int is_write) {
  kfuzz_access *copy = &command->accesses[command->count++];
  *copy = *access;
  copy->operand = operand;
  copy->is_write = is_write;
  return copy;
}

/* ---- TDMA, whose descriptor is the same on all four chips ---- */

enum { LOAD, STORE, GLOBAL_TO_GLOBAL, LOCAL_TO_LOCAL };
enum { TRANSPOSE = 1, FILL = 4 };
enum { TDMA_TAG = AT(15, 16), BF16 = 2 };

/* Where the fields of a source or a destination start. */
typedef struct {
  unsigned format, base_register, low, high, c, h, w, n_stride, c_low, c_high, h_stride;
} side_layout;

static const side_layout SOURCE = {AT(1, 5),  AT(3, 16), AT(12, 0), AT(13, 24), AT(8, 16), AT(10, 16),
                                   AT(10, 0), AT(7, 0),  AT(6, 16), AT(14, 0),  AT(6, 0)};
static const side_layout DESTINATION = {AT(1, 3), AT(3, 20), AT(11, 0), AT(13, 16), AT(8, 0), AT(9, 16),
                                        AT(9, 0), AT(5, 0),  AT(4, 16), AT(14, 16), AT(4, 0)};

static kfuzz_access side(const void *d, const side_layout *at, int is_local) {
  kfuzz_access a = {0};
  a.is_local = is_local;
  a.base_register = field(d, at->base_register, 3);
  a.address = field(d, at->low, 32) | (uint64_t)field(d, at->high, 8) << 32;
  a.w_stride = a.element = field(d, at->format, 2) == BF16 ? 2 : 1;
  a.planes = 1;
  a.n = field(d, AT(13, 0), 16);
  a.c = field(d, at->c, 16);
  a.h = field(d, at->h, 16);
  a.last_w = a.w = field(d, at->w, 16);
  a.n_stride = field(d, at->n_stride, 32);
  a.c_stride = field(d, at->c_low, 16) | field(d, at->c_high, 16) << 16;
  a.h_stride = field(d, at->h_stride, 16);
  return a;
}

static void flatten(kfuzz_access *a, uint32_t bytes) {
  a->is_flat = 1;
  a->w_stride = a->element = a->n = a->c = a->h = 1;
  a->last_w = a->w = bytes;
}

/* In device memory a matrix has `c` rows. In local memory it has `n`, each cut into channels. */
static void shape_matrices(kfuzz_access *global, kfuzz_access *local, int is_transposed) {
  uint64_t columns;
  global->n = global->h = local->h = 1;
  if (is_transposed) local->n = global->w;
  columns = divided_up((uint64_t)global->c * global->w, local->n);
  local->c = (uint32_t)divided_up(columns, local->w);
  local->last_w = (uint32_t)(columns - (uint64_t)(local->c - 1) * local->w);
}

static void decode_tdma(const void *d, kfuzz_command *command) {
  uint32_t direction = field(d, AT(0, 6), 2), function = field(d, AT(1, 0), 3);
  uint32_t transposition = field(d, AT(0, 11), 2);
  kfuzz_access from = side(d, &SOURCE, direction == STORE || direction == LOCAL_TO_LOCAL);
  kfuzz_access to = side(d, &DESTINATION, direction == LOAD || direction == LOCAL_TO_LOCAL);
  kfuzz_access *global = direction == LOAD ? &from : &to, *local = direction == LOAD ? &to : &from;
  command->id = field(d, AT(0, 16), 16);
  command->waits_for = field(d, AT(1, 16), 16);
  command->tag = field(d, TDMA_TAG, 16);
  if (field(d, AT(0, 10), 1)) { /* a general copy */
    flatten(&to, (uint32_t)from.n_stride);
    flatten(&from, (uint32_t)from.n_stride);
  } else if (field(d, AT(1, 8), 1)) {
    shape_matrices(global, local, function == TRANSPOSE);
  } else if (function == TRANSPOSE && transposition == 0) { /* n and c change places */
    to.n = from.c;
  } else if (function == TRANSPOSE && transposition != 3) { /* the source's channels come last */
    from.last_w = from.w *= from.c;
    from.c = 1;
  }
  /* The length of compressed data depends on the data, so only its start is known. */
  if (field(d, AT(0, 1), 1)) flatten(global, 1);
  if (function != FILL) added(command, &from, "source", 0);
  added(command, &to, "destination", 1);
}

/* ---- TIU ---- */

enum { CONVOLUTION, DEPTHWISE_OR_POOL, MATRIX_PRODUCT, ELEMENTWISE };
enum { ALIGNED, WEIGHTS, COMPACT, EXPLICIT }; /* how an operand's strides are given */
enum { READS_SUMS = 1, WRITES_SUMS = 2 };     /* of 32 bits */

typedef struct {
  unsigned address, address_bits, is_one_plane, stride_mode, n, c, h, w;
  unsigned n_stride, c_stride, h_stride, w_stride, plane_stride;
} operand_layout;

typedef struct {
  unsigned id, waits_for, tag, task, operand_count, is_bf16, per_channel, partial_sums;
  unsigned adds_to_result, second_is_constant;
  operand_layout result, first, second, third;
} tiu_layout;

static const tiu_layout CV183X = {
    AT(0, 3), AT(0, 19), AT(27, 0), AT(1, 5), AT(1, 17), AT(15, 20), AT(2, 2), AT(3, 25),
    AT(1, 31), AT(2, 14),
    {AT(5, 16), 24, AT(2, 9), AT(2, 17), AT(4, 0), AT(4, 12), AT(4, 24), AT(5, 4),
     AT(16, 0), AT(16, 16), AT(17, 0), AT(17, 16), AT(18, 0)},
    {AT(6, 8), 24, AT(2, 10), AT(2, 19), AT(12, 0), AT(8, 16), AT(8, 28), AT(9, 8),
     AT(18, 16), AT(19, 0), AT(20, 0), AT(20, 16), AT(21, 0)},
    {AT(7, 0), 16, AT(2, 11), AT(2, 21), AT(12, 12), AT(12, 24), AT(9, 20), AT(10, 0),
     AT(21, 16), AT(22, 0), AT(22, 16), AT(23, 0), AT(24, 0)},
    {AT(8, 0), 16, AT(2, 12), AT(2, 23), AT(13, 4), AT(13, 16), AT(13, 28), AT(14, 8),
     AT(24, 16), AT(25, 0), AT(25, 16), AT(26, 0), AT(26, 16)}};

static const tiu_layout LATER_CHIPS = {
    AT(1, 0), AT(1, 16), AT(16, 0), AT(0, 5), AT(0, 14), AT(0, 30), AT(0, 31), AT(3, 11),
    AT(3, 27), AT(10, 17),
    {AT(8, 0), 24, AT(3, 4), AT(10, 20), AT(6, 0), AT(6, 12), AT(6, 24), AT(7, 4),
     AT(16, 16), AT(17, 0), AT(17, 16), AT(18, 0), AT(18, 16)},
    {AT(8, 24), 24, AT(3, 6), AT(10, 22), AT(11, 0), AT(11, 12), AT(12, 0), AT(12, 12),
     AT(19, 0), AT(20, 0), AT(20, 16), AT(21, 0), AT(21, 16)},
    {AT(9, 16), 16, AT(3, 8), AT(10, 24), AT(12, 24), AT(13, 4), AT(13, 16), AT(13, 28),
     AT(22, 0), AT(22, 16), AT(23, 0), AT(24, 0), AT(24, 16)},
    {AT(10, 0), 16, AT(3, 10), AT(10, 26), AT(14, 8), AT(14, 20), AT(15, 0), AT(15, 12),
     AT(25, 0), AT(25, 16), AT(26, 0), AT(26, 16), AT(27, 0)}};

static const tiu_layout *layout(void) { return kfuzz_cv18xx.is_cv183x ? &CV183X : &LATER_CHIPS; }

static void set_strides(kfuzz_access *a, uint32_t mode) {
  a->w_stride = a->element;
  a->h_stride = a->w * a->w_stride;
  a->c_stride = a->h * a->h_stride;
  if (mode == ALIGNED) a->c_stride = divided_up(a->c_stride, ALIGNMENT) * ALIGNMENT;
  a->n_stride = a->c_stride * divided_up(a->address / LANE_BYTES + a->c, kfuzz_cv18xx.lanes);
}

static void set_width(kfuzz_access *a, uint32_t w, uint32_t mode) {
  a->last_w = a->w = w;
  set_strides(a, mode);
}

/* An address of only 16 bits takes its upper bits from the result's. */
static kfuzz_access operand(const void *d, const operand_layout *at, uint64_t result) {
  uint32_t mode = field(d, at->stride_mode, 2);
  kfuzz_access a = {0};
  a.is_local = 1;
  a.address = field(d, at->address, at->address_bits);
  if (at->address_bits == 16) a.address |= result >> 16 << 16;
  a.element = field(d, layout()->is_bf16, 1) ? 2 : 1;
  a.planes = field(d, at->is_one_plane, 1) ? 1 : 2;
  a.plane_stride = field(d, at->plane_stride, 16);
  a.n = field(d, at->n, 12);
  a.c = field(d, at->c, 12);
  a.h = field(d, at->h, 12);
  set_width(&a, field(d, at->w, 12), mode);
  if (mode == WEIGHTS) { /* all the weights of an output channel lie together */
    a.h *= a.n;
    a.n = 1;
    set_strides(&a, COMPACT);
  } else if (mode == EXPLICIT) {
    a.n_stride = field(d, at->n_stride, 16);
    a.c_stride = field(d, at->c_stride, 16);
    a.h_stride = field(d, at->h_stride, 16);
    a.w_stride = field(d, at->w_stride, 16);
  }
  return a;
}

static void decode_tiu(const void *d, kfuzz_command *command) {
  const tiu_layout *at = layout();
  uint32_t task = field(d, at->task, 4), count = field(d, at->operand_count, 2);
  uint32_t sums = field(d, at->partial_sums, 2);
  int has_window = task == CONVOLUTION || task == DEPTHWISE_OR_POOL;
  kfuzz_access result = operand(d, &at->result, 0), first = operand(d, &at->first, 0);
  kfuzz_access second = operand(d, &at->second, result.address);
  kfuzz_access third = operand(d, &at->third, result.address);
  command->id = field(d, at->id, 16);
  command->waits_for = field(d, at->waits_for, 16);
  command->tag = field(d, at->tag, 16);
  if (task == MATRIX_PRODUCT) {
    first.last_w = second.w; /* the field holds this, and not the right matrix's own width */
    set_width(&second, result.w, ALIGNED);
    third.plane_stride = third.n_stride;
    if (field(d, at->per_channel, 1)) third.planes = 4; /* with a multiplier, the bias has 32 bits */
    if (!sums) result.plane_stride = result.n * result.n_stride;
  }
  added(command, &first, has_window ? "input" : "first operand", 0);
  if (count >= 2 && !field(d, at->second_is_constant, 1))
    added(command, &second, has_window ? "weight" : "second operand", 0);
  if (has_window && field(d, at->per_channel, 1)) {
    /* Each channel has a multiplier of 4 bytes and a shift of 1, after any bias of 4. */
    third.planes = third.n = third.h = 1;
    third.c = result.c;
    set_width(&third, count == 3 ? 9 : 5, COMPACT);
    added(command, &third, "quantisation parameters", 0);
  } else if (count == 3 && task != ELEMENTWISE) {
    added(command, &third, "bias", 0);
  }
  if (sums & READS_SUMS) added(command, &result, "partial sums", 0)->planes = 4 / result.element;
  else if (field(d, at->adds_to_result, 1))
    added(command, &result, "partial sums", 0)->planes = 2 / result.element;
  if (sums & WRITES_SUMS) result.planes = 4 / result.element;
  added(command, &result, "result", 1);
}

void kfuzz_decode(kfuzz_engine engine, const void *descriptor, kfuzz_command *command) {
  command->engine = engine;
  command->count = 0;
  (engine == KFUZZ_TIU ? decode_tiu : decode_tdma)(descriptor, command);
}

void kfuzz_set_tag(kfuzz_engine engine, void *descriptor, uint16_t tag) {
  unsigned first = engine == KFUZZ_TIU ? layout()->tag : TDMA_TAG;
  memcpy((unsigned char *)descriptor + first / 8, &tag, sizeof tag);
}

/* ---- Runs of bytes ---- */

static void visit_channel(const kfuzz_access *a, uint32_t lane, uint64_t start, uint64_t w,
                          kfuzz_visitor visit) {
  uint64_t row = w * a->element;
  if (a->w_stride == a->element && a->h_stride == row) {
    visit(a, lane, start, a->h * row);
    return;
  }
  for (uint32_t h = 0; h < a->h; h++, start += a->h_stride)
    if (a->w_stride == a->element) visit(a, lane, start, row);
    else for (uint32_t i = 0; i < w; i++) visit(a, lane, start + i * a->w_stride, a->element);
}

static void visit_across_lanes(const kfuzz_access *a, kfuzz_visitor visit) {
  for (uint64_t at = a->address, end = at + a->w, bytes; at < end; at += bytes) {
    bytes = LANE_BYTES - at % LANE_BYTES;
    if (bytes > end - at) bytes = end - at;
    visit(a, (uint32_t)(at / LANE_BYTES), at % LANE_BYTES, bytes);
  }
}

void kfuzz_each_run(const kfuzz_access *a, kfuzz_visitor visit) {
  uint32_t lanes = a->is_local ? kfuzz_cv18xx.lanes : 1;
  uint64_t first_lane = a->is_local ? a->address / LANE_BYTES : 0;
  uint64_t start = a->address - first_lane * LANE_BYTES;
  if (!a->h || !a->w) return;
  if (a->is_local && (a->is_flat || first_lane >= lanes)) {
    visit_across_lanes(a, visit);
    return;
  }
  for (uint32_t plane = 0; plane < a->planes; plane++)
    for (uint32_t n = 0; n < a->n; n++)
      for (uint32_t c = 0; c < a->c; c++) {
        uint64_t offset = plane * a->plane_stride + n * a->n_stride;
        offset += (first_lane + c) / lanes * a->c_stride;
        visit_channel(a, (uint32_t)((first_lane + c) % lanes), start + offset,
                      c + 1 == a->c ? a->last_w : a->w, visit);
      }
}
#endif
