/* A stretch of a few neighbouring outputs shares one patch, which is only a few taps longer than
 * the kernel. The filters are repeated for each output of the stretch, shifted to its place:
 *
 *     output[group, stretch, place x filter] = patches[group, stretch, tap x channel] x filters */
#include "inductor/convolution/long_kernel.h"

#include "core/convolution.h"
#include "core/integers.h"
#include "inductor/convolution/arrange.h"

enum { LEAST_TAPS = 64, LEAST_FILTERS = 16, LONGEST_STRETCH = 8, MOST_PATCH_ELEMENTS = 1 << 30 };
enum { ALIGNED_ELEMENTS = 8, ALONG = 3 }; /* a sequence is an image of one row */

/* The image's gradient counts as a convolution too. Channels and filters are those of one group. */
typedef struct {
    size images, groups, channels, filters, outputs, stretches;
    int64_t taps, padding, stride, stretch;
    size window; /* the taps of a patch */
    size depth;  /* its elements, and then zeros that align the rows */
} sequence;

static sequence sequence_of(const node *op)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    const convolution_attributes *is = op->is.convolution;
    const bool reversed = op->op == OP_CONVOLUTION_TO_INPUT;
    const shape *from = reversed ? &shapes.output : &shapes.image;
    const shape *to = reversed ? &shapes.image : &shapes.output;
    sequence s = {.images = to->sizes[BATCH_AXIS],
                  .groups = size_of(is->groups),
                  .outputs = to->sizes[ALONG],
                  .taps = shapes.weight.sizes[ALONG].constant,
                  .stride = is->stride[1],
                  .stretch = 1};
    s.channels = size_floor_div(from->sizes[CHANNEL_AXIS], s.groups);
    s.filters = size_floor_div(to->sizes[CHANNEL_AXIS], s.groups);
    s.padding = reversed ? s.taps - 1 - is->padding[1] : is->padding[1];
    /* Longer stretches shrink the patches, until the filters are as large. */
    while (s.stretch < LONGEST_STRETCH && 2 * s.stretch * s.stride <= s.taps / LONGEST_STRETCH &&
           2 * s.stretch * s.stretch * size_most(s.filters) <
               size_most(size_mul(s.images, s.outputs)))
        s.stretch *= 2;
    s.stretches = size_ceil_div(s.outputs, size_of(s.stretch));
    s.window = size_of(s.taps + (s.stretch - 1) * s.stride);
    s.depth = size_of(round_up(s.window.constant * s.channels.constant, ALIGNED_ELEMENTS));
    return s;
}

bool has_long_kernel(const node *op)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    const convolution_attributes *is = op->is.convolution;
    const size *weight = shapes.weight.sizes;
    if (op->shape->rank != ALONG + 1 || !size_is(shapes.image.sizes[ALONG - 1], 1) ||
        is->padding[0] || !size_is_constant(shape_elements(&shapes.weight)) ||
        !convolution_elements_within(&shapes, MOST_PATCH_ELEMENTS) ||
        weight[ALONG].constant < LEAST_TAPS || is->padding[1] >= weight[ALONG].constant ||
        is->dilation[1] != 1 || (op->op == OP_CONVOLUTION_TO_INPUT && is->stride[1] != 1))
        return false;
    const sequence s = sequence_of(op);
    const size rows = size_mul(s.groups, size_mul(s.images, s.stretches));
    return s.filters.constant >= LEAST_FILTERS &&
           size_most(rows) <= MOST_PATCH_ELEMENTS / s.depth.constant;
}

/* [group, image, position, channel] */
static node *grouped(const sequence *s, node *x, size channels)
{
    x = node_reshape(x, &(shape){4, {s->images, s->groups, channels, x->shape->sizes[ALONG]}});
    return node_permute(x, (const int8_t[REEL_MAX_RANK]){1, 0, 3, 2});
}

static node *as_matrices(const sequence *s, node *x, size columns)
{
    return node_reshape(x, &(shape){3, {s->groups, size_mul(s->images, s->stretches), columns}});
}

