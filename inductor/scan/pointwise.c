/* Writes the functions that scan_pointwise.cuh and scan_pointwise.h call. The elements form rows
 * along their last axis, and every operand is read through its strides, broadcast to them. */
#include "inductor/scan/pointwise.h"

#include "core/scan.h"
#include "inductor/emit/scalar.h"
#include "inductor/launch/slot.h"
#include "inductor/launch/writer.h"
#include "inductor/plan/view.h"

enum { THREADS = 64, LANES = 256, VALUES_AHEAD = 48, MOST_AHEAD = 16 };

typedef struct {
    writer code;
    arena *memory;
    const scan_attributes *is;
    shape elements;
    /* The fields of the three structs, and the statements of the five functions. */
    text places, state, slices;
    text locate, begin, load, advance, end;
    int place_count;
} printing;

/* All results must have every element, so that each is written by just one thread. */
static bool find_elements(const graph *body, shape *elements)
{
    *elements = *body->outputs.items[0].value->shape;
    bool fits = true;
    FOR_EACH (output, body->outputs)
        fits &= shape_equal(output->value->shape, elements);
    FOR_EACH (each, body->nodes)
        fits &= is_elementwise(*each);
    return fits;
}

static size count_columns(const shape *elements)
{
    return elements->rank ? elements->sizes[elements->rank - 1] : size_of(1);
}

static size count_rows(const shape *elements)
{
    return shape_product(elements, 0, elements->rank - 1);
}

/* An element's offset in a view of one step. The part that the row decides is found once. */
static const char *offset_in(printing *self, view step)
{
    arena *memory = self->memory;
    const shape *all = &self->elements;
    view_expand(&step, all);
    const int place = self->place_count++;
    text sum = {.memory = memory};
    for (int axis = 0; axis < all->rank - 1; axis++)
        if (!size_is(all->sizes[axis], 1) && !size_is(step.strides[axis], 0))
            text_printf(&sum, " + row / %s %% %s * %s",
                        code_for_size(memory, shape_product(all, axis + 1, all->rank - 1)),
                        code_for_size(memory, all->sizes[axis]),
                        code_for_size(memory, step.strides[axis]));
    text_line(&self->places, "i64 at%d;", place);
    text_line(&self->locate, "row_of.at%d = 0%s;", place, text_string(&sum));
    return arena_printf(
        memory, "row_of->at%d + column * %s", place,
        code_for_size(memory, all->rank ? step.strides[all->rank - 1] : size_of(0)));
}

/* Passes a tensor, and spells its element. */
static const char *element_of(printing *self, const char *kind, int number, const view *tensor,
                              bool has_steps, bool writes)
{
    const char *name = arena_printf(self->memory, "%s%d", kind, number);
    pass_pointer(&self->code, name, tensor, writes);
    if (!has_steps)
        return arena_printf(self->memory, "a->%s[%s]", name, offset_in(self, *tensor));
    return arena_printf(self->memory, "a->%s[%s + step * %s]", name,
                        offset_in(self, view_of_first_step(tensor)),
                        code_for_size(self->memory, tensor->strides[0]));
}

static const char *read_argument(printing *self, int number)
{
    const scan_attributes *is = self->is;
    const view *given = &self->code.at->inputs[number];
    const bool sliced = number >= is->carries && number < is->carries + is->slices;
    const char *element = element_of(self, "input", number, given, sliced, false);
    if (sliced) {
        /* As it is stored, so that nothing waits for the load before its step. */
        text_line(&self->slices, "%s v%d;", stored_type(given->dtype), number);
        text_line(&self->load, "now.v%d = %s;", number, element);
        return code_for_widening(self->memory, arena_printf(self->memory, "now.v%d", number),
                                 given->dtype);
    }
    text_line(&self->state, "%s v%d;", computed_type(given->dtype), number);
    text_line(&self->begin, "held.v%d = %s;", number,
              code_for_widening(self->memory, element, given->dtype));
    return arena_printf(self->memory, "held->v%d", number);
}

static const char *generate(printing *self, const node *op, const char *const *names)
{
    view positions = view_dense(NULL, REEL_I64, op->shape);
    for (int axis = 0; op->op == OP_IOTA && axis < op->shape->rank; axis++)
        positions.strides[axis] = size_of(axis == op->is.axis);
    const char *index = offset_in(self, positions);
    if (op->op == OP_IOTA)
        return index;
    return arena_printf(self->memory, "random_uniform(random_seed(%s, %lluULL), %s)",
                        names[op->in[0]->id], (unsigned long long)op->is.stream, index);
}

