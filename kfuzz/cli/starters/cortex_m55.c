/* Start-up for a bare Cortex-M55, as `qemu-system-arm -M mps3-an547` models it. It calls main(),
 * with newlib's read, write and printf on semihosting, and hands any fault to board_fault(). */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

extern char __bss_start__[], __bss_end__[], stack_bottom[], stack_top[];
extern void (*init_start[])(void), (*init_end[])(void);
void initialise_monitor_handles(void);
int main(void);

__attribute__((weak)) void board_fault(const char *cause, uintptr_t pc, uintptr_t lr) {
  (void)cause, (void)pc, (void)lr;
}

void _fini(void) {}

void reset(void) {
  REGISTER(0xE000ED88) |= 0xFu << 20; /* CPACR: the FPU and the vector unit are on */
  REGISTER(0xE000ED14) |= 1u << 4;    /* CCR: division by zero traps */
  /* Address 0 is memory here. The MPU makes it read-only, so that a write to NULL traps. */
  REGISTER(0xE000ED9C) = 3u << 1;
  REGISTER(0xE000EDA0) = 0x7FFE0u | 1;
  REGISTER(0xE000ED94) = 5;
  __asm__ volatile("msr msplim, %0\n dsb\n isb" : : "r"(stack_bottom) : "memory");
  memset(__bss_start__, 0, (size_t)(__bss_end__ - __bss_start__));
  initialise_monitor_handles();
  for (void (**init)(void) = init_start; init < init_end; init++) (*init)();
  exit(main());
}

__attribute__((used)) static void report_fault(const uint32_t *frame) {
  uint32_t status = REGISTER(0xE000ED28); /* CFSR */
  if (status & 1u << 20) board_fault("stack overflow", 0, 0);
  else board_fault(status & 1u << 25   ? "division by zero"
                   : status & 1u << 24 ? "unaligned access"
                   : status & 0xFF00   ? "BusFault"
                   : status & 0xFF     ? "MemManage fault"
                                       : "UsageFault",
                   frame[6], frame[5]);
  _Exit(1);
}

/* The limit is lifted first, since the stack may be what overflowed. */
__attribute__((naked)) static void fault(void) {
  __asm__ volatile("movs r0, #0\n msr msplim, r0\n mov r0, sp\n b report_fault");
}

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[6])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault}};
