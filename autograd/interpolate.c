/* Interpolation, one axis at a time: each output is a weighted sum of a window of inputs. The
 * positions and weights are small tables, in f64 so that a long axis loses nothing. */
#include "autograd/layers.h"
#include "autograd/windows.h"

#include <math.h>

/* The largest denominator of a scale that can multiply a size that depends on a dim. */
enum { MOST_DENOMINATOR = 1024 };

/* Output i lies at i * pitch + offset among the inputs. */
typedef struct {
    int axis;
    size inputs, outputs;
    double pitch, offset;            /* NaN if they depend on a dim */
    reel_tensor *run_time_pitch;     /* an f64 scalar */
    reel_tensor *run_time_positions; /* an f64 vector */
} sampling;

static reel_tensor *real_size(reel_tape *tape, size value)
{
    return reel_cast(reel_int(tape, tape_token(tape, value)), REEL_F64);
}

static sampling sampling_of(reel_tensor *x, int axis, size outputs, double scale,
                            const reel_interpolate_options *options)
{
    const bool align_corners = options->align_corners;
    reel_tape *tape = x->tape;
    sampling along = {.axis = axis, .inputs = tensor_shape(x)->sizes[axis], .outputs = outputs};
    size from = along.inputs, to = outputs;
    if (align_corners) {
        /* From the first pixel to the last, or no distance for a single output. */
        const size one = size_of(1), gaps = size_max(size_sub(outputs, one), size_of(0));
        from = size_mul(size_sub(from, one), size_min(gaps, one));
        to = size_max(gaps, one);
    }
    along.pitch = scale > 0 && !align_corners ? 1 / scale : size_ratio(from, to);
    along.run_time_pitch = isnan(along.pitch) ? reel_div(real_size(tape, from), real_size(tape, to))
                                              : reel_full(tape, REEL_F64, REEL_SCALAR, along.pitch);
    /* Without aligned corners, it is the outer edges of the first pixels that coincide.
     * PyTorch's antialiased filters have it so in either case. */
    const double half = align_corners && !options->antialias ? 0 : 0.5;
    along.offset = (along.pitch * half) - half;
    reel_tensor *output = reel_cast(reel_arange(tape, tape_token(tape, outputs)), REEL_F64);
    along.run_time_positions =
        reel_sub_scalar(reel_mul(reel_add_scalar(output, half), along.run_time_pitch), half);
    return along;
}

/* The input is chosen in f32, as PyTorch chooses it. */
static reel_tensor *nearest_along(reel_tensor *x, const sampling *along, bool exact)
{
    reel_tape *tape = x->tape;
    size times;
    if (size_divides(along->inputs, along->outputs, &times) && size_is_constant(times) &&
        along->pitch == 1 / (double)times.constant)
        return reel_repeat_interleave(x, along->axis, times.constant);
    const double half = exact ? 0.5 : 0;
    reel_tensor *output = reel_cast(reel_arange(tape, tape_token(tape, along->outputs)), REEL_F32);
    reel_tensor *position =
        reel_mul(reel_add_scalar(output, half), reel_cast(along->run_time_pitch, REEL_F32));
    reel_tensor *last = reel_int(tape, reel_size_sub(tape, reel_size(x, along->axis), 1));
    window_row row = {.first = reel_minimum(reel_cast(position, REEL_I64), last),
                      .taps = size_of(1),
                      .pitch = along->pitch,
                      .offset = along->pitch * half};
    return reel_squeeze(windows_read(x, along->axis, &row), along->axis + 1);
}

static reel_tensor *triangle(reel_tensor *distance)
{
    return reel_clamp(reel_add_scalar(reel_neg(distance), 1), 0, INFINITY);
}

/* Keys' cubic, whose slope at a distance of 1 is `slope`. */
static reel_tensor *cubic(reel_tensor *distance, double slope)
{
    reel_tensor *d = reel_clamp(distance, 0, 2);
    reel_tensor *near = reel_sub_scalar(reel_mul_scalar(d, slope + 2), slope + 3);
    near = reel_add_scalar(reel_mul(near, reel_square(d)), 1);
    reel_tensor *far = reel_mul(reel_sub_scalar(d, 1), reel_square(reel_sub_scalar(d, 2)));
    return reel_where(reel_le_scalar(d, 1), near, reel_mul_scalar(far, slope));
}

/* Against aliasing, the filter is stretched over all the inputs between two outputs. */
static size taps_of(const sampling *along, int radius, const reel_interpolate_options *options)
{
    const size usual = size_of(2 * (int64_t)radius);
    if (!options->antialias)
        return usual;
    if (!isnan(along->pitch))
        return size_of(2 * (int64_t)ceil(radius * fmax(along->pitch, 1)));
    size gaps = size_max(size_sub(along->outputs, size_of(options->align_corners)), size_of(1));
    return size_mul(usual, size_max(size_ceil_div(along->inputs, gaps), size_of(1)));
}

/* [output, tap], with none for the taps outside the axis. An antialiased filter shares out their
 * weight, and any other gives it to the element at the edge. */
static reel_tensor *weights_of(const sampling *along, const window_row *row,
                               const reel_interpolate_options *options)
{
    reel_tape *tape = reel_tape_of(row->first);
    reel_tensor *taps = reel_cast(windows_positions(row), REEL_F64);
    reel_tensor *distance = reel_abs(reel_sub(taps, reel_unsqueeze(along->run_time_positions, 1)));
    if (options->antialias)
        distance = reel_div(distance, reel_clamp(along->run_time_pitch, 1, INFINITY));
    reel_tensor *weights = options->mode == REEL_LINEAR
                               ? triangle(distance)
                               : cubic(distance, options->antialias ? -0.5 : -0.75);
    reel_tensor *last = reel_sub_scalar(real_size(tape, along->inputs), 1);
    reel_tensor *inside = reel_clamp(reel_minimum(taps, last), 0, INFINITY);
    if (options->antialias) {
        weights = reel_masked_fill(weights, reel_ne(inside, taps), 0);
        return reel_div(weights, reel_sum(weights, 1));
    }
    reel_tensor *moves_here = reel_eq(reel_unsqueeze(inside, 1), reel_unsqueeze(taps, 2));
    return reel_squeeze(reel_sum(reel_mul(reel_unsqueeze(weights, 1), moves_here), 2), 2);
}

