/* A program in a saved step. Kernels keep their names, and lose their sources. */
#include "runtime/saved/format.h"

#include <string.h>

enum { MOST_THREADS = 1 << 20, MOST_NESTED_LOOPS = 16 };
enum { NO_KERNEL_BUT_CALL = -1, NO_KERNEL_BUT_LOOP = -2 };

static const int all_dtypes[] = {
#define DTYPE(id, ...) REEL_##id,
#include "core/dtypes.def"
#undef DTYPE
};

#define CODE_DTYPE(bytes, field)                                                                   \
    ((field) = (reel_dtype)code_choice(bytes, (int)(field), all_dtypes, COUNT_OF(all_dtypes)))

void code_tensor_type(codec *bytes, reel_dtype *dtype, shape *sizes)
{
    CODE_DTYPE(bytes, *dtype);
    CODE_INTEGER(bytes, sizes->rank, 0, REEL_MAX_RANK);
    for (int axis = 0; axis < sizes->rank; axis++)
        CODE_SIZE(bytes, sizes->sizes[axis]);
}

static void code_buffer(step_file *file, buffer *each)
{
    codec *bytes = &file->bytes;
    CODE_CHOICE(bytes, each->kind, BUFFER_TEMPORARY, BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_VARIABLE,
                BUFFER_DATA, BUFFER_FAULTS);
    CODE_INTEGER(bytes, each->bytes, 0, INT64_MAX);
    code_tensor_type(bytes, &each->dtype, &each->shape);
    CODE_INTEGER(bytes, each->first_launch, -1, INT32_MAX);
    CODE_INTEGER(bytes, each->last_launch, -1, INT32_MAX);
    if (each->kind == BUFFER_VARIABLE) {
        each->variable = code_variable(file, each->variable);
        each->name = each->variable->name;
        return;
    }
    CODE_STRING(bytes, each->name);
    if (each->kind == BUFFER_TEMPORARY)
        CODE_INTEGER(bytes, each->offset, 0, INT64_MAX);
    if (each->kind != BUFFER_DATA)
        return;
    each->data = code_bytes(bytes, each->data, each->bytes);
    if (bytes->reads)
        each->data = arena_copy(bytes->memory, each->data, each->bytes);
}

static void code_kernel(step_file *file, kernel *each)
{
    codec *bytes = &file->bytes;
    machine_code *code = file->code;
    CODE_STRING(bytes, each->name);
    CODE_INTEGER(bytes, each->threads, 0, MOST_THREADS);
    CODE_INTEGER(bytes, each->shared_bytes, 0, INT64_MAX);
    CODE_INTEGER(bytes, each->cluster, WHOLE_GRID, MOST_THREADS);
    int64_t number = bytes->reads ? 0 : machine_code_find(code, each->name);
    CODE_INTEGER(bytes, number, 0, code->binaries.count - 1);
    if (!bytes->reads)
        return;
    each->source = "";
    map_set(&code->by_kernel, each->name, strlen(each->name), &code->binaries.items[number]);
}

static buffer *code_buffer_number(codec *bytes, const program *within, const buffer *used)
{
    int64_t id = code_integer(bytes, used ? used->id : -1, -1, within->buffers.count - 1);
    return id < 0 ? NULL : within->buffers.items[id];
}

static void code_view(codec *bytes, const program *within, view *seen)
{
    seen->buffer = code_buffer_number(bytes, within, seen->buffer);
    code_tensor_type(bytes, &seen->dtype, &seen->shape);
    CODE_SIZE(bytes, seen->offset);
    for (int axis = 0; axis < seen->shape.rank; axis++)
        CODE_SIZE(bytes, seen->strides[axis]);
}

static void code_ints(codec *bytes, int *values, int count)
{
    for (int i = 0; i < count; i++)
        CODE_INTEGER(bytes, values[i], INT32_MIN, INT32_MAX);
}

static void code_tensor_map(codec *bytes, const program *within, tensor_map *map)
{
    code_view(bytes, within, &map->tensor);
    codec_require(bytes, map->tensor.shape.rank <= MOST_MAP_AXES, "a tensor map of too many axes");
    code_ints(bytes, map->form.box, MOST_MAP_AXES);
    code_ints(bytes, &map->form.swizzle_bytes, 1);
    CODE_FLAG(bytes, map->form.walks);
    pixel_walk *walk = &map->form.walk;
    int axes = (int)code_integer(bytes, map->form.walks ? map->tensor.shape.rank - 2 : 0, 0,
                                 MOST_WALK_AXES);
    code_ints(bytes, walk->first, axes);
    code_ints(bytes, walk->last, axes);
    code_ints(bytes, walk->stride, axes);
}

static void code_argument(codec *bytes, const program *within, argument *passed)
{
    CODE_CHOICE(bytes, passed->kind, PASS_POINTER, PASS_SIZE, PASS_TENSOR_MAP);
    if (passed->kind != PASS_SIZE)
        passed->buffer = code_buffer_number(bytes, within, passed->buffer);
    if (passed->kind == PASS_TENSOR_MAP)
        code_tensor_map(bytes, within, (tensor_map *)CODE_NEW(bytes, passed->map));
    else
        CODE_SIZE(bytes, passed->value);
}

static void code_attention(codec *bytes, attention_attributes *is)
{
    CODE_REAL(bytes, is->scale);
    CODE_REAL(bytes, is->dropout);
    CODE_FLAG(bytes, is->causal);
}

