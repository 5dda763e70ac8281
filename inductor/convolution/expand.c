/* Writes out the patches of a convolution, and multiplies them.
 *
 * With channels last and a batch for each group, an image becomes its patches
 * [group, image x output pixel, tap x channel], and the weight [group, filter, tap x channel]. */
#include "core/convolution.h"
#include "inductor/convolution/arrange.h"
#include "inductor/convolution/depthwise.h"
#include "inductor/convolution/long_kernel.h"
#include "inductor/convolution/problem.h"
#include "inductor/convolution/stem.h"
#include "inductor/convolution/taps.h"
#include "inductor/rewrite/rewrite.h"
#include "inductor/tune/costs.h"

#include <string.h>

enum { ALIGNED_ELEMENTS = 8 };

/* A grouped image is [group, image, spatial axes, channel], so its spatial axes stay in place. */
typedef struct {
    const convolution_attributes *is;
    shape image, weight, output;
    int rank, axes; /* all the axes of each of those, and the spatial ones */
    size groups;
    shape padded; /* a grouped image */
    size depth;   /* of the matmuls: a patch, and then zeros that align the rows */
} geometry;

static node *reshape(node *x, int rank, const size *sizes)
{
    shape to = {.rank = rank};
    memcpy(to.sizes, sizes, (size_t)rank * sizeof *sizes);
    return node_reshape(x, &to);
}

static size in_group(const geometry *g, size count)
{
    return size_floor_div(count, g->groups);
}

/* The shape of an image, once it is grouped. */
static shape grouped(const geometry *g, const shape *image)
{
    shape made = *image;
    made.sizes[0] = g->groups;
    made.sizes[1] = image->sizes[BATCH_AXIS];
    made.sizes[made.rank++] = in_group(g, image->sizes[CHANNEL_AXIS]);
    return made;
}

static node *split_groups(const geometry *g, node *x)
{
    const size *n = x->shape->sizes;
    shape split = {g->rank + 1, {n[BATCH_AXIS], g->groups, in_group(g, n[CHANNEL_AXIS])}};
    for (int axis = FIRST_SPATIAL_AXIS; axis < g->rank; axis++)
        split.sizes[axis + 1] = n[axis];
    return node_transpose(with_axis_moved(node_reshape(x, &split), 2, g->rank), 0, 1);
}

static node *join_groups(const geometry *g, node *x, const shape *to)
{
    const shape split = grouped(g, to);
    return node_reshape(node_transpose(with_axis_moved(node_reshape(x, &split), g->rank, 2), 0, 1),
                        to);
}

static size pixels_of(const geometry *g, const shape *image)
{
    return shape_product(image, FIRST_SPATIAL_AXIS, g->rank);
}

static size output_pixels(const geometry *g)
{
    return size_mul(g->output.sizes[BATCH_AXIS], pixels_of(g, &g->output));
}

static size patch_length(const geometry *g)
{
    return shape_product(&g->weight, CHANNEL_AXIS, g->rank);
}

/* Then a patch is one pixel, and no two overlap. */
static bool has_one_tap(const geometry *g)
{
    return size_is(pixels_of(g, &g->weight), 1);
}

/* With zeros between and after the elements. A pad that adds none would still be a copy. */
static node *spread(node *x, int axis, size length, int64_t stride)
{
    return size_equal(x->shape->sizes[axis], length) && stride == 1
               ? x
               : node_pad(x, axis, size_of(0), length, stride, (scalar){0});
}

static node *deepened(const geometry *g, node *rows)
{
    return spread(rows, 2, g->depth, 1);
}

/* [group, image, padded pixel, channel] */
static shape flat_images(const geometry *g)
{
    return (shape){4,
                   {g->groups, g->image.sizes[BATCH_AXIS], pixels_of(g, &g->padded),
                    g->weight.sizes[CHANNEL_AXIS]}};
}

