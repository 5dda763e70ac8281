/* `reel bench`: times workloads as bench/torch_peer.py does, by the host's clock around rounds of
 * steps that end with a wait for the device. */
#include "apps/common/options.h"
#include "apps/reel/commands.h"
#include "apps/reel/compare_attention.h"
#include "apps/reel/profile.h"
#include "apps/reel/request.h"

#include <jansson.h>
#include <math.h>
#include <string.h>
#include <time.h>

enum { FIRST_LOSSES = 4, WARM_UP_STEPS = 10, ROUNDS = 7, PROFILE_REPEATS = 5 };

/* A copy of the variables would raise the peak of memory above that of training. */
static const reel_timing_options in_place = {.overwrite_variables = true};

typedef struct {
    const char *name;
    double rounds_ms[ROUNDS];  /* a step's time in each, sorted */
    double first_step_seconds; /* from an open context, so with recording and compiling */
    float losses[FIRST_LOSSES], last_loss;
    reel_timing phases;
    reel_step_info step;
    reel_device_info device;
    size_t taken_bytes; /* by which the device's free memory fell */
} result;

static double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double time_round(reel_context *ctx, reel_step *step, int steps)
{
    double began = now_seconds();
    for (int i = 0; i < steps; i++)
        reel_run(step);
    reel_wait(ctx);
    return (now_seconds() - began) * 1e3 / steps;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void time_rounds(reel_context *ctx, reel_step *step, int steps, result *out)
{
    time_round(ctx, step, steps < WARM_UP_STEPS ? steps : WARM_UP_STEPS);
    for (int round = 0; round < ROUNDS; round++)
        out->rounds_ms[round] = time_round(ctx, step, steps);
    qsort(out->rounds_ms, ROUNDS, sizeof(double), ascending);
    reel_fetch(step, "loss", &out->last_loss, sizeof out->last_loss);
}

/* NULL on failure. Making up the data is not counted, as in the peer. */
static reel_step *measure(reel_context *ctx, request *asked, result *out)
{
    reel_describe_device(ctx, &out->device);
    double began = now_seconds();
    recording recorded;
    workload chosen = workload_or_file(out->name);
    reel_step *step = compile_for(ctx, asked, &chosen, &recorded);
    double compile_seconds = now_seconds() - began;
    if (!step ||
        !(recorded.module ? feed_samples(recorded.module, step) : feed_random(&recorded, step)))
        return NULL;
    out->first_step_seconds = compile_seconds + time_round(ctx, step, 1) / 1e3;
    for (int i = 0; i < FIRST_LOSSES; i++) {
        if (i > 0)
            reel_run(step);
        reel_fetch(step, "loss", &out->losses[i], sizeof *out->losses);
    }
    time_rounds(ctx, step, asked->steps, out);

    reel_device_info after;
    reel_describe_device(ctx, &after);
    if (after.free_bytes < out->device.free_bytes)
        out->taken_bytes = out->device.free_bytes - after.free_bytes;
    reel_describe_step(step, &out->step);
    return reel_time_with(step, 1, &out->phases, &in_place) == REEL_OK ? step : NULL;
}

static double step_ms(const result *measured)
{
    return measured->rounds_ms[ROUNDS / 2];
}

static double share_ms(const result *measured, double phase_ms)
{
    return measured->phases.median_ms > 0
               ? step_ms(measured) * phase_ms / measured->phases.median_ms
               : 0;
}

static json_int_t mebibytes(size_t bytes)
{
    return llround((double)bytes / (1 << 20));
}

static json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static bool print_json(const request *asked, const result *measured)
{
    json_t *losses = json_array();
    for (int i = 0; i < FIRST_LOSSES; i++)
        json_array_append_new(losses, real_or_null(measured->losses[i]));
    json_t *line = json_pack("{ss ss ss ss sf sf sf sf sI sf sf sf si sI so so so so}",       //
                             "workload", measured->name,                                      //
                             "mode", mode_name(asked->compile.mode),                          //
                             "device", measured->device.cuda ? measured->device.name : "cpu", //
                             "precision", precision_name(asked->compile.precision),           //
                             "step_ms", step_ms(measured),                                    //
                             "min_ms", measured->rounds_ms[0],                                //
                             "max_ms", measured->rounds_ms[ROUNDS - 1],                       //
                             "first_step_s", measured->first_step_seconds,                    //
                             "peak_mib", mebibytes(measured->step.peak_bytes),                //
                             "forward_ms", share_ms(measured, measured->phases.forward_ms),   //
                             "backward_ms", share_ms(measured, measured->phases.backward_ms), //
                             "update_ms", share_ms(measured, measured->phases.update_ms),     //
                             "kernels", measured->step.kernels,                               //
                             "temporaries_mib", mebibytes(measured->step.temporary_bytes),    //
                             "taken_mib",
                             measured->device.cuda ? json_integer(mebibytes(measured->taken_bytes))
                                                   : json_null(),             //
                             "first_loss", real_or_null(measured->losses[0]), //
                             "losses", losses,                                //
                             "last_loss", real_or_null(measured->last_loss));
    bool printed = json_dumpf(line, stdout, JSON_REAL_PRECISION(8)) == 0;
    json_decref(line);
    return printed && putchar('\n') != EOF;
}

static void print_plain(const request *asked, const result *measured)
{
    printf("%s: %.3f ms a step (%.3f to %.3f) on %s, %s, %s mode\n", measured->name,
           step_ms(measured), measured->rounds_ms[0], measured->rounds_ms[ROUNDS - 1],
           measured->device.name, precision_name(asked->compile.precision),
           mode_name(asked->compile.mode));
    printf("  forward %.3f ms, backward %.3f ms, update %.3f ms, in %d kernels\n",
           share_ms(measured, measured->phases.forward_ms),
           share_ms(measured, measured->phases.backward_ms),
           share_ms(measured, measured->phases.update_ms), measured->step.kernels);
    printf("  %lld MiB at the peak, %lld of them temporaries; first step after %.2f s\n",
           mebibytes(measured->step.peak_bytes), mebibytes(measured->step.temporary_bytes),
           measured->first_step_seconds);
}

/* With --json the table goes to stderr, so that stdout stays JSON. */
static bool report_profile(reel_step *step, const request *asked, const result *measured,
                           bool prints)
{
    int count = 0;
    const reel_kernel_time *launches = reel_profile_with(step, PROFILE_REPEATS, &count, &in_place);
    bool narrow = asked->compile.precision != REEL_F32;
    profile_options options = {.peak_flops = narrow ? measured->device.peak_flops
                                                    : measured->device.peak_flops_f32,
                               .peak_bandwidth = measured->device.peak_bandwidth,
                               .in_order = asked->in_order};
    return launches &&
           (!prints || print_profile(launches, count, &options, asked->json ? stderr : stdout));
}

static bool bench(request *asked, const char *name)
{
    reel_context *ctx = open_for(asked);
    result found = {.name = name};
    reel_step *step = measure(ctx, asked, &found);
    bool prints = reel_rank(ctx) == 0;
    bool done = step != NULL;
    if (done && prints && asked->json)
        done = print_json(asked, &found);
    else if (done && prints)
        print_plain(asked, &found);
    fflush(stdout);
    if (done && asked->profile)
        done = report_profile(step, asked, &found, prints);
    if (!done)
        complain("%s: %s", name, reel_error(ctx) ? reel_error(ctx) : "out of memory");
    reel_close(ctx);
    return done;
}

int bench_main(int argc, char **argv)
{
    request asked;
    if (!read_request(FOR_BENCH, argc, argv, &asked))
        return EXIT_USAGE;
    for (int i = 0; !asked.help && i < asked.name_count; i++)
        if (!(strcmp(asked.names[i], ATTENTION_COMPARISON) == 0 ? compare_attention(&asked)
                                                                : bench(&asked, asked.names[i])))
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
