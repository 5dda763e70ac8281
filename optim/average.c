/* A moving average of a tape's parameters, under other names. */
#include "optim/optimizer.h"

#include <string.h>

static bool is_within(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 && name[length] == '.';
}

reel_status reel_average_params(reel_tape *tape, const char *prefix, reel_tensor *decay)
{
    bool named = prefix && prefix[0];
    if (!tape_require(tape, named && decay && tensor_has_one_element(decay), "average_params",
                      "it needs a prefix, and a decay with one element") ||
        !named || reel_scope_begin(tape, "/%s", prefix) != REEL_OK)
        return tape_status(tape);
    /* A parameter, so that it is saved wherever the averages are. */
    reel_tensor *flag =
        reel_param(tape, "average_begun", REEL_F32, REEL_SCALAR, reel_init_constant(0));
    reel_tensor *begun = reel_gt_scalar(flag, 0);
    reel_tensor *weight = reel_sub(reel_scalar(tape, 1), reel_reshape(decay, REEL_SCALAR));
    int count = reel_param_count(tape);
    for (int i = 0; i < count; i++) {
        reel_tensor *param = reel_param_at(tape, i);
        if (is_within(reel_name_of(param), prefix))
            continue;
        reel_tensor *average = reel_param(tape, reel_name_of(param), reel_dtype_of(param),
                                          reel_shape_of(param), reel_init_constant(0));
        tensor_detach_in_place(
            reel_copy_(average, reel_where(begun, reel_lerp(average, param, weight), param)));
    }
    reel_fill_(flag, 1);
    return reel_scope_end(tape);
}