/* For each output pixel and tap, the padded pixel that it reads: an index into flat_images. */
static node *tap_places(const geometry *g, graph *into)
{
    shape grid = {.rank = 2 * g->axes}, all = flat_images(g);
    for (int i = 0; i < g->axes; i++) {
        grid.sizes[i] = g->output.sizes[FIRST_SPATIAL_AXIS + i];
        grid.sizes[g->axes + i] = g->weight.sizes[FIRST_SPATIAL_AXIS + i];
    }
    node *along[REEL_MAX_SPATIAL_AXES] = {0};
    for (int i = 0; i < g->axes; i++) {
        node *stride = node_integer(into, g->is->stride[i]);
        node *dilation = node_integer(into, g->is->dilation[i]);
        node *corner = node_binary(OP_MUL, node_iota(into, &grid, i), stride);
        along[i] = node_binary(OP_ADD, corner,
                               node_binary(OP_MUL, node_iota(into, &grid, g->axes + i), dilation));
    }
    node *places = along[0];
    for (int i = 1; i < g->axes; i++) {
        node *length = node_size(into, g->padded.sizes[FIRST_SPATIAL_AXIS + i]);
        places = node_binary(OP_ADD, node_binary(OP_MUL, places, length), along[i]);
    }
    all.sizes[2] = shape_elements(&grid);
    return node_expand(reshape(places, 2, (size[]){all.sizes[2], size_of(1)}), &all);
}

static node *patches_of(const geometry *g, node *image)
{
    node *x = split_groups(g, image);
    for (int i = 0, axis = FIRST_SPATIAL_AXIS; i < g->axes; i++, axis++)
        if (g->is->padding[i])
            x = node_pad(x, axis, size_of(g->is->padding[i]), g->padded.sizes[axis], 1,
                         (scalar){0});
    shape flat = flat_images(g);
    if (has_one_tap(g)) {
        for (int i = 0, axis = FIRST_SPATIAL_AXIS; i < g->axes; i++, axis++)
            x = node_slice(x, axis, size_of(0), g->output.sizes[axis], g->is->stride[i]);
    } else {
        x = node_gather(node_reshape(x, &flat), 2, tap_places(g, image->graph));
    }
    return deepened(g, reshape(x, 3, (size[]){g->groups, output_pixels(g), patch_length(g)}));
}

/* Each of the three gives the padded, grouped image. */
static node *spread_pixels(const geometry *g, node *patches)
{
    shape pixels = grouped(g, &g->output);
    pixels.sizes[g->rank] = patch_length(g);
    node *x = node_reshape(patches, &pixels);
    for (int i = 0, axis = FIRST_SPATIAL_AXIS; i < g->axes; i++, axis++)
        x = spread(x, axis, g->padded.sizes[axis], g->is->stride[i]);
    return x;
}

/* Then each pixel lies in exactly one patch. */
static bool windows_tile(const geometry *g)
{
    for (int i = 0, axis = FIRST_SPATIAL_AXIS; i < g->axes; i++, axis++) {
        const size stride = size_of(g->is->stride[i]);
        if (!size_equal(g->weight.sizes[axis], stride) || g->is->dilation[i] != 1 ||
            !size_equal(size_mul(g->output.sizes[axis], stride), g->padded.sizes[axis]))
            return false;
    }
    return true;
}

/* A gather, unlike a view, leaves the pixels in their usual order for the work that follows. */
static node *pick_from_tiles(const geometry *g, node *patches)
{
    const shape flat = flat_images(g), column = {2, {flat.sizes[2], size_of(1)}};
    shape grid = {.rank = 2 * g->axes};
    int8_t order[REEL_MAX_RANK] = {0};
    for (int i = 0; i < grid.rank; i++) {
        grid.sizes[i] =
            (i < g->axes ? g->output : g->weight).sizes[FIRST_SPATIAL_AXIS + i % g->axes];
        order[i] = (int8_t)(i / 2 + i % 2 * g->axes);
    }
    node *places = node_permute(node_reshape(node_iota(patches->graph, &column, 0), &grid), order);
    places = node_expand(node_reshape(places, &column), &flat);
    return node_reshape(node_gather(node_reshape(patches, &flat), 2, places), &g->padded);
}

