/* A node is a word of flags, and then only what its neighbours do not tell: most nodes have the
 * scope of the node before, and the type of their first input. */
#include "core/pack.h"

#include "core/attributes.h"
#include "core/build.h"
#include "core/varint.h"

#include <string.h>

enum { NEW_SCOPE = 1, OWN_TYPE = 2, HAS_ATTRIBUTES = 4, NEW_STAMP = 8, FLAG_BITS = 4 };
enum { ATTRIBUTE_WORDS = sizeof(attributes) / sizeof(uint64_t) };

typedef struct {
    text out;
    arena *lasting;
    map strings; /* the lasting copies, by the address of the original */
} packer;

static void put(packer *self, uint64_t number)
{
    varint_write(&self->out, number);
}

static void put_string(packer *self, const char *string)
{
    if (string && !arena_holds(self->lasting, string)) {
        char *copy = map_find(&self->strings, (const void *)&string, sizeof string);
        if (!copy) {
            copy = arena_string(self->lasting, string);
            map_set(&self->strings, (const void *)&string, sizeof string, copy);
        }
        string = copy;
    }
    put(self, (uintptr_t)string);
}

static const graph *keep_body(const graph *body, void *lasting)
{
    packed_graph packed = graph_pack(body, lasting);
    return graph_unpack(&packed, lasting);
}

/* Returns how many of the words are left without the zeros at the end. */
static int attribute_words(packer *self, const node *op, uint64_t words[ATTRIBUTE_WORDS])
{
    node moved = *op;
    const void *outside = attributes_pointee(op);
    if (outside && !arena_holds(self->lasting, outside)) {
        attributes_move(&moved, self->lasting);
        attributes_replace_bodies(&moved, self->lasting, keep_body, self->lasting);
    }
    memcpy(words, &moved.is, sizeof moved.is);
    int count = ATTRIBUTE_WORDS;
    while (count > 0 && !words[count - 1])
        count--;
    return count;
}

static uint64_t stamp_of(const node *op)
{
    return (uint64_t)op->phase << 2 | (uint64_t)op->without_autocast << 1 | op->recomputed;
}

static void put_node(packer *self, const node *op, const node *before)
{
    uint64_t words[ATTRIBUTE_WORDS];
    int word_count = attribute_words(self, op, words);
    bool inherits =
        op->in_count > 0 && op->dtype == op->in[0]->dtype && op->shape == op->in[0]->shape;
    unsigned flags = (op->scope == before->scope ? 0 : NEW_SCOPE) | (inherits ? 0 : OWN_TYPE) |
                     (word_count ? HAS_ATTRIBUTES : 0) |
                     (stamp_of(op) == stamp_of(before) ? 0 : NEW_STAMP);
    put(self, (uint64_t)op->in_count << FLAG_BITS | flags);
    put(self, op->op);
    for (int i = 0; i < op->in_count; i++)
        put(self, (uint64_t)(op->id - op->in[i]->id));
    if (flags & NEW_SCOPE)
        put_string(self, op->scope);
    if (flags & NEW_STAMP)
        put(self, stamp_of(op));
    if (flags & OWN_TYPE) {
        put(self, op->dtype);
        put(self, (uintptr_t)op->shape);
    }
    if (flags & HAS_ATTRIBUTES)
        put(self, (uint64_t)word_count);
    for (int i = 0; i < word_count; i++)
        put(self, words[i]);
}

packed_graph graph_pack(const graph *whole, arena *lasting)
{
    packer self = {{.memory = whole->memory}, lasting, {.memory = whole->memory}};
    const node first = {0};
    FOR_EACH (each, whole->nodes)
        put_node(&self, *each, each == whole->nodes.items ? &first : each[-1]);
    put(&self, (uint64_t)whole->outputs.count);
    FOR_EACH (output, whole->outputs) {
        put(&self, (uint64_t)output->value->id);
        put_string(&self, output->name);
        put(&self, (uintptr_t)output->variable);
    }
    put(&self, (uint64_t)whole->cycles.count);
    FOR_EACH (cycle, whole->cycles) {
        put_string(&self, cycle->name);
        put(&self, (uint64_t)cycle->length);
        put(&self, (uintptr_t)cycle->position);
    }
    return (packed_graph){(const unsigned char *)self.out.data, self.out.length, whole->nodes.count,
                          whole->sizes};
}

packed_graph packed_graph_keep(packed_graph packed, arena *memory)
{
    packed.bytes = arena_copy(memory, packed.bytes, packed.length);
    return packed;
}

typedef struct {
    const unsigned char *next, *end;
    graph *into;
    LIST(node *) inputs;
} unpacker;

static uint64_t take(unpacker *self)
{
    uint64_t number = 0;
    varint_read(&self->next, self->end, &number);
    return number;
}

static void *take_pointer(unpacker *self)
{
    return (void *)(uintptr_t)take(self); /* NOLINT(performance-no-int-to-ptr): it was one */
}

static void take_node(unpacker *self)
{
    graph *into = self->into;
    uint64_t flags = take(self);
    node op = {.op = (op_kind)take(self), .in_count = (int)(flags >> FLAG_BITS)};
    self->inputs.count = 0;
    for (int i = 0; i < op.in_count; i++)
        LIST_PUSH(into->memory, self->inputs, into->nodes.items[into->nodes.count - take(self)]);
    op.in = self->inputs.items;
    if (flags & NEW_SCOPE)
        into->scope = take_pointer(self);
    if (flags & NEW_STAMP) {
        uint64_t stamp = take(self);
        into->phase = (phase)(stamp >> 2);
        into->without_autocast = stamp & 2;
        into->recomputed = stamp & 1;
    }
    if ((flags & OWN_TYPE) || !op.in) {
        op.dtype = (reel_dtype)take(self);
        op.shape = take_pointer(self);
    } else {
        op.dtype = op.in[0]->dtype;
        op.shape = op.in[0]->shape;
    }
    uint64_t words[ATTRIBUTE_WORDS] = {0};
    for (uint64_t i = 0, count = flags & HAS_ATTRIBUTES ? take(self) : 0; i < count; i++)
        words[i] = take(self);
    memcpy(&op.is, words, sizeof op.is);
    graph_add(into, &op);
}

graph *graph_unpack(const packed_graph *packed, arena *memory)
{
    graph *into = graph_new(memory, packed->sizes);
    unpacker self = {packed->bytes, packed->bytes + packed->length, .into = into};
    LIST_RESERVE(memory, into->nodes, packed->node_count);
    for (int id = 0; id < packed->node_count; id++)
        take_node(&self);
    for (uint64_t left = take(&self); left > 0; left--) {
        graph_output output = {.value = into->nodes.items[take(&self)]};
        output.name = take_pointer(&self);
        output.variable = take_pointer(&self);
        LIST_PUSH(memory, into->outputs, output);
    }
    for (uint64_t left = take(&self); left > 0; left--) {
        graph_cycle cycle = {.name = take_pointer(&self)};
        cycle.length = (int)take(&self);
        cycle.position = take_pointer(&self);
        LIST_PUSH(memory, into->cycles, cycle);
    }
    into->scope = "";
    into->phase = PHASE_FORWARD;
    into->without_autocast = into->recomputed = false;
    return into;
}
