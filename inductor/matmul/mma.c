/* Matmuls on the template matmul_mma.cuh: for older cards, and for small or unaligned operands. */
#include "inductor/matmul/template.h"

#include <math.h>

/* A way's setting is its row. */
static const struct {
    int m, n, k, stages, warps_m, warps_n, warps_k;
} tiles[] = {{16, 16, 256, 6, 1, 1, 4}, {16, 64, 128, 3, 1, 2, 2}, {32, 32, 128, 4, 2, 1, 4},
             {64, 64, 64, 4, 2, 2, 2},  {128, 64, 64, 3, 4, 2, 1}, {128, 128, 32, 4, 2, 4, 1}};

static int threads_of(int row)
{
    return 32 * tiles[row].warps_m * tiles[row].warps_n * tiles[row].warps_k;
}

/* The sums of the warps that share k take the operands' place. */
static size_t shared_bytes(const matmul_problem *problem, const matmul_way *way)
{
    (void)problem;
    int operands = way->stages * (way->tile_m + way->tile_n) * way->tile_k * 2;
    int sums = tiles[way->setting].warps_k * way->tile_m * (way->tile_n + 8) * 4;
    return (size_t)(operands > sums ? operands : sums);
}

/* Small tiles are bound by their loads, and large ones by the older matrix instructions. */
static void estimate(matmul_offers *offers, matmul_way way)
{
    const matmul_problem *problem = offers->problem;
    const card_costs *costs = &offers->costs;
    const double steps = steps_of(offers, &way), area = way.tile_m * way.tile_n;
    double loads =
        fmin(way.tile_m, offers->m) * (problem->a.aligned ? 1 : costs->mma.unaligned_slowdown) +
        way.tile_n * (problem->b.aligned ? 1 : costs->mma.unaligned_slowdown);
    double step = way.tile_k * fmax(loads * costs->mma.load_time,
                                    area * 2 * costs->mma.slowdown / costs->processor_flop_rate);
    way.stages = (int)fmax(2, fmin(way.stages, steps + 1));
    way.microseconds = costs->launch_time + costs->mma.start_time + combining_time(offers, &way) +
                       waves_of(offers, &way) * (steps * step + area * costs->mma.element_time) +
                       steps * costs->mma.step_time;
    matmul_offer(offers, way);
}

static void offer(matmul_offers *offers)
{
    const matmul_problem *problem = offers->problem;
    if (!suits_matrix_units(offers) || problem->count > 1 || matmul_has_patches(problem))
        return;
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        matmul_way way = {&matmul_mma, tiles[i].m,      tiles[i].n,
                          tiles[i].k,  tiles[i].stages, .setting = i};
        /* An unaligned operand is copied an element a thread, and a row at once. */
        if (!problem->a.aligned || !problem->b.aligned)
            way.tile_k = (int)fmin(way.tile_k, threads_of(i));
        offer_splits(offers, way, estimate);
    }
}

static void launch_mma(site *at, const matmul_problem *problem, const matmul_way *way)
{
    int threads = threads_of(way->setting);
    int widest = dtype_is_half(at->op->dtype) && way->splits == 1 ? 8 : 4;
    while (widest > 2 && way->tile_m * way->tile_n < widest * threads)
        widest /= 2;
    product_writer self =
        begin_product(at, problem, way, "matmul_mma.cuh", (product_form){0}, widest);
    text *out = &self.code.head;
    define_number(out, "warps_m", tiles[way->setting].warps_m);
    define_number(out, "warps_n", tiles[way->setting].warps_n);
    define_number(out, "warps_k", tiles[way->setting].warps_k);
    define_flag(out, "a_aligned", problem->a.aligned);
    define_flag(out, "b_aligned", problem->b.aligned);
    launch_block_per_tile(&self, threads);
}

const matmul_method matmul_mma = {"mma", offer, shared_bytes, .launch = launch_mma};