static node *patches_of(const sequence *s, node *image)
{
    graph *into = image->graph;
    const int64_t pitch = s->stretch * s->stride;
    const size length = size_add(size_mul(s->stretches, size_of(pitch)), s->window);
    node *x = resized(grouped(s, image, s->channels), 2, s->padding, length);
    const shape grid = {2, {s->stretches, s->window}};
    const size all = shape_elements(&grid);
    node *corner = node_binary(OP_MUL, node_iota(into, &grid, 0), node_integer(into, pitch));
    node *places = node_binary(OP_ADD, corner, node_iota(into, &grid, 1));
    places = node_expand(node_reshape(places, &(shape){2, {all, size_of(1)}}),
                         &(shape){4, {s->groups, s->images, all, s->channels}});
    x = as_matrices(s, node_gather(x, 2, places), size_mul(s->window, s->channels));
    return resized(x, 2, 0, s->depth);
}

/* [group, filter, tap x channel] */
static node *filters_of(const sequence *s, node *weight, bool reversed)
{
    const size taps = size_of(s->taps);
    const size first = reversed ? s->channels : s->filters,
               second = reversed ? s->filters : s->channels;
    node *x = node_reshape(weight, &(shape){4, {s->groups, first, second, taps}});
    if (reversed) {
        node *tap = node_iota(weight->graph, &(shape){1, {taps}}, 0);
        tap = node_binary(OP_SUB, node_integer(weight->graph, s->taps - 1), tap);
        x = node_stored(node_gather(x, 3, node_expand(tap, x->shape)));
    }
    x = with_axis_moved(x, reversed ? 1 : 2, 3);
    return node_reshape(x, &(shape){3, {s->groups, s->filters, size_mul(taps, s->channels)}});
}

/* [group, place x filter, depth] */
static node *repeated(const sequence *s, node *filters)
{
    const int64_t shift = s->stride * s->channels.constant, margin = (s->stretch - 1) * shift;
    /* Stored, so that the weight changes its layout once, and not in each of its repeats. */
    node *padded = node_stored(resized(filters, 2, margin, size_add(s->depth, size_of(margin))));
    node *places[LONGEST_STRETCH];
    for (int i = 0; i < s->stretch; i++)
        places[i] = node_slice(padded, 2, size_of(margin - i * shift), s->depth, 1);
    return node_cat(places, (int)s->stretch, 1);
}

/* Adds up the gradients of those repeats. */
static node *weight_of_repeats(const sequence *s, node *repeats, const shape *weight)
{
    const size taps = size_of(s->taps);
    node *sum = NULL;
    for (int i = 0; i < s->stretch; i++) {
        node *own = node_slice(repeats, 1, size_of(i * s->filters.constant), s->filters, 1);
        own = node_slice(own, 2, size_of(i * s->stride * s->channels.constant),
                         size_mul(taps, s->channels), 1);
        own = node_convert(own, REEL_F32);
        sum = sum ? node_binary(OP_ADD, sum, own) : own;
    }
    sum = node_stored(node_convert(sum, repeats->dtype));
    sum = node_reshape(sum, &(shape){4, {s->groups, s->filters, taps, s->channels}});
    return node_reshape(node_transpose(sum, 2, 3), weight);
}

node *as_product_of_stretches(const node *op, node *const *in)
{
    const sequence s = sequence_of(op);
    const size covered = size_mul(s.stretches, size_of(s.stretch));
    if (op->op == OP_CONVOLUTION_TO_WEIGHT) {
        node *upstream = resized(grouped(&s, in[0], s.filters), 2, 0, covered);
        upstream = as_matrices(&s, upstream, size_mul(size_of(s.stretch), s.filters));
        node *repeats = node_matmul(node_transpose(upstream, 1, 2), patches_of(&s, in[1]));
        return weight_of_repeats(&s, repeats, op->shape);
    }
    node *filters = repeated(&s, filters_of(&s, in[1], op->op == OP_CONVOLUTION_TO_INPUT));
    node *y = node_matmul(patches_of(&s, in[0]), node_transpose(filters, 1, 2));
    y = node_reshape(y, &(shape){4, {s.groups, s.images, covered, s.filters}});
    y = with_axis_moved(node_slice(y, 2, size_of(0), s.outputs, 1), 0, 2);
    /* The groups are joined first, so that the work which follows has its channels last. */
    y = node_reshape(y, &(shape){3, {s.images, s.outputs, size_mul(s.groups, s.filters)}});
    return node_reshape(node_transpose(y, 1, 2), op->shape);
}
