/* The runner's port for Linux and other POSIX systems: main(), on standard input and output. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <execinfo.h>
#include <link.h>
#endif

#include "kfuzz_runner.h"
#ifdef KFUZZ_DEVICE
#include "kfuzz_device.h"
#else
#define KFUZZ_MAX_FRAMES 48
#define kfuzz_device_crashed(cause) ((void)0)
#define kfuzz_device_bad_access(address, is_write) ((void)0)
#endif

/* The sanitizers look these up by name, so -fvisibility and -flto must not hide them. */
#define HOOK __attribute__((used, visibility("default")))
#define NAMED(signal) {signal, "killed by " #signal}

static const struct { int number; const char *cause; } fatal[] = {
    NAMED(SIGSEGV), NAMED(SIGBUS), NAMED(SIGFPE), NAMED(SIGILL),
    NAMED(SIGABRT), NAMED(SIGTRAP), NAMED(SIGALRM)};
static FILE *requests;
static int replies;
static pid_t runner; /* a kernel may fork, and its children may end as they like */
static volatile int heap_poison = -1;

static size_t read_some(void *data, size_t bytes) {
  size_t moved = fread(data, 1, bytes, requests);
#ifdef KFUZZ_TRACE
  if (!moved) exit(0); /* which writes the counts for gcov */
#endif
  /* The runner may be serving from within an adapter that is stuck, and must not return to it. */
  if (!moved) _exit(0);
  return moved;
}

static size_t write_some(const void *data, size_t bytes) {
  ssize_t moved;
  do moved = write(replies, data, bytes);
  while (moved < 0 && errno == EINTR);
  if (moved <= 0) _exit(0);
  return (size_t)moved;
}

/* The alarm also ends a hung runner at the far end of ssh, where kfuzz cannot kill it. */
static void watch(uint32_t milliseconds, unsigned char poison) {
  struct itimerval timer = {{0, 0}, {milliseconds / 1000, milliseconds % 1000 * 1000}};
  heap_poison = milliseconds ? poison : -1;
  setitimer(ITIMER_REAL, &timer, NULL);
}

#ifdef __GLIBC__
static uintptr_t load_address;

static int note_load_address(struct dl_phdr_info *program, size_t size, void *unused) {
  (void)size, (void)unused;
  load_address = program->dlpi_addr;
  return 1;
}

/* Collects the stack frames that are in this program, as addresses for addr2line. */
static size_t trace(uintptr_t *addresses) {
  extern char __executable_start, etext;
  void *frames[KFUZZ_MAX_FRAMES];
  size_t count = 0;
  int depth = backtrace(frames, KFUZZ_MAX_FRAMES), interrupted = -1;
  dl_iterate_phdr(note_load_address, NULL);
  for (int i = 0; i < depth; i++) {
    /* Subtract 1 from a return address, so that it points into the call. The interrupted
     * address, which follows our handler and the system's trampoline, is already exact. */
    if ((char *)frames[i] >= &__executable_start && (char *)frames[i] < &etext)
      addresses[count++] = (uintptr_t)frames[i] - load_address - (i != interrupted);
    else if (count && interrupted < 0)
      interrupted = i + 1;
  }
  return count;
}
#else
static size_t trace(uintptr_t *addresses) { return (void)addresses, 0; }
#endif

#ifdef KFUZZ_DEVICE
size_t kfuzz_stack(uintptr_t *addresses) { return trace(addresses); }
#endif

#ifdef KFUZZ_TRACE
void __gcov_dump(void);
#endif

static void on_signal(int number) {
  uintptr_t addresses[KFUZZ_MAX_FRAMES];
  size_t count = trace(addresses), i = 0;
  while (fatal[i].number != number) i++;
  if (getpid() != runner) {
    raise(number); /* which is fatal once we return */
    return;
  }
  if (number != SIGALRM) kfuzz_device_crashed(fatal[i].cause);
  if (number == SIGALRM) kfuzz_timed_out(addresses, count);
  else kfuzz_crashed(fatal[i].cause, addresses, count);
#ifdef KFUZZ_TRACE
  __gcov_dump(); /* or the earlier calls' lines would be lost */
#endif
  _exit(128 + number);
}

static void on_exit_call(void) {
  uintptr_t addresses[KFUZZ_MAX_FRAMES];
  if (getpid() == runner) kfuzz_crashed("called exit()", addresses, trace(addresses));
}

static void catch_deaths(void) {
  static char spare[1 << 16]; /* for a stack that has overflowed */
  stack_t stack;
  struct sigaction action;
  struct rlimit no_core = {0, 0};
  uintptr_t addresses[KFUZZ_MAX_FRAMES];
  memset(&stack, 0, sizeof stack);
  stack.ss_sp = spare;
  stack.ss_size = sizeof spare;
  sigaltstack(&stack, NULL);
  memset(&action, 0, sizeof action);
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) sigaction(fatal[i].number, &action, NULL);
  setrlimit(RLIMIT_CORE, &no_core);
  runner = getpid();
  atexit(on_exit_call);
  trace(addresses); /* the first call loads a library, which a signal handler must not do */
}

/* A report ends in abort(), whose handler above gives the stack. */
HOOK const char *__asan_default_options(void) {
  return "abort_on_error=1:detect_leaks=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:"
         "detect_stack_use_after_return=0:allocator_may_return_null=1:quarantine_size_mb=4:"
         "redzone=256:malloc_context_size=0:print_legend=0:color=never";
}

HOOK const char *__ubsan_default_options(void) {
  return "halt_on_error=1:abort_on_error=1:color=never";
}

HOOK const char *__tsan_default_options(void) {
  return "halt_on_error=1:abort_on_error=1:color=never";
}

#ifdef KFUZZ_ASAN
void *__asan_get_report_address(void);
int __asan_get_report_access_type(void);
size_t __asan_get_report_access_size(void);
void *__asan_region_is_poisoned(void *start, size_t bytes);

HOOK void __asan_on_error(void) {
  /* A wide access may start inside its buffer, so report the first byte outside it. */
  void *start = __asan_get_report_address();
  void *outside = __asan_region_is_poisoned(start, __asan_get_report_access_size());
  kfuzz_device_bad_access(outside ? outside : start, __asan_get_report_access_type());
  kfuzz_bad_access(outside ? outside : start, __asan_get_report_access_type());
}

/* Poisons small heap blocks. Larger ones come fresh from the system, and calloc() relies on
 * their being zero. */
HOOK void __sanitizer_malloc_hook(const volatile void *block, size_t bytes) {
  if (heap_poison >= 0 && bytes <= 32768) memset((void *)(uintptr_t)block, heap_poison, bytes);
}
#endif

int main(void) {
#ifdef KFUZZ_MALLOC
  static char arena[1];
#else
  static char arena[1 << 26];
#endif
  static const kfuzz_port port = {read_some, write_some, arena, sizeof arena, watch};
  /* The kernel can still use printf and getchar, but neither touches the protocol's streams. */
  requests = fdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "rb");
  replies = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
  if (!requests || replies < 0) return 1;
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  setvbuf(stdout, NULL, _IOLBF, 0);
  catch_deaths();
  kfuzz_serve(&port);
  return 0;
}
