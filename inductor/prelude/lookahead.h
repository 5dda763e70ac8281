/* Cache lines that a CPU kernel will want soon. Its innermost loop asks for them one at a time, so
 * they arrive while it computes; asked for together, they would hold up its own loads. */
#ifndef REEL_LOOKAHEAD_H
#define REEL_LOOKAHEAD_H

/* One run of a loop may ask for LONGEST_RUN lines. */
enum { LINE_BYTES = 64, LONGEST_RUN = 64 };
enum { MOST_LINES = LOOKAHEAD_BYTES / sizeof(char *) - LONGEST_RUN - 2 };

typedef struct {
    const char **next, **end;
    const char *lines[MOST_LINES + LONGEST_RUN];
} lookahead;

INLINE void lookahead_begin(lookahead *list)
{
    list->next = list->end = list->lines;
}

/* Rows of `width` elements that lie `pitch` apart. Those that find no room are left out. */
#define lookahead_add(list, first, pitch, rows, width)                                             \
    lookahead_add_bytes(list, (const char *)(first), (pitch) * (i64)sizeof *(first), rows,         \
                        (width) * (i64)sizeof *(first))

static void lookahead_add_bytes(lookahead *list, const char *row, i64 pitch, i64 rows, i64 width)
{
    const char **to = list->end, **const last = list->lines + MOST_LINES - width / LINE_BYTES - 2;
    for (; rows > 0 && width > 0 && to <= last; rows--, row += pitch)
        for (i64 at = -(i64)((u64)row % LINE_BYTES); at < width; at += LINE_BYTES)
            *to++ = row + at;
    list->end = to;
}

/* A loop does not look for the end, and past it asks for a line that it has. */
INLINE void lookahead_end(lookahead *list)
{
    for (int i = 0; i < LONGEST_RUN; i++)
        list->end[i] = (const char *)list;
}

/* The next `count` lines, for lookahead_fetch. */
INLINE const char *const *lookahead_take(lookahead *list, int count)
{
    const char **first = list->next;
    list->next = first + count < list->end ? first + count : list->end;
    return first;
}

INLINE void lookahead_fetch(const char *line)
{
    __builtin_prefetch(line, 0, 2); /* into L2 */
}

#endif
