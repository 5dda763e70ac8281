/* The kinds of access that the zoo's models make, planned for a GPU that need not be there: none
 * may be scattered, and norms may move no needless bytes. */
#include "tests/support/support.h"

#include <jansson.h>
#include <string.h>

typedef reel_tensor *recorder(reel_tape *tape);

typedef struct {
    double bytes, scattered_bytes; /* in all launches */
    bool flagged;
} traffic;

static traffic plan(recorder *record)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_output(record(tape), "y");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90"});
    assert_ok(ctx);
    traffic found = {.flagged = strstr(reel_explain(step, REEL_AS_TEXT), "not coalesced") != NULL};
    json_t *explained = json_loads(reel_explain(step, REEL_AS_JSON), 0, NULL);
    const json_t *launches = json_object_get(explained, "launches");
    assert_true(json_array_size(launches) > 0);
    for (size_t i = 0; i < json_array_size(launches); i++) {
        const json_t *each = json_array_get(launches, i);
        found.bytes += json_number_value(json_object_get(each, "bytes"));
        found.scattered_bytes += json_number_value(json_object_get(each, "uncoalesced_bytes"));
    }
    json_decref(explained);
    reel_close(ctx);
    return found;
}

static reel_tensor *given(reel_tape *tape, const char *name, reel_shape shape)
{
    return reel_input(tape, name, REEL_BF16, shape);
}

static reel_tensor *learned(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape)
{
    return reel_param(tape, name, dtype, shape, reel_init_constant(1));
}

static reel_tensor *channels_first(reel_tensor *image)
{
    return reel_permute(image, REEL_AXES(0, 3, 1, 2));
}

static reel_tensor *channels_last(reel_tensor *image)
{
    return reel_permute(image, REEL_AXES(0, 2, 3, 1));
}

static reel_tensor *every_sixteenth(reel_tape *tape)
{
    return reel_exp(reel_slice(given(tape, "x", REEL_SHAPE(1 << 26)), 0, 0, 1 << 26, 16));
}

static reel_tensor *a_few_far_apart(reel_tape *tape)
{
    return reel_exp(reel_slice(given(tape, "x", REEL_SHAPE(1 << 18)), 0, 0, 1 << 18, 16));
}

static void only_a_large_scattered_access_is_flagged(void **state)
{
    (void)state;
    const traffic large = plan(every_sixteenth);
    assert_true(large.flagged && large.scattered_bytes > 0);
    assert_false(plan(a_few_far_apart).flagged);
}

static reel_tensor *odd_transposition(reel_tape *tape)
{
    reel_tensor *x = given(tape, "x", REEL_SHAPE(255, 255, 255));
    return reel_add(x, reel_transpose(x, 0, 2));
}

static reel_tensor *photos_both_ways(reel_tape *tape)
{
    reel_output(channels_last(given(tape, "planes", REEL_SHAPE(64, 3, 224, 224))), "pixels");
    return channels_first(given(tape, "x", REEL_SHAPE(64, 224, 224, 3)));
}

static reel_tensor *filters_both_ways(reel_tape *tape)
{
    reel_output(channels_last(given(tape, "filters", REEL_SHAPE(512, 512, 3, 3))), "taps");
    return reel_add(learned(tape, "weight", REEL_F32, REEL_SHAPE(512, 512, 27)),
                    reel_transpose(given(tape, "gradient", REEL_SHAPE(512, 27, 512)), 1, 2));
}

/* A layer across the tokens, between two norms across the features. */
static reel_tensor *token_mixing(reel_tape *tape)
{
    reel_tensor *x = learned(tape, "x", REEL_BF16, REEL_SHAPE(64, 196, 512));
    reel_tensor *weight = learned(tape, "weight", REEL_BF16, REEL_SHAPE(196, 196));
    reel_tensor *mixed =
        reel_linear(reel_transpose(reel_nn_layer_norm(x, "first", NULL), 1, 2), weight);
    reel_tensor *y = reel_nn_layer_norm(reel_add(x, reel_transpose(mixed, 1, 2)), "second", NULL);
    reel_tensor *upstream = given(tape, "upstream", reel_shape_of(y));
    reel_output(reel_grad_with(y, upstream, weight), "dweight");
    return reel_grad_with(y, upstream, x);
}

