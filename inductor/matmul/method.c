/* Collects the ways to run a matmul, and ranks them by the time that they should take. */
#include "inductor/matmul/method.h"

#include "core/integers.h"
#include "inductor/emit/epilogue.h"

#include <math.h>

/* Of equal ways the earlier wins, and of the references only the first that offers any counts. */
static const matmul_method *const methods[] = {&matmul_hopper, &matmul_shallow, &matmul_mma,
                                               &matmul_cpu,    &matmul_vendor,  &matmul_plain};

enum { RANKED_TRIED = 6 };

static bool overflows(const matmul_offers *offers, const matmul_way *way)
{
    return way->method->shared_bytes &&
           way->method->shared_bytes(offers->problem, way) > offers->on->shared_bytes;
}

/* A template that cannot take the epilogue's totals leaves all of it to a kernel of its own. */
static bool leaves_epilogue(const matmul_problem *problem, const matmul_way *way)
{
    return problem->totals && way->tile_m && (!way->method->takes_totals || way->splits > 1);
}

int64_t matmul_uneven_bands(size rows)
{
    return size_is_constant(rows) && rows.constant % (TALLEST_BAND / 4)
               ? divide_up(rows.constant, TALLEST_BAND)
               : 0;
}

bool matmul_deals_bands(const matmul_problem *problem, const matmul_way *way)
{
    return problem->partial_totals && way->method->takes_totals && way->splits == 1;
}

double matmul_separate_epilogue_time(const matmul_offers *offers)
{
    const double bytes = 4 * offers->batches * offers->m * offers->n;
    return offers->costs.vendor.epilogue_time + bytes / offers->costs.memory_byte_rate;
}

static bool ranks_before(const matmul_way *way, const matmul_way *other)
{
    return !other->method->is_preferred &&
           (way->method->is_preferred || way->microseconds < other->microseconds);
}

void matmul_offer(matmul_offers *offers, matmul_way way)
{
    if (leaves_epilogue(offers->problem, &way))
        way.microseconds += matmul_separate_epilogue_time(offers);
    if (offers->problem->summed_terms && !way.method->takes_totals)
        way.microseconds += offers->costs.vendor.epilogue_time +
                            2 * offers->m * offers->k / offers->costs.memory_byte_rate;
    while (way.stages > 2 && overflows(offers, &way))
        way.stages--;
    if (overflows(offers, &way) || offers->ranked_count == MOST_OFFERS)
        return;
    if (way.method->is_reference) {
        offers->references[offers->reference_count++] = way;
        return;
    }
    int at = offers->ranked_count++;
    for (; at > 0 && ranks_before(&way, &offers->ranked[at - 1]); at--)
        offers->ranked[at] = offers->ranked[at - 1];
    offers->ranked[at] = way;
}

/* The templates write a transposed result slowly, which their times leave out. */
static bool beats_reference(const matmul_offers *offers)
{
    const matmul_way *reference = offers->references;
    return !offers->reference_count || isinf(reference->microseconds) ||
           offers->problem->count > 1 ||
           (offers->costs.fitted && !offers->problem->result.transposed &&
            ranks_before(offers->ranked, reference));
}

/* Keeps the ways whose results can be compared with the first's. */
static int keep_comparable(const matmul_problem *problem, matmul_way *ways, int count,
                           int *reference)
{
    int kept = 0, plainest = 0;
    for (int i = 0; i < count; i++) {
        if (matmul_deals_bands(problem, &ways[i]) != matmul_deals_bands(problem, &ways[0]))
            continue;
        plainest = i == *reference ? kept : plainest;
        ways[kept++] = ways[i];
    }
    *reference = plainest;
    return kept;
}

int matmul_ways(const matmul_problem *problem, const target *on, matmul_way *ways, int *reference)
{
    matmul_offers offers = {problem,
                            on,
                            costs_of_card(on),
                            (double)size_most(problem->batches),
                            (double)size_most(problem->m),
                            (double)size_most(problem->n),
                            .k = matmul_depth(problem)};
    for (int i = 0; i < COUNT_OF(methods); i++)
        if ((!methods[i]->is_reference || !offers.reference_count) &&
            (methods[i]->adds_terms || !problem->later_count) &&
            (methods[i]->scales || !problem->scales) && (methods[i]->carries || !problem->riders))
            methods[i]->offer(&offers);
    int count = 0;
    if (offers.ranked_count && beats_reference(&offers))
        ways[count++] = offers.ranked[0];
    *reference = count;
    if (offers.reference_count)
        ways[count++] = offers.references[0];
    /* The rules are rough, so whatever they put near the best is worth timing. */
    for (int i = *reference; i < offers.ranked_count && i < RANKED_TRIED; i++)
        if (offers.ranked[i].microseconds < 1.25 * offers.ranked[0].microseconds + 1)
            ways[count++] = offers.ranked[i];
    for (int i = 1; i < offers.reference_count && count < MOST_WAYS; i++)
        ways[count++] = offers.references[i];
    return problem->partial_totals ? keep_comparable(problem, ways, count, reference) : count;
}

static void launch_way(site *at, const matmul_problem *problem, const matmul_way *way)
{
    if (!leaves_epilogue(problem, way)) {
        way->method->launch(at, problem, way);
        return;
    }
    site bare = site_without_epilogue(at);
    matmul_problem alone = *problem;
    alone.fused = false;
    alone.totals = 0;
    alone.partial_totals = false;
    way->method->launch(&bare, &alone, way);
    launch_epilogue(at);
}

/* The library is hard to beat on any card, unless it needs a second pass or an unaligned kernel. */
static bool library_suffices(const matmul_problem *problem, const target *on)
{
    return on->has_blas && !problem->groups.ends && !problem->fused &&
           matmul_has_whole_rows(problem);
}

void matmul_choose(site *at, const matmul_problem *problem, lower_way *lower, const void *ways,
                   int count, int reference)
{
    const target *on = &at->options->target;
    if (tuner_has_time_for(at->options->tuner, matmul_flops(problem)) &&
        target_multiplies(on, problem->a.whole->dtype) && !library_suffices(problem, on))
        site_choose_few(at, lower, ways, count, reference);
    else
        site_choose(at, lower, ways, count, reference);
}

const char *matmul_launch(site *at, const matmul_problem *problem, const matmul_way *way)
{
    const matmul_method *method = way->method;
    if (method->bundles || problem->count == 1)
        launch_way(at, problem, way);
    for (int i = 0; !method->bundles && problem->count > 1 && i < problem->count; i++) {
        site one = site_of_member(at, i);
        matmul_problem its = matmul_describe(&one);
        launch_way(&one, &its, way);
    }
    launch_operand_sums(at, method->takes_totals ? problem->summed_terms : 0);
    if (!way->tile_m)
        return arena_printf(at->memory, "%s %d", method->name, way->setting);
    return arena_printf(at->memory, "%s %dx%dx%d%s%s%s", method->name, way->tile_m, way->tile_n,
                        way->tile_k, way->triangle ? " mirrored" : "",
                        way->cluster > 1 ? " in pairs" : "",
                        way->splits > 1 ? arena_printf(at->memory, " split %d", way->splits) : "");
}
