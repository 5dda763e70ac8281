/* Matmuls on the template matmul_mma.cuh: for older cards, and for small or unaligned operands. */
#include "inductor/matmul/template.h"

#include <math.h>

/* A way's setting is its row. A block of four warps leaves the matrix units idle unless others
 * share its multiprocessor, so it needs `least_waves` of tiles. */
static const struct {
    int m, n, k, stages, warps_m, warps_n, warps_k, least_waves;
} tiles[] = {
    {16, 16, 256, 6, 1, 1, 4, 0},  {16, 64, 128, 3, 1, 2, 2, 0},  {32, 32, 128, 4, 2, 1, 4, 0},
    {64, 64, 64, 3, 2, 2, 1, 3},   {64, 64, 64, 4, 2, 2, 2, 0},   {128, 64, 64, 3, 4, 2, 1, 0},
    {128, 128, 32, 4, 2, 4, 1, 0}, {128, 128, 32, 4, 2, 2, 1, 2}, {128, 256, 64, 3, 2, 4, 1, 0}};

enum { LARGE_WARP_TILE = 64 * 64, BAND = 16 };

static int threads_of(int row)
{
    return 32 * tiles[row].warps_m * tiles[row].warps_n * tiles[row].warps_k;
}

/* Its sums take half of a thread's registers. */
static bool is_large(int row)
{
    return tiles[row].m * tiles[row].n >= LARGE_WARP_TILE * tiles[row].warps_m * tiles[row].warps_n;
}

static int passes_of(int row)
{
    return is_large(row) ? tiles[row].m / tiles[row].warps_m / BAND : 1;
}

/* The sums take the operands' place. */
static size_t shared_bytes(const matmul_problem *problem, const matmul_way *way)
{
    (void)problem;
    const int rows = tiles[way->setting].warps_k * way->tile_m / passes_of(way->setting);
    const int operands = way->stages * (way->tile_m + way->tile_n) * way->tile_k * 2;
    const int sums = rows * (way->tile_n + 8) * 4;
    return (size_t)(operands > sums ? operands : sums);
}

/* Small tiles are bound by their loads and by each step's latency, and large ones by the older
 * matrix instructions. */
static double expected_time(const matmul_offers *offers, const matmul_way *way)
{
    const matmul_problem *problem = offers->problem;
    const card_costs *costs = &offers->costs;
    const bool large = is_large(way->setting);
    const double steps = steps_of(offers, way), area = way->tile_m * way->tile_n;
    const double loads =
        fmin(way->tile_m, offers->m) * (problem->a.aligned ? 1 : costs->mma.unaligned_slowdown) +
        way->tile_n * (problem->b.aligned ? 1 : costs->mma.unaligned_slowdown);
    const double products = 2 * area / costs->processor_flop_rate;
    const double step =
        way->tile_k * (large ? products * costs->mma.large_slowdown
                             : fmax(loads * costs->mma.load_time, products * costs->mma.slowdown));
    return costs->launch_time + costs->mma.start_time + combining_time(offers, way) +
           waves_of(offers, way) * (steps * step + area * costs->mma.element_time) +
           (large ? 0 : steps * costs->mma.step_time);
}

static void estimate(matmul_offers *offers, matmul_way way)
{
    const int least_waves = tiles[way.setting].least_waves;
    if (waves_of(offers, &way) < least_waves)
        return;
    while (least_waves && way.stages > 2 &&
           2 * shared_bytes(offers->problem, &way) > offers->on->shared_bytes)
        way.stages--;
    /* One group may have all of k. */
    const int fewest = size_most(offers->problem->k) > way.tile_k ? 2 : 1;
    way.stages = (int)fmax(fewest, fmin(way.stages, steps_of(offers, &way)));
    way.microseconds = expected_time(offers, &way);
    matmul_offer(offers, way);
}

/* A deep product may have a wave or two of tiles and a few more. Splitting k evens that out. */
static void offer_even_waves(matmul_offers *offers, matmul_way way)
{
    enum { MOST_SPLITS = 8 };
    if (offers->problem->groups.ends || size_is_on_device(offers->problem->k))
        return;
    way.splits = way.cluster = 1;
    matmul_way best = way;
    while (++way.splits <= MOST_SPLITS)
        if (expected_time(offers, &way) < 0.9 * expected_time(offers, &best))
            best = way;
    if (best.splits > 1 && waves_of(offers, &best) > 1)
        estimate(offers, best);
}

static void offer(matmul_offers *offers)
{
    const matmul_problem *problem = offers->problem;
    if (!suits_matrix_units(offers) || problem->count > 1 || matmul_has_patches(problem))
        return;
    const bool aligned = problem->a.aligned && problem->b.aligned;
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        matmul_way way = {&matmul_mma, tiles[i].m,      tiles[i].n,
                          tiles[i].k,  tiles[i].stages, .setting = i};
        /* An unaligned operand is copied an element a thread and a row at once, through registers
         * that only the smaller shares leave. */
        if (!aligned && (is_large(i) || tiles[i].least_waves))
            continue;
        if (!aligned)
            way.tile_k = (int)fmin(way.tile_k, threads_of(i));
        offer_splits(offers, way, estimate);
        if (is_large(i))
            offer_even_waves(offers, way);
    }
}

static void define_form(text *out, const char *name, const matmul_matrix *operand, size contiguous)
{
    text_line(out, "typedef matmul::operand_form<%d, %d, %d, %d> %s;", operand->transposed,
              operand->aligned, size_divides(size_of(ROW_ALIGNMENT / 2), contiguous, NULL),
              operand->picks != NULL, name);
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
    define_number(out, "passes", passes_of(way->setting));
    define_flag(out, "async_copies", at->options->target.has_async_copies);
    define_form(out, "a_form", &problem->a, problem->a.transposed ? problem->m : problem->k);
    define_form(out, "b_form", &problem->b, problem->b.transposed ? problem->n : problem->k);
    launch_block_per_tile(&self, threads);
}

const matmul_method matmul_mma = {"mma", offer, shared_bytes, .launch = launch_mma};
