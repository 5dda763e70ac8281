/* The library's context and compile options, as the settings ask for them. */
#pragma once

#include "apps/lm/models/family.h"
#include "apps/nanogpt/settings.h"

/* REEL_AS_DECLARED for any number but 16, 8 and 4. */
reel_storage storage_of_bits(int64_t bits);

/* Checks the keys that choose a device and a way to compile, without opening anything. */
bool device_check_settings(const settings *given, error_slot *error);
/* A context that will store the model as weight_bits says. NULL on failure. The pool closes it. */
reel_context *device_open(pool *memory, const settings *given, const model_config *model,
                          uint64_t seed, reel_compile_options *options);
