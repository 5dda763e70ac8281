/* Printing, comparing and copying each kind of attributes. */
#include "core/attributes.h"

#include <inttypes.h>
#include <string.h>

static void dump_scalar(scalar value, reel_dtype dtype, text *out)
{
    if (dtype_is_real(dtype))
        text_printf(out, " %.9g", value.real);
    else
        text_printf(out, " %" PRId64, value.integer);
}

static void dump_size(const char *label, size value, text *out)
{
    text_printf(out, " %s", label);
    size_dump(value, out);
}

static void dump_window(const node *op, text *out)
{
    text_printf(out, " axis=%d", op->is.window.axis);
    dump_size("start=", op->is.window.start, out);
    if (op->is.window.stride != 1)
        text_printf(out, " stride=%" PRId64, op->is.window.stride);
    if (op->op == OP_PAD)
        dump_scalar(op->is.window.fill, op->dtype, out);
}

static void dump_attention(const attention_attributes *is, text *out)
{
    text_printf(out, " scale=%g%s%s%s", is->scale, is->causal ? " causal" : "",
                is->score ? " score" : "", is->visible ? " visible" : "");
    if (is->dropout > 0)
        text_printf(out, " dropout=%g", is->dropout);
}

void attributes_dump(const node *op, text *out)
{
    switch (node_attributes(op)) {
    case ATTRIBUTES_NAME:
        text_printf(out, " \"%s\"", op->is.name);
        break;
    case ATTRIBUTES_VARIABLE:
        text_printf(out, " \"%s\"", op->is.variable->name);
        break;
    case ATTRIBUTES_NUMBER:
        text_printf(out, " #%d", op->is.number);
        break;
    case ATTRIBUTES_COLLECTIVE:
        if (op->op == OP_BROADCAST)
            text_printf(out, " from %d", op->is.sender);
        text_printf(out, " ranks=%d stride=%d", op->is.group.count, op->is.group.stride);
        break;
    case ATTRIBUTES_CONSTANT:
        dump_scalar(op->is.constant.value, op->dtype, out);
        break;
    case ATTRIBUTES_SIZE:
        dump_size("", op->is.size, out);
        break;
    case ATTRIBUTES_STREAM:
        text_printf(out, " stream=%" PRIu64, op->is.stream);
        break;
    case ATTRIBUTES_CHECK:
        dump_size("limit=", op->is.check.limit, out);
        break;
    case ATTRIBUTES_AXIS:
        text_printf(out, " axis=%d", op->is.axis);
        break;
    case ATTRIBUTES_ORDER:
        for (int axis = 0; axis < op->shape->rank; axis++)
            text_printf(out, "%s%d", axis ? "," : " order=", op->is.order[axis]);
        break;
    case ATTRIBUTES_WINDOW:
        dump_window(op, out);
        break;
    case ATTRIBUTES_ATTENTION:
        dump_attention(op->is.attention, out);
        break;
    case ATTRIBUTES_GROUPED:
        if (op->in_count > GROUPED_PICKS)
            text_printf(out, " gathers=%s", op->is.gathered ? "b" : "a");
        break;
    case ATTRIBUTES_KERNEL:
        text_printf(out, " \"%s\"", op->is.kernel->name);
        break;
    case ATTRIBUTES_SCAN:
        dump_size("length=", op->is.scan->length, out);
        text_printf(out, " carries=%d slices=%d%s%s", op->is.scan->carries, op->is.scan->slices,
                    op->is.scan->reverse ? " reverse" : "",
                    op->is.scan->recomputes ? " recomputes" : "");
        break;
    case ATTRIBUTES_MICRO_STEP:
        text_printf(out, " %s of %d", op->is.micro_step.last ? "last" : "first",
                    op->is.micro_step.cycle);
        break;
    default:
        break;
    }
}

#define IDENTIFIED_BY(...)                                                                         \
    (memcpy(words, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__})),                    \
     COUNT_OF(((int64_t[]){__VA_ARGS__})))
#define SIZE_WORDS(value) (value).constant, (intptr_t)(value).terms

