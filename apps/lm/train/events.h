/* TensorBoard's event files. Each call gives false, with errno set, if the stream fails. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* TensorBoard reads the files of a folder that have this in their names, in the names' order. */
#define EVENTS_PREFIX "events.out.tfevents."

/* Starts a file. Readers drop what earlier files in its folder say from `first_step` on. */
bool events_begin(FILE *to, int64_t first_step);
/* `tag` names a curve, and is cut at 64 bytes. */
bool events_add(FILE *to, int64_t step, const char *tag, float value);