static node *add_up_patches(const geometry *g, node *patches)
{
    node *places = tap_places(g, patches->graph);
    shape flat = flat_images(g);
    node *zeros = node_full(patches->graph, patches->dtype, &flat, 0);
    node *x = node_scatter(OP_SCATTER_ADD, zeros, 2, places, node_reshape(patches, places->shape));
    return node_reshape(x, &g->padded);
}

static node *image_of_patches(const geometry *g, node *patches)
{
    node *x = has_one_tap(g)    ? spread_pixels(g, patches)
              : windows_tile(g) ? pick_from_tiles(g, patches)
                                : add_up_patches(g, patches);
    for (int i = 0, axis = FIRST_SPATIAL_AXIS; i < g->axes; i++, axis++)
        x = node_slice(x, axis, size_of(g->is->padding[i]), g->image.sizes[axis], 1);
    return join_groups(g, x, &g->image);
}

static node *filters_of(const geometry *g, node *weight)
{
    node *x = with_axis_moved(weight, CHANNEL_AXIS, g->rank - 1);
    return reshape(x, 3, (size[]){g->groups, in_group(g, g->weight.sizes[0]), patch_length(g)});
}

static node *weight_of_filters(const geometry *g, node *filters)
{
    shape moved = g->weight;
    for (int axis = FIRST_SPATIAL_AXIS; axis < g->rank; axis++)
        moved.sizes[axis - 1] = g->weight.sizes[axis];
    moved.sizes[g->rank - 1] = g->weight.sizes[CHANNEL_AXIS];
    node *x = node_slice(filters, 2, size_of(0), patch_length(g), 1);
    return with_axis_moved(node_reshape(x, &moved), g->rank - 1, CHANNEL_AXIS);
}

/* [group, image x output pixel, filter] */
static node *rows_of_output(const geometry *g, node *output)
{
    return reshape(
        split_groups(g, output), 3,
        (size[]){g->groups, output_pixels(g), in_group(g, g->output.sizes[CHANNEL_AXIS])});
}

static geometry geometry_of(const node *op, const target *on)
{
    const convolution_roles roles = convolution_roles_of(op);
    geometry g = {.is = op->is.convolution,
                  .image = *roles.image->shape,
                  .weight = *roles.weight->shape,
                  .output = *roles.output->shape,
                  .rank = op->shape->rank,
                  .axes = op->shape->rank - FIRST_SPATIAL_AXIS,
                  .groups = size_of(op->is.convolution->groups)};
    g.padded = grouped(&g, &g.image);
    for (int i = 0, axis = FIRST_SPATIAL_AXIS; i < g.axes; i++, axis++)
        g.padded.sizes[axis] = size_add(g.image.sizes[axis], size_of(2 * g.is->padding[i]));
    size unit = size_of(on->cuda ? ALIGNED_ELEMENTS : 1);
    g.depth = size_mul(size_ceil_div(patch_length(&g), unit), unit);
    return g;
}

/* An image with so few channels comes from outside, with its channels first. Its tiles then keep
 * that order, in which they are a view of it, with runs as long as their rows. */
static bool keeps_channels_first(const geometry *g, const node *op)
{
    return op->op != OP_CONVOLUTION_TO_INPUT && g->is->groups == 1 && windows_tile(g) &&
           size_equal(pixels_of(g, &g->padded), pixels_of(g, &g->image)) && !has_one_tap(g) &&
           size_most(g->image.sizes[CHANNEL_AXIS]) < ALIGNED_ELEMENTS;
}

