/* Copies a program out of the arena in which it was planned. */
#include "core/attributes.h"
#include "inductor/program.h"

#include <string.h>

typedef struct {
    arena *memory;
    program *copy;
} detaching;

static const char *keep_string(arena *memory, const char *string)
{
    return !string || arena_holds(memory, string) ? string : arena_string(memory, string);
}

static buffer *detach_buffer(arena *memory, const buffer *planned)
{
    buffer *copy = arena_copy(memory, planned, sizeof *planned);
    copy->name = copy->variable ? copy->variable->name : keep_string(memory, copy->name);
    if (copy->data && !arena_holds(memory, copy->data))
        copy->data = arena_copy(memory, copy->data, copy->bytes);
    return copy;
}

static kernel *detach_kernel(arena *memory, const kernel *planned)
{
    kernel *copy = arena_copy(memory, planned, sizeof *planned);
    copy->name = arena_string(memory, copy->name);
    copy->source = arena_string(memory, copy->source);
    return copy;
}

static const graph *drop_body(const graph *body, void *user)
{
    (void)body, (void)user;
    return NULL;
}

static const node *detach_node(arena *memory, const node *planned)
{
    node *copy = arena_copy(memory, planned, sizeof *planned);
    copy->in = NULL;
    copy->in_count = 0;
    copy->graph = NULL;
    copy->scope = keep_string(memory, copy->scope);
    attributes_move(copy, memory);
    attributes_replace_bodies(copy, memory, drop_body, NULL);
    return copy;
}

static void rename_buffer(const detaching *work, buffer **used)
{
    *used = *used ? work->copy->buffers.items[(*used)->id] : NULL;
}

static void detach_argument(const detaching *work, argument *passed)
{
    rename_buffer(work, &passed->buffer);
    if (!passed->map)
        return;
    tensor_map *map = arena_copy(work->memory, passed->map, sizeof *map);
    rename_buffer(work, &map->tensor.buffer);
    passed->map = map;
}

static launch *detach_launch(const detaching *work, const launch *planned)
{
    arena *memory = work->memory;
    launch *copy = arena_copy(memory, planned, sizeof *planned);
    copy->origin = keep_string(memory, copy->origin);
    copy->kernel = copy->kernel ? work->copy->kernels.items[copy->kernel->id] : NULL;
    copy->call = copy->call ? detach_node(memory, copy->call) : NULL;
    memset(&copy->completes, 0, sizeof copy->completes);
    LIST_MOVE(memory, copy->uses);
    FOR_EACH (use, copy->uses)
        rename_buffer(work, &use->buffer);
    LIST_MOVE(memory, copy->after);
    FOR_EACH (earlier, copy->after)
        *earlier = work->copy->launches.items[(*earlier)->id];
    LIST_MOVE(memory, copy->arguments);
    FOR_EACH (passed, copy->arguments)
        detach_argument(work, passed);
    LIST_MOVE(memory, copy->operands);
    FOR_EACH (given, copy->operands)
        rename_buffer(work, &given->buffer);
    if (!copy->loop)
        return copy;
    launch_loop *loop = arena_copy(memory, copy->loop, sizeof *loop);
    LIST_MOVE(memory, loop->launches);
    FOR_EACH (each, loop->launches)
        *each = detach_launch(work, *each);
    copy->loop = loop;
    return copy;
}

program *program_detach(const program *planned, arena *memory)
{
    program *copy = arena_copy(memory, planned, sizeof *planned);
    const detaching work = {memory, copy};
    LIST_MOVE(memory, copy->buffers);
    FOR_EACH (each, copy->buffers)
        *each = detach_buffer(memory, *each);
    LIST_MOVE(memory, copy->kernels);
    FOR_EACH (each, copy->kernels)
        *each = detach_kernel(memory, *each);
    LIST_MOVE(memory, copy->launches);
    FOR_EACH (each, copy->launches)
        *each = detach_launch(&work, *each);
    LIST_MOVE(memory, copy->checks);
    FOR_EACH (each, copy->checks)
        *each = detach_node(memory, *each);
    return copy;
}
