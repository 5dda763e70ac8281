/* Growing arenas, and lists that live in them. */
#pragma once

#include "core/error.h"

/* Start one as `arena memory = {.error = slot};`. It must not move once something points to it. */
typedef struct {
    error_slot *error;
    struct arena_block *newest;
} arena;

/* Zeroed and aligned for any type; never NULL for zero elements. On failure the error is set, and
 * the result is NULL unless error_guard is running. */
void *arena_array(arena *memory, size_t count, size_t element_bytes);
void *arena_copy(arena *memory, const void *data, size_t bytes);
char *arena_string(arena *memory, const char *string);
char *arena_printf(arena *memory, const char *format, ...) PRINTF_LIKE(2, 3);
void arena_release(arena *memory); /* frees everything; the arena can be used again */

#define NEW(memory, type) ((type *)arena_array(memory, 1, sizeof(type)))
#define NEW_ARRAY(memory, type, count) ((type *)arena_array(memory, (size_t)(count), sizeof(type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* A list starts zeroed. LIST_PUSH is false if memory ran out, and moves the items as it grows. */
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }
#define LIST_PUSH(memory, list, ...)                                                               \
    list_pushed(list_reserve(memory, &(list).items, (list).count, &(list).capacity,                \
                             sizeof *(list).items) &&                                              \
                ((list).items[(list).count] = (__VA_ARGS__), ++(list).count))
/* `item` points at each element in turn. The list must not grow meanwhile. */
#define FOR_EACH(item, list)                                                                       \
    for (__typeof__(&*(list).items) item = (list).items;                                           \
         item && item < (list).items + (list).count; item++)

bool list_reserve(arena *memory, void *items_field, int count, int *capacity, size_t element_bytes);

/* As a call, LIST_PUSH may stand as a statement without an unused-value warning. */
static inline bool list_pushed(bool pushed)
{
    return pushed;
}