static reel_tensor *filter_along(reel_tensor *x, const sampling *along,
                                 const reel_interpolate_options *options)
{
    reel_tape *tape = x->tape;
    const size taps = taps_of(along, options->mode == REEL_LINEAR ? 1 : 2, options);
    const size earlier = size_sub(size_floor_div(taps, size_of(2)), size_of(1));
    window_row row = {
        .first = reel_sub(reel_cast(reel_floor(along->run_time_positions), REEL_I64),
                          reel_int(tape, tape_token(tape, earlier))),
        .taps = taps,
        .pitch = along->pitch,
        .offset = along->offset - (double)earlier.constant,
    };
    return windows_filter(x, along->axis, &row, weights_of(along, &row, options));
}

/* floor(length * scale), as a size or a token. */
static int64_t scaled(const call *op, size length, double scale)
{
    if (size_is_constant(length))
        return (int64_t)fmin((double)length.constant * scale, 2 * (double)REEL_MAX_ELEMENTS);
    for (int64_t denominator = 1; denominator <= MOST_DENOMINATOR; denominator++) {
        double numerator = scale * (double)denominator;
        if (numerator == floor(numerator) && numerator <= INT32_MAX)
            return tape_token(op->tape,
                              size_floor_div(size_mul(length, size_of((int64_t)numerator)),
                                             size_of(denominator)));
    }
    call_fail(op, "a size that depends on a dim can be scaled only by a simple fraction, not %g",
              scale);
    return 0;
}

static bool read_outputs(const call *op, reel_shape sizes, const double *scales, shape *outputs)
{
    const reel_tensor *x = op->operands[0];
    const bool by_scale = sizes.rank == 0;
    sizes.rank = by_scale ? tensor_rank(x) - 2 : sizes.rank;
    if (!call_in_range(op, "number of resampled axes", sizes.rank, 1, REEL_MAX_SPATIAL_AXES) ||
        !call_require(op, tensor_rank(x) >= sizes.rank, "it needs at least %d axes", sizes.rank))
        return false;
    const size *inputs = tensor_shape(x)->sizes + tensor_rank(x) - sizes.rank;
    for (int i = 0; i < sizes.rank; i++) {
        if (!call_require(op, isfinite(scales[i]) && (scales[i] > 0 || (!by_scale && !scales[i])),
                          "it needs sizes or positive scales, and scale %d is %g", i, scales[i]))
            return false;
        if (by_scale)
            sizes.sizes[i] = scaled(op, inputs[i], scales[i]);
    }
    if (!call_shape(op, sizes, outputs))
        return false;
    for (int i = 0; i < sizes.rank; i++) {
        const double most = ceil((double)size_most(inputs[i]) * scales[i]);
        if (!call_require(op, !size_is(inputs[i], 0) && !size_is(outputs->sizes[i], 0),
                          "a resampled axis is empty, or would be") ||
            !call_require(op, !scales[i] || (double)size_most(outputs->sizes[i]) <= most,
                          "size %d is more than its scale gives", i))
            return false;
    }
    return true;
}

/* Under mixed precision it gives f32, as torch.autocast has it. */
reel_tensor *reel_interpolate(reel_tensor *x, reel_shape sizes,
                              const reel_interpolate_options *options)
{
    call op = CALL("interpolate", x);
    const reel_interpolate_options chosen = OPTIONS(reel_interpolate_options, options);
    const bool filters = chosen.mode == REEL_LINEAR || chosen.mode == REEL_CUBIC;
    shape outputs;
    if (!call_require(&op, (unsigned)chosen.mode <= REEL_CUBIC, "there is no mode %d",
                      chosen.mode) ||
        !call_require(&op, filters || (!chosen.align_corners && !chosen.antialias),
                      "align_corners and antialias are for the linear and cubic modes") ||
        (filters && !call_real(&op, x)) || !read_outputs(&op, sizes, chosen.scale, &outputs))
        return NULL;
    /* In these modes PyTorch ignores a scale that leaves the size as it is. */
    const bool keeps_same_size =
        chosen.mode == REEL_NEAREST || chosen.mode == REEL_LINEAR || chosen.antialias;
    reel_tensor *y = tensor_is_real(x) ? tensor_widen(x) : x;
    /* The innermost axis comes last. With channels last, neighbouring pixels of the result then
     * read the same inputs, which a GPU's block finds in its own cache. */
    for (int i = 0, axis = tensor_rank(x) - outputs.rank; y && i < outputs.rank; i++, axis++) {
        sampling along = sampling_of(y, axis, outputs.sizes[i], chosen.scale[i], &chosen);
        if (size_equal(along.inputs, along.outputs) && (along.pitch == 1 || keeps_same_size))
            continue;
        /* A filter's weights add up to 1, so it only repeats a lone input. */
        if (filters && size_is(along.inputs, 1) && size_is_constant(along.outputs))
            y = reel_repeat_interleave(y, axis, along.outputs.constant);
        else
            y = filters ? filter_along(y, &along, &chosen)
                        : nearest_along(y, &along, chosen.mode == REEL_NEAREST_EXACT);
    }
    return tensor_is_real(x) ? tensor_restore(y, x) : reel_clone(y);
}
