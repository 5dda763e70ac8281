/* Writes out the patches of a convolution, and multiplies them.
 *
 * With channels last and a batch for each group, an image becomes its patches
 * [group, image x output pixel, tap x channel], and the weight [group, filter, tap x channel]. */
#include "core/build.h"
#include "inductor/convolution/problem.h"
#include "inductor/rewrite/rewrite.h"
#include "inductor/tune/costs.h"

#include <string.h>

enum { ALIGNED_ELEMENTS = 8 };

typedef struct {
    const convolution_attributes *is;
    shape image, weight, output;
    size groups, padded[2];
    size depth; /* of the matmuls: a patch, and then zeros that align the rows */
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

/* [image, channel, height, width] as [group, image, height, width, channel], and back. */
static node *split_groups(const geometry *g, node *x)
{
    const size *n = x->shape.sizes;
    x = reshape(x, 5,
                (size[]){n[IMAGES], g->groups, in_group(g, n[CHANNELS]), n[HEIGHT], n[WIDTH]});
    return node_permute(x, (const int8_t[REEL_MAX_RANK]){1, 0, 3, 4, 2});
}

static node *join_groups(const geometry *g, node *x, const shape *to)
{
    const size *n = to->sizes;
    x = reshape(x, 5,
                (size[]){g->groups, n[IMAGES], n[HEIGHT], n[WIDTH], in_group(g, n[CHANNELS])});
    return node_reshape(node_permute(x, (const int8_t[REEL_MAX_RANK]){1, 0, 4, 2, 3}), to);
}

static size output_pixels(const geometry *g)
{
    return size_mul(g->output.sizes[IMAGES], shape_product(&g->output, HEIGHT, WIDTH + 1));
}

static size patch_length(const geometry *g)
{
    return shape_product(&g->weight, CHANNELS, WIDTH + 1);
}

/* Then a patch is one pixel, and no two overlap. */
static bool has_one_tap(const geometry *g)
{
    return size_is(shape_product(&g->weight, HEIGHT, WIDTH + 1), 1);
}

/* With zeros between and after the elements. A pad that adds none would still be a copy. */
static node *spread(node *x, int axis, size length, int64_t stride)
{
    return size_equal(x->shape.sizes[axis], length) && stride == 1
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
                   {g->groups, g->image.sizes[IMAGES], size_mul(g->padded[0], g->padded[1]),
                    g->weight.sizes[CHANNELS]}};
}

/* For each output pixel and tap, the padded pixel that it reads: an index into flat_images. */
static node *tap_places(const geometry *g, graph *into)
{
    const size *out = g->output.sizes, *taps = g->weight.sizes;
    shape grid = {4, {out[HEIGHT], out[WIDTH], taps[HEIGHT], taps[WIDTH]}}, all = flat_images(g);
    node *along[2];
    for (int i = 0; i < 2; i++) {
        node *stride = node_integer(into, g->is->stride[i]);
        node *dilation = node_integer(into, g->is->dilation[i]);
        node *corner = node_binary(OP_MUL, node_iota(into, &grid, i), stride);
        along[i] = node_binary(OP_ADD, corner,
                               node_binary(OP_MUL, node_iota(into, &grid, 2 + i), dilation));
    }
    node *row = node_binary(OP_MUL, along[0], node_size(into, g->padded[1]));
    all.sizes[2] = shape_elements(&grid);
    node *places =
        reshape(node_binary(OP_ADD, row, along[1]), 2, (size[]){all.sizes[2], size_of(1)});
    return node_expand(places, &all);
}

static node *patches_of(const geometry *g, node *image)
{
    node *x = split_groups(g, image);
    for (int i = 0; i < 2; i++)
        if (g->is->padding[i])
            x = node_pad(x, 2 + i, size_of(g->is->padding[i]), g->padded[i], 1, (scalar){0});
    shape flat = flat_images(g);
    if (has_one_tap(g)) {
        for (int i = 0; i < 2; i++)
            x = node_slice(x, 2 + i, size_of(0), g->output.sizes[HEIGHT + i], g->is->stride[i]);
    } else {
        x = node_gather(node_reshape(x, &flat), 2, tap_places(g, image->graph));
    }
    return deepened(g, reshape(x, 3, (size[]){g->groups, output_pixels(g), patch_length(g)}));
}

/* Both give [group, image, padded height, padded width, channel]. */
static node *spread_pixels(const geometry *g, node *patches)
{
    const size *out = g->output.sizes;
    node *x = reshape(patches, 5,
                      (size[]){g->groups, out[IMAGES], out[HEIGHT], out[WIDTH], patch_length(g)});
    for (int i = 0; i < 2; i++)
        x = spread(x, 2 + i, g->padded[i], g->is->stride[i]);
    return x;
}

