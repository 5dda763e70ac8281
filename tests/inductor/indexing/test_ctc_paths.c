/* The kernel behind CTC, in both directions. */
#include "tests/inductor/agreement.h"

enum { CLASSES = 5 };

static void align(recording *on, int64_t frames, int64_t sequences, int64_t longest)
{
    const reel_shape batch = REEL_SHAPE(sequences);
    reel_tape *tape = on->tape;
    reel_tensor *logits = some_reals(on, on->dtype, REEL_SHAPE(frames, sequences, CLASSES));
    reel_tensor *targets = some_indices(on, CLASSES - 1, REEL_SHAPE(sequences, longest));
    reel_tensor *input_lengths = reel_sub(reel_int(tape, frames), some_indices(on, 2, batch));
    reel_tensor *target_lengths = reel_sub(reel_int(tape, longest), some_indices(on, 3, batch));
    const reel_ctc_options options = {.blank = CLASSES - 1, .per_sequence = true};
    reel_tensor *losses = reel_ctc_loss(reel_log_softmax(logits, -1), targets, input_lengths,
                                        target_lengths, &options);
    expect_gradients(on, losses, &logits, 1);
}

static void record_short(recording *on)
{
    align(on, 50, dim_n(on, 3), 20);
}

static void any_batch_aligns(void **state)
{
    (void)state;
    check_agreement(record_short, (agreement){.tolerance = 1e-4, AT_SIZES(3, 0, 1)});
}

static void record_long(recording *on)
{
    align(on, 380, 1, 260);
}

static void a_target_may_have_more_states_than_a_block_has_threads(void **state)
{
    (void)state;
    check_agreement(record_long, (agreement){.dtype = REEL_F64, .tolerance = 1e-10});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_batch_aligns),
        cmocka_unit_test(a_target_may_have_more_states_than_a_block_has_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
