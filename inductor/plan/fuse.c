/* Merges groups into kernels: a reader with its producer, and readers of the same value with each
 * other. Larger domains go first, as they save the most bytes, and so that no merge of small
 * values stands in their way. */
#include "inductor/plan/hosts.h"
#include "inductor/plan/order.h"
#include "inductor/rewrite/rewrite.h"

#include <stdlib.h>

enum {
    MOST_OPS = 600,
    MOST_EPILOGUE_OPS = 160, /* which templates unroll 32 times */
    MOST_REDUCTIONS = 16,
    MOST_EPILOGUE_SUMS = 4,
    MOST_LARGE_READS = 12, /* all of which must be in memory at once */
    LARGE_ELEMENTS = 1 << 20,
    SIBLINGS_TRIED = 3,
    SWEEPS = 4,
};

typedef struct {
    const node *first, *second;
    bool siblings, retired;
} candidate;

typedef struct {
    plan *plan;
    ordering order;
    LIST(candidate) candidates;
    bool takes_totals, last_round, takes_transposes;
} fusion;

static group *group_at(const fusion *work, const node *op)
{
    return work->plan->values[op->id].group;
}

static bool has_rows(const domain *space)
{
    return space->reduces_rows || space->sums_columns;
}

/* Whether `small` is pointwise work on one value for each row of `large`. */
static bool fits_rows(const domain *small, const domain *large)
{
    return !has_rows(small) && large->reduces_rows && size_equal(small->elements, large->rows);
}

static bool join_domains(const domain *a, const domain *b, domain *both)
{
    if (fits_rows(a, b) || fits_rows(b, a)) {
        *both = has_rows(a) ? *a : *b;
        return true;
    }
    if (!size_equal(a->elements, b->elements) ||
        (has_rows(a) && has_rows(b) &&
         !(size_equal(a->width, b->width) && size_equal(a->step, b->step))))
        return false;
    if (a->sums_columns && b->sums_columns &&
        (a->segments != b->segments || a->blocks != b->blocks))
        return false;
    *both = has_rows(a) && !b->sums_columns ? *a : *b;
    both->reduces_rows = a->reduces_rows || b->reduces_rows;
    both->sums_columns = a->sums_columns || b->sums_columns;
    return !both->reduces_rows || !both->sums_columns ||
           size_most(both->width) <= WIDEST_SUMMED_ROW;
}

/* Whether the thread that makes one end of the dependency also makes the other. */
static bool stays_in_thread(const dependency *edge, const domain *space)
{
    const reading *how = &edge->how;
    if (how->from == edge->before ? is_partial_reduction(edge->before)
                                  : is_partial_reduction(edge->after))
        return false;
    if (edge->before->op == OP_PEAK)
        return false;
    return how->kind == READ_SAME ||
           (how->kind == READ_ROW && space->reduces_rows && size_equal(how->width, space->width) &&
            size_equal(how->step, space->step) &&
            size_equal(shape_elements(how->from->shape), space->rows));
}

static bool dependencies_allow(const fusion *work, const group *earlier, const group *later,
                               const domain *space)
{
    bool outputs_fewer = earlier->outputs.count < later->inputs.count;
    const dependency *const *edges = outputs_fewer ? earlier->outputs.items : later->inputs.items;
    for (int i = 0; i < (outputs_fewer ? earlier->outputs.count : later->inputs.count); i++)
        if (group_at(work, edges[i]->before) == earlier &&
            group_at(work, edges[i]->after) == later && !stays_in_thread(edges[i], space))
            return false;
    return true;
}

/* A gradient may be made along with forward work, but a clone that is stored would be saved after
 * all, against the partitioner's choice. */
static bool phases_allow(const fusion *work, const group *a, const group *b)
{
    if (a->phase == b->phase)
        return true;
    const group *backward = a->phase == PHASE_BACKWARD ? a : b;
    if (work->plan->options->separate_phases || a->phase == PHASE_UPDATE ||
        b->phase == PHASE_UPDATE)
        return false;
    FOR_EACH (edge, backward->outputs)
        if ((*edge)->before->recomputed && group_at(work, (*edge)->after) != backward)
            return false;
    return true;
}

static bool small_enough(const group *a, const group *b)
{
    return a->ops + b->ops <= MOST_OPS && a->reductions + b->reductions <= MOST_REDUCTIONS &&
           a->large_reads + b->large_reads <= MOST_LARGE_READS;
}

/* Two large reductions that meet only in their small results, as the shares of a total do. One
 * kernel for both would save next to nothing, and hold both operands at once. */
