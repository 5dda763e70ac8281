/* Cuts a long scan into stretches, to save memory. An outer scan goes from stretch to stretch and
 * keeps only its carries for backward, which runs each stretch forward again before it goes back
 * through it. With stretches of the square root of the length, the two parts are about equal. */
#include "aot/aot.h"
#include "core/scan.h"

#include <math.h>

enum { SHORTEST_STRETCH = 2 };

/* A divisor of the length leaves no rest, which would be a second scan to compile. */
static int64_t stretch_for(size length)
{
    const int64_t root = (int64_t)sqrt((double)size_most(length));
    for (int64_t steps = root; steps > root / 2; steps--)
        if (size_divides(size_of(steps), length, NULL))
            return steps;
    return root;
}

static bool has_spare_axis(const node *op)
{
    const scan_attributes *is = op->is.scan;
    bool spare = true;
    for (int i = 0; i < is->carries + is->slices; i++)
        spare &= op->in[i]->shape->rank < REEL_MAX_RANK;
    for (int i = is->carries; i < node_result_count(op); i++)
        spare &= node_result_type(op, i).shape.rank < REEL_MAX_RANK;
    return spare;
}

/* The same body over fewer steps. */
static node *shortened(graph *into, const node *op, node *const *inputs, size length)
{
    scan_attributes is = *op->is.scan;
    is.length = length;
    node scan = *op;
    scan.in = (node **)inputs;
    scan.is.scan = arena_copy(into->memory, &is, sizeof is);
    return node_make(into, scan);
}

/* Takes inputs of `count` * `steps` steps. Returns its results, with the stretches joined again. */
static node **in_stretches(graph *into, const node *op, node *const *inputs, size count, size steps)
{
    const scan_attributes *is = op->is.scan;
    arena *memory = into->memory;
    scan_parts outer = {.within = graph_new(memory, into->sizes),
                        .length = count,
                        .reverse = is->reverse,
                        .recomputes = true};
    outer.within->scope = op->scope;
    node **arguments = NEW_ARRAY(memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++) {
        scan_operands *kind = i < is->carries ? &outer.carries : &outer.captures;
        node *given = inputs[i];
        shape extents = *given->shape;
        if (i >= is->carries && i < is->carries + is->slices) {
            kind = &outer.slices;
            extents.sizes[0] = steps;
            given = node_reshape(given, (shape[]){shape_of_steps(count, &extents)});
        }
        arguments[i] = node_argument(outer.within, i, given->dtype, &extents);
        LIST_PUSH(memory, *kind, (scan_operand){given, arguments[i], NULL});
    }
    node *inner = shortened(outer.within, op, arguments, steps);
    for (int i = 0; i < node_result_count(op); i++) {
        if (i < is->carries)
            scan_operand_at(&outer, i)->next = node_result_of(inner, i);
        else
            LIST_PUSH(memory, outer.outputs, node_result_of(inner, i));
    }
    node *scan = scan_close(into, &outer);
    node **results = NEW_ARRAY(memory, node *, node_result_count(op));
    for (int i = 0; i < node_result_count(op); i++) {
        shape joined = node_result_type(op, i).shape;
        if (i >= is->carries)
            joined.sizes[0] = size_mul(count, steps);
        results[i] = node_reshape(node_result_of(scan, i), &joined);
    }
    return results;
}

static node **inputs_within(const node *op, node *const *inputs, size start, size length)
{
    const scan_attributes *is = op->is.scan;
    node **part =
        arena_copy(op->graph->memory, (const void *)inputs, (size_t)op->in_count * sizeof *inputs);
    for (int i = is->carries; i < is->carries + is->slices; i++)
        part[i] = node_slice(inputs[i], 0, start, length, 1);
    return part;
}

/* The steps that fill no stretch come last. */
static void stretch(graph *into, const node *op, node *const *inputs, const bool *used,
                    node **results, const void *unused)
{
    (void)used, (void)unused;
    const scan_attributes *is = op->is.scan;
    const size steps = size_of(stretch_for(is->length));
    if (steps.constant < SHORTEST_STRETCH || !has_spare_axis(op)) {
        node *whole = graph_copy(into, op, inputs);
        for (int i = 0; i < node_result_count(op); i++)
            results[i] = node_result_of(whole, i);
        return;
    }
    const size count = size_floor_div(is->length, steps), most = size_mul(count, steps);
    const size rest = size_modulo(is->length, steps.constant);
    node **first = in_stretches(
        into, op, inputs_within(op, inputs, is->reverse ? rest : size_of(0), most), count, steps);
    node **later = inputs_within(op, inputs, is->reverse ? size_of(0) : most, rest);
    for (int i = 0; i < is->carries; i++)
        later[i] = first[i];
    node *last = size_is(rest, 0) ? NULL : shortened(into, op, later, rest);
    for (int i = 0; i < node_result_count(op); i++) {
        results[i] = last ? node_result_of(last, i) : first[i];
        if (!last || i < is->carries)
            continue;
        node *parts[] = {is->reverse ? results[i] : first[i], is->reverse ? first[i] : results[i]};
        results[i] = node_slice(node_cat(parts, 2, 0), 0, size_of(0), is->length, 1);
    }
}

const graph *aot_stretch_scans(const graph *tape)
{
    return graph_rewrite_scans(tape, stretch, NULL);
}
