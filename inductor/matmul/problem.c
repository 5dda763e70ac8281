/* Works out what the templates may assume of a matmul's operands, for all values of the dims. */
#include "inductor/matmul/problem.h"

#include "inductor/emit/epilogue.h"

/* TMA takes one batch axis, whose stride is not 0. */
static bool stack_batches(matmul_matrix *matrix, size rows, size columns)
{
    view batches = *matrix->whole;
    batches.shape.rank -= 2;
    bool shared = true;
    for (int axis = 0; axis < batches.shape.rank; axis++)
        shared &= size_is(batches.strides[axis], 0) || size_is(batches.shape.sizes[axis], 1);
    const shape flat = {1, {shape_elements(&batches.shape)}};
    if (!shared && !view_reshape(&batches, &flat))
        return false;
    matrix->stacked = *matrix->whole;
    matrix->stacked.shape = (shape){3, {shared ? size_of(1) : flat.sizes[0], rows, columns}};
    matrix->stacked.strides[0] = shared ? size_mul(rows, matrix->stride) : batches.strides[0];
    matrix->stacked.strides[1] = matrix->stride;
    matrix->stacked.strides[2] = size_of(1);
    return true;
}

/* `usual` is the axis along which it is contiguous unless it counts as transposed. */
static matmul_matrix describe_matrix(const view *whole, int usual)
{
    int other = 2 * whole->shape.rank - 3 - usual;
    const size *sizes = whole->shape.sizes;
    bool as_usual = size_is(whole->strides[usual], 1) ||
                    (size_most(sizes[usual]) <= 1 && !size_is(whole->strides[other], 1));
    as_usual |= !size_is(whole->strides[other], 1) && size_most(sizes[other]) > 1;
    int inner = as_usual ? usual : other, outer = as_usual ? other : usual;
    matmul_matrix made = {.whole = whole,
                          .transposed = !as_usual,
                          .stride = whole->strides[outer],
                          .aligned = view_is_aligned(whole, inner, ROW_ALIGNMENT)};
    if (size_is(sizes[outer], 1)) /* then the stride is free, but TMA still checks it */
        made.stride =
            size_mul(size_ceil_div(sizes[inner], size_of(ROW_ALIGNMENT)), size_of(ROW_ALIGNMENT));
    made.mappable = made.aligned && size_at_most(sizes[inner], made.stride) &&
                    stack_batches(&made, sizes[outer], sizes[inner]);
    return made;
}

static void survey_epilogue(const site *at, matmul_problem *problem)
{
    const loop *body = build_epilogue(at->epilogue->plan, at->epilogue->group, &(product_form){0});
    problem->epilogue_ops = at->epilogue->group->ops;
    problem->epilogue_writes = body->stores.count;
    FOR_EACH (value, body->values)
        problem->epilogue_reads +=
            (*value)->kind == VALUE_LOAD && (*value)->by_row && (*value)->by_column;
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
        .rounds = dtype_is_half(at->op->dtype) && at->op->in_count == 2,
        .fused = epilogue_is_fused(at->epilogue),
    };
    if (made.fused)
        survey_epilogue(at, &made);
    return made;
}

matmul_problem matmul_describe(const site *at)
{
    return matmul_describe_views(at, &at->inputs[0], &at->inputs[1], &at->results[0]);
}

const char *matmul_method_name(arena *memory, const matmul_method *by)
{
    static const char *const kinds[] = {"cuBLASLt", "wgmma", "mma", "plain"};
    if (by->kind == METHOD_VENDOR)
        return arena_printf(memory, "%s %d", kinds[by->kind], by->algorithm);
    return arena_printf(memory, "%s %dx%dx%d%s%s", kinds[by->kind], by->tile_m, by->tile_n,
                        by->tile_k, by->cluster > 1 ? " in pairs" : "",
                        by->splits > 1 ? arena_printf(memory, " split %d", by->splits) : "");
}

bool matmul_units_take(const target *on, reel_dtype dtype)
{
    return dtype == REEL_F16 || (dtype == REEL_BF16 && on->sm >= 80);
}

size_t matmul_shared_bytes(const matmul_problem *problem, const matmul_method *by)
{
    enum { BARRIER_BYTES = 512 };
    size_t m = (size_t)by->tile_m, n = (size_t)by->tile_n, stages = (size_t)by->stages;
    size_t staged_rows = by->helpers ? m : 64 * (size_t)by->consumers;
    if (by->kind == METHOD_HOPPER)
        return stages * (m + n) * 128 +
               (problem->rounds && by->splits == 1 ? 2 * staged_rows * n : 0) + BARRIER_BYTES;
    if (by->kind == METHOD_PLAIN)
        return (m + n + 2) * (size_t)by->tile_k * sizeof(double);
    size_t operands = stages * (m + n) * (size_t)by->tile_k * 2;
    size_t sums = (size_t)by->warps_k * m * (n + 8) * sizeof(float);
    return operands > sums ? operands : sums;
}

size matmul_tiles(const matmul_problem *problem, const matmul_method *by)
{
    int64_t cluster = by->cluster ? by->cluster : 1;
    size each = size_mul(size_ceil_div(problem->m, size_of(by->tile_m * cluster)),
                         size_ceil_div(problem->n, size_of(by->tile_n)));
    return size_mul(size_mul(each, problem->batches),
                    size_of(cluster * by->splits * problem->count));
}
