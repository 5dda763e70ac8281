/* The rows of one stride become channels, in the image and in the weight alike. Then zeros are
 * added to the channels and to the taps across, until each row of taps fills whole boxes. A 7 x 7
 * kernel with a stride of 2 and 3 channels becomes 4 x 8 with 8 channels. A small kernel without
 * a stride would be mostly zeros that way, so there all its rows become channels, and the folded
 * rows overlap: 3 x 3 becomes 1 x 4 with 16 channels. */
#include "inductor/convolution/stem.h"

#include "core/convolution.h"
#include "core/integers.h"
#include "inductor/convolution/arrange.h"
#include "inductor/convolution/problem.h"

enum { ALIGNED_ELEMENTS = 8, MOST_CHANNELS = 16, MOST_GROWTH = 8 };

typedef struct {
    int down, across;    /* the last two axes */
    int64_t rows;        /* that are folded into one */
    int64_t step;        /* from one such set of rows to the next */
    int64_t channels;    /* of each of them */
    shape image, weight; /* once they are folded */
    convolution_attributes is;
} folding;

static int64_t taps_in_boxes(int64_t taps, int64_t channels)
{
    while (taps * channels % BOX_CHANNELS)
        taps++;
    return taps;
}

/* Of the paddings that align every window, the one with the shortest rows of taps. */
static int64_t padded_channels(int64_t channels, int64_t rows, int64_t taps, int64_t stride)
{
    int64_t best = 0, shortest = INT64_MAX;
    for (int64_t tried = channels; tried <= round_up(channels, ALIGNED_ELEMENTS); tried++) {
        const int64_t run = taps_in_boxes(taps, rows * tried) * rows * tried;
        if (stride * rows * tried % ALIGNED_ELEMENTS == 0 && run < shortest)
            best = tried, shortest = run;
    }
    return best;
}

/* So many rows that a whole window is one box, if that spares two boxes; otherwise the stride. */
static int64_t rows_to_fold(const size *weight, int down, const int64_t *strides)
{
    const int64_t height = weight[down].constant, width = weight[down + 1].constant;
    for (int64_t rows = height; divide_up(height, strides[0]) > 2 && rows <= height + 1; rows++) {
        const int64_t folded =
            rows * padded_channels(weight[CHANNEL_AXIS].constant, rows, width, strides[1]);
        if (taps_in_boxes(width, folded) * folded == BOX_CHANNELS)
            return rows;
    }
    return strides[0];
}

static folding folding_of(const node *op)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    const int across = op->shape->rank - 1, down = across - 1;
    folding made = {down, across, .image = shapes.image, .weight = shapes.weight,
                    .is = *op->is.convolution};
    int64_t *strides = made.is.stride + down - FIRST_SPATIAL_AXIS;
    int64_t *paddings = made.is.padding + down - FIRST_SPATIAL_AXIS;
    size *image = made.image.sizes, *weight = made.weight.sizes;
    made.rows = rows_to_fold(weight, down, strides);
    made.step = strides[0];
    made.channels = padded_channels(weight[CHANNEL_AXIS].constant, made.rows,
                                    weight[across].constant, strides[1]);
    image[CHANNEL_AXIS] = weight[CHANNEL_AXIS] = size_of(made.rows * made.channels);
    weight[down] = size_ceil_div(weight[down], size_of(made.rows));
    weight[across] = size_of(taps_in_boxes(weight[across].constant, made.rows * made.channels));
    image[down] = size_add(shapes.output.sizes[down], size_of(weight[down].constant - 1));
    const size last_window =
        size_mul(size_sub(shapes.output.sizes[across], size_of(1)), size_of(strides[1]));
    image[across] = size_add(last_window, size_of(round_up(weight[across].constant, strides[1])));
    strides[0] = 1;
    paddings[0] = paddings[1] = 0;
    return made;
}

/* The op over folded operands, which the caller supplies. */
static node folded_op(const node *op, const folding *to, node **in)
{
    return (node){.op = op->op,
                  .dtype = op->dtype,
                  .shape =
                      op->op == OP_CONVOLUTION ? op->shape : graph_shape(op->graph, to->weight),
                  .in = in,
                  .in_count = 2,
                  .is.convolution = arena_copy(op->graph->memory, &to->is, sizeof to->is)};
}

