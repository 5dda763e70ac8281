/* Matmuls through cuBLASLt. */
#pragma once

#include <cublasLt.h>
#include <pthread.h>

#include "device/device.h"
#include "device/libraries.h"

#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(cublasLtGetVersion)                                                                          \
    X(cublasLtGetStatusString)                                                                     \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutSetAttribute)                                                            \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmul)

typedef struct {
    library file;
    error_slot absence; /* why it could not be opened */
    CUBLAS_FUNCTIONS(LIBRARY_FIELD)
    pthread_mutex_t lock;
    cublasLtHandle_t handle; /* made for the first plan */
} cublas_library;

typedef struct cublas_plan cublas_plan;

bool cublas_open(cublas_library *out, int driver_version);
void cublas_close(cublas_library *self);

cublas_plan *cublas_plan_new(cublas_library *self, const vendor_call *call, size_t *workspace_bytes,
                             error_slot *error);
void cublas_plan_free(const cublas_library *self, cublas_plan *plan);
bool cublas_run(cublas_library *self, const cublas_plan *plan, const vendor_call *call,
                void *workspace, cudaStream_t stream, error_slot *error);
