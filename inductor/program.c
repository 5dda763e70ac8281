/* The text dump of a program. */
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
