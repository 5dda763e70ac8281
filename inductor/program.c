/* The text dump of a program, and its verifier. */
#include "inductor/program.h"

static void dump_buffer(const buffer *storage, text *out)
{
    static const char *const kinds[] = {"temporary", "input", "output",
                                        "variable",  "data",  "faults"};
    text_printf(out, "b%d %s %s", storage->id, kinds[storage->kind], dtype_name(storage->dtype));
    shape_dump(&storage->shape, out);
    text_printf(out, ", %zu bytes", storage->bytes);
    if (storage->kind == BUFFER_TEMPORARY)
        text_printf(out, " at %zu, launches %d to %d", storage->offset, storage->first_launch,
                    storage->last_launch);
    text_printf(out, "  # %s\n", storage->name);
}

static void dump_uses(const launch *each, bool writes, text *out)
{
    FOR_EACH (use, each->uses)
        if (use->writes == writes)
            text_printf(out, " b%d", use->buffer->id);
}

static void dump_launch(const launch *each, text *out)
{
    text_printf(out, "%d %s %s", each->id, phase_name(each->phase), launch_name(each));
    if (each->kernel) {
        text_printf(out, " <");
        size_dump(each->blocks, out);
        text_printf(out, " x %d>", each->kernel->threads);
    }
    dump_uses(each, false, out);
    text_printf(out, " ->");
    dump_uses(each, true, out);
    for (int i = 0; i < each->after.count; i++)
        text_printf(out, "%s %d", i ? "" : ", after", each->after.items[i]->id);
    text_printf(out, "  # %s\n", each->origin);
}

void program_dump(const program *code, text *out)
{
    text_printf(out, "%d launches of %d kernels and vendor calls, %zu bytes of temporaries\n",
                code->launches.count, code->kernels.count, code->temporary_bytes);
    FOR_EACH (each, code->buffers)
        dump_buffer(*each, out);
    FOR_EACH (each, code->launches)
        dump_launch(*each, out);
}

static bool overlap(const buffer *a, const buffer *b)
{
    return a == b || (a->kind == BUFFER_TEMPORARY && b->kind == BUFFER_TEMPORARY &&
                      a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes);
}

static bool conflict(const launch *a, const launch *b)
{
    FOR_EACH (first, a->uses)
        FOR_EACH (second, b->uses)
            if ((first->writes || second->writes) && overlap(first->buffer, second->buffer))
                return true;
    return false;
}

static bool verify_lifetimes(const program *code, error_slot *error)
{
    FOR_EACH (a, code->buffers)
        for (buffer *const *b = code->buffers.items; b < a; b++)
            if (overlap(*a, *b) && (*a)->first_launch <= (*b)->last_launch &&
                (*b)->first_launch <= (*a)->last_launch)
                return error_set(error, REEL_INTERNAL,
                                 "buffers %d and %d overlap while both are alive", (*b)->id,
                                 (*a)->id);
    return true;
}

bool program_verify(const program *code, arena *memory)
{
    bool *precedes = NEW_ARRAY(memory, bool, code->launches.count);
    if (!precedes)
        return false;
    FOR_EACH (each, code->launches) {
        const launch *later = *each;
        for (int id = 0; id <= later->id; id++)
            precedes[id] = id == later->id;
        for (int id = later->id; id >= 0; id--) {
            const launch *earlier = code->launches.items[id];
            if (!precedes[id] && conflict(earlier, later))
                return error_set(memory->error, REEL_INTERNAL,
                                 "launches %d and %d touch the same memory in no fixed order", id,
                                 later->id);
            for (int i = 0; precedes[id] && i < earlier->after.count; i++)
                precedes[earlier->after.items[i]->id] = true;
        }
    }
    return verify_lifetimes(code, memory->error);
}
