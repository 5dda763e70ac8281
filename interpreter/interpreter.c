/* The interpreter's loop: it makes each value, frees it after its last use, and writes outputs. */
#include "interpreter/interpreter.h"

#include "interpreter/machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    tensor *results;
    int uses; /* that are still to come */
    bool done, has_nan;
} value;

struct interpreter {
    const graph *graph;
    interpreter_options options;
    const interpreter *outer; /* if the graph is a scan's body */
    error_slot *error;
    arena memory, scratch;
    value *values;
    int64_t *dims;
    int dim_count;
    phase first, last;
    phase next; /* where the run can continue */
};

static void convert(void *to, reel_dtype to_dtype, const void *from, reel_dtype from_dtype,
                    int64_t count)
{
    if (count && to_dtype == from_dtype)
        memcpy(to, from, (size_t)count * dtype_bytes(to_dtype));
    for (int64_t i = 0; i < count && to_dtype != from_dtype; i++)
        scalar_store(to, to_dtype, i, scalar_load(from, from_dtype, i));
}

double *load_wide(const operation *at, const tensor *from)
{
    double *copy = NEW_ARRAY(at->scratch, double, from->count);
    convert(copy, REEL_F64, from->elements, from->dtype, from->count);
    return copy;
}

void store_rounded(const tensor *to, const double *from)
{
    convert(to->elements, to->dtype, from, REEL_F64, to->count);
}

static void release(interpreter *machine, const node *op)
{
    value *held = &machine->values[op->id];
    for (int i = 0; held->results && i < node_result_count(op); i++) {
        free(held->results[i].elements);
        held->results[i].elements = NULL;
    }
}

static void release_all(interpreter *machine)
{
    for (int id = 0; machine->values && id < machine->graph->nodes.count; id++)
        release(machine, machine->graph->nodes.items[id]);
    arena_release(&machine->scratch);
    machine->next = PHASE_FORWARD;
}

static void allocate_values(void *data)
{
    interpreter *machine = data;
    const graph *model = machine->graph;
    machine->dims = NEW_ARRAY(&machine->memory, int64_t, machine->dim_count);
    machine->values = NEW_ARRAY(&machine->memory, value, model->nodes.count);
    FOR_EACH (item, model->nodes)
        machine->values[(*item)->id].results =
            NEW_ARRAY(&machine->memory, tensor, node_result_count(*item));
}

interpreter *interpreter_new(const graph *model, const interpreter_options *options)
{
    error_slot *error = model->memory->error;
    interpreter *machine = malloc(sizeof *machine);
    if (!machine) {
        error_out_of_memory(error);
        return NULL;
    }
    *machine = (interpreter){.graph = model,
                             .options = *options,
                             .error = error,
                             .memory.error = error,
                             .scratch.error = error,
                             .dim_count = size_dim_count(model->sizes)};
    if (error_guard(error, allocate_values, machine))
        return machine;
    interpreter_free(machine);
    return NULL;
}

interpreter *interpreter_of_body(const interpreter *outer, const graph *body,
                                 interpreter_options io)
{
    io.wide = outer->options.wide;
    io.stop_at_nan = outer->options.stop_at_nan;
    interpreter *machine = interpreter_new(body, &io);
    if (machine) {
        machine->outer = outer;
        machine->dim_count = outer->dim_count;
    }
    return machine;
}

/* The dtype in which a value enters or leaves the graph. */
static reel_dtype passed_dtype(const interpreter *machine, const node *op)
{
    return held_dtype(op->dtype, machine->outer && machine->options.wide);
}

void interpreter_free(interpreter *machine)
{
    if (!machine)
        return;
    release_all(machine);
    arena_release(&machine->memory);
    free(machine);
}

static const char *describe(interpreter *machine, const node *op)
{
    text out = {.memory = &machine->scratch};
    node_describe(op, &out);
    if (op->op == OP_INPUT || op->op == OP_VARIABLE)
        text_printf(&out, " \"%s\"", op->op == OP_INPUT ? op->is.name : op->is.variable->name);
    return text_string(&out);
}

static void allocate(interpreter *machine, const node *op, int number)
{
    tensor_type type = node_result_type(op, number);
    tensor *made = &machine->values[op->id].results[number];
    *made = (tensor){held_dtype(type.dtype, machine->options.wide), type.shape.rank, .count = 1};
    for (int axis = 0; axis < made->rank; axis++) {
        made->sizes[axis] = size_evaluate(type.shape.sizes[axis], machine->dims);
        if (made->sizes[axis] < 0)
            error_escape(machine->error, REEL_INVALID, "%s: a run-time size is negative",
                         describe(machine, op));
        made->count *= made->sizes[axis];
    }
    made->elements = calloc((size_t)made->count + 1, dtype_bytes(made->dtype));
    if (!made->elements)
        error_escape(machine->error, REEL_OUT_OF_MEMORY, "%s: out of host memory",
                     describe(machine, op));
}

