/* Picks the products that run in 8 bits, and rounds each of their operands once. */
#include "aot/fp8.h"

#include "aot/fp8_scales.h"
#include "core/build.h"
#include "core/glob.h"

#include <string.h>

/* Matrix units take rows of whole 16 bytes. */
enum { SIZE_MULTIPLE = 16 };

/* A product gains in proportion to m n k, and rounding and transposing its operands costs in
 * proportion to m k + k n + m n. Their ratio is the harmonic mean of the sizes. On sm_90, layers
 * gain from 850 on, and at 640 it makes no difference. */
enum { USUAL_LEAST_SIZE = 800 };

typedef enum { COPY_SCALE, COPY_MAXIMUM, COPY_BY_ROWS, COPY_BY_COLUMNS, COPY_FORMS } copy_form;
static const char *const copy_suffixes[] = {" (e4m3 scale)", " (maximum)", " (e4m3 copy)",
                                            " (e4m3 copy, transposed)"};

/* An operand stands for values * scale. */
typedef struct {
    node *values, *scale;
} scaled;

typedef struct {
    variable *original, *copies[COPY_FORMS];
} weight;

typedef struct {
    variable *scale, *maximum;
} history;

typedef struct {
    history kept;
    node *measured;
    reel_dtype dtype;
    const char *scope;
} delayed_scale;

typedef struct {
    const fp8_options *options;
    graph *into;
    node **renamed;
    scaled *rounded;         /* by old id */
    const bool *needed_wide; /* likewise */
    name_glob except;
    bool delays;
    map names, weights_by_variable;
    LIST(delayed_scale) delayed;
} rounding;

static char *with_dots(arena *memory, const char *scope)
{
    char *dotted = arena_string(memory, scope);
    for (char *slash = dotted; (slash = strchr(slash, '/'));)
        *slash = '.';
    return dotted;
}

static bool is_excepted(const rounding *work, const node *op)
{
    if (!work->options->except)
        return false;
    char *name = with_dots(work->into->memory, op->scope);
    for (char *end = name + strlen(name); end; end = strrchr(name, '.')) {
        *end = '\0';
        if (glob_matches(&work->except, name))
            return true;
    }
    return false;
}

static void check_exceptions(const rounding *work, const graph *joint)
{
    const char *seen = NULL;
    FOR_EACH (item, joint->nodes) {
        if ((*item)->scope != seen && is_excepted(work, *item))
            return;
        seen = (*item)->scope;
    }
    error_escape(joint->memory->error, REEL_INVALID,
                 "reel_compile: fp8_except is \"%s\", which matches no scope of the step",
                 work->options->except);
}

/* A matrix as it is beneath its transposes, and whether their number is odd. */
static const node *beneath_transposes(const node *x, bool *transposed)
{
    for (*transposed = false; x->op == OP_PERMUTE; x = x->in[0])
        *transposed ^= x->is.order[0] == 1;
    return x;
}

static const node *beneath_views(const node *x)
{
    x = beneath_transposes(x, &(bool){false});
    while (x->op == OP_RESHAPE)
        x = x->in[0];
    return x;
}

/* A weight that backward expands for itself is no gradient. */
static reel_dtype dtype_for(const node *operand)
{
    const node *value = beneath_views(operand);
    return value->phase == PHASE_FORWARD || value->recomputed ? REEL_E4M3 : REEL_E5M2;
}

static bool is_chosen(const rounding *work, const node *op)
{
    if (!is_matrix_product(op) || op->in[0]->dtype != REEL_BF16 || op->phase == PHASE_UPDATE ||
        op->without_autocast)
        return false;
    const size m = op->shape->sizes[0], n = op->shape->sizes[1], k = op->in[0]->shape->sizes[1];
    const int64_t least = work->options->least_size ? work->options->least_size : USUAL_LEAST_SIZE;
    const double inverses =
        1 / (double)size_most(m) + 1 / (double)size_most(n) + 1 / (double)size_most(k);
    /* cuBLASLt has no product of two e5m2, which only a second derivative would ask for. */
    return 3 / inverses >= (double)least && size_divides(size_of(SIZE_MULTIPLE), n, NULL) &&
           size_divides(size_of(SIZE_MULTIPLE), k, NULL) &&
           (dtype_for(op->in[0]) == REEL_E4M3 || dtype_for(op->in[1]) == REEL_E4M3) &&
           !is_excepted(work, op);
}

