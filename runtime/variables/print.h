/* Tensors as text for people. */
#pragma once

#include "runtime/context/context.h"

typedef struct {
    char text[200];
} short_text;

short_text type_text(reel_dtype dtype, const reel_shape *sizes); /* f32[8,768] */
short_text bytes_text(size_t bytes);                             /* 1.5 GiB */

/* Waits, and prints the tensor that lies at `memory` on the device. */
bool print_tensor(reel_context *ctx, const reel_tensor_info *info, const void *memory, FILE *to);
