/* The library's context and compile options, as the settings ask for them. */
#ifndef NANOGPT_CONTEXT_H
#define NANOGPT_CONTEXT_H

#include "settings.h"

#include <reel/reel.h>

/* Checks the keys that choose a device and a way to compile, without opening anything. */
bool context_check_settings(const settings *given);
/* NULL on failure. The pool closes it. */
reel_context *context_open(pool *memory, const settings *given, uint64_t seed,
                           reel_compile_options *options);
/* One that only reads and writes files. A failure to open shows at its first use. */
reel_context *context_for_files(pool *memory);
/* Makes the context's error, if it has one, the program's problem. */
bool context_is_well(const reel_context *ctx);

double seconds_now(void);

#endif
