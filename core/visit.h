/* One thread at a time is inside a context. A public call that finds another thread there returns
 * at once, and the context has an error from then on. It costs a call one atomic exchange. */
#pragma once

#include "core/error.h"

#define TWO_THREADS_MESSAGE                                                                        \
    "two threads used one context at the same time; give each its own, or take turns with a lock"

typedef struct {
    error_slot *held; /* NULL unless this call is its thread's outermost */
    bool refused;
} visit;

visit visit_begin(error_slot *error); /* NULL is let through, for the call to deal with */
void visit_end(const visit *done);

/* Whether another thread is inside now, which is then noted, or ever was while this one called. */
bool visit_is_disturbed(error_slot *error);

/* Holds the context of this error slot until the enclosing function returns. */
#define VISIT_OR_RETURN(error, refusal)                                                            \
    const visit this_visit __attribute__((cleanup(visit_end))) = visit_begin(error);               \
    if (this_visit.refused)                                                                        \
    return refusal
