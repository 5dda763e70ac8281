/* Leaves in a scan's body only what must be done one step after another.
 *
 * Work that needs no carry is hoisted, and done for all steps before the scan. Work that no carry
 * needs is sunk, and done afterwards from stacked values. A carry that only adds up products, as a
 * weight's gradient does, becomes one product over all steps. Pointwise work stays where it can,
 * since it costs no memory there. */
#include "aot/aot.h"
#include "aot/scan_batch.h"
#include "core/attributes.h"
#include "core/evaluate.h"

/* The second round drops what the first left unused, such as values stacked for a dead gradient. */
enum { ROUNDS = 2 };

typedef struct {
    int users;
    bool carried;     /* it depends on a carry, or on an op that cannot be batched */
    bool feeds_carry; /* a next carry depends on it */
    bool follows_heavy;
    bool is_output, feeds_opaque;
    bool inside, outside, totalled; /* what is needed of it */
    bool hoisted, stacked;
    int result; /* of the new scan, if it is stacked */
} facts;

typedef struct {
    arena *memory;
    const node *op;
    const bool *used;
    scan_parts old, kept;
    int node_count;
    facts *known;
    bool *fixed, *live;
    total_kind *totals;
    node **addends;  /* by carry: what it adds at each step, if it is to become a total */
    bool one_kernel; /* the carries need only elementwise work */
    batching out;
} motion;

static node *node_at(const motion *self, int id)
{
    return self->old.within->nodes.items[id];
}

/* A carry is dead unless its last value is used, or something live reads it. */
static void find_live(motion *self)
{
    const int carries = self->old.carries.count;
    for (int i = 0; i < carries + self->old.outputs.count; i++) {
        const int id = i < carries ? i : self->old.outputs.items[i - carries]->id;
        self->live[id] |= self->used[i];
        self->known[id].is_output |= i >= carries && self->used[i];
    }
    for (bool grew = true; grew;) {
        grew = false;
        graph_mark_ancestors(self->old.within, self->live);
        FOR_EACH (carry, self->old.carries) {
            grew |= self->live[carry->inside->id] && !self->live[carry->next->id];
            self->live[carry->next->id] |= self->live[carry->inside->id];
        }
    }
    FOR_EACH (carry, self->old.carries)
        self->known[carry->next->id].users += self->live[carry->inside->id];
}

/* The point of stretches is that nothing exists for all steps, so only fixed work leaves them. */
static void find_dependences(motion *self)
{
    const int carries = self->old.carries.count, changing = carries + self->old.slices.count;
    for (int id = 0; id < self->node_count; id++) {
        const node *op = node_at(self, id);
        facts *its = &self->known[id];
        its->users += its->is_output;
        its->carried = id < (self->old.recomputes ? changing : carries) || node_is_tuple(op);
        self->fixed[id] = id >= changing && !its->carried;
        for (int i = 0; i < op->in_count; i++) {
            self->known[op->in[i]->id].users += self->live[id];
            its->carried |= self->known[op->in[i]->id].carried;
            self->fixed[id] &= self->fixed[op->in[i]->id];
        }
        its->carried |= !self->fixed[id] && op->op != OP_ARGUMENT && !can_batch(op);
        if (!self->old.recomputes)
            self->totals[id] = total_kind_of(op, self->fixed, self->totals);
    }
}

static node *addend_of(const motion *self, const scan_operand *carry)
{
    const node *sum = carry->next;
    if (sum->op != OP_ADD || sum->dtype != dtype_computed(sum->dtype) ||
        self->known[sum->id].users != 1 || self->known[carry->inside->id].users != 1)
        return NULL;
    node *addend = sum->in[sum->in[0] == carry->inside];
    const bool adds = sum->in[0] == carry->inside || sum->in[1] == carry->inside;
    return adds && self->totals[addend->id] != TOTAL_NONE ? addend : NULL;
}

static bool is_heavy(const motion *self, const node *op)
{
    return is_opaque(op) || node_class(op) == CLASS_REDUCTION ||
           (self->one_kernel && !is_elementwise(op));
}

static bool stays_a_carry(const motion *self, int carry)
{
    return self->live[carry] && !self->addends[carry];
}

static void find_recurrence(motion *self)
{
    facts *known = self->known;
    for (int i = 0; i < self->old.carries.count; i++) {
        const scan_operand *carry = &self->old.carries.items[i];
        self->addends[i] = self->live[i] ? addend_of(self, carry) : NULL;
        if (self->addends[i])
            known[self->addends[i]->id].totalled = true;
        else if (self->live[i])
            known[carry->next->id].feeds_carry = known[carry->next->id].inside = true;
    }
    self->one_kernel = true;
    for (int id = self->node_count - 1; id >= 0; id--) {
        const node *op = node_at(self, id);
        for (int i = 0; known[id].feeds_carry && i < op->in_count; i++)
            known[op->in[i]->id].feeds_carry = true;
        self->one_kernel &= !known[id].feeds_carry || !known[id].carried || is_elementwise(op);
    }
    for (int id = 0; id < self->node_count; id++) {
        const node *op = node_at(self, id);
        if (!known[id].carried || known[id].feeds_carry)
            continue;
        known[id].follows_heavy = is_heavy(self, op);
        for (int i = 0; i < op->in_count; i++)
            known[id].follows_heavy |= known[op->in[i]->id].follows_heavy;
    }
}