/* The gradient reaches both of a layer's products in the order of the windows. */
static reel_tensor *merged_windows(reel_tape *tape)
{
    reel_tensor *x = learned(tape, "x", REEL_BF16, REEL_SHAPE(16 * 8 * 8 * 49, 96));
    reel_tensor *weight = learned(tape, "weight", REEL_BF16, REEL_SHAPE(96, 96));
    reel_tensor *y = reel_reshape(reel_linear(x, weight), REEL_SHAPE(16 * 8, 8, 7, 7, 96));
    y = reel_transpose(y, 1, 2);
    reel_tensor *upstream = given(tape, "upstream", reel_shape_of(y));
    reel_output(reel_grad_with(y, upstream, weight), "dweight");
    return reel_grad_with(y, upstream, x);
}

static reel_tensor *relative_positions(reel_tape *tape)
{
    const reel_shape shape = REEL_SHAPE(48, 512, 512);
    reel_tensor *index =
        reel_expand(reel_input(tape, "index", REEL_I64, REEL_SHAPE(512, 512)), shape);
    reel_tensor *picked = reel_gather(given(tape, "by position", shape), 2, index);
    return reel_softmax(reel_add(given(tape, "scores", shape), reel_transpose(picked, 1, 2)), -1);
}

static reel_tensor *upsampled_loss(reel_tape *tape)
{
    reel_tensor *x = learned(tape, "x", REEL_F32, REEL_SHAPE(4, 128, 128, 21));
    reel_tensor *logits = reel_interpolate(channels_first(x), REEL_SHAPE(512, 512),
                                           &(reel_interpolate_options){.mode = REEL_LINEAR});
    reel_tensor *labels = reel_input(tape, "labels", REEL_I64, REEL_SHAPE(4, 512, 512));
    return reel_grad(reel_cross_entropy(channels_last(logits), labels, -1), x);
}

/* The gradient comes back with its channels last, and is summed for the bias. */
static reel_tensor *shuffled_pixels(reel_tape *tape)
{
    reel_tensor *bias = learned(tape, "bias", REEL_BF16, REEL_SHAPE(256));
    reel_tensor *x = reel_add(given(tape, "x", REEL_SHAPE(16, 64, 64, 256)), bias);
    reel_tensor *y = reel_unflatten(channels_first(x), 1, REEL_SHAPE(64, 2, 2));
    y = reel_reshape(reel_permute(y, REEL_AXES(0, 1, 4, 2, 5, 3)), REEL_SHAPE(16, 64, 128, 128));
    reel_tensor *upstream = channels_first(given(tape, "upstream", REEL_SHAPE(16, 128, 128, 64)));
    return reel_grad_with(reel_relu(y), upstream, bias);
}

/* Its patches are written out. */
static reel_tensor *convolved_signal(reel_tape *tape)
{
    return reel_conv(given(tape, "x", REEL_SHAPE(32, 80, 3000)),
                     learned(tape, "weight", REEL_BF16, REEL_SHAPE(384, 80, 3)),
                     &(reel_conv_options){.padding = {1}});
}

static void views_leave_no_access_scattered(void **state)
{
    (void)state;
    recorder *const kinds[] = {odd_transposition, photos_both_ways, filters_both_ways,
                               token_mixing,      merged_windows,   relative_positions,
                               upsampled_loss,    shuffled_pixels,  convolved_signal};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (plan(kinds[i]).flagged)
            fail_msg("kind %zu is not coalesced", i);
}

enum { SAMPLES = 32, SIDE = 56, CHANNELS = 96, IMAGE_BYTES = SAMPLES * SIDE * SIDE * CHANNELS * 2 };

/* With its channels last, both ways, with the gradients of the weight and the bias, and with
 * that of the next layer's weight, for which the result is saved. */
