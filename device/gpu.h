/* The way into device/cuda/, which a build without the CUDA toolkit leaves out. */
#pragma once

#include "device/device.h"

int gpu_driver_version(void);     /* CUDA's: 1000 * major + 10 * minor; 0 without a driver */
int gpu_count(error_slot *error); /* with 0, the error says why */
/* Unless it `compiles`, it does not look for NVRTC, and must not be asked to `build`. */
device *gpu_open(int ordinal, bool compiles, error_slot *error, warning_log log);

/* A device that can only `build` and `close`, for a target that need not be there. Its `sm` is
 * older than the one wanted if NVRTC does not know that. */
device *gpu_open_compiler(const target *wanted, error_slot *error);

typedef enum { GPU_NVRTC, GPU_CUBLASLT, GPU_CUDNN, GPU_LIBRARY_COUNT } gpu_library;

/* Appends the version and path of the copy that a GPU would use. */
bool gpu_describe_library(gpu_library which, text *out, error_slot *error);
