/* The commands. Each returns false once it has set an error. */
#pragma once

#include "apps/nanogpt/settings.h"

bool command_prepare(pool *memory, const settings *given);
bool command_train(pool *memory, const settings *given);
bool command_sample(pool *memory, const settings *given);
bool command_eval(pool *memory, const settings *given);
bool command_export(pool *memory, const settings *given);
