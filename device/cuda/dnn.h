/* Attention and convolution through cuDNN's graph API. */
#pragma once

#include <cudnn_graph.h>
#include <pthread.h>

#include "device/device.h"
#include "device/libraries.h"

#define DNN_FUNCTIONS(X)                                                                           \
    X(cudnnGetVersion)                                                                             \
    X(cudnnGetCudartVersion)                                                                       \
    X(cudnnGetErrorString)                                                                         \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnCreate)                                                                                 \
    X(cudnnDestroy)                                                                                \
    X(cudnnSetStream)                                                                              \
    X(cudnnBackendCreateDescriptor)                                                                \
    X(cudnnBackendDestroyDescriptor)                                                               \
    X(cudnnBackendSetAttribute)                                                                    \
    X(cudnnBackendGetAttribute)                                                                    \
    X(cudnnBackendFinalize)                                                                        \
    X(cudnnBackendExecute)

/* A handle serves one thread at a time, and plans are made on several. */
enum { DNN_HANDLES = 4 };

typedef struct {
    pthread_mutex_t lock;
    cudnnHandle_t handle; /* made on first use */
} dnn_handle;

typedef struct {
    library file;
    error_slot absence; /* why it could not be opened */
    size_t version;     /* 10000 * major + 100 * minor + patch */
    DNN_FUNCTIONS(LIBRARY_FIELD)
    dnn_handle handles[DNN_HANDLES];
    _Atomic unsigned next_handle;
} dnn_library;

typedef struct dnn_plan dnn_plan;

bool dnn_open(dnn_library *out, int driver_version);
void dnn_close(dnn_library *self);

bool dnn_serves(dnn_library *self, int sm);        /* if not, `absence` says why */
bool dnn_masks_last_keys(const dnn_library *self); /* see target.h */

dnn_plan *dnn_plan_new(dnn_library *self, const vendor_call *call, size_t *workspace_bytes,
                       error_slot *error);
void dnn_plan_free(dnn_plan *plan);
bool dnn_run(dnn_plan *plan, const vendor_call *call, void *workspace, cudaStream_t stream,
             error_slot *error);
