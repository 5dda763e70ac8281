/* Prints a cell for the threads that hold one of its rows. Each node is a field of one struct: an
 * array of pieces and lanes, or a single value if its row has one element. */
#include "inductor/scan/rows.h"

#include "core/evaluate.h"
#include "inductor/emit/scalar.h"
#include "inductor/launch/slot.h"
#include "inductor/plan/view.h"

#include <inttypes.h>

typedef struct {
    writer *code;
    arena *memory;
    const cell *body;
    int lanes;
    const char **names; /* by id: the element at `piece` and `lane` */
    int *depths;        /* by id: how many reductions of its stage must follow each other first */
    int notes;          /* the reductions so far */
} printing;

static bool is_single(const node *op)
{
    return columns_of(op) == 1;
}

static int pieces_of(const printing *self, const node *op)
{
    return (int)(columns_of(op) / self->body->width);
}

static bool is_carry(const printing *self, const node *op)
{
    return op->op == OP_ARGUMENT && op->is.number < self->body->is->carries;
}

/* The head of a statement for each of the thread's elements. */
static const char *each_element(const printing *self, const node *op)
{
    return is_single(op) ? ""
                         : arena_printf(self->memory, "EACH(piece, %d) EACH(lane, LANES) ",
                                        pieces_of(self, op));
}

static void open_function(const printing *self, const char *name, const char *parameters)
{
    text *out = &self->code->functions;
    text_line(out, "INLINE void %s(const arguments *a, const place &at, values &v%s)", name,
              parameters);
    text_line(out, "{");
}

/* Passes a tensor, and spells what `fetch` and `put` take to find a thread's lanes in it. */
static const char *lanes_in(const printing *self, const char *name, const view *tensor,
                            bool has_steps, bool writes)
{
    arena *memory = self->memory;
    pass_pointer(self->code, name, tensor, writes);
    const view step = has_steps ? view_of_first_step(tensor) : *tensor;
    const int last = step.shape.rank - 1;
    text start = {.memory = memory};
    text_printf(&start, "a->%s", name);
    if (has_steps)
        text_printf(&start, " + step * %s", code_for_size(memory, tensor->strides[0]));
    if (last == 1 && !size_is(step.shape.sizes[0], 1))
        text_printf(&start, " + at.row * (i64)%s", code_for_size(memory, step.strides[0]));
    if (last < 0 || size_is(step.shape.sizes[last], 1))
        return arena_printf(memory, "*(%s)", text_string(&start));
    const int bytes = self->lanes * (int)dtype_bytes(tensor->dtype);
    return arena_printf(memory, "<%d, LANES>(%s, at.column + piece * WIDTH, %s",
                        view_is_aligned(tensor, tensor->shape.rank - 1, bytes), text_string(&start),
                        code_for_size(memory, step.strides[last]));
}

static void print_load(const printing *self, const node *op)
{
    text *out = &self->code->functions;
    const scan_attributes *is = self->body->is;
    const int number = op->is.number;
    const char *from = lanes_in(self, arena_printf(self->memory, "input%d", number),
                                &self->code->at->inputs[number],
                                number >= is->carries && number < is->carries + is->slices, false);
    if (is_single(op)) {
        text_line(out, "v.t%d = %s;", op->id, code_for_widening(self->memory, from, op->dtype));
        return;
    }
    text_line(out, "EACH(piece, %d) {", pieces_of(self, op));
    text_line(out, "const auto stored = fetch%s);", from);
    text_line(out, "EACH(lane, LANES) %s = %s;", self->names[op->id],
              code_for_widening(self->memory, "stored.at[lane]", op->dtype));
    text_line(out, "}");
}

/* The body's output `number`, which `op` holds. */
static void print_store(const printing *self, int number, const node *op)
{
    text *out = &self->code->functions;
    const view *result = &self->code->at->results[number];
    if (!result->buffer)
        return;
    const char *to = lanes_in(self, arena_printf(self->memory, "result%d", number), result,
                              number >= self->body->is->carries, true);
    const char *element = code_for_narrowing(self->memory, self->names[op->id], op->dtype);
    const char *once = has_rows(op) ? "" : " && at.row == 0";
    if (is_single(op)) {
        text_line(out, "if (at.owns && at.column == 0%s) %s = %s;", once, to, element);
        return;
    }
    text_line(out, "if (at.owns%s) EACH(piece, %d) {", once, pieces_of(self, op));
    text_line(out, "vec<%s, LANES> stored;", stored_type(op->dtype));
    text_line(out, "EACH(lane, LANES) stored.at[lane] = %s;", element);
    text_line(out, "put%s, stored);", to);
    text_line(out, "}");
}

/* A constant may have kept more digits than its dtype, which only pointwise ops get to see. */
static const char *exactly(const printing *self, const node *op)
{
    return op->op == OP_CONSTANT && dtype_is_narrow(op->dtype)
               ? code_for_cast(self->memory, self->names[op->id], REEL_F32, op->dtype)
               : self->names[op->id];
}

