/* Rewrites a chunk region as one copy for each chunk of rows.
 *
 * Where the region's backward needs nothing that waits for all of its forward, as with a mean loss,
 * each chunk's backward runs right after its forward: the wide values are neither saved nor
 * recomputed. Otherwise the cut is left to recompute them, one chunk at a time. */
#include "partition/chunk_region.h"
#include "partition/cut.h"

#include <math.h>

enum { MOST_CHUNKS = 64, TILE_ROWS = 128 };

typedef struct {
    chunk_region region;
    graph *into;
    int count;
    int64_t rows_each;
    node **whole;  /* by old id */
    node **chunks; /* by old id and chunk */
} chunker;

static size chunk_start(const chunker *state, int chunk)
{
    return size_min(size_of(chunk * state->rows_each), state->region.rows);
}

static size chunk_rows(const chunker *state, int chunk)
{
    size left = size_sub(state->region.rows, size_of(chunk * state->rows_each));
    return size_min(size_max(left, size_of(0)), size_of(state->rows_each));
}

static node **chunks_of(const chunker *state, const node *old)
{
    return &state->chunks[(size_t)old->id * (size_t)state->count];
}

/* `rows`, then the last `trailing` sizes of `dimensions`, with ones for those that it lacks. */
static shape with_rows(size rows, const shape *extents, int trailing)
{
    shape result = {1 + trailing, {rows}};
    for (int i = 0; i < trailing; i++)
        result.sizes[1 + i] = i < trailing - extents->rank
                                  ? size_of(1)
                                  : extents->sizes[extents->rank - trailing + i];
    return result;
}

static node *reshaped(node *x, const shape *to)
{
    return shape_equal(x->shape, to) ? x : node_reshape(x, to);
}

/* A chunk of `old` as an operand of an op whose leading axes are those of `frame`. */
static node *operand(const chunker *state, const node *old, const shape *frame, int chunk)
{
    int leading = row_axes(&state->region, frame);
    int trailing = frame->rank - leading;
    size own_rows = shape_product(old->shape, 0, old->shape->rank - trailing);
    shape part = with_rows(chunk_rows(state, chunk), old->shape, trailing);
    bool full = size_equal(own_rows, state->region.rows);
    if (full && state->region.roles[old->id] == ROLE_ROWS)
        return reshaped(chunks_of(state, old)[chunk], &part);
    node *x = state->whole[old->id];
    shape flat = part;
    flat.sizes[0] = size_is(own_rows, 1) ? own_rows : state->region.rows;
    if (size_is(own_rows, 1))
        return x->shape->rank <= trailing ? x : reshaped(x, &flat);
    shape spread = *frame;
    for (int i = 0; i < trailing; i++)
        spread.sizes[leading + i] = part.sizes[1 + i];
    x = reshaped(full ? x : node_expand(x, &spread), &flat);
    return node_slice(x, 0, chunk_start(state, chunk), part.sizes[0], 1);
}

static node *own_chunk(const chunker *state, const node *old, int chunk)
{
    return operand(state, old, old->shape, chunk);
}

static node *chunk_of_rows(const chunker *state, const node *old, int chunk)
{
    int leading = row_axes(&state->region, old->shape);
    node *in[4];
    node part = *old;
    part.in = in;
    part.shape = graph_shape(
        old->graph, with_rows(chunk_rows(state, chunk), old->shape, old->shape->rank - leading));
    for (int i = 0; i < old->in_count; i++) {
        if (is_lone_product(old) && i > 0)
            in[i] = state->whole[old->in[i]->id];
        else
            in[i] = operand(state, old->in[i],
                            old->op == OP_RESHAPE ? old->in[0]->shape : old->shape, chunk);
    }
    if (node_class(old) == CLASS_REDUCTION)
        part.is.axes >>= leading - 1;
    else if (old->op == OP_IOTA || old->op == OP_GATHER)
        part.is.axis -= leading - 1;
    else if (old->op == OP_SLICE || old->op == OP_PAD)
        part.is.window.axis -= leading - 1;
    return node_make(state->into, part);
}

