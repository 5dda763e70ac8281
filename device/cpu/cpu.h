/* The CPU as a device, and the parts that it is made of. */
#pragma once

#include "device/device.h"

device *cpu_open(error_slot *error, warning_log log);

/* A device that can only `build` and `close`. Its target's level is the one wanted, or else the
 * highest of this processor. */
device *cpu_open_compiler(const target *wanted, error_slot *error);
