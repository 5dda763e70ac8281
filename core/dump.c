/* Graphs and nodes as text, for dumps and for errors. */
#include "core/attributes.h"
#include "core/build.h"

void node_dump_type(const node *op, text *out)
{
    text_printf(out, "%s", dtype_name(op->dtype));
    shape_dump(op->shape, out);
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

const char *phase_name(phase which)
{
    static const char *const names[] = {"forward", "backward", "update"};
    return names[which];
}

/* A scan's body follows its line, indented. */
static void dump_indented(const graph *whole, int indent, text *out)
{
    phase shown = PHASE_FORWARD;
    FOR_EACH (item, whole->nodes) {
        const node *op = *item;
        if (op->phase != shown)
            text_printf(out, "%s:\n", phase_name(op->phase));
        shown = op->phase;
        text_printf(out, "%*s%%%d = ", indent, "", op->id);
        node_dump_type(op, out);
        text_printf(out, " %s", op_table[op->op].name);
        for (int i = 0; i < op->in_count; i++)
            text_printf(out, " %%%d", op->in[i]->id);
        attributes_dump(op, out);
        text_printf(out, "%s%s%s\n", op->recomputed ? " recomputed" : "", *op->scope ? "  ; " : "",
                    op->scope);
        if (op->op == OP_SCAN)
            dump_indented(op->is.scan->body, indent + 4, out);
    }
    FOR_EACH (output, whole->outputs)
        text_printf(out, "%*s%s \"%s\" = %%%d\n", indent, "", output->variable ? "write" : "output",
                    output->variable ? output->variable->name : output->name, output->value->id);
}

void graph_dump(const graph *whole, text *out)
{
    dump_indented(whole, 0, out);
}
