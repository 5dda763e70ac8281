/* What the tests of saved steps share: a folder, a model, and a context that cannot compile. */
#pragma once

#include "tests/runtime/models.h"

#include <limits.h>

typedef struct {
    char *folder;
    char step[PATH_MAX], checkpoint[PATH_MAX];
} files;

int files_set_up(void **state);
int files_tear_down(void **state);
#define files_test(name) cmocka_unit_test_setup_teardown(name, files_set_up, files_tear_down)

/* On the device under test, with no compiler to be found. */
reel_context *open_without_compiler(const files *in, uint64_t seed);

/* Embeds "ids" [length], with a dim of that name, and has dropout, a constant and
 * the output "loss". AdamW trains it with clipping, over three micro-steps. */
reel_tape *record_sequence_model(reel_context *ctx);

/* Runs `first` to `end` of a fixed series, which has every variant and several lengths. */
enum { SEQUENCE_RUNS = 10 };
void run_sequence(reel_step *step, int first, int end, float losses[SEQUENCE_RUNS]);