static bool is_hoisted(const motion *self, const node *op)
{
    const facts *its = &self->known[op->id];
    if (its->carried || op->op == OP_ARGUMENT || op->op == OP_CONSTANT || op->op == OP_SIZE)
        return false;
    return self->fixed[op->id] || its->feeds_opaque || is_heavy(self, op);
}

/* Whether a carried value that is needed outside is better computed there than stacked. */
static bool is_sunk(const motion *self, const node *op)
{
    const facts *its = &self->known[op->id];
    if (self->old.recomputes || !can_batch(op))
        return false;
    const bool widens = op->op == OP_CAST && dtype_bytes(op->dtype) > dtype_bytes(op->in[0]->dtype);
    if (widens || (node_class(op) == CLASS_VIEW && op->op != OP_SLICE))
        return true;
    int carried_operands = 0;
    for (int i = 0; i < op->in_count; i++)
        carried_operands += self->known[op->in[i]->id].carried;
    return !its->inside && (its->follows_heavy || (!its->is_output && carried_operands == 1));
}

/* Users come first, so each node knows all that is needed of it. */
static void place_node(motion *self, const node *op)
{
    facts *its = &self->known[op->id];
    its->hoisted = its->inside && is_hoisted(self, op);
    its->outside |= its->hoisted || its->is_output;
    its->stacked = its->outside && its->carried && !is_sunk(self, op);
    its->inside |= its->stacked;
    for (int i = 0; i < op->in_count; i++) {
        facts *operand = &self->known[op->in[i]->id];
        const bool summed =
            self->totals[op->id] == TOTAL_OF_TOTALS && !scales_total(op, i, self->fixed);
        operand->totalled |= its->totalled && summed;
        operand->outside |= (its->totalled && !summed) || (its->outside && !its->stacked);
        if (its->inside && !its->hoisted) {
            operand->inside = true;
            operand->feeds_opaque |=
                is_opaque(op) || (its->feeds_opaque && node_class(op) == CLASS_VIEW);
        }
    }
}

static void compute_outside(motion *self, bool carried)
{
    graph *into = self->out.into;
    for (int id = 0; id < self->node_count; id++) {
        node op = *node_at(self, id);
        const facts *its = &self->known[id];
        if (!its->outside || its->stacked || its->carried != carried)
            continue;
        into->scope = op.scope;
        op.in = graph_renamed_inputs(into, &op, self->out.values);
        self->out.values[id] = op.op == OP_ARGUMENT ? scan_operand_at(&self->old, id)->outside
                               : self->fixed[id]    ? graph_add(into, &op)
                                                    : batched(&self->out, node_at(self, id));
    }
    into->scope = self->op->scope;
}

/* A product that reads a carry in 16 bits would need a launch for the cast. So the step before
 * hands it on narrowed too. */
static void carry_narrowed(motion *self, node *cast)
{
    const scan_operand *wide = &self->old.carries.items[cast->in[0]->id];
    node start = *cast, next = *cast;
    start.in = (node *[]){wide->outside};
    next.in = (node *[]){wide->next};
    self->old.within->scope = wide->next->scope;
    LIST_PUSH(self->memory, self->kept.carries,
              (scan_operand){graph_add(self->out.into, &start), cast,
                             graph_add(self->old.within, &next)});
}

static void gather_parts(motion *self)
{
    scan_parts *kept = &self->kept;
    for (int i = 0; i < self->old.carries.count; i++)
        if (stays_a_carry(self, i))
            LIST_PUSH(self->memory, kept->carries, self->old.carries.items[i]);
    for (int id = 0; id < self->node_count; id++) {
        node *op = node_at(self, id);
        facts *its = &self->known[id];
        if (its->hoisted)
            LIST_PUSH(self->memory, *(self->fixed[id] ? &kept->captures : &kept->slices),
                      (scan_operand){.outside = self->out.values[id], .inside = op});
        if (its->feeds_opaque && op->op == OP_CAST && op->in[0]->id < self->old.carries.count)
            carry_narrowed(self, op);
        its->result = kept->outputs.count;
        if (its->stacked)
            LIST_PUSH(self->memory, kept->outputs, op);
    }
}

