/* A block's shared memory: a reserved kilobyte, the dynamic part, then the static variables in the
 * order of their first use. AddressSanitizer guards the gaps between them. */
#include "tests/emulator/machine.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

enum { RESERVED = 1024, WINDOW = 288 << 10, GAP = 64, MOST_STATIC_BYTES = 48 << 10 };

static void claim(block *owner, unsigned address, size_t bytes)
{
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(owner->shared + address, bytes);
    memset(owner->shared + address, POISON, bytes);
    owner->shared_end = address + (unsigned)bytes;
}

void shared_reset(block *owner, size_t dynamic_bytes)
{
    if (!owner->shared) {
        owner->shared = must_have(aligned_alloc(RESERVED, WINDOW));
        owner->shared_end = WINDOW;
    }
    if (__asan_poison_memory_region)
        __asan_poison_memory_region(owner->shared, (owner->shared_end + 7) & ~7U);
    owner->static_count = 0;
    claim(owner, RESERVED, dynamic_bytes);
}

void *emulator_dynamic_shared(void)
{
    return thread_current()->block->shared + RESERVED;
}

void *emulator_static_shared(const void *declaration, size_t bytes, size_t alignment)
{
    block *own = thread_current()->block;
    for (int i = 0; i < own->static_count; i++)
        if (own->statics[i].declaration == declaration)
            return own->shared + own->statics[i].address;
    size_t unit = alignment < 8 ? 8 : alignment;
    unsigned address = (unsigned)((own->shared_end + GAP + unit - 1) / unit * unit);
    if (own->static_count == MOST_STATICS || bytes > MOST_STATIC_BYTES || address + bytes > WINDOW)
        emulator_fail("too much static shared memory");
    own->statics[own->static_count++] = (static_variable){declaration, address};
    claim(own, address, bytes);
    return own->shared + address;
}

unsigned emulator_shared_address(const void *pointer)
{
    uintptr_t address = (uintptr_t)pointer - (uintptr_t)thread_current()->block->shared;
    if (address > WINDOW)
        emulator_fail("%p is not in shared memory", pointer);
    return (unsigned)address;
}

char *shared_at(const block *owner, unsigned address, size_t bytes, size_t alignment)
{
    if (address < RESERVED || address + bytes > owner->shared_end)
        emulator_fail("%zu bytes at %#x lie outside shared memory, which is %#x to %#x", bytes,
                      address, RESERVED, owner->shared_end);
    if (address & (alignment - 1))
        emulator_fail("the shared address %#x is not a multiple of %zu", address, alignment);
    return owner->shared + address;
}

void *emulator_shared_pointer(unsigned address, size_t bytes, size_t alignment)
{
    return shared_at(thread_current()->block, address, bytes, alignment);
}

/* Chunks of 16 bytes trade places by the number of their 128-byte line. */
unsigned shared_swizzle(unsigned address, int swizzle_bytes)
{
    return swizzle_bytes ? address ^ (address >> 3 & ((unsigned)swizzle_bytes - 16)) : address;
}
