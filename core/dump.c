/* Graphs and nodes as text, for dumps and for errors. */
#include "core/build.h"

#include <inttypes.h>

void node_dump_type(const node *of, text *out)
{
    text_printf(out, "%s", dtype_name(of->dtype));
    shape_dump(&of->shape, out);
}

void node_describe(const node *op, text *out)
{
    enum { MOST_SHOWN = 8 };
    if (op->scope && *op->scope)
        text_printf(out, "%s: ", op->scope);
    text_printf(out, "%s(", op_table[op->op].name);
    for (int i = 0; i < op->in_count && i < MOST_SHOWN; i++) {
        text_printf(out, "%s", i ? ", " : "");
        node_dump_type(op->in[i], out);
    }
    text_printf(out, "%s)", op->in_count > MOST_SHOWN ? ", ..." : "");
}

bool op_fail(const node *op, const char *format, ...)
{
    arena *memory = op->graph->memory;
    text message = {.memory = memory};
    node_describe(op, &message);
    text_printf(&message, ": ");
    va_list values;
    va_start(values, format);
    text_vprintf(&message, format, values);
    va_end(values);
    error_set(memory->error, REEL_INVALID, "%s", text_string(&message));
    error_unwind(memory->error);
    return false;
}

static void dump_scalar(scalar value, reel_dtype dtype, text *out)
{
    if (dtype_is_real(dtype))
        text_printf(out, " %.9g", value.real);
    else
        text_printf(out, " %" PRId64, value.integer);
}

static void dump_size(const char *label, size value, text *out)
{
    text_printf(out, " %s", label);
    size_dump(value, out);
}

static void dump_window(const node *op, text *out)
{
    text_printf(out, " axis=%d", op->is.window.axis);
    dump_size("start=", op->is.window.start, out);
    if (op->is.window.stride != 1)
        text_printf(out, " stride=%" PRId64, op->is.window.stride);
    if (op->op == OP_PAD)
        dump_scalar(op->is.window.fill, op->dtype, out);
}

static void dump_attention(const attention_attributes *is, text *out)
{
    text_printf(out, " scale=%g%s%s%s", is->scale, is->causal ? " causal" : "",
                is->score ? " score" : "", is->visible ? " visible" : "");
    if (is->dropout > 0)
        text_printf(out, " dropout=%g", is->dropout);
}

static void dump_attributes(const node *op, text *out)
{
    switch (op->op) {
    case OP_INPUT:
        text_printf(out, " \"%s\"", op->is.name);
        break;
    case OP_VARIABLE:
        text_printf(out, " \"%s\"", op->is.variable->name);
        break;
    case OP_ARGUMENT:
    case OP_RESULT:
        text_printf(out, " #%d", op->is.number);
        break;
    case OP_BROADCAST:
        text_printf(out, " from %d", op->is.sender);
        break;
    case OP_CONSTANT:
        dump_scalar(op->is.constant.value, op->dtype, out);
        break;
    case OP_SIZE:
        dump_size("", op->is.size, out);
        break;
    case OP_RANDOM:
        text_printf(out, " stream=%" PRIu64, op->is.stream);
        break;
    case OP_CHECK:
        dump_size("limit=", op->is.check.limit, out);
        break;
    case OP_IOTA:
    case OP_CAT:
    case OP_GATHER:
    case OP_SCATTER:
    case OP_SCATTER_ADD:
    case OP_CUMSUM:
    case OP_ARGSORT:
        text_printf(out, " axis=%d", op->is.axis);
        break;
    case OP_PERMUTE:
        for (int axis = 0; axis < op->shape.rank; axis++)
            text_printf(out, "%s%d", axis ? "," : " order=", op->is.order[axis]);
        break;
    case OP_SLICE:
    case OP_PAD:
        dump_window(op, out);
        break;
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        dump_attention(op->is.attention, out);
        break;
    case OP_KERNEL:
        text_printf(out, " \"%s\"", op->is.kernel->name);
        break;
    case OP_MICRO_STEP:
        text_printf(out, " %s of %d", op->is.micro_step.last ? "last" : "first",
                    op->is.micro_step.cycle);
        break;
    default:
        break;
    }
}

const char *phase_name(phase which)
{
    static const char *const names[] = {"forward", "backward", "update"};
    return names[which];
}

void graph_dump(const graph *of, text *out)
{
    phase shown = PHASE_FORWARD;
    FOR_EACH (item, of->nodes) {
        const node *op = *item;
        if (op->phase != shown)
            text_printf(out, "%s:\n", phase_name(op->phase));
        shown = op->phase;
        text_printf(out, "%%%d = ", op->id);
        node_dump_type(op, out);
        text_printf(out, " %s", op_table[op->op].name);
        for (int i = 0; i < op->in_count; i++)
            text_printf(out, " %%%d", op->in[i]->id);
        dump_attributes(op, out);
        text_printf(out, "%s%s%s\n", op->recomputed ? " recomputed" : "", *op->scope ? "  ; " : "",
                    op->scope);
    }
    FOR_EACH (output, of->outputs)
        text_printf(out, "%s \"%s\" = %%%d\n", output->variable ? "write" : "output",
                    output->variable ? output->variable->name : output->name, output->value->id);
}
