/* A scan whose elements never meet is one kernel. */
#pragma once

#include "inductor/launch/provider.h"

/* False, with nothing done, if the scan is not of that kind. */
bool launch_pointwise_scan(site *at);
