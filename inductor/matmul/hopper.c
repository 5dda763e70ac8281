/* Offers the ways to run a matmul on matmul_hopper.cuh, which explains the roles of its warpgroups.
 */
#include "inductor/matmul/hopper.h"

#include "core/integers.h"

#include <math.h>

enum { MOST_STAGES = 6, BARRIER_BYTES = 512 };
enum { TOTAL_BYTES = 4 * BOX * 4 }; /* for each total and warpgroup; see matmul_bands.cuh */
enum { MOST_EARLY_STAGES = 8 }; /* with a head start, a longer ring holds more of b in advance */
enum { MOST_THIN_STAGES = 12 };
enum { LARGEST_LONE_TILE = 128 * 192 }; /* whose sums fit in one warpgroup's registers */
enum { MOST_TABLE_BYTES = 8 * 1025 };   /* since the time to fill it grows with its square */
/* In instructions of an epilogue for each element: what a team can take, what is light, and what
 * the shuffles and barriers of totals are worth. */
enum { TEAM_EPILOGUE_OPS = 24, LIGHT_EPILOGUE_OPS = 48, TOTALLING_OPS = 10 };
/* The steps along k that one warpgroup takes for an instruction; and for a tensor, if it waits for
 * memory. */
static const double steps_an_op = 0.4, steps_a_tensor = 6;
/* The most epilogue_share that a team hides, if it waits for memory four times in each tile. */
static const double sliding_team_share = 0.5;
/* From this depth an epilogue has time to wait for memory, and L2 would lose its prefetches. */
enum { SHALLOWEST_UNPREFETCHED = 2048 };

static size_t shared_bytes(const matmul_problem *problem, const matmul_way *way)
{
    const roles crew_roles = roles_of(way);
    int staged_rows = crew_roles.helpers ? way->tile_m : BOX * crew_roles.consumers;
    staged_rows /= way->setting == CONSUMERS_HOLDING ? 2 : 1;
    int elements = way->stages * stage_rows(problem, way) * BOX +
                   (is_staged(problem, way) ? staged_rows * way->tile_n : 0);
    int banded = problem->band > 1 || problem->swapped ? problem->totals : 0;
    int finishers =
        crew_roles.helpers ? crew_roles.helpers : crew_roles.teams * crew_roles.consumers;
    return 2 * (size_t)elements + (size_t)finishers * (size_t)banded * TOTAL_BYTES + BARRIER_BYTES +
           table_bytes(problem);
}

/* Whether it waits for memory. It waits for any load, but for stores only if they are many. The
 * crews of convolutions were fitted with one load counted as free. */
static bool epilogue_waits(const matmul_problem *problem)
{
    return problem->epilogue_reads + problem->epilogue_writes > 2 ||
           (problem->epilogue_reads && !matmul_has_patches(problem));
}

/* One warpgroup's time for a tile's epilogue, over that of the tensor cores for its k. */
static double epilogue_share(const matmul_problem *problem)
{
    const int tensors = problem->epilogue_reads + problem->epilogue_writes;
    const int ops = problem->epilogue_ops + (problem->band > 1 ? TOTALLING_OPS : 0);
    return fmax(ops * steps_an_op, epilogue_waits(problem) ? tensors * steps_a_tensor : 0) *
           box_depth(problem->a.whole) / fmax(matmul_depth(problem), 1);
}

static bool epilogue_dominates(const matmul_offers *offers)
{
    return epilogue_share(offers->problem) > 1;
}

bool hopper_prefetches(const matmul_problem *problem, const matmul_way *way)
{
    return roles_of(way).teams + roles_of(way).helpers == 1 ||
           matmul_depth(problem) < SHALLOWEST_UNPREFETCHED || epilogue_share(problem) > 1;
}

static bool has_light_epilogue(const matmul_problem *problem)
{
    return problem->epilogue_ops <= LIGHT_EPILOGUE_OPS && problem->epilogue_reads <= 2;
}

/* Then even a team can wait for the epilogue's operands, and its ring has one more stage. */
static bool has_time_to_spare(const matmul_problem *problem)
{
    return matmul_depth(problem) >= SHALLOWEST_UNPREFETCHED && epilogue_share(problem) <= 1 &&
           has_light_epilogue(problem) && !problem->totals && !problem->riders &&
           !problem->scales && !problem->groups.ends;
}

static bool may_hold(const matmul_problem *problem, const matmul_way *way)
{
    return way->tile_n == 4 * BOX && is_staged(problem, way) && !problem->fused &&
           !problem->scales && !problem->groups.ends && !matmul_has_patches(problem) &&
           size_least(problem->k) > 0 && tma_may_store(problem);
}

