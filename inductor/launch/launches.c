/* Turns a finished plan into launches, wave by wave. */
#include "inductor/emit/bundle.h"
#include "inductor/emit/epilogue.h"
#include "inductor/launch/assembly.h"
#include "inductor/tune/tuner.h"

#include <string.h>

enum { FEWEST_TIMED_ELEMENTS = 1 << 16 };

typedef struct {
    plan *plan;
    assembly assembly;
    int *readers_left; /* by buffer id: the loops and ops that have yet to read it */
    map sources;       /* of parts, which are often alike */
    arena *first_loop, *later_loop;
    int *counted_in; /* by buffer id: the last call of count_reader that met it */
    int calls;
    map loop_forms;
} launching;

static site site_for(launching *work, const group *fused)
{
    return (site){.memory = work->plan->memory,
                  .options = work->plan->options,
                  .assembly = &work->assembly,
                  .phase = fused->phase};
}

/* Adds `change` once for each buffer that these values read from outside the group. */
static void count_reader(launching *work, const node *const *members, int count, const group *fused,
                         int change)
{
    const value_plan *values = work->plan->values;
    work->calls++;
    for (int i = 0; i < count; i++) {
        FOR_EACH (read, values[members[i]->id].reads) {
            int id = values[read->from->id].storage->buffer->id;
            if (values[read->from->id].group != fused && work->counted_in[id] != work->calls) {
                work->readers_left[id] += change;
                work->counted_in[id] = work->calls;
            }
        }
    }
}

/* An opaque op, its epilogue and each rider count apart, since they do not read in step. */
static void count_reads(launching *work, const group *part, const group *fused, int change)
{
    FOR_EACH (each, part->parts)
        count_reads(work, *each, fused, change);
    if (part->parts.count)
        return;
    const int ops = !part->generated;
    count_reader(work, part->members.items, ops, fused, change);
    count_reader(work, part->members.items + ops, part->members.count - ops, fused, change);
    FOR_EACH (each, part->riders)
        count_reads(work, each->group, fused, change);
}

/* A result that moves into a dying buffer brings its readers along. */
static void reuse_buffers(launching *work, loop *body)
{
    const buffer **before = NEW_ARRAY(body->memory, const buffer *, body->parameters.count);
    for (int i = 0; i < body->parameters.count; i++)
        before[i] = body->parameters.items[i].buffer;
    reuse_dying_buffers(work->plan, body, work->readers_left);
    for (int i = 0; i < body->parameters.count; i++)
        if (before[i] != body->parameters.items[i].buffer)
            work->readers_left[body->parameters.items[i].buffer->id] +=
                work->readers_left[before[i]->id];
}

static site site_of_op(launching *work, const group *fused)
{
    const plan *self = work->plan;
    const node *op = fused->members.items[0];
    const epilogue after = {self, fused};
    if (takes_matrices(op) && epilogue_is_fused(&after))
        reuse_buffers(work, build_epilogue(self, fused, &(product_form){.written = true}));
    site at = site_of_group(self, fused);
    at.assembly = &work->assembly;
    at.origin = arena_printf(self->memory, "%s%s%s", op->scope, *op->scope ? ": " : "",
                             op_table[op->op].name);
    at.epilogue = arena_copy(self->memory, &after, sizeof after);
    return at;
}

static void launch_opaque(launching *work, const group *fused)
{
    arena *memory = work->plan->memory;
    int count = fused->parts.count ? fused->parts.count : 1;
    site *sites = NEW_ARRAY(memory, site, count);
    for (int i = 0; i < count; i++)
        sites[i] = site_of_op(work, fused->parts.count ? fused->parts.items[i] : fused);
    sites->others = sites + 1;
    sites->other_count = count - 1;
    provider_of(sites->op)->lower(sites);
}

typedef struct {
    loop *first; /* the others are gone once they have been printed */
    kernel_part *parts;
    const group **groups;
    int count;
} wave_loops;

static kernel_part emit_part(loop *body, const target *on, thread_load load)
{
    return on->cuda ? emit_cuda_part(body, on, load) : emit_c_part(body);
}

/* A wave may have thousands of loops, so a part keeps only what launching needs of its loop. */
static kernel_part detach_part(launching *work, kernel_part part)
{
    arena *memory = work->plan->memory;
    loop *outline = NEW(memory, loop);
    outline->parameters = part.body->parameters;
    LIST_MOVE(memory, outline->parameters);
    memcpy(outline->uses_op, part.body->uses_op, sizeof outline->uses_op);
    part.body = outline;
    size_t length = strlen(part.source);
    char *known = map_find(&work->sources, part.source, length);
    if (!known)
        map_set(&work->sources, part.source, length, known = arena_string(memory, part.source));
    part.source = known;
    return part;
}