static const char *position_in(const printing *self, const node *op)
{
    const char *column = is_single(op) ? "0" : "(at.column + piece * WIDTH + lane)";
    const char *row = has_rows(op) ? "(i64)at.row" : "0";
    if (op->op == OP_IOTA)
        return op->is.axis == op->shape->rank - 1 ? column : row;
    return arena_printf(self->memory, "%s * %" PRId64 " + %s", row, columns_of(op), column);
}

static const char *code_for_element(const printing *self, const node *op)
{
    arena *memory = self->memory;
    if (op == self->body->product)
        return code_for_cast(memory, "product[piece][lane]", REEL_F32, op->dtype);
    if (op->op == OP_IOTA)
        return position_in(self, op);
    if (op->op == OP_RANDOM)
        return arena_printf(memory, "random_uniform(random_seed(%s, %" PRIu64 "ULL), %s)",
                            self->names[op->in[0]->id], op->is.stream, position_in(self, op));
    if (op->op == OP_PAD)
        return code_for_constant(memory, op->dtype, op->is.window.fill);
    if (node_class(op) == CLASS_VIEW)
        return exactly(self, op->in[0]);
    if (op->dtype == REEL_F32 && node_is_logistic(op))
        return arena_printf(memory, "fast_inverse(%s)", self->names[op->in[1]->id]);
    return slot_define(op, self->names, NULL, &self->code->functions);
}

/* Copies `from` into the pieces of `to` from `first` on. */
static void print_copy(const printing *self, const node *to, int first, const node *from)
{
    text_line(&self->code->functions, "%sv.t%d[piece + %d][lane] = %s;", each_element(self, from),
              to->id, first, exactly(self, from));
}

static void print_node(const printing *self, const node *op)
{
    text *out = &self->code->functions;
    const bool windowed = op->op == OP_SLICE || op->op == OP_PAD;
    const int first = windowed ? (int)(op->is.window.start.constant / self->body->width) : 0;
    if (op->op == OP_CAT) {
        for (int i = 0, at = 0; i < op->in_count; at += pieces_of(self, op->in[i++]))
            print_copy(self, op, at, op->in[i]);
    } else if (op->op == OP_SLICE && op->in[0]->op != OP_CONSTANT) {
        text_line(out, "%s%s = v.t%d[piece + %d][lane];", each_element(self, op),
                  self->names[op->id], op->in[0]->id, first);
    } else {
        text_line(out, "%s{", each_element(self, op));
        const char *element = code_for_element(self, op);
        text_line(out, "%s = %s;", self->names[op->id], element);
        text_line(out, "}");
    }
    if (op->op == OP_PAD)
        print_copy(self, op, first, op->in[0]);
}

static const char *combiner(const printing *self, const node *op)
{
    return arena_printf(self->memory, "[](f32 x, f32 y) { return %s; }",
                        code_for_op(self->memory, op->op, REEL_F32, (const char *[]){"x", "y"}));
}

static void print_post(const printing *self, const node *op, int note)
{
    text *out = &self->code->functions;
    text_line(out, "v.t%d = %s;", op->id,
              code_for_constant(self->memory, REEL_F32, op_identity(op->op, REEL_F32)));
    text_line(out, "if (at.owns) %sv.t%d = %s;", each_element(self, op->in[0]), op->id,
              code_for_op(self->memory, op->op, REEL_F32,
                          (const char *[]){self->names[op->id], exactly(self, op->in[0])}));
    text_line(out, "post(at, %d, v.t%d, %s);", note, op->id, combiner(self, op));
}

static void print_collect(const printing *self, const node *op, int note)
{
    const char *total =
        arena_printf(self->memory, "collect<ROW_THREADS>(at, %d, %s)", note, combiner(self, op));
    text_line(&self->code->functions, "v.t%d = %s;", op->id,
              code_for_cast(self->memory, total, REEL_F32, op->dtype));
}

/* Prints the stage's nodes of one depth, and says whether more follow. Its reductions share a
 * barrier. */
static bool print_depth(printing *self, cell_stage stage, int depth)
{
    LIST(const node *) reductions = {0};
    FOR_EACH (each, self->body->is->body->nodes) {
        const node *op = *each;
        if (self->body->stages[op->id] != stage || self->depths[op->id] != depth)
            continue;
        if (node_class(op) == CLASS_REDUCTION)
            LIST_PUSH(self->memory, reductions, op);
        else if (op->op != OP_ARGUMENT && op->op != OP_CONSTANT)
            print_node(self, op);
    }
    for (int i = 0; i < reductions.count; i++)
        print_post(self, reductions.items[i], self->notes + i);
    if (reductions.count)
        text_line(&self->code->functions, "ptx::barrier_sync(ROW_BARRIER, ROW_THREADS);");
    FOR_EACH (op, reductions)
        print_collect(self, *op, self->notes++);
    return reductions.count > 0;
}

