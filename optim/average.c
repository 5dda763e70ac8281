/* A moving average of a tape's parameters, under other names, as torch's AveragedModel keeps it. */
#include "core/dtype.h"
#include "optim/optimizer.h"

#include <string.h>

typedef struct {
    reel_tape *tape;
    const char *prefix;
    reel_tensor *flag;   /* "average_begun": 0 while no average of this prefix holds anything */
    reel_tensor *weight; /* of the newest values */
} averaging;

static bool is_an_average(const averaging *work, const reel_tensor *x)
{
    const char *name = reel_name_of(x);
    size_t length = strlen(work->prefix);
    return strncmp(name, work->prefix, length) == 0 && name[length] == '.';
}

/* An average moves once an update: with it, or, if it is recorded before the update, on the first
 * micro-step that sees the new weights. */
static micro_step_flags when_to_move(const reel_tensor *param)
{
    const micro_step_flags *update = tensor_update(param);
    if (update)
        return *update;
    reel_tensor *begins = tape_next_cycle_begins(reel_tape_of(param));
    return (micro_step_flags){begins, begins};
}

/* When an average is written, and whether it holds anything yet. */
typedef struct {
    micro_step_flags when;
    reel_tensor *begun;
} pace;

static void mark_begun(reel_tensor *flag, micro_step_flags when)
{
    tape_begin_update(when.last);
    reel_fill_(flag, 1);
    tape_end_update(reel_tape_of(flag));
}

static variable *declare_beside(const averaging *work, const reel_tensor *param, const char *suffix,
                                reel_shape sizes, variable *split_from)
{
    const char *name = arena_printf(tape_memory(work->tape), "%s.%s", reel_name_of(param), suffix);
    variable wanted = {.name = name, .kind = VARIABLE_STATE, .dtype = REEL_F32, .shape = sizes};
    return tape_declare_own(work->tape, wanted, split_from);
}

/* Each average has a flag of its own, since a parameter may join later or from another tape. A
 * file without these flags gives the prefix's flag to the averages that it holds. */
static reel_tensor *begin_average(const averaging *work, const reel_tensor *param,
                                  const reel_tensor *average, micro_step_flags when)
{
    variable *own = declare_beside(work, param, "begun", REEL_SCALAR, tensor_variable(work->flag));
    if (own)
        own->witness = tensor_variable(average);
    reel_tensor *flag = tape_variable_tensor(work->tape, own);
    reel_tensor *begun = reel_gt_scalar(reel_minimum(flag, work->flag), 0);
    mark_begun(flag, when);
    return begun;
}

/* Until an average has begun it is a copy, from the first micro-step on. */
static void write_average(pace its, reel_tensor *average, reel_tensor *moved, reel_tensor *start)
{
    reel_tensor *value = reel_where(its.begun, reel_where(its.when.last, moved, average), start);
    tape_begin_update(reel_logical_or(its.when.first, its.when.last));
    reel_copy_(average, value);
    tape_end_update(reel_tape_of(average));
    tensor_detach_in_place(average);
}

static void average_param(const averaging *work, reel_tensor *param, micro_step_flags when)
{
    reel_tape *tape = work->tape;
    reel_dtype dtype = reel_dtype_of(param);
    reel_shape sizes = reel_shape_of(param);
    reel_tensor *average =
        reel_param(tape, reel_name_of(param), dtype, sizes, reel_init_constant(0));
    pace its = {when, begin_average(work, param, average, when)};
    if (!dtype_is_narrow(dtype)) {
        write_average(its, average, reel_lerp(average, param, work->weight), param);
        return;
    }
    /* A move is mostly too small for 16 bits, so what rounding leaves over is kept in f32. */
    reel_tensor *remainder =
        tape_variable_tensor(tape, declare_beside(work, param, "remainder", sizes, NULL));
    reel_tensor *exact =
        reel_lerp(reel_add(tensor_widen(average), remainder), tensor_widen(param), work->weight);
    reel_tensor *rounded = reel_cast(exact, dtype);
    write_average(its, average, rounded, param);
    write_average(its, remainder, reel_sub(exact, tensor_widen(rounded)), reel_scalar(tape, 0));
}

/* Running statistics are averages already, so the averaged model gets them as they are. State that
 * the averaged model has written on this tape, such as a recurrent teacher's, stays its own. */
static void copy_buffer(const averaging *work, reel_tensor *buffer, pace its)
{
    const char *name = reel_name_of(buffer);
    const char *copy_name = arena_printf(tape_memory(work->tape), "%s.%s", work->prefix, name);
    if (!copy_name || tape_has_written(work->tape, copy_name))
        return;
    reel_tensor *copy = reel_state(work->tape, name, reel_dtype_of(buffer), reel_shape_of(buffer),
                                   tensor_variable(buffer)->init);
    write_average(its, copy, buffer, buffer);
}

reel_status reel_average_params(reel_tape *tape, const char *prefix, reel_tensor *decay)
{
    bool named = prefix && prefix[0];
    if (!tape_require(tape, named && decay && tensor_has_one_element(decay), "average_params",
                      "it needs a prefix, and a decay with one element") ||
        !named || reel_scope_begin(tape, "/%s", prefix) != REEL_OK)
        return tape_status(tape);
    tensor_list buffers = tape_model_buffers(tape);
    /* A parameter, so that it is saved wherever the averages are. */
    variable wanted = {.name = "average_begun", .kind = VARIABLE_PARAMETER, .dtype = REEL_F32};
    reel_tensor *flag = tape_variable_tensor(tape, tape_declare_own(tape, wanted, NULL));
    averaging work = {
        .tape = tape,
        .prefix = prefix,
        .flag = flag,
        .weight = reel_sub(reel_scalar(tape, 1), reel_reshape(tensor_widen(decay), REEL_SCALAR)),
    };

    reel_tensor *always = reel_full(tape, REEL_BOOL, REEL_SCALAR, 1);
    micro_step_flags all = {always, always};
    for (int i = 0, count = reel_param_count(tape); i < count; i++) {
        reel_tensor *param = reel_param_at(tape, i);
        if (is_an_average(&work, param))
            continue;
        micro_step_flags when = when_to_move(param);
        average_param(&work, param, when);
        all.first = reel_logical_and(all.first, when.first);
        all.last = reel_logical_and(all.last, when.last);
    }
    FOR_EACH (buffer, buffers)
        if (!is_an_average(&work, *buffer))
            copy_buffer(&work, *buffer, (pace){all, reel_gt_scalar(flag, 0)});
    mark_begun(flag, all);
    return reel_scope_end(tape);
}
