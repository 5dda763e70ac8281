/* Opens cuDNN, finds an engine for a described graph, and runs it. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/dnn_graph.h"

enum { MOST_CONFIGS = 32, MOST_NOTES = 32 };

/* The first versions that do these things, as NVIDIA's cudnn-frontend has them. */
enum { CLEARS_ITS_SUMS = 90600, KNOWS_BLACKWELL = 90700, MASKS_LAST_KEYS = 91501 };

bool dnn_open(dnn_library *out, int driver_version)
{
#define SYMBOL(name) LIBRARY_SYMBOL(dnn_library, name)
    static const library_symbol symbols[] = {DNN_FUNCTIONS(SYMBOL){0}};
    static const library_description wanted = {
        "cuDNN", "REEL_CUDNN", {"libcudnn.so.9"}, "cudnn", "install cuDNN 9"};
    for (int i = 0; i < DNN_HANDLES; i++)
        pthread_mutex_init(&out->handles[i].lock, NULL);
    if (!library_open(&out->file, &wanted, symbols, out, &out->absence))
        return false;
    library_open_beside(&out->file, "libcudnn_graph.so.9");
    size_t built_for = out->cudnnGetCudartVersion() / 1000;
    out->version = out->cudnnGetVersion();
    if (out->version == 91000 || out->version == 91001)
        return error_set(&out->absence, REEL_UNSUPPORTED,
                         "cuDNN 9.10.0 and 9.10.1 have faults in attention; install a later one");
    if (driver_version > 0 && built_for > (size_t)driver_version / 1000)
        return error_set(&out->absence, REEL_UNSUPPORTED,
                         "%s is for CUDA %zu, which the driver does not support; install cuDNN for "
                         "CUDA %d",
                         out->file.path, built_for, driver_version / 1000);
    return true;
}

bool dnn_serves(dnn_library *self, int sm)
{
    if (sm >= 100 && self->version < KNOWS_BLACKWELL)
        error_set(&self->absence, REEL_UNSUPPORTED, "sm_%d needs cuDNN 9.7 or later", sm);
    return error_ok(&self->absence);
}

bool dnn_masks_last_keys(const dnn_library *self)
{
    return self->version >= MASKS_LAST_KEYS;
}

void dnn_close(dnn_library *self)
{
    for (int i = 0; i < DNN_HANDLES; i++) {
        if (self->handles[i].handle)
            self->cudnnDestroy(self->handles[i].handle);
        pthread_mutex_destroy(&self->handles[i].lock);
    }
}

/* The first that is free, so that the first of all always exists once a plan does. */
static dnn_handle *take_handle(dnn_library *self)
{
    for (int i = 0; i < DNN_HANDLES; i++) {
        if (pthread_mutex_trylock(&self->handles[i].lock) == 0)
            return &self->handles[i];
    }
    dnn_handle *busy = &self->handles[self->next_handle++ % DNN_HANDLES];
    pthread_mutex_lock(&busy->lock);
    return busy;
}

static bool get(const dnn_plan *plan, descriptor owner, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t most, int64_t *count, void *values)
{
    return plan->library->cudnnBackendGetAttribute(owner, name, type, most, count, values) ==
           CUDNN_STATUS_SUCCESS;
}

static bool note_forbids(cudnnBackendNumericalNote_t note, const vendor_call *call)
{
    bool needs_every_bit = call->operands[0].dtype == REEL_F32 && !call->tf32;
    return (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && call->deterministic) ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && needs_every_bit) ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
}

static bool numerics_allowed(const dnn_plan *plan, descriptor config, const vendor_call *call)
{
    descriptor engine = NULL;
    cudnnBackendNumericalNote_t notes[MOST_NOTES];
    int64_t count = 0;
    if (plan->library->cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine))
        return false;
    bool allowed = get(plan, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                       &count, (void *)&engine) &&
                   get(plan, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                       MOST_NOTES, &count, notes);
    for (int i = 0; allowed && i < count && i < MOST_NOTES; i++)
        allowed = !note_forbids(notes[i], call);
    plan->library->cudnnBackendDestroyDescriptor(engine);
    return allowed;
}

