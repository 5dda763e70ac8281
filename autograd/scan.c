/* A scan's body records on the tape like any other code, on arguments that stand for one step's
 * values. What it recorded is then cut out as a graph, and what it read from before is captured. */
#include "autograd/record.h"

#include "core/scan.h"

enum { MOST_NESTED = 8 };

/* Odd, so that the keys of different runs and steps stay apart. */
#define KEY_MULTIPLIER INT64_C(0x2545f4914f6cdd1d)

typedef struct {
    call op;
    reel_scan_options options;
    int carries, inputs, outputs;
    int first; /* the id of the body's first node */
    scan_parts parts;
    node *made;
} recording;

/* -1 if the list has a gap. */
static int count_listed(reel_tensor *const list[REEL_MAX_SCANNED])
{
    int count = 0;
    while (count < REEL_MAX_SCANNED && list[count])
        count++;
    for (int i = count; i < REEL_MAX_SCANNED; i++)
        if (list[i])
            return -1;
    return count;
}

static reel_tape *tape_of_any(const reel_scan_values *values)
{
    for (int i = 0; values && i < REEL_MAX_SCANNED; i++)
        if (values->carries[i] || values->inputs[i])
            return reel_tape_of(values->carries[i] ? values->carries[i] : values->inputs[i]);
    return NULL;
}

static bool check_list(const call *op, const char *what, reel_tensor *const *list, int *count)
{
    *count = count_listed(list);
    bool ok = call_require(op, *count >= 0, "one of the %s is NULL", what);
    for (int i = 0; ok && i < *count; i++)
        ok = call_require(op, list[i]->tape == op->tape, "one of the %s is on another tape", what);
    return ok;
}

/* Moves the axis at `from` to `to`, and leaves the others in their order. */
static node *move_axis(node *x, int from, int to)
{
    int8_t order[REEL_MAX_RANK];
    for (int axis = 0, other = 0; axis < REEL_MAX_RANK; axis++) {
        other += other == from;
        order[axis] = (int8_t)(axis == to ? from : other++);
    }
    return from == to ? x : node_permute(x, order);
}

/* Its `inside` comes later, once all that the scan is given lies before the body. */
static bool add_operand(recording *self, scan_operands *kind, node *outside)
{
    return outside && LIST_PUSH(&self->op.tape->memory, *kind, (scan_operand){.outside = outside});
}

static bool add_input(recording *self, reel_tensor *input, bool sets_length)
{
    const call op = CALL("scan", input);
    int axis = self->options.axis;
    if (!call_axis(&op, &axis, tensor_rank(input)))
        return false;
    const size length = tensor_shape(input)->sizes[axis];
    if (sets_length)
        self->parts.length = length;
    return call_require(&op, size_equal(length, self->parts.length),
                        "its length along axis %d differs from that of the scan", axis) &&
           add_operand(self, &self->parts.slices, move_axis(tensor_read(input), axis, 0));
}

/* The last slice is the step's index. */
static bool read_operands(recording *self, const reel_scan_values *values)
{
    const call *op = &self->op;
    bool ok = check_list(op, "carries", values->carries, &self->carries) &&
              check_list(op, "inputs", values->inputs, &self->inputs) &&
              call_size(op, self->options.length, &self->parts.length);
    for (int i = 0; ok && i < self->carries; i++)
        ok = add_operand(self, &self->parts.carries, tensor_read(values->carries[i]));
    for (int i = 0; ok && i < self->inputs; i++)
        ok = add_input(self, values->inputs[i], i == 0 && !self->options.length);
    return ok && add_operand(self, &self->parts.slices,
                             node_iota(op->tape->graph, &(shape){1, {self->parts.length}}, 0));
}

static reel_tensor *stand_in(recording *self, scan_operand *operand, shape extents)
{
    operand->inside = node_argument(self->op.tape->graph, 0, operand->outside->dtype, &extents);
    return call_result(&self->op, operand->inside);
}

static void run_body(recording *self, reel_scan_body *body, void *user, reel_scan_values *step)
{
    reel_tape *tape = self->op.tape;
    const open_scan open = {tape->scan, tape->scan ? tape->scan->depth + 1 : 1};
    if (!call_require(&self->op, open.depth <= MOST_NESTED, "scans may nest %d deep", MOST_NESTED))
        return;
    const open_scan *kept = arena_copy(&tape->memory, &open, sizeof open);
    tape->scan = kept ? kept : tape->scan;
    self->first = tape->graph->nodes.count;
    scan_operand *carries = self->parts.carries.items, *slices = self->parts.slices.items;
    for (int i = 0; i < self->carries; i++)
        step->carries[i] = stand_in(self, &carries[i], *carries[i].outside->shape);
    for (int i = 0; i < self->inputs; i++)
        step->inputs[i] = stand_in(self, &slices[i], shape_of_one_step(slices[i].outside->shape));
    reel_tensor *index = stand_in(self, &slices[self->inputs], no_axes);
    if (tape_ready(tape))
        body(step, index, user);
    tape->scan = open.outer;
}

static bool read_carry(recording *self, int number, reel_tensor *next)
{
    scan_operand *carry = &self->parts.carries.items[number];
    text given = {.memory = &self->op.tape->memory};
    node_dump_type(carry->inside, &given);
    return call_require(&self->op,
                        reel_dtype_of(next) == carry->inside->dtype &&
                            shape_equal(tensor_shape(next), carry->inside->shape),
                        "carry %d starts as %s, but the body makes it %s", number,
                        text_string(&given), reel_describe(next)) &&
           (carry->next = tensor_read(next));
}

