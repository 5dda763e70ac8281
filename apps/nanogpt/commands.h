/* The four commands. Each returns false once it has set a problem. */
#ifndef NANOGPT_COMMANDS_H
#define NANOGPT_COMMANDS_H

#include "settings.h"

bool command_prepare(pool *memory, const settings *given);
bool command_train(pool *memory, const settings *given);
bool command_sample(pool *memory, const settings *given);
bool command_export(pool *memory, const settings *given);

#endif
