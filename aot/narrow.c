/* Puts the stored form of each narrow variable in the place of its declared one.
 *
 * Every reader gets an expansion of its own, in its own phase. So no wide copy is ever saved for
 * backward, and a fused reader, such as an embedding's lookup, expands only what it reads. The same
 * goes for the cast of a frozen weight. What a run writes is rounded once, stochastically, so that
 * changes far below the format's step still add up. */
#include "aot/aot.h"
#include "core/build.h"
#include "core/encoding.h"

#include <string.h>

enum { LONGEST_REPEATED = 8 }; /* chain of views and casts; a longer one is shared from there on */

typedef struct {
    int repeated; /* its place in a chain that each reader repeats, from 1; otherwise 0 */
    node *renamed;
    node *scales;     /* of a variable in blocks, whose codes are `renamed` */
    int first_output; /* plus one */
} node_facts;

typedef struct {
    graph *into;
    const weight_facts *weights;
    node_facts *facts;
    node *levels, *key; /* made on first use */
    phase last_rounding;
} narrowing;

bool weight_is_frozen(const weight_facts *weights, const variable *which)
{
    return which->kind == VARIABLE_PARAMETER && weights->trained.count > 0 &&
           !map_find(&weights->trained, (const void *)&which, sizeof(variable *));
}

static node *times(node *x, double factor)
{
    return node_binary(OP_MUL, x, node_real(x->graph, factor));
}

static node *word(graph *into, int32_t value)
{
    return node_full(into, REEL_I32, &no_axes, value);
}

static node *as_source(node *source)
{
    source->phase = PHASE_FORWARD;
    source->recomputed = false;
    return source;
}

static node *nf4_levels_of(narrowing *work, node *words, const block_format *format)
{
    graph *into = work->into;
    const size blocks = words->shape->sizes[0], packed = size_of(format->packed);
    const shape elements = {2, {blocks, size_of(format->block)}};
    if (!work->levels)
        work->levels = as_source(
            node_data(into, REEL_F32, &(shape){1, {size_of(COUNT_OF(nf4_levels))}}, nf4_levels));
    node *place = node_cast(node_iota(into, &(shape){1, {packed}}, 0), REEL_I32);
    words = node_reshape(words, &(shape){2, {shape_elements(words->shape), size_of(1)}});
    node *codes =
        node_binary(OP_SHIFT_RIGHT, words, node_binary(OP_MUL, place, word(into, NF4_BITS)));
    codes = node_cast(node_binary(OP_AND, codes, word(into, COUNT_OF(nf4_levels) - 1)), REEL_I64);
    codes = node_reshape(codes, &(shape){1, {shape_elements(&elements)}});
    return node_reshape(node_gather(work->levels, 0, codes), &elements);
}

static node *levels_of(narrowing *work, node *codes, encoding which)
{
    if (which == ENCODING_NF4)
        return nf4_levels_of(work, codes, block_format_of(which));
    if (which == ENCODING_INT8)
        return node_cast(codes, REEL_F32);
    node *t = times(node_cast(codes, REEL_F32), 1.0 / LARGEST_CODE);
    return node_binary(OP_MUL, node_binary(OP_MUL, t, t),
                       node_binary(OP_MUL, t, node_unary(OP_ABS, t)));
}

static node *expand(narrowing *work, const node *old)
{
    const node_facts *its = &work->facts[old->id];
    if (!its->repeated)
        return its->renamed;
    if (old->op == OP_VARIABLE && !its->scales)
        return node_convert(its->renamed, old->dtype);
    if (old->op == OP_VARIABLE) {
        node *levels = levels_of(work, its->renamed, old->is.variable->encoding);
        node *values = node_reshape(node_binary(OP_MUL, levels, its->scales), old->shape);
        return node_convert(values, old->dtype);
    }
    /* A product in bf16 reads a weight in bf16 where it lies. */
    const node *stored = work->facts[old->in[0]->id].renamed;
    if (old->op == OP_CAST && old->in[0]->op == OP_VARIABLE && stored->dtype == old->dtype &&
        old->dtype == REEL_BF16)
        return work->facts[old->in[0]->id].renamed;
    node description = *old;
    description.in = (node *[]){expand(work, old->in[0])};
    return graph_add(work->into, &description);
}

