/* Noticing a second thread in a context. Only the thread that is inside may write the error's text,
 * so the other leaves a flag, which the next to enter turns into the error. */
#include "core/visit.h"

#include <pthread.h>
#include <stdatomic.h>

visit visit_begin(error_slot *error)
{
    uintptr_t self = (uintptr_t)pthread_self(), inside = 0;
    if (!error)
        return (visit){0};
    if (atomic_compare_exchange_strong(&error->visitor, &inside, self)) {
        if (atomic_load(&error->collided))
            error_set(error, REEL_INVALID, TWO_THREADS_MESSAGE);
        return (visit){.held = error};
    }
    if (inside != self)
        atomic_store(&error->collided, true);
    return (visit){.refused = inside != self};
}

void visit_end(const visit *done)
{
    if (done->held)
        atomic_store_explicit(&done->held->visitor, 0, memory_order_release);
}

bool visit_is_disturbed(error_slot *error)
{
    uintptr_t inside = atomic_load(&error->visitor);
    if (inside && inside != (uintptr_t)pthread_self())
        atomic_store(&error->collided, true);
    return atomic_load(&error->collided);
}
