/* Matmuls through OpenBLAS, as tiles that the pool's threads share. */
#ifndef REEL_DEVICE_CPU_BLAS_H
#define REEL_DEVICE_CPU_BLAS_H

#include "device/cpu/pool.h"
#include "device/device.h"
#include "device/libraries.h"

#define CBLAS_GEMM(name, real)                                                                     \
    void (*(name))(int order, int transpose_a, int transpose_b, int m, int n, int k, real alpha,   \
                   const real *a, int lda, const real *b, int ldb, real beta, real *c, int ldc)

typedef struct {
    library file;
    CBLAS_GEMM(cblas_sgemm, float);
    CBLAS_GEMM(cblas_dgemm, double);
    void (*openblas_set_num_threads)(int count);
} blas_library;

bool blas_open(blas_library *out, error_slot *error);

device_plan *blas_plan(const vendor_call *call, error_slot *error); /* release with free */
void blas_run(const blas_library *blas, thread_pool *pool, const device_plan *plan,
              const vendor_call *call);

#endif
