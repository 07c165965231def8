/* Joins kfuzz's runner to the board. On your own, make the two hooks use its UART. */
#include <stdio.h>
#include <unistd.h>

#include "kfuzz_runner.h"

static size_t read_some(void *data, size_t bytes) {
  ssize_t moved = read(STDIN_FILENO, data, bytes);
  return moved > 0 ? (size_t)moved : 0;
}

static size_t write_some(const void *data, size_t bytes) {
  ssize_t moved = write(STDOUT_FILENO, data, bytes);
  return moved > 0 ? (size_t)moved : 0;
}

void board_fault(const char *cause, uintptr_t pc, uintptr_t lr) {
  uintptr_t stack[2] = {pc, lr - 2};
  kfuzz_crashed(cause, stack, pc ? 2 : 0);
}

int main(void) {
  static char arena[8 << 20] __attribute__((section(".noinit"))); /* quicker to start */
  static const kfuzz_port port = {read_some, write_some, arena, sizeof arena, NULL};
  setvbuf(stdout, NULL, _IOLBF, 0);
  kfuzz_serve(&port);
  return 0;
}
