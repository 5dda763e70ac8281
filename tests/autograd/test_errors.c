/* What is refused, and the words that refuse it. */
#include "tests/autograd/scene.h"

#include <string.h>

#define assert_refused(in, call, message)                                                          \
    do {                                                                                           \
        assert_null(call);                                                                         \
        assert_fails_with((in)->ctx, message);                                                     \
    } while (0)

static reel_tensor *reals(const scene *in, reel_shape shape)
{
    return reel_zeros(in->tape, REEL_F32, shape);
}

static reel_tensor *integers(const scene *in, reel_shape shape)
{
    return reel_zeros(in->tape, REEL_I64, shape);
}

static void the_first_error_names_the_scope_the_op_and_its_operands(void **state)
{
    scene *in = *state;
    reel_tensor *x = reals(in, REEL_SHAPE(8, reel_dim(in->tape, "length", 9), 4));
    reel_scope_begin(in->tape, "block%d", 3);
    reel_scope_begin(in->tape, "mlp");
    reel_tensor *y = reel_matmul(x, reals(in, REEL_SHAPE(5, 4)));
    reel_minimize(reel_mse(reel_nn_layer_norm(reel_gelu(y), "norm", NULL), x), reel_sgd(y, NULL),
                  NULL);
    assert_null(reel_add(x, x));
    assert_string_equal(reel_error(in->ctx),
                        "block3/mlp: matmul(f32[8,length,4], f32[5,4]): inner sizes differ");
    reel_clear_error(in->ctx);
    assert_refused(in, reel_compile(in->tape, NULL), "recording failed on this tape");
}

static void wrong_shapes_are_refused_by_the_public_name(void **state)
{
    scene *in = *state;
    reel_tensor *x = reals(in, REEL_SHAPE(2, 3));
    reel_tensor *other = reals(in, REEL_SHAPE(4));
    assert_refused(in, reel_gt(x, other), "gt(f32[2,3], f32[4]): the shapes do not broadcast");
    assert_refused(in, reel_softmax(x, -3), "softmax(f32[2,3]): axis -3 is out of range");
    assert_refused(in, reel_reshape(x, REEL_SHAPE(4, 2)), "[4,2] has another number of elements");
    assert_refused(in, reel_reshape(x, REEL_SHAPE(4, -1)), "no size in place of -1");
    assert_refused(in, reel_reshape(x, REEL_SHAPE(-1, -1)), "only one size");
    assert_refused(in, reel_permute(x, REEL_AXES(1, -1)), "axis 1 is named twice");
    assert_refused(in, reel_expand(x, REEL_SHAPE(3)), "does not broadcast to [3]");
    assert_refused(in, reel_select(x, 0, -3), "index -3 is out of range");
    assert_refused(in, reel_slice(x, 0, 0, 1, -1), "the stride is -1");
    assert_refused(in, reel_squeeze(x, 0), "is not 1");
    assert_refused(in, reel_cat((reel_tensor *[]){x, other}, 2, 0),
                   "part 1, f32[4], does not match");
    assert_refused(in, reel_max(reals(in, REEL_SHAPE(0)), 0), "axis 0 is empty");
    assert_refused(in, reel_topk(x, 0, 3).values, "fewer than 3");
    assert_refused(in, reel_mse(other, reel_unsqueeze(other, 1)), "the prediction's shape");
    assert_refused(in, reel_cross_entropy(x, integers(in, REEL_SHAPE(3)), -1),
                   "without their last axis");
    assert_refused(in, reel_gather(x, 1, integers(in, REEL_SHAPE(3, 1))), "too long on axis 0");
    assert_refused(in, reel_nn_group_norm(x, "norm", 2, NULL),
                   "norm: group_norm(f32[2,3]): the channels do not divide");
    assert_refused(in, reel_nn_batch_norm(reals(in, REEL_SHAPE(1, 3)), "norm", NULL),
                   "more than one value");
    assert_refused(in, reel_nn_conv2d(reals(in, REEL_SHAPE(1, 1, 2, 2)), "conv", 1, 3, NULL),
                   "larger than the padded image");
    assert_refused(in, reel_max_pool2d(x, 3, NULL), "larger than the padded image");
    reel_tensor *parts[2] = {x, x};
    assert_int_equal(reel_chunk(x, 1, 2, parts), REEL_INVALID);
    assert_refused(in, parts[1], "does not divide into 2");
}

