/* The library's context and compile options, as the settings ask for them. */
#pragma once

#include "apps/nanogpt/settings.h"

#include <reel/reel.h>

/* Checks the keys that choose a device and a way to compile, without opening anything. */
bool device_check_settings(const settings *given, error_slot *error);
/* NULL on failure. The pool closes it. */
reel_context *device_open(pool *memory, const settings *given, uint64_t seed,
                          reel_compile_options *options);
