/* Sampling an image at a grid of points, whose coordinates run from -1 to 1 with the width first.
 */
#include "import/operator.h"

enum { LINEAR, NEAREST };
enum { ZEROS, BORDER, REFLECTION };

/* Mirrors x into the span that starts at `low`. */
static reel_tensor *reflected(reel_tensor *x, double low, double span)
{
    if (span <= 0)
        return reel_mul_scalar(x, 0);
    reel_tensor *period = reel_scalar(reel_tape_of(x), 2 * span);
    reel_tensor *folded = reel_remainder(reel_abs(reel_sub_scalar(x, low)), period);
    return reel_add_scalar(reel_minimum(folded, reel_sub(period, folded)), low);
}

static reel_tensor *in_pixels(aten_call *op, reel_tensor *coordinate, double size)
{
    int64_t padding = fixed_arg(op, "padding_mode", ZEROS);
    bool corners = bool_arg(op, "align_corners", false);
    double span = corners ? size - 1 : size;
    double low = corners ? 0 : -0.5;
    reel_tensor *x =
        reel_add_scalar(reel_mul_scalar(reel_add_scalar(coordinate, 1), span / 2), low);
    x = padding == REFLECTION ? reflected(x, low, span) : x;
    return padding == ZEROS ? x : reel_clamp(x, 0, size - 1);
}

/* A sum over the corners of each point's cell, of which one outside the image has no weight. */
reel_tensor *aten_grid_sampler(aten_call *op)
{
    reel_tensor *image = self_arg(op);
    reel_tensor *grid = widened(tensor_arg(op, "grid"));
    int64_t mode = fixed_arg(op, "interpolation_mode", LINEAR);
    int count = rank_of(image) - 2;
    if ((mode != LINEAR && mode != NEAREST) || count < 2 || count > 3)
        call_refuse(op, "reel samples grids only linearly or at the nearest pixel");
    reel_tensor *points = reel_unsqueeze(reel_flatten(grid, 1, -2), 1);
    reel_tensor *pixels = reel_flatten(image, 2, -1);
    reel_shape sampled = with_size(reel_shape_of(pixels), 2, reel_size(points, 2));
    reel_tensor *sum = reel_scalar(op->tape, 0);
    for (unsigned corner = 0; corner < (mode == LINEAR ? 1U << count : 1); corner++) {
        reel_tensor *place = reel_int(op->tape, 0);
        reel_tensor *weight = reel_scalar(op->tape, 1);
        for (int i = 0; i < count; i++) {
            int64_t size = fixed_size(op, image, 2 + i);
            reel_tensor *x = in_pixels(op, reel_select(points, -1, count - 1 - i), (double)size);
            reel_tensor *at = reel_detach(mode == LINEAR ? reel_floor(x) : reel_round(x));
            reel_tensor *past = reel_sub(x, at);
            bool upper = corner >> i & 1;
            at = plus_int(at, upper);
            if (mode == LINEAR)
                weight = reel_mul(weight, upper ? past : one_minus(past));
            reel_tensor *inside = reel_clamp(at, 0, (double)size - 1);
            weight = reel_masked_fill(weight, reel_ne(at, inside), 0);
            place = reel_add(times_int(place, size), reel_cast(inside, REEL_I64));
        }
        sum = reel_add(sum, reel_mul(reel_gather(pixels, 2, reel_expand(place, sampled)), weight));
    }
    reel_shape sizes = {.rank = count};
    for (int i = 0; i < count; i++)
        sizes.sizes[i] = reel_size(grid, 1 + i);
    return reel_unflatten(sum, 2, sizes);
}

/* Each point is theta's last column, plus its other columns times the pixel's coordinates. */
reel_tensor *aten_affine_grid(aten_call *op)
{
    reel_tensor *theta = widened(self_arg(op));
    reel_shape image = shape_arg(op, "size");
    int count = image.rank - 2;
    for (int i = 0; i < count; i++)
        theta = reel_unsqueeze(theta, 1);
    reel_tensor *grid = reel_select(theta, -1, count);
    for (int i = 0; i < count; i++) {
        int64_t size = image.sizes[2 + i];
        int64_t span = reel_size_sub(op->tape, size, bool_arg(op, "align_corners", false));
        reel_tensor *twice = reel_cast_like(times_int(reel_arange(op->tape, size), 2), theta);
        reel_tensor *line = reel_div(reel_sub(plus_int(twice, 1), reel_int(op->tape, size)),
                                     reel_int(op->tape, reel_size_max(op->tape, span, 1)));
        reel_tensor *column = reel_select(theta, -1, count - 1 - i);
        grid = reel_add(grid, reel_mul(column, along_axis(line, 1 + i, count + 2)));
    }
    return grid;
}