static void wrong_spatial_options_are_refused(void **state)
{
    scene *in = *state;
    reel_tensor *x = reals(in, REEL_SHAPE(1, 2, 4)), *weight = reals(in, REEL_SHAPE(2, 2, 3));
    const struct {
        bool transposed;
        reel_conv_options options;
        const char *message;
    } convolutions[] = {
        {false, {.stride = {2}, .same_padding = true}, "needs a stride of 1"},
        {false, {.output_padding = {1}}, "the output padding is 1, and must be from 0 to 0"},
        {false, {.bias = x}, "one element for each channel"},
        {false,
         {.padding = {4}, .padding_mode = REEL_PAD_REFLECT},
         "needs 5 elements along axis 2"},
        {false, {.padding = {1}, .padding_mode = 9}, "no padding mode 9"},
        {true, {.stride = {2}, .output_padding = {2}}, "must be from 0 to 1"},
        {true, {.padding = {3}}, "leaves nothing of axis 2"},
        {true, {.same_padding = true}, "takes neither"},
        {true, {.groups = 3}, "do not fit the weight with 3 groups"},
    };
    for (size_t i = 0; i < sizeof convolutions / sizeof *convolutions; i++)
        assert_refused(in,
                       (convolutions[i].transposed ? reel_conv_transpose : reel_conv)(
                           x, weight, &convolutions[i].options),
                       convolutions[i].message);
    assert_refused(in, reel_nn_conv(x, "conv", 2, REEL_SHAPE(3, 3), NULL), "the kernel has 2 axes");
    assert_refused(in, reel_avg_pool(x, REEL_SHAPE(2), &(reel_pool_options){.dilation = {2}}),
                   "no dilation");
    assert_refused(in, reel_max_pool(x, REEL_SHAPE(1, 1, 1, 1), NULL), "number of pooled axes");
    assert_refused(in, reel_adaptive_avg_pool(x, REEL_SHAPE(0)), "axis 2 is empty, or would be");
    assert_refused(in, reel_interpolate(x, REEL_SCALAR, NULL), "sizes or positive scales");
    reel_interpolate_options options = {.scale = {1e300}};
    assert_refused(in, reel_interpolate(x, REEL_SCALAR, &options), "beyond the limit");
    options.scale[0] = 2;
    assert_refused(in, reel_interpolate(x, REEL_SHAPE(9), &options), "more than its scale gives");
    options.align_corners = true;
    assert_refused(in, reel_interpolate(x, REEL_SCALAR, &options), "linear and cubic modes");
}

static void wrong_equations_are_refused(void **state)
{
    scene *in = *state;
    static const char *const cases[][2] = {
        {"ij", "1 terms for 2 operands"},
        {"i,jk", "names 1 axes of operand 0"},
        {"ijk...,jk", "names 3 axes of operand 0"},
        {"ij,ik", "axis 0 of operand 1 differs"},
        {"ii,jk", "axis 1 of operand 0 differs"},
        {"ij,jk->il", "must be in an operand"},
        {"ij,jk->ii", "only once"},
        {"ij,j_", "letters and one"},
        {"......,jk", "letters and one"},
        {"ij,jk->i->k", "letters and one"},
        {"ijijijijij,jk", "more than 8 axes"},
        {NULL, "the equation is NULL"},
    };
    reel_tensor *operands[] = {reals(in, REEL_SHAPE(2, 3)), reals(in, REEL_SHAPE(3, 4))};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(in, reel_einsum(cases[i][0], operands, 2), cases[i][1]);
}

