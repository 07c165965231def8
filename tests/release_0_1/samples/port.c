/* A port as a bare board has one, but on this machine. It uses every name of kfuzz_runner.h. */
#include <signal.h>
#include <unistd.h>

#include "kfuzz_runner.h"

static size_t read_some(void *data, size_t bytes) {
  ssize_t moved = read(0, data, bytes);
  return moved > 0 ? (size_t)moved : 0;
}

static size_t write_some(const void *data, size_t bytes) {
  ssize_t moved = write(1, data, bytes);
  return moved > 0 ? (size_t)moved : 0;
}

static void watch(uint32_t milliseconds, unsigned char poison) {
  (void)poison;
  alarm((milliseconds + 999) / 1000);
}

static void stop(int number, siginfo_t *info, void *context) {
  (void)context;
  if (number == SIGSEGV) kfuzz_bad_access(info->si_addr, 0);
  if (number == SIGALRM)
    kfuzz_timed_out(NULL, 0);
  else
    kfuzz_crashed("BusFault", NULL, 0);
  _exit(1);
}

int main(void) {
  static char arena[64 << 20];
  static const kfuzz_port port = {read_some, write_some, arena, sizeof arena, watch};
  struct sigaction action = {.sa_sigaction = stop, .sa_flags = SA_SIGINFO};
  sigaction(SIGABRT, &action, NULL);
  sigaction(SIGALRM, &action, NULL);
  sigaction(SIGSEGV, &action, NULL);
  kfuzz_serve(&port);
  return 0;
}