static void code_convolution(codec *bytes, convolution_attributes *is)
{
    int64_t axes = code_integer(bytes, COUNT_OF(is->stride), 0, COUNT_OF(is->stride));
    for (int axis = 0; axis < axes; axis++) {
        CODE_INTEGER(bytes, is->stride[axis], 0, INT64_MAX);
        CODE_INTEGER(bytes, is->padding[axis], INT64_MIN, INT64_MAX);
        CODE_INTEGER(bytes, is->dilation[axis], 0, INT64_MAX);
    }
    CODE_INTEGER(bytes, is->groups, 1, INT64_MAX);
    CODE_FLAG(bytes, is->channels_last);
}

static void code_vendor_call(codec *bytes, const program *within, launch *task)
{
    node *op = (node *)CODE_NEW(bytes, task->call);
    CODE_CHOICE(bytes, op->op, OP_MATMUL, OP_ATTENTION, OP_ATTENTION_BACKWARD, OP_CONVOLUTION,
                OP_CONVOLUTION_TO_INPUT, OP_CONVOLUTION_TO_WEIGHT, OP_SCALED_MATMUL);
    if (node_attributes(op) == ATTRIBUTES_ATTENTION)
        code_attention(bytes, (attention_attributes *)CODE_NEW(bytes, op->is.attention));
    else if (node_attributes(op) == ATTRIBUTES_CONVOLUTION)
        code_convolution(bytes, (convolution_attributes *)CODE_NEW(bytes, op->is.convolution));
    CODE_INTEGER(bytes, task->algorithm, 0, INT32_MAX);
    CODE_LIST(bytes, task->operands);
    codec_require(bytes, task->operands.count <= MAX_OPERANDS, "a call with too many operands");
    FOR_EACH (each, task->operands)
        code_view(bytes, within, each);
}

static void code_launch(codec *bytes, const program *within, launch *task, int depth);

static void code_loop(codec *bytes, const program *within, launch_loop *loop, int depth)
{
    codec_require(bytes, depth < MOST_NESTED_LOOPS, "loops that nest too deeply");
    CODE_SIZE(bytes, loop->steps);
    CODE_INTEGER(bytes, loop->dim, 0, size_dim_count(bytes->sizes) - 1);
    CODE_FLAG(bytes, loop->reverse);
    CODE_LIST(bytes, loop->launches);
    FOR_EACH (each, loop->launches)
        code_launch(bytes, within, CODE_NEW(bytes, *each), depth + 1);
}

static void code_launch(codec *bytes, const program *within, launch *task, int depth)
{
    CODE_CHOICE(bytes, task->phase, PHASE_FORWARD, PHASE_BACKWARD, PHASE_UPDATE);
    CODE_STRING(bytes, task->origin);
    CODE_REAL(bytes, task->bytes);
    CODE_REAL(bytes, task->flops);
    CODE_LIST(bytes, task->uses);
    FOR_EACH (use, task->uses) {
        use->buffer = code_buffer_number(bytes, within, use->buffer);
        codec_require(bytes, use->buffer != NULL, "a use of no buffer");
        CODE_FLAG(bytes, use->writes);
    }
    CODE_LIST(bytes, task->after);
    FOR_EACH (each, task->after)
        *each =
            within->launches.items[code_integer(bytes, *each ? (*each)->id : 0, 0, task->id - 1)];
    int64_t id = task->kernel ? task->kernel->id
                 : task->loop ? NO_KERNEL_BUT_LOOP
                              : NO_KERNEL_BUT_CALL;
    CODE_INTEGER(bytes, id, NO_KERNEL_BUT_LOOP, within->kernels.count - 1);
    if (bytes->reads ? id == NO_KERNEL_BUT_LOOP : task->loop != NULL) {
        code_loop(bytes, within, (launch_loop *)CODE_NEW(bytes, task->loop), depth);
        return;
    }
    if (id == NO_KERNEL_BUT_CALL) {
        code_vendor_call(bytes, within, task);
        return;
    }
    task->kernel = within->kernels.items[id];
    CODE_SIZE(bytes, task->blocks);
    CODE_LIST(bytes, task->arguments);
    FOR_EACH (each, task->arguments)
        code_argument(bytes, within, each);
}

static void code_check(codec *bytes, node *check)
{
    check->op = OP_CHECK;
    CODE_STRING(bytes, check->scope);
    CODE_STRING(bytes, check->is.check.what);
    CODE_SIZE(bytes, check->is.check.limit);
}

const program *code_program(step_file *file, const program *given)
{
    codec *bytes = &file->bytes;
    program *code = (program *)CODE_NEW(bytes, given);
    if (bytes->reads)
        *code = (program){.target = file->built_for, .sizes = bytes->sizes};
    CODE_INTEGER(bytes, code->temporary_bytes, 0, INT64_MAX);
    CODE_LIST(bytes, code->buffers);
    FOR_EACH (each, code->buffers) {
        CODE_NEW(bytes, *each)->id = (int)(each - code->buffers.items);
        code_buffer(file, *each);
    }
    CODE_LIST(bytes, code->kernels);
    FOR_EACH (each, code->kernels) {
        CODE_NEW(bytes, *each)->id = (int)(each - code->kernels.items);
        code_kernel(file, *each);
    }
    CODE_LIST(bytes, code->launches);
    FOR_EACH (each, code->launches) {
        CODE_NEW(bytes, *each)->id = (int)(each - code->launches.items);
        code_launch(bytes, code, *each, 0);
    }
    CODE_LIST(bytes, code->checks);
    FOR_EACH (each, code->checks)
        code_check(bytes, (node *)CODE_NEW(bytes, *each));
    return code;
}
