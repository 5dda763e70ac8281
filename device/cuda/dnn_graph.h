/* Describing a cuDNN graph. The first failure sticks, and later calls do nothing. */
#pragma once

#include "device/cuda/dnn.h"

enum { DNN_MOST_DESCRIPTORS = 256, DNN_MOST_OPS = 48, DNN_MOST_BOUND = 24, DNN_MOST_AXES = 5 };

typedef cudnnBackendDescriptor_t descriptor;

typedef struct {
    int rank;
    int64_t sizes[DNN_MOST_AXES], strides[DNN_MOST_AXES];
} dnn_layout;

typedef struct {
    descriptor described;
    dnn_layout layout;
} dnn_tensor;

/* Where a tensor is when the plan runs. */
typedef struct {
    enum { IN_OPERAND, IN_WORKSPACE, BY_VALUE } place;
    int operand;
    size_t offset;
    float value;
} dnn_binding;

struct dnn_plan {
    dnn_library *library;
    const char *title;
    cudnnStatus_t status;
    char reason[512];
    descriptor owned[DNN_MOST_DESCRIPTORS], ops[DNN_MOST_OPS], executable;
    int owned_count, op_count, bound_count;
    int64_t tensor_count, ids[DNN_MOST_BOUND];
    dnn_binding bindings[DNN_MOST_BOUND];
    size_t scratch_bytes; /* the graph's own tensors, ahead of cuDNN's part of the workspace */
};

bool dnn_check(dnn_plan *plan, cudnnStatus_t status);
descriptor dnn_create(dnn_plan *plan, cudnnBackendDescriptorType_t type);
void dnn_set(dnn_plan *plan, descriptor owner, cudnnBackendAttributeName_t name,
             cudnnBackendAttributeType_t type, int64_t count, const void *values);
descriptor dnn_finalize(dnn_plan *plan, descriptor made);
void dnn_add_op(dnn_plan *plan, descriptor op);

#define DNN_SET(plan, owner, name, type, count, ...)                                               \
    dnn_set(plan, owner, CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, __VA_ARGS__)
#define DNN_LINK(plan, owner, name, other)                                                         \
    DNN_SET(plan, owner, name, BACKEND_DESCRIPTOR, 1, (const void *)&(descriptor){other})

cudnnDataType_t dnn_type(reel_dtype dtype);
dnn_layout dnn_dense(int64_t a, int64_t b, int64_t c, int64_t d);
dnn_layout dnn_layout_of(const operand *tensor);

/* A virtual tensor exists only inside the fused kernel. */
dnn_tensor dnn_virtual(dnn_plan *plan, cudnnDataType_t type, dnn_layout layout);
dnn_tensor dnn_bound(dnn_plan *plan, cudnnDataType_t type, dnn_layout layout, int alignment,
                     dnn_binding where);
dnn_tensor dnn_operand(dnn_plan *plan, const vendor_call *call, int number, dnn_layout layout);
dnn_tensor dnn_scratch(dnn_plan *plan, dnn_layout dense); /* f32, in the workspace */
dnn_tensor dnn_scalar(dnn_plan *plan, double value);

void dnn_describe_attention(dnn_plan *plan, const vendor_call *call);
void dnn_describe_attention_backward(dnn_plan *plan, const vendor_call *call);
void dnn_describe_convolution(dnn_plan *plan, const vendor_call *call);