static reel_tensor *through_norm(reel_tape *tape, bool by_groups,
                                 reel_tensor *(*act)(reel_tensor *))
{
    reel_tensor *x = learned(tape, "x", REEL_BF16, REEL_SHAPE(SAMPLES, SIDE, SIDE, CHANNELS));
    reel_tensor *weight = learned(tape, "weight", REEL_F32, REEL_SHAPE(CHANNELS));
    reel_tensor *bias = learned(tape, "bias", REEL_F32, REEL_SHAPE(CHANNELS));
    reel_tensor *image = channels_first(x);
    image =
        by_groups
            ? reel_group_norm(image, 32, &(reel_group_norm_options){.weight = weight, .bias = bias})
            : reel_batch_norm(image, &(reel_batch_norm_options){.weight = weight, .bias = bias});
    reel_tensor *y = channels_last(act(reel_cast(image, REEL_BF16)));
    reel_tensor *upstream = given(tape, "upstream", reel_shape_of(y));
    reel_tensor *next = learned(tape, "next", REEL_BF16, REEL_SHAPE(CHANNELS, CHANNELS));
    reel_output(reel_grad_with(reel_linear(y, next), upstream, next), "dnext");
    reel_output(reel_grad_with(y, upstream, x), "dx");
    reel_output(reel_grad_with(y, upstream, weight), "dweight");
    reel_output(reel_grad_with(y, upstream, bias), "dbias");
    return y;
}

static reel_tensor *batch_norm_and_relu(reel_tape *tape)
{
    return through_norm(tape, false, reel_relu);
}

static reel_tensor *batch_norm_and_silu(reel_tape *tape)
{
    return through_norm(tape, false, reel_silu);
}

static reel_tensor *group_norm_and_silu(reel_tape *tape)
{
    return through_norm(tape, true, reel_silu);
}

/* Each way has a pass for its sums and one for its result: 1 + 2 images forward, 2 + 3 backward.
 * The next layer reads 2 more. */
static void norms_of_images_take_two_passes_each_way(void **state)
{
    (void)state;
    recorder *const kinds[] = {batch_norm_and_relu, batch_norm_and_silu, group_norm_and_silu};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        const traffic found = plan(kinds[i]);
        if (found.flagged || found.bytes > 10.8 * IMAGE_BYTES)
            fail_msg("kind %zu moves %.2f images", i, found.bytes / IMAGE_BYTES);
    }
}

static reel_tensor *excited(reel_tensor *x)
{
    x = reel_silu(x);
    return reel_mul(x, reel_sigmoid(reel_mean_over(x, REEL_AXES(2, 3))));
}

static reel_tensor *batch_norm_and_excitation(reel_tape *tape)
{
    return through_norm(tape, false, excited);
}

/* A pass of their own for the norm's sums would read two images more. */
static void excitation_adds_no_pass_to_backward(void **state)
{
    (void)state;
    assert_true(plan(batch_norm_and_excitation).bytes < 9.5 * IMAGE_BYTES);
}

static reel_tensor *modulated_norm(reel_tape *tape)
{
    const reel_shape shape = REEL_SHAPE(SAMPLES, SIDE * SIDE, CHANNELS);
    reel_tensor *x = learned(tape, "x", REEL_BF16, shape);
    reel_tensor *bias = learned(tape, "bias", REEL_F32, REEL_SHAPE(CHANNELS));
    reel_tensor *scale = learned(tape, "scale", REEL_F32, REEL_SHAPE(SAMPLES, 1, CHANNELS));
    reel_tensor *y = reel_mul(reel_layer_norm(reel_add(x, bias), 1e-5), scale);
    reel_tensor *upstream = reel_cast(given(tape, "upstream", shape), REEL_F32);
    reel_output(reel_grad_with(y, upstream, bias), "dbias");
    reel_output(reel_grad_with(y, upstream, scale), "dscale");
    return reel_grad_with(y, upstream, x);
}

static void sums_for_each_sample_ride_along_with_the_rows(void **state)
{
    (void)state;
    assert_true(plan(modulated_norm).bytes < 3.2 * IMAGE_BYTES);
}

enum { MIXED_LAYERS = 4, TOKENS = 4096, WIDTH = 512 };
static const double STREAM_BYTES = 4.0 * TOKENS * WIDTH;

