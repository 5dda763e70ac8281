/* One optimizer step: gradients, accumulation, the mean over ranks, clipping, and the rules.
 *
 * It is recorded once for all micro-steps, as choices on flags that the compiler knows. So the
 * first micro-step only writes its gradients, and only the last one reduces and updates. */
#include "optim/optimizer.h"

#include <math.h>

static const char usual_name[] = "optimizer";

typedef struct {
    reel_tape *tape;
    reel_minimize_options options;
    LIST(trainee) trainees;
    const char *prefix; /* of the state that they have together */
    micro_step_flags flags;
    variable *position;       /* in the accumulation, if there is one */
    reel_tensor *micro_steps; /* done so far, this one included */
    reel_tensor *unscale;     /* undoes the loss scale */
} step;

static bool group_takes(const parameter_group *group, const reel_tensor *param)
{
    return glob_matches(&group->params, reel_name_of(param)) &&
           reel_shape_of(param).rank >= group->least_rank;
}

static bool any_matches(reel_tape *tape, const bool *used, const parameter_group *group)
{
    for (int i = 0; i < reel_param_count(tape); i++)
        if ((!used || used[i]) && group_takes(group, reel_param_at(tape, i)))
            return true;
    return false;
}

static bool choose_trainees(step *work, reel_tensor *y, const reel_optimizer *optimizer)
{
    reel_tape *tape = work->tape;
    const bool *used = tape_params_used_by(y);
    parameter_group frozen = {.pattern = work->options.frozen};
    if (!used || !glob_parse(tape_memory(tape), frozen.pattern, &frozen.params))
        return tape_ready(tape);
    const parameter_group *end = optimizer->groups + optimizer->group_count;
    for (const parameter_group *group = optimizer->groups; group < end; group++)
        tape_require(tape, !group->pattern || any_matches(tape, used, group), group->kind,
                     "\"%s\" matches no %s that the loss uses", group->pattern,
                     group->least_rank ? "matrix" : "parameter");
    tape_require(tape, !frozen.pattern || any_matches(tape, NULL, &frozen), "minimize",
                 "frozen: \"%s\" matches no parameter", frozen.pattern);

    for (int i = 0; i < reel_param_count(tape); i++) {
        reel_tensor *param = reel_param_at(tape, i);
        const parameter_group *group = optimizer->groups;
        while (group < end && !group_takes(group, param))
            group++;
        bool quantised = param && tensor_variable(param)->codes;
        if (used[i] && group < end && !quantised &&
            !(frozen.pattern && group_takes(&frozen, param)))
            LIST_PUSH(tape_memory(tape), work->trainees, (trainee){.param = param, .group = group});
    }
    return tape_require(tape, work->trainees.count > 0, "minimize",
                        "the loss depends on no parameter that the optimizer takes");
}

/* The updates of all the optimizers of the current scope's name. */
static reel_tensor *count_by_name(reel_tape *tape)
{
    return optimizer_scalar(tape, "", "count", REEL_I64, 0);
}

static void begin_cycle(step *work)
{
    reel_tape *tape = work->tape;
    work->micro_steps = reel_int(tape, 1);
    if (work->options.accumulate <= 1) {
        work->flags.first = work->flags.last = reel_full(tape, REEL_BOOL, REEL_SCALAR, 1);
        return;
    }
    reel_tensor *position = optimizer_scalar(tape, work->prefix, "micro_step", REEL_I64, 0);
    work->position = tensor_variable(position);
    work->flags = tape_add_cycle(position, work->options.accumulate);
    work->micro_steps = reel_add(position, work->micro_steps);
}

