/* Where a test runs: its device, its files and its random inputs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

const char *test_device(void); /* REEL_TEST_DEVICE, or "cpu" */
bool test_on_gpu(void);
void skip_without_gpu(void); /* skips the running test unless the device under test is a GPU */

/* A new empty folder, and its removal with all that is in it. Removing frees the path. */
char *test_folder_new(void);
void test_folder_remove(char *folder);

/* Uniform in [-1, 1), and the same for the same seed. */
void fill_random(float *values, size_t count, uint64_t seed);
