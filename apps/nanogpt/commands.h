/* The four commands. Each returns false once it has set an error. */
#ifndef REEL_APPS_NANOGPT_COMMANDS_H
#define REEL_APPS_NANOGPT_COMMANDS_H

#include "apps/nanogpt/settings.h"

bool command_prepare(pool *memory, const settings *given);
bool command_train(pool *memory, const settings *given);
bool command_sample(pool *memory, const settings *given);
bool command_export(pool *memory, const settings *given);

#endif