/* What is kept has no loss scale in it, so that a step of another precision can go on from it. */
static reel_tensor *accumulate(const step *work, const trainee *one, reel_tensor *grad)
{
    if (work->options.accumulate <= 1)
        return grad;
    grad = tape_if_f16(reel_mul(grad, reel_cast_like(work->unscale, grad)), grad);
    reel_scope_begin(work->tape, "%s", reel_name_of(one->param));
    variable wanted = {.name = "grad_sum",
                       .kind = VARIABLE_STATE,
                       .dtype = reel_dtype_of(grad),
                       .shape = reel_shape_of(grad)};
    reel_tensor *kept =
        tape_variable_tensor(work->tape, tape_declare_own(work->tape, wanted, NULL));
    if (work->position && !work->position->witness)
        work->position->witness = tensor_variable(kept);
    tape_mark_gradient_sum(kept);
    reel_tensor *sum = reel_where(work->flags.first, grad, reel_add(kept, grad));
    reel_copy_(kept, reel_where(work->flags.last, kept, sum));
    reel_scope_end(work->tape);
    return sum;
}

/* Fills in each trainee's sum, and returns the norm of them all. */
static reel_tensor *sum_gradients(step *work, reel_tensor *y, reel_tensor *upstream)
{
    reel_tensor **squares = NEW_ARRAY(tape_memory(work->tape), reel_tensor *, work->trainees.count);
    for (int i = 0; squares && i < work->trainees.count; i++) {
        trainee *one = &work->trainees.items[i];
        one->sum = accumulate(work, one, tensor_widen(tape_local_grad(y, upstream, one->param)));
        one->sum = tape_sum_over_ranks(one->sum);
        squares[i] = reel_sum_all(reel_mul(one->sum, one->sum));
    }
    return reel_sqrt(reel_sum_all(reel_stack(squares, work->trainees.count, 0)));
}

static void apply_rule(reel_tape *tape, const trainee *one, reel_tensor *factor)
{
    variable *own_count = one->own_count;
    trainee_update call = {.update.param = one->param, .one = one};
    call.update.grad = reel_mul(one->sum, reel_cast_like(factor, one->sum));
    if (own_count)
        call.update.count = tensor_element(one->counts, own_count->first);
    int known = tape_variable_count(tape);
    one->group->rule(&call.update, one->group->user);
    /* A checkpoint that has the rule's state for this parameter had been training it. */
    for (int i = known; own_count && !own_count->witness && i < tape_variable_count(tape); i++) {
        variable *state = tape_variable_at(tape, i);
        if (state->kind == VARIABLE_STATE)
            own_count->witness = state->codes ? state->codes : state;
    }
}

static void apply_rules(step *work, reel_tensor *factor, reel_tensor *gate)
{
    reel_tape *tape = work->tape;
    reel_tensor *count = count_by_name(tape);
    micro_step_flags when = {work->flags.first, reel_clone(gate)};
    const micro_step_flags *kept = arena_copy(tape_memory(tape), &when, sizeof when);
    tape_begin_update(gate);
    advance_counts(tape, work->trainees.items, work->trainees.count, tensor_variable(count));
    tape_store_state(tape, work->options.moments);
    FOR_EACH (one, work->trainees) {
        if (reel_scope_begin(tape, "%s", reel_name_of(one->param)) != REEL_OK)
            break;
        apply_rule(tape, one, factor);
        tensor_note_update(one->param, kept);
        reel_scope_end(tape);
    }
    tape_store_state(tape, REEL_AS_DECLARED);
    reel_add_(count, reel_int(tape, 1));
    tape_end_update(tape);
}

static reel_tensor *record_step(step *work, reel_tensor *y, reel_tensor *upstream,
                                reel_optimizer *optimizer)
{
    reel_tape *tape = work->tape;
    if (work->options.update_early)
        tape_update_early(tape);
    begin_cycle(work);
    loss_scaler scaler = loss_scaler_declare(tape, work->prefix);
    work->unscale = reel_reciprocal(scaler.scale);
    reel_tensor *scaled = reel_cast_like(reel_mul(upstream, scaler.scale), upstream);
    reel_tensor *sum_norm = sum_gradients(work, y, tape_if_f16(scaled, upstream));

    /* One factor undoes any loss scale that is left, takes the mean and clips. */
    reel_tensor *batches = reel_cast_like(
        reel_mul(work->micro_steps, reel_int(tape, tape_rank_count(tape))), sum_norm);
    reel_tensor *factor =
        reel_reciprocal(work->options.accumulate > 1 ? batches : reel_mul(batches, scaler.scale));
    reel_tensor *norm = reel_mul(sum_norm, factor);
    double most = option_or(work->options.clip_norm, 0);
    if (most > 0) {
        reel_tensor *room = reel_div(reel_scalar(tape, most), reel_add_scalar(norm, 1e-6));
        factor = reel_mul(factor, reel_clamp(room, -INFINITY, 1));
    }
    optimizer->grad_norm = reel_where(work->flags.last, norm, reel_scalar(tape, 0));
    reel_tensor *updates = loss_scaler_update(&scaler, sum_norm, work->flags.last);
    apply_rules(work, factor, updates);
    return updates;
}

