/* Describes a convolution with its channels last as a product with patches:
 *
 *     output[pixel, filter]          = patches(image)[pixel, tap x channel] x weight
 *     image[pixel, channel]          = patches(output)[pixel, tap x filter] x weight
 *     weight[filter, tap x channel]  = output[filter, pixel] x patches(image) */
#include "inductor/convolution/problem.h"

#include "core/convolution.h"
#include "core/integers.h"
#include "inductor/launch/writer.h"
#include "inductor/matmul/patches.h"
#include "inductor/plan/view.h"

#include <stdlib.h>

enum { ALIGNED_ELEMENTS = 8, SECTOR_ELEMENTS = 16, LARGEST_EXTENT = 1 << 30 };
/* With fewer channels than these, cuDNN is as fast or faster. */
enum { FEWEST_CHANNELS = 48, FEWEST_WEIGHT_CHANNELS = 32 };
/* Of a grouped convolution. */
enum { LONGEST_RANGE = 2 * BOX_CHANNELS, MOST_WIDENING = 16, SHORTEST_STEP = 40 };

/* An axis with a stride in the gradient of the image. Each comb needs a tap. */
static bool describe_combs(const node *op, const convolution_shapes *shapes, int i,
                           matmul_patches *out)
{
    const convolution_attributes *is = op->is.convolution;
    const int axis = FIRST_SPATIAL_AXIS + i, margin = most_walk_margin(out->axes);
    const size extent = shapes->image.sizes[axis], taps = shapes->weight.sizes[axis];
    const size outputs = shapes->output.sizes[axis];
    const int64_t stride = is->stride[i], padding = is->padding[i];
    if (!size_is_constant(extent) || !size_is_constant(taps) || !size_is_constant(outputs) ||
        is->dilation[i] != 1 || stride > MOST_WALK_STRIDE || taps.constant < stride ||
        taps.constant > most_tap_offset(out->axes) || padding >= taps.constant)
        return false;
    const int64_t places = divide_up(extent.constant, stride);
    const int64_t first = -((taps.constant - 1 - padding) / stride);
    const int64_t last = first + places - outputs.constant;
    out->places[i] = (int)places;
    out->taps[i] = (int)taps.constant;
    out->dilation[i] = out->walk.stride[i] = 1;
    out->walk.first[i] = (int)first;
    out->walk.last[i] = (int)last;
    out->combs[i] = (int)stride;
    out->padding[i] = (int)padding;
    out->extents[i] = (int)extent.constant;
    out->comb_count *= (int)stride;
    return llabs(first) <= margin && llabs(last) <= margin;
}

/* Without strides, the gradient of the image is a convolution with the taps reversed. */
static bool describe_axis(const node *op, const convolution_shapes *shapes, int i,
                          matmul_patches *out)
{
    const convolution_attributes *is = op->is.convolution;
    const bool reversed = op->op == OP_CONVOLUTION_TO_INPUT;
    if (reversed && is->stride[i] > 1)
        return describe_combs(op, shapes, i, out);
    const size places = (reversed ? shapes->image : shapes->output).sizes[FIRST_SPATIAL_AXIS + i];
    const size taps = shapes->weight.sizes[FIRST_SPATIAL_AXIS + i];
    const int farthest = most_tap_offset(out->axes), margin = most_walk_margin(out->axes);
    if (!size_is_constant(places) || !size_is_constant(taps) || is->dilation[i] > farthest ||
        taps.constant > farthest || is->stride[i] > MOST_WALK_STRIDE)
        return false;
    const int64_t reach = (taps.constant - 1) * is->dilation[i];
    const int64_t padding = reversed ? reach - is->padding[i] : is->padding[i];
    out->places[i] = out->extents[i] = (int)places.constant;
    out->combs[i] = 1;
    out->taps[i] = (int)taps.constant;
    out->dilation[i] = (int)(reversed ? -is->dilation[i] : is->dilation[i]);
    out->walk.first[i] = (int)-padding;
    out->walk.last[i] = (int)(padding - reach);
    out->walk.stride[i] = (int)is->stride[i];
    return llabs(padding) <= margin && llabs(padding - reach) <= margin;
}