static node *add_up_patches(const geometry *g, node *patches)
{
    node *places = tap_places(g, patches->graph);
    shape flat = flat_images(g);
    node *zeros = node_full(patches->graph, patches->dtype, &flat, 0);
    node *x = node_scatter(OP_SCATTER_ADD, zeros, 2, places, node_reshape(patches, &places->shape));
    return reshape(x, 5,
                   (size[]){g->groups, flat.sizes[1], g->padded[0], g->padded[1], flat.sizes[3]});
}

static node *image_of_patches(const geometry *g, node *patches)
{
    node *x = has_one_tap(g) ? spread_pixels(g, patches) : add_up_patches(g, patches);
    for (int i = 0; i < 2; i++)
        x = node_slice(x, 2 + i, size_of(g->is->padding[i]), g->image.sizes[HEIGHT + i], 1);
    return join_groups(g, x, &g->image);
}

static node *filters_of(const geometry *g, node *weight)
{
    node *x = node_permute(weight, (const int8_t[REEL_MAX_RANK]){0, 2, 3, 1});
    return reshape(x, 3, (size[]){g->groups, in_group(g, g->weight.sizes[0]), patch_length(g)});
}

static node *weight_of_filters(const geometry *g, node *filters)
{
    const size *n = g->weight.sizes;
    node *x = node_slice(filters, 2, size_of(0), patch_length(g), 1);
    x = reshape(x, 4, (size[]){n[0], n[HEIGHT], n[WIDTH], n[CHANNELS]});
    return node_permute(x, (const int8_t[REEL_MAX_RANK]){0, 3, 1, 2});
}

/* [group, image x output pixel, filter] */
static node *rows_of_output(const geometry *g, node *output)
{
    return reshape(split_groups(g, output), 3,
                   (size[]){g->groups, output_pixels(g), in_group(g, g->output.sizes[CHANNELS])});
}

static node *product(node *a, node *b, reel_dtype dtype)
{
    node *operands[] = {a, b};
    return node_make(a->graph,
                     (node){.op = OP_MATMUL, .dtype = dtype, .in = operands, .in_count = 2});
}

static geometry geometry_of(const node *op, const target *on)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    geometry g = {op->is.convolution, shapes.image, shapes.weight, shapes.output,
                  .groups = size_of(op->is.convolution->groups)};
    for (int i = 0; i < 2; i++)
        g.padded[i] = size_add(g.image.sizes[HEIGHT + i], size_of(2 * g.is->padding[i]));
    size unit = size_of(on->cuda ? ALIGNED_ELEMENTS : 1);
    g.depth = size_mul(size_ceil_div(patch_length(&g), unit), unit);
    return g;
}

static node *as_matmul(const node *op, node *const *in, const void *on)
{
    const geometry g = geometry_of(op, on);
    node *left = op->op == OP_CONVOLUTION ? patches_of(&g, in[0]) : rows_of_output(&g, in[0]);
    if (op->op == OP_CONVOLUTION) {
        node *filters = node_transpose(deepened(&g, filters_of(&g, in[1])), 1, 2);
        return join_groups(&g, product(left, filters, op->dtype), &g.output);
    }
    if (op->op == OP_CONVOLUTION_TO_INPUT) {
        reel_dtype dtype = has_one_tap(&g) ? op->dtype : dtype_computed(op->dtype);
        node *patches = product(left, filters_of(&g, in[1]), dtype);
        return node_convert(image_of_patches(&g, patches), op->dtype);
    }
    node *patches = patches_of(&g, in[1]);
    return weight_of_filters(&g, product(node_transpose(left, 1, 2), patches, op->dtype));
}

/* Shallow patches cost no more to write out than the result does, and cuDNN is slow on them. */
static bool is_better_as_matmul(const node *op, const target *on)
{
    const geometry g = geometry_of(op, on);
    bool shallow =
        op->op != OP_CONVOLUTION_TO_INPUT && size_at_most(g.depth, g.output.sizes[CHANNELS]);
    return costs_of_card(on).fitted && dtype_is_half(op->in[0]->dtype) && g.is->groups == 1 &&
           (has_one_tap(&g) || shallow);
}

static bool needs_expanding(const node *op, const void *user)
{
    const target *on = user;
    return node_attributes(op) == ATTRIBUTES_CONVOLUTION &&
           (is_better_as_matmul(op, on) || !on->cuda ||
            !(on->has_cudnn || convolution_is_implicit(op, on)));
}

const graph *expand_convolutions(const graph *old, const target *on)
{
    return graph_expand(old, needs_expanding, as_matmul, on);
}
