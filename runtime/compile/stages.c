/* A graph on its way through the passes. */
#include "runtime/compile/stages.h"

#include <string.h>

passage *passage_start(reel_step *step, bool shows, arena *scratch)
{
    passage started = {.step = step,
                       .work = arena_child(scratch),
                       .shelf = shows ? &step->compiled.memory : scratch};
    return arena_copy(scratch, &started, sizeof started);
}

static const packed_graph *last_stage(const passage *self)
{
    return self->stages.count ? &self->stages.items[self->stages.count - 1].after : NULL;
}

const graph *passage_rewind(passage *self, int count)
{
    self->stages.count = count;
    self->program = NULL;
    arena_release(self->work);
    return graph_unpack(last_stage(self), self->work);
}

const graph *after_packed(passage *self, const char *pass, packed_graph made)
{
    LIST_PUSH(self->shelf, self->stages, (stage){pass, made});
    return passage_rewind(self, self->stages.count);
}

/* Many passes find nothing to do, and then share the bytes of the stage before. */
const graph *after(passage *self, const char *pass, const graph *made)
{
    if (!self)
        return made;
    error_slot *error = self->work->error;
    if (!made || !error_ok(error) || !graph_verify(made))
        error_escape(error, REEL_INTERNAL, "the pass \"%s\" failed", pass);
    packed_graph packed = graph_pack(made, &self->step->compiled.memory);
    const packed_graph *before = last_stage(self);
    bool same = before && before->length == packed.length &&
                memcmp(before->bytes, packed.bytes, packed.length) == 0;
    return after_packed(self, pass, same ? *before : packed_graph_keep(packed, self->shelf));
}

const graph *passage_copy(const passage *self, arena *memory)
{
    return graph_unpack(last_stage(self), memory);
}
