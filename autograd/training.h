/* What optim/ needs of a tape beyond the public ops. NULL passes through, as it does there. */
#pragma once

#include "core/variable.h"

typedef LIST(reel_tensor *) tensor_list;

arena *tape_memory(reel_tape *tape);
variable_table *tape_variables(reel_tape *tape);
void tape_warn(reel_tape *tape, const char *format, ...) PRINTF_LIKE(2, 3);
/* Among the data-parallel ranks. */
int tape_rank(const reel_tape *tape);
int tape_rank_count(const reel_tape *tape);

/* Whether recording can go on. If not, the tape is marked so that it never compiles. */
bool tape_ready(reel_tape *tape);
reel_status tape_status(reel_tape *tape);
/* Unless the condition holds, fails with "scope: op: reason". False if the tape is not ready. */
bool tape_require(reel_tape *tape, bool condition, const char *op, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* A copy of the caller's options, or all defaults for NULL. */
#define OPTIONS(type, given) ((given) ? *(given) : (type){0})

/* An option's value: `usual` for zero, and zero for REEL_ZERO. */
static inline double option_or(double given, double usual)
{
    if (given == REEL_ZERO)
        return 0;
    return given == 0 ? usual : given;
}

bool tensor_has_one_element(const reel_tensor *x);
reel_tensor *tensor_widen(reel_tensor *x); /* to f32, unless it is f64 */

/* Declares bookkeeping, in the current scope: reel_param_at does not list it, and it is no buffer
 * of the model. `split_from` may be NULL. */
variable *tape_declare_own(reel_tape *tape, variable wanted, variable *split_from);
reel_tensor *tape_variable_tensor(reel_tape *tape, variable *stored);
variable *tensor_variable(const reel_tensor *x); /* NULL if it is none */
/* The tape's variables are numbered in the order of their first use; NULL past the last. */
int tape_variable_count(const reel_tape *tape);
variable *tape_variable_at(const reel_tape *tape, int index);
/* The state that belongs to the model, such as running statistics. */
tensor_list tape_model_buffers(reel_tape *tape);
bool tape_has_written(const reel_tape *tape, const char *variable_name);

/* One flag for each of reel_param_at's parameters: whether a gradient of y can reach it. */
const bool *tape_params_used_by(reel_tensor *y);
/* As reel_grad_with, but this rank's own. */
reel_tensor *tape_local_grad(reel_tensor *y, reel_tensor *upstream, reel_tensor *x);
/* The sum of a parameter's gradient over all ranks, which dist/ will bucket with the others. */
reel_tensor *tape_sum_over_ranks(reel_tensor *grad);

/* Bool scalars that are known when the step is compiled, and so cost nothing. */
typedef struct {
    reel_tensor *first, *last;
} micro_step_flags;
micro_step_flags tape_add_cycle(reel_tensor *position, int length);
/* Whether a run is the first of the next cycle that the tape adds; always true if it adds none. */
reel_tensor *tape_next_cycle_begins(reel_tape *tape);

/* When the latest reel_minimize updates this parameter: `last` holds in the runs that do. */
void tensor_note_update(reel_tensor *param, const micro_step_flags *when);
const micro_step_flags *tensor_update(const reel_tensor *param); /* NULL if none has so far */

/* Marks a state as gradients that add up over the newest cycle. */
void tape_mark_gradient_sum(reel_tensor *state);
/* One of two tensors of one dtype and shape, by the precision that the step is compiled with. */
reel_tensor *tape_if_f16(reel_tensor *in_f16, reel_tensor *otherwise);

/* Gives the state under `name` to `owner`, and returns who had it before, if anyone. */
void *tape_claim_update(reel_tape *tape, const char *name, void *owner);

/* Until tape_end_update, a write to a variable takes effect only in runs where `gate` holds, and
 * later gradients do not look into it: they treat the new value as the variable itself. */
void tape_begin_update(reel_tensor *gate);
void tape_end_update(reel_tape *tape);
void tape_store_state(reel_tape *tape, reel_storage storage); /* that is declared from here on */
void tape_update_early(reel_tape *tape);

/* One element of a vector, as a scalar of its own. A view would take ten times the memory. */
reel_tensor *tensor_element(reel_tensor *vector, int64_t index);

void tensor_detach_in_place(reel_tensor *x); /* no gradient flows from its later readers */
