/* The least that a Cortex-M needs before main(), on qemu's boards. printf() and exit() reach the host by semihosting.
 * On a real board, use the vendor's start-up file and linker script instead. */
#include <stdint.h>
#include <stdlib.h>

extern char stack_top[];
void initialise_monitor_handles(void);
int main(void);

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* Turn on the FPU, and with it Helium. */
    __asm volatile("dsb; isb");
    initialise_monitor_handles();
    exit(main());
}

static void fault(void) { _Exit(99); }

void _fini(void) {}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, reset, fault, fault};
