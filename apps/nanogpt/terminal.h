/* What the program says on standard error. */
#pragma once

#include "apps/common/pool.h"

/* It prints notices, and on a terminal draws a bar for each download. */
listener terminal_listener(void);
