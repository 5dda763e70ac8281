/* The table of `reel bench --profile`. */
#pragma once

#include <reel/reel.h>

/* Rates are given as shares of the peaks, or by themselves where a peak is 0. */
typedef struct {
    double peak_flops, peak_bandwidth;
    bool in_order; /* a line for each launch, instead of one for all that are alike */
} profile_options;

/* False if memory ran out. */
bool print_profile(const reel_kernel_time *launches, int count, const profile_options *options,
                   FILE *to);
