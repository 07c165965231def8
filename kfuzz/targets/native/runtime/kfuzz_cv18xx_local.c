/* Checks each command's use of local memory.
 *
 * On the chip the two engines run at once, and a command waits only for the one whose id it holds.
 * The simulator runs one command at a time, so a race gives it a result that the chip need not.
 * This file therefore records which command last read and wrote each byte, and requires that the
 * other engine has waited for that command before it touches the byte. */
#include "kfuzz.h"

#ifdef KFUZZ_DEVICE
#include <string.h>

#include "kfuzz_cv18xx_internal.h"

void bm_cmodel_write_lmem(void *model, uint64_t address, const void *data, size_t bytes);

#define MAX_ID 0xFFFF
#define OPERANDS 8 /* more than any command has */

/* A *mark* is OPERANDS times a command's number, plus the index of its operand. Numbers count an
 * engine's commands since the call began, so 0 means untouched. */
typedef struct { uint32_t by[2][2]; /* engine, and whether it wrote */ } marks;

typedef struct {
  uint32_t tag;
  const char *operands[OPERANDS];
} past_command;

typedef struct {
  uint32_t before; /* the number of its commands in earlier submits */
  uint32_t id, waited_for;
  past_command past[MAX_ID + 1];
} engine_state;

static marks touched[MAX_LANES][LANE_BYTES];
static uint32_t lane_reach[MAX_LANES]; /* past which no byte has a mark */
static engine_state engines[2];
static const kfuzz_command *command;

void kfuzz_poison_local(void) {
  static unsigned char poison[LANE_BYTES];
  memset(poison, kfuzz_cv18xx.filler, sizeof poison);
  for (uint32_t lane = 0; lane < kfuzz_cv18xx.lanes; lane++) {
    bm_cmodel_write_lmem(kfuzz_cv18xx.model, lane * LANE_BYTES, poison, sizeof poison);
    memset(touched[lane], 0, lane_reach[lane] * sizeof(marks));
    lane_reach[lane] = 0;
  }
  for (int i = 0; i < 2; i++) engines[i].before = engines[i].id = engines[i].waited_for = 0;
}

void kfuzz_begin_submit(void) {
  for (int i = 0; i < 2; i++) {
    engines[i].before += engines[i].id;
    engines[i].id = engines[i].waited_for = 0;
  }
}

typedef struct {
  const kfuzz_origin *origin;
  const char *operand;
  int is_write;
} party;

static void report_overlap(const kfuzz_access *access, uint32_t mark, int wrote, uint32_t lane,
                           uint64_t byte) {
  const engine_state *other = &engines[!command->engine];
  const past_command *past = &other->past[mark / OPERANDS - other->before];
  party now = {kfuzz_current, access->operand, access->is_write};
  party earlier = {kfuzz_origin_of(past->tag), past->operands[mark % OPERANDS], wrote};
  party tdma = command->engine == KFUZZ_TDMA ? now : earlier;
  party tiu = command->engine == KFUZZ_TDMA ? earlier : now;
  kfuzz_fail("broken-rule", "parallel-overlap", tdma.origin, tiu.origin,
             "%s{1} %s byte %llu of lane %u while %s{2} %s it as its %s. They run at the same "
             "time, since no parallel_disable lies between them",
             tdma.origin->operation, tdma.is_write ? "writes" : "reads", (unsigned long long)byte,
             lane, tiu.origin->operation, tiu.is_write ? "writes" : "reads", tiu.operand);
}

static void check_bounds(const kfuzz_access *access, uint32_t lane, uint64_t end) {
  const char *operation = kfuzz_current->operation;
  if (lane >= kfuzz_cv18xx.lanes)
    kfuzz_fail("broken-rule", "local-memory", kfuzz_current, NULL,
               "the %s of %s{1} is in lane %u, and the chip has %u lanes", access->operand,
               operation, lane, kfuzz_cv18xx.lanes);
  if (end > LANE_BYTES)
    kfuzz_fail("broken-rule", "local-memory", kfuzz_current, NULL,
               "the %s of %s{1} reaches byte %llu of lane %u, which has %u bytes", access->operand,
               operation, (unsigned long long)end - 1, lane, LANE_BYTES);
}

static void probe_if_unwritten(const kfuzz_access *access, uint32_t lane, uint64_t byte) {
  const marks *last = &touched[lane][byte];
  unsigned char flipped = OTHER_POISON(kfuzz_cv18xx.filler);
  if (last->by[KFUZZ_TIU][1] || last->by[KFUZZ_TDMA][1]) return;
  switch (kfuzz_suspect(access->operand)) {
    case KFUZZ_LEAVE: return;
    case KFUZZ_FLIP:
      bm_cmodel_write_lmem(kfuzz_cv18xx.model, lane * LANE_BYTES + byte, &flipped, 1);
      return;
    case KFUZZ_REPORT:
      kfuzz_fail("uninitialised", "local memory", kfuzz_current, NULL,
                 "the result depends on local memory that no command has written: %s{1} read byte "
                 "%llu of lane %u as its %s",
                 kfuzz_current->operation, (unsigned long long)byte, lane, access->operand);
  }
}

static void touch(const kfuzz_access *access, uint32_t lane, uint64_t start, uint64_t bytes) {
  kfuzz_engine own = command->engine, other = own == KFUZZ_TIU ? KFUZZ_TDMA : KFUZZ_TIU;
  uint32_t mark = (engines[own].before + command->id) * OPERANDS + (access - command->accesses);
  uint32_t running = (engines[other].before + engines[own].waited_for + 1) * OPERANDS;
  int is_write = access->is_write, probes = !is_write && kfuzz_is_probing();
  check_bounds(access, lane, start + bytes);
  if (lane_reach[lane] < start + bytes) lane_reach[lane] = (uint32_t)(start + bytes);
  for (uint64_t byte = start; byte < start + bytes; byte++) {
    marks *last = &touched[lane][byte];
    if (last->by[other][1] >= running) report_overlap(access, last->by[other][1], 1, lane, byte);
    if (is_write && last->by[other][0] >= running)
      report_overlap(access, last->by[other][0], 0, lane, byte);
    if (probes) probe_if_unwritten(access, lane, byte);
    last->by[own][is_write] = mark;
  }
}

void kfuzz_check_local(const kfuzz_command *next) {
  engine_state *own = &engines[next->engine];
  command = next;
  /* When an engine's ids run out, both engines finish their work and start again from 1. */
  if (next->id <= own->id) kfuzz_begin_submit();
  own->id = next->id;
  /* An engine runs its commands in order, so one command's wait also holds for those after it. */
  if (own->waited_for < next->waits_for) own->waited_for = next->waits_for;
  own->past[next->id].tag = next->tag;
  for (int i = 0; i < next->count; i++) {
    own->past[next->id].operands[i] = next->accesses[i].operand;
    if (next->accesses[i].is_local) kfuzz_each_run(&next->accesses[i], touch);
  }
}
#endif
