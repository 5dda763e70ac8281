/* For the programs that take longest on a GPU, which scripts/gpu-check runs in several shares. */
#pragma once

#include "tests/support/compare.h"

/* As cmocka_run_group_tests. With REEL_TEST_SHARE=I/N it runs every Nth case, from the Ith. */
#define run_share_of(tests) run_share(tests, sizeof(tests) / sizeof *(tests))

int run_share(const struct CMUnitTest *tests, size_t count);