/* One chunk's share of a total, in a dtype that is fit for adding up. */
static node *share_of_total(const chunker *state, const node *old, int chunk)
{
    reel_dtype dtype = dtype_computed(old->dtype);
    const node *first = old->in[0];
    if (node_class(old) == CLASS_REDUCTION) {
        unsigned axes = old->is.axes >> (row_axes(&state->region, first->shape) - 1) | 1;
        node *x = node_convert(own_chunk(state, first, chunk), dtype);
        return reshaped(node_reduce(old->op, x, axes), old->shape);
    }
    node *left = state->region.roles[first->id] == ROLE_TRANSPOSED
                     ? chunks_of(state, first)[chunk]
                     : node_slice(state->whole[first->id], 1, chunk_start(state, chunk),
                                  chunk_rows(state, chunk), 1);
    node *in[4] = {left, own_chunk(state, old->in[1], chunk)};
    for (int i = 2; i < old->in_count; i++)
        in[i] = state->whole[old->in[i]->id];
    return node_make(state->into,
                     (node){.op = old->op, .dtype = dtype, .in = in, .in_count = old->in_count});
}

static node *make_chunk(const chunker *state, const node *old, int chunk)
{
    switch (state->region.roles[old->id]) {
    case ROLE_TRANSPOSED:
        return node_transpose(own_chunk(state, old->in[0], chunk), 0, 1);
    case ROLE_TOTAL: {
        node *share = share_of_total(state, old, chunk);
        const op_kind combine = old->op == OP_MAX ? OP_MAXIMUM : OP_ADD;
        return chunk ? node_binary(combine, chunks_of(state, old)[chunk - 1], share) : share;
    }
    default:
        return chunk_of_rows(state, old, chunk);
    }
}

/* For the users outside the region. It is dropped if there are none. */
static node *join_chunks(const chunker *state, const node *old)
{
    node **chunks = chunks_of(state, old);
    chunk_role role = state->region.roles[old->id];
    if (role == ROLE_TOTAL)
        return node_convert(chunks[state->count - 1], old->dtype);
    int axis = role == ROLE_TRANSPOSED;
    node *joined = node_cat(chunks, state->count, axis);
    /* With run-time sizes the parts add up to the rows, but their sum has another form. */
    if (!size_equal(joined->shape->sizes[axis], state->region.rows))
        joined = node_slice(joined, axis, size_of(0), state->region.rows, 1);
    return reshaped(joined, old->shape);
}

/* Whether the region's backward can run before the rest of forward has. */
static bool can_run_early(const graph *joint, const chunk_region *region)
{
    bool *late = NEW_ARRAY(joint->memory, bool, joint->nodes.count);
    bool *follows = NEW_ARRAY(joint->memory, bool, joint->nodes.count);
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        chunk_role role = region->roles[op->id];
        bool member = role != ROLE_OUTSIDE;
        late[op->id] = op->phase != PHASE_FORWARD &&
                       (op->op == OP_INPUT || node_class(op) == CLASS_COLLECTIVE);
        follows[op->id] = op == region->seed;
        for (int i = 0; i < op->in_count; i++) {
            late[op->id] |= late[op->in[i]->id];
            follows[op->id] |= follows[op->in[i]->id];
        }
        if (member && late[op->id])
            return false;
        late[op->id] |= follows[op->id] && role != ROLE_ROWS && role != ROLE_TRANSPOSED;
    }
    return true;
}

typedef LIST(node *) node_list;

/* Lists one chunk after another, each with its members of the phases up to `last`. */
static void order_chunks(const chunker *state, const graph *joint, phase last, node_list *order)
{
    for (int chunk = 0; chunk < state->count; chunk++)
        FOR_EACH (item, joint->nodes)
            if (state->region.roles[(*item)->id] != ROLE_OUTSIDE && (*item)->phase <= last)
                LIST_PUSH(joint->memory, *order, chunks_of(state, *item)[chunk]);
}