static void wrong_values_and_names_are_refused(void **state)
{
    scene *in = *state;
    reel_tensor *x = reel_input(in->tape, "x", REEL_F32, REEL_SHAPE(2, 3));
    reel_init zeros = reel_init_constant(0);
    assert_refused(in, reel_add(x, NULL), "operand 1 is NULL");
    assert_refused(in, reel_add(x, reel_scalar(reel_tape_new(in->ctx), 1)), "on another tape");
    assert_refused(in, reel_input(in->tape, "x", REEL_F32, REEL_SCALAR),
                   "already has an input named \"x\"");
    assert_refused(in, reel_input(in->tape, NULL, REEL_F32, REEL_SCALAR), "the name is NULL");
    assert_refused(in, reel_cast(x, (reel_dtype)77), "77 is not a dtype"); /* NOLINT(*EnumCast*) */
    assert_refused(in, reel_index_select(x, 0, x), "indices must be i32 or i64");
    assert_refused(in, reel_where(x, x, x), "must be bool");
    assert_refused(in, reel_dropout(x, 1.5), "not between 0 and 1");
    assert_refused(in, reel_grad(x, x), "must have one element");
    assert_refused(in, reel_constant(in->tape, REEL_F32, REEL_SHAPE(2), "abc", 3),
                   "take 8 bytes, but 3");
    assert_refused(in, reel_param(in->tape, "w", REEL_I64, REEL_SCALAR, zeros),
                   "cannot be trained");
    assert_refused(in, reel_param(in->tape, "w", REEL_F32, REEL_SCALAR, reel_init_normal(0, -1)),
                   "no valid start");
    assert_refused(in, reel_variable(in->tape, "w"), "no variable is named \"w\"");
    assert_non_null(reel_nn_linear(x, "fc", 4, NULL));
    assert_refused(in, reel_nn_linear(x, "fc", 5, NULL),
                   "\"fc.weight\" is f32[4,3], but is asked for as f32[5,3]");
    assert_int_equal(reel_scope_end(in->tape), REEL_INVALID);
    assert_fails_with(in->ctx, "no scope is open");
    reel_kernel(&x, 1, (reel_tensor *[]){x}, 1,
                &(reel_kernel_options){.name = "f(); g", .c_source = ""});
    assert_fails_with(in->ctx, "is not a C identifier");
}

static void writes_that_would_be_lost_are_refused(void **state)
{
    scene *in = *state;
    reel_tensor *x = reals(in, REEL_SHAPE(2, 3));
    reel_tensor *copy = reel_flatten(reel_transpose(x, 0, 1), 0, 1);
    assert_refused(in, reel_fill_(reel_select(copy, 0, 1), 1), "a reshape that had to copy");
    assert_refused(in, reel_fill_(reel_expand(x, REEL_SHAPE(2, 2, 3)), 1), "an expanded view");
    assert_refused(in, reel_add_(reel_select(x, 0, 0), x), "f32[2,3] does not broadcast to [3]");
    assert_refused(in, reel_add_(integers(in, REEL_SHAPE(2, 3)), x), "which i64 cannot hold");
    assert_non_null(reel_fill_(reel_repeat_interleave(x, 0, 2), 1));
}

static void limits_are_refused_at_once(void **state)
{
    scene *in = *state;
    int64_t huge = INT64_C(1) << 40;
    assert_refused(in, reals(in, (reel_shape){.rank = 9}), "the limit is 8");
    assert_refused(in, reel_unsqueeze(reals(in, REEL_SHAPE(1, 1, 1, 1, 1, 1, 1, 1)), 0),
                   "the limit is 8");
    assert_refused(in, reals(in, REEL_SHAPE(huge, huge)), "elements");
    assert_refused(in, reals(in, REEL_SHAPE(-2)), "negative");
    assert_refused(
        in, reel_param(in->tape, "w", REEL_F32, REEL_SHAPE(huge, huge), reel_init_constant(0)),
        "the limit");
    while (reel_scope_begin(in->tape, "deeper") == REEL_OK) {
    }
    assert_fails_with(in->ctx, "at most 1024 bytes");

    reel_tensor *x = reel_input(reel_tape_new(in->ctx), "x", REEL_F32, REEL_SCALAR);
    for (int i = 0; i < REEL_MAX_NODES; i++)
        x = reel_neg(x);
    assert_refused(in, x, "limit of 1000000 primitive ops");
}

