/* The protocol is in kfuzz's docs/reference/protocol.md. */
#include "kfuzz_runner.h"

#include "kfuzz_core.h"
#ifdef KFUZZ_TRACE
#include "kfuzz_trace.h"
#endif
#ifdef KFUZZ_DEVICE
#include "kfuzz_device.h"
#endif

#ifndef KFUZZ_TEXT
#define KFUZZ_TEXT 4096 /* bytes for one case's names and values */
#endif
#define MAX_TENSORS 64
#define MAX_PADDING (1ul << 20) /* bytes of alignment, or of over-read */

enum { ASK_HELLO, ASK_CALL };
enum { TIGHT = 1, ANNOUNCE = 2, COMPARISONS = 4, REPORT_SUSPECT = 8, SUSPECT_SHIFT = 8 };
enum { CRASHED = KFUZZ_NO_ROOM + 1, TIMED_OUT, DAMAGED, STARTED, HELLO };

static const kfuzz_port *port;
static kfuzz_call call;
static char text[KFUZZ_TEXT];
static uint32_t token, checksum;
static int ended, calling;

/* ---- The stream. Small writes are buffered, since each may cost a trap or a packet. ---- */

#ifndef KFUZZ_CHUNK
#define KFUZZ_CHUNK 256
#endif
static unsigned char outgoing[KFUZZ_CHUNK];
static size_t waiting;

static void get(void *data, size_t bytes) {
  for (size_t done = 0, moved; done < bytes && !ended; done += moved)
    ended = !(moved = port->read((unsigned char *)data + done, bytes - done));
  checksum = kfuzz_checksum(checksum, data, bytes);
}

static void get_words(uint32_t *words, size_t count) { get(words, count * sizeof *words); }

static void emit(const void *data, size_t bytes) {
  for (size_t done = 0, moved; done < bytes && !ended; done += moved)
    ended = !(moved = port->write((const unsigned char *)data + done, bytes - done));
}

static void flush(void) {
  emit(outgoing, waiting);
  waiting = 0;
}

static void put(const void *data, size_t bytes) {
  checksum = kfuzz_checksum(checksum, data, bytes);
  if (waiting + bytes > sizeof outgoing) flush();
  if (bytes > sizeof outgoing) {
    emit(data, bytes);
    return;
  }
  for (size_t i = 0; i < bytes; i++) outgoing[waiting + i] = ((const unsigned char *)data)[i];
  waiting += bytes;
}

static void put_word(size_t value) {
  uint32_t word = (uint32_t)value;
  put(&word, sizeof word);
}

/* ---- Replies ---- */

static size_t length_of(const char *string) {
  size_t length = 0;
  while (string[length]) length++;
  return length;
}

static void open_reply(int outcome, const char *subject, const char *message, size_t bytes) {
  size_t lengths[2] = {length_of(subject) + 1, length_of(message) + 1};
  put("\xF5kfuzz<\n", 8);
  put_word(token);
  checksum = 1;
  put_word((size_t)outcome);
  put_word(lengths[0] + lengths[1] + bytes);
  put(subject, lengths[0]);
  put(message, lengths[1]);
}

static void close_reply(void) {
  put_word(checksum);
  flush();
}

static void reply(int outcome, const char *subject, const char *message) {
  open_reply(outcome, subject, message, 0);
  close_reply();
}

#ifdef KFUZZ_TRACE
/* The tracing build's outputs are not checked, so it sends its trace instead. */
static void reply_with_results(void) {
  kfuzz_trace trace = kfuzz_trace_end();
  size_t edges = trace.edge_count * sizeof *trace.new_edges;
  size_t comparisons = trace.comparison_count * sizeof *trace.comparisons;
  open_reply(call.outcome, "", "", 4 + edges + comparisons);
  put_word(trace.edge_count);
  put(trace.new_edges, edges);
  put(trace.comparisons, comparisons);
  close_reply();
}
#else
static void reply_with_results(void) {
  const kfuzz_buffer *buffer;
  size_t bytes = 0;
  if (call.outcome != KFUZZ_OK) {
    reply(call.outcome, call.subject, call.message);
    return;
  }
  for (buffer = call.buffers; buffer; buffer = buffer->next)
    if (buffer->spec.role == KFUZZ_OUTPUT) bytes += buffer->spec.shape.bytes;
  open_reply(KFUZZ_OK, "", "", bytes);
  for (buffer = call.buffers; buffer; buffer = buffer->next)
    if (buffer->spec.role == KFUZZ_OUTPUT) put(buffer->data, buffer->spec.shape.bytes);
  close_reply();
}
#endif

static void reply_with_stack(int outcome, const char *subject, const char *message,
                             const uintptr_t *addresses, size_t count) {
  if (!calling) return;
  calling = 0;
  open_reply(outcome, subject, message, 4 * count);
  for (size_t i = 0; i < count; i++) put_word(addresses[i]);
  close_reply();
}

static void report_death(int outcome, const char *cause, const uintptr_t *addresses, size_t count) {
  int blamed = call.outcome == KFUZZ_OVERRUN;
  reply_with_stack(outcome, blamed ? call.subject : "", blamed ? call.message : cause, addresses, count);
}

#ifdef KFUZZ_DEVICE
void kfuzz_failed(int outcome, const char *subject, const char *message,
                  const uintptr_t *addresses, size_t count) {
  reply_with_stack(outcome, subject, message, addresses, count);
}
#endif

void kfuzz_crashed(const char *cause, const uintptr_t *addresses, size_t count) {
  report_death(CRASHED, cause, addresses, count);
}

void kfuzz_timed_out(const uintptr_t *addresses, size_t count) {
  report_death(TIMED_OUT, "", addresses, count);
}

