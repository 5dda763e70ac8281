/* A GPU made of the emulator, so that whole programs can run through the CUDA emitter. */
#ifndef REEL_TESTS_EMULATOR_DEVICE_H
#define REEL_TESTS_EMULATOR_DEVICE_H

#include "device/device.h"

/* As device_open, and also for the names "emulated" (an sm_90) and "emulated:sm_75" and so on. */
device *emulated_open(const char *name, error_slot *error, warning_log log);

#endif