static reel_tensor *misbehave(reel_tensor *score, const reel_position *at, void *how)
{
    reel_tensor *table = reel_zeros(reel_tape_of(score), REEL_F32, REEL_SHAPE(2, 2));
    if (strcmp(how, "cumsum") == 0)
        return reel_cumsum(reel_unsqueeze(score, 0), 0);
    if (strcmp(how, "dropout") == 0)
        return reel_dropout(score, 0.5);
    if (strcmp(how, "shape") == 0)
        return reel_add(score, table);
    if (strcmp(how, "row") == 0)
        return reel_select(reel_index_select(table, 0, at->head), 0, 0);
    return strcmp(how, "write") == 0 ? reel_mul_(score, score) : NULL;
}

static reel_tensor *attend(const scene *in, const char *how)
{
    reel_tensor *x = reals(in, REEL_SHAPE(1, 2, 3, 8));
    return reel_attention(x, x, x,
                          &(reel_attention_options){.score = misbehave, .user = (void *)how});
}

static reel_tensor *leak(const reel_position *at, void *kept)
{
    *(reel_tensor **)kept = at->key;
    return reel_le(at->key, at->query);
}

static void attention_callbacks_are_held_to_what_a_kernel_can_do(void **state)
{
    scene *in = *state;
    assert_refused(in, attend(in, "cumsum"),
                   "cumsum(f32[1]): it cannot go into an attention kernel");
    assert_refused(in, attend(in, "dropout"),
                   "dropout(f32[]): it cannot go into an attention kernel");
    assert_refused(in, attend(in, "shape"), "must give one number, but its add gives f32[2,2]");
    assert_refused(in, attend(in, "row"), "read tensors with reel_index");
    assert_refused(in, attend(in, "write"), "cannot write in place");
    assert_refused(in, attend(in, "nothing"), "the `score` callback gave no tensor");

    in->tape = reel_tape_new(in->ctx);
    reel_tensor *x = reals(in, REEL_SHAPE(1, 2, 3, 8));
    reel_tensor *key = NULL;
    reel_attention(x, x, x, &(reel_attention_options){.visible = leak, .user = (void *)&key});
    reel_output(key, "key");
    assert_refused(in, reel_compile(in->tape, NULL), "used outside it");
}

static reel_tensor *look_up(reel_tensor *table, reel_tensor *index)
{
    return reel_embedding(index, table);
}

static reel_tensor *classify(reel_tensor *logits, reel_tensor *index)
{
    return reel_cross_entropy(logits, index, -1);
}

static reel_tensor *add_rows(reel_tensor *table, reel_tensor *index)
{
    return reel_index_add(table, 0, index, table);
}

static void an_index_out_of_range_is_an_error_at_the_next_wait(void **state)
{
    scene *in = *state;
    const struct {
        reel_tensor *(*op)(reel_tensor *, reel_tensor *);
        int64_t index;
        const char *name;
    } cases[] = {{look_up, 3, "embedding"},
                 {classify, -2, "cross_entropy"},
                 {add_rows, INT64_MAX, "index_add"}};
    for (int i = 0; i < 6; i++) {
        reel_tape *tape = reel_tape_new(in->ctx);
        reel_tensor *table =
            reel_param(tape, "table", REEL_F32, REEL_SHAPE(3, 3), reel_init_normal(0, 1));
        reel_output(cases[i / 2].op(table, reel_input(tape, "index", REEL_I64, REEL_SHAPE(3))),
                    "y");
        reel_step *step =
            reel_compile(tape, &(reel_compile_options){.mode = i % 2 ? REEL_DEFAULT : REEL_EAGER});
        reel_feed(step, "index", (int64_t[]){0, cases[i / 2].index, 2}, 3 * sizeof(int64_t));
        assert_ok(in->ctx);
        reel_run(step);
        reel_wait(in->ctx);
        assert_fails_with(in->ctx, cases[i / 2].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(the_first_error_names_the_scope_the_op_and_its_operands),
        scene_test(wrong_shapes_are_refused_by_the_public_name),
        scene_test(wrong_spatial_options_are_refused),
        scene_test(wrong_equations_are_refused),
        scene_test(wrong_values_and_names_are_refused),
        scene_test(writes_that_would_be_lost_are_refused),
        scene_test(limits_are_refused_at_once),
        scene_test(attention_callbacks_are_held_to_what_a_kernel_can_do),
        scene_test(an_index_out_of_range_is_an_error_at_the_next_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
