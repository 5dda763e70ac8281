/* OP_KERNEL: a user's own function, called with a pointer for each operand and then their sizes. */
#include "inductor/launch/writer.h"

/* The entry point reaches the user's function through one of its own, so that no name can clash. */
static void write_call(writer *out, const char *source, int operands, int sizes)
{
    bool cuda = out->at->options->target.cuda;
    const char *name = out->at->op->is.kernel->name;
    const char *call =
        arena_printf(out->at->memory, "static %svoid $_call(const struct $_arguments *$_given)",
                     cuda ? "__device__ " : "");
    if (cuda) /* stands for any pointer, as void * does in C */
        text_line(&out->head, "struct $_pointer { void *to; template <typename T> __device__ "
                              "operator T *() const { return (T *)to; } };");
    else
        text_line(&out->head, "typedef void *$_pointer;");
    text_line(&out->fields, "$_pointer $_operands[%d];", operands);
    text_line(&out->fields, "i64 $_sizes[%d];", sizes);
    text_line(&out->functions, "%s;", call);
    text_line(&out->body, "$_call(a);");
    text_printf(&out->tail, "#line 1 \"%s\"\n%s\n#line 1 \"the call of %s\"\n%s {\n    %s(", name,
                source, name, call, name);
    for (int i = 0; i < operands; i++)
        text_printf(&out->tail, "$_given->$_operands[%d], ", i);
    text_printf(&out->tail, "%s{(void *)$_given->$_sizes});\n}\n",
                cuda ? "$_pointer" : "($_pointer)");
}

static void lower_user_kernel(site *at)
{
    const kernel_attributes *is = at->op->is.kernel;
    bool cuda = at->options->target.cuda;
    const char *source = cuda ? is->cuda_source : is->c_source;
    if (!source)
        error_escape(at->memory->error, REEL_UNSUPPORTED, "the kernel %s has no %s to run on %s",
                     is->name, cuda ? "cuda_source" : "c_source", cuda ? "a GPU" : "the CPU");

    int inputs = at->op->in_count, count = inputs + is->result_count, sizes = 1;
    view *operands = NEW_ARRAY(at->memory, view, count);
    for (int i = 0; i < count; i++) {
        operands[i] = i < inputs ? at->inputs[i] : site_result(at, i - inputs);
        sizes += operands[i].shape.rank;
    }
    writer out = writer_begin(at, NULL);
    write_call(&out, source, count, sizes);
    for (int i = 0; i < count; i++) {
        site_pass_view(at, &out.passed, &operands[i], i >= inputs);
        out.passed.bytes += view_bytes(&operands[i]);
    }
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < operands[i].shape.rank; axis++)
            site_pass_size(at, &out.passed, operands[i].shape.sizes[axis]);
    site_pass_size(at, &out.passed, size_of(0)); /* C has no empty arrays */
    writer_launch(&out, (kernel){.name = is->name, .threads = is->threads, .alone = true},
                  cuda ? is->blocks : size_of(1));
}

const provider provider_kernel = {.lower = lower_user_kernel};
