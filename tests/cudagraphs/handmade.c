/* Builds the programs of handmade.h. */
#include "tests/cudagraphs/handmade.h"

#include <stdlib.h>

enum { BLOCK = 256, BUFFER_BYTES = MOST_ELEMENTS * sizeof(uint32_t) };

int handmade_set_up(void **state)
{
    handmade *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->memory.error = &self->error;
    self->on = device_open(test_device(), &self->error, (warning_log){0});
    assert_well(self);
    self->code = (program){.target = self->on->target, .sizes = size_table_new(&self->error)};
    self->length = size_new_dim(self->code.sizes, "length", MOST_ELEMENTS);
    *state = self;
    return 0;
}

static void stop(handmade *self)
{
    executor_free(self->running);
    device_release(self->on, MEMORY_DEVICE, self->block, self->block_bytes);
    self->running = NULL;
    self->block = NULL;
}

int handmade_tear_down(void **state)
{
    handmade *self = *state;
    stop(self);
    device_close(self->on);
    size_table_release(self->code.sizes);
    arena_release(&self->memory);
    free(self);
    return 0;
}

buffer *handmade_buffer(handmade *self, buffer_kind kind)
{
    buffer *made = NEW(&self->memory, buffer);
    int id = self->code.buffers.count;
    *made = (buffer){
        .id = id, .kind = kind, .bytes = BUFFER_BYTES, .offset = (size_t)id * BUFFER_BYTES};
    LIST_PUSH(&self->memory, self->code.buffers, made);
    return made;
}

kernel *handmade_kernel(handmade *self, const char *statement)
{
    kernel *made = NEW(&self->memory, kernel);
    const char *name = arena_printf(&self->memory, "handmade_%d", self->code.kernels.count);
    text source = {.memory = &self->memory};
    bool cuda = self->on->target.cuda;
    text_line(&source, "#include \"prelude.%s\"", cuda ? "cuh" : "h");
    text_line(&source, "typedef struct { u32 *out, *x, *y; i64 length; } %s_t;", name);
    if (cuda) {
        text_line(&source, "extern \"C\" __global__ void %s(const __grid_constant__ %s_t a) {",
                  name, name);
        text_line(&source, "wait_for_producers();");
        text_line(&source, "i64 first = blockIdx.x * %d + threadIdx.x, end = first + 1;", BLOCK);
    } else {
        text_line(&source, "void %s(const void *given, i64 block, void *scratch) {", name);
        text_line(&source, "%s_t a = *(const %s_t *)given;", name, name);
        text_line(&source, "i64 first = block * %d, end = first + %d;", BLOCK, BLOCK);
    }
    text_line(&source, "u32 *out = a.out, *x = a.x, *y = a.y;");
    text_line(&source, "for (i64 i = first; i < end && i < a.length; i++) %s;", statement);
    text_line(&source, "}");
    *made = (kernel){.id = self->code.kernels.count,
                     .name = name,
                     .source = text_string(&source),
                     .threads = BLOCK};
    LIST_PUSH(&self->memory, self->code.kernels, made);
    return made;
}

static bool conflict(const launch *first, const launch *second)
{
    FOR_EACH (a, first->uses) {
        FOR_EACH (b, second->uses) {
            if (a->buffer == b->buffer && (a->writes || b->writes))
                return true;
        }
    }
    return false;
}

launch *handmade_launch(handmade *self, const kernel *code, buffer *out, buffer *x, buffer *y)
{
    arena *memory = &self->memory;
    launch *made = NEW(memory, launch);
    *made = (launch){.id = self->code.launches.count,
                     .origin = "by/hand",
                     .kernel = code,
                     .blocks = size_ceil_div(self->length, size_of(BLOCK))};
    buffer *passed[] = {out, x, y};
    for (int i = 0; i < COUNT_OF(passed); i++) {
        LIST_PUSH(memory, made->uses, (buffer_use){passed[i], i == 0});
        LIST_PUSH(memory, made->arguments, (argument){.kind = PASS_POINTER, .buffer = passed[i]});
    }
    LIST_PUSH(memory, made->arguments, (argument){.kind = PASS_SIZE, .value = self->length});
    FOR_EACH (earlier, self->code.launches) {
        if (conflict(*earlier, made))
            LIST_PUSH(memory, made->after, *earlier);
    }
    LIST_PUSH(memory, self->code.launches, made);
    return made;
}

bool handmade_start(handmade *self, executor_options options)
{
    stop(self);
    device *on = self->on;
    self->running = executor_new(on, &self->code, &options, NULL);
    self->block_bytes = (size_t)self->code.buffers.count * BUFFER_BYTES;
    self->block = self->running ? device_allocate(on, MEMORY_DEVICE, self->block_bytes) : NULL;
    if (!self->block)
        return false;
    executor_bind_temporaries(self->running, self->block);
    FOR_EACH (each, self->code.buffers) {
        buffer_kind kind = (*each)->kind;
        if (kind == BUFFER_INPUT || kind == BUFFER_OUTPUT || kind == BUFFER_VARIABLE)
            executor_bind(self->running, *each, self->block + (*each)->offset);
    }
    return on->does->fill(on, self->block, 0, self->block_bytes, on->stream);
}

static void copy_and_wait(handmade *self, void *to, const void *from)
{
    device *on = self->on;
    if (on->does->copy(on, to, from, BUFFER_BYTES, on->stream))
        on->does->finish(on, on->stream);
    assert_well(self);
}

void handmade_write(handmade *self, const buffer *to, const uint32_t *values)
{
    copy_and_wait(self, executor_address(self->running, to), values);
}

void handmade_read(handmade *self, const buffer *from, uint32_t *values)
{
    copy_and_wait(self, values, executor_address(self->running, from));
}
