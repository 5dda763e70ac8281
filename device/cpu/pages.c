/* Small pages cost a kernel misses in the TLB, and spread its tiles unevenly over the L2's sets. */
#include "device/cpu/pages.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256 };

void *pages_allocate(size_t bytes)
{
    void *memory = NULL;
    if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT, bytes) != 0)
        return NULL;
    if (bytes >= HUGE_PAGE)
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}
