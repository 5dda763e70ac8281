/* What the compiler may assume of a device. A target can be named without having the device. */
#pragma once

#include <reel/types.h>

typedef struct {
    bool cuda;
    int sm; /* whose instructions kernels may use: 75, 80, 89, 90, ...; 0 on a CPU */
    /* What those include. The compiler asks these, and not the number. */
    bool has_bf16, has_async_copies, has_tma, has_clusters, dependent_launch;
    bool has_fp8, has_wgmma;
    int processors;      /* multiprocessors, or CPU threads */
    size_t shared_bytes; /* the most that one block may have */
    size_t cache_bytes;  /* L2 */
    int vector_bytes;    /* of the widest load */
    bool has_blas;       /* cuBLASLt */
    bool has_cudnn;
    /* Up to 9.15.0, its attention's backward needs a padding mask unless the keys fill whole tiles
     * of 128. A named target does not count on a later one. */
    bool cudnn_masks_last_keys;
    const struct cpu_level *level; /* NULL for a GPU, and for all that this processor has */
} target;

/* Sets `sm` and what follows from it. `specific` adds the instructions that later cards lack, for
 * kernels that are built for sm_90a. */
void target_set_instructions(target *gpu, int sm, bool specific);

/* Whether the templates have matrix instructions for operands of this dtype. */
static inline bool target_multiplies(const target *on, reel_dtype dtype)
{
    if (dtype == REEL_E4M3 || dtype == REEL_E5M2)
        return on->has_wgmma;
    return on->cuda && (dtype == REEL_F16 || (dtype == REEL_BF16 && on->has_bf16));
}

/* "cpu", "x86-64-v3", "sm_75", "sm_90", ...: a typical device of that kind with all its libraries.
 */
bool target_named(const char *name, target *out);