static const char *lower_loops(site *at, const void *loops, int load)
{
    static const char *const names[] = {"usual threads", "half the work a thread",
                                        "twice the work a thread"};
    const wave_loops *wave_work = loops;
    if (wave_work->first)
        wave_work->parts[0] = emit_part(wave_work->first, &at->options->target, (thread_load)load);
    launch_parts(at, wave_work->parts, wave_work->groups, wave_work->count);
    return names[load];
}

static void add_loop(launching *work, wave_loops *loops, const group *fused)
{
    plan *self = work->plan;
    loop *body = build_loop(self, fused, loops->first ? work->later_loop : work->first_loop);
    if (!body->stores.count)
        return;
    if (!self->options->eager)
        reuse_buffers(work, body);
    pass_varying_literals(body, &work->loop_forms);
    if (loops->first)
        loops->parts[loops->count] =
            detach_part(work, emit_part(body, &self->options->target, LOAD_USUAL));
    else
        loops->first = body;
    loops->groups[loops->count++] = fused;
}

static void launch_generated(launching *work, const wave *current)
{
    arena *memory = work->first_loop;
    wave_loops loops = {.parts = NEW_ARRAY(memory, kernel_part, current->groups.count),
                        .groups = NEW_ARRAY(memory, const group *, current->groups.count)};
    FOR_EACH (each, current->groups) {
        if (size_most((*each)->space.elements) > 0)
            add_loop(work, &loops, *each);
        arena_release(work->later_loop);
    }
    site at = site_for(work, current->groups.items[0]);
    /* Partial sums depend on which block takes which rows, so they could not be compared. */
    bool worth_timing = loops.count == 1 && !loops.first->partial_blocks &&
                        size_most(loops.groups[0]->space.elements) >= FEWEST_TIMED_ELEMENTS;
    site_choose(&at, lower_loops, &loops, worth_timing ? LOAD_COUNT : 1, 0);
    arena_release(work->first_loop);
}

static bool writes_to(const launch *each, const buffer *written)
{
    FOR_EACH (use, each->uses)
        if (use->buffer == written && use->writes)
            return true;
    return false;
}

/* A value is complete after the last launch of its wave that writes its buffer. One that fusion
 * kept in registers has no such launch. */
static void note_completed(launching *work, const node *value, int first_launch)
{
    const program *made = work->assembly.program;
    stored_value stored = {value, *work->plan->values[value->id].storage};
    int id = node_is_tuple(value) ? -1 : made->launches.count - 1;
    while (id >= first_launch && !writes_to(made->launches.items[id], stored.at.buffer))
        id--;
    if (id >= first_launch)
        LIST_PUSH(work->plan->memory, made->launches.items[id]->completes, stored);
}

static void note_all_completed(launching *work, const group *fused, int first_launch)
{
    FOR_EACH (member, fused->members)
        note_completed(work, *member, first_launch);
    for (int term = 0; term < MOST_TERMS; term++)
        if (fused->operand_sums[term])
            note_completed(work, fused->operand_sums[term], first_launch);
    FOR_EACH (each, fused->riders)
        note_all_completed(work, each->group, first_launch);
}

/* A launch reports the least that it does. */
static void discount_seldom_launches(launching *work)
{
    const site anywhere = {.memory = work->plan->memory, .assembly = &work->assembly};
    FOR_EACH (each, work->assembly.program->launches)
        if (site_seldom_runs(&anywhere, (*each)->blocks))
            (*each)->flops = (*each)->bytes = (*each)->scattered_bytes = 0;
}

void make_launches(plan *self)
{
    program *made = self->code;
    launching work = {.plan = self,
                      .assembly = {.program = made,
                                   .kernels = {.memory = self->memory},
                                   .checks = {.memory = self->memory},
                                   .shared = {.memory = self->memory}},
                      .loop_forms = {.memory = self->memory},
                      .sources = {.memory = self->memory},
                      .first_loop = arena_child(self->memory),
                      .later_loop = arena_child(self->memory),
                      .readers_left = NEW_ARRAY(self->memory, int, made->buffers.count),
                      .counted_in = NEW_ARRAY(self->memory, int, made->buffers.count)};
    FOR_EACH (each, self->groups)
        count_reads(&work, *each, *each, 1);
    FOR_EACH (each, self->waves) {
        const group *first = each->groups.items[0];
        int first_launch = made->launches.count;
        if (first->generated)
            launch_generated(&work, each);
        else if (is_opaque(first->members.items[0]))
            launch_opaque(&work, first);
        FOR_EACH (finished, each->groups) {
            count_reads(&work, *finished, *finished, -1);
            if (self->options->inspected)
                note_all_completed(&work, *finished, first_launch);
        }
    }
    discount_seldom_launches(&work);
}