static crew choose_crew(const matmul_offers *offers, const matmul_way *way)
{
    const matmul_problem *problem = offers->problem;
    if (sliding_pixels(problem, way))
        return problem->epilogue_reads && epilogue_share(problem) > sliding_team_share ? TWO_HELPERS
                                                                                       : TWO_TEAMS;
    if (may_hold(problem, way) && waves_of(offers, way) > 1)
        return CONSUMERS_HOLDING;
    if (problem->promoted_terms || matmul_turns_bytes(problem) || way->triangle ||
        waves_of(offers, way) < 2 || way->tile_m * way->tile_n > LARGEST_LONE_TILE)
        return CONSUMERS_ALONE;
    /* A rider waits for its tables, so it wants all the warps that it can have. */
    if (problem->riders && way->tile_m == 2 * BOX)
        return TWO_HELPERS;
    /* A team has one warp a scheduler to feed the tensor cores, which a long epilogue starves. */
    const int ops = problem->epilogue_ops + (problem->band == 1 ? TOTALLING_OPS : 0);
    bool team_suffices =
        !problem->epilogue_reads && ops <= TEAM_EPILOGUE_OPS && !epilogue_dominates(offers);
    /* A group's share of k is short, so storing its sums is a large part of a tile's time. */
    if (!is_staged(problem, way))
        return problem->groups.along_k && team_suffices ? TWO_TEAMS : CONSUMERS_ALONE;
    if (!problem->fused || team_suffices || has_time_to_spare(problem) || way->tile_m == BOX)
        return TWO_TEAMS;
    bool fits_registers = way->tile_n <= 128 || has_light_epilogue(problem);
    return epilogue_dominates(offers) && fits_registers ? TWO_HELPERS : ONE_HELPER;
}

/* `slowdown` is against the first, with the card full. Where taps share their loads, any is as
 * fast as the first. The tallest is only for results no wider, unless it slides. */
static const struct {
    int m, n;
    double slowdown;
} tiles[] = {{128, 192, 1}, {128, 256, 1},  {192, 192, 0.985}, {128, 128, 1.06}, {64, 128, 1.35},
             {64, 64, 1.7}, {64, 192, 1.3}, {256, 64, 1.25},   {64, 256, 1.3}};

/* A thin product only waits for memory, so it wants all the loads in flight that it can have. */
static int most_stages(const matmul_offers *offers, const matmul_way *way)
{
    const matmul_problem *problem = offers->problem;
    if (has_head_start(problem, way, offers->on))
        return MOST_EARLY_STAGES;
    const bool is_thin = span_of(problem, problem->m) < BOX || span_of(problem, problem->n) < BOX;
    if (overlapping_pixels(problem, way))
        return MOST_THIN_STAGES;
    return is_thin && !problem->shares_processors ? MOST_THIN_STAGES : MOST_STAGES;
}

/* Whether pairs would load nothing but zeros for a block's a, or for a box of their b. TMA is slow
 * at that, and a launch of one turn waits for its slowest pair. */
static bool pairs_overhang(const matmul_offers *offers, const matmul_way *way)
{
    return divide_up((int64_t)offers->m, way->tile_m) % 2 ||
           divide_up((int64_t)offers->n, BOX) % (way->tile_n / BOX);
}

/* Its tensor cores then lose nothing by a narrower tile, whose last epilogue ends sooner. */
static bool waits_for_helpers(const matmul_offers *offers, const matmul_way *way)
{
    return way->setting == TWO_HELPERS && way->tile_m == 2 * BOX && epilogue_dominates(offers) &&
           !matmul_has_patches(offers->problem);
}

