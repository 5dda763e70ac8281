/* Picks one process's share of a program's cases. */
#include "tests/support/shares.h"

#include <stdio.h>
#include <stdlib.h>

int run_share(const struct CMUnitTest *tests, size_t count)
{
    const char *share = getenv("REEL_TEST_SHARE");
    char *slash = NULL;
    const size_t first = strtoul(share ? share : "0/1", &slash, 10);
    const size_t shares = *slash == '/' ? strtoul(slash + 1, NULL, 10) : 0;
    if (first >= shares) {
        (void)fputs("REEL_TEST_SHARE must be I/N, with I below N\n", stderr);
        return EXIT_FAILURE;
    }
    struct CMUnitTest chosen[count];
    size_t taken = 0;
    for (size_t i = first; i < count; i += shares)
        chosen[taken++] = tests[i];
    return _cmocka_run_group_tests("tests", chosen, taken, NULL, NULL);
}
