/* Arenas: a chain of blocks that double in size, and then grow by an eighth so that little of the
 * last is wasted. */
#include "core/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Under AddressSanitizer a gap follows each allocation, so that overruns show inside a block. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
enum { GAP = 0 };
#endif

enum { FIRST_BLOCK = 4096, LAST_DOUBLED = 512 << 10, ALIGNMENT = alignof(max_align_t) };

/* Blocks this large come straight from the system. malloc would keep their pages once they are
 * freed, and a process would stay as large as its compiler ever was. */
enum { MAPPED_BLOCK = 256 << 10 };

struct arena_block {
    struct arena_block *older;
    size_t used, capacity;
    max_align_t data[];
};

static void *fail(arena *memory)
{
    error_out_of_memory(memory->error);
    error_unwind(memory->error);
    return NULL;
}

static struct arena_block *new_block(size_t capacity)
{
    size_t bytes = sizeof(struct arena_block) + capacity;
    if (capacity < MAPPED_BLOCK)
        return calloc(1, bytes);
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static void free_block(struct arena_block *block)
{
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity);
    if (block->capacity < MAPPED_BLOCK)
        free(block);
    else
        munmap(block, sizeof *block + block->capacity);
}

static struct arena_block *add_block(arena *memory, size_t bytes)
{
    struct arena_block *newest = memory->newest;
    size_t usual = FIRST_BLOCK;
    if (newest)
        usual = memory->usual + (memory->usual < LAST_DOUBLED ? memory->usual : memory->usual / 8);
    size_t capacity = bytes > usual ? bytes : usual;
    struct arena_block *block = new_block(capacity);
    if (!block)
        return NULL;
    block->capacity = capacity;
    ASAN_POISON_MEMORY_REGION(block->data, capacity);
    /* An oversized block is full at once, so the newest one stays in front. */
    struct arena_block **place = newest && bytes > usual ? &newest->older : &memory->newest;
    memory->usual = place == &memory->newest ? usual : memory->usual;
    block->older = *place;
    *place = block;
    return block;
}

void *arena_array(arena *memory, size_t count, size_t element_bytes)
{
    size_t wanted;
    if (__builtin_mul_overflow(count, element_bytes, &wanted) || wanted > SIZE_MAX / 4)
        return fail(memory);
    size_t bytes = ((wanted + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT) + GAP;
    struct arena_block *block = memory->newest;
    if (!block || block->capacity - block->used < bytes)
        block = add_block(memory, bytes);
    if (!block)
        return fail(memory);
    char *start = (char *)block->data + block->used;
    block->used += bytes;
    ASAN_UNPOISON_MEMORY_REGION(start, wanted);
    return start;
}

void *arena_copy(arena *memory, const void *data, size_t bytes)
{
    void *copy = arena_array(memory, bytes, 1);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_string(arena *memory, const char *string)
{
    return arena_copy(memory, string, strlen(string) + 1);
}

char *arena_printf(arena *memory, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int length = vsnprintf(NULL, 0, format, values);
    va_end(values);
    char *string = length < 0 ? fail(memory) : arena_array(memory, (size_t)length + 1, 1);
    if (!string)
        return NULL;
    va_start(values, format);
    (void)vsnprintf(string, (size_t)length + 1, format, values);
    va_end(values);
    return string;
}

void arena_release(arena *memory)
{
    for (; memory->children; memory->children = memory->children->sibling)
        arena_release(memory->children);
    while (memory->newest) {
        struct arena_block *block = memory->newest;
        memory->newest = block->older;
        free_block(block);
    }
}

arena *arena_child(arena *parent)
{
    arena *child = NEW(parent, arena);
    if (child) {
        *child = (arena){.error = parent->error, .sibling = parent->children};
        parent->children = child;
    }
    return child;
}

void arena_discard(void *data, size_t bytes)
{
    if (bytes < MAPPED_BLOCK)
        return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)data % page;
    madvise((char *)data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

bool arena_holds(const arena *memory, const void *address)
{
    for (const struct arena_block *block = memory->newest; block; block = block->older)
        if ((uintptr_t)address - (uintptr_t)block->data < block->used)
            return true;
    return false;
}

bool list_reserve(arena *memory, void *items_field, int count, int *capacity, size_t element_bytes)
{
    if (count < *capacity)
        return true;
    if (count > INT_MAX / 2)
        return fail(memory) != NULL;
    int larger = count < 1 ? 2 : 2 * count;
    void *old;
    void *items = arena_array(memory, (size_t)larger, element_bytes);
    if (!items)
        return false;
    memcpy((void *)&old, items_field, sizeof old);
    if (count)
        memcpy(items, old, (size_t)count * element_bytes);
    memcpy(items_field, (void *)&items, sizeof items);
    *capacity = larger;
    return true;
}
