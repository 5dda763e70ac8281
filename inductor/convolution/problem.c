/* Describes a convolution with its channels last as a product with patches:
 *
 *     output[pixel, filter]          = patches(image)[pixel, tap x channel] x weight
 *     image[pixel, channel]          = patches(output)[pixel, tap x filter] x weight
 *     weight[filter, tap x channel]  = output[filter, pixel] x patches(image) */
#include "inductor/convolution/problem.h"

#include "core/convolution.h"
#include "inductor/plan/view.h"

#include <stdlib.h>

enum { BOX_CHANNELS = 64, ALIGNED_ELEMENTS = 8, LARGEST_EXTENT = 1 << 30 };

/* The template walks images of two spatial axes. */
enum { IMAGES, CHANNELS, HEIGHT, WIDTH, AXES };

/* With their axes in that order, wherever the op has its channels. */
typedef struct {
    shape image, weight, output;
} convolution_shapes;

static shape channels_first(const node *op, const node *value)
{
    const size *n = value->shape->sizes;
    return op->is.convolution->channels_last ? (shape){4, {n[0], n[3], n[1], n[2]}} : *value->shape;
}

static convolution_shapes convolution_shapes_of(const node *op)
{
    const convolution_roles roles = convolution_roles_of(op);
    return (convolution_shapes){channels_first(op, roles.image), channels_first(op, roles.weight),
                                channels_first(op, roles.output)};
}

/* Without strides, the gradient of the image is a convolution with the taps reversed. */
static bool describe_axis(const node *op, const convolution_shapes *shapes, int i,
                          matmul_patches *out)
{
    const convolution_attributes *is = op->is.convolution;
    const bool reversed = op->op == OP_CONVOLUTION_TO_INPUT;
    const size places = (reversed ? shapes->image : shapes->output).sizes[HEIGHT + i];
    const size taps = shapes->weight.sizes[HEIGHT + i];
    if (!size_is_constant(places) || !size_is_constant(taps) || is->dilation[i] > MOST_TAP_OFFSET ||
        taps.constant > MOST_TAP_OFFSET || is->stride[i] > (reversed ? 1 : MOST_WALK_STRIDE))
        return false;
    const int64_t reach = (taps.constant - 1) * is->dilation[i];
    const int64_t padding = reversed ? reach - is->padding[i] : is->padding[i];
    out->places[i] = (int)places.constant;
    out->taps[i] = (int)taps.constant;
    out->dilation[i] = (int)(reversed ? -is->dilation[i] : is->dilation[i]);
    out->walk.first[i] = (int)-padding;
    out->walk.last[i] = (int)(padding - reach);
    out->walk.stride[i] = (int)is->stride[i];
    return llabs(padding) <= MOST_WALK_MARGIN && llabs(padding - reach) <= MOST_WALK_MARGIN;
}

static bool describe_patches(const node *op, matmul_patches *out)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    const int summed = op->op == OP_CONVOLUTION_TO_INPUT ? IMAGES : CHANNELS;
    const size channels = shapes.weight.sizes[summed];
    const size others = shapes.weight.sizes[IMAGES + CHANNELS - summed];
    const shape *all[] = {&shapes.image, &shapes.weight, &shapes.output};
    for (int i = 0; i < COUNT_OF(all); i++) {
        const int64_t elements = size_most(shape_elements(all[i]));
        if (elements == 0 || elements > LARGEST_EXTENT)
            return false;
    }
    out->channels = (int)channels.constant;
    return op->is.convolution->groups == 1 && size_is_constant(channels) &&
           size_divides(size_of(BOX_CHANNELS), channels, NULL) &&
           size_divides(size_of(ALIGNED_ELEMENTS), others, NULL) &&
           describe_axis(op, &shapes, 0, out) && describe_axis(op, &shapes, 1, out);
}

bool convolution_is_implicit(const node *op, const target *on)
{
    return op->shape->rank == AXES && matmul_hopper_runs(on, op->in[0]->dtype) &&
           describe_patches(op, &(matmul_patches){0});
}

static view *matrix_over(const site *at, const view *dense, size rows, size columns)
{
    view made = view_dense(dense->buffer, dense->dtype, &(shape){2, {rows, columns}});
    made.offset = dense->offset;
    return arena_copy(at->memory, &made, sizeof made);
}

static view *transposed(view *matrix)
{
    view_permute(matrix, (const int8_t[REEL_MAX_RANK]){1, 0});
    return matrix;
}

static void take_patches(matmul_matrix *operand, const view *images, const matmul_patches *patches)
{
    operand->stacked = *images;
    operand->patches = patches;
}

/* The weight as [tap, filter, channel]. */
static void stack_taps(matmul_matrix *operand, const view *weight, size taps)
{
    const size *n = weight->shape.sizes;
    operand->stacked = view_dense(weight->buffer, weight->dtype, &(shape){3, {n[0], taps, n[3]}});
    operand->stacked.offset = weight->offset;
    view_permute(&operand->stacked, (const int8_t[REEL_MAX_RANK]){1, 0, 2});
}

matmul_problem convolution_describe(const site *at)
{
    matmul_patches *patches = NEW(at->memory, matmul_patches);
    describe_patches(at->op, patches);
    const view *first = &at->inputs[0], *second = &at->inputs[1], *result = &at->results[0];
    const size taps = size_of((int64_t)patches->taps[0] * patches->taps[1]);
    const size depth = size_mul(taps, size_of(patches->channels));
    const bool to_weight = at->op->op == OP_CONVOLUTION_TO_WEIGHT;
    const shape *places = to_weight ? &first->shape : &result->shape;
    const size pixels = shape_product(places, 0, 3), width = places->sizes[3];
    matmul_problem made;
    if (to_weight) {
        made = matmul_describe_views(at, transposed(matrix_over(at, first, pixels, width)),
                                     matrix_over(at, second, pixels, depth),
                                     matrix_over(at, result, width, depth));
        take_patches(&made.b, second, patches);
        return made;
    }
    const view *weight = at->op->op == OP_CONVOLUTION
                             ? transposed(matrix_over(at, second, width, depth))
                             : matrix_over(at, second, depth, width);
    made = matmul_describe_views(at, matrix_over(at, first, pixels, depth), weight,
                                 matrix_over(at, result, pixels, width));
    take_patches(&made.a, first, patches);
    stack_taps(&made.b, second, taps);
    return made;
}
