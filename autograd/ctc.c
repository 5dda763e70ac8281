/* Connectionist temporal classification (Graves and others, 2006), with all chances as logarithms.
 *
 * The states of a sequence are its labels, with a blank before, between and after them. Past its
 * last frame, and for one frame that is added to all, a sequence waits in its last state at no
 * cost. So all sequences end together, and the backward recursion is the forward one on flipped
 * operands. */
#include "autograd/record.h"

#include <math.h>

enum { FRAME_AXIS, SEQUENCE_AXIS, STATE_AXIS };

typedef struct {
    reel_tensor *emissions; /* [frame, sequence, state] */
    reel_tensor *skips;     /* [sequence, state]: of reaching it from two states before */
    reel_tensor *states;    /* [1, state]: their numbers */
    reel_tensor *last;      /* [sequence, 1]: its last state */
} trellis;

static bool fits(const call *op, int64_t blank)
{
    reel_tensor *const *given = op->operands;
    const reel_tensor *log_probs = given[0];
    if (!call_real(op, log_probs) ||
        !call_require(op, tensor_rank(log_probs) == 3, "it needs [time, batch, classes]"))
        return false;
    for (int i = 1; i < op->count; i++)
        if (!call_integer(op, given[i]) ||
            !call_require(op,
                          tensor_rank(given[i]) == (i == 1 ? 2 : 1) &&
                              reel_size(given[i], 0) == reel_size(log_probs, SEQUENCE_AXIS),
                          "the targets must be [batch, longest], and the lengths [batch]"))
            return false;
    return call_in_range(op, "blank", blank, 0, size_most(tensor_shape(log_probs)->sizes[2]) - 1);
}

/* As a column, which the device checks to be from 0 to `most`. */
static reel_tensor *checked_lengths(const call *op, reel_tensor *lengths, size most)
{
    node *wide = node_convert(tensor_read(lengths), REEL_I64);
    return reel_unsqueeze(call_result(op, node_check(wide, size_add(most, size_of(1)), op->name)),
                          1);
}

/* 0 where the condition holds, and -infinity elsewhere. */
static reel_tensor *certain_where(reel_tensor *condition, reel_tensor *like)
{
    reel_tensor *never = reel_full(reel_tape_of(like), reel_dtype_of(like), REEL_SCALAR, -INFINITY);
    return reel_masked_fill(never, condition, 0);
}

/* [sequence, state]: the class of each. A target is blank past its length, whatever it holds. */
static reel_tensor *classes_of_states(const call *op, reel_tensor *targets, reel_tensor *lengths,
                                      int64_t blank)
{
    reel_tensor *unused = reel_ge(tensor_positions(targets, 1), lengths);
    node *labels =
        tensor_read(reel_masked_fill(reel_cast(targets, REEL_I64), unused, (double)blank));
    const size longest = tensor_shape(targets)->sizes[1];
    const size states = size_add(size_add(longest, longest), size_of(1));
    node *classes = node_pad(labels, 1, size_of(1), states, 2, (scalar){.integer = blank});
    return call_result(op, node_check(classes, tensor_shape(op->operands[0])->sizes[2], op->name));
}

/* x with its elements moved two states along, to the right or the left. */
static reel_tensor *two_along(const call *op, reel_tensor *x, bool right, double fill)
{
    node *padded = tensor_read(reel_pad(x, 1, right ? 2 : 0, right ? 0 : 2, fill));
    return x ? call_result(
                   op, node_slice(padded, 1, size_of(right ? 0 : 2), tensor_shape(x)->sizes[1], 1))
             : NULL;
}

