/* What is the same for every kind of device. */
#include "device/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/cpu/cpu.h"
#include "device/gpu.h"
#include "device/shared.h"
#include "device/vendor.h"

enum { ALLOCATION_UNIT = 256 };

/* A machine without a GPU is nothing to report, but a GPU that goes unused is. */
static device *open_best(bool compiles, error_slot *error, warning_log log)
{
    error_slot trial = {0};
    if (gpu_count(&trial) > 0) {
        device *gpu = gpu_open(0, compiles, &trial, log);
        if (gpu) {
            gpu->error = error;
            return gpu;
        }
    }
    if (trial.status == REEL_INVALID) {
        error_adopt(error, &trial);
        return NULL;
    }
    device *cpu = cpu_open(error, log);
    if (cpu && gpu_driver_version() > 0 && !error_ok(&trial))
        device_warn(cpu, "running on the CPU: %s", trial.message);
    return cpu;
}

static bool parse_gpu_name(const char *name, int *ordinal)
{
    *ordinal = 0;
    if (strcmp(name, "cuda") == 0)
        return true;
    if (strncmp(name, "cuda:", strlen("cuda:")) != 0)
        return false;
    const char *digits = name + strlen("cuda:");
    size_t count = strspn(digits, "0123456789");
    if (count == 0 || count > 4 || digits[count])
        return false;
    *ordinal = (int)strtol(digits, NULL, 10);
    return true;
}

static device *open_named(const char *name, bool compiles, error_slot *error, warning_log log)
{
    int ordinal;
    if (!name || !name[0])
        return open_best(compiles, error, log);
    if (strcmp(name, "cpu") == 0)
        return cpu_open(error, log);
    if (parse_gpu_name(name, &ordinal))
        return gpu_open(ordinal, compiles, error, log);
    error_set(error, REEL_INVALID, "unknown device \"%.64s\": use cpu, cuda or cuda:N", name);
    return NULL;
}

device *device_open(const char *name, error_slot *error, warning_log log)
{
    return open_named(name, true, error, log);
}

device *device_open_without_compiler(const char *name, error_slot *error, warning_log log)
{
    return open_named(name, false, error, log);
}

device *device_open_compiler(const target *wanted, error_slot *error)
{
    return wanted->cuda ? gpu_open_compiler(wanted, error) : cpu_open_compiler(wanted, error);
}

void device_close(device *self)
{
    if (!self)
        return;
    device_shared *shared = self->shared;
    if (shared) {
        device_release(self, MEMORY_DEVICE, shared->workspace, shared->workspace_bytes);
        vendor_drop_idle_plans(self, 0);
        cache_close(&shared->cache);
        free(shared);
    }
    self->does->close(self);
}

static size_t whole_units(size_t bytes)
{
    return bytes ? (bytes + ALLOCATION_UNIT - 1) / ALLOCATION_UNIT * ALLOCATION_UNIT
                 : ALLOCATION_UNIT;
}

void *device_allocate(device *self, memory_kind kind, size_t bytes)
{
    if (bytes > SIZE_MAX / 2) {
        error_set(self->error, REEL_OUT_OF_MEMORY, "out of memory on %s: %zu bytes are needed",
                  self->name, bytes);
        return NULL;
    }
    void *memory = self->does->allocate(self, kind, whole_units(bytes));
    if (memory && kind == MEMORY_DEVICE) {
        self->allocated_bytes += whole_units(bytes);
        if (self->allocated_bytes > self->peak_bytes)
            self->peak_bytes = self->allocated_bytes;
    }
    return memory;
}

void device_release(device *self, memory_kind kind, void *memory, size_t bytes)
{
    if (!memory)
        return;
    self->does->release(self, kind, memory);
    if (kind == MEMORY_DEVICE)
        self->allocated_bytes -= whole_units(bytes);
}

void device_warn(const device *self, const char *format, ...)
{
    if (!self->log.write)
        return;
    char message[sizeof self->error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    self->log.write(self->log.user, message);
}

device_shared *device_share(device *self)
{
    if (self->shared)
        return self->shared;
    self->shared = calloc(1, sizeof *self->shared);
    if (!self->shared) {
        error_out_of_memory(self->error);
        return NULL;
    }
    cache_open(&self->shared->cache);
    return self->shared;
}

bool device_reserve_workspace(device *self, size_t bytes)
{
    device_shared *shared = device_share(self);
    if (!shared || bytes <= shared->workspace_bytes)
        return shared != NULL;
    device_release(self, MEMORY_DEVICE, shared->workspace, shared->workspace_bytes);
    shared->workspace = device_allocate(self, MEMORY_DEVICE, bytes);
    shared->workspace_bytes = shared->workspace ? bytes : 0;
    return shared->workspace != NULL;
}

bool error_adopt(error_slot *into, const error_slot *from)
{
    return error_ok(from) || error_set(into, from->status, "%s", from->message);
}
