/* Runs packed rows in order, one batch ahead of the losses that it reads. */
#include "apps/lm/generate/scorer.h"

scorer scorer_compile(reel_context *ctx, const model_config *config, int64_t rows, int64_t length,
                      const reel_compile_options *options)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tape_set_training(tape, false);
    reel_shape shape = REEL_SHAPE(rows, length);
    model_input input = {.ids = reel_input(tape, "inputs", REEL_I32, shape)};
    input.positions = reel_input(tape, "positions", REEL_I32, shape);
    input.examples = reel_input(tape, "examples", REEL_I32, shape);
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, shape);
    reel_output(reel_cross_entropy_with(model_logits(config, &input), targets, NO_TARGET,
                                        &(reel_cross_entropy_options){.per_target = true}),
                "losses");
    scorer steps = {reel_compile(tape, options), rows, length};
    reel_tape_free(tape);
    return steps;
}

static const packed_row *row_at(const packing *packed, int64_t index)
{
    static const packed_row padding = {0};
    return index < packed->row_count ? &packed->rows[index] : &padding;
}

static void start_batch(const scorer *steps, const packing *packed, int64_t first_row,
                        const packed_batch *batch)
{
    for (int64_t place = 0; place < steps->rows; place++)
        packing_fill(row_at(packed, first_row + place), steps->length, batch, place);
    size_t bytes = (size_t)(steps->rows * steps->length) * sizeof(int32_t);
    reel_feed(steps->step, "inputs", batch->inputs, bytes);
    reel_feed(steps->step, "targets", batch->targets, bytes);
    reel_feed(steps->step, "positions", batch->positions, bytes);
    reel_feed(steps->step, "examples", batch->examples, bytes);
    reel_run(steps->step);
    reel_fetch_start(steps->step, "losses");
}

static void add_row(const packed_row *row, const float *losses, const example *examples,
                    double *sums)
{
    for (int64_t number = 0; number < row->count; number++)
        for (int64_t i = 1; i < row->examples[number]->count; i++)
            sums[row->examples[number] - examples] += *losses++;
}

const double *score_examples(pool *memory, const scorer *steps, const packing *packed,
                             const example *examples, int64_t count)
{
    size_t tokens = (size_t)(steps->rows * steps->length);
    int32_t *room = POOL_NEW(memory, int32_t, 4 * tokens);
    packed_batch batch = {room, room + tokens, room + 2 * tokens, room + 3 * tokens};
    float *losses = POOL_NEW(memory, float, tokens);
    double *sums = POOL_NEW(memory, double, count);
    start_batch(steps, packed, 0, &batch);
    for (int64_t first = 0; first < packed->row_count; first += steps->rows) {
        if (first + steps->rows < packed->row_count)
            start_batch(steps, packed, first + steps->rows, &batch);
        if (reel_fetch_finish(steps->step, "losses", losses, tokens * sizeof *losses) != REEL_OK)
            break;
        for (int64_t place = 0; place < steps->rows; place++)
            add_row(row_at(packed, first + place), losses + place * steps->length, examples, sums);
    }
    return sums;
}
