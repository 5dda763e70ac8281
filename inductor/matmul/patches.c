#include "inductor/matmul/patches.h"

#include "core/integers.h"
#include "inductor/launch/writer.h"

#include <stdlib.h>

enum { SLIDING_TILE_M = 256, SWIZZLED_ROWS = 8, INSTRUCTION_DEPTH = 16 };
enum { MOST_SHARING_TAPS = 4, FEWEST_TURNED_TAPS = 3 };
/* The most padding in a tile that slides. With groups there is no wider tile to take instead. */
enum { MOST_SLIDING_GAPS = 16, MOST_GROUPED_GAPS = 24 };
enum { LEAST_SKIPPED_SHARE = 16 };        /* one in so many tiles */
enum { BOX = 64, MOST_PADDED_SHARE = 8 }; /* of the pixels in a line that is padded */

/* The channels in each box, where the fewest boxes hold equal shares of the range. Zeros past the
 * last channel would cost TMA and wgmma as much as channels do. */
static int filled_channels(channel_groups groups)
{
    return (int)round_up(divide_up(groups.range, divide_up(groups.range, BOX)), INSTRUCTION_DEPTH);
}

static int filled_in_b(const matmul_problem *problem)
{
    const matmul_patches *patches = problem->a.patches ? problem->a.patches : problem->b.patches;
    return patches ? filled_channels(patches->groups) : BOX;
}

/* In the weight's gradient, a has the filters that the tile keeps. */
static int filled_in_a(const matmul_problem *problem)
{
    return problem->a.patches ? filled_in_b(problem) : matmul_tile_step(&problem->b, BOX);
}

static int reach_across(const matmul_patches *patches)
{
    return (patches->taps[patches->axes - 1] - 1) * abs(patches->dilation[patches->axes - 1]);
}

/* The places that a padded line gains. The padding before the next line also serves as that after
 * this one. */
static int gap_between_lines(const matmul_patches *patches)
{
    return (int)larger(reach_across(patches) + patches->walk.first[patches->axes - 1], 0);
}

/* Whether so much of the first spatial axis is padding that it runs on matmul_skipping.cuh. */
static bool skips_taps(const matmul_problem *problem, const matmul_way *way)
{
    const matmul_patches *patches = problem->a.patches ? problem->a.patches : problem->b.patches;
    if (way->splits > 1 || way->cluster > 1 || patches->taps[0] == 1 || patches->places[0] == 1 ||
        matmul_has_combs(problem))
        return false;
    int64_t slice = 1;
    for (int i = 1; i < patches->axes; i++)
        slice *= patches->places[i];
    const int64_t margin =
        -patches->walk.first[0] * slice - (problem->a.patches ? way->tile_m : BOX);
    return margin * LEAST_SKIPPED_SHARE >= patches->places[0] * slice;
}

/* The most padding between the rows of a tile. */
static int gaps_in_tile(const matmul_patches *patches)
{
    const int64_t lines = divide_up(SLIDING_TILE_M - 1, patches->places[patches->axes - 1]);
    return (int)lines * gap_between_lines(patches);
}

static bool taps_share_pixels(const matmul_patches *patches)
{
    const int across = patches->axes - 1;
    return patches->walk.stride[across] == 1 && patches->taps[across] > 1 &&
           patches->taps[across] <= MOST_SHARING_TAPS;
}

static bool patches_slide(const matmul_patches *patches)
{
    return taps_share_pixels(patches) && reach_across(patches) <= BOX &&
           gaps_in_tile(patches) <=
               (patches->groups.count > 1 ? MOST_GROUPED_GAPS : MOST_SLIDING_GAPS);
}

/* Several boxes to a tap put the columns in another order, which only narrowing undoes. */
static bool patches_overlap(const matmul_patches *patches)
{
    return taps_share_pixels(patches) &&
           (patches->channels == BOX || patches->channels != patches->groups.read) &&
           reach_across(patches) <= SWIZZLED_ROWS &&
           gap_between_lines(patches) * MOST_PADDED_SHARE <= patches->places[patches->axes - 1];
}

bool turn_patches(matmul_patches *patches, bool to_weight)
{
    const int across = patches->axes - 1, down = across - 1;
    matmul_patches turned = *patches;
    int *fields[] = {turned.walk.first, turned.walk.last, turned.walk.stride,
                     turned.places,     turned.taps,      turned.dilation};
    for (int i = 0; i < COUNT_OF(fields); i++) {
        const int before = fields[i][across];
        fields[i][across] = fields[i][down];
        fields[i][down] = before;
    }
    turned.by_columns = turned.taps[across] >= FEWEST_TURNED_TAPS &&
                        (to_weight ? patches_overlap(&turned) : patches_slide(&turned));
    if (turned.by_columns)
        *patches = turned;
    return turned.by_columns;
}

