/* The CPU as a device, and the parts that it is made of. */
#ifndef REEL_DEVICE_CPU_CPU_H
#define REEL_DEVICE_CPU_CPU_H

#include "device/device.h"

device *cpu_open(error_slot *error, warning_log log);

#endif
