/* A binary form that one description both writes and reads, so that the two cannot drift apart.
 *
 * Each function takes a value and returns one. Writing, it puts the value out and returns it;
 * reading, it ignores the value and returns what the bytes hold. All run under error_guard, and
 * bytes that end early or hold a value out of its range end the work. */
#pragma once

#include "core/size.h"

typedef struct {
    bool reads;
    const char *path; /* for messages */
    arena *memory;    /* for what is read */
    size_table *sizes;
    text out;
    const unsigned char *next, *end;
} codec;

/* Reading, the file is damaged; writing, `what` has no form in it. */
void codec_require(const codec *self, bool condition, const char *what);

int64_t code_integer(codec *self, int64_t value, int64_t least, int64_t most);
double code_real(codec *self, double value);
const char *code_string(codec *self, const char *string); /* NULL is written as "" */
/* Read bytes stay where they are, at any alignment. */
const void *code_bytes(codec *self, const void *data, size_t bytes);
int code_count(codec *self, int count); /* of things that each take a byte or more */

/* A value of an enum, as its place among `choices`. So the enum may change, and the list may grow
 * at its end. */
int code_choice(codec *self, int value, const int *choices, int count);

size code_size(codec *self, size value); /* over the dims of self->sizes */

/* These do the same to a variable or a field, in place. */
#define CODE_INTEGER(self, field, least, most)                                                     \
    ((field) = (__typeof__(field))code_integer(self, (int64_t)(field), least, most))
#define CODE_FLAG(self, field) CODE_INTEGER(self, field, 0, 1)
#define CODE_REAL(self, field) ((field) = code_real(self, field))
#define CODE_STRING(self, field) ((field) = code_string(self, field))
#define CODE_SIZE(self, field) ((field) = code_size(self, field))
#define CODE_CHOICE(self, field, ...)                                                              \
    ((field) = (__typeof__(field))code_choice(self, (int)(field), (const int[]){__VA_ARGS__},      \
                                              COUNT_OF(((const int[]){__VA_ARGS__}))))
/* The length of a list. Reading gives it that many items of zeros. */
#define CODE_LIST(self, list)                                                                      \
    ((list).count = code_count(self, (list).count),                                                \
     (self)->reads ? (void)LIST_RESERVE((self)->memory, list, (list).count) : (void)0)
/* Reading makes the object that a pointer is to point to. */
#define CODE_NEW(self, pointer)                                                                    \
    ((pointer) = (self)->reads ? arena_array((self)->memory, 1, sizeof *(pointer)) : (pointer))
