/* Loading and launching kernels on a GPU. */
#include <cuda.h>
#include <inttypes.h>
#include <string.h>

#include "device/cuda/cuda_device.h"

enum { SHARED_WITHOUT_ASKING = 32 << 10, MOST_MAP_AXES = 5 };

device_module *cuda_load(device *self, const void *binary, size_t bytes, error_slot *error)
{
    (void)bytes;
    cuda_enter(self);
    cudaLibrary_t loaded = NULL;
    cudaError_t status = cudaLibraryLoadData(&loaded, binary, NULL, NULL, 0, NULL, NULL, 0);
    if (!cuda_check(self, status, "loading kernels", error))
        return NULL;
    /* The driver compiles PTX when first asked for a kernel: better here, on many threads. */
    unsigned count = 0;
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
    cuda_enter(self);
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
        status = cudaFuncSetAttribute(found, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      (int)shared_bytes);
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
    if (call->dependent && self->target.dependent_launch)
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

static CUtensorMapDataType map_type(reel_dtype dtype)
{
    static const CUtensorMapDataType types[] = {
        [REEL_F32] = CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        [REEL_F64] = CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        [REEL_BF16] = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        [REEL_F16] = CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        [REEL_I32] = CU_TENSOR_MAP_DATA_TYPE_INT32,
        [REEL_I64] = CU_TENSOR_MAP_DATA_TYPE_INT64,
        [REEL_BOOL] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
    };
    return types[dtype];
}

static CUtensorMapSwizzle map_swizzle(int bytes)
{
    return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
           : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
           : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                         : CU_TENSOR_MAP_SWIZZLE_NONE;
}

/* The driver counts axes from the innermost, and wants a legal stride even for an axis of size 1.
 */
bool cuda_encode_tensor_map(device *self, const operand *of, const int *box, int swizzle_bytes,
                            void *map)
{
    __typeof__(cuTensorMapEncodeTiled) *encode;
    memcpy((void *)&encode, (void *)&cuda_enter(self)->encode_tiled, sizeof encode);
    if (!encode || of->rank > MOST_MAP_AXES)
        return error_set(self->error, REEL_UNSUPPORTED, "%s cannot make this tensor map",
                         self->name);
    cuuint64_t sizes[MOST_MAP_AXES] = {0}, strides[MOST_MAP_AXES] = {0};
    cuuint32_t box_sizes[MOST_MAP_AXES] = {0}, steps[MOST_MAP_AXES] = {1, 1, 1, 1, 1};
    for (int i = 0; i < of->rank; i++) {
        int axis = of->rank - 1 - i;
        sizes[i] = (cuuint64_t)of->sizes[axis];
        strides[i] = sizes[i] > 1 ? (cuuint64_t)of->strides[axis] * dtype_bytes(of->dtype) : 16;
        box_sizes[i] = (cuuint32_t)box[axis];
    }
    CUtensorMap made;
    CUresult status =
        encode(&made, map_type(of->dtype), (cuuint32_t)of->rank, of->data, sizes, strides + 1,
               box_sizes, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(swizzle_bytes),
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS)
        return error_set(self->error, REEL_DEVICE_ERROR,
                         "%s: the driver refused a tensor map (error %d)", self->name, (int)status);
    memcpy(map, &made, sizeof made);
    return true;
}
