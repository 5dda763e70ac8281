/* nanogpt sample --chat=True. */
#pragma once

#include "apps/nanogpt/sample/sampler.h"

/* Answers the key start, or without it converses, a line of standard input to a turn. */
bool sample_chat(sampler *writer);