static bool options_are_valid(const step *work, reel_optimizer *optimizer)
{
    reel_tape *tape = work->tape;
    const reel_minimize_options *options = &work->options;
    if (!tape_require(tape, optimizer && optimizer->tape == tape, "minimize",
                      "the optimizer is NULL or of another tape") ||
        !tape_require(tape, options->accumulate >= 0, "minimize",
                      "accumulate is %d, and must not be negative", options->accumulate) ||
        !tape_require(tape, options->clip_norm >= 0, "minimize",
                      "clip_norm is %g, and must not be negative", options->clip_norm) ||
        !tape_require(tape, (unsigned)options->moments <= REEL_IN_8_BITS, "minimize",
                      "moments must be REEL_AS_DECLARED, REEL_IN_BF16 or REEL_IN_8_BITS") ||
        !tape_require(tape,
                      !options->update_early ||
                          (options->accumulate <= 1 && option_or(options->clip_norm, 0) == 0),
                      "minimize",
                      "update_early cannot go with clip_norm or accumulate, which need all "
                      "gradients at once"))
        return false;
    const void *before = tape_claim_update(tape, options->name, optimizer);
    return tape_require(
        tape, !before || (before == optimizer && options->accumulate <= 1), "minimize",
        "this tape already has an update named \"%s\"; give each its own name", options->name);
}

/* The optimizer's, if y is NULL without an error having been set, as reel_cat of nothing is. */
static reel_tape *tape_for(const reel_tensor *y, const reel_optimizer *optimizer)
{
    return y || !optimizer ? reel_tape_of(y) : optimizer->tape;
}

reel_tensor *reel_minimize_with(reel_tensor *y, reel_tensor *upstream, reel_optimizer *optimizer,
                                const reel_minimize_options *options)
{
    step work = {.tape = tape_for(y, optimizer),
                 .options = OPTIONS(reel_minimize_options, options)};
    work.options.name = work.options.name ? work.options.name : usual_name;
    if (!tape_require(work.tape, y != NULL, "minimize", "y is NULL") ||
        !tape_require(work.tape, upstream != NULL, "minimize", "the upstream gradient is NULL") ||
        !options_are_valid(&work, optimizer) || !choose_trainees(&work, y, optimizer) ||
        reel_scope_begin(work.tape, "/%s", work.options.name) != REEL_OK)
        return NULL;
    work.prefix =
        choose_state_prefix(work.tape, work.options.name, work.trainees.items, work.trainees.count);
    reel_tensor *updates = work.prefix ? record_step(&work, y, upstream, optimizer) : NULL;
    return reel_scope_end(work.tape) == REEL_OK ? updates : NULL;
}

reel_tensor *reel_minimize(reel_tensor *loss, reel_optimizer *optimizer,
                           const reel_minimize_options *options)
{
    reel_tape *tape = tape_for(loss, optimizer);
    if (!tape_require(
            tape, tensor_has_one_element(loss), "minimize",
            "the loss is %s, and must have one element; reduce it, or use reel_minimize_with",
            reel_describe(loss)))
        return NULL;
    return reel_minimize_with(loss, reel_scalar(tape, 1), optimizer, options);
}

reel_tensor *reel_update_count(reel_tape *tape, const char *name)
{
    name = name ? name : usual_name;
    if (reel_scope_begin(tape, "/%s", name) != REEL_OK)
        return NULL;
    note_count_is_read(tape, name);
    reel_tensor *count = reel_clone(count_by_name(tape));
    reel_scope_end(tape);
    return count;
}