/* The way arrives with its row of `tiles` as the setting. */
static void estimate(matmul_offers *offers, matmul_way way)
{
    /* Three consumers have too few registers to promote. */
    if (offers->problem->promoted_terms && way.tile_m > 2 * BOX && way.tile_n > BOX)
        return;
    if (matmul_turns_bytes(offers->problem) && way.tile_m != SWIZZLE)
        return;
    if (offers->problem->riders &&
        (way.splits > 1 || way.triangle || way.tile_n % offers->problem->reach))
        return;
    /* A row of taps of 64 channels, for the weight's gradient of a narrow convolution. */
    if (way.tile_m == BOX && way.tile_n > 2 * BOX &&
        (!offers->problem->b.patches ||
         (offers->m > BOX && !matmul_has_channel_groups(&offers->problem->b))))
        return;
    /* A producer has too few registers to gather for a taller tile. */
    if (matmul_gathers(offers->problem) && way.tile_m > 2 * BOX)
        return;
    if (!tile_suits_patches(offers->problem, &way))
        return;
    const bool slides = sliding_pixels(offers->problem, &way);
    if (way.tile_m > 3 * BOX && offers->n > BOX && !slides &&
        !matmul_has_channel_groups(&offers->problem->a))
        return;
    const card_costs *costs = &offers->costs;
    const bool shares_loads = slides || overlapping_pixels(offers->problem, &way);
    const double area = way.tile_m * way.tile_n;
    const double waves = waves_of(offers, &way), steps = steps_of(offers, &way);
    const int row = way.setting;
    way.setting = choose_crew(offers, &way);
    const double slowdown =
        shares_loads || waits_for_helpers(offers, &way) ? 1 : tiles[row].slowdown;
    way.stages = (int)fmax(2, fmin(steps * waves, most_stages(offers, &way)));
    way.microseconds = costs->launch_time + combining_time(offers, &way);
    double each = steps * area * 2 * BOX / costs->processor_flop_rate *
                  (waves > 1 ? slowdown : (1 + slowdown) / 2);
    if (matmul_gathers(offers->problem))
        each = fmax(each, steps * costs->hopper.shortest_gathering_step);
    way.microseconds += each + (waves - 1) * fmax(each, costs->hopper.shortest_tile_time);
    double finish = area * (costs->hopper.element_time +
                            costs->hopper.element_op_time * offers->problem->epilogue_ops);
    finish *= way.triangle ? 2 : 1;
    bool hidden = roles_of(&way).teams + roles_of(&way).helpers > 1 + epilogue_dominates(offers);
    const double exposed = hidden ? 0 : way.setting == CONSUMERS_HOLDING ? 0.25 : 0.5;
    way.microseconds += finish * (1 + (waves - 1) * exposed);

    matmul_way paired = way;
    paired.cluster = 2;
    paired.microseconds =
        costs->hopper.pair_slowdown * way.microseconds + costs->hopper.pair_start_time;
    if (offers->on->has_clusters && way.splits == 1 &&
        !has_head_start(offers->problem, &way, offers->on) && way.tile_m > BOX && !way.triangle &&
        !offers->problem->shares_processors && !offers->problem->groups.ends &&
        !matmul_has_patches(offers->problem) && waves_of(offers, &paired) == waves &&
        (waves > 1 || !pairs_overhang(offers, &way)))
        matmul_offer(offers, paired);
    matmul_offer(offers, way);
}

bool matmul_hopper_runs(const target *on, reel_dtype dtype)
{
    return on->has_wgmma && on->has_tma && target_multiplies(on, dtype);
}

/* Any dense layout of such a product suits TMA. A sum's k is not split, so it needs enough tiles.
 */
bool matmul_can_be_term(const target *on, const node *product)
{
    const size unit = size_of(ROW_ALIGNMENT / 2), k = product->in[0]->shape->sizes[1];
    return is_matrix_product(product) && dtype_is_half(product->dtype) &&
           product->in[0]->dtype == product->dtype && matmul_hopper_runs(on, product->dtype) &&
           size_is_constant(k) && k.constant > 0 && k.constant < INT32_MAX / MOST_TERMS / 2 &&
           size_divides(unit, k, NULL) && size_divides(unit, product->shape->sizes[1], NULL) &&
           node_elements(product) < INT32_MAX &&
           node_elements(product) >= (int64_t)BOX * BOX * on->processors;
}

static void offer(matmul_offers *offers)
{
    const matmul_problem *problem = offers->problem;
    if (!matmul_hopper_runs(offers->on, problem->a.whole->dtype) || !suits_matrix_units(offers) ||
        !problem->a.mappable || !problem->b.mappable || table_bytes(problem) > MOST_TABLE_BYTES)
        return;
    /* It keeps a gathered row's number, and the bytes between rows, in 32 bits. */
    const matmul_matrix *source = problem->a.picks ? &problem->a : &problem->b;
    if (source->picks && (size_most(source->stacked.shape.sizes[1]) > INT32_MAX ||
                          size_most(source->stride) > INT32_MAX))
        return;
    /* Totals and the sums of an operand each count on a whole row of tiles. */
    const bool mirrors =
        problem->symmetric && problem->rounds && !problem->totals && !problem->summed_terms;
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        matmul_way way = {&matmul_hopper, tiles[i].m,   tiles[i].n,  box_depth(problem->a.whole),
                          .splits = 1,    .cluster = 1, .setting = i};
        offer_splits(offers, way, estimate);
        way.triangle = true;
        if (mirrors && way.tile_m == way.tile_n && offers->m > way.tile_m)
            estimate(offers, way);
    }
}

const matmul_method matmul_hopper = {"wgmma",        offer,           shared_bytes,
                                     hopper_launch,  .bundles = true, .adds_terms = true,
                                     .scales = true, .carries = true, .takes_totals = true};
