/* Opens a GPU: checks the driver, finds the libraries and chooses what to compile for. */
#include "device/cuda/cuda_device.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/gpu.h"
#include "device/parallel.h"
#include "device/shared.h"

struct device_plan {
    cublas_plan *matmul; /* or */
    dnn_plan *other;
};

/* After one of these the process cannot use the GPU again. */
static bool is_kernel_fault(cudaError_t status)
{
    return status == cudaErrorIllegalAddress || status == cudaErrorMisalignedAddress ||
           status == cudaErrorIllegalInstruction || status == cudaErrorLaunchFailure ||
           status == cudaErrorInvalidAddressSpace || status == cudaErrorHardwareStackError ||
           status == cudaErrorInvalidPc || status == cudaErrorAssert;
}

bool cuda_check(const device *self, cudaError_t status, const char *doing, error_slot *error)
{
    if (status == cudaSuccess)
        return true;
    cudaGetLastError();
    if (is_kernel_fault(status))
        return error_set(error, REEL_DEVICE_ERROR,
                         "%s: %s; run again with CUDA_LAUNCH_BLOCKING=1 to have the kernel named, "
                         "or with REEL_CHECK=bounds for the access too",
                         self->name, cudaGetErrorString(status));
    return error_set(error,
                     status == cudaErrorMemoryAllocation ? REEL_OUT_OF_MEMORY : REEL_DEVICE_ERROR,
                     "%s: %s while %s", self->name, cudaGetErrorString(status), doing);
}

static bool cuda_build(device *self, const char *source, text *binary)
{
    const cuda_device *gpu = (cuda_device *)self;
    return rtc_build(&gpu->compiler, &gpu->built_as, source, binary);
}

static device_plan *cuda_plan(device *self, const vendor_call *call, size_t *workspace_bytes,
                              error_slot *error)
{
    cuda_device *gpu = cuda_enter(self);
    bool is_matmul = is_dense_product(call->op);
    if (!error_adopt(error, is_matmul ? &gpu->cublas.absence : &gpu->dnn.absence))
        return NULL;
    device_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        error_out_of_memory(error);
        return NULL;
    }
    if (is_matmul)
        plan->matmul = cublas_plan_new(&gpu->cublas, call, workspace_bytes, error);
    else
        plan->other = dnn_plan_new(&gpu->dnn, call, workspace_bytes, error);
    if (plan->matmul || plan->other)
        return plan;
    free(plan);
    return NULL;
}

static void cuda_plan_free(device *self, device_plan *plan)
{
    const cuda_device *gpu = cuda_enter(self);
    if (plan && plan->matmul)
        cublas_plan_free(&gpu->cublas, plan->matmul);
    else if (plan)
        dnn_plan_free(plan->other);
    free(plan);
}

static bool cuda_call(device *self, device_plan *plan, const vendor_call *call, void *workspace,
                      device_stream *on)
{
    cuda_device *gpu = cuda_enter(self);
    if (plan->matmul)
        return cublas_run(&gpu->cublas, plan->matmul, call, workspace, (cudaStream_t)on,
                          self->error);
    return dnn_run(plan->other, call, workspace, (cudaStream_t)on, self->error);
}

static void cuda_mark(device *self, const char *name)
{
    (void)self;
    if (name)
        nvtxRangePushA(name);
    else
        nvtxRangePop();
}

static void cuda_close(device *self)
{
    cuda_device *gpu = cuda_enter(self);
    dnn_close(&gpu->dnn);
    cublas_close(&gpu->cublas);
    cuda_stream_free(self, gpu->own_stream);
    free(gpu);
}

static const device_functions cuda_functions = {
    .close = cuda_close,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .free_bytes = cuda_free_bytes,
    .owns = cuda_owns,
    .copy = cuda_copy,
    .fill = cuda_fill,
    .stream_new = cuda_stream_new,
    .stream_free = cuda_stream_free,
    .finish = cuda_finish,
    .event_new = cuda_event_new,
    .event_free = cuda_event_free,
    .record = cuda_record,
    .follow = cuda_follow,
    .reached = cuda_reached,
    .elapsed_ms = cuda_elapsed_ms,
    .build = cuda_build,
    .load = cuda_load,
    .unload = cuda_unload,
    .find = cuda_find,
    .launch = cuda_launch,
    .encode_tensor_map = cuda_encode_tensor_map,
    .plan = cuda_plan,
    .plan_free = cuda_plan_free,
    .call = cuda_call,
    .capture_begin = cuda_capture_begin,
    .capture_end = cuda_capture_end,
    .replay = cuda_replay,
    .graph_free = cuda_graph_free,
    .mark = cuda_mark,
};

