/* What a tape reads and gives by name: inputs, outputs and variables. */
#include "autograd/record.h"
#include "core/encoding.h"
#include "core/visit.h"

#include <math.h>
#include <string.h>

reel_init reel_init_constant(double value)
{
    return (reel_init){.kind = INIT_CONSTANT, .a = value};
}

reel_init reel_init_normal(double mean, double deviation)
{
    return (reel_init){.kind = INIT_NORMAL, .a = mean, .b = deviation};
}

reel_init reel_init_uniform(double low, double high)
{
    return (reel_init){.kind = INIT_UNIFORM, .a = low, .b = high};
}

reel_init reel_init_orthogonal(double gain)
{
    return (reel_init){.kind = INIT_ORTHOGONAL, .a = gain};
}

static bool claim_name(const call *op, map *taken, const char *name)
{
    return call_name(op, name) &&
           call_require(op, !map_find(taken, name, strlen(name)),
                        "the tape already has an %s named \"%s\"", op->name, name) &&
           (map_set(taken, name, strlen(name), taken), tape_ready(op->tape));
}

static reel_tensor *source_tensor(const call *op, node *source)
{
    reel_tensor *x = call_result(op, source);
    if (x)
        x->source = source;
    return x;
}

reel_tensor *reel_input(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape_given)
{
    call op = call_on(tape, "input");
    shape form;
    if (!call_dtype(&op, dtype) || !call_shape(&op, shape_given, &form) ||
        !claim_name(&op, &tape->input_names, name))
        return NULL;
    return source_tensor(&op, node_input(tape->graph, name, dtype, &form));
}

reel_status reel_output(reel_tensor *x, const char *name)
{
    call op = CALL("output", x);
    thread_lost_an_output |= !x;
    if (op.tape && claim_name(&op, &op.tape->output_names, name)) {
        arena *memory = &op.tape->memory;
        LIST_PUSH(memory, op.tape->graph->outputs,
                  (graph_output){.value = tensor_read(x), .name = arena_string(memory, name)});
    }
    return call_status(&op);
}

static reel_tensor *variable_tensor(const call *op, variable *stored)
{
    reel_tape *tape = op->tape;
    if (!tape_ready(tape) || !stored)
        return NULL;
    if (stored->pack)
        return reel_select(variable_tensor(op, stored->pack), 0, stored->first);
    reel_tensor *x = map_find(&tape->tensor_by_variable, (const void *)&stored, sizeof(variable *));
    if (!x) {
        node *source = node_variable(tape->graph, stored);
        if (source)
            source->dtype = declared_dtype(stored);
        x = source_tensor(op, source);
        if (!x)
            return NULL;
        map_set(&tape->tensor_by_variable, (const void *)&stored, sizeof(variable *), x);
        LIST_PUSH(&tape->memory, tape->variables, x);
    }
    /* One that came from a file becomes a parameter only when it is declared as one. */
    if (stored->kind == VARIABLE_PARAMETER && !stored->bookkeeping && !x->trained)
        x->trained = LIST_PUSH(&tape->memory, tape->parameters, x);
    return tape_ready(tape) ? x : NULL;
}

static const char *full_name(const call *op, const char *name)
{
    if (!call_name(op, name))
        return NULL;
    const char *full = name[0] == '/'
                           ? name + 1
                           : arena_printf(&op->tape->memory, "%s%s", op->tape->scope->prefix, name);
    return call_name(op, full) ? full : NULL;
}

static bool init_is_valid(reel_init init)
{
    switch (init.kind) {
    case INIT_DEFAULT:
    case INIT_CONSTANT:
        return true;
    case INIT_NORMAL:
        return isfinite(init.a) && isfinite(init.b) && init.b >= 0;
    case INIT_UNIFORM:
        return isfinite(init.a) && isfinite(init.b) && init.a <= init.b;
    case INIT_ORTHOGONAL:
        return isfinite(init.a);
    default:
        return false;
    }
}

static bool read_constant_shape(const call *op, variable *wanted)
{
    shape form;
    if (!call_shape(op, wanted->shape, &form))
        return false;
    double elements = 1;
    for (int axis = 0; axis < form.rank; axis++) {
        if (!call_require(op, size_is_constant(form.sizes[axis]),
                          "the shape of \"%s\" depends on a dim, which a variable's cannot",
                          wanted->name))
            return false;
        wanted->shape.sizes[axis] = form.sizes[axis].constant;
        elements *= fmax(1, (double)form.sizes[axis].constant);
    }
    return call_require(op, elements <= (double)REEL_MAX_ELEMENTS,
                        "\"%s\" has %.3g elements, and the limit is %.3g", wanted->name, elements,
                        (double)REEL_MAX_ELEMENTS);
}