static trellis trellis_of(const call *op, int64_t blank)
{
    reel_tensor *log_probs = op->operands[0], *targets = op->operands[1];
    reel_tensor *frames = checked_lengths(op, op->operands[2], tensor_shape(log_probs)->sizes[0]);
    reel_tensor *labels = checked_lengths(op, op->operands[3], tensor_shape(targets)->sizes[1]);
    reel_tensor *classes = classes_of_states(op, targets, labels, blank);
    trellis made = {.states = tensor_positions(classes, 1), .last = reel_add(labels, labels)};

    reel_shape all = reel_shape_of(log_probs);
    all.sizes[STATE_AXIS] = reel_size(classes, 1);
    node *index = tensor_read(reel_expand(classes, all));
    reel_tensor *emissions =
        tensor_widen(call_result(op, node_gather(tensor_read(log_probs), STATE_AXIS, index)));
    emissions = reel_masked_fill(emissions, reel_gt(made.states, made.last), -INFINITY);
    emissions = reel_pad(emissions, FRAME_AXIS, 0, 1, 0);
    made.emissions = reel_where(reel_lt(tensor_positions(emissions, FRAME_AXIS), frames), emissions,
                                certain_where(reel_eq(made.states, made.last), emissions));
    made.skips = certain_where(reel_ne(classes, two_along(op, classes, true, 0)), emissions);
    return made;
}

static reel_tensor *paths(const call *op, reel_tensor *emissions, reel_tensor *may_start,
                          reel_tensor *skips)
{
    node *starts =
        tensor_read(reel_expand(certain_where(may_start, emissions), reel_shape_of(skips)));
    node *chances = tensor_read(emissions);
    return call_result(op, node_ctc_paths(chances, starts, tensor_read(skips)));
}

/* For each frame and state, the chance of the paths that lead on from it to the end. */
static reel_tensor *paths_to_end(const call *op, const trellis *all)
{
    reel_tensor *emissions = reel_flip(reel_flip(all->emissions, FRAME_AXIS), STATE_AXIS);
    reel_tensor *may_start = reel_flip(reel_eq(all->states, all->last), 1);
    reel_tensor *skips = reel_flip(two_along(op, all->skips, false, -INFINITY), 1);
    return reel_flip(reel_flip(paths(op, emissions, may_start, skips), FRAME_AXIS), STATE_AXIS);
}

/* [sequence, 1]. The derivative by an emission is minus the share of the paths that use it. */
static reel_tensor *sequence_losses(const call *op, const trellis *all, bool zero_infinity)
{
    reel_tensor *may_start = reel_lt(all->states, reel_int(op->tape, 2));
    reel_tensor *from_start = paths(op, all->emissions, may_start, all->skips);
    reel_tensor *exact =
        reel_neg(reel_gather(reel_select(from_start, FRAME_AXIS, -1), 1, all->last));
    reel_tensor *dropped = reel_eq_scalar(exact, INFINITY);
    reel_tensor *losses = zero_infinity ? reel_masked_fill(exact, dropped, 0) : exact;

    reel_tensor *upstream = tensor_upstream(losses);
    reel_tensor *through = reel_add(reel_add(from_start, all->emissions), paths_to_end(op, all));
    reel_tensor *gradient = reel_mul(reel_exp(reel_add(through, exact)), reel_neg(upstream));
    return tensor_derive(losses, upstream, all->emissions,
                         zero_infinity ? reel_masked_fill(gradient, dropped, 0) : gradient);
}

reel_tensor *reel_ctc_loss(reel_tensor *log_probs, reel_tensor *targets, reel_tensor *input_lengths,
                           reel_tensor *target_lengths, const reel_ctc_options *options)
{
    call op = CALL("ctc_loss", log_probs, targets, input_lengths, target_lengths);
    const reel_ctc_options chosen = OPTIONS(reel_ctc_options, options);
    if (!op.tape || !fits(&op, chosen.blank))
        return NULL;
    const trellis all = trellis_of(&op, chosen.blank);
    reel_tensor *losses = reel_squeeze(sequence_losses(&op, &all, chosen.zero_infinity), 1);
    if (chosen.per_sequence)
        return tensor_own(losses);
    return reel_mean_all(reel_div(losses, reel_maximum(target_lengths, reel_int(op.tape, 1))));
}