/* The taps along an unpadded row lie together in memory. So where channels are too few to fill a
 * box, those taps count as the channels of one pixel, in an image whose pixels overlap. */
static bool describe_runs(const node *op, const convolution_shapes *shapes, matmul_patches *out)
{
    const convolution_attributes *is = op->is.convolution;
    const int i = out->axes - 1, axis = FIRST_SPATIAL_AXIS + i;
    const size channels = size_of(out->channels), unit = size_of(ALIGNED_ELEMENTS);
    const size run = size_mul(shapes->weight.sizes[axis], channels);
    const size places = shapes->output.sizes[axis];
    if (op->op == OP_CONVOLUTION_TO_INPUT || is->padding[i] != 0 || is->dilation[i] != 1 ||
        !size_is_constant(run) || !size_is_constant(places) ||
        !size_divides(size_of(BOX_CHANNELS), run, NULL) ||
        !size_divides(unit, size_mul(size_of(is->stride[i]), channels), NULL) ||
        !size_divides(unit, size_mul(shapes->image.sizes[axis], channels), NULL))
        return false;
    out->channels = out->groups.read = out->groups.range = (int)run.constant;
    out->places[i] = (int)places.constant;
    out->taps[i] = out->dilation[i] = out->walk.stride[i] = 1;
    return true;
}

static int range_of(channel_groups groups)
{
    const int64_t all = (int64_t)groups.count * groups.made;
    int64_t longest = 0;
    for (int64_t tile = 0; tile < all; tile += groups.step) {
        const int64_t first = tile / groups.made * groups.read;
        const int64_t end = divide_up(smaller(tile + groups.step, all), groups.made) * groups.read;
        longest = larger(longest, end - first + first % ALIGNED_ELEMENTS);
    }
    return (int)longest;
}

/* Chooses the step with which all tiles together read the fewest boxes of a pixel; see
 * matmul_channel_groups.cuh. False if those would hold mostly the channels of other groups. */
static bool fit_tiles_to_groups(channel_groups *groups)
{
    const int64_t longest = smaller(LONGEST_RANGE, (int64_t)MOST_WIDENING * groups->read);
    int64_t fewest = INT64_MAX;
    for (channel_groups tried = *groups; tried.step >= SHORTEST_STEP;
         tried.step -= ALIGNED_ELEMENTS) {
        tried.range = range_of(tried);
        const int64_t read = round_up(tried.range, BOX_CHANNELS);
        const int64_t all = read * divide_up((int64_t)tried.count * tried.made, tried.step);
        if (read <= longest && all < fewest)
            *groups = tried, fewest = all;
    }
    return fewest < INT64_MAX && groups->count * groups->read % ALIGNED_ELEMENTS == 0;
}

static bool describe_patches(const node *op, matmul_patches *out)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    const bool reversed = op->op == OP_CONVOLUTION_TO_INPUT;
    const size read = (reversed ? shapes.output : shapes.image).sizes[CHANNEL_AXIS];
    const size made = (reversed ? shapes.image : shapes.output).sizes[CHANNEL_AXIS];
    const int count = (int)op->is.convolution->groups;
    if (!convolution_elements_within(&shapes, LARGEST_EXTENT) || !size_is_constant(read) ||
        !size_divides(size_of(ALIGNED_ELEMENTS), made, NULL) ||
        (count > 1 && (!size_is_constant(made) ||
                       size_most(shape_elements(&shapes.weight)) > LARGEST_EXTENT / MOST_WIDENING)))
        return false;
    channel_groups groups = {count, size_is_constant(made) ? (int)made.constant / count : 1,
                             (int)read.constant / count, BOX_CHANNELS, (int)read.constant};
    if (read.constant == 0 || (count > 1 && !fit_tiles_to_groups(&groups)))
        return false;
    *out = (matmul_patches){.axes = op->shape->rank - FIRST_SPATIAL_AXIS,
                            .channels =
                                count > 1 ? (int)round_up(groups.range, BOX_CHANNELS) : groups.read,
                            .groups = groups,
                            .comb_count = 1};
    for (int i = 0; i < out->axes - 1; i++)
        if (!describe_axis(op, &shapes, i, out))
            return false;
    if (out->channels % BOX_CHANNELS && describe_runs(op, &shapes, out))
        return true;
    const int fewest =
        op->op == OP_CONVOLUTION_TO_WEIGHT ? FEWEST_WEIGHT_CHANNELS : FEWEST_CHANNELS;
    if (out->channels % ALIGNED_ELEMENTS || out->channels < fewest)
        return false;
    out->channels = (int)round_up(out->channels, BOX_CHANNELS);
    return describe_axis(op, &shapes, out->axes - 1, out);
}

