/* Loading and launching kernels on a GPU. */
#include <inttypes.h>
#include <string.h>

#include "device/cuda/cuda_device.h"

enum { SHARED_WITHOUT_ASKING = 32 << 10 };

device_module *cuda_load(device *self, const void *binary, size_t bytes, error_slot *error)
{
    (void)bytes;
    const cuda_device *gpu = cuda_enter(self);
    cudaLibrary_t loaded = NULL;
    cudaError_t status = cudaLibraryLoadData(&loaded, binary, NULL, NULL, 0, NULL, NULL, 0);
    if (!cuda_check(self, status, "loading kernels", error))
        return NULL;
    /* The driver compiles PTX when first asked for a kernel: better here, on many threads. */
    unsigned count = 0;
    if (gpu->driver_version >= DRIVER_WITH_KERNEL_COUNT)
        status = cudaLibraryGetKernelCount(&count, loaded);
    if (cuda_check(self, status, "loading kernels", error))
        return (device_module *)loaded;
    cudaLibraryUnload(loaded);
    return NULL;
}

void cuda_unload(device *self, device_module *module)
{
    cuda_enter(self);
    if (module)
        cudaLibraryUnload((cudaLibrary_t)module);
}

device_function *cuda_find(device *self, device_module *module, const char *name,
                           size_t shared_bytes)
{
    const cuda_device *gpu = cuda_enter(self);
    if (shared_bytes > self->target.shared_bytes) {
        error_set(self->error, REEL_UNSUPPORTED,
                  "kernel %s needs %zu bytes of shared memory, and sm_%d has %zu", name,
                  shared_bytes, self->target.sm, self->target.shared_bytes);
        return NULL;
    }
    cudaKernel_t found = NULL;
    cudaError_t status = cudaLibraryGetKernel(&found, (cudaLibrary_t)module, name);
    if (status == cudaErrorSymbolNotFound)
        error_set(self->error, REEL_INVALID, "kernel %s: its source does not define it", name);
    if (status == cudaSuccess && shared_bytes > SHARED_WITHOUT_ASKING)
        status = cudaKernelSetAttributeForDevice(found, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                 (int)shared_bytes, gpu->ordinal);
    return cuda_check(self, status, "loading kernels", self->error) ? (device_function *)found
                                                                    : NULL;
}

bool cuda_launch(device *self, const kernel_call *call, device_stream *on)
{
    cuda_enter(self);
    if (call->blocks > INT32_MAX)
        return error_set(self->error, REEL_UNSUPPORTED,
                         "a kernel needs %" PRId64 " blocks, and a GPU takes at most %d",
                         call->blocks, INT32_MAX);
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = {.gridDim = {(unsigned)call->blocks, 1, 1},
                                 .blockDim = {(unsigned)call->threads, 1, 1},
                                 .dynamicSmemBytes = call->shared_bytes,
                                 .stream = (cudaStream_t)on,
                                 .attrs = attributes};
    if (call->cluster == WHOLE_GRID)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeCooperative, .val.cooperative = 1};
    else if (call->dependent && self->target.dependent_launch)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                  .val.programmaticStreamSerializationAllowed = 1};
    if (call->cluster > 1)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                  .val.clusterDim = {(unsigned)call->cluster, 1, 1}};
    void *arguments[] = {(void *)call->arguments};
    return cuda_check(self, cudaLaunchKernelExC(&config, call->function, arguments),
                      "launching a kernel", self->error);
}
