/* What the two emitters share: the text of a loop's values, indices and parameters. */
#include "inductor/emit/printer.h"

#include "core/evaluate.h"
#include "inductor/loops/index.h"

static void mark_store(const loop_store *store, bool *needed)
{
    needed[store->value->id] = true;
    for (int i = 0; i < store->at->count; i++)
        needed[store->at->terms[i].atom->id] = true;
}

static bool is_own_check(const loop_value *value)
{
    return value->kind == VALUE_CHECK && !value->turned;
}

static bool *find_live_values(const loop *body)
{
    bool *live = NEW_ARRAY(body->memory, bool, body->values.count);
    FOR_EACH (store, body->stores)
        mark_store(store, live);
    FOR_EACH (value, body->values) {
        live[(*value)->id] |= is_own_check(*value) || (*value)->kind == VALUE_REDUCE;
        if ((*value)->kind == VALUE_REDUCE)
            live[(*value)->in[0]->id] = true;
    }
    loop_mark_operands(body, live, NULL);
    return live;
}

bool *values_for_pass(const printer *to, int pass, const bool *given)
{
    const loop *body = to->body;
    bool *needed = NEW_ARRAY(to->memory, bool, body->values.count);
    FOR_EACH (store, body->stores)
        if (store->kind != STORE_ROW && loop_store_pass(body, store) == pass)
            mark_store(store, needed);
    FOR_EACH (value, body->values) {
        if ((*value)->kind == VALUE_REDUCE && (*value)->pass == pass + 1)
            needed[(*value)->in[0]->id] = true;
        needed[(*value)->id] |= is_own_check(*value) && (*value)->pass == pass;
    }
    loop_mark_operands(body, needed, given);
    return needed;
}

const char *print_parameter_type(arena *memory, const loop_parameter *parameter)
{
    if (parameter->kind != PARAMETER_MEMORY)
        return parameter->kind == PARAMETER_NUMBER ? "u64" : "i64 *";
    return arena_printf(memory, "%s%s *", parameter->written ? "" : "const ",
                        stored_type(parameter->dtype));
}

/* The number of the parameter that holds a constant's or an index's literal, if one does. */
static const int *passed_as(const loop *body, const void *holder)
{
    return map_find(&body->passed, (const void *)&holder, sizeof holder);
}

static const char *print_constant(const loop *body, const loop_value *value)
{
    const int *parameter = passed_as(body, value);
    if (!parameter)
        return code_for_constant(body->memory, value->dtype, value->constant);
    return arena_printf(body->memory,
                        dtype_is_real(value->dtype) ? "((%s)real_of_word(p%d))" : "((%s)p%d)",
                        computed_type(value->dtype), *parameter);
}

printer start_printer(const loop *body, const char *block_type)
{
    printer to = {.memory = body->memory,
                  .body = body,
                  .names = NEW_ARRAY(body->memory, const char *, body->values.count),
                  .live = find_live_values(body),
                  .out = {.memory = body->memory}};
    text_printf(&to.out, "(");
    for (int i = 0; i < body->parameters.count; i++) {
        const loop_parameter *each = &body->parameters.items[i];
        /* Never on what is only read: such loads may be moved above wait_for_producers(). */
        bool exclusive = each->written && !loop_is_aliased(body, i);
        text_printf(&to.out, "\n    %s%s p%d,", print_parameter_type(to.memory, each),
                    exclusive ? "__restrict__" : "", i);
    }
    text_printf(&to.out, "\n    const i64 *dims, %s block, char *scratch)\n", block_type);
    text_line(&to.out, "{");
    FOR_EACH (value, body->values)
        if ((*value)->kind == VALUE_CONSTANT)
            to.names[(*value)->id] = print_constant(body, *value);
    return to;
}

const char *print_size(const printer *to, size value)
{
    const char *code = code_for_size(to->memory, value);
    return size_is_constant(value) ? code : FORMAT(to, "(ix)%s", code);
}

const char *print_index(const printer *to, const loop_index *at)
{
    text sum = {.memory = to->memory};
    for (int i = 0; i < at->count; i++) {
        text_printf(&sum, "%s%s", i ? " + " : "", to->names[at->terms[i].atom->id]);
        if (!size_is(at->terms[i].factor, 1))
            text_printf(&sum, " * %s", print_size(to, at->terms[i].factor));
    }
    const int *parameter = passed_as(to->body, at);
    if (parameter)
        text_printf(&sum, "%s(ix)p%d", at->count ? " + " : "", *parameter);
    else if (!at->count || !size_is(at->constant, 0))
        text_printf(&sum, "%s%s", at->count ? " + " : "", print_size(to, at->constant));
    return text_string(&sum);
}

const char *print_type(const loop_value *value)
{
    return value->kind <= VALUE_OFFSET ? "ix"
           : value->kind == VALUE_SEED ? "u64"
                                       : computed_type(value->dtype);
}

const char *print_condition(const printer *to, const char *guard, const loop_value *mask)
{
    if (!mask)
        return guard;
    return guard ? FORMAT(to, "%s && %s", guard, to->names[mask->id]) : to->names[mask->id];
}