static const char **print_body(printing *self)
{
    const graph *body = self->is->body;
    const char **carries = NEW_ARRAY(self->memory, const char *, self->is->carries);
    for (int i = 0; i < self->is->carries; i++)
        carries[i] = read_argument(self, i);
    const char **names = NEW_ARRAY(self->memory, const char *, body->nodes.count);
    FOR_EACH (each, body->nodes) {
        const node *op = *each;
        if (op->op != OP_ARGUMENT && op->op != OP_IOTA && op->op != OP_RANDOM) {
            names[op->id] = slot_define(op, names, NULL, &self->advance);
            continue;
        }
        const char *value = op->op != OP_ARGUMENT ? generate(self, op, names)
                            : op->is.number < self->is->carries
                                ? carries[op->is.number]
                                : read_argument(self, op->is.number);
        names[op->id] = arena_printf(self->memory, "t%d", op->id);
        text_line(&self->advance, "const %s t%d = %s;", computed_type(op->dtype), op->id, value);
    }
    return names;
}

static void print_results(printing *self, const char *const *names)
{
    for (int i = 0; i < self->is->body->outputs.count; i++) {
        const node *value = self->is->body->outputs.items[i].value;
        const view *result = &self->code.at->results[i];
        const bool carried = i < self->is->carries;
        const char *name = names[value->id];
        if (value->op == OP_CONSTANT) /* it may have kept more digits than its dtype */
            name = code_for_cast(self->memory, name, dtype_computed(value->dtype), value->dtype);
        if (carried) {
            text_line(&self->advance, "held->v%d = %s;", i, name);
            name = arena_printf(self->memory, "held->v%d", i);
        }
        if (result->buffer)
            text_line(carried ? &self->end : &self->advance, "%s = %s;",
                      element_of(self, "result", i, result, !carried, true),
                      code_for_narrowing(self->memory, name, value->dtype));
    }
}

static void print_functions(printing *self)
{
    static const char element[] = "const arguments *a, const places *row_of, i64 column";
    text *out = &self->code.functions;
    text_printf(out, "typedef struct {\n%s} places;\n", text_string(&self->places));
    text_printf(out, "typedef struct {\n%s} state;\n", text_string(&self->state));
    text_printf(out, "typedef struct {\n%s} slices;\n", text_string(&self->slices));
    text_printf(out, "INLINE places locate(const arguments *a, i64 row)\n{\n    places row_of;\n");
    text_printf(out, "%s    return row_of;\n}\n", text_string(&self->locate));
    text_printf(out, "INLINE state begin(%s)\n{\n    state held;\n%s    return held;\n}\n", element,
                text_string(&self->begin));
    text_printf(out, "INLINE slices load(%s, i64 step)\n{\n    slices now;\n%s    return now;\n}\n",
                element, text_string(&self->load));
    text_printf(out, "INLINE void advance(%s, i64 step, state *held, slices now)\n{\n%s}\n",
                element, text_string(&self->advance));
    text_printf(out, "INLINE void end(%s, const state *held)\n{\n%s}\n", element,
                text_string(&self->end));
}

bool launch_pointwise_scan(site *at)
{
    const text block = {.memory = at->memory, .depth = 1};
    printing self = {writer_begin(at, NULL), at->memory, at->op->is.scan, .places = block};
    self.state = self.slices = self.locate = self.begin = self.load = self.advance = self.end =
        block;
    if (!find_elements(self.is->body, &self.elements))
        return false;
    const size rows = count_rows(&self.elements), columns = count_columns(&self.elements);
    if (size_most(size_mul(rows, columns)) == 0)
        return true;
    print_results(&self, print_body(&self));
    print_functions(&self);

    const int ahead = VALUES_AHEAD / (self.is->slices + 1);
    define_size(&self.code, "ROWS", rows);
    define_size(&self.code, "COLUMNS", columns);
    define_size(&self.code, "STEPS", self.is->length);
    define_flag(&self.code.head, "REVERSE", self.is->reverse);
    const kernel code = {.name = "scan", .threads = THREADS};
    if (at->options->target.cuda) {
        define_number(&self.code.head, "THREADS", THREADS);
        define_number(&self.code.head, "AHEAD", ahead > MOST_AHEAD ? MOST_AHEAD : ahead + !ahead);
        writer_launch_template(&self.code, "scan_pointwise.cuh", code,
                               size_ceil_div(size_mul(rows, columns), size_of(THREADS)));
    } else {
        define_number(&self.code.head, "WIDTH", LANES);
        writer_launch_template(&self.code, "scan_pointwise.h", code,
                               size_mul(rows, size_ceil_div(columns, size_of(LANES))));
    }
    return true;
}