bool convolution_is_implicit(const node *op, const target *on)
{
    return matmul_hopper_runs(on, op->in[0]->dtype) && describe_patches(op, &(matmul_patches){0});
}

bool convolution_sums_bands(const node *op, size band)
{
    matmul_patches patches;
    return op->op != OP_CONVOLUTION_TO_WEIGHT && describe_patches(op, &patches) &&
           patches.comb_count == 1 && (patches.groups.step == BOX_CHANNELS || !size_is(band, 1));
}

/* Where a row of taps has become one pixel, as in a stem, only the taps down a column are left to
 * share their loads. The output's pixels then lie apart, which is slow unless each fills a box. */
static bool turn_to_columns(const node *op, matmul_patches *patches)
{
    const shape weight = convolution_shapes_of(op).weight;
    const bool has_runs = !size_is(weight.sizes[weight.rank - 1], patches->taps[patches->axes - 1]);
    return has_runs && size_least(weight.sizes[0]) >= BOX_CHANNELS &&
           turn_patches(patches, op->op == OP_CONVOLUTION_TO_WEIGHT);
}

bool convolution_has_combs(const node *op)
{
    matmul_patches patches;
    return describe_patches(op, &patches) && patches.comb_count > 1;
}

/* The places of the window in all the images, or in one comb of them. */
static size count_places(const node *op, const matmul_patches *patches)
{
    size places = op->in[0]->shape->sizes[BATCH_AXIS];
    for (int i = 0; i < patches->axes; i++)
        places = size_mul(places, size_of(patches->places[i]));
    return places;
}

int64_t convolution_summing_blocks(const target *on, const node *op)
{
    matmul_patches patches;
    if (op->op == OP_CONVOLUTION_TO_WEIGHT || !matmul_hopper_runs(on, op->in[0]->dtype) ||
        !describe_patches(op, &patches))
        return 0;
    const size rows = count_places(op, &patches);
    if (patches.comb_count == 1 && !turn_to_columns(op, &patches))
        return matmul_uneven_bands(rows);
    return size_is_constant(rows) ? patches.comb_count * divide_up(rows.constant, TALLEST_BAND) : 0;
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

static void take_patches(matmul_matrix *operand, const site *at, const view *images,
                         matmul_patches *patches)
{
    const int across = patches->axes, last = across + 1;
    view *walked = &operand->stacked;
    *walked = *images;
    if (!size_is(images->shape.sizes[last],
                 (int64_t)patches->groups.count * patches->groups.read)) {
        const size stride = size_of(at->op->is.convolution->stride[across - 1]);
        walked->strides[across] = size_mul(stride, images->shape.sizes[last]);
        walked->shape.sizes[across] = size_of(patches->places[across - 1]);
        walked->shape.sizes[last] = size_of(patches->channels);
    }
    patches->bytes = view_bytes(images);
    operand->patches = patches;
}

static void walk_columns(matmul_matrix *operand, const node *op, matmul_patches *patches)
{
    static const int8_t planes[REEL_MAX_RANK] = {0, 2, 1, 3},
                        volumes[REEL_MAX_RANK] = {0, 1, 3, 2, 4};
    if (turn_to_columns(op, patches))
        view_permute(&operand->stacked, patches->axes == 2 ? planes : volumes);
}

/* The weight as [tap, filter, channel]. */
static void stack_taps(matmul_matrix *operand, const view *weight, size taps)
{
    const size filters = weight->shape.sizes[0];
    const size channels =
        size_floor_div(shape_product(&weight->shape, 1, weight->shape.rank), taps);
    operand->stacked =
        view_dense(weight->buffer, weight->dtype, &(shape){3, {filters, taps, channels}});
    operand->stacked.offset = weight->offset;
    view_permute(&operand->stacked, (const int8_t[REEL_MAX_RANK]){1, 0, 2});
}

/* TMA is slow on rows that start inside a sector of memory, and every tile loads the weight. So
 * such a weight is widened too, if that costs less than a pass over the image. */
bool convolution_widens_weight(const node *op, const matmul_patches *patches)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    const size weights = shape_elements(&shapes.weight);
    const channel_groups *groups = &patches->groups;
    const int row = op->op == OP_CONVOLUTION ? groups->read : groups->made;
    const int64_t most =
        smaller(size_most(shape_elements(&shapes.image)), LARGEST_EXTENT / MOST_WIDENING);
    return groups->count > 1 ||
           (row % SECTOR_ELEMENTS && size_is_constant(weights) && weights.constant <= most);
}