static bool only_results_meet(const fusion *work, const candidate *pair)
{
    const node *ends[] = {pair->first, pair->second};
    for (int i = 0; i < COUNT_OF(ends); i++) {
        int64_t elements = size_most(group_at(work, ends[i])->space.elements);
        if (elements < LARGE_ELEMENTS || node_elements(ends[i]) == elements)
            return false;
    }
    return !pair->siblings;
}

static bool wants_epilogue(const plan *self, const node *op)
{
    const provider *by = provider_of(op);
    return by && by->takes_epilogue && by->takes_epilogue(self->options, op);
}

static bool follows_product(const fusion *work, const group *fused)
{
    FOR_EACH (edge, fused->inputs) {
        const node *op = (*edge)->before;
        if ((*edge)->how.kind == READ_SAME && op->phase == fused->phase &&
            wants_epilogue(work->plan, op))
            return true;
    }
    return false;
}

static bool could_be_epilogue(const fusion *work, const group *fused)
{
    return !has_rows(&fused->space) && fused->ops <= MOST_EPILOGUE_OPS &&
           follows_product(work, fused);
}

/* A saved slope would otherwise be computed where backward reads it. */
static bool belong_to_different_products(const fusion *work, const group *a, const group *b)
{
    return a->phase != b->phase && (!a->generated || follows_product(work, a)) &&
           (!b->generated || follows_product(work, b));
}

/* A bias's gradient sums a value that a matmul reads too. The sums would keep that value out of an
 * epilogue, which costs more than the pass of their own that they would spare. */
static bool sums_bar_epilogue(const fusion *work, const candidate *pair)
{
    const domain *sums = &group_at(work, pair->second)->space;
    if (pair->siblings || !sums->sums_columns || sums->reduces_rows ||
        size_most(sums->elements) < LARGE_ELEMENTS)
        return false;
    bool is_operand = false;
    FOR_EACH (reader, work->plan->values[pair->first->id].readers)
        is_operand |= takes_matrices(*reader) || dtype_is_fp8((*reader)->dtype);
    return is_operand && could_be_epilogue(work, group_at(work, pair->first));
}

/* A store by columns takes a block for each tile, which rules out whole rows and epilogues. So it
 * joins last, and only plain pointwise work. */
static bool transposes_allow(const fusion *work, const group *a, const group *b)
{
    if (!work->takes_transposes)
        return !a->transposes && !b->transposes;
    return a->transposes != b->transposes && a->generated && b->generated && !has_rows(&a->space) &&
           !has_rows(&b->space);
}

/* A product that has taken sums in its epilogue may take pointwise work that they read, too. */
static bool epilogue_allows(const group *a, const group *b)
{
    const group *joining = a->generated ? a : b;
    return (a->generated && b->generated) || (joining->generated && !has_rows(&joining->space) &&
                                              size_equal(a->space.elements, b->space.elements) &&
                                              a->ops + b->ops <= MOST_EPILOGUE_OPS);
}

static bool try_merge(fusion *work, candidate *pair)
{
    group *first = group_at(work, pair->first), *second = group_at(work, pair->second);
    domain space;
    pair->retired = first == second || !small_enough(first, second);
    if (pair->retired || !transposes_allow(work, first, second) ||
        !epilogue_allows(first, second) || !join_domains(&first->space, &second->space, &space))
        return false;
    if (!work->takes_totals &&
        (starts_total(work->plan, first) || starts_total(work->plan, second)))
        return false;
    if ((work->plan->options->frugal && only_results_meet(work, pair)) ||
        sums_bar_epilogue(work, pair))
        return false;
    /* Pulling a small producer into a large kernel delays its other readers, so that waits. */
    if ((pair->siblings || !work->last_round) && fits_rows(&first->space, &second->space))
        return false;
    group *earlier = first->position < second->position ? first : second;
    group *later = earlier == first ? second : first;
    if (!phases_allow(work, earlier, later) || !dependencies_allow(work, earlier, later, &space) ||
        belong_to_different_products(work, earlier, later))
        return false;
    adjacency found = make_adjacent(&work->order, earlier, later);
    pair->retired = found != PATH_BETWEEN;
    if (found != MADE_ADJACENT)
        return false;
    const bool first_larger =
        first->inputs.count + first->outputs.count >= second->inputs.count + second->outputs.count;
    const bool keeps_first = !first->generated || (second->generated && first_larger);
    merge_groups(work->plan, keeps_first ? first : second, keeps_first ? second : first, &space);
    return true;
}

