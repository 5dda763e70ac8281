/* A strided matmul in the terms of a row-major BLAS. */
#pragma once

#include "device/device.h"

enum { GEMM_LEFT, GEMM_RIGHT, GEMM_RESULT, GEMM_MATRICES };

typedef struct {
    int operand; /* its number in the call */
    bool transposed;
    int64_t leading;                      /* the stride between its stored rows */
    int64_t batch_strides[REEL_MAX_RANK]; /* innermost first */
} gemm_matrix;

/* result[m, n] = left[m, k] x right[k, n]. The result is never transposed: where the call's is, the
 * operands have changed places. Leading axes are joined where all three matrices allow it. */
typedef struct {
    int64_t m, n, k;
    gemm_matrix matrices[GEMM_MATRICES];
    int batch_rank; /* at least 1 */
    int64_t batch_sizes[REEL_MAX_RANK], batches;
} gemm;

/* The call must have no empty operand. Fails if a layout is not one that device/vendor.h allows. */
bool gemm_describe(const vendor_call *call, gemm *out, error_slot *error);

/* The addend, if the call is a product that has one. Otherwise its result. */
const operand *gemm_start(const vendor_call *call);

/* Where a matrix of one batch starts, in elements. */
int64_t gemm_offset(const gemm *problem, int matrix, int64_t batch);