static node *expand_for(narrowing *work, const node *old, const node *reader)
{
    graph_stamp_like(work->into, reader);
    work->into->recomputed = true;
    node *made = expand(work, old);
    work->into->recomputed = reader->recomputed;
    return made;
}

/* All ranks draw alike, so their copies of a weight stay equal. */
static node *uniform_for(narrowing *work, const variable *written, const shape *extents)
{
    if (!work->key) {
        const char *name = RANDOM_COUNTER_PREFIX "rounding";
        variable wanted = {.name = name,
                           .kind = VARIABLE_STATE,
                           .dtype = REEL_I64,
                           .init = random_counter_start(work->weights->seed, name),
                           .bookkeeping = true};
        variable *counter = variable_declare(work->weights->variables, &wanted);
        if (!counter)
            error_unwind(work->into->memory->error);
        work->key = as_source(node_variable(work->into, counter));
    }
    if (work->into->phase > work->last_rounding)
        work->last_rounding = work->into->phase;
    return node_random(work->key, hash_stably(written->name, strlen(written->name)), extents);
}

/* Adds to the bits of an f32, and keeps those of the mask. */
static node *carry_into(node *x, node *addend, int32_t mask)
{
    node *bits = node_binary(OP_ADD, node_bitcast(x, REEL_I32), addend);
    return node_bitcast(node_binary(OP_AND, bits, word(x->graph, mask)), REEL_F32);
}

static void add_write(narrowing *work, variable *to, node *value)
{
    LIST_PUSH(work->into->memory, work->into->outputs,
              (graph_output){.value = value, .variable = to});
}

/* A NaN's bits could carry into its sign. */
static void write_bf16(narrowing *work, variable *to, node *x)
{
    enum { DROPPED = 1 << 16 };
    node *noise = node_cast(times(uniform_for(work, to, x->shape), DROPPED), REEL_I32);
    node *rounded = node_where(node_binary(OP_EQUAL, x, x), carry_into(x, noise, -DROPPED), x);
    add_write(work, to, node_cast(rounded, REEL_BF16));
}

static void write_quartic(narrowing *work, variable *to, node *x)
{
    enum { FRACTION = (1 << 23) - 1, EXPONENT = 0xff << 23 };
    graph *into = work->into;
    const shape blocks = shape_of_constants(&to->codes->shape);
    x = node_reshape(x, &blocks);
    node *magnitude = node_unary(OP_ABS, x);
    node *most = node_binary(OP_MAXIMUM, node_reduce(OP_MAX, magnitude, 1U << 1),
                             node_real(into, LEAST_QUARTIC_SCALE));
    /* The maximum passes a NaN on. */
    node *scale = node_binary(OP_MAXIMUM, carry_into(most, word(into, FRACTION), EXPONENT), most);
    node *share = node_binary(OP_MUL, magnitude, node_binary(OP_DIV, node_real(into, 1), scale));
    node *root = node_unary(OP_RSQRT, node_unary(OP_RSQRT, share));
    node *code = node_binary(OP_ADD, times(root, LARGEST_CODE), uniform_for(work, to, &blocks));
    code = node_binary(OP_MINIMUM, code, node_real(into, LARGEST_CODE));
    node *zero = node_real(into, 0);
    code = node_where(node_binary(OP_EQUAL, x, zero), zero,
                      node_binary(OP_MAXIMUM, code, node_real(into, 1)));
    code = node_where(node_binary(OP_LESS, x, zero), node_unary(OP_NEG, code), code);
    add_write(work, to->scales, node_cast(scale, REEL_BF16));
    add_write(work, to->codes, node_cast(code, REEL_I8));
}

/* The tape has rounded to nearest what it wrote to a variable that is declared in bf16. */
static node *unrounded(node *x, int depth)
{
    if (x->dtype != REEL_F32 && x->op == OP_WHERE && depth < LONGEST_REPEATED) {
        node *chosen = unrounded(x->in[1], depth + 1);
        return node_where(x->in[0], chosen, unrounded(x->in[2], depth + 1));
    }
    return x->op == OP_CAST && x->in[0]->dtype == REEL_F32 ? x->in[0] : node_convert(x, REEL_F32);
}