/* The loads come first, so that all are under way at once. */
static void print_stage(printing *self, cell_stage stage)
{
    FOR_EACH (each, self->body->is->body->nodes)
        if (self->body->stages[(*each)->id] == stage && (*each)->op == OP_ARGUMENT &&
            !is_carry(self, *each))
            print_load(self, *each);
    for (int depth = 0; print_depth(self, stage, depth);)
        depth++;
}

/* Keeps the compiler from putting off until `later` what `stage` computes for it. */
static void print_pins(const printing *self, cell_stage stage, cell_stage later)
{
    const cell_stage *stages = self->body->stages;
    FOR_EACH (each, self->body->is->body->nodes)
        for (int i = 0; stages[(*each)->id] == later && i < (*each)->in_count; i++) {
            const node *input = (*each)->in[i];
            if (stages[input->id] == stage && input->op != OP_CONSTANT &&
                (input->dtype == REEL_F32 || dtype_is_narrow(input->dtype)))
                text_line(&self->code->functions, "pin(v.t%d);", input->id);
        }
}

static void print_stacking(const printing *self, bool after_product)
{
    const graph *body = self->body->is->body;
    for (int i = self->body->is->carries; i < body->outputs.count; i++) {
        const node *value = body->outputs.items[i].value;
        if ((self->body->stages[value->id] == STAGE_FINISH) == after_product)
            print_store(self, i, value);
    }
}

static void declare_values(printing *self)
{
    text *out = &self->code->functions;
    const cell_stage *stages = self->body->stages;
    text_line(out, "struct values {");
    FOR_EACH (each, self->body->is->body->nodes) {
        const node *op = *each;
        for (int i = 0; i < op->in_count; i++) {
            const node *input = op->in[i];
            const int depth = self->depths[input->id] + (node_class(input) == CLASS_REDUCTION);
            if (stages[input->id] == stages[op->id] && depth > self->depths[op->id])
                self->depths[op->id] = depth;
        }
        if (op->op == OP_CONSTANT) {
            self->names[op->id] = slot_define(op, NULL, NULL, out);
        } else if (stages[op->id]) {
            self->names[op->id] =
                arena_printf(self->memory, "v.t%d%s", op->id, is_single(op) ? "" : "[piece][lane]");
            text_line(out, "%s t%d%s;", computed_type(op->dtype), op->id,
                      is_single(op)
                          ? ""
                          : arena_printf(self->memory, "[%d][LANES]", pieces_of(self, op)));
        }
    }
    text_line(out, "};");
}

static void print_carrying(const printing *self)
{
    text *out = &self->code->functions;
    const graph *body = self->body->is->body;
    LIST(const node *) carries = {0};
    FOR_EACH (each, body->nodes)
        if (is_carry(self, *each))
            LIST_PUSH(self->memory, carries, *each);
    open_function(self, "begin", "");
    FOR_EACH (carry, carries)
        print_load(self, *carry);
    text_line(out, "}");
    open_function(self, "hand_on", ", values &next");
    FOR_EACH (carry, carries)
        text_line(out, "%snext.t%d%s = %s;", each_element(self, *carry), (*carry)->id,
                  is_single(*carry) ? "" : "[piece][lane]",
                  exactly(self, body->outputs.items[(*carry)->is.number].value));
    text_line(out, "}");
    open_function(self, "end", "");
    FOR_EACH (carry, carries)
        print_store(self, (*carry)->is.number, *carry);
    text_line(out, "}");
}

void print_cell(writer *code, const cell *body, int lanes)
{
    arena *memory = code->at->memory;
    const int count = body->is->body->nodes.count;
    printing self = {code,
                     memory,
                     body,
                     lanes,
                     .names = NEW_ARRAY(memory, const char *, count),
                     .depths = NEW_ARRAY(memory, int, count)};
    text *out = &code->functions;
    declare_values(&self);
    print_carrying(&self);

    open_function(&self, "prepare", ", i64 step");
    print_stage(&self, STAGE_PREPARE);
    print_pins(&self, STAGE_PREPARE, STAGE_START);
    text_line(out, "}");

    open_function(&self, "start", ", f32 (&operand)[DEPTH / WIDTH][LANES]");
    print_stage(&self, STAGE_START);
    text_line(out, "EACH(piece, DEPTH / WIDTH) EACH(lane, LANES) operand[piece][lane] = %s;",
              self.names[body->product->in[0]->id]);
    text_line(out, "}");

    open_function(&self, "overlap", ", i64 step");
    print_stage(&self, STAGE_OVERLAP);
    print_stacking(&self, false);
    print_pins(&self, STAGE_OVERLAP, STAGE_FINISH);
    text_line(out, "}");

    open_function(&self, "finish", ", const f32 (&product)[COLUMNS / WIDTH][LANES]");
    print_stage(&self, STAGE_FINISH);
    text_line(out, "}");

    open_function(&self, "stack", ", i64 step");
    print_stacking(&self, true);
    text_line(out, "}");
}