int gpu_driver_version(void)
{
    int version = 0;
    return can_load_code() && cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

int gpu_count(error_slot *error)
{
    int driver = gpu_driver_version(), count = 0;
    cudaError_t status = driver ? cudaGetDeviceCount(&count) : cudaErrorInsufficientDriver;
    if (status == cudaSuccess && count > 0)
        return count;
    if (!can_load_code())
        refuse_loading_code(error);
    else if (!driver)
        error_set(error, REEL_UNSUPPORTED,
                  "no NVIDIA driver was found (libcuda.so.1); install one, or use the CPU");
    else if (status == cudaErrorInsufficientDriver)
        error_set(error, REEL_UNSUPPORTED,
                  "the driver supports CUDA %d.%d, and this reel was built with CUDA %d.%d; update "
                  "the driver, or build reel with a CUDA %d toolkit",
                  CUDA_VERSION_PARTS(driver), CUDA_VERSION_PARTS(CUDART_VERSION), driver / 1000);
    else
        error_set(error, REEL_UNSUPPORTED,
                  "no GPU can be used: %s; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                  cudaGetErrorString(status));
    return 0;
}

typedef struct {
    cuda_device *gpu;
    int driver_version;
    struct cudaDeviceProp card;
    bool compiles;
    error_slot compiler_error;
} opening;

static void start_driver(opening *work)
{
    cuda_device *gpu = work->gpu;
    device *self = &gpu->base;
    int count = gpu_count(self->error);
    if (gpu->ordinal >= count) {
        error_set(self->error, REEL_INVALID, "there is no %s: this process sees %d GPU%s",
                  self->name, count, count == 1 ? "" : "s");
        return;
    }
    if (!cuda_check(self, cudaGetDeviceProperties(&work->card, gpu->ordinal), "opening it",
                    self->error) ||
        !cuda_check(self, cudaSetDevice(gpu->ordinal), "opening it", self->error))
        return;
    self->stream = gpu->own_stream = cuda_stream_new(self);
    enum cudaDriverEntryPointQueryResult found;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &gpu->encode_tiled, 12000,
                                     cudaEnableDefault, &found);
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", &gpu->encode_walk, 12000,
                                     cudaEnableDefault, &found);
}

/* Making a context and loading the libraries each take tenths of a second. */
static void open_part(void *data, int part)
{
    opening *work = data;
    if (part == 0) {
        start_driver(work);
        return;
    }
    if (work->compiles)
        rtc_open(&work->gpu->compiler, work->driver_version, &work->compiler_error);
    cublas_open(&work->gpu->cublas, work->driver_version);
    dnn_open(&work->gpu->dnn, work->driver_version);
}

static bool read_held_target(target *held, error_slot *error)
{
    const char *name = getenv("REEL_TARGET");
    *held = (target){0};
    if (!name || !name[0] || (target_named(name, held) && held->cuda))
        return true;
    return error_set(error, REEL_INVALID,
                     "REEL_TARGET is \"%.32s\"; it must be one of sm_75, sm_80, sm_86, sm_87, "
                     "sm_89, sm_90, sm_100 and sm_120",
                     name);
}

/* Of one multiprocessor in one cycle: dense, in 16 bits, and adding in f32, which the consumer
 * cards do at half the rate. */
static int tensor_flops(const struct cudaDeviceProp *card)
{
    switch (card->major * 10 + card->minor) {
    case 75:
    case 86:
    case 89:
    case 120:
        return strstr(card->name, "GeForce") ? 512 : 1024;
    case 80:
        return 2048;
    case 90:
        return 4096;
    case 100:
    case 103:
        return 8192;
    default:
        return 0;
    }
}

static device_peaks find_peaks(const struct cudaDeviceProp *card, int ordinal)
{
    int kilohertz = 0, memory_kilohertz = 0;
    cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, ordinal);
    cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, ordinal);
    double cycles = 1e3 * kilohertz * card->multiProcessorCount;
    int lanes = card->major * 10 + card->minor <= 80 ? 64 : 128;
    return (device_peaks){.half_flops = cycles * tensor_flops(card),
                          .single_flops = cycles * lanes * 2,
                          .bytes = 2e3 * memory_kilohertz * card->memoryBusWidth / 8};
}