/* In whatever order: its storage may undo a permutation. */
static bool reads_all_of(const plan *self, const node *reader, const node *value)
{
    if (!is_generated(self, reader))
        return false;
    FOR_EACH (read, self->values[reader->id].reads)
        if (read->from == value)
            return size_is(read->width, 1);
    return false;
}

/* Copies into different orders each need tiles of their own. */
static bool turn_differently(const node *a, const node *b)
{
    return is_copy(a) && is_copy(b) && is_transposed_view(a->in[0]) &&
           is_transposed_view(b->in[0]) && view_step(a->in[0]) != view_step(b->in[0]);
}

static void find_siblings(fusion *work, const node *value)
{
    const node *recent[SIBLINGS_TRIED];
    int seen = 0;
    FOR_EACH (reader, work->plan->values[value->id].readers) {
        if (!reads_all_of(work->plan, *reader, value) || !group_at(work, *reader)->generated)
            continue;
        for (int back = 1; back <= seen && back <= SIBLINGS_TRIED; back++) {
            const node *sibling = recent[(seen - back) % SIBLINGS_TRIED];
            if (!turn_differently(sibling, *reader))
                LIST_PUSH(work->plan->memory, work->candidates,
                          (candidate){sibling, *reader, true, false});
        }
        recent[seen++ % SIBLINGS_TRIED] = *reader;
    }
}

static void find_candidates(fusion *work)
{
    FOR_EACH (each, work->plan->groups)
        FOR_EACH (edge, (*each)->inputs)
            if ((*each)->generated && group_at(work, (*edge)->before)->generated &&
                (*edge)->how.kind != READ_OTHER)
                LIST_PUSH(work->plan->memory, work->candidates,
                          (candidate){(*edge)->before, (*edge)->after, false, false});
    FOR_EACH (value, work->plan->graph->nodes)
        find_siblings(work, *value);
}

static int64_t scale_of(const fusion *work, const candidate *pair)
{
    int64_t first = size_most(group_at(work, pair->first)->space.elements);
    int64_t second = size_most(group_at(work, pair->second)->space.elements);
    return first > second ? first : second;
}

/* Tries the candidates whose scale lies in (least, most], and returns the largest one below. One
 * merge can clear the way for another, hence the sweeps. */
static int64_t fuse_tier(fusion *work, int64_t least, int64_t most)
{
    int64_t next = 0;
    bool merged = true;
    for (int sweep = 0; sweep < SWEEPS && merged; sweep++) {
        merged = false;
        FOR_EACH (pair, work->candidates) {
            int64_t scale = pair->retired ? 0 : scale_of(work, pair);
            if (scale > least && scale <= most)
                merged |= try_merge(work, pair);
            else if (scale <= least && scale > next)
                next = scale;
        }
    }
    return next;
}

/* Whether all that the reader does by rows are sums that the product's epilogue can take. */
static bool only_sums(const fusion *work, const group *product, const group *reader)
{
    const plan *self = work->plan;
    const domain *space = &reader->space;
    const target *on = &self->options->target;
    const node *op = product->members.items[0];
    const bool can = space->sums_columns ? !space->reduces_rows && space->segments == 1 &&
                                               space->blocks == summing_blocks(on, op, space->width)
                                         : can_sum_bands(on, op, space->width, space->step) ||
                                               can_sum_runs(on, op, space->width, space->step);
    if (!can || product->reductions + reader->reductions > MOST_EPILOGUE_SUMS)
        return false;
    FOR_EACH (each, reader->members) {
        const node *member = *each;
        if (member->op == OP_PEAK || size_equal(shape_elements(member->shape), space->elements))
            continue;
        if (member->op != OP_SUM || member->dtype != REEL_F32)
            return false;
        FOR_EACH (next, self->values[member->id].readers)
            if (group_at(work, *next) == reader)
                return false;
    }
    return true;
}

/* Of the update, only the sums that start the gradient's norm may run in backward. */
static bool phase_suits_epilogue(const fusion *work, const group *product, const group *reader)
{
    if (reader->phase == product->phase)
        return true;
    return reader->phase == PHASE_UPDATE && product->phase == PHASE_BACKWARD &&
           !work->plan->options->separate_phases && reader->reductions == reader->members.count;
}

