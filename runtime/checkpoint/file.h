/* A safetensors file that a context owns. */
#pragma once

#include "formats/safetensors.h"
#include "runtime/context/context.h"

struct reel_file {
    reel_context *context;
    arena memory;
    const char *path;
    safetensors contents;
};