static bool read_results(recording *self, const reel_scan_values *step)
{
    const call *op = &self->op;
    int carries;
    bool ok = check_list(op, "body's carries", step->carries, &carries) &&
              check_list(op, "body's outputs", step->outputs, &self->outputs) &&
              call_require(op, carries == self->carries, "it has %d carries, but the body gives %d",
                           self->carries, carries) &&
              call_require(op, carries + self->outputs > 0, "it has no carries and no outputs");
    for (int i = 0; ok && i < carries; i++)
        ok = read_carry(self, i, step->carries[i]);
    for (int i = 0; ok && i < self->outputs; i++) {
        int axis = self->options.axis;
        ok = call_require(op, tensor_rank(step->outputs[i]) < REEL_MAX_RANK,
                          "stacked, output %d would have more than %d axes", i, REEL_MAX_RANK) &&
             call_axis(op, &axis, tensor_rank(step->outputs[i]) + 1) &&
             LIST_PUSH(&op->tape->memory, self->parts.outputs, tensor_read(step->outputs[i]));
    }
    return ok && tape_ready(op->tape);
}

/* Numbers go into the body itself, where they still promote as numbers do. */
static bool is_captured(const recording *self, const node *op)
{
    if ((op->op == OP_CONSTANT && op->is.constant.weak) || op->op == OP_SIZE)
        return false;
    return op->id < self->first || (node_class(op) == CLASS_SOURCE && op->op != OP_ARGUMENT);
}

static void check_member(const recording *self, const node *op)
{
    if (node_class(op) == CLASS_COLLECTIVE || op->op == OP_MICRO_STEP)
        op_fail(op, "it cannot go into a scan's body; do it after the scan");
    if (op->op == OP_GRAD && is_captured(self, op->in[2]))
        op_fail(op, "in a scan's body, a gradient must be by a value of the body");
    if (op->op == OP_ARGUMENT && op->is.number >= 0)
        op_fail(op, "a tensor from inside a callback or a scan's body is used outside it");
}

/* Each step draws with a key of its own. */
static void slice_random_key(recording *self, node *key)
{
    node *index = self->parts.slices.items[self->inputs].outside;
    node *spread = node_binary(OP_MUL, key, node_integer(key->graph, KEY_MULTIPLIER));
    LIST_PUSH(key->graph->memory, self->parts.slices,
              (scan_operand){.outside = node_binary(OP_ADD, spread, index), .inside = key});
}

typedef struct {
    map seen;
    LIST(node *) waiting;
} search;

static void reach(search *work, node *op)
{
    if (!map_find(&work->seen, &op->id, sizeof op->id)) {
        map_set(&work->seen, &op->id, sizeof op->id, op);
        LIST_PUSH(work->seen.memory, work->waiting, op);
    }
}

static void capture_and_close(void *data)
{
    recording *self = data;
    reel_tape *tape = self->op.tape;
    scan_parts *parts = &self->parts;
    search work = {.seen.memory = &tape->memory};
    for (int i = 0; i < parts->carries.count + parts->slices.count; i++)
        reach(&work, scan_operand_at(parts, i)->inside);
    work.waiting.count = 0;
    FOR_EACH (carry, parts->carries)
        reach(&work, carry->next);
    FOR_EACH (output, parts->outputs)
        reach(&work, *output);
    for (int next = 0; next < work.waiting.count; next++) {
        node *op = work.waiting.items[next];
        if (op == tape->random_key) {
            slice_random_key(self, op);
        } else if (is_captured(self, op)) {
            LIST_PUSH(&tape->memory, parts->captures, (scan_operand){.outside = op, .inside = op});
        } else {
            check_member(self, op);
            for (int i = 0; i < op->in_count; i++)
                reach(&work, op->in[i]);
        }
    }
    self->made = scan_close(tape->graph, parts);
}

static void give_results(const recording *self, reel_scan_values *values)
{
    for (int i = 0; i < self->carries; i++)
        values->carries[i] = call_result(&self->op, node_result_of(self->made, i));
    for (int i = 0; i < self->outputs; i++) {
        node *stacked = node_result_of(self->made, self->carries + i);
        const int axis = self->options.axis, rank = stacked ? stacked->shape->rank : 0;
        values->outputs[i] =
            call_result(&self->op, move_axis(stacked, 0, axis < 0 ? axis + rank : axis));
    }
}

reel_status reel_scan(reel_scan_values *values, reel_scan_body *body, void *user,
                      const reel_scan_options *options)
{
    reel_tape *tape = tape_of_any(values);
    recording self = {call_on(tape, "scan"), .options = OPTIONS(reel_scan_options, options)};
    self.parts = (scan_parts){.within = tape ? tape->graph : NULL, .reverse = self.options.reverse};
    reel_scan_values step = {0};
    if (tape && call_require(&self.op, body != NULL, "the body is NULL") &&
        call_require(&self.op, !tape->in_callback, "it cannot go into an attention kernel") &&
        read_operands(&self, values)) {
        run_body(&self, body, user, &step);
        if (read_results(&self, &step))
            error_guard(tape->memory.error, capture_and_close, &self);
    }
    if (!values)
        return REEL_INVALID;
    for (int i = 0; i < REEL_MAX_SCANNED; i++)
        values->carries[i] = values->outputs[i] = NULL;
    if (tape_ready(tape))
        give_results(&self, values);
    return tape_status(tape);
}
