/* What a build without the CUDA toolkit says of GPUs. */
#include "device/gpu.h"

#ifndef REEL_WITH_CUDA

static bool refuse(error_slot *error)
{
    return error_set(error, REEL_UNSUPPORTED,
                     "this reel was built without CUDA; install the CUDA toolkit, 12.8 or later, "
                     "and build it again");
}

int gpu_driver_version(void)
{
    return 0;
}

int gpu_count(error_slot *error)
{
    refuse(error);
    return 0;
}

device *gpu_open(int ordinal, bool compiles, error_slot *error, warning_log log)
{
    (void)ordinal, (void)compiles, (void)log;
    refuse(error);
    return NULL;
}

device *gpu_open_compiler(const target *wanted, error_slot *error)
{
    (void)wanted;
    refuse(error);
    return NULL;
}

bool gpu_describe_library(gpu_library which, text *out, error_slot *error)
{
    (void)which, (void)out;
    return refuse(error);
}

#endif
