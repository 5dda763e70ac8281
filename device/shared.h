/* What all the programs on a device share: the disk cache, vendor plans and their workspace. */
#pragma once

#include "device/cache.h"
#include "device/device.h"

typedef struct device_shared {
    disk_cache cache;
    bool warned_of_cache, warned_of_interpreter;
    struct vendor_plan *plans; /* the most recently used first */
    void *workspace;
    size_t workspace_bytes;
    int64_t kernels_compiled, kernels_from_cache;
} device_shared;

device_shared *device_share(device *self); /* NULL, with the error set, if memory ran out */

/* One block serves every program, since programs run in order. It moves when it has to grow. */
bool device_reserve_workspace(device *self, size_t bytes);

/* Copies the error of another thread's slot, if it has one. Returns whether it had none. */
bool error_adopt(error_slot *into, const error_slot *from);
