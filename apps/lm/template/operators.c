/* A template's binary operators. */
#include "apps/lm/template/builtins.h"

#include <string.h>

static value *concatenate(template_run *run, const value *left, const value *right)
{
    template_spend(run, left->length + right->length);
    value *joined = value_new(run, left->kind);
    joined->length = left->length + right->length;
    char *bytes = POOL_NEW(run->memory, char, joined->length + 1);
    memcpy(bytes, left->string, left->length);
    memcpy(bytes + left->length, right->string, right->length);
    joined->string = bytes;
    FOR_EACH (item, left->items)
        value_append(run, joined, *item);
    FOR_EACH (item, right->items)
        value_append(run, joined, *item);
    return joined;
}

static int64_t integer_of(template_run *run, value *operand)
{
    return operand->kind == VALUE_BOOLEAN ? operand->integer
                                          : value_expect(run, operand, VALUE_INTEGER)->integer;
}

static int64_t calculate(template_run *run, char sign, int64_t a, int64_t b)
{
    int64_t result = 0;
    if ((sign == '+' && !__builtin_add_overflow(a, b, &result)) ||
        (sign == '-' && !__builtin_sub_overflow(a, b, &result)) ||
        (sign == '*' && !__builtin_mul_overflow(a, b, &result)))
        return result;
    if ((sign != '/' && sign != '%') || b == 0 || a == INT64_MIN)
        template_fail(run, "%lld %c %lld is out of range", (long long)a, sign, (long long)b);
    bool rounds_down = a % b != 0 && (a < 0) != (b < 0); /* as Python does */
    return sign == '/' ? a / b - rounds_down : a % b + rounds_down * b;
}

value *builtin_operator(template_run *run, const char *sign, value *left, value *right)
{
    if (sign[0] == '=' || sign[0] == '!')
        return value_boolean(run, value_equals(run, left, right) == (sign[0] == '='));
    if (strcmp(sign, "in") == 0)
        return value_boolean(run, value_contains(run, right, left));
    if (sign[0] == '~')
        return concatenate(run, value_printed(run, left), value_printed(run, right));
    if (sign[0] == '+' && (left->is_markup || right->is_markup))
        template_fail(run, "adding to a safe string, which escapes HTML, is not supported");
    if (sign[0] == '+' && (left->kind == VALUE_STRING || left->kind == VALUE_LIST))
        return concatenate(run, left, value_expect(run, right, left->kind));
    int64_t a = integer_of(run, left);
    int64_t b = integer_of(run, right);
    if (sign[0] == '<' || sign[0] == '>')
        return value_boolean(run, a == b ? sign[1] == '=' : (a < b) == (sign[0] == '<'));
    return value_integer(run, calculate(run, sign[0], a, b));
}
