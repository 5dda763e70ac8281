/* Keeping split state in step with the variable that it is split from. */
#include "runtime/variables/split.h"

#include "runtime/variables/storage.h"

#include <string.h>

void split_note_load(variable *loaded, const load_record *load, const void *values)
{
    loaded->storage->last_load = load;
    if (loaded->shape.rank == 0)
        memcpy(&loaded->storage->scalar_as_loaded, values, variable_bytes(loaded));
}

static const load_record *last_load(const variable *which)
{
    return which && which->storage ? which->storage->last_load : NULL;
}

const void *split_inheritance(const variable *part)
{
    const load_record *load = last_load(part->split_from);
    if (!load || last_load(part) == load)
        return NULL;
    bool took_part = part->witness ? last_load(part->witness) == load : !load->splits_state;
    return took_part ? &part->split_from->storage->scalar_as_loaded : NULL;
}

bool split_hand_down(reel_context *ctx, const variable *whole)
{
    FOR_EACH (part, whole->parts) {
        const void *value = split_inheritance(*part);
        if (value && !storage_write(ctx, *part, value))
            return false;
    }
    return true;
}

bool split_follow_write(reel_context *ctx, variable *whole, const void *data)
{
    if (!whole->parts.count)
        return true;
    /* The caller's data may be in device memory. */
    device *on = ctx->device;
    uint64_t before = 0, after = 0;
    if (!on->does->copy(on, &after, data, variable_bytes(whole), on->stream) ||
        !storage_read(ctx, whole, &before))
        return false;
    FOR_EACH (part, whole->parts) {
        uint64_t own = 0;
        if (!storage_read(ctx, *part, &own) ||
            ((own == before || after == 0) && !storage_write(ctx, *part, &after)))
            return false;
    }
    return true;
}