matmul_problem convolution_describe(const site *at)
{
    matmul_patches *patches = NEW(at->memory, matmul_patches);
    describe_patches(at->op, patches);
    const view *first = &at->inputs[0], *second = &at->inputs[1], *result = &at->results[0];
    size taps = size_of(1);
    for (int i = 0; i < patches->axes; i++)
        taps = size_mul(taps, size_of(patches->taps[i]));
    const size depth = size_mul(taps, size_of(patches->channels));
    const bool to_weight = at->op->op == OP_CONVOLUTION_TO_WEIGHT;
    const shape *places = to_weight ? &first->shape : &result->shape;
    const size pixels = shape_product(places, 0, places->rank - 1);
    const size width = places->sizes[places->rank - 1];
    matmul_problem made;
    if (to_weight) {
        made = matmul_describe_views(at, transposed(matrix_over(at, first, pixels, width)),
                                     matrix_over(at, second, pixels, depth),
                                     matrix_over(at, result, width, depth));
        take_patches(&made.b, at, second, patches);
        if (!made.shares_processors)
            walk_columns(&made.b, at->op, patches);
        made.result.mappable &= !matmul_is_narrowed(&made) && !tiles_overlap(&made);
        return made;
    }
    const bool widens = convolution_widens_weight(at->op, patches);
    const view *weight = at->op->op == OP_CONVOLUTION || widens
                             ? transposed(matrix_over(at, second, width, depth))
                             : matrix_over(at, second, depth, width);
    made = matmul_describe_views(at, matrix_over(at, first, pixels, depth), weight,
                                 matrix_over(at, result, pixels, width));
    take_patches(&made.a, at, first, patches);
    /* Sums over bands need the rows in their order, unless all bands are added up. */
    if (!made.shares_processors && (!made.totals || made.partial_totals))
        walk_columns(&made.a, at->op, patches);
    made.result.mappable &= !patches->by_columns && !tiles_overlap(&made);
    const int step = patches->groups.step;
    const size rows = size_of(round_up(size_most(width), step) - step + BOX_CHANNELS);
    stack_taps(&made.b, widens ? matrix_over(at, second, rows, depth) : second, taps);
    if (patches->comb_count > 1) { /* whose rows lie apart, and whose depth is the mean */
        made.batches = size_of(patches->comb_count);
        made.m = count_places(at->op, patches);
        made.k = size_floor_div(depth, made.batches);
        made.result.mappable = false;
    }
    return made;
}

view convolution_widen_weight(site *at, const matmul_problem *problem)
{
    enum { THREADS = 256 };
    const matmul_patches *patches = problem->a.patches;
    const view *weight = &at->inputs[1];
    const view wide = site_scratch(at, weight->dtype, &problem->b.stacked.shape);
    writer code = writer_begin(at, "matmul_channel_groups.cuh");
    pass_pointer(&code, "weight", weight, false);
    pass_pointer(&code, "wide", &wide, true);
    text_line(&code.body, "matmul::widen_weight<%s, %d, %d, %d, %d>(a->weight, a->wide);",
              print_channel_groups(at->memory, patches->groups), patches->channels,
              (int)wide.shape.sizes[0].constant, (int)wide.shape.sizes[1].constant,
              at->op->op == OP_CONVOLUTION_TO_INPUT);
    writer_launch(
        &code, (kernel){.name = "widen_weight", .threads = THREADS},
        size_ceil_div(shape_elements(&wide.shape), size_of((int64_t)THREADS * ALIGNED_ELEMENTS)));
    return wide;
}
