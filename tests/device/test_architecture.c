/* The choice of target, as a table over cards, drivers and versions of NVRTC. */
#include "tests/support/compare.h"

#include "core/arena.h"
#include "device/architecture.h"

static const compiler_facts v11_4 = {11040, {70, 75, 80, 86, 87}, 5};
static const compiler_facts v11_7 = {11070, {70, 75, 80, 86, 87}, 5};
static const compiler_facts v11_8 = {11080, {70, 75, 80, 86, 87, 89, 90}, 7};
static const compiler_facts v12_4 = {12040, {70, 75, 80, 86, 87, 89, 90}, 7};
static const compiler_facts v12_8 = {12080, {70, 75, 80, 86, 87, 89, 90, 100, 101, 120}, 10};
static const compiler_facts v13_0 = {
    13000, {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121}, 12};
static const compiler_facts without_turing = {14000, {80, 86, 89, 90}, 4};

typedef struct {
    int card, held_to, driver;
    const compiler_facts *nvrtc;
    const char *expected; /* the option, or part of the error */
    int sm;               /* 0 for an error */
} row;

static const row rows[] = {
    {75, 0, 13000, &v13_0, "sm_75", 75},
    {86, 0, 12000, &v12_8, "sm_86", 86},
    {90, 0, 13000, &v13_0, "sm_90a", 90},
    {90, 0, 12020, &v12_8, "sm_90a", 90},
    {120, 0, 12080, &v12_8, "sm_120", 120},

    /* NVRTC does not know the card. */
    {89, 0, 12020, &v11_7, "sm_86", 86},
    {90, 0, 13000, &v11_7, "compute_86", 86},
    {90, 0, 13000, &v11_8, "sm_90", 89},
    {103, 0, 13000, &v12_8, "sm_100", 100},
    {120, 0, 12080, &v12_4, "compute_90", 90},
    {130, 0, 13020, &v13_0, "compute_121", 121},

    /* A Tegra's cubin runs on it alone, and no other runs there. */
    {87, 0, 12020, &v12_4, "sm_87", 87},
    {101, 0, 12080, &v12_8, "sm_101", 101},
    {110, 0, 13000, &v13_0, "sm_110", 110},
    {110, 0, 13000, &v12_8, "compute_100", 100},
    {88, 0, 13000, &v12_8, "compute_86", 86},
    {87, 80, 13000, &v13_0, "compute_80", 80},
    {89, 87, 13000, &v13_0, "sm_86", 86},
    {121, 0, 13000, &v12_8, "sm_120", 120},

    /* Held to an older card. */
    {90, 75, 13000, &v13_0, "compute_75", 75},
    {90, 89, 13000, &v13_0, "compute_89", 89},
    {90, 90, 13000, &v13_0, "sm_90a", 90},
    {89, 80, 12000, &v12_8, "sm_80", 80},
    {120, 90, 13000, &v13_0, "compute_90", 90},

    {70, 0, 12080, &v12_8, "needs sm_75", 0},
    {80, 90, 13000, &v13_0, "only sm_80", 0},
    {86, 0, 12080, &v11_4, "NVRTC 11.4 is too old", 0},
    {90, 0, 12080, &v13_0, "supports CUDA 12.8 and cannot load what NVRTC 13.0", 0},
    {90, 80, 12020, &v12_8, "supports CUDA 12.2 and cannot load what NVRTC 12.8", 0},
    {75, 0, 14000, &without_turing, "no longer builds for sm_75", 0},
};

static void each_row_gets_its_target_or_its_reason(void **state)
{
    (void)state;
    for (const row *each = rows; each < rows + COUNT_OF(rows); each++) {
        error_slot error = {0};
        architecture chosen;
        if (!architecture_choose(each->card, each->held_to, each->driver, each->nvrtc, &chosen,
                                 &error)) {
            assert_contains(error.message, each->expected);
            assert_int_equal(each->sm, 0);
            continue;
        }
        architecture_name name = architecture_option(&chosen);
        assert_string_equal(name.text, each->expected);
        assert_int_equal(chosen.sm, each->sm);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_row_gets_its_target_or_its_reason)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