static void give_results(motion *self, node *scan, node **results)
{
    batching *out = &self->out;
    for (int id = 0; id < self->node_count; id++)
        if (self->known[id].stacked)
            out->values[id] =
                node_result_of(scan, self->kept.carries.count + self->known[id].result);
    compute_outside(self, true);
    for (int id = 0; id < self->node_count; id++) {
        out->into->scope = node_at(self, id)->scope;
        if (self->known[id].totalled)
            out->totals[id] = totalled(out, node_at(self, id), self->totals[id]);
    }
    out->into->scope = self->op->scope;
    for (int i = 0, carry = 0; i < self->old.carries.count; i++) {
        node *start = self->old.carries.items[i].outside;
        node *total = self->addends[i] ? out->totals[self->addends[i]->id] : NULL;
        if (stays_a_carry(self, i))
            results[i] = node_result_of(scan, carry++);
        else if (total && node_is_constant(start, 0))
            results[i] = node_expand(total, start->shape);
        else if (total)
            results[i] = node_binary(OP_ADD, start, total);
    }
    for (int i = 0, result = self->old.carries.count; i < self->old.outputs.count; i++, result++)
        if (self->used[result])
            results[result] = all_steps(out, self->old.outputs.items[i]);
}

static const graph *improve_body(const graph *body, void *unused)
{
    (void)unused;
    return aot_move_scan_work(aot_simplify(body));
}

static void move_work(graph *into, const node *op, node *const *inputs, const bool *used,
                      node **results, const void *unused)
{
    (void)unused;
    arena *memory = into->memory;
    node improved = *op;
    attributes_replace_bodies(&improved, memory, improve_body, NULL);
    motion self = {memory, op, used, .old = scan_open(&improved, inputs)};
    const int count = self.node_count = self.old.within->nodes.count;
    self.kept = self.old;
    self.kept.carries = (scan_operands){0};
    self.kept.outputs = (scan_parts){0}.outputs;
    LIST_MOVE(memory, self.kept.slices);
    LIST_MOVE(memory, self.kept.captures);
    self.known = NEW_ARRAY(memory, facts, count);
    self.fixed = NEW_ARRAY(memory, bool, count);
    self.live = NEW_ARRAY(memory, bool, count);
    self.totals = NEW_ARRAY(memory, total_kind, count);
    self.addends = NEW_ARRAY(memory, node *, self.old.carries.count);
    self.out = (batching){into, self.old.length, self.fixed, NEW_ARRAY(memory, node *, count),
                          NEW_ARRAY(memory, node *, count)};
    find_live(&self);
    find_dependences(&self);
    find_recurrence(&self);
    for (int id = count - 1; id >= 0; id--)
        place_node(&self, node_at(&self, id));
    compute_outside(&self, false);
    gather_parts(&self);
    const bool remains = self.kept.carries.count + self.kept.outputs.count > 0;
    give_results(&self, remains ? scan_close(into, &self.kept) : NULL, results);
}

/* For each value that is read only through one narrowing cast, that cast. */
static const node **find_only_casts(const graph *joint)
{
    const node **casts = NEW_ARRAY(joint->memory, const node *, joint->nodes.count);
    const int *uses = graph_count_uses(joint, NULL);
    FOR_EACH (each, joint->nodes) {
        const node *op = *each;
        if (op->op == OP_CAST && op->in[0]->dtype == REEL_F32 && dtype_is_half(op->dtype) &&
            uses[op->in[0]->id] == 1)
            casts[op->in[0]->id] = op;
    }
    return casts;
}

/* Stacks such values narrowed. The widening that stands in for each cancels against its cast. */
static void stack_narrowed(graph *into, const node *op, node *const *inputs, const bool *used,
                           node **results, const void *narrowings)
{
    (void)used;
    scan_parts parts = scan_open(op, inputs);
    const int carries = parts.carries.count;
    for (int i = 0; i < parts.outputs.count; i++) {
        const node *cast = map_find(narrowings, (int[]){op->id, carries + i}, 2 * sizeof(int));
        if (cast)
            parts.outputs.items[i] = node_cast(parts.outputs.items[i], cast->dtype);
    }
    node *scan = scan_close(into, &parts);
    for (int i = 0; i < node_result_count(op); i++)
        results[i] = node_convert(node_result_of(scan, i), node_result_type(op, i).dtype);
}

static const graph *narrow_stacks(const graph *joint)
{
    const node **casts = find_only_casts(joint);
    map narrowings = {.memory = joint->memory}; /* by scan and result */
    bool any = false;
    FOR_EACH (each, joint->nodes) {
        const node *op = *each;
        if (op->op != OP_RESULT || op->in[0]->op != OP_SCAN || !casts[op->id])
            continue;
        map_set(&narrowings, (int[]){op->in[0]->id, op->is.number}, 2 * sizeof(int),
                (void *)casts[op->id]);
        any = true;
    }
    return any ? aot_simplify(graph_rewrite_scans(joint, stack_narrowed, &narrowings)) : joint;
}

const graph *aot_move_scan_work(const graph *joint)
{
    for (int round = 0; round < ROUNDS && graph_has_op(joint, OP_SCAN); round++)
        joint = aot_simplify(graph_rewrite_scans(joint, move_work, NULL));
    return graph_has_op(joint, OP_SCAN) ? narrow_stacks(joint) : joint;
}
