/* Programs put together by hand, from one small kernel, and the memory to run them in. */
#pragma once

#include "cudagraphs/executor.h"
#include "tests/support/compare.h"
#include "tests/support/environment.h"

/* Every buffer holds this many u32, of which the program's one dim says how many count. */
enum { MOST_ELEMENTS = 4096 };

typedef struct {
    error_slot error;
    arena memory;
    device *on;
    program code;
    size length;
    executor *running;
    char *block; /* all buffers */
    size_t block_bytes;
} handmade;

/* A cmocka fixture on the device under test. */
int handmade_set_up(void **state);
int handmade_tear_down(void **state);

buffer *handmade_buffer(handmade *self, buffer_kind kind);

/* A kernel that runs `statement` for each i below `length`, with u32 *out, *x and *y in scope. */
kernel *handmade_kernel(handmade *self, const char *statement);

/* Follows every earlier launch that it conflicts with. */
launch *handmade_launch(handmade *self, const kernel *code, buffer *out, buffer *x, buffer *y);

/* Makes a new executor, and binds every buffer to zeroed memory. */
bool handmade_start(handmade *self, executor_options options);
void handmade_write(handmade *self, const buffer *to, const uint32_t *values);
void handmade_read(handmade *self, const buffer *from, uint32_t *values);

#define assert_well(self)                                                                          \
    assert_string_equal(error_ok(&(self)->error) ? "" : (self)->error.message, "")