/* [1, image x output pixel, channel x tap] */
static node *tiles_of(const geometry *g, node *image)
{
    shape split = {2 + 2 * g->axes, {g->image.sizes[BATCH_AXIS], g->image.sizes[CHANNEL_AXIS]}};
    int8_t order[REEL_MAX_RANK] = {BATCH_AXIS};
    order[1 + g->axes] = CHANNEL_AXIS;
    for (int i = 0; i < g->axes; i++) {
        split.sizes[2 + 2 * i] = g->output.sizes[FIRST_SPATIAL_AXIS + i];
        split.sizes[3 + 2 * i] = g->weight.sizes[FIRST_SPATIAL_AXIS + i];
        order[1 + i] = (int8_t)(2 + 2 * i);
        order[2 + g->axes + i] = (int8_t)(3 + 2 * i);
    }
    node *tiles = node_permute(node_reshape(image, &split), order);
    return deepened(g, reshape(tiles, 3, (size[]){g->groups, output_pixels(g), patch_length(g)}));
}

static node *as_product_of_tiles(const geometry *g, const node *op, node *const *in)
{
    if (op->op == OP_CONVOLUTION) {
        node *filters = reshape(in[1], 3, (size[]){g->groups, g->weight.sizes[0], patch_length(g)});
        filters = node_transpose(deepened(g, filters), 1, 2);
        return join_groups(g, node_matmul_as(tiles_of(g, in[0]), filters, op->dtype), &g->output);
    }
    node *left = node_transpose(rows_of_output(g, in[0]), 1, 2);
    node *filters = node_matmul_as(left, tiles_of(g, in[1]), op->dtype);
    return node_reshape(node_slice(filters, 2, size_of(0), patch_length(g), 1), &g->weight);
}

static node *as_matmul(const node *op, node *const *in, const void *on)
{
    const geometry g = geometry_of(op, on);
    if (keeps_channels_first(&g, op))
        return as_product_of_tiles(&g, op, in);
    node *left = op->op == OP_CONVOLUTION ? patches_of(&g, in[0]) : rows_of_output(&g, in[0]);
    if (op->op == OP_CONVOLUTION) {
        node *filters = node_transpose(deepened(&g, filters_of(&g, in[1])), 1, 2);
        return join_groups(&g, node_matmul_as(left, filters, op->dtype), &g.output);
    }
    if (op->op == OP_CONVOLUTION_TO_INPUT) {
        reel_dtype dtype =
            has_one_tap(&g) || windows_tile(&g) ? op->dtype : dtype_computed(op->dtype);
        node *patches = node_matmul_as(left, filters_of(&g, in[1]), dtype);
        return node_convert(image_of_patches(&g, patches), op->dtype);
    }
    node *patches = patches_of(&g, in[1]);
    return weight_of_filters(&g, node_matmul_as(node_transpose(left, 1, 2), patches, op->dtype));
}

/* Then the patches are no larger than the image. */
static bool windows_lie_apart(const geometry *g)
{
    for (int i = 0; i < g->axes; i++)
        if (size_most(g->weight.sizes[FIRST_SPATIAL_AXIS + i]) > g->is->stride[i])
            return false;
    return true;
}

/* Small patches cost no more to write out than the image or the result does, and cuDNN is slow on
 * their few channels. */
static bool is_better_as_matmul(const node *op, const target *on)
{
    const geometry g = geometry_of(op, on);
    if (g.is->groups != 1 || has_one_tap(&g))
        return g.is->groups == 1;
    if (op->op == OP_CONVOLUTION_TO_INPUT)
        return windows_tile(&g);
    if (windows_lie_apart(&g) && !convolution_is_implicit(op, on))
        return true;
    return size_at_most(g.depth, g.output.sizes[CHANNEL_AXIS]) && !is_stem(op, on);
}

