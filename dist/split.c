/* Tensor parallelism: rewrites each op to work on this rank's parts.
 *
 * Every value gets two forms, this rank's own and the whole, which is gathered or summed from
 * those. Each reader takes the form that its way needs, and pruning drops the rest, so a
 * collective remains only where some op cannot do without the whole. */
#include "dist/split.h"

#include "core/attributes.h"
#include "core/parts.h"
#include "dist/own_rows.h"

typedef struct {
    graph *into;
    const dist_plan *plan;
    rank_group group;
    int place;
    const local_way *ways; /* by id, as are the rest */
    node **own, **whole;
    reel_dtype *made_in; /* of a partial value: the dtype that its terms were rounded to */
} splitting;

static axis_parts parts_of(const splitting *pass, division how)
{
    return (axis_parts){how.axis, pass->group.count, size_of(how.run)};
}

static own_rows rows_of(const splitting *pass, const node *ends)
{
    int64_t groups = ends->shape->sizes[0].constant / pass->group.count;
    return own_rows_of(pass->whole[ends->id], groups * pass->place, groups);
}

static node *held_as(const splitting *pass, const node *value, division how)
{
    division held = pass->ways[value->id].result;
    if (how.kind == WHOLE)
        return pass->whole[value->id];
    if (division_equal(how, held))
        return pass->own[value->id];
    if (how.kind == PARTIAL && held.kind == ROUTED)
        return own_rows_place(rows_of(pass, held.ends), pass->own[value->id]);
    if (how.kind == PARTIAL) /* zeros are their own terms */
        return pass->whole[value->id];
    if (how.kind == ROUTED)
        return own_rows_take(rows_of(pass, how.ends), pass->whole[value->id]);
    if (value->op != OP_CONSTANT)
        return node_take_part(pass->whole[value->id], parts_of(pass, how), pass->place);
    node constant = *value; /* a view of it would no longer be weak */
    constant.shape = graph_shape(pass->into, part_shape(value->shape, parts_of(pass, how)));
    return graph_add(pass->into, &constant);
}

/* The update's many small sums can travel together. */
static collective_purpose purpose_for(const node *op)
{
    return op->phase == PHASE_UPDATE && size_is_constant(shape_elements(op->shape)) ? FOR_UPDATE
                                                                                    : FOR_SPLIT;
}

static node *with_number(op_kind op, node *x, int64_t number)
{
    return node_binary(op, x,
                       node_constant(x->graph, REEL_I64, x->shape, (scalar){.integer = number}));
}

/* Where a position of a divided axis lies in the part that has it, and whether that is this one. */
static node *place_in_part(const splitting *pass, node *position, int64_t run)
{
    node *round = with_number(OP_DIV, position, run * pass->group.count);
    return node_binary(OP_ADD, with_number(OP_MUL, round, run),
                       with_number(OP_REMAINDER, position, run));
}

static node *is_in_part(const splitting *pass, node *position, int64_t run)
{
    node *part = with_number(OP_REMAINDER, with_number(OP_DIV, position, run), pass->group.count);
    return with_number(OP_EQUAL, part, pass->place);
}

/* An index is mostly a few numbers spread over whole rows, and kernels rely on seeing that. */
static node *behind_views(const splitting *pass, node *index, int64_t run,
                          node *(*compute)(const splitting *pass, node *position, int64_t run))
{
    if (node_class(index) != CLASS_VIEW)
        return compute(pass, index, run);
    node *inner = behind_views(pass, index->in[0], run, compute), view = *index;
    view.in = &inner;
    return node_make(pass->into, view);
}

/* Zeros where the index names another rank's position. */
static node *masked(const splitting *pass, node *x, node *index, int64_t run)
{
    return node_where(behind_views(pass, index, run, is_in_part), x, node_zeros_like(x));
}

typedef struct {
    const splitting *pass;
    int64_t run;
} head_numbering;

static bool is_head_number(const node *op)
{
    return op->op == OP_ARGUMENT && op->is.number == ARGUMENT_HEAD;
}

/* A callback is written for the heads' numbers in the whole model. */
static const graph *with_whole_heads(const graph *body, void *user)
{
    const head_numbering *heads = user;
    const splitting *pass = heads->pass;
    const bool *live = graph_live_nodes(body);
    bool reads_head = false;
    FOR_EACH (each, body->nodes)
        reads_head |= live[(*each)->id] && is_head_number(*each);
    if (!reads_head)
        return body;
    graph *into = graph_new(pass->into->memory, body->sizes);
    node **renamed = NEW_ARRAY(into->memory, node *, body->nodes.count);
    FOR_EACH (each, body->nodes) {
        graph_stamp_like(into, *each);
        node *copy = renamed[(*each)->id] = graph_copy_renamed(into, *each, renamed);
        if (!is_head_number(copy))
            continue;
        node *skipped = with_number(OP_MUL, with_number(OP_DIV, copy, heads->run),
                                    heads->run * (pass->group.count - 1));
        renamed[(*each)->id] =
            with_number(OP_ADD, node_binary(OP_ADD, copy, skipped), heads->run * pass->place);
    }
    graph_copy_outputs(into, body, renamed);
    return into;
}

/* A maximum or the like, from each rank's own. The libraries' can lose a NaN. */
static node *reduce_across(const splitting *pass, const node *op, node *own, int axis)
{
    shape all = *op->shape;
    all.sizes[axis] = size_of(pass->group.count);
    node *gathered =
        node_gather_parts(own, &all, parts_of(pass, along(axis, 1)), pass->group, purpose_for(op));
    node description = *op;
    description.in = &gathered;
    return graph_add(pass->into, &description);
}

