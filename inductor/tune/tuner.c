/* Lowers each way to run an op into a program of its own, and knows equal contests again. */
#include "inductor/tune/tuner.h"

#include "inductor/launch/assembly.h"

#include <string.h>

/* Only the order of the contests depends on these. */
static const double bytes_a_second = 2e12, flops_a_second = 5e14, seconds_a_launch = 3e-6;

/* For a brief tuner. Less arithmetic than this takes about as long as a launch. */
enum { FEW_WAYS = 3, FEWEST_FLOPS = 1 << 30 };

typedef struct {
    arena *memory;
    LIST(buffer *) operands; /* the site's own buffers, as the candidates meet them */
    program *code;
    LIST(int) operand_of;
} entering;

static int number_operand(entering *work, buffer *original)
{
    for (int i = 0; i < work->operands.count; i++)
        if (work->operands.items[i] == original)
            return i;
    LIST_PUSH(work->memory, work->operands, original);
    return work->operands.count - 1;
}

/* Replaces a buffer of the real program by the candidate's copy of it. */
static void adopt(entering *work, buffer **used)
{
    program *code = work->code;
    if (!*used || ((*used)->id < code->buffers.count && code->buffers.items[(*used)->id] == *used))
        return;
    int operand = number_operand(work, *used), id = 0;
    while (id < code->buffers.count && work->operand_of.items[id] != operand)
        id++;
    if (id == code->buffers.count) {
        buffer *copy = arena_copy(work->memory, *used, sizeof **used);
        copy->id = id;
        copy->kind = BUFFER_VARIABLE;
        LIST_PUSH(work->memory, code->buffers, copy);
        LIST_PUSH(work->memory, work->operand_of, operand);
    }
    *used = code->buffers.items[id];
}

static void adopt_all(entering *work, launch *launched)
{
    FOR_EACH (use, launched->uses)
        adopt(work, &use->buffer);
    FOR_EACH (operand, launched->operands)
        adopt(work, &operand->buffer);
    FOR_EACH (each, launched->arguments) {
        adopt(work, &each->buffer);
        if (each->map) {
            tensor_map *copy = arena_copy(work->memory, each->map, sizeof *copy);
            copy->tensor.buffer = each->buffer;
            each->map = copy;
        }
    }
}

static void describe_view(const view *tensor, text *out)
{
    text_printf(out, "%s", dtype_name(tensor->dtype));
    shape_dump(&tensor->shape, out);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        size_dump(tensor->strides[axis], out);
        text_printf(out, ",");
    }
}

/* Offsets and random streams are left out, so that the layers of a model share their contests. */
static const char *identify(arena *memory, const program *code)
{
    text out = {.memory = memory};
    FOR_EACH (each, code->buffers)
        text_printf(&out, "%zu ", (*each)->bytes);
    FOR_EACH (each, code->launches) {
        const launch *launched = *each;
        text_printf(&out, "\n%s %d %.0f ", launch_name(launched), launched->algorithm,
                    launched->flops);
        size_dump(launched->blocks, &out);
        FOR_EACH (operand, launched->operands)
            describe_view(operand, &out);
    }
    return text_string(&out);
}

static candidate enter(entering *work, const site *at, lower_way *lower, const void *ways,
                       int number)
{
    program *code = work->code = NEW(work->memory, program);
    *code = (program){.target = at->options->target, .sizes = at->assembly->program->sizes};
    assembly apart = {code,
                      {.memory = work->memory},
                      {.memory = work->memory},
                      .shared = {.memory = work->memory}};
    site trial = *at;
    trial.assembly = &apart;
    const char *name = lower(&trial, ways, number);

    work->operand_of.items = NULL;
    work->operand_of.count = work->operand_of.capacity = 0;
    for (int id = 0; id < code->buffers.count; id++)
        LIST_PUSH(work->memory, work->operand_of, -1);
    FOR_EACH (each, code->launches)
        adopt_all(work, *each);
    return (candidate){number, name, identify(work->memory, code), code, work->operand_of.items};
}

static const char *title_of(const site *at, const candidate *first)
{
    if (!at->op)
        return first->code->launches.items[0]->origin;
    text out = {.memory = at->memory};
    text_printf(&out, "%s", at->origin);
    for (int i = 0; i < 2 && i < at->op->in_count; i++) {
        text_printf(&out, " %s", dtype_name(at->inputs[i].dtype));
        shape_dump(&at->inputs[i].shape, &out);
    }
    return text_string(&out);
}

/* A contest outlives the plan that met it first. */
static contest *detach_contest(const contest *met, arena *memory)
{
    contest *copy = arena_copy(memory, met, sizeof *met);
    copy->title = arena_string(memory, copy->title);
    LIST_MOVE(memory, copy->candidates);
    FOR_EACH (each, copy->candidates) {
        each->name = arena_string(memory, each->name);
        each->identity = arena_string(memory, each->identity);
        each->code = program_detach(each->code, memory);
        each->operand_of =
            arena_copy(memory, each->operand_of, (size_t)each->code->buffers.count * sizeof(int));
    }
    return copy;
}

static contest *find_contest(const site *at, lower_way *lower, const void *ways, int count,
                             int reference)
{
    tuner *all = at->options->tuner;
    entering work = {.memory = at->memory};
    contest *made = NEW(at->memory, contest);
    text key = {.memory = at->memory};
    for (int number = 0; number < count; number++) {
        candidate next = enter(&work, at, lower, ways, number);
        int place = 0;
        while (place < made->candidates.count &&
               strcmp(made->candidates.items[place].identity, next.identity) != 0)
            place++;
        if (place == made->candidates.count)
            LIST_PUSH(at->memory, made->candidates, next);
        made->reference = number == reference ? place : made->reference;
        text_printf(&key, "%s\n\n", next.identity);
    }
    contest *known = map_find(&all->known, key.data, key.length);
    if (known)
        return known;
    made->title = title_of(at, made->candidates.items);
    made->held = made->candidates.count < 2;
    made->operand_count = work.operands.count;
    made = detach_contest(made, all->known.memory);
    map_set(&all->known, key.data, key.length, made);
    LIST_PUSH(all->known.memory, all->contests, made);
    return made;
}

int tuner_count_upsets(const tuner *all)
{
    int count = 0;
    FOR_EACH (each, all->contests)
        count += (*each)->winner != 0;
    return count;
}

bool tuner_has_time_for(const tuner *all, double flops)
{
    return all && (!all->brief || flops >= FEWEST_FLOPS);
}

static void choose(site *at, lower_way *lower, const void *ways, int count, int reference)
{
    if (!at->options->tuner || count < 2) {
        lower(at, ways, 0);
        return;
    }
    contest *found = find_contest(at, lower, ways, count, reference);
    FOR_EACH (each, found->candidates.items[0].code->launches)
        found->work +=
            seconds_a_launch + (*each)->bytes / bytes_a_second + (*each)->flops / flops_a_second;
    lower(at, ways, found->candidates.items[found->winner].way);
}

static bool is_brief(const site *at)
{
    return at->options->tuner && at->options->tuner->brief;
}

void site_choose(site *at, lower_way *lower, const void *ways, int count, int reference)
{
    choose(at, lower, ways, is_brief(at) ? 1 : count, reference);
}

void site_choose_few(site *at, lower_way *lower, const void *ways, int count, int reference)
{
    choose(at, lower, ways, is_brief(at) && count > FEW_WAYS ? FEW_WAYS : count, reference);
}
