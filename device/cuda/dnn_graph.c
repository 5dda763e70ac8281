/* A thin layer over cuDNN's backend descriptors. */
#include "device/cuda/dnn_graph.h"

enum { SCRATCH_ALIGNMENT = 256, WIDEST_ACCESS = 16 };

bool dnn_check(dnn_plan *plan, cudnnStatus_t status)
{
    if (status != CUDNN_STATUS_SUCCESS && plan->status == CUDNN_STATUS_SUCCESS) {
        plan->status = status;
        plan->library->cudnnGetLastErrorString(plan->reason, sizeof plan->reason);
    }
    return plan->status == CUDNN_STATUS_SUCCESS;
}

static bool has_room(dnn_plan *plan, int count, int most)
{
    return dnn_check(plan, count < most ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR);
}

descriptor dnn_create(dnn_plan *plan, cudnnBackendDescriptorType_t type)
{
    descriptor made = NULL;
    if (!has_room(plan, plan->owned_count, DNN_MOST_DESCRIPTORS) ||
        !dnn_check(plan, plan->library->cudnnBackendCreateDescriptor(type, &made)))
        return NULL;
    plan->owned[plan->owned_count++] = made;
    return made;
}

void dnn_set(dnn_plan *plan, descriptor owner, cudnnBackendAttributeName_t name,
             cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (plan->status == CUDNN_STATUS_SUCCESS)
        dnn_check(plan, plan->library->cudnnBackendSetAttribute(owner, name, type, count, values));
}

descriptor dnn_finalize(dnn_plan *plan, descriptor made)
{
    if (plan->status == CUDNN_STATUS_SUCCESS)
        dnn_check(plan, plan->library->cudnnBackendFinalize(made));
    return made;
}

void dnn_add_op(dnn_plan *plan, descriptor op)
{
    if (has_room(plan, plan->op_count, DNN_MOST_OPS))
        plan->ops[plan->op_count++] = dnn_finalize(plan, op);
}

cudnnDataType_t dnn_type(reel_dtype dtype)
{
    static const cudnnDataType_t types[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, exported,   \
              cuda, cudnn, ...)                                                                    \
    [REEL_##id] = CUDNN_DATA_##cudnn,
#include "core/dtypes.def"
#undef DTYPE
    };
    return types[dtype];
}

dnn_layout dnn_dense(int64_t a, int64_t b, int64_t c, int64_t d)
{
    return (dnn_layout){4, {a, b, c, d}, {b * c * d, c * d, d, 1}};
}

dnn_layout dnn_layout_of(const operand *tensor)
{
    dnn_layout layout = {.rank = tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) {
        layout.sizes[axis] = tensor->sizes[axis];
        layout.strides[axis] = tensor->strides[axis];
    }
    return layout;
}

static dnn_tensor describe(dnn_plan *plan, cudnnDataType_t type, dnn_layout layout,
                           int64_t alignment, const dnn_binding *where)
{
    descriptor made = dnn_create(plan, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    int64_t id = ++plan->tensor_count;
    DNN_SET(plan, made, TENSOR_DATA_TYPE, DATA_TYPE, 1, &type);
    DNN_SET(plan, made, TENSOR_DIMENSIONS, INT64, layout.rank, layout.sizes);
    DNN_SET(plan, made, TENSOR_STRIDES, INT64, layout.rank, layout.strides);
    DNN_SET(plan, made, TENSOR_UNIQUE_ID, INT64, 1, &id);
    DNN_SET(plan, made, TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment);
    DNN_SET(plan, made, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &(bool){!where});
    DNN_SET(plan, made, TENSOR_IS_BY_VALUE, BOOLEAN, 1, &(bool){where && where->place == BY_VALUE});
    if (where && has_room(plan, plan->bound_count, DNN_MOST_BOUND)) {
        plan->ids[plan->bound_count] = id;
        plan->bindings[plan->bound_count++] = *where;
    }
    return (dnn_tensor){dnn_finalize(plan, made), layout};
}

dnn_tensor dnn_virtual(dnn_plan *plan, cudnnDataType_t type, dnn_layout layout)
{
    return describe(plan, type, layout, WIDEST_ACCESS, NULL);
}

dnn_tensor dnn_bound(dnn_plan *plan, cudnnDataType_t type, dnn_layout layout, int alignment,
                     dnn_binding where)
{
    return describe(plan, type, layout, alignment < WIDEST_ACCESS ? alignment : WIDEST_ACCESS,
                    &where);
}

dnn_tensor dnn_operand(dnn_plan *plan, const vendor_call *call, int number, dnn_layout layout)
{
    const operand *tensor = &call->operands[number];
    return dnn_bound(plan, dnn_type(tensor->dtype), layout, tensor->alignment,
                     (dnn_binding){.place = IN_OPERAND, .operand = number});
}

dnn_tensor dnn_scratch(dnn_plan *plan, dnn_layout dense)
{
    dnn_binding where = {.place = IN_WORKSPACE, .offset = plan->scratch_bytes};
    size_t bytes = (size_t)(dense.sizes[0] * dense.strides[0]) * sizeof(float);
    plan->scratch_bytes += (bytes + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    return dnn_bound(plan, CUDNN_DATA_FLOAT, dense, WIDEST_ACCESS, where);
}

dnn_tensor dnn_scalar(dnn_plan *plan, double value)
{
    return dnn_bound(plan, CUDNN_DATA_FLOAT, dnn_dense(1, 1, 1, 1), WIDEST_ACCESS,
                     (dnn_binding){.place = BY_VALUE, .value = (float)value});
}
