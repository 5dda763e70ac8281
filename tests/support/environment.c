/* Where a test runs. */
#include "tests/support/environment.h"

#include "core/random.h"
#include "tests/support/compare.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *test_device(void)
{
    const char *name = getenv("REEL_TEST_DEVICE");
    return name && *name ? name : "cpu";
}

bool test_on_gpu(void)
{
    return strncmp(test_device(), "cuda", strlen("cuda")) == 0;
}

void skip_without_gpu(void)
{
    if (!test_on_gpu())
        skip_for_lack_of("a GPU");
}

char *test_folder_new(void)
{
    const char *parent = getenv("TMPDIR");
    char *folder = NULL;
    assert_true(asprintf(&folder, "%s/reel-test-XXXXXX", parent ? parent : "/tmp") > 0);
    assert_non_null(mkdtemp(folder));
    return folder;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void test_folder_remove(char *folder)
{
    int failed = nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(folder);
    assert_false(failed);
}

void fill_random(float *values, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        values[i] = 2 * random_uniform(random_seed(seed, 0), i) - 1;
}
