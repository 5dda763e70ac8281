/* Brings reductions into the forms that kernels can run, and splits those too long for one block.
 *
 * The splits depend on shapes and on the kind of device alone, so sums keep a fixed order. */
#include "core/build.h"
#include "core/evaluate.h"
#include "core/integers.h"
#include "inductor/plan/plan.h"
#include "inductor/rewrite/rewrite.h"

enum {
    UNROLLED = 8, /* elements or fewer are combined by pointwise ops, which fuse more freely */
    SHORT_RUN = 128,
    LEAST_IN_RUNS = 1 << 20,    /* elements, which take as long to read as a launch does */
    LEAST_PEAKED = 1024,        /* elements */
    PIECE = 8192,               /* what one block reduces of a row that is split */
    LONGEST_ROW = 1 << 17,      /* that stays whole when its kernel goes on to use the result */
    SHORT_STRIDED_ROW = 128,    /* short enough to walk whatever comes before or after it */
    LONGEST_STRIDED_ROW = 4096, /* on a GPU; a CPU's caches take strided walks badly */
    LONGEST_CHAIN = 512, /* of additions to one sum; its rounding error grows with their number */
};

typedef struct {
    const target *on;
    op_kind op;
    bool feeds_back;  /* the result is broadcast over the input's shape again */
    bool beside_rows; /* it sums columns whose rows are reduced too, maybe in the same kernel */
    size row; /* if it runs over several rows that other reductions take singly: their length */
    const node *summed;    /* whose epilogue might start it */
    operand_place operand; /* or the product that reads what it sums */
    int64_t segments;      /* of all the partial reductions that could share its kernel */
} request;

static node *reduced(op_kind op, node *x, size outer, size length, size inner, int64_t blocks)
{
    node *input = node_reshape(x, &(shape){3, {outer, length, inner}});
    return graph_add(x->graph,
                     &(node){.op = op,
                             .dtype = x->dtype,
                             .shape = &(shape){3, {outer, size_of(larger(blocks, 1)), inner}},
                             .in = &input,
                             .in_count = 1,
                             .is = {.axes = 2, .partial = blocks > 0}});
}

static node *reduced_rows(op_kind op, node *x, size outer, size length, size inner)
{
    return reduced(op, x, outer, length, inner, 0);
}

/* Enough blocks to fill the device, and few enough that their results cost little to add up. A
 * kernel that does not reduce its rows too has a block for each tile of columns. */
static int64_t blocks_wanted(const request *how, int64_t columns)
{
    const target *on = how->on;
    if (!on->cuda)
        return 64;
    const int64_t tiles = how->beside_rows ? 1 : divide_up(larger(columns, 1), COLUMN_TILE);
    return larger(2 * (int64_t)on->processors / tiles, 1);
}

/* A divisor of the length spares the padding, and a multiple of 8 keeps accesses wide. */
static size piece_of(size length, int64_t longest)
{
    for (int64_t step = 8; step > 0; step /= 8)
        for (int64_t piece = longest; piece >= longest / 16; piece -= step)
            if (size_divides(size_of(piece), length, NULL))
                return size_of(piece);
    return size_of(longest);
}

/* A GPU's block has several threads down each of a few columns. */
static int64_t blocks_for_accuracy(const request *how, int64_t rows, int64_t columns)
{
    const int64_t narrow =
        how->on->cuda ? (how->beside_rows ? 2048 : 1024) / larger(columns, 1) : 0;
    const int64_t threads_down = larger(narrow, how->on->cuda && !how->beside_rows ? 4 : 1);
    return how->op == OP_SUM ? (rows - 1) / (LONGEST_CHAIN * threads_down) + 1 : 1;
}

static node *reduce_run(const request *how, node *x, size outer, size length, size inner);

/* `outer` is 1, or the number of segments. */
static node *reduce_columns(const request *how, node *x, size outer, size length, size inner)
{
    size segments = size_is(outer, 1) ? size_of(how->segments) : outer, rows;
    if (!size_divides(segments, size_mul(outer, length), &rows) ||
        size_most(rows) <= SHORT_STRIDED_ROW) {
        segments = outer;
        rows = length;
    }
    const int64_t possible = (size_most(rows) - 1) / (how->on->cuda ? 8 : 48) + 1;
    const int64_t usual =
        smaller(possible, larger(blocks_wanted(how, size_most(inner)) / segments.constant, 1));
    const int64_t accurate = blocks_for_accuracy(how, size_most(rows), size_most(inner));
    const int64_t blocks = how->on->cuda ? round_up(accurate, usual) : larger(accurate, usual);
    x = reduced(how->op, x, segments, rows, inner, blocks);
    const size left = size_of(blocks * segments.constant / outer.constant);
    request rest = *how;
    rest.segments = 1;
    if (blocks > usual || left.constant <= UNROLLED || left.constant > LONGEST_STRIDED_ROW)
        return reduce_run(&rest, x, outer, left, inner);
    return reduced_rows(how->op, x, outer, left, inner);
}

