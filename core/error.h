/* The slot that keeps a context's first error. */
#pragma once

#include <reel/types.h>
#include <setjmp.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

typedef struct {
    reel_status status;
    char message[2048];
    jmp_buf *escape; /* set while error_guard runs */
    /* The thread that is inside the context, and whether another has met it there; see visit.h. */
    _Atomic uintptr_t visitor;
    _Atomic bool collided;
} error_slot;

/* Keeps only the first error. Always false, so that a caller can `return error_set(...)`. */
bool error_set(error_slot *error, reel_status status, const char *format, ...) PRINTF_LIKE(3, 4);
bool error_out_of_memory(error_slot *error);

static inline bool error_ok(const error_slot *error)
{
    return error->status == REEL_OK;
}

/* Runs `work` so that a failed arena allocation ends it at once instead of returning NULL. The
 * compiler's passes run this way and check no allocation; in return, all that they hold must live
 * in arenas. Guards nest. Returns whether the slot is free of errors afterwards. */
bool error_guard(error_slot *error, void (*work)(void *data), void *data);

/* Ends the guarded work, whose error is already set. Returns if no guard is running. */
void error_unwind(error_slot *error);

/* Under a guard: sets the error and ends the guarded work. */
_Noreturn void error_escape(error_slot *error, reel_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
