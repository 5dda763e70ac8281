/* reel: record a model on a tape, compile it, and run the step. A whole training loop:
 *
 *     reel_context *ctx = reel_open(NULL);
 *     reel_tape *tape = reel_tape_new(ctx);
 *     reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(1000, 151));
 *     reel_tensor *y = reel_input(tape, "y", REEL_F32, REEL_SHAPE(1000, 1));
 *     reel_tensor *hidden = reel_relu(reel_nn_linear(x, "fc1", 512, NULL));
 *     reel_tensor *loss = reel_mse(reel_nn_linear(hidden, "fc2", 1, NULL), y);
 *     reel_output(loss, "loss");
 *     reel_minimize(loss, reel_adamw(reel_scalar(tape, 1e-3), NULL), NULL);
 *
 *     reel_step *step = reel_compile(tape, NULL);
 *     for (int i = 0; i < 1000 && !reel_error(ctx); i++) {
 *         reel_feed(step, "x", xs, sizeof xs);
 *         reel_feed(step, "y", ys, sizeof ys);
 *         reel_run(step);
 *     }
 *     if (reel_save(ctx, "model.safetensors", NULL) != REEL_OK)
 *         fprintf(stderr, "%s\n", reel_error(ctx));
 *     reel_close(ctx);
 *
 * context.h gives the rules for options, errors and ownership that every header follows. */
#ifndef REEL_H
#define REEL_H

#include <reel/context.h>
#include <reel/doctor.h>
#include <reel/file.h>
#include <reel/inspect.h>
#include <reel/module.h>
#include <reel/nn.h>
#include <reel/ops.h>
#include <reel/optim.h>
#include <reel/ranks.h>
#include <reel/step.h>
#include <reel/tape.h>

#endif
