/* Small pages cost a kernel misses in the TLB, and spread its tiles unevenly over the L2's sets. */
#include "device/cpu/pages.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

void *pages_allocate(size_t bytes)
{
    if (bytes > SIZE_MAX - HUGE_PAGE)
        return NULL;
    const size_t huge = (bytes + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
    void *memory = NULL;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : ALIGNMENT, huge > bytes ? huge : bytes) != 0)
        return NULL;
    if (huge)
        madvise(memory, huge, MADV_HUGEPAGE);
    return memory;
}
