/* `reel bench attention`. */
#pragma once

#include "apps/reel/request.h"

#define ATTENTION_COMPARISON "attention" /* stands where a workload's name does */

/* False after a complaint. */
bool compare_attention(request *asked);
