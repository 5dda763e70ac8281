/* A safetensors file that a context owns. */
#ifndef REEL_RUNTIME_CHECKPOINT_FILE_H
#define REEL_RUNTIME_CHECKPOINT_FILE_H

#include "formats/safetensors.h"
#include "runtime/context/context.h"

struct reel_file {
    reel_context *context;
    arena memory;
    const char *path;
    safetensors contents;
};

#endif
