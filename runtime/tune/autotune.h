/* Holds the contests that a tuner has collected, and keeps their outcomes on disk. */
#pragma once

#include "cudagraphs/executor.h"
#include "inductor/tune/tuner.h"

typedef struct {
    executor_options running; /* as the step will run */
    double seconds;           /* after which no further candidate is started */
    warning_log progress;
} autotune_options;

/* Sets the winner of every contest, and warns of each candidate that it drops. Contests that get no
 * time or memory go to their first candidate that is not known to fail. False, with the device's
 * error set, if a candidate has left the device unusable or a contest has no candidate left. */
bool autotune(device *on, tuner *contests, const autotune_options *options);