static variable *declared(variable_table *table, const variable *wanted, error_slot *error)
{
    variable *found = variable_find(table, wanted->name);
    if (!found || wanted->kind != VARIABLE_COPY)
        found = variable_declare(table, wanted);
    if (!found)
        error_unwind(error);
    else if (found->kind != wanted->kind || found->original != wanted->original)
        error_escape(error, REEL_INVALID,
                     "reel_compile: fp8 needs the name \"%s\" for a variable of its own",
                     wanted->name);
    return found;
}

static variable *variable_behind(const node *x)
{
    while (node_class(x) == CLASS_VIEW || x->op == OP_CAST || x->op == OP_ALL_GATHER)
        x = x->in[0];
    return x->op == OP_VARIABLE ? variable_whole(x->is.variable) : NULL;
}

/* After the product's weight if it has one, since two models of a context may share a scope. */
static const char *name_for(rounding *work, const node *product, const node *x)
{
    arena *memory = work->into->memory;
    const variable *left = variable_behind(product->in[0]);
    const variable *right = variable_behind(product->in[1]);
    const char *owner = right ? right->name : left ? left->name : with_dots(memory, product->scope);
    const char *role = variable_behind(x)          ? "value"
                       : x->phase == PHASE_FORWARD ? "input"
                                                   : "gradient";
    const char *name = arena_printf(memory, "fp8.%s%s%s", owner, *owner ? "." : "", role);
    int *uses = map_find(&work->names, name, strlen(name));
    if (!uses)
        map_set(&work->names, name, strlen(name), uses = NEW(memory, int));
    return ++*uses == 1 ? name : arena_printf(memory, "%s%d", name, *uses);
}

static variable *scalar_state(variable_table *table, arena *memory, const char *name,
                              const char *part, double start)
{
    const variable wanted = {.name = arena_printf(memory, "%s.%s", name, part),
                             .kind = VARIABLE_STATE,
                             .dtype = REEL_F32,
                             .init = {INIT_CONSTANT, start, 0},
                             .bookkeeping = true};
    return declared(table, &wanted, memory->error);
}

static history history_named(variable_table *table, arena *memory, const char *name, double scale)
{
    return (history){scalar_state(table, memory, name, "scale", scale),
                     scalar_state(table, memory, name, "maximum", 0)};
}

static scaled round_value(rounding *work, const node *product, const node *old)
{
    graph *into = work->into;
    node *x = work->renamed[old->id];
    const reel_dtype dtype = dtype_for(old);
    into->phase = old->phase;
    into->recomputed = old->recomputed; /* an expansion for one reader is rounded only for that */
    node *maximum = fp8_maximum(x), *scale;
    if (work->delays) {
        const history kept = history_named(work->options->weights->variables, into->memory,
                                           name_for(work, product, old), fp8_first_scale(dtype));
        LIST_PUSH(into->memory, work->delayed,
                  (delayed_scale){kept, maximum, dtype, product->scope});
        scale = node_variable(into, kept.scale);
    } else {
        scale = fp8_exact_scale(maximum, dtype);
    }
    return (scaled){fp8_rounded(x, scale, dtype), scale};
}

static scaled round_weight(node *value)
{
    node *scale = fp8_exact_scale(fp8_maximum(value), REEL_E4M3);
    return (scaled){fp8_rounded(value, scale, REEL_E4M3), scale};
}

/* The scale that the last update gave a weight's copies, and the maximum that it left. Copies are
 * not saved, so this lets a resumed run make the same ones. */
static history history_of_copies(variable_table *table, arena *memory, const variable *original)
{
    const char *name = arena_printf(memory, "fp8.%s.copy", variable_whole(original)->name);
    return history_named(table, memory, name, fp8_scale_of_zero_weight);
}

static node *form_of(scaled rounded, node *maximum, copy_form form)
{
    return form == COPY_SCALE     ? rounded.scale
           : form == COPY_MAXIMUM ? maximum
           : form == COPY_BY_ROWS ? rounded.values
                                  : node_transpose(rounded.values, 0, 1);
}