static void run_source(interpreter *machine, const operation *at)
{
    const interpreter_options *options = &machine->options;
    if (!at->out->count)
        return;
    const void *from =
        at->op->op == OP_DATA ? at->op->is.data : options->source(options->user, at->op);
    if (!from)
        error_escape(machine->error, REEL_INVALID, "%s has no value", describe(machine, at->op));
    convert(at->out->elements, at->out->dtype, from, passed_dtype(machine, at->op), at->out->count);
}

/* The caller's code sees every tensor in its own dtype. */
static void run_foreign(interpreter *machine, const operation *at)
{
    const node *op = at->op;
    int results = node_result_count(op);
    void **operands = NEW_ARRAY(at->scratch, void *, op->in_count + results);
    for (int i = 0; i < op->in_count + results; i++) {
        bool input = i < op->in_count;
        const tensor *held = input ? at->in[i] : &at->out[i - op->in_count];
        reel_dtype own = input ? op->in[i]->dtype : node_result_type(op, i - op->in_count).dtype;
        operands[i] = arena_array(at->scratch, (size_t)held->count, dtype_bytes(own));
        convert(operands[i], own, held->elements, held->dtype, held->count);
    }
    const interpreter *outermost = machine;
    while (outermost->outer)
        outermost = outermost->outer;
    const interpreter_options *options = &outermost->options;
    if (!options->foreign || !options->foreign(options->user, op, operands))
        error_escape(machine->error, REEL_UNSUPPORTED, "%s: the interpreter cannot run it",
                     describe(machine, op));
    for (int i = 0; i < results; i++)
        convert(at->out[i].elements, at->out[i].dtype, operands[op->in_count + i],
                node_result_type(op, i).dtype, at->out[i].count);
}

static void run_copy(const operation *at, const tensor *from)
{
    convert(at->out->elements, at->out->dtype, from->elements, from->dtype, from->count);
}

static void run_opaque(interpreter *machine, const operation *at)
{
    switch (at->op->op) {
    case OP_MATMUL:
        run_matmul(at);
        break;
    case OP_GROUPED_MATMUL:
    case OP_GROUPED_OUTER:
        run_grouped(at);
        break;
    case OP_SCALED_MATMUL:
        run_scaled_matmul(at);
        break;
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        run_attention(at);
        break;
    case OP_CONVOLUTION:
    case OP_CONVOLUTION_TO_INPUT:
    case OP_CONVOLUTION_TO_WEIGHT:
        run_convolution(at);
        break;
    case OP_CTC_PATHS:
        run_ctc_paths(at);
        break;
    case OP_SCAN:
        run_scan(at, machine);
        break;
    case OP_TO_HOST:
    case OP_TO_DEVICE:
        run_copy(at, at->in[0]);
        break;
    case OP_KERNEL:
        run_foreign(machine, at);
        break;
    default:
        run_along_axis(at);
    }
}

static void dispatch(interpreter *machine, const operation *at)
{
    const node *op = at->op;
    op_class class = node_class(op);
    if (class == CLASS_TAPE || (op->op == OP_ARGUMENT && !machine->outer))
        error_escape(machine->error, REEL_INTERNAL, "%s was left in a graph that is to run",
                     describe(machine, op));
    if (class == CLASS_SOURCE)
        run_source(machine, at);
    else if (class == CLASS_GENERATOR || class == CLASS_POINTWISE)
        run_elementwise(at);
    else if (op->op == OP_PEAK)
        run_peak(at);
    else if (class == CLASS_REDUCTION)
        run_reduction(at);
    else if (op->op == OP_RESHAPE || op->op == OP_RESULT)
        run_copy(at, &at->in[0][op->op == OP_RESULT ? op->is.number : 0]);
    else if (class == CLASS_VIEW || op->op == OP_PAD)
        run_view(at);
    else if (class != CLASS_COLLECTIVE)
        run_opaque(machine, at);
    else if (!machine->options.foreign && at->out->count == at->in[0]->count)
        run_copy(at, at->in[0]);
    else
        run_foreign(machine, at);
}

