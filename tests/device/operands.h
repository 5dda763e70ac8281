/* Vendor calls on strided operands, each with a copy in doubles on the host. */
#pragma once

#include "device/vendor.h"
#include "tests/support/compare.h"
#include "tests/support/environment.h"

typedef struct {
    error_slot error;
    arena memory;
    device *on;
    char *block;
    size_t used;
    uint64_t draws;
} workbench;

typedef struct {
    operand on_device;
    double *host; /* with the same strides */
    int64_t span;
} mirror;

/* A cmocka fixture on the device under test. */
int workbench_set_up(void **state);
int workbench_tear_down(void **state);
void workbench_clear(workbench *self); /* forgets every mirror */

/* Random elements. `order` lists the axes from the outermost, as in "0213", and each stored row is
 * `padding` elements longer than it need be. */
mirror mirror_new(workbench *self, reel_dtype dtype, reel_shape shape, const char *order,
                  int padding);
double *mirror_at(const mirror *tensor, int64_t a, int64_t b, int64_t c, int64_t d);
void mirror_zero(const mirror *tensor); /* the host's elements, but not the padding */
void mirror_upload(workbench *self, const mirror *tensor);
double *mirror_download(workbench *self, const mirror *tensor); /* a new copy */

/* The distance between the device's elements and the host's, padding included. It is relative,
 * except for a result that has cancelled to less than the size of one input. */
double mirror_error(workbench *self, const mirror *tensor);

/* Fails the test if the call does. It is replayed from a graph where the device has them. */
void workbench_call(workbench *self, vendor_call call, const mirror *const *operands);
