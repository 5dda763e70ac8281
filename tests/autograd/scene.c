/* Runs a scene's tape, and compares what it gives with what was expected. */
#include "tests/autograd/scene.h"

#include <stdlib.h>
#include <string.h>

int scene_open(void **state)
{
    scene *made = calloc(1, sizeof *made);
    *state = made;
    if (!made)
        return 1;
    made->ctx = test_open(1);
    made->tape = reel_tape_new(made->ctx);
    return 0;
}

int scene_close(void **state)
{
    scene *in = *state;
    reel_close(in->ctx);
    free(in);
    return 0;
}

static const char *keep(scene_tensor *list, int *length, const char *stem, const float *values,
                        int count)
{
    assert_in_range(*length, 0, SCENE_MOST_TENSORS - 1);
    assert_in_range(count, 0, SCENE_MOST_VALUES);
    scene_tensor *kept = &list[(*length)++];
    snprintf(kept->name, sizeof kept->name, "%s%d", stem, *length);
    kept->count = count;
    memcpy(kept->values, values, (size_t)count * sizeof *values);
    return kept->name;
}

reel_tensor *scene_given(scene *in, const float *values, int count)
{
    return reel_input(in->tape, keep(in->given, &in->given_count, "in", values, count), REEL_F32,
                      REEL_SHAPE(count));
}

void scene_expect(scene *in, reel_tensor *x, const float *values, int count)
{
    reel_output(reel_cast(x, REEL_F32),
                keep(in->expected, &in->expected_count, "out", values, count));
}

reel_step *scene_compile(scene *in, const reel_compile_options *options)
{
    reel_step *step = reel_compile(in->tape, options);
    for (int i = 0; i < in->given_count; i++)
        reel_feed(step, in->given[i].name, in->given[i].values,
                  (size_t)in->given[i].count * sizeof(float));
    assert_ok(in->ctx);
    return step;
}

void scene_compare(scene *in, reel_step *step, const char *name, const float *values, int count)
{
    float actual[SCENE_MOST_VALUES] = {0};
    assert_in_range(count, 0, SCENE_MOST_VALUES);
    if (step)
        reel_fetch(step, name, actual, (size_t)count * sizeof(float));
    else
        reel_read(in->ctx, name, actual, (size_t)count * sizeof(float));
    assert_ok(in->ctx);
    for (int i = 0; i < count; i++)
        if (!is_close(actual[i], values[i], 1e-5))
            fail_msg("%s[%d] is %.9g, not %.9g", name, i, actual[i], values[i]);
}

void scene_check(scene *in)
{
    const reel_mode modes[] = {REEL_EAGER, REEL_DEFAULT};
    for (int mode = 0; mode < 2; mode++) {
        reel_step *step = scene_compile(in, &(reel_compile_options){.mode = modes[mode]});
        for (int run = 0; run < 2; run++) {
            reel_run(step);
            for (int i = 0; i < in->expected_count; i++)
                scene_compare(in, step, in->expected[i].name, in->expected[i].values,
                              in->expected[i].count);
        }
        reel_step_free(step);
    }
}