/* A size that is 0 leaves nothing to compute, but the division may still be reached. */
static const char *print_divisor(const printer *to, size divisor)
{
    return print_size(to, size_max(divisor, size_of(1)));
}

static const char *print_digit(const printer *to, const loop_value *digit)
{
    const char *code = print_index(to, digit->at);
    if (size_is(digit->divisor, 1) && !digit->wraps)
        return code;
    code = FORMAT(to, "(ux)(%s)", code);
    if (!size_is(digit->divisor, 1))
        code = FORMAT(to, "%s / (ux)%s", code, print_divisor(to, digit->divisor));
    if (digit->wraps)
        code = FORMAT(to, "%s %% (ux)%s", code, print_divisor(to, digit->extent));
    return FORMAT(to, "(ix)(%s)", code);
}

static const char *guarded(const printer *to, const char *code, const char *guard,
                           const loop_value *mask)
{
    const char *condition = print_condition(to, guard, mask);
    return condition ? FORMAT(to, "%s ? %s : 0", condition, code) : code;
}

static const char *print_load(const printer *to, const loop_value *load)
{
    const char *element = FORMAT(to, "p%d[%s]", load->parameter, print_index(to, load->at));
    return code_for_widening(to->memory, element,
                             to->body->parameters.items[load->parameter].dtype);
}

/* An i64 that is known to fit the type of indices, which is often narrower. */
static bool is_index(const loop_value *value)
{
    return value && (value->kind == VALUE_POSITION || value->kind == VALUE_CHECK);
}

static bool fits_32_bits(const loop_value *index)
{
    return index->kind == VALUE_CHECK ? size_most(index->extent) <= INT32_MAX
                                      : index_is_within(index->at, size_of(INT32_MAX));
}

const char *print_value(const printer *to, const loop_value *value, const char *guard)
{
    const char *in[3] = {NULL};
    const loop_value *last = value;
    for (int i = 0; i < COUNT_OF(in) && value->in[i]; i++) {
        in[i] = to->names[value->in[i]->id];
        last = value->in[i];
    }
    switch (value->kind) {
    case VALUE_DIGIT:
        return print_digit(to, value);
    case VALUE_OFFSET:
        return FORMAT(to, "(ix)%s", in[0]);
    case VALUE_POSITION:
        return print_index(to, value->at);
    case VALUE_WITHIN:
        return FORMAT(to, "(ux)(%s) < (ux)%s", print_index(to, value->at),
                      print_size(to, value->extent));
    case VALUE_LOAD:
        return guarded(to, print_load(to, value), guard, value->in[0]);
    case VALUE_CAST:
    case VALUE_ROUND:
        return code_for_cast(to->memory, in[0], last->dtype, value->fits);
    case VALUE_BITCAST:
        return code_for_bitcast(to->memory, in[0], value->from, value->fits);
    case VALUE_ROUGH:
        return FORMAT(to, "rough_%s(%s)", op_table[value->op].name, in[0]);
    case VALUE_FAST:
        return FORMAT(to, "fast_%s(%s)", op_table[value->op].name, in[0]);
    case VALUE_INVERSE:
        return FORMAT(to, "fast_inverse(%s)", in[0]);
    case VALUE_SEED:
        return FORMAT(to, "random_seed(%s, p%d)", in[0], value->parameter);
    case VALUE_RANDOM:
        return FORMAT(to,
                      value->dtype == REEL_I32 ? "(i32)(random_bits(%s, (ux)(%s)) >> 8)"
                                               : "random_uniform(%s, (ux)(%s))",
                      in[0], print_index(to, value->at));
    case VALUE_CHECK:
        return guarded(to,
                       FORMAT(to, "checked_index(%s, %s, %s%d)", in[0],
                              print_size(to, value->extent), to->notes_faults ? "fault" : "p",
                              value->parameter),
                       guard, value->in[1]);
    default:
        if (op_compares(value->op) && is_index(value->in[0]) && is_index(value->in[1])) {
            const bool narrow = fits_32_bits(value->in[0]) && fits_32_bits(value->in[1]);
            for (int i = 0; i < 2; i++)
                in[i] = FORMAT(to, "(%s)%s", narrow ? "i32" : "ix", in[i]);
        }
        return code_for_op(to->memory, value->op, last->dtype, in);
    }
}

const char *print_store(const printer *to, const loop_store *store)
{
    return FORMAT(
        to, "p%d[%s] = %s;", store->parameter, print_index(to, store->at),
        code_for_narrowing(to->memory, to->names[store->value->id], store->member->dtype));
}

const char *print_combined(const printer *to, op_kind op, reel_dtype dtype, const char *a,
                           const char *b)
{
    return code_for_op(to->memory, op, dtype, (const char *[]){a, b});
}

const char *print_identity(const printer *to, op_kind op, reel_dtype dtype)
{
    return code_for_constant(to->memory, dtype, op_identity(op, dtype));
}
