/* Prints an attention's callback as the body of a function in a template's slot. */
#include "inductor/launch/slot.h"

#include "core/evaluate.h"
#include "inductor/emit/scalar.h"

static const char *code_for_check(arena *memory, const node *check, const char *index,
                                  const char *fault)
{
    const char *limit = code_for_size(memory, check->is.check.limit);
    return fault ? arena_printf(memory, "checked_index(%s, %s, %s)", index, limit, fault)
                 : arena_printf(memory, "(u64)%s < (u64)%s ? %s : 0", index, limit, index);
}

static const char *code_for_node(arena *memory, const node *op, const char *const *names,
                                 const char *fault)
{
    const char *operands[3] = {NULL};
    for (int i = 0; i < op->in_count && i < COUNT_OF(operands); i++)
        operands[i] = names[op->in[i]->id];
    switch (op->op) {
    case OP_SIZE:
        return code_for_size(memory, op->is.size);
    case OP_GATHER:
        return code_for_widening(memory, arena_printf(memory, "%s[%s]", operands[0], operands[1]),
                                 op->dtype);
    case OP_CHECK:
        return code_for_check(memory, op, operands[0], fault);
    case OP_CAST:
        return code_for_cast(memory, operands[0], op->in[0]->dtype, op->dtype);
    case OP_BITCAST:
        return code_for_bitcast(memory, operands[0], op->in[0]->dtype, op->dtype);
    default:
        if (node_class(op) != CLASS_POINTWISE)
            error_escape(memory->error, REEL_INTERNAL, "%s cannot go into a template's slot",
                         op_table[op->op].name);
        const char *code = code_for_op(memory, op->op, op->in[op->in_count - 1]->dtype, operands);
        return dtype_is_narrow(op->dtype) ? code_for_cast(memory, code, REEL_F32, op->dtype) : code;
    }
}

const char *slot_define(const node *op, const char *const *names, const char *fault, text *out)
{
    arena *memory = out->memory;
    if (op->op == OP_CONSTANT)
        return code_for_constant(memory, op->dtype, constant_operand(op));
    if (node_class(op) == CLASS_VIEW)
        return names[op->in[0]->id];
    const char *name = arena_printf(memory, "t%d", op->id);
    text_line(out, "const %s %s = %s;", computed_type(op->dtype), name,
              code_for_node(memory, op, names, fault));
    return name;
}

const char **slot_emit(const graph *body, const char *const scalars[ARGUMENT_FIRST_CAPTURE],
                       const char *const *captures, const char *fault, text *out)
{
    arena *memory = out->memory;
    const char **names = NEW_ARRAY(memory, const char *, body->nodes.count);
    FOR_EACH (at, body->nodes) {
        const node *each = *at;
        if (each->op == OP_ARGUMENT) {
            int capture = each->is.number - ARGUMENT_FIRST_CAPTURE;
            const char *name = capture < 0 ? scalars[each->is.number] : captures[capture];
            names[each->id] = arena_printf(memory, "(%s)", name);
        } else {
            names[each->id] = slot_define(each, names, fault, out);
        }
    }
    const char **results = NEW_ARRAY(memory, const char *, body->outputs.count);
    for (int i = 0; i < body->outputs.count; i++)
        results[i] = names[body->outputs.items[i].value->id];
    return results;
}

void slot_close(text *out, const char *result)
{
    text_line(out, "return %s;", result);
    text_line(out, "}");
}
