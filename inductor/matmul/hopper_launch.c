/* Writes the kernel for a way on matmul_hopper.cuh, and passes its arguments. */
#include "core/integers.h"
#include "inductor/matmul/hopper.h"

#include <math.h>

int matmul_hopper_room(const matmul_problem *problem, int words)
{
    enum { ARGUMENT_BYTES = 32764, MAP_BYTES = 128 };
    int maps = 2 + 2 * problem->later_count + problem->rounds;
    words += (problem->scales ? 2 : 0) + problem->shares_processors;
    return ARGUMENT_BYTES / (maps * MAP_BYTES + (words + 7) / 8 * 64);
}

void hopper_pass_map(writer *code, const matmul_matrix *matrix, int span, bool writes)
{
    tensor_map map = {matrix->stacked,
                      {.box = {1, span, box_depth(matrix->whole)}, .swizzle_bytes = SWIZZLE}};
    if (matrix->transposed && span < BOX)
        map.form = (map_form){.box = {1, BOX, span}, .swizzle_bytes = 2 * span};
    if (matrix->patches)
        map.form = (map_form){{span, BOX}, SWIZZLE, true, matrix->patches->walk};
    if (matrix->filled_rows)
        map.form.box[1] = matrix->filled_rows;
    if (matrix->filled_columns)
        map.form.box[matrix->patches ? 1 : 2] = matrix->filled_columns;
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

static int period_of(const matmul_matrix *operand)
{
    return size_is(operand->stacked.shape.sizes[0], 1) ? 1 : operand->period;
}

static bool is_tiled_by(const matmul_problem *problem, int64_t rows, int64_t columns)
{
    return !matmul_has_ragged_rows(problem) && !tiles_overlap(problem) &&
           size_divides(size_of(rows), problem->m, NULL) &&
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
    define_number(out, "promoted_terms", problem->promoted_terms);
    define_flag(out, "swapped", problem->swapped);
    define_flag(out, "symmetric", way->triangle);
    define_number(out, "a_span", span_of(problem, problem->m));
    define_number(out, "b_span", span_of(problem, problem->n));
    define_number(out, "consumers", roles_of(way).consumers);
    define_number(out, "teams", roles_of(way).teams);
    define_number(out, "helpers", roles_of(way).helpers);
    define_flag(out, "holds", way->setting == CONSUMERS_HOLDING);
    define_flag(out, "retraces", retraces(&at->options->target, problem, way));
    define_flag(out, "descends", epilogue_descends(at->epilogue));
    define_number(out, "cluster", way->cluster);
    define_number(out, "group", rows_in_group(&at->options->target, problem, way));
    define_number(out, "problems", problem->count);
    define_number(out, "a_period", period_of(&problem->a));
    define_number(out, "b_period", period_of(&problem->b));
    define_flag(out, "rounds", is_staged(problem, way));
    define_flag(out, "stores_product", by_tma);
    define_flag(out, "keeps_product", epilogue_caches_product(at->epilogue));
    define_flag(out, "fused", problem->fused);
    define_flag(out, "prefetches", hopper_prefetches(problem, way));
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
    hopper_pass_map(&self->code, &mapped, span, false);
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
        hopper_pass_map(&self->code, &problem->result, STRIP, true);
        self->code.passed.bytes -=
            (1 - window_share(problem->kept)) * view_bytes(problem->result.whole);
    }
    for (int i = 0; i < problem->later_count; i++) {
        hopper_pass_map(&self->code, &problem->later[i].a, BOX, false);
        hopper_pass_map(&self->code, &problem->later[i].b, BOX, false);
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

static void pass_other_products(product_writer *self, const product_form *form, const view *tickets)
{
    for (int i = 1; i < self->problem->count; i++) {
        const site other = site_of_member(self->code.at, i);
        const matmul_problem its = matmul_describe(&other);
        go_to_member(self, i, form);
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

void hopper_launch(site *at, const matmul_problem *problem, const matmul_way *way)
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