static bool choose_target(cuda_device *gpu, const opening *work, const target *held)
{
    device *self = &gpu->base;
    const struct cudaDeviceProp *card = &work->card;
    const architecture *as = &gpu->built_as;
    int sm = card->major * 10 + card->minor;
    if (!work->compiles)
        gpu->built_as =
            (architecture){.built_for = sm, .cubin = true, .specific = sm == 90, .sm = sm};
    else if (!architecture_choose(sm, held->sm, work->driver_version, &gpu->compiler.facts,
                                  &gpu->built_as, self->error))
        return false;
    gpu->integrated = card->integrated;
    self->total_bytes = card->totalGlobalMem;
    self->peaks = find_peaks(card, gpu->ordinal);
    self->target = (target){.cuda = true,
                            .processors = card->multiProcessorCount,
                            .shared_bytes = card->sharedMemPerBlockOptin,
                            .cache_bytes = (size_t)card->l2CacheSize,
                            .vector_bytes = 16,
                            .has_blas = error_ok(&gpu->cublas.absence),
                            .has_cudnn = dnn_serves(&gpu->dnn, sm),
                            .cudnn_masks_last_keys = dnn_masks_last_keys(&gpu->dnn)};
    target_set_instructions(&self->target, as->sm, as->specific);
    /* In a graph, a dependent launch is an edge that carries data. */
    self->target.dependent_launch &= work->driver_version >= DRIVER_WITH_GRAPH_EDGE_DATA;
    if (held->cuda && held->shared_bytes < self->target.shared_bytes)
        self->target.shared_bytes = held->shared_bytes;
    (void)snprintf(self->model, sizeof self->model, "%.127s", card->name);
    if (!work->compiles)
        return true;
    rtc_describe(&gpu->compiler, as, self->toolchain, sizeof self->toolchain);
    if (as->dated)
        device_warn(self,
                    "NVRTC %d.%d does not fully know sm_%d, so kernels keep to sm_%d; a newer CUDA "
                    "toolkit would be faster",
                    CUDA_VERSION_PARTS(gpu->compiler.facts.version), sm, as->sm);
    return true;
}

static cuda_device *cuda_device_new(const device_functions *does, error_slot *error)
{
    cuda_device *gpu = calloc(1, sizeof *gpu);
    if (gpu)
        gpu->base = (device){.does = does, .error = error};
    else
        error_out_of_memory(error);
    return gpu;
}

device *gpu_open(int ordinal, bool compiles, error_slot *error, warning_log log)
{
    target held;
    opening work = {.driver_version = gpu_driver_version(), .compiles = compiles};
    if (!read_held_target(&held, error) || (!work.driver_version && gpu_count(error) == 0) ||
        !(work.gpu = cuda_device_new(&cuda_functions, error)))
        return NULL;
    device *self = &work.gpu->base;
    self->log = log;
    work.gpu->ordinal = ordinal;
    work.gpu->driver_version = work.driver_version;
    (void)snprintf(self->name, sizeof self->name, "cuda:%d", ordinal);
    parallel_for(2, 2, open_part, &work);
    if (self->stream && error_adopt(error, &work.compiler_error) &&
        choose_target(work.gpu, &work, &held))
        return self;
    cuda_close(self);
    return NULL;
}

static void compiler_close(device *self)
{
    free(self);
}

device *gpu_open_compiler(const target *wanted, error_slot *error)
{
    static const device_functions functions = {.close = compiler_close, .build = cuda_build};
    cuda_device *gpu = cuda_device_new(&functions, error);
    if (!gpu || !rtc_open(&gpu->compiler, 0, error) ||
        !architecture_choose(wanted->sm, 0, gpu->compiler.facts.version, &gpu->compiler.facts,
                             &gpu->built_as, error)) {
        free(gpu);
        return NULL;
    }
    device *self = &gpu->base;
    self->target = *wanted;
    target_set_instructions(&self->target, gpu->built_as.sm, gpu->built_as.specific);
    (void)snprintf(self->name, sizeof self->name, "sm_%d", wanted->sm);
    rtc_describe(&gpu->compiler, &gpu->built_as, self->toolchain, sizeof self->toolchain);
    return self;
}

static void describe_version(size_t version, const library *file, text *out)
{
    text_printf(out, "%zu.%zu.%zu, %s", version / 10000, version / 100 % 100, version % 100,
                file->path);
}

bool gpu_describe_library(gpu_library which, text *out, error_slot *error)
{
    cuda_device *gpu = cuda_device_new(NULL, error);
    if (!gpu)
        return false;
    int driver = gpu_driver_version();
    if (which == GPU_NVRTC && rtc_open(&gpu->compiler, driver, error))
        text_printf(out, "%d.%d, %s", CUDA_VERSION_PARTS(gpu->compiler.facts.version),
                    gpu->compiler.file.path);
    if (which == GPU_CUBLASLT && cublas_open(&gpu->cublas, driver))
        describe_version(gpu->cublas.cublasLtGetVersion(), &gpu->cublas.file, out);
    if (which == GPU_CUDNN && dnn_open(&gpu->dnn, driver))
        describe_version(gpu->dnn.version, &gpu->dnn.file, out);
    error_adopt(error, &gpu->cublas.absence);
    error_adopt(error, &gpu->dnn.absence);
    free(gpu);
    return error_ok(error);
}
