/* Host memory for kernels. */
#pragma once

#include <stddef.h>

enum { HUGE_PAGE = 2 << 20 };

/* Aligned to 256 bytes, and on as many huge pages as it fills, where the system has them. NULL if
 * there is no memory; `free` releases it. */
void *pages_allocate(size_t bytes);