/* The shape of an operand, or with -1 of the result, with its channels and filters aligned. */
static const shape *aligned_shape(const node *op, int operand)
{
    shape made = *(operand < 0 ? op : op->in[operand])->shape;
    const bool is_weight = operand == (op->op == OP_CONVOLUTION_TO_WEIGHT ? -1 : 1);
    const size unit = size_of(ALIGNED_ELEMENTS);
    for (int axis = is_weight ? 0 : CHANNEL_AXIS; axis <= CHANNEL_AXIS; axis++)
        made.sizes[axis] = size_mul(size_ceil_div(made.sizes[axis], unit), unit);
    return graph_shape(op->graph, made);
}

static node aligned_op(const node *op, node **in)
{
    return (node){.op = op->op,
                  .dtype = op->dtype,
                  .shape = aligned_shape(op, -1),
                  .in = in,
                  .in_count = 2,
                  .is = op->is};
}

/* cuDNN is slow on odd numbers of channels, except for an image's gradient without strides. */
static bool gains_by_aligning(const node *op, const target *on)
{
    node first = {.dtype = op->in[0]->dtype, .shape = aligned_shape(op, 0)},
         second = {.shape = aligned_shape(op, 1)};
    const node aligned = aligned_op(op, (node *[]){&first, &second});
    return op->is.convolution->groups == 1 && convolution_is_implicit(&aligned, on) &&
           (op->op != OP_CONVOLUTION_TO_INPUT || convolution_has_combs(&aligned));
}

static node *with_channels_of(node *x, const shape *to)
{
    return resized(resized(x, 0, 0, to->sizes[0]), CHANNEL_AXIS, 0, to->sizes[CHANNEL_AXIS]);
}

static node *with_channels_aligned(const node *op, node *const *in)
{
    node *operands[] = {with_channels_of(in[0], aligned_shape(op, 0)),
                        with_channels_of(in[1], aligned_shape(op, 1))};
    return with_channels_of(node_make(in[0]->graph, aligned_op(op, operands)), op->shape);
}

/* We know of no engine of cuDNN's for f64 volumes with their channels last. */
static bool runs_in_cudnn(const node *op, const target *on)
{
    return on->has_cudnn && (op->dtype != REEL_F64 || op->shape->rank == FIRST_SPATIAL_AXIS + 2);
}

typedef enum { AS_IT_IS, AS_TAPS, AS_STRETCHES, AS_FOLDED, AS_ALIGNED, AS_MATMUL } form;

static form form_of(const node *op, const target *on)
{
    if (node_attributes(op) != ATTRIBUTES_CONVOLUTION)
        return AS_IT_IS;
    if (is_sum_of_taps(op))
        return AS_TAPS;
    if (!on->cuda)
        return AS_MATMUL;
    const bool on_template = convolution_is_implicit(op, on) || depthwise_runs(op, on);
    if (costs_of_card(on).fitted && dtype_is_half(op->dtype)) {
        if (is_better_as_matmul(op, on))
            return AS_MATMUL;
        if ((!on_template || op->is.convolution->groups > 1) && has_long_kernel(op))
            return AS_STRETCHES;
    }
    if (is_stem(op, on))
        return AS_FOLDED;
    if (!on_template && gains_by_aligning(op, on))
        return AS_ALIGNED;
    return on_template || runs_in_cudnn(op, on) ? AS_IT_IS : AS_MATMUL;
}

static bool needs_expanding(const node *op, const void *on)
{
    return form_of(op, on) != AS_IT_IS;
}

static node *expanded(const node *op, node *const *in, const void *on)
{
    switch (form_of(op, on)) {
    case AS_TAPS:
        return as_sum_of_taps(op, in);
    case AS_STRETCHES:
        return as_product_of_stretches(op, in);
    case AS_FOLDED:
        return with_rows_folded(op, in);
    case AS_ALIGNED:
        return with_channels_aligned(op, in);
    default:
        return as_matmul(op, in, on);
    }
}

const graph *expand_convolutions(const graph *old, const target *on)
{
    return graph_expand(old, needs_expanding, expanded, on);
}