void kfuzz_bad_access(const void *address, int is_write) {
  kfuzz_blame(&call, address, is_write ? "wrote" : "read");
}

/* ---- Requests ---- */

static void watch(uint32_t milliseconds) {
  calling = milliseconds > 0;
  if (port->watch) port->watch(milliseconds, call.filler);
}

/* The adapter cannot continue, and freestanding C has no longjmp, so keep serving from here. */
static void stuck(kfuzz_call *current) {
  watch(0);
  reply(current->outcome, current->subject, current->message);
  kfuzz_end(current);
  kfuzz_serve(port);
}

static void skip(size_t bytes) {
  for (size_t run; bytes && !ended; bytes -= run) {
    run = bytes < sizeof outgoing ? bytes : sizeof outgoing;
    get(outgoing, run);
  }
}

static int is_placement(uint32_t align, uint32_t overread) {
  return align && !(align & (align - 1)) && align <= MAX_PADDING && overread <= MAX_PADDING;
}

/* Validates a tensor's header. The checksum comes too late to stop a corrupt size from making
 * the runner fill or wait for gigabytes. */
static int is_tensor(const uint32_t *words) {
  static const unsigned char element_bytes[] = {1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 1, 1, 1};
  uint32_t role = words[0], dtype = words[4], rank = words[5];
  uint64_t bytes;
  if (role > KFUZZ_ABSENT || !is_placement(words[1], words[2])) return 0;
  if (dtype >= sizeof element_bytes || rank > KFUZZ_MAX_RANK) return 0;
  bytes = role == KFUZZ_ABSENT ? 0 : element_bytes[dtype];
  for (uint32_t i = 0; i < rank; i++) {
    bytes *= words[6 + i];
    if (bytes > UINT32_MAX) return 0;
  }
  return bytes == words[3];
}

static int get_tensor(const char *name) {
  uint32_t words[6 + KFUZZ_MAX_RANK];
  kfuzz_spec spec;
  kfuzz_buffer *buffer;
  get_words(words, sizeof words / sizeof *words);
  if (ended || !is_tensor(words)) return 0;
  spec.name = name;
  spec.role = (kfuzz_role)words[0];
  spec.align = words[1];
  spec.overread = words[2];
  spec.shape.bytes = words[3];
  spec.shape.dtype = (kfuzz_dtype)words[4];
  spec.shape.rank = (int32_t)words[5];
  for (int i = 0; i < KFUZZ_MAX_RANK; i++) spec.shape.dims[i] = (int32_t)words[6 + i];
  buffer = kfuzz_add(&call, &spec);
  if (spec.role == KFUZZ_INPUT && buffer) get(buffer->data, spec.shape.bytes);
  if (spec.role == KFUZZ_INPUT && !buffer) skip(spec.shape.bytes);
  return 1;
}

static void answer_call(void) {
  enum { POISON, FLAGS, TIMEOUT, SCRATCH_ALIGN, SCRATCH_OVERREAD, TEXT_BYTES, TENSORS, WORDS };
  uint32_t head[WORDS], ours, theirs = 0;
  const char *name = text;
  int intact;
  get_words(head, WORDS);
  if (ended) return;
  kfuzz_begin(&call, port->arena, port->arena_bytes, (unsigned char)head[POISON],
              head[FLAGS] & TIGHT);
  call.values = text;
  call.scratch_align = head[SCRATCH_ALIGN];
  call.scratch_overread = head[SCRATCH_OVERREAD];
  intact = head[TEXT_BYTES] < sizeof text && head[TENSORS] <= MAX_TENSORS &&
           is_placement(head[SCRATCH_ALIGN], head[SCRATCH_OVERREAD]);
  if (intact) {
    get(text, head[TEXT_BYTES]);
    text[head[TEXT_BYTES]] = 0;
  }
  for (uint32_t i = 0; intact && i < head[TENSORS]; i++) {
    name += length_of(name) + 1;
    intact = name < text + head[TEXT_BYTES] && get_tensor(name);
  }
  ours = checksum;
  if (intact) get_words(&theirs, 1);
  if (!intact || ours != theirs) {
    reply(DAMAGED, "", "");
  } else {
    if (head[FLAGS] & ANNOUNCE) reply(STARTED, "", "");
    call.stuck = stuck;
    watch(head[TIMEOUT]);
#ifdef KFUZZ_TRACE
    kfuzz_trace_begin(head[FLAGS] & COMPARISONS);
#endif
#ifdef KFUZZ_DEVICE
    kfuzz_device_probe(head[FLAGS] >> SUSPECT_SHIFT, head[FLAGS] & REPORT_SUSPECT);
#endif
    kfuzz_invoke(&call);
    watch(0);
    reply_with_results();
  }
  kfuzz_end(&call);
}

/* Skips whatever an earlier, broken connection left in the stream. */
static void await_marker(void) {
  static const char marker[] = "\xF5kfuzz>\n";
  for (size_t matched = 0; matched < 8 && !ended;) {
    char byte = 0;
    get(&byte, 1);
    matched = byte == marker[matched] ? matched + 1 : byte == marker[0];
  }
}

void kfuzz_serve(const kfuzz_port *given) {
  port = given;
  while (!ended) {
    uint32_t kind = ASK_HELLO;
    await_marker();
    get_words(&token, 1);
    checksum = 1;
    get_words(&kind, 1);
    if (kind == ASK_CALL) {
      answer_call();
    } else if (kind != ASK_HELLO) {
      reply(DAMAGED, "", "");
    } else {
      open_reply(HELLO, "", "", 8);
      put_word(KFUZZ_VERSION);
      put_word(sizeof text - 1);
      close_reply();
    }
  }
}
