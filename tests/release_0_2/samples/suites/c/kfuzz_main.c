/* A main() for a system with a C library. Leave this file out if you have a main() of your own;
 * -ffreestanding does so too. */
#include "kfuzz_suite.h"

#if __STDC_HOSTED__
#include <stdio.h>

static void print(const char *text) {
  fputs(text, stdout);
  /* So that a crash leaves the name of its case in view. */
  if (!kfuzz_suite_dump || *text == '\n') fflush(stdout);
}

int main(void) {
  kfuzz_suite_print = print;
  return kfuzz_suite_run();
}
#endif
