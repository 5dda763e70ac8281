/* The emulated GPU is the CPU device with other kernels: memory, streams and events stay as they
 * are. It has few multiprocessors, matmuls in plain C for its BLAS, and no cuDNN or graphs. */
#include "tests/emulator/device.h"

#include "device/files.h"
#include "device/gemm.h"
#include "device/kernels.h"
#include "device/vendor.h"
#include "tests/emulator/emulator.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
/* The program has loaded the other libraries, and linking to them would take a sixth of the time.
 */
#define WITH_GCC "CXX=g++ '%s' %d %s %s -shared -nodefaultlibs -lubsan"
/* Kernels must use the same sanitizer runtime as the program that loads them. */
#if __has_feature(address_sanitizer)
#define COMPILE "CXX=clang++ '%s' %d %s %s -shared -fsanitize=address"
#elif defined(__SANITIZE_ADDRESS__)
#define COMPILE WITH_GCC " -fsanitize=address"
#else
#define COMPILE WITH_GCC
#endif

enum { PROCESSORS = 4 };

static const device_functions *host_functions;

static void *allocate_spoilt(device *self, memory_kind kind, size_t bytes)
{
    void *memory = host_functions->allocate(self, kind, bytes);
    return memory ? memset(memory, 0xff, bytes) : NULL;
}

/* A packed check runs far from the tree that it was built in. */
static const char *emulator_file(arena *memory, const char *name)
{
    const char *root = getenv("REEL_SOURCE_DIR");
    return arena_printf(memory, "%s/tests/emulator/%s", root ? root : SOURCE_FOLDER, name);
}

static bool build(device *self, const char *source, text *binary)
{
    scratch_folder folder;
    if (!scratch_open(&folder, binary->memory->error))
        return false;
    text command = {.memory = binary->memory}, log = {.memory = binary->memory};
    text_printf(&command, "cd '%s' && " COMPILE " -fPIC -g1 2>log", folder.path,
                emulator_file(binary->memory, "compile"), self->target.sm, "kernels.cu",
                "kernels.so");
    bool built = file_create(folder.descriptor, "kernels.cu", source, strlen(source)) &&
                 system(text_string(&command)) == 0 && // NOLINT(cert-env33-c): runs our script
                 file_read(folder.descriptor, "kernels.so", binary);
    file_read(folder.descriptor, "log", &log);
    scratch_remove(&folder);
    return built || kernels_refused(binary->memory->error, "g++", text_string(&log));
}

static device_function *find(device *self, device_module *module, const char *name,
                             size_t shared_bytes)
{
    if (shared_bytes <= self->target.shared_bytes)
        return host_functions->find(self, module, name, 0);
    error_set(self->error, REEL_DEVICE_ERROR, "kernel %s: sm_%d has no %zu bytes of shared memory",
              name, self->target.sm, shared_bytes);
    return NULL;
}

static bool launch(device *self, const kernel_call *call, device_stream *on)
{
    (void)on;
    if (call->cluster == WHOLE_GRID && call->blocks > self->target.processors)
        return error_set(self->error, REEL_DEVICE_ERROR, "the grid cannot run at once");
    void *arguments = NULL;
    if (posix_memalign(&arguments, TENSOR_MAP_ALIGNMENT, call->argument_bytes))
        return error_out_of_memory(self->error);
    memcpy(arguments, call->arguments, call->argument_bytes);
    emulator_grid grid = {call->blocks, call->threads, call->shared_bytes,
                          call->cluster == WHOLE_GRID ? 0 : call->cluster};
    const char *failure = emulator_launch(&grid, (void (*)(const void *))call->function, arguments);
    free(arguments);
    Dl_info found = {.dli_sname = ""};
    if (failure)
        dladdr(call->function, &found);
    return !failure ||
           error_set(self->error, REEL_DEVICE_ERROR, "kernel %s: %s", found.dli_sname, failure);
}

