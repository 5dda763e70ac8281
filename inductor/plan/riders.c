/* Gives products and attention's gradients their riders: the groups that combine nearby columns of
 * their rows, as a rotary embedding or a head's norm does. A rider may cover only some columns of a
 * packed product.
 *
 * A rider keeps its own group and its own loop. Of an epilogue's values it reads none: it computes
 * them again from the product. */
#include "inductor/plan/order.h"

#include <stdlib.h>

enum { MOST_RIDERS = 4, MOST_RIDER_OPS = 64, MOST_HEAVY_RIDER_OPS = 128 };

bool fit_window(const int64_t *starts, int64_t count, int64_t length, int64_t width,
                column_window *window)
{
    int64_t run = 1;
    while (run < count && starts[run] == starts[0] + run * length)
        run++;
    if (count % run || width % (count / run))
        return false;
    *window = (column_window){starts[0], run * length, width / (count / run)};
    for (int64_t i = 0; i < count; i++)
        if (starts[i] != i / run * window->period + window->first + i % run * length)
            return false;
    return window->first + window->count <= window->period;
}

static int longest_reach(const plan *self, const node *carrier)
{
    const node *op = maker_of(carrier);
    const value_plan *its = &self->values[carrier->id];
    const provider *by = is_opaque(op) ? provider_of(op) : NULL;
    if (!by || !by->rider_reach || node_is_tuple(carrier) || its->overwriter)
        return 0;
    site at = site_of_group(self, its->group);
    return by->rider_reach(&at, op == carrier ? 0 : carrier->is.number);
}

static bool is_member(const group *fused, const node *value)
{
    FOR_EACH (member, fused->members)
        if (*member == value)
            return true;
    return false;
}

/* Not if the epilogue writes over an operand. */
static bool can_repeat_epilogue(const plan *self, const group *product)
{
    FOR_EACH (member, product->members)
        FOR_EACH (read, self->values[(*member)->id].reads)
            if (self->values[read->from->id].overwriter &&
                is_member(product, self->values[read->from->id].overwriter))
                return false;
    return true;
}

/* The carrier itself, or its epilogue. */
static bool is_on_tiles(const plan *self, const node *carrier, const node *value)
{
    return value == carrier || (is_member(self->values[carrier->id].group, value) &&
                                is_generated(self, value) && node_class(value) != CLASS_REDUCTION);
}

static bool only_reads_tiles(const plan *self, const node *carrier, const group *reader)
{
    FOR_EACH (each, reader->inputs) {
        const dependency *edge = *each;
        if (self->values[edge->before->id].group == self->values[carrier->id].group &&
            (edge->how.from != edge->before || !is_on_tiles(self, carrier, edge->before)))
            return false;
    }
    return true;
}

static bool has_room(const plan *self, const node *carrier, const group *reader)
{
    const group *maker = self->values[carrier->id].group;
    if (!provider_of(maker_of(carrier))->takes_heavy_riders)
        return maker->riders.count < MOST_RIDERS && maker->ops + reader->ops <= MOST_RIDER_OPS;
    FOR_EACH (each, maker->riders)
        if (each->carrier == carrier)
            return false;
    return reader->ops <= MOST_HEAVY_RIDER_OPS;
}

static void try_rider(plan *self, ordering *order, const node *carrier, int reach, group *reader)
{
    group *maker = self->values[carrier->id].group;
    if (!reader->generated || reader->transposes || reader->phase != maker->phase ||
        !has_room(self, carrier, reader) || !only_reads_tiles(self, carrier, reader))
        return;
    qsort((void *)reader->members.items, (size_t)reader->members.count, sizeof(node *),
          node_compare_ids);
    rider own = {.group = arena_copy(self->memory, reader, sizeof *reader), .carrier = carrier};
    if (!place_rider(self, reach, &own) || make_adjacent(order, maker, reader) != MADE_ADJACENT)
        return;
    const int members = maker->members.count;
    reader->ops = reader->reductions = 0;
    merge_groups(self, maker, reader, &maker->space);
    maker->members.count = members;
    LIST_PUSH(self->memory, maker->riders, own);
}

/* Marks the boxes that a view reaches in rows of `width`. False if it runs over their ends. */
static bool mark_boxes(const view *seen, int axis, int64_t column, int64_t width, bool *boxes)
{
    if (axis == seen->shape.rank) {
        boxes[column / SHORT_REACH] = true;
        return true;
    }
    const size stride = seen->strides[axis];
    if (size_divides(size_of(width), stride, NULL))
        return mark_boxes(seen, axis + 1, column, width, boxes);
    const int64_t count = size_most(seen->shape.sizes[axis]);
    bool within = size_is_constant(stride) && stride.constant > 0 &&
                  column + (count - 1) * stride.constant < width;
    for (int64_t i = 0; within && i < count; i++)
        within = mark_boxes(seen, axis + 1, column + i * stride.constant, width, boxes);
    return within;
}

/* Only an opaque op says so plainly what it reads. */
static bool mark_outside_reads(const plan *self, const node *member, int64_t width, bool *boxes)
{
    const value_plan *its = &self->values[member->id];
    if (its->shares_storage || node_class(member) == CLASS_REDUCTION)
        return false;
    FOR_EACH (each, its->readers) {
        const node *reader = *each;
        if (self->values[reader->id].group == its->group)
            continue;
        if (!is_opaque(reader))
            return false;
        for (int i = 0; i < reader->in_count; i++) {
            view seen = view_dense(NULL, member->dtype, member->shape);
            if (view_base(reader->in[i]) == member &&
                !(view_from_base(&seen, reader->in[i]) && size_is_constant(seen.offset) &&
                  mark_boxes(&seen, 0, seen.offset.constant % width, width, boxes)))
                return false;
        }
    }
    return true;
}

column_window kept_columns(const plan *self, const group *product)
{
    const column_window all = {0, 1, 1};
    if (!product->riders.count || self->options->inspected)
        return all;
    const int64_t width = product->members.items[0]->shape->sizes[1].constant;
    const int64_t count = (width - 1) / SHORT_REACH + 1;
    bool *boxes = NEW_ARRAY(self->memory, bool, count);
    FOR_EACH (member, product->members)
        if (!mark_outside_reads(self, *member, width, boxes))
            return all;
    int64_t *starts = NEW_ARRAY(self->memory, int64_t, count), marked = 0;
    for (int64_t box = 0; box < count; box++)
        if (boxes[box])
            starts[marked++] = box * SHORT_REACH;
    column_window kept;
    return marked && marked < count && fit_window(starts, marked, SHORT_REACH, width, &kept) ? kept
                                                                                             : all;
}

void attach_riders(plan *self, ordering *order)
{
    FOR_EACH (at, self->graph->nodes) {
        const group *maker = self->values[(*at)->id].group;
        const int reach = longest_reach(self, *at);
        if (!reach || !can_repeat_epilogue(self, maker))
            continue;
        for (int i = 0; i < maker->members.count; i++)
            FOR_EACH (reader, self->values[maker->members.items[i]->id].readers)
                if (is_on_tiles(self, *at, maker->members.items[i]))
                    try_rider(self, order, *at, reach, self->values[(*reader)->id].group);
    }
}
