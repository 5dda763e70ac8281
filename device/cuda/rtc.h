/* NVRTC, NVIDIA's run-time compiler. It needs neither a GPU nor a driver. */
#pragma once

#include <nvrtc.h>

#include "core/text.h"
#include "device/architecture.h"
#include "device/libraries.h"

#define RTC_FUNCTIONS(X)                                                                           \
    X(nvrtcVersion)                                                                                \
    X(nvrtcGetNumSupportedArchs)                                                                   \
    X(nvrtcGetSupportedArchs)                                                                      \
    X(nvrtcGetErrorString)                                                                         \
    X(nvrtcCreateProgram)                                                                          \
    X(nvrtcDestroyProgram)                                                                         \
    X(nvrtcCompileProgram)                                                                         \
    X(nvrtcGetProgramLogSize)                                                                      \
    X(nvrtcGetProgramLog)                                                                          \
    X(nvrtcGetPTXSize)                                                                             \
    X(nvrtcGetPTX)                                                                                 \
    X(nvrtcGetCUBINSize)                                                                           \
    X(nvrtcGetCUBIN)

typedef struct {
    library file;
    compiler_facts facts;
    RTC_FUNCTIONS(LIBRARY_FIELD)
} rtc_library;

/* Prefers the newest major version that the driver takes; with no driver, pass 0. */
bool rtc_open(rtc_library *out, int driver_version, error_slot *error);

/* A device's `toolchain`. */
void rtc_describe(const rtc_library *compiler, const architecture *as, char *out, size_t room);

/* A cubin, or PTX with its terminator. Errors go to the binary's arena. */
bool rtc_build(const rtc_library *compiler, const architecture *as, const char *source,
               text *binary);
