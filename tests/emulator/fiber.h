/* Stacks that take turns on one thread, with AddressSanitizer told of every switch. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <ucontext.h>

/* A zeroed fiber stands for the thread's own stack. */
typedef struct {
#ifdef __x86_64__
    void *top;
#else
    ucontext_t context;
#endif
    void *stack;
    size_t stack_bytes;
    void (*body)(void);
} fiber;

bool fiber_create(fiber *made, void (*body)(void)); /* `body` must never return */
void fiber_destroy(fiber *suspended);
void fiber_switch(fiber *from, fiber *to);
