/* What the compiler may assume of a device. A target can be named without having the device. */
#ifndef REEL_DEVICE_TARGET_H
#define REEL_DEVICE_TARGET_H

#include <reel/types.h>

typedef struct {
    bool cuda;
    int sm;     /* whose instructions kernels may use: 75, 80, 89, 90, ...; 0 on a CPU */
    bool wgmma; /* kernels are built for sm_90a */
    bool dependent_launch;
    int processors;      /* multiprocessors, or CPU threads */
    size_t shared_bytes; /* the most that one block may have */
    size_t cache_bytes;  /* L2 */
    int vector_bytes;    /* of the widest load */
    bool has_blas;       /* cuBLASLt */
    bool has_cudnn;
    const struct cpu_level *level; /* NULL for a GPU, and for all that this processor has */
} target;

/* "cpu", "x86-64-v3", "sm_75", "sm_90", ...: a typical device of that kind with all its libraries.
 */
bool target_named(const char *name, target *out);

#endif