static node *reduce_in_pieces(const request *how, node *x, size outer, size length, size inner)
{
    /* Pieces that are the rows of other reductions can share their kernel. */
    const bool by_rows = size_is(inner, 1) && !size_is(how->row, 0);
    size piece =
        by_rows ? how->row : piece_of(length, size_is(inner, 1) ? PIECE : SHORT_STRIDED_ROW);
    size pieces = size_ceil_div(length, piece), padded = size_mul(pieces, piece);
    if (!size_equal(padded, length))
        x = node_pad(node_reshape(x, &(shape){3, {outer, length, inner}}), 1, size_of(0), padded, 1,
                     op_identity(how->op, x->dtype));
    x = reduced_rows(how->op, x, size_mul(outer, pieces), piece, inner);
    request rest = *how;
    rest.row = size_of(0);
    return reduce_run(&rest, x, outer, pieces, inner);
}

static node *unrolled(op_kind op, node *x, size outer, int64_t length, size inner)
{
    op_kind pointwise = op == OP_SUM       ? OP_ADD
                        : op == OP_PRODUCT ? OP_MUL
                        : op == OP_MAX     ? OP_MAXIMUM
                                           : OP_MINIMUM;
    x = node_reshape(x, &(shape){3, {outer, size_of(length), inner}});
    node *result = node_slice(x, 1, size_of(0), size_of(1), 1);
    for (int64_t i = 1; i < length; i++)
        result = node_binary(pointwise, result, node_slice(x, 1, size_of(i), size_of(1), 1));
    return result;
}

/* Columns that one kernel can hold while it goes on to use their sums are better left to that. */
static bool is_too_long_to_hold(const request *how, size outer, size length)
{
    const bool held = how->feeds_back && size_is(outer, 1);
    return size_most(length) > (held ? LONGEST_STRIDED_ROW : SHORT_STRIDED_ROW);
}

static bool suits_epilogue(const request *how, const node *x, size outer, size length)
{
    return how->summed && !how->beside_rows && node_elements(x) == node_elements(how->summed) &&
           is_too_long_to_hold(how, outer, length);
}

/* Finishes what an epilogue has started. */
static node *reduce_parts(const request *how, node *x, size outer, size parts, size inner)
{
    request rest = *how;
    rest.summed = NULL;
    return size_most(parts) <= LONGEST_STRIDED_ROW ? reduced_rows(how->op, x, outer, parts, inner)
                                                   : reduce_run(&rest, x, outer, parts, inner);
}

/* Whether an epilogue should start a sum along whole rows of a product. One that feeds back cannot
 * wait for a second kernel. */
static bool starts_with_runs(const request *how, const node *x, size length, size inner)
{
    const node *product = how->summed;
    return product && !how->feeds_back && node_elements(x) == node_elements(product) &&
           node_elements(x) >= LEAST_IN_RUNS && size_most(length) > SHORT_STRIDED_ROW &&
           can_sum_runs(how->on, product, size_of(SUMMED_RUN), inner) &&
           size_divides(product->shape->sizes[product->shape->rank - 1], length, NULL);
}

/* Whether the product that reads x should start its sum, since the kernel that makes x cannot. */
static bool suits_reader(const request *how, const node *x, size outer, size length, size inner)
{
    const size band = size_of(TALLEST_BAND);
    if (!how->operand.product || !is_too_long_to_hold(how, outer, length) ||
        !size_divides(band, length, NULL) || !can_sum_operand(how->on, how->operand, band, inner))
        return false;
    const node *operand = how->operand.product->in[2 * (size_t)how->operand.term];
    return node_elements(x) == node_elements(operand) &&
           (node_class(view_base(operand)) != CLASS_POINTWISE ||
            (how->beside_rows && size_most(inner) > WIDEST_SUMMED_ROW));
}

static node *reduce_by_bands(const request *how, node *x, size outer, size length, size inner,
                             size band)
{
    const size bands = size_floor_div(length, band);
    x = reduced_rows(how->op, x, size_mul(outer, bands), band, inner);
    return reduce_parts(how, x, outer, bands, inner);
}