node *fp8_copy_value(variable_table *variables, const variable *copy, node *original)
{
    graph *into = original->graph;
    const history last = history_of_copies(variables, into->memory, copy->original);
    node *maximum = fp8_maximum(original);
    node *scale = node_where(node_binary(OP_EQUAL, maximum, node_variable(into, last.maximum)),
                             node_variable(into, last.scale), fp8_weight_scale(maximum));
    for (int form = 0; form < COPY_FORMS; form++)
        if (strcmp(copy->name + strlen(copy->original->name), copy_suffixes[form]) == 0)
            return form_of((scaled){fp8_rounded(original, scale, REEL_E4M3), scale}, maximum,
                           (copy_form)form);
    return NULL;
}

static node *read_copy(rounding *work, variable *original, copy_form form)
{
    arena *memory = work->into->memory;
    weight *its = map_find(&work->weights_by_variable, (void *)&original, sizeof(variable *));
    if (!its) {
        its = arena_copy(memory, &(weight){.original = original}, sizeof(weight));
        map_set(&work->weights_by_variable, (void *)&original, sizeof(variable *), its);
    }
    const int64_t *sizes = original->shape.sizes;
    const reel_shape shapes[] = {REEL_SCALAR, REEL_SCALAR, original->shape,
                                 REEL_SHAPE(sizes[1], sizes[0])};
    const variable wanted = {.name =
                                 arena_printf(memory, "%s%s", original->name, copy_suffixes[form]),
                             .kind = VARIABLE_COPY,
                             .dtype = shapes[form].rank ? REEL_E4M3 : REEL_F32,
                             .shape = shapes[form],
                             .original = original};
    its->copies[form] = declared(work->options->weights->variables, &wanted, memory->error);
    return node_variable(work->into, its->copies[form]);
}

/* Frozen weights and those of 16 bits are rounded in each run like any value, and so take no more
 * memory. */
static bool is_cast_weight(const rounding *work, const node *x)
{
    if (x->op != OP_CAST || x->is.cast != CAST_AUTOCAST || x->in[0]->op != OP_VARIABLE ||
        x->in[0]->dtype != REEL_F32)
        return false;
    const variable *whole = variable_whole(x->in[0]->is.variable);
    return whole->kind == VARIABLE_PARAMETER && !weight_is_frozen(work->options->weights, whole);
}

static scaled round_operand(rounding *work, const node *product, int number)
{
    bool transposed;
    const node *matrix = beneath_transposes(product->in[number], &transposed);
    const node *x = beneath_views(matrix);
    scaled *known = &work->rounded[x->id], made;
    work->into->phase = PHASE_FORWARD;
    if (is_cast_weight(work, matrix) && work->options->copies_weights) {
        /* Both operands must be contiguous along k. */
        const bool by_rows = transposed == (number == 1);
        variable *original = matrix->in[0]->is.variable;
        made = (scaled){read_copy(work, original, by_rows ? COPY_BY_ROWS : COPY_BY_COLUMNS),
                        read_copy(work, original, COPY_SCALE)};
        transposed = number == 1;
    } else {
        if (!known->values)
            *known = is_cast_weight(work, matrix) ? round_weight(work->renamed[x->in[0]->id])
                                                  : round_value(work, product, x);
        graph_stamp_like(work->into, product);
        made = *known;
        /* Kept for backward, the rounded weights of a whole model would all exist at once. */
        if (product->phase > x->phase && variable_behind(x) && !is_cast_weight(work, matrix)) {
            work->into->recomputed = true;
            made.values = fp8_rounded(work->renamed[x->id], made.scale, made.values->dtype);
            work->into->recomputed = product->recomputed;
        }
        made.values = node_reshape(made.values, matrix->shape);
    }
    made.values = transposed ? node_transpose(made.values, 0, 1) : made.values;
    return made;
}

/* For each node, whether anything reads it but the pointwise work of the update. */
static const bool *find_needed_wide(const graph *joint)
{
    bool *needed = NEW_ARRAY(joint->memory, bool, joint->nodes.count);
    FOR_EACH (output, joint->outputs)
        needed[output->value->id] = true;
    for (int id = joint->nodes.count - 1; id >= 0; id--) {
        const node *user = joint->nodes.items[id];
        const bool needs = node_class(user) == CLASS_VIEW
                               ? needed[id]
                               : node_class(user) != CLASS_POINTWISE || user->phase != PHASE_UPDATE;
        for (int i = 0; i < user->in_count; i++)
            needed[user->in[i]->id] |= needs;
    }
    return needed;
}

