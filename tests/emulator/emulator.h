/* Runs CUDA kernels on the CPU, for tests. Each thread of a block is a fiber.
 *
 * Whatever the hardware leaves open is decided against the kernel. Shared memory starts as NaNs.
 * One thread runs until it has to wait: the lowest first in even clusters, the highest in odd ones.
 * An asynchronous copy or product takes effect as late as it may, and a copy spoils its target at
 * once. So a missing barrier or wait gives a wrong answer every time, instead of now and then.
 *
 * The script `compile` builds CUDA source against cuda.hh, which calls the functions here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For the host. Both functions return NULL, or what went wrong. */

typedef struct {
    int64_t blocks;
    int threads;
    size_t shared_bytes; /* dynamic */
    int cluster;         /* blocks; 0 for none */
} emulator_grid;

const char *emulator_launch(const emulator_grid *grid, void (*kernel)(const void *arguments),
                            const void *arguments);

typedef enum {
    EMULATOR_BF16,
    EMULATOR_F16,
    EMULATOR_F32,
    EMULATOR_E4M3,
    EMULATOR_E5M2
} emulator_element;

/* Stands in the 128 bytes of a CUtensorMap. Axes go innermost first. */
typedef struct {
    void *base;
    int64_t strides[5]; /* in bytes */
    int64_t sizes[5];
    short box[5];
    int rank, swizzle_bytes;
    emulator_element element;
    /* In im2col mode, where the box is channels and pixels: along width, height and depth. */
    struct {
        signed char first, last, stride;
    } walk[3];
} emulator_tensor_map;

/* Applies the rules of cuTensorMapEncodeTiled. */
const char *emulator_check_tensor_map(const emulator_tensor_map *map);

/* For kernels. Shared memory is addressed by offsets, as in PTX. */

typedef struct {
    unsigned x, y, z;
} emulator_index;

typedef struct {
    emulator_index thread, block, threads, blocks;
    unsigned cluster_rank;
} emulator_position;
extern emulator_position emulator_here;

/* Ends the launch. */
__attribute__((noreturn, format(printf, 1, 2))) void emulator_fail(const char *format, ...);

void *emulator_dynamic_shared(void);
void *emulator_static_shared(const void *declaration, size_t bytes, size_t alignment);
unsigned emulator_shared_address(const void *pointer);
void *emulator_shared_pointer(unsigned address, size_t bytes, size_t alignment);

/* `threads` is 0 for all that have not exited. A waiting thread learns how many voted true. */
int emulator_barrier(int barrier, int threads, bool waits, bool vote);
void emulator_cluster_sync(void);
void emulator_sleep(void); /* lets every other thread run, and later blocks start */

/* Waits for the lanes in `mask`. Then one of them calls `work` with what each brought, which is
 * NULL for a lane that takes no part. */
typedef void emulator_teamwork(void *const *brought);
void emulator_warp_meet(unsigned mask, void *mine, emulator_teamwork *work);

float emulator_widen(uint16_t bits, emulator_element element);
uint16_t emulator_narrow(float value, emulator_element element);

void emulator_move_matrices(unsigned *registers, int count, unsigned address, bool transpose,
                            bool store);
/* d[16x8] += a[16xdepth] b[depthx8]; f32 operands are TF32, with a depth of 8. */
void emulator_mma(float *d, const unsigned *a, const unsigned *b, int depth,
                  emulator_element element);

typedef struct {
    float *d;
    int width;
    emulator_element element;
    bool accumulate, transpose_a, transpose_b, a_in_registers;
    uint64_t a, b; /* descriptors */
    unsigned a_registers[4];
    emulator_element b_element;
} emulator_product;
void emulator_wgmma(const emulator_product *product);

/* The three kinds of work that a thread starts, commits in groups and waits for. */
typedef enum { EMULATOR_COPIES, EMULATOR_STORES, EMULATOR_PRODUCTS } emulator_queue;
void emulator_commit(emulator_queue queue);
void emulator_wait(emulator_queue queue, int pending_groups);

void emulator_cp_async(unsigned address, const void *source, int bytes, int source_bytes);

void emulator_mbarrier_init(unsigned barrier, int arrivals);
void emulator_mbarrier_arrive(unsigned barrier, unsigned cluster_rank, unsigned expected_bytes);
void emulator_mbarrier_wait(unsigned barrier, unsigned parity);

/* A box of `map` at `corner`; or, if `rank` is 0, `bytes` at `global`. */
typedef struct {
    unsigned tile;
    const void *map;
    int rank, corner[5];
    void *global;
    unsigned bytes;
    int walks, tap[3]; /* im2col mode, and its offsets along width, height and depth */
    bool adds;         /* a store of floats, to what is there */
} emulator_transfer;
void emulator_tma_load(const emulator_transfer *transfer, unsigned barrier, unsigned cluster_mask);
void emulator_tma_store(const emulator_transfer *transfer);

#ifdef __cplusplus
}
#endif