/* The slow call: for attention it runs NVRTC. An engine that refuses is not a failure. */
static bool try_config(dnn_plan *plan, descriptor config, cudnnHandle_t handle)
{
    descriptor made = dnn_create(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    DNN_SET(plan, made, EXECUTION_PLAN_HANDLE, HANDLE, 1, (const void *)&handle);
    DNN_LINK(plan, made, EXECUTION_PLAN_ENGINE_CONFIG, config);
    if (plan->status || plan->library->cudnnBackendFinalize(made))
        return false;
    plan->executable = made;
    return true;
}

/* Goes down one heuristic's list, passing over `*skip` engines that would do. */
static void search(dnn_plan *plan, descriptor ops, cudnnBackendHeurMode_t mode,
                   const vendor_call *call, cudnnHandle_t handle, int *skip)
{
    descriptor heuristic = dnn_create(plan, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    descriptor configs[MOST_CONFIGS];
    DNN_LINK(plan, heuristic, ENGINEHEUR_OPERATION_GRAPH, ops);
    DNN_SET(plan, heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    for (int i = 0; i < MOST_CONFIGS; i++)
        configs[i] = dnn_create(plan, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = 0;
    if (plan->status || plan->library->cudnnBackendFinalize(heuristic) ||
        !get(plan, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
             MOST_CONFIGS, &count, (void *)configs))
        return;
    for (int i = 0; i < count && i < MOST_CONFIGS; i++) {
        if (numerics_allowed(plan, configs[i], call) && (*skip)-- <= 0 &&
            try_config(plan, configs[i], handle))
            return;
    }
}

static void choose_engine(dnn_plan *plan, const vendor_call *call, cudnnHandle_t handle)
{
    descriptor ops = dnn_create(plan, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    DNN_SET(plan, ops, OPERATIONGRAPH_HANDLE, HANDLE, 1, (const void *)&handle);
    DNN_SET(plan, ops, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, plan->op_count,
            (const void *)plan->ops);
    dnn_finalize(plan, ops);
    int skip = call->algorithm;
    search(plan, ops, CUDNN_HEUR_MODE_A, call, handle, &skip);
    skip = 0;
    if (!plan->executable)
        search(plan, ops, CUDNN_HEUR_MODE_FALLBACK, call, handle, &skip);
    if (!plan->executable)
        dnn_check(plan, CUDNN_STATUS_NOT_SUPPORTED);
}

static bool report(const dnn_plan *plan, error_slot *error)
{
    reel_status kind = CUDNN_STATUS_CATEGORY(plan->status) == CUDNN_STATUS_NOT_SUPPORTED
                           ? REEL_UNSUPPORTED
                           : REEL_DEVICE_ERROR;
    return error_set(error, kind, "cuDNN failed on %s: %s (%.*s); REEL_CUDNN=none runs without it",
                     plan->title, plan->library->cudnnGetErrorString(plan->status),
                     (int)strcspn(plan->reason, "\n"), plan->reason);
}

static void describe(dnn_plan *plan, const vendor_call *call)
{
    if (call->op->op == OP_ATTENTION)
        dnn_describe_attention(plan, call);
    else if (call->op->op == OP_ATTENTION_BACKWARD)
        dnn_describe_attention_backward(plan, call);
    else
        dnn_describe_convolution(plan, call);
}

dnn_plan *dnn_plan_new(dnn_library *self, const vendor_call *call, size_t *workspace_bytes,
                       error_slot *error)
{
    dnn_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        error_out_of_memory(error);
        return NULL;
    }
    plan->library = self;
    plan->title = op_table[call->op->op].name;
    dnn_handle *own = take_handle(self);
    if (own->handle || dnn_check(plan, self->cudnnCreate(&own->handle))) {
        describe(plan, call);
        choose_engine(plan, call, own->handle);
    }
    pthread_mutex_unlock(&own->lock);

    int64_t bytes = 0, count = 0;
    if (!plan->status)
        dnn_check(plan, self->cudnnBackendGetAttribute(plan->executable,
                                                       CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                                       CUDNN_TYPE_INT64, 1, &count, &bytes));
    *workspace_bytes = plan->scratch_bytes + (size_t)bytes;
    if (!plan->status)
        return plan;
    report(plan, error);
    dnn_plan_free(plan);
    return NULL;
}

static void destroy_down_to(dnn_plan *plan, int count)
{
    while (plan->owned_count > count)
        plan->library->cudnnBackendDestroyDescriptor(plan->owned[--plan->owned_count]);
}

void dnn_plan_free(dnn_plan *plan)
{
    destroy_down_to(plan, 0);
    free(plan);
}

static void *address_of(dnn_binding *bound, const vendor_call *call, char *workspace)
{
    if (bound->place == BY_VALUE)
        return &bound->value;
    return (bound->place == IN_OPERAND ? (char *)call->operands[bound->operand].data : workspace) +
           bound->offset;
}

bool dnn_run(dnn_plan *plan, const vendor_call *call, void *workspace, cudaStream_t stream,
             error_slot *error)
{
    const dnn_library *library = plan->library;
    cudnnHandle_t handle = library->handles[0].handle;
    void *addresses[DNN_MOST_BOUND];
    for (int i = 0; i < plan->bound_count; i++)
        addresses[i] = address_of(&plan->bindings[i], call, workspace);
    void *rest = workspace ? (char *)workspace + plan->scratch_bytes : NULL;

    int owned = plan->owned_count;
    plan->status = CUDNN_STATUS_SUCCESS;
    /* Attention's backward adds the queries' gradient up in the scratch. */
    if (library->version < CLEARS_ITS_SUMS && plan->scratch_bytes > 0 &&
        cudaMemsetAsync(workspace, 0, plan->scratch_bytes, stream) != cudaSuccess)
        dnn_check(plan, CUDNN_STATUS_EXECUTION_FAILED_CUDART);
    descriptor pack = dnn_create(plan, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    DNN_SET(plan, pack, VARIANT_PACK_UNIQUE_IDS, INT64, plan->bound_count, plan->ids);
    DNN_SET(plan, pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, plan->bound_count,
            (const void *)addresses);
    DNN_SET(plan, pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, (const void *)&rest);
    dnn_finalize(plan, pack);
    if (dnn_check(plan, library->cudnnSetStream(handle, stream)))
        dnn_check(plan, library->cudnnBackendExecute(handle, plan->executable, pack));
    destroy_down_to(plan, owned);
    return !plan->status || report(plan, error);
}
