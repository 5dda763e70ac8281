/* Growing arenas, and lists that live in them. */
#pragma once

#include "core/error.h"

/* Start one as `arena memory = {.error = slot};`. It must not move once something points to it. */
typedef struct arena {
    error_slot *error;
    struct arena_block *newest;
    size_t usual; /* the size that the newest block would have had for a small request */
    struct arena *children, *sibling;
} arena;

/* Zeroed and aligned for any type; never NULL for zero elements. On failure the error is set, and
 * the result is NULL unless error_guard is running. */
void *arena_array(arena *memory, size_t count, size_t element_bytes);
void *arena_copy(arena *memory, const void *data, size_t bytes);
char *arena_string(arena *memory, const char *string);
char *arena_printf(arena *memory, const char *format, ...) PRINTF_LIKE(2, 3);
void arena_release(arena *memory); /* frees everything; the arena can be used again */

/* An arena for what is needed only for a while. Release it when that is over; if a failure comes
 * first, it goes with its parent. */
arena *arena_child(arena *parent);

/* Says that these bytes will not be used again. Whole pages of them may go back to the system. */
void arena_discard(void *data, size_t bytes);

bool arena_holds(const arena *memory, const void *address); /* its children do not count */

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
/* Gives an empty list room for exactly so many items, and is NULL if memory ran out. */
#define LIST_RESERVE(memory, list, room)                                                           \
    ((list).capacity = (room), (list).items = (__typeof__((list).items))arena_array(               \
                                   memory, (size_t)(list).capacity, sizeof *(list).items))
/* Gives a list, such as one that was copied with its owner, items of its own. Under error_guard. */
#define LIST_MOVE(memory, list)                                                                    \
    ((list).capacity = (list).count,                                                               \
     (list).items = (__typeof__((list).items))arena_copy(                                          \
         memory, (const void *)(list).items, (size_t)(list).count * sizeof *(list).items))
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
