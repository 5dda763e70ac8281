/* Reading a node's arguments, and giving its results. */
#include "import/operator.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LARGEST_FIXED = 1 << 30 };

void call_refuse(const aten_call *op, const char *format, ...)
{
    char reason[512];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    const char *module = op->node->module;
    error_escape(op->recorder->memory->error, REEL_UNSUPPORTED, "%s%s%s", module,
                 module[0] ? ": " : "", reason);
}

const fx_value *argument_at(aten_call *op, int position)
{
    if (position >= op->node->arguments.count)
        call_refuse(op, "an argument is missing");
    op->read[position] = true;
    return &op->arguments[position];
}

const fx_value *argument_named(aten_call *op, const char *name)
{
    for (int i = 0; i < op->node->arguments.count; i++)
        if (strcmp(op->node->arguments.items[i].name, name) == 0)
            return argument_at(op, i)->kind == FX_NONE ? NULL : &op->arguments[i];
    return NULL;
}

void ignore_argument(aten_call *op, const char *name)
{
    (void)argument_named(op, name);
}

static reel_tensor *as_operand(const aten_call *op, const fx_value *value)
{
    const aten_operator *row = op->node->row;
    if (fx_makes_view(op->node))
        return value->tensor;
    reel_tensor *x = value->tensor;
    reel_dtype dtype = reel_dtype_of(x);
    if (!dtype_is_real(dtype))
        return x;
    x = op->recorder->no_grad ? reel_detach(x) : value_for_reading(value);
    reel_dtype wanted = result_type(op, 0) ? result_dtype(op) : dtype;
    bool converts = row->product ? wanted != dtype : dtype_bytes(wanted) > dtype_bytes(dtype);
    return dtype_is_real(wanted) && converts ? reel_cast(x, wanted) : x;
}

reel_tensor *value_tensor(const aten_call *op, const fx_value *value)
{
    switch (value ? value->kind : FX_NONE) {
    case FX_TENSOR:
        return as_operand(op, value);
    case FX_INT:
        return reel_int(op->tape, value->integer);
    case FX_REAL:
        return reel_scalar(op->tape, value->real);
    case FX_BOOL:
        return reel_full(op->tape, REEL_BOOL, REEL_SCALAR, (double)value->integer);
    default:
        call_refuse(op, "a tensor is missing");
    }
}

/* Nothing beyond the limit of sizes needs to be exact, and so sums of these cannot overflow. */
int64_t value_int(const aten_call *op, const fx_value *value)
{
    if (value->kind == FX_TENSOR)
        call_refuse(op, "a size or a setting depends on a tensor's values");
    if (value->kind != FX_INT && value->kind != FX_BOOL)
        call_refuse(op, "an argument is not an integer");
    const int64_t beyond = REEL_MAX_ELEMENTS + 1;
    if (value->integer > beyond)
        return beyond;
    return value->integer < -beyond ? -beyond : value->integer;
}

reel_tensor *tensor_at(aten_call *op, int position)
{
    return value_tensor(op, argument_at(op, position));
}

reel_tensor *self_arg(aten_call *op)
{
    return tensor_at(op, 0);
}

reel_tensor *self_with_axis(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return rank_of(x) ? x : reel_unsqueeze(x, 0);
}

reel_tensor *tensor_arg(aten_call *op, const char *name)
{
    return value_tensor(op, argument_named(op, name));
}

reel_tensor *optional_arg(aten_call *op, const char *name)
{
    return argument_named(op, name) ? tensor_arg(op, name) : NULL;
}

tensors tensors_at(aten_call *op, int position)
{
    const fx_value *list = argument_at(op, position);
    if (list->kind != FX_LIST || list->count == 0)
        call_refuse(op, "a list of tensors is missing");
    tensors found = {0};
    for (int i = 0; i < list->count; i++) {
        reel_tensor *x = list->items[i].kind == FX_NONE ? NULL : value_tensor(op, &list->items[i]);
        LIST_PUSH(op->recorder->memory, found, x);
    }
    return found;
}

int64_t int_arg(aten_call *op, const char *name, int64_t usual)
{
    const fx_value *value = argument_named(op, name);
    return value ? value_int(op, value) : usual;
}

