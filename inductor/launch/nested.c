/* Compiles a body, and moves its buffers, kernels and checks into the program around it. */
#include "inductor/launch/nested.h"

#include "inductor/launch/assembly.h"

/* Where one of the body's buffers starts. */
typedef struct {
    buffer *within;
    size bytes;
} home;

typedef struct {
    site *at;
    home *homes; /* by the body's buffer id */
} moving;

/* A shift that keeps a buffer's alignment goes into the pointer, so the kernels need not know. */
static bool moves_pointer(const binding *place)
{
    const size unit = size_of(BUFFER_ALIGNMENT / (int64_t)dtype_bytes(place->at.dtype));
    return size_divides(unit, place->shift, NULL);
}

static const view *as_body_sees(arena *memory, const binding *places, int count)
{
    view *seen = NEW_ARRAY(memory, view, count);
    for (int i = 0; i < count; i++) {
        seen[i] = places[i].at;
        if (!moves_pointer(&places[i]))
            seen[i].offset = size_add(seen[i].offset, places[i].shift);
    }
    return seen;
}

static size in_bytes(size elements, reel_dtype dtype)
{
    return size_mul(elements, size_of((int64_t)dtype_bytes(dtype)));
}

static home home_of(const binding *place)
{
    return (home){place->at.buffer,
                  moves_pointer(place) ? in_bytes(place->shift, place->at.dtype) : size_of(0)};
}

static home home_of_faults(site *at, const program *body)
{
    const view first = site_fault_record(at, body->checks.items[0]);
    FOR_EACH (check, body->checks)
        site_fault_record(at, *check);
    return (home){first.buffer, in_bytes(first.offset, first.dtype)};
}

static home *find_homes(site *at, const program *body, const binding *arguments,
                        const binding *outputs)
{
    program *outer = at->assembly->program;
    home *homes = NEW_ARRAY(at->memory, home, body->buffers.count);
    const shape bytes = {1, {size_of((int64_t)body->temporary_bytes)}};
    buffer *block = site_scratch(at, REEL_U8, &bytes).buffer;
    FOR_EACH (each, body->buffers) {
        const buffer *own = *each;
        home *its = &homes[own->id];
        if (own->kind == BUFFER_TEMPORARY) {
            *its = (home){block, size_of((int64_t)own->offset)};
        } else if (own->kind == BUFFER_FAULTS) {
            *its = home_of_faults(at, body);
        } else if (own->kind == BUFFER_DATA) {
            its->within = arena_copy(at->memory, own, sizeof *own);
            its->within->id = outer->buffers.count;
            LIST_PUSH(at->memory, outer->buffers, its->within);
        } else {
            *its = home_of(&(own->kind == BUFFER_INPUT ? arguments : outputs)[own->number]);
        }
    }
    return homes;
}

static void move_view(const moving *work, view *seen)
{
    if (!seen->buffer)
        return;
    const home *its = &work->homes[seen->buffer->id];
    size elements;
    size_divides(size_of((int64_t)dtype_bytes(seen->dtype)), its->bytes, &elements);
    seen->buffer = its->within;
    seen->offset = size_add(seen->offset, elements);
}

static void move_argument(const moving *work, argument *passed)
{
    if (!passed->buffer)
        return;
    if (passed->map) {
        tensor_map *map = arena_copy(work->at->memory, passed->map, sizeof *map);
        move_view(work, &map->tensor);
        passed->map = map;
    } else {
        passed->value = size_add(passed->value, work->homes[passed->buffer->id].bytes);
    }
    passed->buffer = work->homes[passed->buffer->id].within;
}

/* The body's launches run in their order, so they need no edges. */
static void move_launch(const moving *work, launch *moved)
{
    const launch planned = *moved;
    moved->phase = work->at->phase;
    moved->after.count = 0;
    moved->uses = (launch){0}.uses;
    FOR_EACH (use, planned.uses)
        site_record_use(work->at, moved, work->homes[use->buffer->id].within, use->writes);
    FOR_EACH (passed, moved->arguments)
        move_argument(work, passed);
    FOR_EACH (operand, moved->operands)
        move_view(work, operand);
    if (moved->kernel)
        moved->kernel = site_adopt_kernel(work->at, moved->kernel);
    for (int i = 0; moved->loop && i < moved->loop->launches.count; i++)
        move_launch(work, moved->loop->launches.items[i]);
}

static void append(site *at, launch *added)
{
    program *outer = at->assembly->program;
    added->id = outer->launches.count;
    LIST_PUSH(at->memory, outer->launches, added);
}

static launch *loop_over(site *at, const program *body, const launch_loop *repeat)
{
    launch_loop *loop = arena_copy(at->memory, repeat, sizeof *repeat);
    launch *whole = NEW(at->memory, launch);
    *whole = (launch){.phase = at->phase, .origin = at->origin, .loop = loop};
    const double steps = (double)size_most(loop->steps);
    FOR_EACH (each, body->launches) {
        LIST_PUSH(at->memory, loop->launches, *each);
        whole->bytes += steps * (*each)->bytes;
        whole->scattered_bytes += steps * (*each)->scattered_bytes;
        whole->flops += steps * (*each)->flops;
        FOR_EACH (use, (*each)->uses)
            site_record_use(at, whole, use->buffer, use->writes);
    }
    return whole;
}

void site_nest(site *at, const graph *body, const binding *arguments, int argument_count,
               const binding *outputs, const launch_loop *repeat)
{
    inductor_options options = *at->options;
    options.separate_phases = options.inspected = false;
    options.arguments = as_body_sees(at->memory, arguments, argument_count);
    options.outputs = as_body_sees(at->memory, outputs, body->outputs.count);
    options.first_settled = argument_count;
    while (options.first_settled > 0 && arguments[options.first_settled - 1].settled)
        options.first_settled--;
    graph *borrowed = arena_copy(at->memory, body, sizeof *body);
    borrowed->memory = at->memory;
    /* A copy has checks of its own, should two scans share the body. */
    const program *code = inductor_compile(graph_prune(borrowed), &options);
    site_note_spare_bytes(at, code->spare_bytes);
    const moving work = {at, find_homes(at, code, arguments, outputs)};
    FOR_EACH (each, code->launches) {
        move_launch(&work, *each);
        if (!repeat)
            append(at, *each);
    }
    if (repeat && code->launches.count)
        append(at, loop_over(at, code, repeat));
}
