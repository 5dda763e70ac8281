/* Has the driver encode the descriptors of TMA. It counts axes from the innermost. */
#include <cuda.h>
#include <string.h>

#include "device/cuda/cuda_device.h"

typedef struct {
    cuuint64_t sizes[MOST_MAP_AXES], strides[MOST_MAP_AXES];
} extents;

static CUtensorMapDataType map_type(reel_dtype dtype)
{
    static const CUtensorMapDataType types[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, exported,   \
              cuda, cudnn, tma, ...)                                                               \
    [REEL_##id] = CU_TENSOR_MAP_DATA_TYPE_##tma,
#include "core/dtypes.def"
#undef DTYPE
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

/* Even an axis of size 1 needs a legal stride. */
static extents extents_of(const operand *tensor)
{
    extents made = {0};
    for (int i = 0; i < tensor->rank; i++) {
        int axis = tensor->rank - 1 - i;
        made.sizes[i] = (cuuint64_t)tensor->sizes[axis];
        made.strides[i] =
            made.sizes[i] > 1 ? (cuuint64_t)tensor->strides[axis] * dtype_bytes(tensor->dtype) : 16;
    }
    return made;
}

static CUresult encode_tiled(void *entry, const operand *tensor, const map_form *form,
                             CUtensorMap *to)
{
    __typeof__(cuTensorMapEncodeTiled) *encode;
    memcpy((void *)&encode, (void *)&entry, sizeof encode);
    const extents all = extents_of(tensor);
    cuuint32_t box[MOST_MAP_AXES] = {0}, steps[MOST_MAP_AXES] = {1, 1, 1, 1, 1};
    for (int i = 0; i < tensor->rank; i++)
        box[i] = (cuuint32_t)form->box[tensor->rank - 1 - i];
    return encode(to, map_type(tensor->dtype), (cuuint32_t)tensor->rank, tensor->data, all.sizes,
                  all.strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                  map_swizzle(form->swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static CUresult encode_walk(void *entry, const operand *tensor, const map_form *form,
                            CUtensorMap *to)
{
    __typeof__(cuTensorMapEncodeIm2col) *encode;
    memcpy((void *)&encode, (void *)&entry, sizeof encode);
    const extents all = extents_of(tensor);
    const pixel_walk *walk = &form->walk;
    int first[MOST_WALK_AXES] = {0}, last[MOST_WALK_AXES] = {0};
    cuuint32_t steps[MOST_MAP_AXES] = {1, 1, 1, 1, 1};
    for (int i = 0, axis = tensor->rank - 3; axis >= 0; i++, axis--) {
        first[i] = walk->first[axis];
        last[i] = walk->last[axis];
        steps[1 + i] = (cuuint32_t)walk->stride[axis];
    }
    return encode(to, map_type(tensor->dtype), (cuuint32_t)tensor->rank, tensor->data, all.sizes,
                  all.strides + 1, first, last, (cuuint32_t)form->box[1], (cuuint32_t)form->box[0],
                  steps, CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(form->swizzle_bytes),
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

bool cuda_encode_tensor_map(device *self, const operand *tensor, const map_form *form, void *map)
{
    const cuda_device *gpu = cuda_enter(self);
    void *entry = form->walks ? gpu->encode_walk : gpu->encode_tiled;
    if (!entry || tensor->rank > MOST_MAP_AXES)
        return error_set(self->error, REEL_UNSUPPORTED, "%s cannot make this tensor map",
                         self->name);
    CUtensorMap made;
    CUresult status = (form->walks ? encode_walk : encode_tiled)(entry, tensor, form, &made);
    if (status != CUDA_SUCCESS)
        return error_set(self->error, REEL_DEVICE_ERROR,
                         "%s: the driver refused a tensor map (error %d)", self->name, (int)status);
    memcpy(map, &made, sizeof made);
    return true;
}
