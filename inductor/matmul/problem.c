/* Works out what the methods may assume of a matmul's operands, for all values of the dims. */
#include "inductor/matmul/problem.h"

#include "inductor/emit/epilogue.h"

/* TMA takes one batch axis, whose stride is not 0. So leading axes along which the matrices repeat
 * are left to the kernel. */
static bool stack_batches(matmul_matrix *matrix, size rows, size columns)
{
    view batches = *matrix->whole;
    batches.shape.rank -= 2;
    bool repeats = false;
    for (int axis = 0; axis < batches.shape.rank; axis++) {
        if (size_is(batches.shape.sizes[axis], 1))
            continue;
        if (!size_is(batches.strides[axis], 0))
            break;
        batches.shape.sizes[axis] = size_of(1);
        repeats = true;
    }
    const shape flat = {1, {shape_elements(&batches.shape)}};
    const bool shared = size_is(flat.sizes[0], 1);
    if (!shared &&
        (!view_reshape(&batches, &flat) || (repeats && !size_is_constant(flat.sizes[0]))))
        return false;
    matrix->period = repeats ? (int)flat.sizes[0].constant : 0;
    matrix->stacked = *matrix->whole;
    matrix->stacked.shape = (shape){3, {flat.sizes[0], rows, columns}};
    matrix->stacked.strides[0] = shared ? size_mul(rows, matrix->stride) : batches.strides[0];
    matrix->stacked.strides[1] = matrix->stride;
    matrix->stacked.strides[2] = size_of(1);
    return true;
}

matmul_matrix matmul_describe_matrix(const view *whole, int inner, bool transposed)
{
    const int outer = 2 * whole->shape.rank - 3 - inner;
    const size *sizes = whole->shape.sizes;
    matmul_matrix made = {.whole = whole,
                          .transposed = transposed,
                          .stride = whole->strides[outer],
                          .aligned = view_is_aligned(whole, inner, ROW_ALIGNMENT)};
    if (size_is(sizes[outer], 1)) /* then the stride is free, but TMA still checks it */
        made.stride =
            size_mul(size_ceil_div(sizes[inner], size_of(ROW_ALIGNMENT)), size_of(ROW_ALIGNMENT));
    const size unit = size_of(ROW_ALIGNMENT / (int)dtype_bytes(whole->dtype));
    made.whole_rows = made.aligned && size_divides(unit, sizes[inner], NULL);
    made.mappable = made.aligned && size_at_most(sizes[inner], made.stride) &&
                    stack_batches(&made, sizes[outer], sizes[inner]);
    return made;
}

/* `usual` is the axis along which it is contiguous unless it counts as transposed. */
static matmul_matrix describe_matrix(const view *whole, int usual)
{
    int other = 2 * whole->shape.rank - 3 - usual;
    const size *sizes = whole->shape.sizes;
    bool as_usual = size_is(whole->strides[usual], 1) ||
                    (size_most(sizes[usual]) <= 1 && !size_is(whole->strides[other], 1));
    as_usual |= !size_is(whole->strides[other], 1) && size_most(sizes[other]) > 1;
    return matmul_describe_matrix(whole, as_usual ? usual : other, !as_usual);
}

/* About how many a GPU takes. */
static int instructions_for(const loop_value *value)
{
    static const int by_cost[COST_COUNT] = {[COST_SIMPLE] = 1,
                                            [COST_QUICK] = 2,
                                            [COST_DIVISION] = 8,
                                            [COST_SLOW] = 16,
                                            [COST_RANDOM] = 14};
    if (!value->by_row || !value->by_column)
        return 0;
    switch (value->kind) {
    case VALUE_PRODUCT:
    case VALUE_STAGED:
    case VALUE_LOAD:
        return 2;
    case VALUE_ROUGH:
        return value->op == OP_TANH || value->op == OP_GELU_SLOPE ? 5 : 10;
    case VALUE_RANDOM:
        return by_cost[COST_RANDOM];
    case VALUE_OP:
        return by_cost[op_table[value->op].cost];
    default:
        return 1;
    }
}