static variable *declare_variable(const call *op, variable wanted)
{
    VISIT_OR_RETURN(op->tape ? op->tape->setup.error : NULL, (tape_ready(op->tape), NULL));
    wanted.name = full_name(op, wanted.name);
    if (!wanted.name || !call_dtype(op, wanted.dtype) || !read_constant_shape(op, &wanted) ||
        !call_require(op, init_is_valid(wanted.init),
                      "\"%s\" has no valid start; make one with a reel_init_* function, from "
                      "finite numbers in order",
                      wanted.name) ||
        !call_require(op,
                      wanted.init.kind != INIT_ORTHOGONAL ||
                          (wanted.shape.rank >= 2 && dtype_is_real(wanted.dtype)),
                      "\"%s\" needs real elements and two axes or more to be orthogonal",
                      wanted.name) ||
        !call_require(op, wanted.kind != VARIABLE_PARAMETER || dtype_is_real(wanted.dtype),
                      "\"%s\" is %s, which cannot be trained; use reel_state", wanted.name,
                      dtype_name(wanted.dtype)))
        return NULL;
    /* The state that an update rule declares is its optimizer's. */
    wanted.bookkeeping |= op->tape->update_gate && wanted.kind != VARIABLE_PARAMETER;
    variable_table *table = op->tape->setup.variables;
    reel_storage storage = wanted.kind == VARIABLE_PARAMETER ? storage_asked_for(table, wanted.name)
                           : wanted.kind == VARIABLE_STATE   ? op->tape->state_storage
                                                             : REEL_AS_DECLARED;
    return variable_declare_stored(table, &wanted, storage);
}

static reel_tensor *declare(call op, variable wanted)
{
    return variable_tensor(&op, declare_variable(&op, wanted));
}

reel_tensor *reel_param(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape,
                        reel_init init)
{
    return declare(call_on(tape, "param"), (variable){.name = name,
                                                      .kind = VARIABLE_PARAMETER,
                                                      .dtype = dtype,
                                                      .shape = shape,
                                                      .init = init});
}

reel_tensor *reel_state(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape,
                        reel_init init)
{
    return declare(
        call_on(tape, "state"),
        (variable){
            .name = name, .kind = VARIABLE_STATE, .dtype = dtype, .shape = shape, .init = init});
}

reel_tensor *reel_transient(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape,
                            reel_init init)
{
    return declare(call_on(tape, "transient"), (variable){.name = name,
                                                          .kind = VARIABLE_TRANSIENT,
                                                          .dtype = dtype,
                                                          .shape = shape,
                                                          .init = init});
}

reel_tensor *reel_variable(reel_tape *tape, const char *name)
{
    call op = call_on(tape, "variable");
    const char *full = full_name(&op, name);
    if (!full)
        return NULL;
    variable *found = variable_find(tape->setup.variables, full);
    if (!found || found->original || found->whole || found->kind == VARIABLE_PACK)
        return call_fail(&op, "no variable is named \"%s\"", full);
    return variable_tensor(&op, found);
}

variable *tape_declare_own(reel_tape *tape, variable wanted, variable *split_from)
{
    call op = call_on(tape, "state");
    wanted.bookkeeping = true;
    variable *kept = declare_variable(&op, wanted);
    if (kept && split_from && !kept->split_from) {
        if (!LIST_PUSH(&tape->setup.variables->memory, split_from->parts, kept))
            return NULL;
        kept->split_from = split_from;
    }
    return kept;
}

reel_tensor *tape_variable_tensor(reel_tape *tape, variable *stored)
{
    call op = call_on(tape, "state");
    return variable_tensor(&op, stored);
}

variable *tensor_variable(const reel_tensor *x)
{
    return x && x->source && x->source->op == OP_VARIABLE ? x->source->is.variable : NULL;
}

int tape_variable_count(const reel_tape *tape)
{
    return tape->variables.count;
}

variable *tape_variable_at(const reel_tape *tape, int index)
{
    return index < tape->variables.count ? tensor_variable(tape->variables.items[index]) : NULL;
}

int reel_param_count(const reel_tape *tape)
{
    return tape ? tape->parameters.count : 0;
}

reel_tensor *reel_param_at(reel_tape *tape, int index)
{
    int count = reel_param_count(tape);
    if (!tape_require(tape, index >= 0 && index < count, "param_at",
                      "index %d is out of range for %d parameters", index, count))
        return NULL;
    return tape->parameters.items[index];
}
