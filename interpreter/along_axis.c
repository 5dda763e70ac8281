/* The ops that treat each line along one axis by itself: cat, gather, scatter, cumsum, argsort. */
#include "interpreter/machine.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    int axis;
    int64_t outer, inner; /* the line's place among the axes before and after it */
    int64_t stride;
} line;

typedef struct {
    scalar value;
    int64_t index;
} item;

static int64_t place_in(const tensor *values, const line *along, int64_t i)
{
    return (((along->outer * values->sizes[along->axis]) + i) * along->stride) + along->inner;
}

static scalar get(const tensor *from, const line *along, int64_t i)
{
    return tensor_get(from, place_in(from, along, i));
}

static void set(const tensor *to, const line *along, int64_t i, scalar value)
{
    tensor_set(to, place_in(to, along, i), value);
}

static void cat(const operation *at, const line *along)
{
    int64_t next = 0;
    for (int part = 0; part < at->op->in_count; part++)
        for (int64_t i = 0; i < at->in[part]->sizes[along->axis]; i++)
            set(at->out, along, next++, get(at->in[part], along, i));
}

static int64_t index_at(const operation *at, const line *along, int64_t i)
{
    int64_t index = get(at->in[1], along, i).integer;
    if (index < 0 || index >= at->in[0]->sizes[along->axis])
        op_fail(at->op, "an index is out of range");
    return index;
}

static void gather(const operation *at, const line *along)
{
    for (int64_t i = 0; i < at->out->sizes[along->axis]; i++)
        set(at->out, along, i, get(at->in[0], along, index_at(at, along, i)));
}

static scalar add(const operation *at, scalar a, scalar b)
{
    return op_evaluate(OP_ADD, held_dtype(at->out->dtype, true), (scalar[]){a, b});
}

static void scatter(const operation *at, const line *along, item *items)
{
    for (int64_t i = 0; i < at->in[1]->sizes[along->axis]; i++) {
        scalar *target = &items[index_at(at, along, i)].value;
        scalar source = get(at->in[2], along, i);
        *target = at->op->op == OP_SCATTER ? source : add(at, *target, source);
    }
}

static int compare_integers(const void *left, const void *right)
{
    const item *a = left;
    const item *b = right;
    if (a->value.integer != b->value.integer)
        return a->value.integer < b->value.integer ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static int compare_reals(const void *left, const void *right)
{
    const item *a = left;
    const item *b = right;
    if (!isnan(a->value.real) != !isnan(b->value.real))
        return isnan(a->value.real) ? 1 : -1;
    if (islessgreater(a->value.real, b->value.real))
        return a->value.real < b->value.real ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* For the ops that change a copy of their first input's line. */
static void rewrite(const operation *at, const line *along, item *items)
{
    int64_t length = at->out->sizes[along->axis];
    for (int64_t i = 0; i < length; i++)
        items[i] = (item){get(at->in[0], along, i), i};
    if (at->op->op == OP_ARGSORT) {
        qsort(items, (size_t)length, sizeof *items,
              dtype_is_real(at->in[0]->dtype) ? compare_reals : compare_integers);
        for (int64_t i = 0; i < length; i++)
            items[i].value.integer = items[i].index;
    } else if (at->op->op == OP_CUMSUM) {
        for (int64_t i = 1; i < length; i++)
            items[i].value = add(at, items[i - 1].value, items[i].value);
    } else {
        scatter(at, along, items);
    }
    for (int64_t i = 0; i < length; i++)
        set(at->out, along, i, items[i].value);
}

void run_along_axis(const operation *at)
{
    const tensor *out = at->out;
    line along = {.axis = at->op->is.axis, .stride = 1};
    int64_t outer_count = 1;
    for (int axis = 0; axis < out->rank; axis++) {
        outer_count *= axis < along.axis ? out->sizes[axis] : 1;
        along.stride *= axis > along.axis ? out->sizes[axis] : 1;
    }
    bool moves = node_class(at->op) == CLASS_MOVE;
    item *items = NEW_ARRAY(at->scratch, item, moves ? 0 : out->sizes[along.axis]);
    for (along.outer = 0; along.outer < outer_count; along.outer++)
        for (along.inner = 0; along.inner < along.stride; along.inner++) {
            if (at->op->op == OP_CAT)
                cat(at, &along);
            else if (at->op->op == OP_GATHER)
                gather(at, &along);
            else
                rewrite(at, &along, items);
        }
}