static bool encode_tensor_map(device *self, const operand *tensor, const map_form *form, void *map)
{
    emulator_tensor_map made = {
        .base = tensor->data, .rank = tensor->rank, .swizzle_bytes = form->swizzle_bytes};
    _Static_assert(sizeof made <= TENSOR_MAP_BYTES, "it stands in for a CUtensorMap");
    made.element = tensor->dtype == REEL_BF16        ? EMULATOR_BF16
                   : tensor->dtype == REEL_F16       ? EMULATOR_F16
                   : dtype_bytes(tensor->dtype) == 1 ? EMULATOR_E4M3
                                                     : EMULATOR_F32;
    for (int i = 0; i < tensor->rank && i < COUNT_OF(made.box); i++) {
        int axis = tensor->rank - 1 - i;
        made.sizes[i] = tensor->sizes[axis] ? tensor->sizes[axis] : 1;
        made.strides[i] =
            made.sizes[i] > 1 ? tensor->strides[axis] * (int64_t)dtype_bytes(tensor->dtype) : 16;
        made.box[i] = (short)(!form->walks ? form->box[axis] : i < 2 ? form->box[1 - i] : 1);
    }
    for (int i = 0, axis = tensor->rank - 3; form->walks && axis >= 0; i++, axis--) {
        made.walk[i].first = (signed char)form->walk.first[axis];
        made.walk[i].last = (signed char)form->walk.last[axis];
        made.walk[i].stride = (signed char)form->walk.stride[axis];
    }
    memcpy(map, &made, sizeof made);
    const char *wrong = emulator_check_tensor_map(&made);
    return !wrong || error_set(self->error, REEL_DEVICE_ERROR, "%s", wrong);
}

static bool suits_fp8(const vendor_call *call, const gemm *described)
{
    bool suits = described->matrices[GEMM_LEFT].operand == 0 && described->k % 16 == 0 &&
                 !described->matrices[GEMM_LEFT].transposed &&
                 described->matrices[GEMM_RIGHT].transposed &&
                 (call->operands[0].dtype == REEL_E4M3 || call->operands[1].dtype == REEL_E4M3);
    for (int i = 0; i < GEMM_MATRICES; i++) {
        const operand *matrix = &call->operands[described->matrices[i].operand];
        suits &= matrix->alignment >= 16 &&
                 described->matrices[i].leading * (int64_t)dtype_bytes(matrix->dtype) % 16 == 0;
    }
    return suits;
}

/* A plan holds nothing, but making one refuses the layouts that cuBLASLt would. */
static device_plan *plan(device *self, const vendor_call *call, size_t *workspace_bytes,
                         error_slot *error)
{
    (void)self;
    gemm described;
    *workspace_bytes = 0;
    if (call->op->op != OP_MATMUL && call->op->op != OP_SCALED_MATMUL)
        error_set(error, REEL_UNSUPPORTED, "the emulator has no %s", op_table[call->op->op].name);
    else if (gemm_describe(call, &described, error) &&
             (call->op->op == OP_MATMUL || suits_fp8(call, &described) ||
              error_set(error, REEL_UNSUPPORTED, "cuBLASLt takes no such 8-bit operands")))
        return malloc(1);
    return NULL;
}

static void plan_free(device *self, device_plan *made)
{
    (void)self;
    free(made);
}

/* Where the matrix numbered `batch` begins. */
static int64_t batch_offset(const operand *matrices, const operand *result, int64_t batch)
{
    int64_t offset = 0;
    for (int axis = result->rank - 3; axis >= 0; batch /= result->sizes[axis--])
        offset += batch % result->sizes[axis] * matrices->strides[axis];
    return offset;
}

/* One matrix as doubles, a line after another; `along` is the axis on which a line runs. */
static double *widen_lines(const operand *matrices, int64_t offset, int along)
{
    int across = 2 * matrices->rank - 3 - along;
    int64_t lines = matrices->sizes[across], length = matrices->sizes[along];
    double *wide = calloc((size_t)(lines * length) + 1, sizeof *wide);
    for (int64_t line = 0; wide && line < lines; line++)
        for (int64_t k = 0; k < length; k++) {
            int64_t at = offset + line * matrices->strides[across] + k * matrices->strides[along];
            wide[line * length + k] = scalar_load(matrices->data, matrices->dtype, at).real;
        }
    return wide;
}

