/* Tensors as text for people. */
#pragma once

#include "runtime/context/context.h"

short_text type_text(reel_dtype dtype, const reel_shape *sizes); /* f32[8,768] */

/* Waits, and prints the tensor that lies at `memory` on the device. */
bool print_tensor(reel_context *ctx, const reel_tensor_info *info, const void *memory, FILE *to);