/* Whether each of a few samples has column sums of its own, too long for one thread. */
static bool has_segments(const target *on, size outer, size length, size inner)
{
    enum { MOST_SEGMENTS = 1 << 16 };
    return on->cuda && !size_is(inner, 1) && size_is_constant(outer) && outer.constant > 1 &&
           outer.constant <= MOST_SEGMENTS && size_most(length) > SHORT_STRIDED_ROW;
}

/* Reduces the middle axis of x, seen as [outer, length, inner]. */
static node *reduce_run(const request *how, node *x, size outer, size length, size inner)
{
    const target *on = how->on;
    int64_t longest = size_most(length), rows = size_most(size_mul(outer, inner));
    const bool segmented = has_segments(on, outer, length, inner);
    bool whole;
    if (size_is(length, 1))
        return x;
    if (starts_with_runs(how, x, length, inner)) {
        const size runs = size_floor_div(length, size_of(SUMMED_RUN));
        x = reduced_rows(how->op, x, size_mul(outer, runs), size_of(SUMMED_RUN), inner);
        request rest = *how;
        rest.row = size_of(0);
        return reduce_run(&rest, x, outer, runs, inner);
    }
    const bool early = suits_epilogue(how, x, outer, length);
    const int64_t band = early ? band_for(on, how->summed, length, inner) : 0;
    const int64_t blocks = early && size_is(outer, 1) ? summing_blocks(on, how->summed, inner) : 0;
    if (blocks)
        return reduce_parts(how, reduced(how->op, x, outer, length, inner, blocks), outer,
                            size_of(blocks), inner);
    if (band)
        return reduce_by_bands(how, x, outer, length, inner, size_of(band));
    if (suits_reader(how, x, outer, length, inner))
        return reduce_by_bands(how, x, outer, length, inner, size_of(TALLEST_BAND));
    if (size_is_constant(length) && longest <= UNROLLED && !how->feeds_back &&
        !size_is(size_mul(outer, inner), 1))
        return unrolled(how->op, x, outer, longest, inner);
    if (size_is(inner, 1))
        whole = longest <= (how->feeds_back ? LONGEST_ROW : PIECE) ||
                (rows >= 256 && (how->feeds_back || longest <= LONGEST_ROW));
    else
        whole = longest <= SHORT_STRIDED_ROW ||
                (on->cuda && longest <= LONGEST_STRIDED_ROW &&
                 (how->feeds_back || (!size_is(outer, 1) && !segmented)));
    if (whole)
        return reduced_rows(how->op, x, outer, length, inner);
    if (size_is(inner, 1) || (!size_is(outer, 1) && !segmented))
        return reduce_in_pieces(how, x, outer, length, inner);
    return reduce_columns(how, x, outer, length, inner);
}

/* Where the run of reduced axes that ends before `end` starts. */
static int run_start(const shape *extents, unsigned axes, int end)
{
    while (end > 0 && (axes >> (end - 1) & 1 || size_is(extents->sizes[end - 1], 1)))
        end--;
    return end;
}

/* One step for each run of neighbouring axes, the innermost first. `left` is x's shape so far. */
static node *reduce_runs(const request *how, node *x, unsigned axes, shape *left)
{
    for (int end = left->rank; end > 0; end--) {
        const int first = run_start(left, axes, end);
        x = reduce_run(how, x, shape_product(left, 0, first), shape_product(left, first, end),
                       shape_product(left, end, left->rank));
        while (end > first)
            left->sizes[--end] = size_of(1);
    }
    return x;
}

/* The axes to reduce before the others. A short innermost run, such as a group's channels in an
 * image with its channels last, goes last. Taken first, it would leave a result nearly as large as
 * the input. */
static unsigned earlier_axes(const shape *extents, unsigned axes)
{
    const int first = run_start(extents, axes, extents->rank);
    const unsigned outer_axes = axes & ((1U << first) - 1);
    int64_t inner = size_most(shape_product(extents, first, extents->rank)), outer = 1;
    for (int axis = 0; axis < first; axis++)
        outer *= outer_axes >> axis & 1 ? size_most(extents->sizes[axis]) : 1;
    return inner > 1 && inner <= SHORT_RUN && outer > inner ? outer_axes : axes;
}

/* No kernel could go on from the earlier step to use the result. */
static node *reduce_axes(const request *how, node *x, unsigned axes)
{
    shape left = *x->shape;
    const unsigned earlier = earlier_axes(&left, axes);
    request first_step = *how;
    first_step.feeds_back = false;
    if (earlier != axes)
        x = reduce_runs(&first_step, x, earlier, &left);
    return reduce_runs(how, x, axes, &left);
}

