/* For qemu's boards, which load each section where it runs, and start with their memory cleared.
 * Give the address of 16 MB of RAM before this script, as in -Wl,--defsym=ram=0x21000000. */
ENTRY(reset)
SECTIONS {
    .vectors 0 : { KEEP(*(.vectors)) }
    .text ram : { *(.text*) }
    .rodata : { *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data ALIGN(0x1000) : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) }
    end = .;
    stack_top = ram + 16M;
}
