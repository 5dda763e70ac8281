/* Host memory for kernels. */
#ifndef REEL_DEVICE_CPU_PAGES_H
#define REEL_DEVICE_CPU_PAGES_H

#include <stddef.h>

/* Aligned to 256 bytes, and on huge pages where the system has them and they would be at least half
 * full. NULL if there is none; `free` releases it. */
void *pages_allocate(size_t bytes);

#endif
