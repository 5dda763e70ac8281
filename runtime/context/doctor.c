/* reel_doctor: asks each part of the toolchain what it is, and then trains on each device. */
#include <reel/reel.h>

#include "core/clock.h"
#include "device/architecture.h"
#include "device/cache.h"
#include "device/cpu/compiler.h"
#include "device/gpu.h"
#include "device/libraries.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum { TRIAL_STEPS = 30, MOST_DETAIL = 3 * PATH_MAX };

typedef struct {
    void (*report)(const reel_finding *finding, void *user);
    void *user;
    const char *part; /* under examination */
    bool well;
} examination;

static void note(examination *exam, reel_health health, const char *format, ...) PRINTF_LIKE(3, 4);

static void note(examination *exam, reel_health health, const char *format, ...)
{
    char detail[MOST_DETAIL];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    exam->well = exam->well && health != REEL_BROKEN;
    if (exam->report)
        exam->report(&(reel_finding){.part = exam->part, .health = health, .detail = detail},
                     exam->user);
}

static int examine_driver(examination *exam)
{
    error_slot error = {0};
    int count = gpu_count(&error), version = gpu_driver_version();
    exam->part = "driver";
    if (count > 0)
        note(exam, REEL_HEALTHY, "supports CUDA %d.%d, and has %d GPU%s",
             CUDA_VERSION_PARTS(version), count, count == 1 ? "" : "s");
    else
        note(exam, REEL_MISSING, "%s", error.message);
    return count;
}

static void examine_gpu_library(examination *exam, gpu_library which)
{
    static const struct {
        const char *name, *without;
    } libraries[] = {
        [GPU_NVRTC] = {"NVRTC", "No GPU can be used without it."},
        [GPU_CUBLASLT] = {"cuBLASLt", "Without it, all matmuls are generated."},
        [GPU_CUDNN] = {"cuDNN", "Without it, convolutions are slower."},
    };
    error_slot error = {0};
    arena memory = {.error = &error};
    text found = {.memory = &memory};
    exam->part = libraries[which].name;
    if (gpu_describe_library(which, &found, &error))
        note(exam, REEL_HEALTHY, "%s", text_string(&found));
    else
        note(exam, REEL_MISSING, "%s. %s", error.message, libraries[which].without);
    arena_release(&memory);
}

static void examine_nccl(examination *exam)
{
    static const library_symbol symbols[] = {{"ncclGetVersion", 0}, {0}};
    error_slot error = {0};
    library file;
    int (*get_version)(int *version) = NULL;
    int version = 0;
    exam->part = nccl_description.title;
    if (library_open(&file, &nccl_description, symbols, (void *)&get_version, &error) &&
        get_version(&version) == 0)
        note(exam, REEL_HEALTHY, "%d.%d.%d, %s", version / 10000, version / 100 % 100,
             version % 100, file.path);
    else
        note(exam, REEL_MISSING, "%s. Only training on several GPUs needs it.", error.message);
}

static void examine_c_compiler(examination *exam)
{
    error_slot error = {0};
    arena memory = {.error = &error};
    c_compiler compiler;
    c_compiler_find(&compiler);
    exam->part = "C compiler";
    if (c_compiler_build(&compiler, "void kernel(void) {}\n", &(text){.memory = &memory}))
        note(exam, REEL_HEALTHY, "%s", compiler.path);
    else if (compiler.path[0])
        note(exam, REEL_BROKEN, "%s", error.message);
    else
        note(exam, REEL_MISSING,
             "%s. Steps whose kernels are not in the cache run slowly, through the interpreter.",
             error.message);
    arena_release(&memory);
}

static void examine_cache(examination *exam)
{
    disk_cache cache;
    cache_open(&cache);
    exam->part = "cache";
    if (cache.limit_bytes == 0)
        note(exam, REEL_MISSING, "turned off by REEL_CACHE_MIB=0");
    else if (cache_store(&cache, (cache_key){0}, "", 0))
        note(exam, REEL_HEALTHY, "%s, using %" PRIu64 " of %" PRIu64 " MiB", cache.path,
             cache_bytes_used(&cache) >> 20, cache.limit_bytes >> 20);
    else
        note(exam, REEL_MISSING, CACHE_WARNING, cache.path, cache_problem(&cache));
    cache_close(&cache);
}

/* Learns a fixed random target, through a matmul, attention and generated kernels. */
static reel_step *compile_trial(reel_context *ctx, reel_dtype precision)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_shape sizes = REEL_SHAPE(2, 2, 64, 32);
    reel_tensor *x = reel_state(tape, "x", REEL_F32, sizes, reel_init_normal(0, 1));
    reel_tensor *hidden = reel_nn_linear(x, "in", 32, NULL);
    hidden = reel_attention(hidden, hidden, hidden, &(reel_attention_options){.causal = true});
    reel_tensor *loss = reel_mse(reel_nn_linear(reel_gelu(hidden), "out", 32, NULL), x);
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 1e-2), NULL), NULL);
    return reel_compile(tape, &(reel_compile_options){.precision = precision});
}

static void pass_on_warning(reel_log_level level, const char *message, void *exam)
{
    /* The compiler and the cache have had their own say. */
    if (level == REEL_LOG_WARNING && strstr(message, "NVRTC"))
        note(exam, REEL_MISSING, "%s", message);
}

static void examine_device(examination *exam, const char *name)
{
    double began = clock_seconds();
    exam->part = name;
    reel_context *ctx = reel_open(
        &(reel_options){.device = name, .alone = true, .log = pass_on_warning, .log_user = exam});
    reel_device_info is;
    reel_describe_device(ctx, &is);
    reel_step *step = compile_trial(ctx, !is.cuda ? REEL_F32 : is.has_bf16 ? REEL_BF16 : REEL_F16);
    float losses[TRIAL_STEPS] = {0};
    for (int i = 0; i < TRIAL_STEPS && reel_run(step) == REEL_OK; i++)
        reel_fetch(step, "loss", &losses[i], sizeof *losses);

    char kind[64];
    if (is.cuda)
        (void)snprintf(kind, sizeof kind, "as sm_%d", is.sm);
    else
        (void)snprintf(kind, sizeof kind, "%d thread%s", is.processors,
                       is.processors > 1 ? "s" : "");
    bool learned = losses[TRIAL_STEPS - 1] < losses[0];
    if (reel_error(ctx))
        note(exam, REEL_BROKEN, "%s", reel_error(ctx));
    else
        note(exam, learned ? REEL_HEALTHY : REEL_BROKEN,
             "%s, %s, %zu MiB free; a small model's loss went from %.2f to %.2f in %.1f s%s",
             is.name, kind, is.free_bytes >> 20, losses[0], losses[TRIAL_STEPS - 1],
             clock_seconds() - began, learned ? "" : "; REEL_CHECK=compare finds a wrong kernel");
    reel_close(ctx);
}

bool reel_doctor(const char *device, void (*report)(const reel_finding *finding, void *user),
                 void *user)
{
    examination exam = {.report = report, .user = user, .well = true};
    int gpus = examine_driver(&exam);
    for (int which = 0; which < GPU_LIBRARY_COUNT; which++)
        examine_gpu_library(&exam, (gpu_library)which);
    examine_nccl(&exam);
    examine_c_compiler(&exam);
    examine_cache(&exam);
    examine_device(&exam, device ? device : "cpu");
    for (int ordinal = 0; !device && ordinal < gpus; ordinal++) {
        char name[32];
        (void)snprintf(name, sizeof name, "cuda:%d", ordinal);
        examine_device(&exam, name);
    }
    return exam.well;
}
