/* Fibers. swapcontext makes a system call, so on x86-64 the switch is written out. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "tests/emulator/fiber.h"

#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <sys/mman.h>

/* Weak, so that a plain build of the emulator serves a sanitized kernel too. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber
#pragma weak __asan_unpoison_memory_region

enum { STACK_BYTES = 256 << 10 };

static fiber *leaving, *entering;

static void arrive(void *fake_stack)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, (const void **)&leaving->stack,
                                        &leaving->stack_bytes);
}

static void begin(void)
{
    arrive(NULL);
    entering->body();
}

#ifdef __x86_64__

void fiber_swap_stacks(void **save, void *restore);
__asm__(".pushsection .text\n"
        ".globl fiber_swap_stacks\n"
        ".hidden fiber_swap_stacks\n"
        "fiber_swap_stacks:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

static void prepare(fiber *made)
{
    /* Tops at one offset in their pages would all compete for the same few cache sets. */
    size_t stagger = (uintptr_t)made->stack / STACK_BYTES % 61 * 256;
    uintptr_t *end = (uintptr_t *)((char *)made->stack + STACK_BYTES - stagger);
    end[-2] = (uintptr_t)begin;
    made->top = end - 8;
}

static void swap(fiber *from, fiber *to)
{
    fiber_swap_stacks(&from->top, to->top);
}

#else

static void prepare(fiber *made)
{
    getcontext(&made->context);
    made->context.uc_stack = (stack_t){.ss_sp = made->stack, .ss_size = STACK_BYTES};
    makecontext(&made->context, begin, 0);
}

static void swap(fiber *from, fiber *to)
{
    swapcontext(&from->context, &to->context);
}

#endif

bool fiber_create(fiber *made, void (*body)(void))
{
    void *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return false;
    *made = (fiber){.stack = stack, .stack_bytes = STACK_BYTES, .body = body};
    prepare(made);
    return true;
}

void fiber_destroy(fiber *suspended)
{
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(suspended->stack, STACK_BYTES);
    munmap(suspended->stack, STACK_BYTES);
}

void fiber_switch(fiber *from, fiber *to)
{
    void *fake_stack = NULL;
    leaving = from;
    entering = to;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
    swap(from, to);
    arrive(fake_stack);
}
