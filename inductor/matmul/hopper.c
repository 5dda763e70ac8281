/* Matmuls on the template matmul_hopper.cuh, which explains the roles of its warpgroups. */
#include "core/integers.h"
#include "inductor/matmul/patches.h"
#include "inductor/matmul/template.h"

#include <math.h>

enum { BOX = 64, STRIP = 16, SWIZZLE = 128, WARPGROUP = 128, MOST_STAGES = 6, BARRIER_BYTES = 512 };
enum { TOTAL_BYTES = 4 * BOX * 4 }; /* for each total and warpgroup; see matmul_bands.cuh */
enum { MOST_EARLY_STAGES = 8 }; /* with a head start, a longer ring holds more of b in advance */
enum { MOST_THIN_STAGES = 12 };
enum { LARGEST_LONE_TILE = 128 * 192 }; /* whose sums fit in one warpgroup's registers */
enum { MOST_TABLE_BYTES = 8 * 1025 };   /* since the time to fill it grows with its square */
/* In instructions of an epilogue for each element: what a team can take, what is light, and what
 * the shuffles and barriers of totals are worth. */
enum { TEAM_EPILOGUE_OPS = 24, LIGHT_EPILOGUE_OPS = 48, TOTALLING_OPS = 10 };
/* The steps along k that one warpgroup takes for an instruction; and for a tensor, if it has more
 * than two, since it then waits for memory. */
static const double steps_an_op = 0.4, steps_a_tensor = 6;
/* The most epilogue_share that a team hides, if it waits for memory four times in each tile. */
static const double sliding_team_share = 0.5;
/* From this depth an epilogue has time to wait for memory, and L2 would lose its prefetches. */
enum { SHALLOWEST_UNPREFETCHED = 2048 };

/* The matrix units add 8-bit products with about 14 bits, so a long sum would lose its small terms.
 * Past this depth, a gradient's sums are promoted every few steps; see matmul_scaled.cuh. */
enum { DEEPEST_NARROW_SUM = 4096 };

typedef enum {
    CONSUMERS_ALONE,
    CONSUMERS_HOLDING,
    TWO_TEAMS,
    ONE_HELPER,
    TWO_HELPERS
} crew; /* a way's setting */

typedef struct {
    int consumers, teams, helpers;
} roles;

static roles roles_of(const matmul_way *way)
{
    bool one_consumer = way->setting == TWO_TEAMS || way->setting == TWO_HELPERS;
    return (roles){one_consumer ? 1 : way->tile_m / BOX, way->setting == TWO_TEAMS ? 2 : 1,
                   way->setting == TWO_HELPERS ? 2 : way->setting == ONE_HELPER};
}

/* The product is rounded to 16 bits on its way through shared memory. */
static bool is_staged(const matmul_problem *problem, const matmul_way *way)
{
    return problem->rounds && way->splits == 1;
}

/* Two words for each group, and for the end of the last; see matmul_ragged.cuh. */
static size_t table_bytes(const matmul_problem *problem)
{
    return problem->groups.ends ? 8 * (size_t)(size_most(matmul_group_count(problem)) + 1) : 0;
}

/* How many elements of an operand fill a row of a box. */
static int box_depth(const view *operand)
{
    return SWIZZLE / (int)dtype_bytes(operand->dtype);
}

/* How far an operand's boxes reach along m or n. TMA is slow to fill in what lies past the edge. */
static int span_of(const matmul_problem *problem, size extent)
{
    const bool may_narrow =
        !problem->scales && !problem->groups.ends && !matmul_has_patches(problem);
    int span = BOX;
    while (may_narrow && span > STRIP && size_most(extent) <= span / 2)
        span /= 2;
    return span;
}

static bool promotes(const matmul_problem *problem)
{
    return (problem->a.whole->dtype == REEL_E5M2 || problem->b.whole->dtype == REEL_E5M2) &&
           size_most(problem->k) > DEEPEST_NARROW_SUM;
}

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

/* One warpgroup's time for a tile's epilogue, over that of the tensor cores for its k. */
static double epilogue_share(const matmul_problem *problem)
{
    const int tensors = problem->epilogue_reads + problem->epilogue_writes;
    const int ops = problem->epilogue_ops + (problem->band > 1 ? TOTALLING_OPS : 0);
    return fmax(ops * steps_an_op, tensors > 2 ? tensors * steps_a_tensor : 0) *
           box_depth(problem->a.whole) / fmax(matmul_depth(problem), 1);
}

