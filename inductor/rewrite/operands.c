/* Puts a GPU's operands into forms that are cheaper to read, where a kernel would otherwise pay for
 * their form over and over. */
#include "core/build.h"
#include "inductor/plan/view.h"
#include "inductor/rewrite/rewrite.h"

enum { MANY_READS = 16 };                /* of each element, from which a launch of its own pays */
enum { LEAST_RUN = 16 };                 /* of elements, which a copy lets a thread load together */
enum { LEAST_COPIED_BYTES = 512 << 10 }; /* below which a kernel does not turn a tensor either */

typedef enum { AS_IT_IS, COPIED, NARROWED, ONE_ELEMENT, CAST_IN_PARTS, UNMERGED } form;

typedef struct {
    const inductor_options *options;
    const int *uses; /* by old id */
    node **narrowed; /* by old id: made once for all the ops that take it as their indices */
} refitting;

static bool is_read_often(const node *operand, const node *op)
{
    return node_elements(op) / MANY_READS >= node_elements(operand);
}

/* A broadcast operand that lies across the op's order is turned once, and not at each read. */
static bool is_broadcast_across(const node *operand, const node *op)
{
    return node_class(op) == CLASS_POINTWISE && node_bytes(operand) >= LEAST_COPIED_BYTES &&
           is_read_often(operand, op) && view_step(operand) > 8;
}

/* So is a transposed base whose rows a gather takes several times, as for a signal's patches. */
static bool repeats_strided_rows(const node *gather)
{
    const node *base = gather->in[0];
    const int last = gather->shape->rank - 1;
    return gather->is.axis < last && size_most(gather->shape->sizes[last]) >= LEAST_RUN &&
           node_bytes(base) >= LEAST_COPIED_BYTES &&
           node_elements(gather) / 2 >= node_elements(base) && view_step(gather->in[1]) == 0 &&
           view_step(base) > 8;
}

/* With a table that gives each element an index of its own, i64s are most of what an op loads. */
static bool reads_index_table(const node *op)
{
    const node *index = op->in[1];
    return index->op == OP_EXPAND && is_read_often(index->in[0], index) && view_step(index) != 0 &&
           size_most(op->in[0]->shape->sizes[op->is.axis]) <= INT32_MAX;
}

/* The parts of a cat can be written straight into their slices only if no cast comes after it.
 * Otherwise one kernel goes through the code of them all for each element. */
static bool narrows_many_parts(const refitting *work, const node *cast)
{
    const node *cat = cast->in[0];
    return cat->op == OP_CAT && cat->in_count > 2 && work->uses[cat->id] == 1 &&
           cat->dtype == REEL_F32 && dtype_is_half(cast->dtype);
}

static bool has_aligned_matrices(const node *stack)
{
    view layout;
    return view_over_dense_base(&layout, stack) && (view_is_aligned(&layout, 2, ROW_ALIGNMENT) ||
                                                    view_is_aligned(&layout, 3, ROW_ALIGNMENT));
}

/* A table for each head may be repeated for a batch, and the two axes then merged, which no strides
 * express. This is the table before that merging, or NULL. */
static node *repeated_table(const node *operand)
{
    if (operand->op == OP_PERMUTE && operand->is.order[0] == 0)
        operand = operand->in[0];
    if (operand->op != OP_RESHAPE || operand->shape->rank != 3 || view_has_strides(operand))
        return NULL;
    node *table = operand->in[0];
    if (table->op != OP_EXPAND || table->shape->rank != 4)
        return NULL;
    const size *sizes = table->shape->sizes, *merged = operand->shape->sizes;
    const shape once = {4, {size_of(1), sizes[1], sizes[2], sizes[3]}};
    const bool merges_batches = size_equal(sizes[2], merged[1]) && size_equal(sizes[3], merged[2]);
    return merges_batches && shape_equal(table->in[0]->shape, &once) &&
                   size_is_constant(sizes[1]) && has_aligned_matrices(table)
               ? table
               : NULL;
}

