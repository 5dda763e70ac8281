/* What the variables of Hugging Face's own client say. */
#pragma once

#include "apps/common/pool.h"

const char *hub_endpoint(void);
const char *hub_cache_folder(pool *memory);
/* The name of the variable that forbids downloads, or NULL if none does. */
const char *hub_offline_variable(void);
const char *hub_token(pool *memory); /* or NULL */