static int64_t checked_fixed(const aten_call *op, const char *name, int64_t value)
{
    if (value <= -LARGEST_FIXED || value >= LARGEST_FIXED)
        call_refuse(op, "`%s` is dynamic, or too large", name);
    return value;
}

int64_t fixed_arg(aten_call *op, const char *name, int64_t usual)
{
    return checked_fixed(op, name, int_arg(op, name, usual));
}

double real_arg(aten_call *op, const char *name, double usual)
{
    const fx_value *value = argument_named(op, name);
    if (!value || value->kind == FX_REAL)
        return value ? value->real : usual;
    if (size_is_token(op->tape, value_int(op, value)))
        call_refuse(op, "`%s` depends on a dim", name);
    return (double)value->integer;
}

bool bool_arg(aten_call *op, const char *name, bool usual)
{
    return int_arg(op, name, usual) != 0;
}

bool string_is(aten_call *op, const char *name, const char *text)
{
    const fx_value *value = argument_named(op, name);
    return value && value->kind == FX_STRING && strcmp(value->string, text) == 0;
}

int_list ints_arg(aten_call *op, const char *name)
{
    const fx_value *value = argument_named(op, name);
    int_list list = {0};
    if (value && value->kind != FX_LIST)
        LIST_PUSH(op->recorder->memory, list, value_int(op, value));
    for (int i = 0; value && i < value->count; i++)
        LIST_PUSH(op->recorder->memory, list, value_int(op, &value->items[i]));
    return list;
}

reel_shape shape_arg(aten_call *op, const char *name)
{
    int_list list = ints_arg(op, name);
    if (list.count > REEL_MAX_RANK)
        call_refuse(op, "`%s` has more than %d entries", name, REEL_MAX_RANK);
    reel_shape shape = {.rank = list.count};
    for (int axis = 0; axis < list.count; axis++)
        shape.sizes[axis] = list.items[axis];
    return shape;
}

int checked_axis(const aten_call *op, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank || rank > REEL_MAX_RANK)
        call_refuse(op, "axis %lld is out of range for %d axes", (long long)axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int axis_arg(aten_call *op, const char *name, int usual, int rank)
{
    return checked_axis(op, int_arg(op, name, usual), rank);
}

reel_axes axes_arg(aten_call *op, const char *name, int rank)
{
    reel_shape given = shape_arg(op, name);
    reel_axes axes = {.count = given.rank ? given.rank : rank};
    for (int i = 0; i < axes.count; i++)
        axes.axes[i] = given.rank ? checked_axis(op, given.sizes[i], rank) : i;
    return axes;
}

void spatial_arg(aten_call *op, const char *name, int count, int64_t usual, int64_t *values)
{
    int_list list = ints_arg(op, name);
    if (count < 1 || count > 3 || (list.count > 1 && list.count != count))
        call_refuse(op, "`%s` has %d entries for %d axes", name, list.count, count);
    for (int i = 0; i < count; i++)
        values[i] = checked_fixed(op, name, list.count ? list.items[i % list.count] : usual);
}

reel_tensor *give_value(aten_call *op, fx_value result)
{
    LIST_PUSH(op->recorder->memory, op->results, result);
    return result.tensor;
}

reel_tensor *give(aten_call *op, reel_tensor *result)
{
    return give_value(op, (fx_value){.kind = result ? FX_TENSOR : FX_NONE, .tensor = result});
}

bool result_is_used(const aten_call *op, int number)
{
    const fx_values *results = &op->node->results;
    return number < results->count && results->items[number].slot &&
           results->items[number].slot->uses > 0;
}

const fx_type *result_type(const aten_call *op, int number)
{
    const fx_values *results = &op->node->results;
    const fx_slot *slot = number < results->count ? results->items[number].slot : NULL;
    return slot ? slot->type : NULL;
}

const fx_slot *result_slot(const aten_call *op)
{
    if (!result_type(op, 0))
        call_refuse(op, "its result is not a tensor");
    return op->node->results.items[0].slot;
}

reel_dtype result_dtype(const aten_call *op)
{
    return result_slot(op)->type->dtype;
}

const fx_type *self_type(const aten_call *op)
{
    const fx_node *node = op->node;
    const fx_slot *slot = node->arguments.count ? node->arguments.items[0].value.slot : NULL;
    if (!slot || !slot->type)
        call_refuse(op, "its first argument is not a tensor");
    return slot->type;
}
