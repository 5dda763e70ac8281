/* A scan over a cell is one kernel, if its matrix fits in the shared memory of the whole GPU. */
#pragma once

#include "inductor/launch/provider.h"

/* Such a scan's body needs none of the passes of rewrite/, and must not go through them. */
bool scan_is_resident(const node *op, const inductor_options *options);

/* False, with nothing done, if the scan is not of that kind. */
bool launch_resident_scan(site *at);
