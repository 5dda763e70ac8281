/* The values of a loop description, and what the emitters ask of them. */
#include "inductor/loops/loop.h"

static void inherit(loop_value *to, const loop_value *from)
{
    to->by_row |= from->by_row;
    to->by_column |= from->by_column;
    to->pass = from->pass > to->pass ? from->pass : to->pass;
}

/* The fields before `id` make the key, so padding among them would hold stray bytes. */
_Static_assert(offsetof(loop_value, id) ==
                   6 * sizeof(int) + 4 * sizeof(void *) + 2 * sizeof(size) + sizeof(scalar),
               "a value's key has no padding");

const loop_value *loop_add(loop *to, const loop_value *wanted)
{
    const loop_value *known = map_find(&to->interned_values, wanted, offsetof(loop_value, id));
    if (known)
        return known;
    loop_value *added = arena_copy(to->memory, wanted, sizeof *wanted);
    added->id = to->values.count;
    added->by_row = added->kind == VALUE_ROW;
    added->by_column = added->kind == VALUE_COLUMN;
    for (int i = 0; i < COUNT_OF(added->in); i++)
        if (added->in[i])
            inherit(added, added->in[i]);
    for (int i = 0; added->at && i < added->at->count; i++)
        inherit(added, added->at->terms[i].atom);
    if (added->kind == VALUE_REDUCE) {
        added->by_row = true;
        added->by_column = false;
        added->pass++;
    }
    map_set(&to->interned_values, wanted, offsetof(loop_value, id), added);
    LIST_PUSH(to->memory, to->values, added);
    return added;
}

bool loop_is_aliased(const loop *body, int parameter)
{
    const loop_parameter *own = &body->parameters.items[parameter];
    FOR_EACH (other, body->parameters)
        if (other != own && own->buffer && other->buffer == own->buffer &&
            (own->written || other->written))
            return true;
    return false;
}

int loop_store_pass(const loop *body, const loop_store *store)
{
    return loop_is_aliased(body, store->parameter) ? body->passes - 1 : store->value->pass;
}

static void mark_direct(const loop_value *const *in, int count, const loop_index *at, bool *needed)
{
    for (int i = 0; i < count; i++)
        if (in[i])
            needed[in[i]->id] = true;
    for (int i = 0; at && i < at->count; i++)
        needed[at->terms[i].atom->id] = true;
}

void loop_mark_operands(const loop *body, bool *needed, const bool *given)
{
    for (int id = body->values.count - 1; id >= 0; id--) {
        const loop_value *value = body->values.items[id];
        const bool is_leaf = value->kind == VALUE_REDUCE || (given && given[id]) ||
                             (value->kind == VALUE_LOAD && value->turned);
        if (needed[id] && !is_leaf)
            mark_direct(value->in, COUNT_OF(value->in), value->at, needed);
    }
}

bool *loop_operands_of(const loop *body, const loop_index *at, const loop_value *mask)
{
    bool *needed = NEW_ARRAY(body->memory, bool, body->values.count);
    mark_direct(&mask, 1, at, needed);
    for (int id = body->values.count - 1; id >= 0; id--) {
        const loop_value *value = body->values.items[id];
        if (needed[id])
            mark_direct(value->in, COUNT_OF(value->in), value->at, needed);
    }
    return needed;
}

static double magnitude(size value)
{
    double most = (double)size_most(value), least = (double)size_least(value);
    return most > -least ? most : -least;
}

static double reach_of(const loop_index *at)
{
    double reach = at ? magnitude(at->constant) : 0;
    for (int i = 0; at && i < at->count; i++)
        reach += magnitude(at->terms[i].factor) * (magnitude(at->terms[i].atom->extent) - 1);
    return reach;
}

bool loop_is_small(const loop *body)
{
    const double limit = 1 << 30;
    FOR_EACH (store, body->stores)
        if (reach_of(store->at) > limit)
            return false;
    FOR_EACH (value, body->values)
        if (reach_of((*value)->at) > limit || magnitude((*value)->extent) > limit ||
            magnitude((*value)->divisor) > limit)
            return false;
    return magnitude(body->columns) * (double)(body->partial_blocks * body->segments + 1) <= limit;
}
