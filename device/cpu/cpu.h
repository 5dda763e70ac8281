/* The CPU as a device, and the parts that it is made of. */
#pragma once

#include "device/device.h"

device *cpu_open(error_slot *error, warning_log log);