static form form_of(const refitting *work, const node *op, int input)
{
    const node *operand = op->in[input];
    if (input == 1 && (op->op == OP_GATHER || op->op == OP_SCATTER_ADD))
        return reads_index_table(op) ? NARROWED : AS_IT_IS;
    if (is_lone_matmul(op) && work->options->target.has_wgmma && dtype_is_half(operand->dtype) &&
        repeated_table(operand))
        return UNMERGED;
    if (op->op == OP_GATHER)
        return repeats_strided_rows(op) ? COPIED : AS_IT_IS;
    if (op->op == OP_SCATTER_ADD && input == 0 && operand->op == OP_CONSTANT)
        return provider_of(op)->overwrites(work->options, op) < 0 ? ONE_ELEMENT : AS_IT_IS;
    if (op->op == OP_CAST && narrows_many_parts(work, op))
        return CAST_IN_PARTS;
    return is_broadcast_across(operand, op) ? COPIED : AS_IT_IS;
}

static node *narrowed(refitting *work, const node *old, const node *index)
{
    node **table = &work->narrowed[old->in[0]->id];
    if (!*table)
        *table = node_cast(index->in[0], REEL_I32);
    return node_expand(*table, index->shape);
}

static node *one_element(const node *constant)
{
    scalar element = {0};
    scalar_store(&element, constant->dtype, 0, constant->is.constant.value);
    return node_expand(node_data(constant->graph, constant->dtype, &(shape){0}, &element),
                       constant->shape);
}

static node *cast_in_parts(const node *cat, reel_dtype dtype)
{
    node **parts = NEW_ARRAY(cat->graph->memory, node *, cat->in_count);
    for (int i = 0; i < cat->in_count; i++) {
        node *part = cat->in[i];
        const bool was_widened = part->op == OP_CAST && part->in[0]->dtype == dtype;
        parts[i] = was_widened ? part->in[0] : node_convert(part, dtype);
    }
    return node_cat(parts, cat->in_count, cat->is.axis);
}

/* The Hopper template then reads the table as it lies. */
static node *unmerged_product(const node *old, node **inputs, int repeated)
{
    const node *merged = inputs[repeated], *other = inputs[1 - repeated];
    node *table = repeated_table(merged);
    const size *batch = table->shape->sizes, *own = other->shape->sizes;
    const bool turned = merged->op == OP_PERMUTE && merged->is.order[1] == 2;
    inputs[repeated] = turned ? node_transpose(table, 2, 3) : table;
    inputs[1 - repeated] =
        node_reshape(inputs[1 - repeated], &(shape){4, {batch[0], batch[1], own[1], own[2]}});
    return node_reshape(node_matmul_as(inputs[0], inputs[1], old->dtype), old->shape);
}

static node *refitted(refitting *work, graph *into, const node *old, node **inputs)
{
    graph_stamp_like(into, old);
    for (int i = 0; i < old->in_count; i++) {
        const form wanted = form_of(work, old, i);
        if (wanted == CAST_IN_PARTS)
            return cast_in_parts(inputs[i], old->dtype);
        if (wanted == UNMERGED)
            return unmerged_product(old, inputs, i);
        inputs[i] = wanted == COPIED        ? copy_of(inputs[i])
                    : wanted == NARROWED    ? narrowed(work, old->in[i], inputs[i])
                    : wanted == ONE_ELEMENT ? one_element(inputs[i])
                                            : inputs[i];
    }
    return graph_copy(into, old, inputs);
}

const graph *refit_operands(const graph *old, const inductor_options *options)
{
    refitting work = {options, graph_count_uses(old, NULL),
                      NEW_ARRAY(old->memory, node *, old->nodes.count)};
    bool needed = false;
    FOR_EACH (op, old->nodes)
        for (int i = 0; i < (*op)->in_count; i++)
            needed |= form_of(&work, *op, i) != AS_IT_IS;
    if (!needed)
        return old;
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (op, old->nodes)
        now[(*op)->id] = refitted(&work, into, *op, graph_renamed_inputs(into, *op, now));
    graph_copy_outputs(into, old, now);
    return graph_trim(into);
}
