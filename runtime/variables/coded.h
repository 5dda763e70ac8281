/* The values of a variable that is stored in blocks; see core/encoding.h. They pass through host
 * memory one variable at a time, in the declared dtype, so the device never holds a wide model. */
#pragma once

#include "runtime/context/context.h"

#include "formats/stored_tensor.h"

/* Once a part has memory: gives both their first values, unless they have them. */
bool coded_start(reel_context *ctx, variable *whole);

/* The parts must have memory. `data` may be in host or device memory. */
bool coded_read(reel_context *ctx, const variable *whole, void *data);
bool coded_write(reel_context *ctx, const variable *whole, const void *data);
bool coded_load(reel_context *ctx, const variable *whole, const stored_tensor *from);

bool starts_as_zeros(const variable *whole); /* as its parts do by themselves */
