/* What the system says of this machine's processor and memory. */
#pragma once

#include "core/error.h"

typedef struct {
    char model[128];
    uint64_t identity; /* equal where code built for one processor runs on the other */
    int vector_bytes;
    size_t cache_bytes; /* L2 */
    int threads;        /* REEL_THREADS or OMP_NUM_THREADS, else as many as the process may use */
} processor;

bool processor_describe(processor *out, error_slot *error);

/* What the process can still take without swapping or passing its container's limit. */
size_t host_free_bytes(void);
size_t host_total_bytes(void); /* with swap */