int sliding_pixels(const matmul_problem *problem, const matmul_way *way)
{
    const matmul_patches *patches = problem->a.patches;
    if (!patches || way->tile_m != SLIDING_TILE_M || way->splits > 1 || !problem->rounds ||
        problem->shares_processors || matmul_has_combs(problem) || !patches_slide(patches))
        return 0;
    return (int)round_up(way->tile_m + gaps_in_tile(patches) + reach_across(patches),
                         SWIZZLED_ROWS);
}

int overlapping_pixels(const matmul_problem *problem, const matmul_way *way)
{
    const matmul_patches *patches = problem->b.patches;
    const bool suits = patches && !problem->shares_processors && patches_overlap(patches) &&
                       way->tile_n == patches->taps[patches->axes - 1] * BOX;
    return suits ? BOX + SWIZZLED_ROWS : 0;
}

/* Whether the columns are to be made in an order that only matmul_overlapping.cuh can follow. */
static bool must_overlap(const matmul_problem *problem)
{
    const matmul_patches *patches = problem->b.patches;
    return patches && !problem->shares_processors && patches_overlap(patches) &&
           (patches->by_columns || patches->channels > BOX);
}

bool tile_suits_patches(const matmul_problem *problem, const matmul_way *way)
{
    const bool holds_four_taps = way->tile_m == BOX && way->tile_n == 4 * BOX;
    if ((must_overlap(problem) || holds_four_taps) && !overlapping_pixels(problem, way))
        return false;
    return (!matmul_has_channel_groups(&problem->a) || way->tile_n == BOX) &&
           (!matmul_has_channel_groups(&problem->b) || way->tile_m == BOX);
}

bool tiles_overlap(const matmul_problem *problem)
{
    return matmul_tile_step(&problem->a, BOX) < BOX || matmul_tile_step(&problem->b, BOX) < BOX;
}

bool patches_vary_in_depth(const matmul_problem *problem, const matmul_way *way)
{
    return matmul_has_combs(problem) || (matmul_has_patches(problem) && skips_taps(problem, way));
}

const char *variety_for_patches(const matmul_problem *problem, const matmul_way *way)
{
    return matmul_has_combs(problem)          ? "combs"
           : sliding_pixels(problem, way)     ? "sliding"
           : overlapping_pixels(problem, way) ? "overlapping"
           : skips_taps(problem, way)         ? "skipping"
                                              : NULL;
}

/* With one tap across, and with `gap` more places in each line. */
static const matmul_patches *padded_lines(const matmul_patches *patches, int gap, arena *memory)
{
    matmul_patches *lines = arena_copy(memory, patches, sizeof *patches);
    const int across = patches->axes - 1;
    lines->places[across] += gap;
    lines->walk.last[across] += gap;
    lines->taps[across] = 1;
    return lines;
}

/* The output's gradient as planes, whose walk goes on through the gap after each line. */
static void walk_lines(matmul_matrix *gradient, const matmul_patches *patches, arena *memory)
{
    view *planes = &gradient->stacked;
    const size pixels = planes->shape.sizes[1], filters = planes->shape.sizes[2];
    const size lines = size_of(patches->places[patches->axes - 2]);
    const size places = size_of(patches->places[patches->axes - 1]);
    const size plane = size_mul(lines, places), stride = gradient->stride;
    const matmul_patches walked = {
        .walk = {.last = {0, gap_between_lines(patches)}, .stride = {1, 1}},
        .bytes = view_bytes(planes)};
    planes->shape = (shape){4, {size_floor_div(pixels, plane), lines, places, filters}};
    planes->strides[0] = size_mul(plane, stride);
    planes->strides[1] = patches->by_columns ? stride : size_mul(places, stride);
    planes->strides[2] = patches->by_columns ? size_mul(lines, stride) : stride;
    planes->strides[3] = size_of(1);
    gradient->patches = arena_copy(memory, &walked, sizeof walked);
}

void fit_loads_to_patches(const matmul_problem *problem, const matmul_way *way, operand_load *a,
                          operand_load *b, arena *memory)
{
    const matmul_patches *left = problem->a.patches, *right = problem->b.patches;
    if (!left && !right)
        return;
    a->matrix.filled_columns = filled_in_a(problem);
    if (left && b->matrix.transposed)
        b->matrix.filled_rows = filled_in_b(problem);
    else
        b->matrix.filled_columns = filled_in_b(problem);
    if (sliding_pixels(problem, way)) {
        a->matrix.patches = padded_lines(left, gap_between_lines(left), memory);
        a->span = sliding_pixels(problem, way);
    } else if (overlapping_pixels(problem, way)) {
        walk_lines(&a->matrix, right, memory);
        b->matrix.patches = padded_lines(right, gap_between_lines(right), memory);
        b->span = overlapping_pixels(problem, way);
    } else if (left) {
        a->span = way->tile_m;
    }
}