/* Each layer starts from a mix of the stream and of its first value, by scalars that may learn. */
static reel_tensor *mixed_stream(reel_tape *tape, bool learns)
{
    reel_tensor *first = learned(tape, "x", REEL_F32, REEL_SHAPE(TOKENS, WIDTH)), *x = first;
    reel_tensor *shares = learned(tape, "shares", REEL_F32, REEL_SHAPE(MIXED_LAYERS));
    reel_tensor *weight = learned(tape, "weight", REEL_F32, REEL_SHAPE(WIDTH, WIDTH));
    for (int i = 0; i < MIXED_LAYERS; i++) {
        x = reel_add(x, reel_mul(reel_select(shares, 0, i), first));
        x = reel_add(x, reel_linear(reel_rms_norm(x, 1e-6), weight));
    }
    reel_tensor *upstream = reel_input(tape, "upstream", REEL_F32, reel_shape_of(x));
    if (learns)
        reel_output(reel_grad_with(x, upstream, shares), "dshares");
    return reel_grad_with(x, upstream, first);
}

static reel_tensor *fixed_mix(reel_tape *tape)
{
    return mixed_stream(tape, false);
}

static reel_tensor *learned_mix(reel_tape *tape)
{
    return mixed_stream(tape, true);
}

/* They are all taken where the first value's gradient is added up, which reads it once more. */
static void gradients_of_scalars_need_no_pass_of_their_own(void **state)
{
    (void)state;
    const double extra = (plan(learned_mix).bytes - plan(fixed_mix).bytes) / STREAM_BYTES;
    if (extra > 1.1)
        fail_msg("they move %.2f streams", extra);
}

static reel_tensor *rounded_and_normalised(reel_tape *tape)
{
    reel_tensor *x = reel_add(reel_input(tape, "a", REEL_F32, REEL_SHAPE(TOKENS, WIDTH)),
                              reel_input(tape, "b", REEL_F32, REEL_SHAPE(TOKENS, WIDTH)));
    x = reel_cast(reel_cast(x, REEL_BF16), REEL_F32);
    return reel_div(x, reel_sum_all(reel_square(x)));
}

/* Two operands, half a stream out and in again, and the result. */
static void a_value_is_stored_before_it_is_widened(void **state)
{
    (void)state;
    assert_true(plan(rounded_and_normalised).bytes < 4.1 * STREAM_BYTES);
}

/* Rows of 196 are padded, so each product reads a copy. */
static reel_tensor *mixed_tokens(reel_tape *tape)
{
    reel_tensor *x = reel_exp(given(tape, "x", REEL_SHAPE(64, 196, 512)));
    reel_tensor *weight = learned(tape, "weight", REEL_BF16, REEL_SHAPE(8, 196));
    reel_tensor *y = reel_linear(reel_transpose(x, 1, 2), weight);
    return reel_grad_with(y, y, weight);
}

/* The input, its copy, and two readers of that. */
static void backward_keeps_the_copy_that_forward_made(void **state)
{
    (void)state;
    const double inputs = plan(mixed_tokens).bytes / (2.0 * 64 * 196 * 512);
    if (inputs > 4.5)
        fail_msg("it moves %.2f inputs", inputs);
}

/* The gradient comes back from the linear layer with its channels first. */
static reel_tensor *pooled_and_flattened(reel_tape *tape)
{
    reel_tensor *bias = learned(tape, "bias", REEL_BF16, REEL_SHAPE(512));
    reel_tensor *x = channels_first(given(tape, "x", REEL_SHAPE(64, 14, 14, 512)));
    reel_tensor *weight = learned(tape, "weight", REEL_BF16, REEL_SHAPE(512, 512, 3, 3));
    x = reel_conv(x, weight, &(reel_conv_options){.padding = {1, 1}, .bias = bias});
    x = reel_flatten(reel_max_pool2d(reel_relu(x), 2, NULL), 1, 3);
    reel_tensor *head = learned(tape, "head", REEL_BF16, REEL_SHAPE(64, 512 * 7 * 7));
    reel_tensor *loss = reel_sum_all(reel_square(reel_linear(x, head)));
    reel_output(reel_grad(loss, weight), "by weight");
    return reel_grad(loss, bias);
}