/* With no default, the compiler names a kind that is missing here. */
int attributes_identify(const node *op, int64_t words[MOST_ATTRIBUTE_WORDS])
{
    const attributes *is = &op->is;
    switch (node_attributes(op)) {
    case ATTRIBUTES_NONE:
    case ATTRIBUTES_CAST: /* its origin matters only to autocast */
        return node_class(op) == CLASS_TAPE ? -1 : 0;
    case ATTRIBUTES_NAME:
    case ATTRIBUTES_VARIABLE:
    case ATTRIBUTES_DATA:
    case ATTRIBUTES_ATTENTION:
    case ATTRIBUTES_CONVOLUTION:
    case ATTRIBUTES_SCAN:
        return IDENTIFIED_BY((intptr_t)is->data); /* each is a pointer */
    case ATTRIBUTES_NUMBER:
        return IDENTIFIED_BY(is->number);
    case ATTRIBUTES_GROUPED:
        return IDENTIFIED_BY(is->gathered);
    case ATTRIBUTES_COMPACT:
        return IDENTIFIED_BY(is->compact.dim, is->compact.block);
    case ATTRIBUTES_CONSTANT:
        return IDENTIFIED_BY(is->constant.value.integer);
    case ATTRIBUTES_SIZE:
        return IDENTIFIED_BY(SIZE_WORDS(is->size));
    case ATTRIBUTES_STREAM:
        return IDENTIFIED_BY((int64_t)is->stream);
    case ATTRIBUTES_CHECK:
        return IDENTIFIED_BY(SIZE_WORDS(is->check.limit));
    case ATTRIBUTES_AXES:
        return IDENTIFIED_BY(is->axes, is->partial);
    case ATTRIBUTES_AXIS:
        return IDENTIFIED_BY(is->axis);
    case ATTRIBUTES_ORDER:
        for (int axis = 0; axis < op->shape->rank; axis++)
            words[axis] = (uint8_t)is->order[axis];
        return op->shape->rank;
    case ATTRIBUTES_WINDOW:
        return IDENTIFIED_BY(is->window.axis, SIZE_WORDS(is->window.start), is->window.stride,
                             is->window.fill.integer);
    case ATTRIBUTES_KERNEL:
    case ATTRIBUTES_COLLECTIVE:
    case ATTRIBUTES_MICRO_STEP:
        break;
    }
    return -1;
}

const kernel_attributes *kernel_attributes_copy(arena *memory, const kernel_attributes *old)
{
    kernel_attributes copy = *old;
    const char **strings[] = {&copy.name, &copy.cuda_source, &copy.c_source};
    for (int i = 0; i < COUNT_OF(strings); i++)
        if (*strings[i] && !(*strings[i] = arena_string(memory, *strings[i])))
            return NULL;
    copy.results =
        arena_copy(memory, old->results, (size_t)old->result_count * sizeof *old->results);
    return copy.results ? arena_copy(memory, &copy, sizeof copy) : NULL;
}

const void *attributes_pointee(const node *op)
{
    switch (node_attributes(op)) {
    case ATTRIBUTES_NAME:
    case ATTRIBUTES_DATA:
    case ATTRIBUTES_ATTENTION:
    case ATTRIBUTES_CONVOLUTION:
    case ATTRIBUTES_KERNEL:
    case ATTRIBUTES_SCAN:
        return op->is.data; /* each is a pointer */
    case ATTRIBUTES_CHECK:
        return op->is.check.what;
    default:
        return NULL;
    }
}

void attributes_move(node *op, arena *memory)
{
    attributes *is = &op->is;
    switch (node_attributes(op)) {
    case ATTRIBUTES_NAME:
        is->name = arena_string(memory, is->name);
        break;
    case ATTRIBUTES_DATA:
        is->data = arena_copy(memory, is->data, (size_t)node_elements(op) * dtype_bytes(op->dtype));
        break;
    case ATTRIBUTES_CHECK:
        is->check.what = arena_string(memory, is->check.what);
        break;
    case ATTRIBUTES_ATTENTION: {
        attention_attributes *copy = arena_copy(memory, is->attention, sizeof *copy);
        copy->learned =
            arena_copy(memory, copy->learned, (size_t)copy->learned_count * sizeof(int));
        is->attention = copy;
        break;
    }
    case ATTRIBUTES_CONVOLUTION:
        is->convolution = arena_copy(memory, is->convolution, sizeof *is->convolution);
        break;
    case ATTRIBUTES_KERNEL:
        is->kernel = kernel_attributes_copy(memory, is->kernel);
        break;
    case ATTRIBUTES_SCAN:
        is->scan = arena_copy(memory, is->scan, sizeof *is->scan);
        break;
    default:
        break;
    }
}

void attributes_replace_bodies(node *op, arena *memory,
                               const graph *(*replace)(const graph *body, void *user), void *user)
{
    if (op->op == OP_SCAN) {
        /* A body may be large, so what a pass makes of it goes into the pass's arena. */
        scan_attributes *scan = arena_copy(memory, op->is.scan, sizeof *scan);
        graph *borrowed = arena_copy(memory, scan->body, sizeof *borrowed);
        borrowed->memory = memory;
        scan->body = replace(borrowed, user);
        op->is.scan = scan;
    }
    if (node_attributes(op) != ATTRIBUTES_ATTENTION)
        return;
    attention_attributes *copy = arena_copy(memory, op->is.attention, sizeof *copy);
    const graph **bodies[] = {&copy->score, &copy->visible, &copy->score_backward};
    for (int i = 0; i < COUNT_OF(bodies); i++)
        if (*bodies[i])
            *bodies[i] = replace(*bodies[i], user);
    op->is.attention = copy;
}