static void try_epilogue(fusion *work, group *product, group *reader)
{
    const domain pointwise = {.elements = product->space.elements};
    domain space;
    if (reader->generated && !reader->transposes && phase_suits_epilogue(work, product, reader) &&
        size_equal(reader->space.elements, pointwise.elements) &&
        (!has_rows(&reader->space) || only_sums(work, product, reader)) &&
        join_domains(&product->space, &reader->space, &space) &&
        product->ops + reader->ops <= MOST_EPILOGUE_OPS &&
        dependencies_allow(work, product, reader, &pointwise) &&
        make_adjacent(&work->order, product, reader) == MADE_ADJACENT) {
        reader->phase = product->phase;
        merge_groups(work->plan, product, reader, &space);
    }
}

static void fuse_epilogue(fusion *work, const node *op)
{
    const plan *self = work->plan;
    if (self->values[op->id].overwriter || !wants_epilogue(self, op))
        return;
    group *product = group_at(work, op);
    for (int i = 0; i < product->members.count; i++)
        FOR_EACH (reader, self->values[product->members.items[i]->id].readers)
            try_epilogue(work, product, group_at(work, *reader));
}

static void join_operand_sums(fusion *work, const node *sums, operand_place place)
{
    plan *self = work->plan;
    group *product = group_at(work, place.product), *own = group_at(work, sums);
    const value_plan *its = &self->values[sums->id];
    const node *operand = place.product->in[2 * (size_t)place.term];
    if (!own->generated || product->operand_sums[place.term] || is_partial_reduction(sums) ||
        !can_sum_operand(&self->options->target, place, own->space.width, own->space.step) ||
        its->reads.count != 1 || its->reads.items[0].from != view_base(operand))
        return;
    const bool first = own->position < product->position;
    if (make_adjacent(&work->order, first ? own : product, first ? product : own) != MADE_ADJACENT)
        return;
    own->ops = own->reductions = 0;
    merge_groups(self, product, own, &product->space);
    product->operand_sums[place.term] = product->members.items[--product->members.count];
}

/* These go before all else, since bands suit a product better than any other kernel. */
static void fuse_band_sums(fusion *work)
{
    const plan *self = work->plan;
    const operand_place *places = find_summed_operands(self->graph);
    FOR_EACH (at, self->graph->nodes) {
        const node *maker = self->values[(*at)->id].sums_bands_of;
        if (maker && group_at(work, *at)->generated)
            fuse_epilogue(work, maker);
        if (places[(*at)->id].product)
            join_operand_sums(work, *at, places[(*at)->id]);
    }
}

/* Totals wait until the other kernels have formed, and then each joins its best host. */
static void fuse_totals(fusion *work)
{
    const plan *self = work->plan;
    arena *scratch = arena_child(self->memory);
    work->takes_totals = true;
    FOR_EACH (each, self->groups) {
        if (!starts_total(self, *each))
            continue;
        const node *total = (*each)->members.items[0];
        const host_list hosts = find_hosts(self, total, scratch);
        FOR_EACH (chosen, hosts)
            if (try_merge(work, &(candidate){chosen->member, total, true, false}))
                break;
        arena_release(scratch);
    }
}

/* Before their readers take them, which would keep every term until the last is made. */
static void fuse_running_sums(fusion *work)
{
    FOR_EACH (at, work->plan->graph->nodes) {
        const node *term = work->plan->values[(*at)->id].adds_up;
        if (term && !work->plan->values[term->id].overwriter)
            try_epilogue(work, group_at(work, term), group_at(work, *at));
    }
}

void fuse_groups(plan *self)
{
    fusion *work = NEW(self->memory, fusion);
    work->plan = self;
    work->order.plan = self;
    work->takes_totals = !self->options->target.cuda || self->options->frugal;
    fuse_running_sums(work);
    fuse_band_sums(work);
    find_candidates(work);
    for (int64_t most = INT64_MAX; most > 0;)
        most = fuse_tier(work, most / 4, most);
    if (!work->takes_totals)
        fuse_totals(work);
    work->last_round = true;
    fuse_tier(work, 0, INT64_MAX);
    /* Last product first, so that work on two products goes to the one that is made later. */
    for (int id = self->graph->nodes.count - 1; id >= 0; id--)
        fuse_epilogue(work, self->graph->nodes.items[id]);
    attach_riders(self, &work->order);
    work->takes_transposes = true;
    fuse_tier(work, 0, INT64_MAX);

    drop_empty_groups(self);
    FOR_EACH (each, self->groups) {
        int op = !(*each)->generated; /* stays in front */
        qsort((void *)((*each)->members.items + op), (size_t)((*each)->members.count - op),
              sizeof(node *), node_compare_ids);
    }
}
