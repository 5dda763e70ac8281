/* The riders of attention's gradients: which gradients can carry one, and its part of a kernel. */
#include "inductor/attention/riders.h"

#include "inductor/emit/epilogue.h"

/* One warp must make whole rows of the gradient, and only once. Where the queries' gradient is
 * summed, it needs a pass anyway, beside which the keys' costs no more than a rider would. Short
 * heads are left out, since there the choice of a kernel depends on the survey of the mask. */
int attention_rider_reach(site *at, int result)
{
    const node *op = at->op;
    if (op->op != OP_ATTENTION_BACKWARD || result > V || op->is.attention->asks_cudnn ||
        !at->options->target.has_wgmma || !dtype_is_half(op->dtype) ||
        size_most(op->in[Q]->shape->sizes[LENGTH]) <= 2 * (int64_t)CELL ||
        node_elements(op->in[result]) >= INT32_MAX)
        return 0;
    const size head = op->in[result]->shape->sizes[FEATURE];
    if (!size_is(head, SHORT_REACH) && !size_is(head, LONG_REACH))
        return 0;
    const attention_problem problem = attention_problem_at(at);
    attention_pass pass = attention_backward_pass(&problem);
    if (pass == PASS_SUMMED_GRADIENTS || (pass == PASS_ALL_GRADIENTS && result != Q))
        return 0;
    if (result != Q)
        pass = PASS_KEY_GRADIENT;
    const attention_tiling tiling = attention_tile(&problem, pass);
    return tiling.hopper && tiling.slices == 1 && tiling.parts == 1 ? (int)head.constant : 0;
}

bool attention_riders_sum_columns(const site *at)
{
    FOR_EACH (each, at->epilogue->group->riders)
        if (each->group->space.sums_columns)
            return true;
    return false;
}

unsigned attention_write_riders(const attention_problem *problem, unsigned used, writer *code)
{
    static const char *const names[] = {"dq", "dk", "dv"};
    site *at = code->at;
    for (int i = 0; i < epilogue_riders(at->epilogue); i++) {
        const rider *own = &at->epilogue->group->riders.items[i];
        const int gradient = DQ + own->carrier->is.number;
        if (!(used >> gradient & 1))
            continue;
        text_line(&code->head, "#include \"attention_riders.cuh\"");
        emit_rider(at, i, &code->head);
        text_line(&code->fields, "$_rider%d rider%d;", i, i);
        pass_rider(at, &code->passed, rider_loop(at, i));
        text_line(&code->functions, "attention::riding<$_rider%d, %d> %s_rider = {in.rider%d};", i,
                  (int)problem->tensors[gradient].shape.sizes[FEATURE].constant / own->reach,
                  names[gradient - DQ], i);
        if (own->group->space.sums_columns)
            text_line(&code->body, "in.rider%d.clear_totals();", i);
        if (!at->options->inspected && !is_needed_outside(at->epilogue->plan, own->carrier))
            used &= ~(1U << gradient);
    }
    return used;
}