static bool epilogue_dominates(const matmul_offers *offers)
{
    return epilogue_share(offers->problem) > 1;
}

/* TMA stores whole pieces of 16 bytes, so it runs over the end of a row that stops inside one. */
static bool tma_may_store(const matmul_problem *problem)
{
    if (!problem->result.mappable || problem->result.transposed || matmul_has_ragged_rows(problem))
        return false;
    return size_divides(size_of(8), problem->n, NULL) || matmul_ends_in_padding(problem);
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
    if (promotes(problem) || matmul_turns_bytes(problem) || way->triangle ||
        waves_of(offers, way) < 2 || way->tile_m * way->tile_n > LARGEST_LONE_TILE)
        return CONSUMERS_ALONE;
    /* A rider waits for its tables, so it wants all the warps that it can have. */
    if (problem->riders && way->tile_m == 2 * BOX)
        return TWO_HELPERS;
    /* A team has one warp a scheduler to feed the tensor cores, which a long epilogue starves. */
    bool team_suffices = !problem->epilogue_reads && problem->epilogue_ops <= TEAM_EPILOGUE_OPS &&
                         !epilogue_dominates(offers);
    /* A group's share of k is short, so storing its sums is a large part of a tile's time. */
    if (!is_staged(problem, way))
        return problem->groups.along_k && team_suffices ? TWO_TEAMS : CONSUMERS_ALONE;
    if (!problem->fused || team_suffices || has_time_to_spare(problem) || way->tile_m == BOX)
        return TWO_TEAMS;
    bool fits_registers = way->tile_n <= 128 || has_light_epilogue(problem);
    return epilogue_dominates(offers) && fits_registers ? TWO_HELPERS : ONE_HELPER;
}

/* `slowdown` is against the first, with the card full. The last is only for results no wider,
 * unless it slides, and then it is as fast as the first. */
static const struct {
    int m, n;
    double slowdown;
} tiles[] = {{128, 192, 1},   {128, 256, 1}, {192, 192, 0.985}, {128, 128, 1.06},
             {64, 128, 1.35}, {64, 64, 1.7}, {64, 192, 1.3},    {256, 64, 1.25}};

/* Whether it runs on matmul_head_start.cuh. */
static bool has_head_start(const matmul_problem *problem, const matmul_way *way, const target *on)
{
    const buffer *b = problem->b.whole->buffer;
    return b && b->settled && problem->count == 1 && way->cluster == 1 && !problem->groups.ends &&
           !matmul_has_patches(problem) && size_most(tile_count(problem, way)) <= on->processors;
}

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

/* The way arrives with its row of `tiles` as the setting. */
static void estimate(matmul_offers *offers, matmul_way way)
{
    /* Three consumers have too few registers to promote. */
    if (promotes(offers->problem) && way.tile_m > 2 * BOX && way.tile_n > BOX)
        return;
    if (matmul_turns_bytes(offers->problem) && way.tile_m != SWIZZLE)
        return;
    if (offers->problem->riders &&
        (way.splits > 1 || way.triangle || way.tile_n % offers->problem->reach))
        return;
    /* Three taps of 64 channels, for the weight's gradient of a narrow convolution. */
    if (way.tile_m == BOX && way.tile_n > 2 * BOX &&
        (!offers->problem->b.patches || offers->m > BOX))
        return;
    /* A producer has too few registers to gather for a taller tile. */
    if (matmul_gathers(offers->problem) && way.tile_m > 2 * BOX)
        return;
    const bool slides = sliding_pixels(offers->problem, &way);
    if (way.tile_m > 3 * BOX && offers->n > BOX && !slides)
        return;
    const card_costs *costs = &offers->costs;
    const double slowdown = slides ? 1 : tiles[way.setting].slowdown,
                 area = way.tile_m * way.tile_n;
    const double waves = waves_of(offers, &way), steps = steps_of(offers, &way);
    way.setting = choose_crew(offers, &way);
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
        !matmul_has_patches(offers->problem) && waves_of(offers, &paired) == waves)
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
    return product->in_count == 2 && product->shape->rank == 2 && dtype_is_half(product->dtype) &&
           product->in[0]->dtype == product->dtype && matmul_hopper_runs(on, product->dtype) &&
           size_is_constant(k) && k.constant > 0 && k.constant < INT32_MAX / MOST_TERMS / 2 &&
           size_divides(unit, k, NULL) && size_divides(unit, product->shape->sizes[1], NULL) &&
           node_elements(product) < INT32_MAX &&
           node_elements(product) >= (int64_t)BOX * BOX * on->processors;
}

