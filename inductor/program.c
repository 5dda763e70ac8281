/* The text dump of a program. */
#include "inductor/program.h"

static void dump_buffer(const buffer *storage, text *out)
{
    static const char *const kinds[] = {"temporary", "input",  "output", "variable",
                                        "data",      "faults", "host"};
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

double launch_count(const launch *each)
{
    if (!each->loop)
        return 1;
    double in_step = 0;
    FOR_EACH (inner, each->loop->launches)
        in_step += launch_count(*inner);
    return in_step * (double)size_most(each->loop->steps);
}

static void dump_launch(const launch *each, int indent, text *out)
{
    text_printf(out, "%*s%d %s %s", indent, "", each->id, phase_name(each->phase),
                launch_name(each));
    if (each->kernel) {
        text_printf(out, " <");
        size_dump(each->blocks, out);
        text_printf(out, " x %d>", each->kernel->threads);
    }
    if (each->loop) {
        text_printf(out, " <");
        size_dump(each->loop->steps, out);
        text_printf(out, " steps%s>", each->loop->reverse ? " back" : "");
    }
    dump_uses(each, false, out);
    text_printf(out, " ->");
    dump_uses(each, true, out);
    for (int i = 0; i < each->after.count; i++)
        text_printf(out, "%s %d", i ? "" : ", after", each->after.items[i]->id);
    text_printf(out, "  # %s\n", each->origin);
    for (int i = 0; each->loop && i < each->loop->launches.count; i++)
        dump_launch(each->loop->launches.items[i], indent + 4, out);
}

void program_dump(const program *code, text *out)
{
    text_printf(out, "%d launches of %d kernels and vendor calls, %zu bytes of temporaries\n",
                code->launches.count, code->kernels.count, code->temporary_bytes);
    FOR_EACH (each, code->buffers)
        dump_buffer(*each, out);
    FOR_EACH (each, code->launches)
        dump_launch(*each, 0, out);
}