__attribute__((no_sanitize("address", "undefined"))) static double
dot(const double *left, const double *right, int64_t length)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < length; k++)
        sum += left[k] * right[k];
    return sum;
}

static bool multiply(device *self, device_plan *made, const vendor_call *call, void *workspace,
                     device_stream *on)
{
    (void)made, (void)workspace, (void)on;
    const operand *a = &call->operands[0], *b = a + 1, *c = a + call->count - 1;
    const operand *addend = gemm_start(call);
    const double scale =
        call->op->op == OP_MATMUL ? 1 : (double)*(float *)c[-2].data * *(float *)c[-1].data;
    int last = c->rank - 1;
    int64_t height = c->sizes[last - 1], width = c->sizes[last], depth = a->sizes[last];
    for (int64_t batch = 0; batch * height * width < operand_elements(c); batch++) {
        double *rows = widen_lines(a, batch_offset(a, c, batch), last);
        double *columns = widen_lines(b, batch_offset(b, c, batch), last - 1);
        bool widened = rows && columns;
        for (int64_t at = 0; widened && at < height * width; at++) {
            int64_t row = at / width, column = at % width;
            int64_t place =
                batch_offset(c, c, batch) + row * c->strides[last - 1] + column * c->strides[last];
            scalar sum = addend == c ? (scalar){0} : scalar_load(addend->data, c->dtype, place);
            sum.real += scale * dot(rows + row * depth, columns + column * depth, depth);
            scalar_store(c->data, c->dtype, place, scalar_cast(sum, REEL_F64, c->dtype));
        }
        free(rows);
        free(columns);
        if (!widened)
            return error_out_of_memory(self->error);
    }
    return true;
}

static const device_functions *emulated_functions(void)
{
    static device_functions table;
    table = *host_functions;
    table.allocate = allocate_spoilt;
    table.build = build;
    table.find = find;
    table.launch = launch;
    table.encode_tensor_map = encode_tensor_map;
    table.plan = plan;
    table.plan_free = plan_free;
    table.call = multiply;
    return &table;
}

/* Cached kernels must not outlive a change to the emulator. */
static uint64_t hash_of_sources(error_slot *error)
{
    arena memory = {.error = error};
    text all = {.memory = &memory};
    file_read(AT_FDCWD, emulator_file(&memory, "compile"), &all);
    file_read(AT_FDCWD, emulator_file(&memory, "emulator.h"), &all);
    file_read(AT_FDCWD, emulator_file(&memory, "cuda.hh"), &all);
    file_read(AT_FDCWD, emulator_file(&memory, "ptx.hh"), &all);
    text_printf(&all, "%s", COMPILE);
    uint64_t hash = hash_bytes(0, text_string(&all), all.length);
    arena_release(&memory);
    return hash;
}

device *emulated_open(const char *name, error_slot *error, warning_log log)
{
    if (!name || strncmp(name, "emulated", strlen("emulated")) != 0)
        return device_open(name, error, log);
    const char *colon = strchr(name, ':');
    target card;
    if (!target_named(colon ? colon + 1 : "sm_90", &card) || !card.cuda) {
        error_set(error, REEL_INVALID, "%s names no GPU; try emulated:sm_75", name);
        return NULL;
    }
    device *self = device_open("cpu", error, log);
    if (!self)
        return NULL;
    host_functions = self->does;
    self->does = emulated_functions();
    self->target = card;
    self->target.processors = PROCESSORS;
    self->target.has_cudnn = false;
    (void)snprintf(self->name, sizeof self->name, "emulated");
    (void)snprintf(self->model, sizeof self->model, "emulated sm_%d", card.sm);
    (void)snprintf(self->toolchain, sizeof self->toolchain, "%s %" PRIx64, self->model,
                   hash_of_sources(error));
    return self;
}
