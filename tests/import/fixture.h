/* The tiny model of write_fixture.py, and copies of its file with changes. */
#pragma once

#include "tests/formats/samples.h"
#include "tests/support/support.h"

enum { BATCH = 3, LENGTH = 5, WORDS = 11, WIDTH = 8 };
enum { LOSS, LOGITS, DROPPED, OUTPUT_COUNT };

const char *fixture_path(void);
sample fixture_bytes(arena *memory);

/* Records the model on the inputs "ids" and "present", of this shape. */
void record_fixture(reel_tape *tape, reel_module *module, const char *scope, reel_shape shape,
                    reel_tensor *outputs[OUTPUT_COUNT]);
void feed_samples(reel_step *step, reel_module *module);
