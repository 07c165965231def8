/* Records which edges of the user's code a call takes, and what it compares. Only the tracing build
 * has this: gcc and clang call the functions below under -fsanitize-coverage=trace-pc,trace-cmp. */
#include "kfuzz_trace.h"

#ifdef KFUZZ_TRACE
#include <stdlib.h>

#define EDGES (1u << 20) /* an edge is identified by a hash of its two blocks */
#define MAX_NEW_EDGES 65536
#define MAX_COMPARISONS 2048
#define MAX_SWITCH_CASES 32
#define HERE ((uint32_t)((char *)__builtin_return_address(0) - &__executable_start))

enum { LESS = 1, EQUAL = 2, GREATER = 4, BOTH_WAYS = 8 };

extern char __executable_start, etext;
static unsigned char is_taken[EDGES];
static uint32_t new_edges[MAX_NEW_EDGES], new_count;
static kfuzz_comparison comparisons[MAX_COMPARISONS], *latest;
static uint8_t streaks[MAX_COMPARISONS];
static uint32_t comparison_count;
static uint16_t *number_at; /* by site: 1 + the comparison's index, or 0 */
static __thread uint32_t previous;
static __thread int comparing; /* one thread only, as the others' order is not repeatable */

void kfuzz_trace_begin(int with_comparisons) {
  if (!number_at) number_at = (uint16_t *)calloc((size_t)(&etext - &__executable_start), 2);
  for (uint32_t i = 0; i < comparison_count; i++)
    if (!comparisons[i].switch_case) number_at[comparisons[i].site] = 0;
  previous = new_count = comparison_count = 0;
  latest = NULL;
  comparing = with_comparisons && number_at;
}

kfuzz_trace kfuzz_trace_end(void) {
  kfuzz_trace trace = {new_edges, comparisons, new_count, comparison_count};
  if (trace.edge_count > MAX_NEW_EDGES) trace.edge_count = MAX_NEW_EDGES;
  comparing = 0;
  return trace;
}

void __sanitizer_cov_trace_pc(void) {
  uint32_t block = HERE, edge = (previous * 2654435761u >> 12 ^ block) % EDGES;
  previous = block;
  if (!is_taken[edge]) {
    uint32_t place = __atomic_fetch_add(&new_count, 1, __ATOMIC_RELAXED);
    is_taken[edge] = 1;
    if (place < MAX_NEW_EDGES) new_edges[place] = edge;
  }
  if (comparing && latest) {
    if (!latest->next_block) latest->next_block = block;
    if (latest->next_block != block) latest->outcomes |= BOTH_WAYS;
    uint8_t *streak = &streaks[latest - comparisons];
    *streak = latest->next_block != block ? 0 : *streak + (*streak < UINT8_MAX);
    if (*streak > latest->repeats) latest->repeats = *streak;
    latest = NULL;
  }
}

static kfuzz_comparison *added(uint32_t site, uint32_t switch_case, int is_constant, int64_t a,
                               int64_t b) {
  kfuzz_comparison fresh = {site, switch_case, 0, 0, (uint8_t)is_constant, 0, a, b};
  if (comparison_count == MAX_COMPARISONS) return NULL;
  comparisons[comparison_count] = fresh;
  streaks[comparison_count] = 0;
  return &comparisons[comparison_count++];
}

/* Records the outcome. If a comparison is made many times, the closest operands are kept. */
static void note(kfuzz_comparison *entry, int64_t a, int64_t b) {
  entry->outcomes |= a < b ? LESS : a == b ? EQUAL : GREATER;
  if (llabs(a - b) < llabs(entry->a - entry->b)) entry->a = a, entry->b = b;
}

/* A larger number is likely to be an address, which differs from run to run. */
static int is_small(int64_t number) { return number >= INT32_MIN && number <= UINT32_MAX; }

static void compare(uint32_t site, int is_constant, int64_t a, int64_t b) {
  latest = NULL;
  if (site >= (size_t)(&etext - &__executable_start) || !is_small(a) || !is_small(b)) return;
  if (!number_at[site] && added(site, 0, is_constant, a, b))
    number_at[site] = (uint16_t)comparison_count;
  if (number_at[site]) note(latest = &comparisons[number_at[site] - 1], a, b);
}

#define COMPARE(name, type, is_constant) \
  void name(u##type a, u##type b) { if (comparing) compare(HERE, is_constant, (type)a, (type)b); }
COMPARE(__sanitizer_cov_trace_cmp1, int8_t, 0)
COMPARE(__sanitizer_cov_trace_cmp2, int16_t, 0)
COMPARE(__sanitizer_cov_trace_cmp4, int32_t, 0)
COMPARE(__sanitizer_cov_trace_cmp8, int64_t, 0)
COMPARE(__sanitizer_cov_trace_const_cmp1, int8_t, 1)
COMPARE(__sanitizer_cov_trace_const_cmp2, int16_t, 1)
COMPARE(__sanitizer_cov_trace_const_cmp4, int32_t, 1)
COMPARE(__sanitizer_cov_trace_const_cmp8, int64_t, 1)
void __sanitizer_cov_trace_cmpf(float a, float b) { (void)a, (void)b; }
void __sanitizer_cov_trace_cmpd(double a, double b) { (void)a, (void)b; }

/* `cases` holds their count, their width in bits, and then their values. */
void __sanitizer_cov_trace_switch(uint64_t value, uint64_t *cases) {
  uint32_t site = HERE, first = 0;
  if (!comparing) return;
  latest = NULL;
  while (first < comparison_count && comparisons[first].site != site) first++;
  for (uint32_t i = 0; i < cases[0] && i < MAX_SWITCH_CASES; i++) {
    int64_t a = (int32_t)cases[2 + i], b = (int32_t)value;
    if (first + i == comparison_count && !added(site, i + 1, 1, a, b)) return;
    note(&comparisons[first + i], a, b);
  }
}
#endif