/* Its operands have left a gradient 30 times further off than bf16 does, so on its way to the
 * update it can do with half the bytes. */
static node *kept_in_bf16(node *gradient)
{
    return node_cast(node_stored(node_cast(gradient, REEL_BF16)), gradient->dtype);
}

static node *scaled_product(rounding *work, const node *old)
{
    graph_stamp_like(work->into, old);
    const scaled a = round_operand(work, old, 0), b = round_operand(work, old, 1);
    if (work->options->calibrates)
        return graph_copy_renamed(work->into, old, work->renamed);
    work->into->phase = old->phase;
    node *made =
        node_make(work->into, (node){.op = OP_SCALED_MATMUL,
                                     .dtype = old->dtype,
                                     .in = (node *[]){a.values, b.values, a.scale, b.scale},
                                     .in_count = 4});
    return old->dtype == REEL_F32 && !work->needed_wide[old->id] ? kept_in_bf16(made) : made;
}

static void write_variable(graph *into, variable *which, node *value)
{
    LIST_PUSH(into->memory, into->outputs, (graph_output){value, NULL, which});
}

/* The scale comes from the old weight, so that the update can round the new one as it makes it. */
static void update_copies(rounding *work, const weight *its, const node *updated)
{
    graph *into = work->into;
    graph_stamp_like(into, updated);
    node *value = work->renamed[updated->id], *maximum = fp8_maximum(value);
    node *scale = fp8_weight_scale(read_copy(work, its->original, COPY_MAXIMUM));
    const scaled rounded = {fp8_rounded(value, scale, REEL_E4M3), scale};
    for (int form = 0; form < COPY_FORMS; form++)
        if (its->copies[form])
            write_variable(into, its->copies[form], form_of(rounded, maximum, (copy_form)form));
    const history kept =
        history_of_copies(work->options->weights->variables, into->memory, its->original);
    write_variable(into, kept.scale, scale);
    write_variable(into, kept.maximum, maximum);
}

static void update_weights(rounding *work, const graph *joint)
{
    FOR_EACH (output, joint->outputs) {
        const weight *its =
            map_find(&work->weights_by_variable, (void *)&output->variable, sizeof(variable *));
        if (its)
            update_copies(work, its, output->value);
    }
}

static void update_scales(rounding *work)
{
    graph *into = work->into;
    into->phase = PHASE_UPDATE;
    FOR_EACH (each, work->delayed) {
        into->scope = each->scope;
        const fp8_history old = {node_variable(into, each->kept.scale),
                                 node_variable(into, each->kept.maximum)};
        const fp8_history now =
            fp8_follow(old, each->measured, each->dtype, work->options->calibrates);
        write_variable(into, each->kept.scale, now.scale);
        write_variable(into, each->kept.maximum, now.maximum);
    }
}

const graph *aot_fp8(const graph *joint, const fp8_options *options)
{
    arena *memory = joint->memory;
    rounding work = {.options = options,
                     .into = graph_like(joint),
                     .renamed = NEW_ARRAY(memory, node *, joint->nodes.count),
                     .rounded = NEW_ARRAY(memory, scaled, joint->nodes.count),
                     .needed_wide = find_needed_wide(joint),
                     .names = {.memory = memory},
                     .weights_by_variable = {.memory = memory}};
    if (options->except && glob_parse(memory, options->except, &work.except))
        check_exceptions(&work, joint);
    FOR_EACH (item, joint->nodes)
        work.delays |= options->may_delay && (*item)->phase == PHASE_BACKWARD;
    FOR_EACH (item, joint->nodes)
        work.renamed[(*item)->id] = is_chosen(&work, *item)
                                        ? scaled_product(&work, *item)
                                        : graph_copy_renamed(work.into, *item, work.renamed);
    if (!options->calibrates) {
        graph_copy_outputs(work.into, joint, work.renamed);
        update_weights(&work, joint);
    }
    update_scales(&work);
    return graph_trim(work.into);
}
