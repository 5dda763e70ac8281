/* Lists the ways to run a matmul on a GPU, and ranks them by the time that they should take.
 *
 * The figures were fitted on an H100. On other cards the vendor library comes first, and the
 * templates have to win a contest. */
#include <math.h>

#include "inductor/matmul/problem.h"

enum { MOST_LISTED = 96, MOST_SPLITS = 64, VENDOR_ALGORITHMS = 3, TEMPLATES_TRIED = 6 };
enum { TEAM_EPILOGUE_OPS = 20, LIGHT_EPILOGUE_OPS = 48, OPS_A_STEP = 3, LARGEST_EXTENT = 1 << 30 };

/* In microseconds. */
static const double launch_time = 1.2, shortest_turn = 0.35, flops_of_a_processor = 5.5e6,
                    bytes_moved = 2.5e6;

typedef struct {
    const matmul_problem *problem;
    const target *on;
    double batches, m, n, k; /* at the bounds of the dims */
    int count;
    matmul_method all[MOST_LISTED];
} listing;

static double result_elements(const listing *list)
{
    return list->batches * list->m * list->n;
}

static double tiles_of(const listing *list, const matmul_method *by)
{
    return (double)size_most(matmul_tiles(list->problem, by));
}

static double steps_of(const listing *list, const matmul_method *by)
{
    return ceil(list->k / (by->tile_k * by->splits));
}

static double combining_time(const listing *list, const matmul_method *by)
{
    return by->splits > 1 ? 2 + result_elements(list) * 4 * (by->splits + 1) / bytes_moved : 0;
}

/* Keeps the list sorted, with the earlier of equals first. */
static void add(listing *to, matmul_method method)
{
    while (method.stages > 2 && matmul_shared_bytes(to->problem, &method) > to->on->shared_bytes)
        method.stages--;
    if (matmul_shared_bytes(to->problem, &method) > to->on->shared_bytes ||
        to->count == MOST_LISTED)
        return;
    int at = to->count++;
    for (; at > 0 && to->all[at - 1].microseconds > method.microseconds; at--)
        to->all[at] = to->all[at - 1];
    to->all[at] = method;
}

/* The splits that fill the card once, if the tiles alone do not and k is long enough. */
static int splits_for(const listing *list, const matmul_method *whole)
{
    double splits = fmin(floor(list->on->processors / fmax(tiles_of(list, whole), 1)),
                         floor(steps_of(list, whole) / 4));
    return list->problem->count > 1 ? 1 : (int)fmax(1, fmin(splits, MOST_SPLITS));
}

/* Whether one warpgroup would take longer over a tile's epilogue than the tensor cores over k. */
static bool epilogue_dominates(const listing *list)
{
    const matmul_problem *problem = list->problem;
    return problem->epilogue_ops * 64.0 > OPS_A_STEP * list->k ||
           problem->epilogue_reads + problem->epilogue_writes > 2;
}

static void assign_roles(const listing *list, matmul_method *by, double waves)
{
    const matmul_problem *problem = list->problem;
    bool staged = problem->rounds && by->splits == 1;
    bool one_suffices = by->tile_m * by->tile_n <= 128 * 192; /* for one warpgroup's registers */
    by->consumers = by->tile_m / 64;
    if (!staged || waves < 2 || !one_suffices)
        return;
    /* A team has one warp a scheduler to feed the tensor cores, which a long epilogue starves. */
    bool team_suffices = !problem->epilogue_reads && problem->epilogue_ops <= TEAM_EPILOGUE_OPS &&
                         !epilogue_dominates(list);
    if (!problem->fused || team_suffices || by->tile_m == 64) {
        by->consumers = 1;
        by->teams = 2;
    } else if (epilogue_dominates(list) &&
               (by->tile_n <= 128 || problem->epilogue_ops <= LIGHT_EPILOGUE_OPS)) {
        by->consumers = 1;
        by->helpers = 2;
    } else {
        by->helpers = 1;
    }
}

/* `drag` is how much slower than the best tile it multiplies, with the card full. */
static void add_hopper(listing *to, matmul_method by, double drag)
{
    double tiles = tiles_of(to, &by), waves = ceil(tiles / to->on->processors);
    double steps = steps_of(to, &by), area = by.tile_m * by.tile_n;
    assign_roles(to, &by, waves);
    by.stages = (int)fmax(2, fmin(steps * waves, 6));
    by.microseconds = launch_time + combining_time(to, &by);
    double each = steps * area * 128 / flops_of_a_processor * (waves > 1 ? drag : (1 + drag) / 2);
    by.microseconds += each + (waves - 1) * fmax(each, shortest_turn);
    double finish = area * (8e-5 + 4e-6 * to->problem->epilogue_ops);
    bool hidden = by.teams + by.helpers > 1 + epilogue_dominates(to);
    by.microseconds += finish * (hidden ? 1 : 1 + (waves - 1) / 2);

    matmul_method paired = by;
    paired.cluster = 2;
    if (waves > 1 && by.tile_m > 64 && !matmul_gathers(to->problem) &&
        ceil(tiles_of(to, &paired) / to->on->processors) == waves) {
        paired.microseconds = 0.99 * by.microseconds + 0.5;
        add(to, paired);
    }
    add(to, by);
}