static void survey_epilogue(const site *at, matmul_problem *problem)
{
    const loop *body = build_epilogue(at->epilogue->plan, at->epilogue->group,
                                      &(product_form){.rounded = problem->rounds});
    bool *needed = NEW_ARRAY(at->memory, bool, body->values.count);
    FOR_EACH (store, body->stores) {
        needed[store->value->id] = true;
        problem->epilogue_ops++;
        problem->totals += store->kind == STORE_PARTIAL;
        problem->epilogue_writes += store->kind != STORE_PEAK && store->kind != STORE_PARTIAL;
    }
    const domain *space = &at->epilogue->group->space;
    problem->partial_totals = space->sums_columns;
    if (problem->partial_totals)
        problem->band = TALLEST_BAND;
    else if (problem->totals)
        problem->band = size_equal(space->step, body->columns) ? (int)space->width.constant : 1;
    loop_mark_operands(body, needed, NULL);
    FOR_EACH (each, body->values) {
        const loop_value *value = *each;
        problem->epilogue_ops += needed[value->id] ? instructions_for(value) : 0;
        problem->epilogue_reads += value->kind == VALUE_LOAD && value->by_row && value->by_column;
    }
}

/* Their work counts as the epilogue's, spread over all columns, and their tables as one tensor. */
static void survey_riders(const site *at, matmul_problem *problem)
{
    const group *carrier = at->epilogue->group;
    FOR_EACH (each, carrier->riders) {
        const loop *body = build_rider(at->epilogue->plan, each, at->memory);
        int ops = body->stores.count;
        FOR_EACH (value, body->values)
            ops += instructions_for(*value);
        problem->epilogue_ops += (int)(ops * window_share(each->window) / 2);
        problem->reach = each->reach > problem->reach ? each->reach : problem->reach;
    }
    problem->kept = kept_columns(at->epilogue->plan, carrier);
    for (int i = 0; i < problem->count; i++)
        problem->carriers += epilogue_riders(site_of_member(at, i).epilogue) > 0;
    problem->riders = carrier->riders.count;
    problem->epilogue_reads += problem->riders > 0;
    problem->fused |= problem->riders > 0;
}

/* Such a product is staged too. Straight from the accumulators, its rows would be written in halves
 * of a sector. */
static bool is_only_read_in_bf16(const site *at)
{
    if (at->op->op != OP_SCALED_MATMUL || !epilogue_is_fused(at->epilogue) ||
        epilogue_keeps_product(at->epilogue))
        return false;
    const value_plan *its = &at->epilogue->plan->values[at->op->id];
    const node *user = its->users.count == 1 ? its->users.items[0] : NULL;
    return user && user->op == OP_CAST && user->dtype == REEL_BF16;
}

matmul_problem matmul_describe_views(const site *at, const view *a, const view *b,
                                     const view *product)
{
    const shape *result = &product->shape;
    int rows = result->rank - 2, columns = rows + 1;
    matmul_problem made = {
        .count = 1 + at->other_count,
        .batches = shape_product(result, 0, rows),
        .m = result->sizes[rows],
        .n = result->sizes[columns],
        .k = a->shape.sizes[columns],
        .a = describe_matrix(a, columns),
        .b = describe_matrix(b, rows),
        .result = describe_matrix(product, columns),
        .shares_processors = at->options->shares_processors,
        .spares_memory = at->options->no_spare_scratch,
        .fused = epilogue_is_fused(at->epilogue),
    };
    made.rounds = !has_addend(at->op) && (dtype_is_half(at->op->dtype) ||
                                          (is_only_read_in_bf16(at) && !made.b.transposed));
    if (made.fused)
        survey_epilogue(at, &made);
    survey_riders(at, &made);
    return made;
}

/* Of two operands in 8 bits, only the first can be transposed. */
static matmul_problem with_operands_swapped(const matmul_problem *given)
{
    matmul_problem made = *given;
    made.swapped = true;
    made.m = given->n;
    made.n = given->m;
    made.a = given->b;
    made.b = given->a;
    return made;
}

/* Looks through transpositions, and counts them. */
static const node *untransposed(const node *matrix, int *turns)
{
    const int rank = matrix->shape->rank;
    for (; matrix->op == OP_PERMUTE; matrix = matrix->in[0], ++*turns)
        for (int axis = 0; axis < rank; axis++)
            if (matrix->is.order[axis] != (axis < rank - 2 ? axis : 2 * rank - 3 - axis))
                return matrix;
    return matrix;
}