static void a_gradient_lies_as_its_mask_does(void **state)
{
    (void)state;
    assert_true(plan(pooled_and_flattened).scattered_bytes == 0);
}

enum { LENGTH = 256, HEADS = 8 };

/* With the views of PyTorch's own layer, which puts the length first, or with the usual ones. */
static reel_tensor *attention_layer(reel_tape *tape, bool length_first)
{
    reel_tensor *x = learned(tape, "x", REEL_BF16, REEL_SHAPE(SAMPLES, LENGTH, WIDTH));
    reel_tensor *weight = learned(tape, "weight", REEL_BF16, REEL_SHAPE(3 * WIDTH, WIDTH));
    reel_tensor *all = reel_linear(length_first ? reel_transpose(x, 0, 1) : x, weight), *parts[3];
    all = reel_unsqueeze(reel_unflatten(all, 2, REEL_SHAPE(3, WIDTH)), 0);
    all = reel_squeeze(reel_transpose(all, 0, 3), 3);
    for (int i = 0; i < 3; i++) {
        reel_tensor *part = reel_select(all, 0, i);
        reel_tensor *merged = reel_reshape(part, REEL_SHAPE(LENGTH, SAMPLES * HEADS, -1));
        parts[i] = length_first
                       ? reel_unflatten(reel_transpose(merged, 0, 1), 0, REEL_SHAPE(SAMPLES, HEADS))
                       : reel_split_heads(part, HEADS);
    }
    reel_tensor *y = reel_merge_heads(reel_attention(parts[0], parts[1], parts[2], NULL));
    y = reel_linear(length_first ? reel_transpose(y, 0, 1) : y,
                    learned(tape, "out", REEL_BF16, REEL_SHAPE(WIDTH, WIDTH)));
    y = length_first ? reel_transpose(y, 0, 1) : y;
    reel_tensor *upstream = given(tape, "upstream", reel_shape_of(y));
    reel_output(reel_grad_with(y, upstream, weight), "dweight");
    reel_output(reel_grad_with(y, upstream, x), "dx");
    return y;
}

static reel_tensor *length_first_attention(reel_tape *tape)
{
    return attention_layer(tape, true);
}

static reel_tensor *batch_first_attention(reel_tape *tape)
{
    return attention_layer(tape, false);
}

static void putting_the_length_first_costs_no_copy(void **state)
{
    (void)state;
    assert_true(plan(length_first_attention).bytes <= plan(batch_first_attention).bytes);
}

enum { SCORES = 48 * 512 * 512 };

static reel_tensor *gradient_by_position(reel_tape *tape)
{
    const reel_shape shape = REEL_SHAPE(48, 512, 512);
    reel_tensor *index = reel_input(tape, "index", REEL_I64, REEL_SHAPE(512, 512));
    return reel_scatter_add(reel_zeros(tape, REEL_BF16, shape), 2, reel_expand(index, shape),
                            given(tape, "upstream", shape));
}

static void summed_lines_are_not_filled_first(void **state)
{
    (void)state;
    assert_true(plan(gradient_by_position).bytes < 1.1 * 4 * SCORES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_large_scattered_access_is_flagged),
        cmocka_unit_test(views_leave_no_access_scattered),
        cmocka_unit_test(norms_of_images_take_two_passes_each_way),
        cmocka_unit_test(excitation_adds_no_pass_to_backward),
        cmocka_unit_test(sums_for_each_sample_ride_along_with_the_rows),
        cmocka_unit_test(gradients_of_scalars_need_no_pass_of_their_own),
        cmocka_unit_test(a_value_is_stored_before_it_is_widened),
        cmocka_unit_test(backward_keeps_the_copy_that_forward_made),
        cmocka_unit_test(a_gradient_lies_as_its_mask_does),
        cmocka_unit_test(summed_lines_are_not_filled_first),
        cmocka_unit_test(putting_the_length_first_costs_no_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