static void add_hopper_tiles(listing *to)
{
    static const struct {
        int m, n;
        double drag;
    } tiles[] = {{128, 192, 1},   {128, 256, 1}, {192, 192, 0.985}, {128, 128, 1.06},
                 {64, 128, 1.35}, {64, 64, 1.7}, {256, 64, 1.25}};
    /* The last is only for results that are no wider. */
    for (int i = 0; i < COUNT_OF(tiles) - (to->n > 64); i++) {
        matmul_method by = {METHOD_HOPPER, tiles[i].m, tiles[i].n,  64,
                            .splits = 1,   .teams = 1, .cluster = 1};
        add_hopper(to, by, tiles[i].drag);
        by.splits = splits_for(to, &by);
        if (by.splits > 1)
            add_hopper(to, by, tiles[i].drag);
    }
}

/* Small tiles are bound by their loads, and large ones by the older matrix instructions. */
static void add_mma(listing *to, matmul_method by)
{
    const matmul_problem *problem = to->problem;
    double steps = steps_of(to, &by), waves = ceil(tiles_of(to, &by) / to->on->processors);
    double loads = fmin(by.tile_m, to->m) * (problem->a.aligned ? 1 : 1.5) +
                   by.tile_n * (problem->b.aligned ? 1 : 1.5);
    double step = by.tile_k * fmax(loads * 5e-5, by.tile_m * by.tile_n * 4 / flops_of_a_processor);
    by.stages = (int)fmax(2, fmin(by.stages, steps + 1));
    by.microseconds = launch_time + 0.2 + combining_time(to, &by) +
                      waves * (steps * step + by.tile_m * by.tile_n * 1e-4) + steps * 0.15;
    add(to, by);
}

static void add_mma_tiles(listing *to)
{
    static const int tiles[][7] = {{16, 16, 256, 6, 1, 1, 4}, {16, 64, 128, 3, 1, 2, 2},
                                   {32, 32, 128, 4, 2, 1, 4}, {64, 64, 64, 4, 2, 2, 2},
                                   {128, 64, 64, 3, 4, 2, 1}, {128, 128, 32, 4, 2, 4, 1}};
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        const int *tile = tiles[i];
        matmul_method by = {METHOD_MMA,
                            tile[0],
                            tile[1],
                            tile[2],
                            tile[3],
                            .splits = 1,
                            .warps_m = tile[4],
                            .warps_n = tile[5],
                            .warps_k = tile[6]};
        /* An unaligned operand is copied an element a thread, and a row at once. */
        if (!to->problem->a.aligned || !to->problem->b.aligned)
            by.tile_k = (int)fmin(by.tile_k, 32 * by.warps_m * by.warps_n * by.warps_k);
        add_mma(to, by);
        by.splits = splits_for(to, &by);
        if (by.splits > 1)
            add_mma(to, by);
    }
}

/* The library spreads any shape evenly over the card, but is slow on unaligned ones, and leaves
 * the epilogue a pass of its own. */
static double vendor_time(const listing *list)
{
    const matmul_problem *problem = list->problem;
    bool aligned = problem->a.aligned && problem->b.aligned && problem->result.aligned;
    double arithmetic =
        2 * result_elements(list) * list->k / flops_of_a_processor / list->on->processors;
    double traffic = 2 * list->batches * (list->m + list->n) * list->k / bytes_moved;
    double time = aligned ? 3.2 + fmax(arithmetic * (problem->rounds ? 1.12 : 1), traffic)
                          : 6.5 + fmax(arithmetic * 6, traffic * 2);
    return problem->count * time +
           (problem->fused ? 1.5 + result_elements(list) * 4 / bytes_moved : 0);
}

int matmul_methods(const matmul_problem *problem, const target *on, matmul_method *methods,
                   int *reference)
{
    listing list = {problem,
                    on,
                    (double)size_most(problem->batches),
                    (double)size_most(problem->m),
                    (double)size_most(problem->n),
                    (double)size_most(problem->k),
                    .count = 0};
    reel_dtype dtype = problem->a.whole->dtype;
    bool has_vendor = on->has_blas && !matmul_gathers(problem) && dtype_is_real(dtype) &&
                      (dtype != REEL_BF16 || on->sm >= 80);
    double tiles = list.batches * ceil(list.m / 16) * ceil(list.n / 16);
    if (matmul_units_take(on, dtype) &&
        fmax(fmax(list.m, list.n), fmax(list.k, tiles)) <= LARGEST_EXTENT) {
        if (on->wgmma && problem->a.mappable && problem->b.mappable)
            add_hopper_tiles(&list);
        if (problem->count == 1 && !matmul_gathers(problem))
            add_mma_tiles(&list);
    }
    int count = 0;
    bool template_first = list.count && (!has_vendor || problem->count > 1 ||
                                         (on->wgmma && !problem->result.transposed &&
                                          list.all[0].microseconds < vendor_time(&list)));
    if (template_first)
        methods[count++] = list.all[0];
    *reference = count;
    if (has_vendor)
        methods[count++] = (matmul_method){METHOD_VENDOR, .microseconds = vendor_time(&list)};
    else if (!matmul_gathers(problem))
        methods[count++] = (matmul_method){METHOD_PLAIN, 64, 64, 16, .splits = 1};
    for (int i = template_first; i < list.count && i < TEMPLATES_TRIED; i++)
        if (list.all[i].microseconds < 1.25 * list.all[0].microseconds + 1)
            methods[count++] = list.all[i];
    for (int algorithm = 1; has_vendor && algorithm < VENDOR_ALGORITHMS; algorithm++)
        methods[count++] = (matmul_method){.kind = METHOD_VENDOR, .algorithm = algorithm};
    return count;
}
