/* A GPU made of the emulator, so that whole programs can run through the CUDA emitter. */
#pragma once

#include "device/device.h"

/* As device_open, and also for the names "emulated" (an sm_90) and "emulated:sm_75" and so on. */
device *emulated_open(const char *name, error_slot *error, warning_log log);
