/* What the program says on standard error. */
#ifndef REEL_APPS_NANOGPT_TERMINAL_H
#define REEL_APPS_NANOGPT_TERMINAL_H

#include "apps/common/pool.h"

/* It prints notices, and on a terminal draws a bar for each download. */
listener terminal_listener(void);

#endif