int matmul_hopper_room(const matmul_problem *problem, int words)
{
    enum { ARGUMENT_BYTES = 32764, MAP_BYTES = 128 };
    int maps = 2 + 2 * problem->later_count + problem->rounds;
    words += (problem->scales ? 2 : 0) + problem->shares_processors;
    return ARGUMENT_BYTES / (maps * MAP_BYTES + (words + 7) / 8 * 64);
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

/* A box reaches `span` along m or n. */
static void pass_map(writer *code, const matmul_matrix *matrix, int span, bool writes)
{
    tensor_map map = {matrix->stacked,
                      {.box = {1, span, box_depth(matrix->whole)}, .swizzle_bytes = SWIZZLE}};
    if (matrix->transposed && span < BOX)
        map.form = (map_form){.box = {1, BOX, span}, .swizzle_bytes = 2 * span};
    if (matrix->patches)
        map.form = (map_form){{span, BOX}, SWIZZLE, true, matrix->patches->walk};
    site_pass_tensor_map(code->at, &code->passed, &map, writes);
    code->passed.bytes += matrix->patches ? matrix->patches->bytes : view_bytes(matrix->whole);
}

/* Of the square that one tile from each multiprocessor would make up. */
static double side_of_turn(const target *on, const matmul_way *way)
{
    return sqrt((double)on->processors * way->tile_m * way->tile_n);
}

/* Row by row, `a` is read once. That is best while L2 can hold all of `b`, or a turn spans it. */
static int rows_in_group(const target *on, const matmul_problem *problem, const matmul_way *way)
{
    double bytes = (double)dtype_bytes(problem->b.whole->dtype) * (double)size_most(problem->n) *
                   matmul_depth(problem) / way->splits;
    if (bytes <= costs_of_card(on).most_cached_share * (double)on->cache_bytes ||
        (double)size_most(problem->n) <= side_of_turn(on, way))
        return 1;
    return (matmul_depth(problem) < 1024 + BOX ? 32 : 16) / way->cluster;
}

/* Whether b is large, and L2 cannot hold a turn's operands. Tickets are drawn in no fixed turns. */
static bool retraces(const target *on, const matmul_problem *problem, const matmul_way *way)
{
    const card_costs costs = costs_of_card(on);
    const double cache = (double)on->cache_bytes;
    const double turn_bytes = 2 * side_of_turn(on, way) * (double)size_most(problem->k) *
                              (double)dtype_bytes(problem->b.whole->dtype);
    return way->splits == 1 && !problem->shares_processors && !problem->summed_terms &&
           !matmul_has_patches(problem) && !problem->groups.ends && size_is(problem->batches, 1) &&
           view_bytes(problem->b.whole) > costs.least_cached_share * cache &&
           turn_bytes > costs.most_cached_share * cache;
}

static void configure_terms(const matmul_problem *problem, text *out)
{
    text listed = {.memory = out->memory};
    for (int i = 0; i < problem->later_count; i++)
        text_printf(&listed, "%smatmul::term<%d, %d, %d>", i ? ", " : "", (int)problem->later[i].k,
                    problem->later[i].a.transposed, problem->later[i].b.transposed);
    text_line(out, "typedef matmul::terms<%s> later;", text_string(&listed));
}

static bool is_tiled_by(const matmul_problem *problem, int64_t rows, int64_t columns)
{
    return !matmul_has_ragged_rows(problem) && size_divides(size_of(rows), problem->m, NULL) &&
           size_divides(size_of(columns), problem->n, NULL);
}

static void configure(product_writer *self, bool by_tma)
{
    const matmul_problem *problem = self->problem;
    const matmul_way *way = self->way;
    const site *at = self->code.at;
    text *out = &self->code.head;
    text_line(out, "typedef %s a_element; typedef %s b_element;",
              stored_type(problem->a.whole->dtype), stored_type(problem->b.whole->dtype));
    define_flag(out, "promotes", promotes(problem));
    define_flag(out, "swapped", problem->swapped);
    define_flag(out, "symmetric", way->triangle);
    define_number(out, "a_span", span_of(problem, problem->m));
    define_number(out, "b_span", span_of(problem, problem->n));
    define_number(out, "consumers", roles_of(way).consumers);
    define_number(out, "teams", roles_of(way).teams);
    define_number(out, "helpers", roles_of(way).helpers);
    define_flag(out, "holds", way->setting == CONSUMERS_HOLDING);
    define_flag(out, "retraces", retraces(&at->options->target, problem, way));
    define_number(out, "cluster", way->cluster);
    define_number(out, "group", rows_in_group(&at->options->target, problem, way));
    define_number(out, "problems", problem->count);
    define_flag(out, "a_batched", !size_is(problem->a.stacked.shape.sizes[0], 1));
    define_flag(out, "b_batched", !size_is(problem->b.stacked.shape.sizes[0], 1));
    define_flag(out, "rounds", is_staged(problem, way));
    define_flag(out, "stores_product", by_tma);
    define_flag(out, "keeps_product", epilogue_caches_product(at->epilogue));
    define_flag(out, "fused", problem->fused);
    define_flag(out, "prefetches",
                roles_of(way).teams + roles_of(way).helpers == 1 ||
                    matmul_depth(problem) < SHALLOWEST_UNPREFETCHED || epilogue_share(problem) > 1);
    define_number(out, "totals", problem->totals);
    define_number(out, "band", problem->totals ? problem->band : 0);
    define_flag(out, "partial_totals", problem->partial_totals);
    define_number(out, "carriers", problem->carriers);
    text_line(out, "typedef %s kept;", print_window(at->memory, problem->kept));
    define_number(out, "summed_terms", problem->summed_terms);
    define_flag(out, "whole_tiles",
                is_tiled_by(problem, (int64_t)way->tile_m * way->cluster, way->tile_n));
    define_flag(out, "whole_subtiles", is_tiled_by(problem, STRIP, BOX));
    configure_patches(problem, way, out);
    configure_terms(problem, out);
    if (problem->groups.ends)
        define_number(out, "table_bytes", (int64_t)table_bytes(problem));
}

/* Where groups divide k, a map has a window of BOX rows at every row; see matmul_ragged.cuh. */
static void pass_operand_map(product_writer *self, const matmul_matrix *matrix, int span)
{
    matmul_matrix mapped = *matrix;
    if (self->problem->groups.along_k) {
        mapped.stacked.shape.sizes[0] = matrix->stacked.shape.sizes[1];
        mapped.stacked.shape.sizes[1] = size_of(BOX);
        mapped.stacked.strides[0] = matrix->stride;
    }
    pass_map(&self->code, &mapped, span, false);
}

static void pass_gathered(product_writer *self)
{
    const matmul_matrix *source = self->problem->a.picks ? &self->problem->a : &self->problem->b;
    site_pass_view(self->code.at, &self->code.passed, source->whole, false);
    site_pass_size(self->code.at, &self->code.passed, size_mul(source->stride, size_of(2)));
}

static void pass_bands(product_writer *self, int term)
{
    const view *bands = self->problem->summed_terms >> term & 1
                            ? epilogue_operand_sums(self->code.at->epilogue, term)
                            : NULL;
    site_pass_view(self->code.at, &self->code.passed, bands ? bands : &(view){0}, true);
    self->code.passed.bytes += bands ? view_bytes(bands) : 0;
}

static void pass_product(product_writer *self, const site *member, const matmul_problem *problem,
                         bool by_tma, const view *tickets)
{
    operand_load loads[] = {{problem->a, span_of(problem, problem->m)},
                            {problem->b, span_of(problem, problem->n)}};
    fit_loads_to_patches(problem, self->way, &loads[0], &loads[1], self->code.at->memory);
    for (int i = 0; i < COUNT_OF(loads); i++)
        pass_operand_map(self, &loads[i].matrix, loads[i].span);
    if (by_tma) {
        pass_map(&self->code, &problem->result, STRIP, true);
        self->code.passed.bytes -=
            (1 - window_share(problem->kept)) * view_bytes(problem->result.whole);
    }
    for (int i = 0; i < problem->later_count; i++) {
        pass_map(&self->code, &problem->later[i].a, BOX, false);
        pass_map(&self->code, &problem->later[i].b, BOX, false);
    }
    if (matmul_gathers(problem))
        pass_gathered(self);
    for (int i = 0; problem->scales && i < 2; i++)
        site_pass_view(self->code.at, &self->code.passed, &problem->scales[i], false);
    for (int i = 0; problem->summed_terms && i <= problem->later_count; i++)
        pass_bands(self, i);
    if (tickets)
        site_pass_view(self->code.at, &self->code.passed, tickets, true);
    pass_riders(self, member);
    pass_epilogue(self);
}

/* Their epilogues print alike, so only their arguments are new. */
static void pass_other_products(product_writer *self, const product_form *form, const view *tickets)
{
    for (int i = 1; i < self->problem->count; i++) {
        const site other = site_of_member(self->code.at, i);
        const matmul_problem its = matmul_describe(&other);
        self->epilogue =
            emit_epilogue(&other, form, self->epilogue->lanes, &(text){.memory = other.memory});
        pass_product(self, &other, &its, form->written, tickets);
    }
}

static bool draws_tickets(const site *at, const matmul_problem *problem, const matmul_way *way)
{
    return problem->shares_processors && !problem->groups.ends && way->cluster == 1 &&
           size_least(problem->k) > 0 && !matmul_has_combs(problem) &&
           size_most(tile_count(problem, way)) > at->options->target.processors;
}

/* A few blocks less may take no more turns. Each turn then tends to cover whole rows of tiles,
 * whose operands are read only once. */
static int64_t resident_blocks(const target *on, const matmul_problem *problem,
                               const matmul_way *way)
{
    const int64_t room = on->processors / way->cluster;
    const int64_t clusters = larger(size_most(tile_count(problem, way)) / way->cluster, 1);
    const int64_t fewest = divide_up(clusters, divide_up(clusters, room));
    const bool has_fixed_shares = !problem->groups.ends && !problem->shares_processors;
    return way->cluster * (has_fixed_shares && fewest >= room - room / 16 ? fewest : room);
}

static void launch_hopper(site *at, const matmul_problem *problem, const matmul_way *way)
{
    const bool staged = is_staged(problem, way), ragged = problem->groups.ends != NULL;
    const bool by_tma = staged && tma_may_store(problem) && epilogue_keeps_product(at->epilogue);
    const product_form form = {.rounded = staged, .written = by_tma};
    const bool draws = draws_tickets(at, problem, way);
    const char *variety = ragged                        ? "ragged"
                          : draws                       ? "ticket"
                          : matmul_has_patches(problem) ? variety_for_patches(problem, way)
                          : has_head_start(problem, way, &at->options->target) ? "head_start"
                                                                               : NULL;
    const char *header = arena_printf(at->memory, "matmul_%s.cuh", variety ? variety : "hopper");
    product_writer self = begin_product(at, problem, way, header, form, staged ? 8 : 2);
    configure(&self, by_tma);
    const char *later = problem->later_count
                            ? arena_printf(at->memory, ", later[%d][2]", problem->later_count)
                            : "";
    const char *bands = problem->summed_terms
                            ? arena_printf(at->memory, " f32 *bands[%d];", 1 + problem->later_count)
                            : "";
    declare_problem(&self, arena_printf(at->memory, "matmul::tensor_map a, b%s%s;%s%s%s",
                                        by_tma ? ", product" : "", later,
                                        matmul_gathers(problem) ? " matmul::gathered_matrix source;"
                                        : problem->scales       ? " const f32 *scales[2];"
                                                                : "",
                                        bands, draws ? " unsigned *tickets;" : ""));
    text_line(&self.code.body, "extern __shared__ __align__(1024) u8 swizzled[];");
    text_line(&self.code.body,
              "matmul::%s%shopper<$_config, $_problem>{a->problems, size, swizzled}.run();",
              variety ? variety : "", variety ? "_" : "");
    const view tickets = draws ? site_counters(at, REEL_I32, &no_axes) : (view){0};
    pass_product(&self, at, problem, by_tma, draws ? &tickets : NULL);
    pass_other_products(&self, &form, draws ? &tickets : NULL);

    const roles crew_roles = roles_of(way);
    kernel code = {.threads = WARPGROUP *
                              (1 + crew_roles.teams * crew_roles.consumers + crew_roles.helpers),
                   .cluster = way->cluster > 1 ? way->cluster : 0};
    const int64_t resident = resident_blocks(&at->options->target, problem, way);
    launch_product(&self, code, size_min(tile_count(problem, way), size_of(resident)));
}

const matmul_method matmul_hopper = {"wgmma",        offer,           shared_bytes,
                                     launch_hopper,  .bundles = true, .adds_terms = true,
                                     .scales = true, .carries = true, .takes_totals = true};
