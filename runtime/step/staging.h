/* Copies between the host and a port that do not wait for the running step. */
#pragma once

#include "runtime/step/step.h"

typedef struct staging staging;

bool staging_feed(reel_step *step, port *input, const void *data, size_t bytes);

bool staging_start_fetch(reel_step *step, port *output);
bool staging_fetch_ready(reel_step *step, const port *output);
bool staging_finish_fetch(reel_step *step, port *output, void *data, size_t bytes);

void staging_free(device *on, staging *queue); /* takes NULL */
