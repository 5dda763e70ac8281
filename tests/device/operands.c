/* Implements operands.h. */
#include "tests/device/operands.h"

#include <math.h>
#include <stdlib.h>

#include "core/random.h"
#include "device/shared.h"

enum { BLOCK_BYTES = 64 << 20, ALIGNMENT = 256 };

static void assert_well(const workbench *self)
{
    if (!error_ok(&self->error))
        fail_msg("%s", self->error.message);
}

int workbench_set_up(void **state)
{
    workbench *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->memory.error = &self->error;
    self->on = device_open(test_device(), &self->error, (warning_log){0});
    if (self->on && device_share(self->on))
        self->block = device_allocate(self->on, MEMORY_DEVICE, BLOCK_BYTES);
    assert_well(self);
    *state = self;
    return 0;
}

int workbench_tear_down(void **state)
{
    workbench *self = *state;
    device_release(self->on, MEMORY_DEVICE, self->block, BLOCK_BYTES);
    device_close(self->on);
    arena_release(&self->memory);
    free(self);
    return 0;
}

void workbench_clear(workbench *self)
{
    arena_release(&self->memory);
    self->used = 0;
}

static size_t bytes_of(const mirror *tensor)
{
    return (size_t)tensor->span * dtype_bytes(tensor->on_device.dtype);
}

mirror mirror_new(workbench *self, reel_dtype dtype, reel_shape shape, const char *order,
                  int padding)
{
    mirror made = {{self->block + self->used, ALIGNMENT, dtype, shape.rank, {0}, {0}}, NULL, 1};
    for (int i = shape.rank - 1; i >= 0; i--) {
        int axis = order[i] - '0';
        made.on_device.sizes[axis] = shape.sizes[axis];
        made.on_device.strides[axis] = made.span;
        made.span *= shape.sizes[axis] + (i == shape.rank - 1 ? padding : 0);
    }
    self->used += (bytes_of(&made) / ALIGNMENT + 1) * ALIGNMENT;
    assert_true(self->used <= BLOCK_BYTES);
    made.host = NEW_ARRAY(&self->memory, double, made.span);
    for (int64_t i = 0; i < made.span && dtype_is_real(dtype); i++) {
        scalar drawn = {.real = 2 * random_uniform(random_seed(1, 1), self->draws++) - 1};
        made.host[i] = scalar_cast(drawn, REEL_F64, dtype).real;
    }
    mirror_upload(self, &made);
    return made;
}

double *mirror_at(const mirror *tensor, int64_t a, int64_t b, int64_t c, int64_t d)
{
    const int64_t *strides = tensor->on_device.strides;
    return tensor->host + a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
}

void mirror_zero(const mirror *tensor)
{
    const int64_t *n = tensor->on_device.sizes;
    for (int64_t i = 0; i < operand_elements(&tensor->on_device); i++)
        *mirror_at(tensor, i / n[3] / n[2] / n[1], i / n[3] / n[2] % n[1], i / n[3] % n[2],
                   i % n[3]) = 0;
}

static void copy_and_wait(workbench *self, void *to, const void *from, size_t bytes)
{
    if (self->on->does->copy(self->on, to, from, bytes, self->on->stream))
        self->on->does->finish(self->on, self->on->stream);
    assert_well(self);
}

void mirror_upload(workbench *self, const mirror *tensor)
{
    reel_dtype dtype = tensor->on_device.dtype;
    char *stored = NEW_ARRAY(&self->memory, char, bytes_of(tensor));
    for (int64_t i = 0; i < tensor->span; i++)
        scalar_store(stored, dtype, i, scalar_cast((scalar){tensor->host[i]}, REEL_F64, dtype));
    copy_and_wait(self, tensor->on_device.data, stored, bytes_of(tensor));
}

double *mirror_download(workbench *self, const mirror *tensor)
{
    char *stored = NEW_ARRAY(&self->memory, char, bytes_of(tensor));
    double *values = NEW_ARRAY(&self->memory, double, tensor->span);
    copy_and_wait(self, stored, tensor->on_device.data, bytes_of(tensor));
    for (int64_t i = 0; i < tensor->span; i++)
        values[i] = scalar_load(stored, tensor->on_device.dtype, i).real;
    return values;
}

double mirror_error(workbench *self, const mirror *tensor)
{
    const double *actual = mirror_download(self, tensor);
    double distance = 0, length = 0;
    for (int64_t i = 0; i < tensor->span; i++) {
        distance += (actual[i] - tensor->host[i]) * (actual[i] - tensor->host[i]);
        length += tensor->host[i] * tensor->host[i];
    }
    return isnan(distance) ? INFINITY : sqrt(distance / fmax(length, 1));
}

void workbench_call(workbench *self, vendor_call call, const mirror *const *operands)
{
    device *on = self->on;
    for (int i = 0; i < call.count; i++)
        call.operands[i] = operands[i]->on_device;
    vendor_plan *plan;
    if (vendor_plan_calls(on, &call, 1, &plan, &self->error) &&
        device_reserve_workspace(on, vendor_workspace_bytes(plan)) &&
        (!on->does->capture_begin || on->does->capture_begin(on, on->stream))) {
        vendor_run(on, plan, &call, on->shared->workspace, on->stream);
        device_graph *captured =
            on->does->capture_end ? on->does->capture_end(on, on->stream) : NULL;
        if (captured && on->does->replay(on, captured, on->stream))
            on->does->graph_free(on, captured);
    }
    vendor_release(plan);
    assert_well(self);
}