static node *own_ends(const splitting *pass, const node *product)
{
    own_rows own = rows_of(pass, product->in[GROUPED_ENDS]);
    return pass->plan->inspected && product->op == OP_GROUPED_MATMUL
               ? own_rows_filling(own, product->shape->sizes[0])
               : own.ends;
}

static node *build_own(const splitting *pass, const node *op, local_way way)
{
    node local = *op;
    local.in = NEW_ARRAY(pass->into->memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        local.in[i] =
            way.operands ? held_as(pass, op->in[i], way.operands[i]) : pass->own[op->in[i]->id];
    if (way.result.kind == DIVIDED)
        local.shape = graph_shape(pass->into, part_shape(op->shape, parts_of(pass, way.result)));
    if (op->op == OP_VARIABLE)
        local.is.variable = shard_of(pass->plan, op->is.variable);
    if (!way.operands)
        return graph_add(pass->into, &local);

    division first = way.operands[0];
    if (node_attributes(op) == ATTRIBUTES_GROUPED && way.result.kind != PARTIAL &&
        way.result.axis == 0)
        local.in[GROUPED_ENDS] = own_ends(pass, op);
    if (node_attributes(op) == ATTRIBUTES_WINDOW && first.kind == DIVIDED &&
        op->is.window.axis == first.axis)
        local.is.window.start = size_of(op->is.window.start.constant / pass->group.count);
    if (node_attributes(op) == ATTRIBUTES_ATTENTION)
        attributes_replace_bodies(&local, pass->into->memory, with_whole_heads,
                                  &(head_numbering){pass, first.run});
    bool indexes_parts = (op->op == OP_GATHER || op->op == OP_SCATTER_ADD) &&
                         first.kind == DIVIDED && first.axis == op->is.axis;
    node *index = indexes_parts ? local.in[1] : NULL;
    if (index)
        local.in[1] = behind_views(pass, index, first.run, place_in_part);
    if (index && op->op == OP_SCATTER_ADD)
        local.in[2] = masked(pass, local.in[2], index, first.run);
    node *own = graph_add(pass->into, &local);
    if (index && op->op == OP_GATHER)
        return masked(pass, own, index, first.run);
    return way.result.kind == WHOLE ? reduce_across(pass, op, own, first.axis) : own;
}

static reel_dtype dtype_of_terms(const splitting *pass, const node *op, local_way way)
{
    const node *seen = NULL;
    for (int i = 0; way.operands && i < op->in_count; i++) {
        const node *term = op->in[i];
        bool is_term =
            carries_term(op) ? has_terms(way.operands[i]) : way.operands[i].kind == PARTIAL;
        if (!is_term || term->op == OP_CONSTANT)
            continue;
        if (seen && pass->made_in[seen->id] != pass->made_in[term->id])
            return op->dtype;
        seen = term;
    }
    return seen && dtype_bytes(pass->made_in[seen->id]) < dtype_bytes(op->dtype)
               ? pass->made_in[seen->id]
               : op->dtype;
}

/* Terms travel where they are fewest, and with no more digits than they were made with. */
static node *sum_terms(const splitting *pass, const node *op, local_way way)
{
    reel_dtype wire = pass->made_in[op->id] = dtype_of_terms(pass, op, way);
    if (is_carried_term(op, way) && node_bytes(op->in[0]) <= node_bytes(op))
        return graph_copy_renamed(pass->into, op, pass->whole);
    node *term = held_as(pass, op, (division){.kind = PARTIAL});
    node *sum = node_all_reduce(node_convert(term, wire), OP_SUM);
    return node_convert(node_among(sum, pass->group, purpose_for(op)), op->dtype);
}

static node *build_whole(const splitting *pass, const node *op, local_way way)
{
    division held = way.result;
    node *own = pass->own[op->id];
    if (held.kind == WHOLE || node_is_tuple(op))
        return own;
    if (held.kind == DIVIDED)
        return node_gather_parts(own, op->shape, parts_of(pass, held), pass->group,
                                 purpose_for(op));
    return sum_terms(pass, op, way);
}

const graph *dist_split(const graph *joint, dist_plan *plan)
{
    if (plan->mesh.tensor_ranks == 1)
        return joint;
    rank_group group = mesh_tensor_group(plan->mesh);
    splitting pass = {graph_like(joint),
                      plan,
                      group,
                      group_place(group, plan->mesh.rank),
                      choose_ways(joint, plan),
                      NEW_ARRAY(joint->memory, node *, joint->nodes.count),
                      NEW_ARRAY(joint->memory, node *, joint->nodes.count),
                      NEW_ARRAY(joint->memory, reel_dtype, joint->nodes.count)};
    FOR_EACH (each, joint->nodes) {
        const node *op = *each;
        local_way way = pass.ways[op->id];
        graph_stamp_like(pass.into, op);
        pass.own[op->id] = way.operands || way.result.kind != WHOLE
                               ? build_own(&pass, op, way)
                               : graph_copy_renamed(pass.into, op, pass.whole);
        pass.whole[op->id] = build_whole(&pass, op, way);
    }
    FOR_EACH (output, joint->outputs) {
        variable *written = output->variable;
        division how = written ? division_of_variable(plan, written) : (division){.kind = WHOLE};
        graph_stamp_like(pass.into, output->value);
        LIST_PUSH(joint->memory, pass.into->outputs,
                  (graph_output){held_as(&pass, output->value, how), output->name,
                                 how.kind == DIVIDED ? shard_of(plan, written) : written});
    }
    return graph_trim(pass.into);
}
