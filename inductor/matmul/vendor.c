/* Matmuls as calls to cuBLASLt. */
#include "device/device.h"
#include "inductor/emit/epilogue.h"
#include "inductor/matmul/method.h"

#include <math.h>

enum { ALGORITHMS_TRIED = 3 };

/* The layouts of device/vendor.h, as far as they can be shown for all values of the dims. */
static bool stored_along(const view *tensor, int inner, int outer)
{
    const size *sizes = tensor->shape.sizes;
    return (size_is(tensor->strides[inner], 1) || size_most(sizes[inner]) <= 1) &&
           (size_at_most(sizes[inner], tensor->strides[outer]) || size_most(sizes[outer]) <= 1);
}

bool matmul_vendor_takes(const view *layout)
{
    int rows = layout->shape.rank - 2, columns = rows + 1;
    for (int axis = 0; axis < rows; axis++) {
        if (size_least(layout->strides[axis]) < 0)
            return false;
    }
    return stored_along(layout, columns, rows) || stored_along(layout, rows, columns);
}

/* A call takes one axis of batches, along which all three matrices must advance evenly. */
static double calls_of(const matmul_offers *offers)
{
    const matmul_problem *problem = offers->problem;
    const view *matrices[] = {problem->a.whole, problem->b.whole, problem->result.whole};
    const shape *extents = &problem->result.whole->shape;
    size together = size_of(1);
    for (int axis = extents->rank - 3, inner = -1; axis >= 0; axis--) {
        if (size_is(extents->sizes[axis], 1))
            continue;
        inner = inner < 0 ? axis : inner;
        for (int i = 0; i < COUNT_OF(matrices); i++)
            if (!size_equal(matrices[i]->strides[axis],
                            size_mul(matrices[i]->strides[inner], together)))
                return (double)size_most(shape_product(extents, 0, axis + 1));
        together = size_mul(together, extents->sizes[axis]);
    }
    return 1;
}

/* The library spreads any shape evenly over the card, but is slow on unaligned ones, and leaves
 * the epilogue a pass of its own. */
static double expected_time(const matmul_offers *offers)
{
    const matmul_problem *problem = offers->problem;
    const card_costs *costs = &offers->costs;
    const double results = offers->batches * offers->m * offers->n;
    const double row_bytes = (problem->scales ? 1 : 2) * offers->k;
    double arithmetic = results * row_bytes / costs->processor_flop_rate / offers->on->processors;
    double traffic =
        offers->batches * (offers->m + offers->n) * row_bytes / costs->memory_byte_rate;
    double time =
        matmul_has_whole_rows(problem)
            ? costs->vendor.start_time +
                  fmax(arithmetic * (problem->rounds ? costs->vendor.narrow_slowdown : 1), traffic)
            : costs->vendor.unaligned_start_time +
                  fmax(arithmetic * costs->vendor.unaligned_flop_slowdown,
                       traffic * costs->vendor.unaligned_byte_slowdown);
    time += (calls_of(offers) - 1) * costs->vendor.start_time;
    return problem->count * time + (problem->fused ? matmul_separate_epilogue_time(offers) : 0);
}

static void offer(matmul_offers *offers)
{
    reel_dtype dtype = offers->problem->a.whole->dtype;
    if (!offers->on->has_blas || offers->problem->groups.ends ||
        matmul_has_patches(offers->problem) || matmul_has_device_dims(offers->problem) ||
        matmul_turns_bytes(offers->problem) || !dtype_is_real(dtype) ||
        (dtype == REEL_BF16 && !offers->on->has_bf16))
        return;
    for (int algorithm = 0; algorithm < ALGORITHMS_TRIED; algorithm++)
        matmul_offer(offers, (matmul_way){&matmul_vendor, .setting = algorithm,
                                          .microseconds = expected_time(offers)});
}

/* An addend is the result's own view. */
static void call_vendor(site *at, const matmul_problem *problem, const matmul_way *way)
{
    view operands[MAX_OPERANDS];
    const int count = at->op->in_count;
    for (int i = 0; i <= count; i++)
        operands[i] = i == count || (i == 2 && has_addend(at->op)) ? at->results[0] : at->inputs[i];
    launch *call = site_call(at, operands, count + 1, 1);
    call->flops = matmul_flops(problem);
    call->algorithm = way->setting;
    launch_epilogue(at);
}

const matmul_method matmul_vendor = {"cuBLASLt", offer, .launch = call_vendor, .scales = true,
                                     .is_reference = true};
