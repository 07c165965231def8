/* Serves many streams in one process. Each comes on standard input after its length, and the
 * replies to it go to standard output, followed by a line that ends them. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "kfuzz_runner.c" /* for its state, which is reset between streams */

static unsigned char stream[1 << 16];
static size_t length, position;
static int in_adapter;
static jmp_buf finished;

static size_t read_some(void *data, size_t bytes) {
  if (position == length && in_adapter) longjmp(finished, 1); /* where a real port would exit */
  if (bytes > length - position) bytes = length - position;
  memcpy(data, stream + position, bytes);
  position += bytes;
  return bytes;
}

static size_t write_some(const void *data, size_t bytes) { return fwrite(data, 1, bytes, stdout); }

/* Reads values in every way, and every element that a shape promises. */
kfuzz_status kfuzz_run(kfuzz_call *current) {
  const kfuzz_shape *shape;
  const unsigned char *x;
  volatile size_t sum = 0;
  size_t count = 1;
  in_adapter++; /* calls nest, once one is stuck */
  sum += (size_t)kfuzz_is(current, "dtype", "int8") + (size_t)kfuzz_int(current, "width");
  sum += (size_t)kfuzz_item(current, "perm", 1) + (kfuzz_float(current, "scale") > 0);
  x = kfuzz_input(current, "x");
  if ((shape = kfuzz_shape_of(current, "x")) && x) {
    for (int axis = 0; axis < shape->rank; axis++) count *= (size_t)shape->dims[axis];
    for (size_t i = 0; i < count; i++) sum += x[i];
  }
  kfuzz_input(current, "bias");
  kfuzz_output(current, "y");
  memset(kfuzz_scratch(current, 9), 0, 9);
  in_adapter--;
  return KFUZZ_OK;
}

int main(void) {
  static char arena[1 << 16];
  static const kfuzz_port given = {read_some, write_some, arena, sizeof arena, NULL};
  uint32_t bytes;
  while (fread(&bytes, sizeof bytes, 1, stdin) == 1 && bytes <= sizeof stream) {
    length = fread(stream, 1, bytes, stdin);
    position = waiting = 0;
    ended = in_adapter = 0;
    if (!setjmp(finished)) kfuzz_serve(&given);
    kfuzz_end(&call);
    fputs("\nend of the stream\n", stdout);
  }
  return 0;
}