/* For each node, the largest value that pointwise work makes of it within its phase. */
static int64_t *find_widest_uses(const graph *old)
{
    int64_t *widest = NEW_ARRAY(old->memory, int64_t, old->nodes.count);
    for (int id = old->nodes.count - 1; id >= 0; id--) {
        const node *user = old->nodes.items[id];
        if (node_class(user) != CLASS_POINTWISE && node_class(user) != CLASS_VIEW)
            continue;
        int64_t own = size_most(shape_elements(user->shape));
        int64_t reach = own > widest[id] ? own : widest[id];
        for (int i = 0; i < user->in_count; i++)
            if (user->in[i]->phase == user->phase && widest[user->in[i]->id] < reach)
                widest[user->in[i]->id] = reach;
    }
    return widest;
}

typedef struct {
    const target *on;
    node **now;
    const node **summed;
    const operand_place *operands;
    map fed_back;  /* the kinds of reduction of which one feeds back */
    map rows;      /* the reductions along a last axis, by their elements and its length */
    map segmented; /* the numbers of segments, by the key of their columns */
} reduction_pass;

typedef struct {
    int64_t elements, results, axes, phase;
} reduction_kind;

static reduction_kind kind_of(const node *reduction)
{
    return (reduction_kind){size_most(shape_elements(reduction->in[0]->shape)),
                            size_most(shape_elements(reduction->shape)), reduction->is.axes,
                            reduction->phase};
}

/* Reductions of one kind take one form, so that they can share a kernel. An update is left out: it
 * reduces many tensors side by side, and there short, equal blocks serve best. */
static void find_feedback(reduction_pass *pass, const graph *old)
{
    const int64_t *widest = find_widest_uses(old);
    FOR_EACH (at, old->nodes) {
        if (node_class(*at) != CLASS_REDUCTION || (*at)->phase == PHASE_UPDATE)
            continue;
        reduction_kind kind = kind_of(*at);
        if (widest[(*at)->id] == kind.elements)
            map_set(&pass->fed_back, &kind, sizeof kind, *at);
    }
}

static void find_rows(reduction_pass *pass, const graph *old)
{
    FOR_EACH (at, old->nodes) {
        int last = (*at)->shape->rank - 1;
        if (node_class(*at) != CLASS_REDUCTION || last < 0 || (*at)->is.axes != 1U << last)
            continue;
        int64_t key[] = {kind_of(*at).elements, size_most((*at)->in[0]->shape->sizes[last])};
        map_set(&pass->rows, key, sizeof key, *at);
    }
}

/* The `row` of a request. */
static size row_within(const reduction_pass *pass, const node *reduction)
{
    const shape *extents = reduction->in[0]->shape;
    if (!pass->on->cuda || reduction->phase != PHASE_BACKWARD || node_elements(reduction) > 1 ||
        extents->rank < 2)
        return size_of(0);
    const size last = extents->sizes[extents->rank - 1];
    const int64_t key[] = {node_elements(reduction->in[0]), size_most(last)};
    const bool suits = size_least(last) >= SHORT_RUN && size_most(last) <= PIECE;
    return suits && map_find(&pass->rows, key, sizeof key) ? last : size_of(0);
}

/* The first step of a reduction, as [outer, length, inner]. */
static shape first_step_of(const node *reduction)
{
    const shape *extents = reduction->in[0]->shape;
    const unsigned axes = earlier_axes(extents, reduction->is.axes);
    int end = extents->rank;
    while (end > 0 && (!(axes >> (end - 1) & 1) || size_is(extents->sizes[end - 1], 1)))
        end--;
    const int first = run_start(extents, axes, end);
    return (shape){3,
                   {shape_product(extents, 0, first), shape_product(extents, first, end),
                    shape_product(extents, end, extents->rank)}};
}

typedef struct {
    int64_t elements, columns, phase;
} columns_key;

static columns_key columns_of(const node *reduction)
{
    return (columns_key){node_elements(reduction->in[0]),
                         size_most(first_step_of(reduction).sizes[2]), reduction->phase};
}

/* Sums over a whole batch take the segments of the sums for each sample, to share their kernel. */
static void find_segments(reduction_pass *pass, const graph *old)
{
    FOR_EACH (at, old->nodes) {
        if (node_class(*at) != CLASS_REDUCTION)
            continue;
        const shape step = first_step_of(*at);
        const columns_key key = columns_of(*at);
        if (has_segments(pass->on, step.sizes[0], step.sizes[1], step.sizes[2]))
            map_set(&pass->segmented, &key, sizeof key,
                    arena_copy(old->memory, &step.sizes[0].constant, sizeof(int64_t)));
    }
}

