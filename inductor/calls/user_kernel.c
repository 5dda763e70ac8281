/* OP_KERNEL: a user's own function, called with a pointer for each operand and then their sizes. */
#include "inductor/launch/instance.h"

static const char *wrap(site *at, const char *source, int operands, int sizes)
{
    bool cuda = at->options->target.cuda;
    const char *name = at->op->is.kernel->name;
    text out = {.memory = at->memory};
    text_line(&out, "#include \"prelude.%s\"", cuda ? "cuh" : "h");
    text_printf(&out, "#line 1 \"%s\"\n%s\n#line 1 \"the call of %s\"\n", name, source, name);
    if (cuda) /* stands for any pointer, as void * does in C */
        text_line(&out, "struct $_pointer { void *to; template <typename T> __device__ "
                        "operator T *() const { return (T *)to; } };");
    else
        text_line(&out, "typedef void *$_pointer;");
    text_line(&out, "typedef struct { $_pointer operands[%d]; i64 sizes[%d]; } $_arguments;",
              operands, sizes);
    if (cuda) {
        text_line(&out,
                  "extern \"C\" __global__ void $(const __grid_constant__ $_arguments $_all) {");
        text_line(&out, "const $_arguments *$_given = &$_all;");
        text_line(&out, "wait_for_producers();");
    } else {
        text_line(&out, "void $(const void *$_all, i64 $_block, void *$_scratch) {");
        text_line(&out, "const $_arguments *$_given = $_all;");
    }
    text_printf(&out, "    %s(", name);
    for (int i = 0; i < operands; i++)
        text_printf(&out, "$_given->operands[%d], ", i);
    text_printf(&out,
                cuda ? "$_pointer{(void *)$_given->sizes});\n" : "(void *)$_given->sizes);\n");
    text_line(&out, "}");
    return text_string(&out);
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
        operands[i] = i < inputs ? at->inputs[i] : at->results[i - inputs];
        if (i >= inputs && !operands[i].buffer)
            operands[i] =
                site_scratch(at, is->results[i - inputs].dtype, &is->results[i - inputs].shape);
        sizes += operands[i].shape.rank;
    }
    kernel code = {.name = is->name,
                   .source = wrap(at, source, count, sizes),
                   .threads = is->threads,
                   .alone = true};
    launch *made = site_kernel(at, &code, cuda ? is->blocks : size_of(1));
    for (int i = 0; i < count; i++) {
        site_pass_view(at, made, &operands[i], i >= inputs);
        made->bytes += view_bytes(&operands[i]);
    }
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < operands[i].shape.rank; axis++)
            site_pass_size(at, made, operands[i].shape.sizes[axis]);
    site_pass_size(at, made, size_of(0)); /* C has no empty arrays */
}

const provider provider_kernel = {.lower = lower_user_kernel};
