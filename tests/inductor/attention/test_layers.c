/* What the attentions of a model's layers share: the survey of a mask, and heads of keys. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

#include <string.h>

enum { LENGTH = 136, HEADS = 4, SIZE = 16 };

static reel_tensor *same_document(const reel_position *at, void *documents)
{
    return reel_eq(reel_index(documents, &at->query, 1), reel_index(documents, &at->key, 1));
}

static reel_tensor *documents_of(recording *on, int64_t length)
{
    reel_tensor *shift = some_indices(on, 3, REEL_SHAPE(1));
    return reel_floor_divide(reel_add(reel_arange(on->tape, LENGTH), shift),
                             reel_int(on->tape, length));
}

/* The first two layers have one mask, and the third another. */
static void record_masked_layers(recording *on)
{
    reel_tensor *masks[] = {documents_of(on, 70), documents_of(on, 20)};
    reel_tensor *x = parameter(on, REEL_SHAPE(1, 1, LENGTH, SIZE));
    for (int layer = 0; layer < 3; layer++)
        x = reel_attention(
            x, x, x, &(reel_attention_options){.visible = same_document, .user = masks[layer / 2]});
    expect_same(on, x);
}

static reel_tensor *repeated_heads(recording *on)
{
    return reel_repeat_interleave(parameter(on, REEL_SHAPE(2, HEADS / 2, 24, SIZE)), 1, 2);
}

static void record_repeats(recording *on, bool watches_keys)
{
    reel_tensor *q = parameter(on, REEL_SHAPE(2, HEADS, 24, SIZE));
    reel_tensor *k = repeated_heads(on), *v = repeated_heads(on);
    expect_same(on, reel_attention(q, k, v, &(reel_attention_options){.causal = true}));
    if (watches_keys)
        expect_result(on, reel_grad(on->loss, k));
}

static void record_repeated(recording *on)
{
    record_repeats(on, false);
}

static void record_watched(recording *on)
{
    record_repeats(on, true);
}

static int launches_with(void (*record)(recording *on), const char *code)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    record(&on);
    expect_parameter_gradients(&on);
    reel_step *step =
        reel_compile(on.tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    int count = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        count += strstr((*each)->kernel->source, code) != NULL;
    reel_close(ctx);
    return count;
}

static void a_mask_is_surveyed_once(void **state)
{
    (void)state;
    assert_int_equal(launches_with(record_masked_layers, "survey_cell"), 2);
    check_agreement(record_masked_layers, (agreement){.dtype = REEL_F32, .tolerance = 1e-4});
}

static void repeated_heads_are_read_once(void **state)
{
    (void)state;
    assert_int_equal(launches_with(record_repeated, "key_heads = 2"), 2);
    check_agreement(record_repeated, (agreement){.dtype = REEL_F32, .tolerance = 1e-5});
}

static void repeated_heads_keep_a_gradient_that_is_asked_for(void **state)
{
    (void)state;
    check_agreement(record_watched, (agreement){.dtype = REEL_F32, .tolerance = 1e-5});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_is_surveyed_once),
        cmocka_unit_test(repeated_heads_are_read_once),
        cmocka_unit_test(repeated_heads_keep_a_gradient_that_is_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