/* An output is still written in its own phase. */
static void move_into_forward(graph *whole, const node_list *moved)
{
    bool *early = NEW_ARRAY(whole->memory, bool, whole->nodes.count);
    FOR_EACH (item, *moved)
        early[(*item)->id] = true;
    graph_mark_ancestors(whole, early);
    int count = whole->nodes.count;
    FOR_EACH (output, whole->outputs) {
        whole->phase = output->value->phase;
        if (whole->phase != PHASE_FORWARD && early[output->value->id])
            output->value = node_reshape(output->value, output->value->shape);
    }
    for (int id = 0; id < count; id++)
        whole->nodes.items[id]->phase = early[id] ? PHASE_FORWARD : whole->nodes.items[id]->phase;
}

static void schedule(const chunker *state, const graph *joint, chunked_graph *result)
{
    bool early = can_run_early(joint, &state->region);
    const chunk_role *roles = state->region.roles;
    const bool *live = graph_live_nodes(state->into);
    node_list order = {0};
    if (early) {
        order_chunks(state, joint, PHASE_BACKWARD, &order);
        move_into_forward(state->into, &order);
        order.count = 0;
    }
    bool backward_placed = early;
    FOR_EACH (item, joint->nodes) {
        const node *old = *item;
        if (old == state->region.seed && early)
            result->pinned = order.count;
        if (old == state->region.seed)
            order_chunks(state, joint, early ? PHASE_BACKWARD : PHASE_FORWARD, &order);
        if (!backward_placed && roles[old->id] != ROLE_OUTSIDE && old->phase == PHASE_BACKWARD) {
            order_chunks(state, joint, PHASE_BACKWARD, &order);
            backward_placed = true;
        }
        if (live[state->whole[old->id]->id])
            LIST_PUSH(joint->memory, order, state->whole[old->id]);
    }
    result->graph = graph_trim(graph_reorder(state->into, order.items, order.count));
}

static void choose_chunks(chunker *state, double chunk_bytes)
{
    double rows = (double)size_most(state->region.rows);
    double wanted = fmin(ceil(node_bytes(state->region.seed) / chunk_bytes), MOST_CHUNKS);
    double each = ceil(rows / fmax(wanted, 1));
    state->rows_each = (int64_t)(each > TILE_ROWS ? ceil(each / TILE_ROWS) * TILE_ROWS : each);
    state->count = (int)ceil(rows / (double)state->rows_each);
}

chunked_graph chunk_widest_layer(const graph *joint, double chunk_bytes)
{
    chunked_graph result = {0};
    chunker state = {.region = find_chunk_region(joint), .into = graph_like(joint)};
    if (state.region.seed)
        choose_chunks(&state, chunk_bytes);
    if (state.count < 2)
        return result;
    state.whole = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    state.chunks =
        NEW_ARRAY(joint->memory, node *, (size_t)joint->nodes.count * (size_t)state.count);
    FOR_EACH (item, joint->nodes) {
        const node *old = *item;
        if (state.region.roles[old->id] == ROLE_OUTSIDE) {
            state.whole[old->id] = graph_copy_renamed(state.into, old, state.whole);
            continue;
        }
        graph_stamp_like(state.into, old);
        for (int chunk = 0; chunk < state.count; chunk++)
            chunks_of(&state, old)[chunk] = make_chunk(&state, old, chunk);
        state.whole[old->id] = join_chunks(&state, old);
        if (state.region.roles[old->id] == ROLE_TOTAL)
            result.extra += (state.count - 1) * node_bytes(old);
    }
    graph_copy_outputs(state.into, joint, state.whole);
    schedule(&state, joint, &result);
    return result;
}
