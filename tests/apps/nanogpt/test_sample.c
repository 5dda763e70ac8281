/* `nanogpt sample` and `nanogpt export` as their users run them. */
#include "tests/apps/fixture.h"

#define SAMPLE "$NANOGPT sample small.py --num_samples=1 --max_new_tokens=42 "
#define SAMPLE_EXPORTED SAMPLE "--init_from=exported "

static void a_trained_model_recites_its_text(void **state)
{
    const char *rhyme = "the quick brown fox jumps over a lazy dog; naïve 狐\n\n---------------\n";
    write_small_run();
    write_text("prompt", "\xef\xbb\xbfthe quick");
    succeeds(
        *state,
        "$NANOGPT train small.py --max_iters=200 --eval_interval=200 && rm -r text.txt out/data");
    assert_string_equal(succeeds(*state, SAMPLE "--temperature=0 --start='the quick' 2> /dev/null"),
                        rhyme);
    succeeds(*state, "$NANOGPT export exported && rm -r out");
    assert_string_equal(
        succeeds(*state, SAMPLE_EXPORTED "--temperature=0 --start=FILE:prompt 2> /dev/null"),
        rhyme);
    const char *wild = succeeds(*state, SAMPLE_EXPORTED "--temperature=9 2> /dev/null");
    assert_string_equal(succeeds(*state, SAMPLE_EXPORTED "--temperature=9 2> /dev/null"), wild);
    assert_string_not_equal(
        succeeds(*state, SAMPLE_EXPORTED "--temperature=9 --seed=1 2> /dev/null"), wild);
    assert_contains(fails(*state, SAMPLE_EXPORTED "--start=thé"),
                    "start: the character 'é' (U+00E9)");
    assert_contains(fails(*state, SAMPLE_EXPORTED "--start="), "start is empty");
    assert_contains(fails(*state, SAMPLE_EXPORTED "--start=FILE:none"), "cannot open none");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_trained_model_recites_its_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
