/* Lets a kernel write its results over the temporaries that it is the last to read. */
#include "inductor/loops/index.h"

/* A row's own values are loaded before its first reduction, which every store then follows. */
static bool is_loaded_first(loop *body, const loop_value *load, const loop_store *store)
{
    if (load->by_column || load->pass > 0 || body->passes < 2 || body->lanes_on_rows)
        return false;
    const loop_index *row_start =
        index_add(body, store->at, index_of(body, body->column), size_of(-1));
    return index_is_within(index_add(body, load->at, row_start, size_of(-1)), body->columns);
}

/* Whether each element of `old` is read only by the thread that is about to replace it. */
static bool can_overwrite(loop *body, const loop_store *store, const buffer *old)
{
    const loop_parameter *to = &body->parameters.items[store->parameter];
    FOR_EACH (other, body->parameters)
        if (other->buffer == old && (other->written || other->number != to->number ||
                                     dtype_bytes(other->dtype) != dtype_bytes(to->dtype)))
            return false;
    for (int id = 0; id < body->values.count; id++) {
        const loop_value *load = body->values.items[id];
        if (load->kind == VALUE_LOAD && body->parameters.items[load->parameter].buffer == old &&
            load->at != store->at && !is_loaded_first(body, load, store))
            return false;
    }
    return true;
}

void reuse_dying_buffers(plan *self, loop *body, const int *readers_left)
{
    FOR_EACH (store, body->stores) {
        value_plan *result = &self->values[store->member->id];
        loop_parameter *to = &body->parameters.items[store->parameter];
        if (store->kind != STORE_ELEMENT || result->shares_storage)
            continue;
        FOR_EACH (from, body->parameters) {
            buffer *old = from->buffer;
            if (old && old->kind == BUFFER_TEMPORARY && readers_left[old->id] == 1 &&
                old->bytes == to->buffer->bytes && can_overwrite(body, store, old)) {
                result->storage->buffer = to->buffer = old;
                break;
            }
        }
    }
}