int stage_rows(const matmul_problem *problem, const matmul_way *way)
{
    const matmul_patches *left = problem->a.patches;
    if (sliding_pixels(problem, way))
        return sliding_pixels(problem, way) + left->taps[left->axes - 1] * way->tile_n;
    const int pixels = overlapping_pixels(problem, way);
    return way->tile_m + (pixels ? pixels : way->tile_n);
}

static const char *window_type(const matmul_patches *patches, int axis, arena *memory)
{
    const char *window = arena_printf(
        memory, "matmul::window<%d, %d, %d, %d, %d>", patches->places[axis], patches->taps[axis],
        patches->walk.first[axis], patches->walk.stride[axis], patches->dilation[axis]);
    if (patches->comb_count == 1)
        return window;
    return arena_printf(memory, "matmul::combed_window<%s, %d, %d, %d>", window,
                        patches->combs[axis], patches->padding[axis], patches->extents[axis]);
}

const char *print_channel_groups(arena *memory, channel_groups groups)
{
    return arena_printf(memory, "matmul::channel_groups<%d, %d, %d, %d, %d>", groups.count,
                        groups.made, groups.read, groups.step, filled_channels(groups));
}

const char *epilogue_for_patches(const matmul_problem *problem, arena *memory)
{
    if (matmul_has_combs(problem))
        return "matmul::moved_epilogue<matmul::combing<$_config>, $_epilogue>";
    const matmul_patches *left = problem->a.patches, *right = problem->b.patches;
    if (left && left->by_columns)
        return arena_printf(memory,
                            "matmul::moved_epilogue<matmul::by_columns<%d, %d>, $_epilogue>",
                            left->places[left->axes - 1], left->places[left->axes - 2]);
    if (!matmul_is_narrowed(problem))
        return "$_epilogue";
    return arena_printf(memory, "matmul::moved_epilogue<matmul::narrowing<%s, %d, %d>, $_epilogue>",
                        print_channel_groups(memory, right->groups), right->channels / BOX,
                        must_overlap(problem) ? right->taps[right->axes - 1] : 1);
}

void configure_patches(const matmul_problem *problem, const matmul_way *way, text *out)
{
    const matmul_patches *all = problem->a.patches ? problem->a.patches : problem->b.patches;
    define_flag(out, "a_is_patches", problem->a.patches != NULL);
    define_flag(out, "b_is_patches", problem->b.patches != NULL);
    define_number(out, "a_filled", filled_in_a(problem));
    define_number(out, "b_filled", filled_in_b(problem));
    define_number(out, "step_m", matmul_tile_step(&problem->b, way->tile_m));
    define_number(out, "step_n", matmul_tile_step(&problem->a, way->tile_n));
    if (!all)
        return;
    const int sliding = sliding_pixels(problem, way),
              overlapping = overlapping_pixels(problem, way);
    if (sliding || overlapping) {
        define_number(out, "stage_pixels", sliding ? sliding : overlapping);
        if (sliding)
            define_number(out, "padded_pixels",
                          way->tile_m + round_up(larger(gaps_in_tile(all), 1), SWIZZLED_ROWS));
        text_line(out, "typedef %s across;", window_type(all, all->axes - 1, out->memory));
        all = padded_lines(all, gap_between_lines(all), out->memory);
        define_number(out, "pitch", all->places[all->axes - 1]);
        define_number(out, "lines", all->places[all->axes - 2]);
    } else if (skips_taps(problem, way)) {
        const matmul_matrix *images = problem->a.patches ? &problem->a : &problem->b;
        define_number(out, "first_extent", size_most(images->stacked.shape.sizes[1]));
    }
    text windows = {.memory = out->memory};
    for (int i = 0; i < all->axes; i++)
        text_printf(&windows, "%s%s", i ? ", " : "", window_type(all, i, out->memory));
    text_line(out, "typedef matmul::patches<%d, %s, %s> patches;", all->channels,
              print_channel_groups(out->memory, all->groups), text_string(&windows));
    if (matmul_has_combs(problem)) {
        text_line(out, "typedef matmul::combs<%s> combs;", text_string(&windows));
        define_number(out, "bands_in_comb", divide_up(size_most(problem->m), TALLEST_BAND));
    }
}
