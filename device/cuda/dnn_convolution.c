/* A convolution, or one of its two gradients, as a cuDNN graph of one op. */
#include "core/convolution.h"
#include "device/cuda/dnn_graph.h"

/* The attributes' names differ among the three ops. `tensors` are in the call's order. */
typedef struct {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t alpha, beta, settings, tensors[3];
} convolution_kind;

#define KIND(type, prefix, ...)                                                                    \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, NAME(prefix, ALPHA),              \
            NAME(prefix, BETA), NAME(prefix, CONV_DESC), __VA_ARGS__                               \
    }
#define NAME(prefix, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##name

static const convolution_kind forward =
    KIND(FORWARD, FORWARD, {NAME(FORWARD, X), NAME(FORWARD, W), NAME(FORWARD, Y)});
static const convolution_kind to_input =
    KIND(BACKWARD_DATA, BWD_DATA, {NAME(BWD_DATA, DY), NAME(BWD_DATA, W), NAME(BWD_DATA, DX)});
static const convolution_kind to_weight = KIND(
    BACKWARD_FILTER, BWD_FILTER, {NAME(BWD_FILTER, DY), NAME(BWD_FILTER, X), NAME(BWD_FILTER, DW)});

static bool has_channels_first(const operand *tensor)
{
    return tensor->sizes[CHANNEL_AXIS] > 1 && tensor->strides[CHANNEL_AXIS] != 1;
}

/* cuDNN tells the format from the strides, those of axes of size 1 included. Such an operand fits
 * either format, and is given the one that the others have. */
static dnn_layout image_layout(const operand *tensor, bool channels_last)
{
    dnn_layout layout = dnn_layout_of(tensor);
    int64_t span = 1;
    for (int place = layout.rank - 1; place >= 0; place--) {
        int axis = place;
        if (channels_last && place != BATCH_AXIS)
            axis = place == layout.rank - 1 ? CHANNEL_AXIS : place + 1;
        if (layout.sizes[axis] == 1)
            layout.strides[axis] = span;
        span = layout.sizes[axis] * layout.strides[axis];
    }
    return layout;
}

static descriptor describe_settings(dnn_plan *plan, const convolution_attributes *is, int64_t axes,
                                    cudnnDataType_t math)
{
    descriptor made = dnn_create(plan, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    DNN_SET(plan, made, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &math);
    DNN_SET(plan, made, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1,
            &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    DNN_SET(plan, made, CONVOLUTION_SPATIAL_DIMS, INT64, 1, &axes);
    DNN_SET(plan, made, CONVOLUTION_PRE_PADDINGS, INT64, axes, is->padding);
    DNN_SET(plan, made, CONVOLUTION_POST_PADDINGS, INT64, axes, is->padding);
    DNN_SET(plan, made, CONVOLUTION_DILATIONS, INT64, axes, is->dilation);
    DNN_SET(plan, made, CONVOLUTION_FILTER_STRIDES, INT64, axes, is->stride);
    return dnn_finalize(plan, made);
}

static void set_factor(dnn_plan *plan, descriptor op, cudnnBackendAttributeName_t name,
                       bool is_double, double value)
{
    float single = (float)value;
    dnn_set(plan, op, name, is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT, 1,
            is_double ? (const void *)&value : &single);
}

/* The groups follow from the channels of the input and of the weight. */
void dnn_describe_convolution(dnn_plan *plan, const vendor_call *call)
{
    const convolution_kind *kind = call->op->op == OP_CONVOLUTION            ? &forward
                                   : call->op->op == OP_CONVOLUTION_TO_INPUT ? &to_input
                                                                             : &to_weight;
    const operand *operands = call->operands;
    bool is_double = operands[0].dtype == REEL_F64;
    bool channels_last = !has_channels_first(&operands[0]) && !has_channels_first(&operands[1]) &&
                         !has_channels_first(&operands[2]);
    descriptor settings =
        describe_settings(plan, call->op->is.convolution, operands[0].rank - FIRST_SPATIAL_AXIS,
                          is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT);
    descriptor op = dnn_create(plan, kind->type);
    for (int i = 0; i < COUNT_OF(kind->tensors); i++) {
        dnn_tensor tensor = dnn_operand(plan, call, i, image_layout(&operands[i], channels_last));
        dnn_set(plan, op, kind->tensors[i], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                (const void *)&tensor.described);
    }
    dnn_set(plan, op, kind->settings, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&settings);
    set_factor(plan, op, kind->alpha, is_double, 1);
    set_factor(plan, op, kind->beta, is_double, 0);
    dnn_add_op(plan, op);
}
