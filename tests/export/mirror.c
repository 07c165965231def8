/* An adapter for any kernel: it takes its outputs from standard input, and shows what it was given. */
#include <stdio.h>

#include "kfuzz_core.h"

kfuzz_status kfuzz_run(kfuzz_call *call) {
  printf("\nvalues %s\n", call->values);
  for (kfuzz_buffer *each = call->buffers; each; each = each->next) {
    size_t bytes = each->spec.shape.bytes;
    if (each->spec.role == KFUZZ_OUTPUT && fread(each->data, 1, bytes, stdin) < bytes)
      return KFUZZ_ERROR;
    if (each->spec.role != KFUZZ_INPUT) continue;
    printf("input %s ", each->spec.name);
    for (size_t i = 0; i < bytes; i++) printf("%02x", each->data[i]);
    printf("\n");
  }
  return KFUZZ_OK;
}
