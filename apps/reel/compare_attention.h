/* `reel bench attention`. */
#ifndef REEL_APPS_REEL_COMPARE_ATTENTION_H
#define REEL_APPS_REEL_COMPARE_ATTENTION_H

#include "apps/reel/request.h"

#define ATTENTION_COMPARISON "attention" /* stands where a workload's name does */

/* False after a complaint. */
bool compare_attention(request *asked);

#endif
