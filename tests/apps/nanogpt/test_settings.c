/* Config files and flags. */
#include "tests/apps/fixture.h"

#include "apps/nanogpt/python/spelling.h"
#include "apps/nanogpt/settings.h"

#include <glob.h>
#include <stdlib.h>

/* `line` is split at spaces. */
static bool read_line(pool *memory, command_kind command, const char *line, settings *result)
{
    char *arguments[16];
    int count = 0;
    for (char *word = strtok(pool_string(memory, line, strlen(line)), " "); word;
         word = strtok(NULL, " "))
        arguments[count++] = word;
    return settings_read(memory, command, count, arguments, result);
}

static void values_are_pythons(void **state)
{
    static const char *const cases[][2] = {
        {"x = 5 * 8 # forty", "40"},
        {"x=6e-4", "0.0006"},
        {"x = 6e-5", "6e-05"},
        {"n = 0\nx = 1 / n if n > 0 else 2", "2"},
        {"n = 0\nx = 3 if not n else f'{[int(1 // n)]}{absent}'", "3"},
        {"n = 0\nx = n and 9 ** 99 or n == 0 or os.getenv('A')", "True"},
        {"n = None\nx = n + 1 if n is not None else n != 'a'", "True"},
        {"from os import (path as p,\n sep)\nx = 1", "1"},
        {"x = 1_000.", "1000.0"},
        {"x = 0xe+1", "15"},
        {"x = -7 // 2", "-4"},
        {"x = -7 % 3", "2"},
        {"x = 7.5 // -2", "-4.0"},
        {"x = 6 / 3", "2.0"},
        {"x = -2 ** 2", "-4"},
        {"x = 2 ** -1", "0.5"},
        {"x = 2 ** 3 ** 2", "512"},
        {"x = 1 << 2 + 1", "8"},
        {"x = (1 +\n  2) * \\\n 3", "9"},
        {"y = 4; x = y * y", "16"},
        {"y = x = 3\nx += 1\nx **= 2", "16"},
        {"x: int = 3", "3"},
        {"x = not 1 > 2 and 'a' or 'b'", "'a'"},
        {"x = 1 if 2 <= 1 else 2 if True else 3", "2"},
        {"x = \"it's\" ' #' + str(1.5)", "'it\\'s #1.5'"},
        {"x = 'a\\tb\\x41\\u00e9\\q'", "'a\\x09bAé\\\\q'"},
        {"x = r'C:\\new'", "'C:\\\\new'"},
        {"'''About\nthis.'''\nimport os, time\nfrom math import pi\nx = ''", "''"},
        {"n = 6\nx = f'run-{n * 2:03d}-{3e-4:.0e}-{{a}}'", "'run-012-3e-04-{a}'"},
        {"x = int(1e5) + max(1, 3, 2) + round(2.5)", "100005"},
        {"x = round(2.675, 2)", "2.67"},
        {"x = time.time() > 1e9", "True"},
        {"tags = ['a', (1, 2), {'b': None},]\nprint(tags)\nx = None", "None"},
        {"größe = 2\nx = größe", "2"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        config_names names = {.memory = arena_of(*state)};
        assert_done(config_read(&names, "c.py", cases[i][0]));
        assert_string_equal(py_repr(arena_of(*state), config_find(&names, "x")->value),
                            cases[i][1]);
    }
}

static void unreadable_lines_are_named(void **state)
{
    static const char *const cases[][2] = {
        {"a = 1\n\nb = true", "c.py:3: true is not defined"},
        {"import os\nx = os.system('true')", "c.py:2: cannot call os.system()"},
        {"if True:\n    x = 1", "c.py:1: expected key = value, found: if True:"},
        {"x = 'open\ny = 1", "c.py:1: the string is never closed"},
        {"x = (1,\n2\n", "c.py:1: this ( is never closed"},
        {"x = 1 2", "expected the end of the line, found: 2"},
        {"x = 0,1", "expected the end of the line"},
        {"x =", "expected a value"},
        {"x = 1 / 0 if True else 2", "division by zero"},
        {"x = 1 if not [1 % 0] else 2", "division by zero"},
        {"x = 1 if True else (1 2)", "expected )"},
        {"x = 1\nfrom base import y, x", "c.py:2: cannot import x from base"},
        {"x = 1 / 0", "division by zero"},
        {"x = 9 ** 99", "64 bits"},
        {"x = 1.2.3", "1.2.3 is not a number"},
        {"x = 'a' + 1", "cannot apply + to a string and an integer"},
        {"x += 1", "x is not defined"},
        {"from base import *", "cannot import * from base"},
        {"batch_size: 12", "expected key = value"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused(
            config_read(&(config_names){.memory = arena_of(*state)}, "c.py", cases[i][0]),
            cases[i][1]);
}

static void runaway_configs_meet_a_limit(void **state)
{
    text doubling = {.memory = arena_of(*state)};
    text nesting = {.memory = arena_of(*state)};
    text_append(&doubling, "x = 'a'\n", 8);
    text_append(&nesting, "x = ", 4);
    for (int i = 0; i < 10000; i++) {
        text_append(&doubling, "x += x\n", 7);
        text_append(&nesting, "-(", 2);
    }
    assert_refused(config_read(&(config_names){.memory = arena_of(*state)}, "c.py", doubling.data),
                   "64 MiB");
    assert_refused(config_read(&(config_names){.memory = arena_of(*state)}, "c.py", nesting.data),
                   "100 deep");
}

static void defaults_are_nanogpts(void **state)
{
    settings given;
    assert_done(read_line(*state, TRAIN, "", &given));
    assert_string_equal(given.init_from, "scratch");
    assert_int_equal(given.gradient_accumulation_steps, 40);
    assert_true(given.learning_rate == 6e-4 && given.compile && !given.bias);
    assert_false(settings_given(&given, "device"));
    assert_done(read_line(*state, SAMPLE, "", &given));
    assert_string_equal(given.init_from, "resume");
    assert_string_equal(given.start, "\n");
    assert_int_equal(given.top_k, 200);
}

static void flags_override_files(void **state)
{
    settings given;
    write_text(
        "c.py",
        "\xef\xbb\xbfn_layer = 3\r\nn_head = n_layer\r\nwandb_entity = 'us'\rmax_iters = 1e3");
    assert_done(read_line(
        *state, TRAIN, "--n_layer=5 c.py --dropout=0 --bias --out-dir 7 --compile false", &given));
    assert_int_equal(given.n_layer, 5);
    assert_int_equal(given.n_head, 3);
    assert_int_equal(given.max_iters, 1000);
    assert_string_equal(given.out_dir, "7");
    assert_true(given.bias && !given.compile);
    assert_done(
        read_line(*state, SAMPLE, "c.py --start=1+1=2 --top_k=None --out_dir='a\\x41'", &given));
    assert_string_equal(given.start, "1+1=2");
    assert_string_equal(given.out_dir, "aA");
    assert_int_equal(given.top_k, 0);
}

static void wrong_keys_and_values_are_named(void **state)
{
    static const char *const cases[][2] = {
        {"--batchsize=1", "did you mean --batch_size?"},
        {"--lr=1", "did you mean --learning_rate?"},
        {"--warmup=1", "did you mean --warmup_iters?"},
        {"--zzzzzz=1", "unknown key --zzzzzz; --help"},
        {"--top_k=1", "another command"},
        {"--n_layer=0", "n_layer is 0, but must be at least 1"},
        {"--dropout=2", "dropout is 2, but must be at most 1"},
        {"--n_head=2.5", "2.5, but must be an integer"},
        {"--bias=yes", "'yes', but must be True or False"},
        {"--min_lr=1e999", "must be finite"},
        {"--n_head", "needs a value"},
        {"n_head=2", "two dashes"},
        {"none.py", "cannot open none.py"},
        {"slip.py", "slip.py:2: unknown key n_layers; did you mean n_layer?"},
        {"embed.py --n_embd=8", "unknown key n_embed; did you mean n_embd?"},
        {"rate.py", "unknown key lr; did you mean learning_rate?"},
        {"type.py", "type.py:1: batch_size is '12', but must be an integer"},
        {"latin.py", "latin.py:2: byte 0xe9"},
    };
    write_text("slip.py", "\nn_layers = 2");
    write_text("embed.py", "n_embed = 2");
    write_text("rate.py", "lr = 2");
    write_text("type.py", "batch_size = '12'");
    write_text("latin.py", "\n# caf\xe9\n");
    settings given;
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused(read_line(*state, TRAIN, cases[i][0], &given), cases[i][1]);
}

static void shipped_configs_are_read(void **state)
{
    const char *source = getenv("REEL_SOURCE_DIR");
    if (!source)
        skip_for_lack_of("REEL_SOURCE_DIR");
    glob_t found;
    assert_int_equal(glob(path_join(*state, source, "apps/nanogpt/configs/*.py"), 0, NULL, &found),
                     0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        settings given;
        assert_done(settings_read(*state, TRAIN, 1, &found.gl_pathv[i], &given));
        assert_true(settings_given(&given, "max_iters"));
    }
    globfree(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(values_are_pythons),           IN_FOLDER(unreadable_lines_are_named),
        IN_FOLDER(runaway_configs_meet_a_limit), IN_FOLDER(defaults_are_nanogpts),
        IN_FOLDER(flags_override_files),         IN_FOLDER(wrong_keys_and_values_are_named),
        IN_FOLDER(shipped_configs_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
