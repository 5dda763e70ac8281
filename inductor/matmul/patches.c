#include "inductor/matmul/patches.h"

#include "core/integers.h"
#include "inductor/launch/writer.h"

#include <stdlib.h>

enum { SLIDING_TILE_N = 64, MOST_SLIDING_TAPS = 3, SWIZZLED_ROWS = 8 };
enum { LEAST_SKIPPED_SHARE = 16 }; /* one in so many tiles */

static int reach_across(const matmul_patches *patches)
{
    return (patches->taps[patches->axes - 1] - 1) * abs(patches->dilation[patches->axes - 1]);
}

bool skips_taps(const matmul_problem *problem, const matmul_way *way)
{
    const matmul_patches *patches = problem->a.patches;
    if (!patches || way->splits > 1 || way->cluster > 1 || patches->taps[0] == 1)
        return false;
    int64_t slice = 1;
    for (int i = 1; i < patches->axes; i++)
        slice *= patches->places[i];
    const int64_t margin = -patches->walk.first[0] * slice - way->tile_m;
    return margin * LEAST_SKIPPED_SHARE >= patches->places[0] * slice;
}

int sliding_pixels(const matmul_problem *problem, const matmul_way *way)
{
    const matmul_patches *patches = problem->a.patches;
    if (!patches || way->tile_n > SLIDING_TILE_N || way->splits > 1 || way->cluster > 1 ||
        problem->shares_processors)
        return 0;
    const int across = patches->axes - 1;
    if (patches->walk.stride[across] != 1 || patches->taps[across] == 1 ||
        patches->taps[across] > MOST_SLIDING_TAPS)
        return 0;
    const int64_t lines = 1 + divide_up(way->tile_m - 1, patches->places[across]);
    const int64_t padding = lines * reach_across(patches);
    return padding <= way->tile_m / 2 ? (int)round_up(way->tile_m + padding, SWIZZLED_ROWS) : 0;
}

const matmul_patches *padded_lines(const matmul_patches *patches, arena *memory)
{
    matmul_patches *lines = arena_copy(memory, patches, sizeof *patches);
    const int across = patches->axes - 1;
    lines->places[across] += reach_across(patches);
    lines->walk.last[across] += reach_across(patches);
    lines->taps[across] = 1;
    return lines;
}

int stage_rows(const matmul_problem *problem, const matmul_way *way)
{
    const int pixels = sliding_pixels(problem, way);
    const matmul_patches *patches = problem->a.patches;
    return pixels ? pixels + patches->taps[patches->axes - 1] * way->tile_n
                  : way->tile_m + way->tile_n;
}

static const char *window_type(const matmul_patches *patches, int axis, arena *memory)
{
    return arena_printf(memory, "matmul::window<%d, %d, %d, %d, %d>", patches->places[axis],
                        patches->taps[axis], patches->walk.first[axis], patches->walk.stride[axis],
                        patches->dilation[axis]);
}

void configure_patches(const matmul_problem *problem, const matmul_way *way, text *out)
{
    const matmul_patches *all = problem->a.patches ? problem->a.patches : problem->b.patches;
    define_flag(out, "a_is_patches", problem->a.patches != NULL);
    define_flag(out, "b_is_patches", problem->b.patches != NULL);
    if (!all)
        return;
    if (sliding_pixels(problem, way)) {
        define_number(out, "stage_pixels", sliding_pixels(problem, way));
        text_line(out, "typedef %s across;", window_type(all, all->axes - 1, out->memory));
        all = padded_lines(all, out->memory);
    } else if (skips_taps(problem, way)) {
        define_number(out, "first_extent", size_most(problem->a.stacked.shape.sizes[1]));
    }
    text windows = {.memory = out->memory};
    for (int i = 0; i < all->axes; i++)
        text_printf(&windows, ", %s", window_type(all, i, out->memory));
    text_line(out, "typedef matmul::patches<%d%s> patches;", all->channels, text_string(&windows));
}