/* Returns what later readers take for the value. If they computed it again, they would need the
 * variable's old value after it has been written over. */
static node *write_narrow(narrowing *work, variable *to, node *value)
{
    if (to->codes && to->encoding != ENCODING_QUARTIC)
        error_escape(work->into->memory->error, REEL_INVALID,
                     "reel_compile: the tape writes \"%s\", which is stored with %s and so frozen",
                     to->name, block_format_of(to->encoding)->asked);
    node *exact = node_stored(value->dtype == REEL_F32 ? value : unrounded(value, 0));
    (to->codes ? write_quartic : write_bf16)(work, to, exact);
    return node_convert(exact, value->dtype);
}

static bool casts_frozen_weight(const narrowing *work, const node *op)
{
    const node *source = op->op == OP_CAST ? op->in[0] : NULL;
    while (source && node_class(source) == CLASS_VIEW)
        source = source->in[0];
    return source && source->op == OP_VARIABLE && source->is.variable->shape.rank >= 2 &&
           weight_is_frozen(work->weights, source->is.variable);
}

/* Returns whether the pass has anything to do. */
static bool find_repeated(narrowing *work, const graph *joint)
{
    bool any = false;
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        int *repeated = &work->facts[op->id].repeated;
        int before = op->op == OP_CAST || node_class(op) == CLASS_VIEW
                         ? work->facts[op->in[0]->id].repeated
                         : 0;
        if (before)
            *repeated = before < LONGEST_REPEATED ? before + 1 : 0;
        else
            *repeated = op->op == OP_VARIABLE ? op->is.variable->encoding != ENCODING_NONE
                                              : casts_frozen_weight(work, op);
        any |= *repeated > 0;
    }
    FOR_EACH (output, joint->outputs)
        any |= output->variable && output->variable->encoding != ENCODING_NONE;
    return any;
}

static void copy_node(narrowing *work, const node *old)
{
    graph *into = work->into;
    node_facts *its = &work->facts[old->id];
    graph_stamp_like(into, old);
    if (its->repeated && old->op == OP_VARIABLE) {
        variable *stored = old->is.variable;
        its->renamed = node_variable(into, stored->codes ? stored->codes : stored);
        its->scales = stored->codes ? node_variable(into, stored->scales) : NULL;
    } else if (!its->repeated) {
        node **inputs = NEW_ARRAY(into->memory, node *, old->in_count);
        for (int i = 0; i < old->in_count; i++)
            inputs[i] = expand_for(work, old->in[i], old);
        its->renamed = graph_copy(into, old, inputs);
    }
}

static void copy_output(narrowing *work, graph_output output)
{
    node_facts *its = &work->facts[output.value->id];
    node *value = expand_for(work, output.value, output.value);
    if (!output.variable || output.variable->encoding == ENCODING_NONE) {
        output.value = value;
        LIST_PUSH(work->into->memory, work->into->outputs, output);
        return;
    }
    value = write_narrow(work, output.variable, value);
    its->renamed = its->repeated ? its->renamed : value;
}

const graph *aot_store_narrow(const graph *joint, const weight_facts *weights)
{
    arena *memory = joint->memory;
    narrowing work = {graph_like(joint), weights,
                      .facts = NEW_ARRAY(memory, node_facts, joint->nodes.count)};
    if (!find_repeated(&work, joint))
        return joint;
    int *next_output = NEW_ARRAY(memory, int, joint->outputs.count);
    for (int i = joint->outputs.count - 1; i >= 0; i--) {
        int *first = &work.facts[joint->outputs.items[i].value->id].first_output;
        next_output[i] = *first;
        *first = i + 1;
    }
    FOR_EACH (item, joint->nodes) {
        copy_node(&work, *item);
        for (int i = work.facts[(*item)->id].first_output - 1; i >= 0; i = next_output[i] - 1)
            copy_output(&work, joint->outputs.items[i]);
    }
    if (work.key) {
        work.into->phase = work.last_rounding;
        add_write(&work, work.key->is.variable,
                  node_binary(OP_ADD, work.key, node_integer(work.into, 1)));
    }
    return graph_trim(work.into);
}