/* Looks through casts, and products with one number. */
static const node *unscaled(const node *matrix)
{
    for (int i = 0; matrix->op == OP_MUL && i < 2; i++)
        if (node_elements(view_base(matrix->in[i])) == 1)
            return unscaled(matrix->in[1 - i]);
    return matrix->op == OP_CAST ? unscaled(matrix->in[0]) : matrix;
}

/* A matrix times its transpose, or the square of a multiple of such a product. */
static bool is_symmetric(const node *product)
{
    if (!is_lone_matmul(product))
        return false;
    int turns = 0;
    const node *a = untransposed(product->in[0], &turns), *b = untransposed(product->in[1], &turns);
    return a == b && (turns % 2 || is_symmetric(unscaled(a)));
}

/* Whether pointwise work makes the value from a softmax's exponentials, within so many ops. */
static bool comes_from_softmax(const node *value, int *ops_left)
{
    const op_class class = node_class(value);
    if (--*ops_left < 0 || (class != CLASS_POINTWISE && class != CLASS_VIEW && class != CLASS_MOVE))
        return false;
    if (value->op == OP_EXP && value->in[0]->op == OP_SUB)
        return node_elements(value->in[0]->in[1]) < node_elements(value);
    for (int i = 0; i < value->in_count; i++)
        if (2 * node_elements(value->in[i]) > node_elements(value) &&
            comes_from_softmax(value->in[i], ops_left))
            return true;
    return false;
}

/* The matrix units add 8-bit products with about 14 bits, and cut off the rest. A gradient's long
 * sum would lose its small terms. In a softmax's gradient those all have one sign, and are a
 * thousandth of the largest, so there even a short sum comes out biased. */
static int terms_between_promotions(const node *product)
{
    enum { DEEPEST_PLAIN = 4096, USUAL = 2048, OF_SOFTMAX = 512, MOST_OPS = 64 };
    const node *gradient = product->in[product->in[1]->dtype == REEL_E5M2];
    const int64_t depth = size_most(product->in[0]->shape->sizes[1]);
    if (gradient->dtype != REEL_E5M2 || depth <= OF_SOFTMAX)
        return 0;
    if (comes_from_softmax(gradient, &(int){MOST_OPS}))
        return OF_SOFTMAX;
    return depth > DEEPEST_PLAIN ? USUAL : 0;
}

matmul_problem matmul_describe(const site *at)
{
    matmul_problem made =
        matmul_describe_views(at, &at->inputs[0], &at->inputs[1], &at->results[0]);
    if (at->op->op == OP_SCALED_MATMUL) {
        made.promoted_terms = terms_between_promotions(at->op);
        made.scales = at->inputs + at->op->in_count - 2;
        return made.b.transposed ? with_operands_swapped(&made) : made;
    }
    const int columns = at->op->shape->rank - 1;
    made.symmetric = is_symmetric(at->op);
    made.later_count = at->op->in_count / 2 - 1;
    matmul_term *later = NEW_ARRAY(at->memory, matmul_term, made.later_count);
    const view *operands = at->inputs + 2;
    for (int i = 0; i < made.later_count; i++, operands += 2)
        later[i] = (matmul_term){describe_matrix(&operands[0], columns),
                                 describe_matrix(&operands[1], columns - 1),
                                 size_most(operands[0].shape.sizes[columns])};
    made.later = later;
    for (int i = 0; i <= made.later_count; i++)
        if (epilogue_operand_sums(at->epilogue, i) && !(i ? later[i - 1].a : made.a).transposed)
            made.summed_terms |= 1U << i;
    return made;
}

bool matmul_is_mappable(const view *operand)
{
    return describe_matrix(operand, operand->shape.rank - 1).mappable;
}

double matmul_depth(const matmul_problem *problem)
{
    int64_t depth = size_most(problem->k);
    for (int i = 0; i < problem->later_count; i++)
        depth += problem->later[i].k;
    return (double)depth / (problem->groups.along_k ? (double)size_most(problem->batches) : 1);
}

size matmul_row_tiles(const matmul_problem *problem, int64_t tile_m)
{
    if (!matmul_has_ragged_rows(problem))
        return size_ceil_div(problem->m, size_of(tile_m));
    return size_add(size_floor_div(problem->m, size_of(tile_m)), matmul_group_count(problem));
}

double matmul_flops(const matmul_problem *problem)
{
    size results = size_mul(problem->batches, size_mul(problem->m, problem->n));
    return 2 * (double)size_most(results) * matmul_depth(problem);
}