bool is_stem(const node *op, const target *on)
{
    const shape weight = convolution_shapes_of(op).weight;
    const convolution_attributes *is = op->is.convolution;
    bool folds = op->op != OP_CONVOLUTION_TO_INPUT && is->groups == 1 &&
                 size_is_constant(shape_elements(&weight)) && node_elements(op) > 0 &&
                 size_most(shape_elements(&weight)) > 0 &&
                 weight.sizes[CHANNEL_AXIS].constant <= MOST_CHANNELS;
    for (int i = 0; i < weight.rank - FIRST_SPATIAL_AXIS; i++)
        folds &= is->dilation[i] == 1 && is->stride[i] <= MOST_WALK_STRIDE;
    if (!folds || convolution_is_implicit(op, on))
        return false;
    const folding to = folding_of(op);
    node image = {.dtype = op->in[0]->dtype, .shape = &to.image}, filters = {.shape = &to.weight};
    node *operands[] = {op->in[0], &image, &filters};
    const node folded = folded_op(op, &to, operands + (op->op == OP_CONVOLUTION));
    return size_most(shape_elements(&to.weight)) <=
               MOST_GROWTH * size_most(shape_elements(&weight)) &&
           convolution_is_implicit(&folded, on);
}

/* [first, channel, any depth, height, row, width] for a folded shape, or with the rows before the
 * channels. */
static shape with_rows_apart(const folding *by, const shape *folded, bool rows_first)
{
    shape apart = {.rank = 0};
    for (int axis = 0; axis < folded->rank; axis++) {
        if (axis == (rows_first ? CHANNEL_AXIS : by->across))
            apart.sizes[apart.rank++] = size_of(by->rows);
        apart.sizes[apart.rank++] =
            axis == CHANNEL_AXIS ? size_of(by->channels) : folded->sizes[axis];
    }
    return apart;
}

/* Gives each set of rows an axis of its own, after their number. */
static node *sets_of_rows(const folding *by, node *x, int64_t step, const shape *apart)
{
    if (step == by->rows)
        return node_reshape(x, apart);
    shape single = *apart;
    single.sizes[by->across] = size_of(1);
    node **rows = NEW_ARRAY(x->graph->memory, node *, by->rows);
    for (int row = 0; row < by->rows; row++)
        rows[row] = node_reshape(
            node_slice(x, by->down, size_of(row), apart->sizes[by->down], step), &single);
    return node_cat(rows, (int)by->rows, by->across);
}

static node *fold(const folding *by, node *x, int64_t step, const int64_t padding[2],
                  const shape *to)
{
    const size height =
        size_add(size_mul(to->sizes[by->down], size_of(step)), size_of(by->rows - step));
    x = resized(x, CHANNEL_AXIS, 0, size_of(by->channels));
    x = resized(x, by->down, padding[0], height);
    x = resized(x, by->across, padding[1], to->sizes[by->across]);
    const shape apart = with_rows_apart(by, to, false);
    x = with_axis_moved(sets_of_rows(by, x, step, &apart), by->across, CHANNEL_AXIS);
    return node_reshape(x, to);
}

static node *unfold(const folding *by, node *x, const shape *to)
{
    const shape apart = with_rows_apart(by, x->shape, true);
    shape padded = *x->shape;
    padded.sizes[CHANNEL_AXIS] = size_of(by->channels);
    padded.sizes[by->down] = size_mul(padded.sizes[by->down], size_of(by->rows));
    x = node_reshape(with_axis_moved(node_reshape(x, &apart), CHANNEL_AXIS, by->across), &padded);
    for (int axis = 0; axis < to->rank; axis++)
        x = resized(x, axis, 0, to->sizes[axis]);
    return x;
}

node *with_rows_folded(const node *op, node *const *in)
{
    const folding by = folding_of(op);
    const bool forward = op->op == OP_CONVOLUTION;
    const int64_t *padding = op->is.convolution->padding + by.down - FIRST_SPATIAL_AXIS;
    node *operands[] = {in[0], fold(&by, in[!forward], by.step, padding, &by.image),
                        forward ? fold(&by, in[1], by.rows, (int64_t[2]){0}, &by.weight) : NULL};
    node *made = node_make(in[0]->graph, folded_op(op, &by, operands + forward));
    return forward ? made : unfold(&by, made, op->shape);
}