static void watch_for_nan(interpreter *machine, const node *op)
{
    value *made = &machine->values[op->id];
    int64_t element = 0;
    for (int i = 0; i < node_result_count(op); i++) {
        const tensor *result = &made->results[i];
        for (int64_t at = 0; at < result->count && dtype_is_real(result->dtype) && !made->has_nan;
             at++) {
            made->has_nan = isnan(tensor_get(result, at).real) != 0;
            element = at;
        }
    }
    bool inherited = op->op == OP_CONSTANT || op->op == OP_ARGUMENT || op->op == OP_SCAN;
    for (int i = 0; i < op->in_count; i++)
        inherited |= machine->values[op->in[i]->id].has_nan;
    if (made->has_nan && !inherited)
        error_escape(machine->error, REEL_INVALID,
                     "%s: the first NaN appears here, in %s, at element %lld",
                     describe(machine, op), phase_name(op->phase), (long long)element);
}

static void drop_use(interpreter *machine, const node *op)
{
    if (--machine->values[op->id].uses == 0)
        release(machine, op);
}

static void run_node(interpreter *machine, const node *op)
{
    operation at = {.op = op,
                    .in = NEW_ARRAY(&machine->scratch, const tensor *, op->in_count),
                    .out = machine->values[op->id].results,
                    .dims = machine->dims,
                    .wide = machine->options.wide,
                    .scratch = &machine->scratch};
    for (int i = 0; i < op->in_count; i++)
        at.in[i] = machine->values[op->in[i]->id].results;
    for (int i = 0; i < node_result_count(op); i++)
        allocate(machine, op, i);
    dispatch(machine, &at);
    if (machine->options.stop_at_nan)
        watch_for_nan(machine, op);
    arena_release(&machine->scratch);
    machine->values[op->id].done = true;
    for (int i = 0; i < op->in_count; i++)
        drop_use(machine, op->in[i]);
}

/* Only the nodes that an output needs get a use, and only those run. */
static void count_uses(interpreter *machine)
{
    const graph *model = machine->graph;
    for (int id = 0; id < model->nodes.count; id++)
        machine->values[id] = (value){.results = machine->values[id].results};
    FOR_EACH (output, model->outputs)
        machine->values[output->value->id].uses++;
    for (int id = model->nodes.count - 1; id >= 0; id--)
        for (int i = 0; machine->values[id].uses && i < model->nodes.items[id]->in_count; i++)
            machine->values[model->nodes.items[id]->in[i]->id].uses++;
}

static void write_outputs(interpreter *machine)
{
    const graph *model = machine->graph;
    void **places = NEW_ARRAY(&machine->scratch, void *, model->outputs.count);
    for (int i = 0; i < model->outputs.count; i++) {
        const node *op = model->outputs.items[i].value;
        if (op->phase < machine->first || op->phase > machine->last ||
            !machine->values[op->id].results->count)
            continue;
        places[i] = machine->options.destination(machine->options.user, &model->outputs.items[i]);
        if (!places[i])
            error_escape(machine->error, REEL_INTERNAL, "an output has no storage");
    }
    for (int i = 0; i < model->outputs.count; i++) {
        const node *op = model->outputs.items[i].value;
        const tensor *result = machine->values[op->id].results;
        if (places[i])
            convert(places[i], passed_dtype(machine, op), result->elements, result->dtype,
                    result->count);
    }
}

static void run_phases(void *data)
{
    interpreter *machine = data;
    FOR_EACH (item, machine->graph->nodes) {
        const node *op = *item;
        const value *state = &machine->values[op->id];
        /* A later phase must find a variable as it was before this one's writes. */
        if (state->uses && !state->done && (op->phase <= machine->last || op->op == OP_VARIABLE))
            run_node(machine, op);
    }
    write_outputs(machine);
}

bool interpreter_run(interpreter *machine, const int64_t *dims, phase first, phase last)
{
    size_t bytes = (size_t)machine->dim_count * sizeof *dims;
    if (first == PHASE_FORWARD) {
        release_all(machine);
        count_uses(machine);
        if (bytes)
            memcpy(machine->dims, dims, bytes);
    } else if (first != machine->next || (bytes && memcmp(machine->dims, dims, bytes) != 0)) {
        return error_set(machine->error, REEL_INVALID,
                         "%s must follow the phase before it, at the same sizes",
                         phase_name(first));
    }
    machine->first = first;
    machine->last = last;
    machine->next = (phase)(last + 1);
    bool ran = error_guard(machine->error, run_phases, machine);
    if (!ran || last == PHASE_UPDATE)
        release_all(machine);
    return ran;
}
