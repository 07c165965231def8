/* The memory of the MPS3 AN547 board. qemu loads each section in place. */
MEMORY {
  ITCM (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  DDR (rw) : ORIGIN = 0x60000000, LENGTH = 64M
}
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } > ITCM
  .ARM.extab : { *(.ARM.extab*) } > ITCM
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } > ITCM
  .rodata : { *(.rodata*) } > DDR
  .init_array : { init_start = .; KEEP(*(SORT(.init_array*))) init_end = .; } > DDR
  .data : { *(.data*) } > DDR
  .bss (NOLOAD) : { __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; } > DDR
  .noinit (NOLOAD) : { *(.noinit*) } > DDR
  end = .; /* of all but the heap and the stack */
  stack_top = ORIGIN(DDR) + LENGTH(DDR);
  stack_bottom = stack_top - 1M;
}