/* A total of totals, such as the norm of all gradients, needs no last step for each of them: their
 * pieces go straight into the one cat. NULL for anything else. */
static node *pieces_of_totals(op_kind op, node *x)
{
    const node *cat = without_reshapes(x);
    if (cat->op != OP_CAT)
        return NULL;
    node **parts = NEW_ARRAY(x->graph->memory, node *, cat->in_count);
    for (int i = 0; i < cat->in_count; i++) {
        node *part = without_reshapes(cat->in[i]);
        if (part->op != op || !size_is(shape_elements(part->shape), 1))
            return NULL;
        node *pieces = without_reshapes(part->in[0]);
        part = pieces->op == op ? pieces : part;
        parts[i] = node_reshape(part, &(shape){1, {shape_elements(part->shape)}});
    }
    return node_cat(parts, cat->in_count, 0);
}

/* The values of which `op` takes the largest magnitude, or NULL. */
static node *measured_by(const node *op, node *x)
{
    x = without_reshapes(x);
    if (op->op != OP_MAX || x->op != OP_ABS || dtype_computed(x->dtype) != REEL_F32 ||
        !size_is(shape_elements(op->shape), 1) || node_elements(x) < LEAST_PEAKED)
        return NULL;
    x = x->in[0];
    return x->op == OP_CAST && dtype_is_narrow(x->in[0]->dtype) && x->dtype == REEL_F32 ? x->in[0]
                                                                                        : x;
}

/* All the zeros that peaks start from are written at the start of the run, in one launch. */
static node *peak_of(node *x)
{
    graph *into = x->graph;
    const phase own = into->phase;
    into->phase = PHASE_FORWARD;
    node *zero = copy_of(node_full(into, REEL_F32, &(shape){0}, 0));
    into->phase = own;
    return node_make(into, (node){.op = OP_PEAK, .in = (node *[]){x, zero}, .in_count = 2});
}

static node *shape_reduction(const reduction_pass *pass, const node *old)
{
    node *x = pass->now[old->in[0]->id];
    graph *into = x->graph;
    graph_stamp_like(into, old);
    reduction_kind kind = kind_of(old);
    if (kind.elements == 0)
        return node_constant(into, old->dtype, old->shape, op_identity(old->op, old->dtype));
    node *measured = pass->on->cuda ? measured_by(old, x) : NULL;
    if (measured)
        return node_convert(node_reshape(peak_of(measured), old->shape), old->dtype);
    node *pieces = size_is(shape_elements(old->shape), 1) ? pieces_of_totals(old->op, x) : NULL;
    const columns_key columns = columns_of(old);
    const int64_t rows[] = {columns.elements, columns.columns};
    const int64_t *segments = map_find(&pass->segmented, &columns, sizeof columns);
    request how = {.on = pass->on,
                   .op = old->op,
                   .feeds_back = pieces || map_find(&pass->fed_back, &kind, sizeof kind),
                   .beside_rows = map_find(&pass->rows, rows, sizeof rows) != NULL,
                   .row = pieces ? size_of(0) : row_within(pass, old),
                   .summed = pass->summed[old->id],
                   .operand = pass->operands[old->id],
                   .segments = segments ? *segments : 1};
    x = node_convert(pieces ? pieces : x, dtype_is_narrow(old->dtype) ? REEL_F32 : old->dtype);
    x = reduce_axes(&how, x, pieces ? 1 : old->is.axes);
    return node_convert(node_reshape(x, old->shape), old->dtype);
}

graph *shape_reductions(const graph *old, const target *on)
{
    graph *into = graph_like(old);
    reduction_pass pass = {.on = on,
                           .now = NEW_ARRAY(old->memory, node *, old->nodes.count),
                           .summed = find_summed_ops(old),
                           .operands = find_summed_operands(old),
                           .fed_back = {.memory = old->memory},
                           .rows = {.memory = old->memory},
                           .segmented = {.memory = old->memory}};
    find_feedback(&pass, old);
    find_rows(&pass, old);
    find_segments(&pass, old);
    FOR_EACH (at, old->nodes)
        pass.now[(*at)->id] = node_class(*at) == CLASS_REDUCTION
                                  ? shape_reduction(&pass, *at)
                                  : graph_copy_renamed(into, *at, pass.now);
    graph_copy_outputs(into, old, pass.now);
    return graph_trim(into);
}
