/* Writes a kernel's constants, arguments and entry point. */
#include "inductor/launch/writer.h"

#include "inductor/emit/scalar.h"

writer writer_begin(site *at, const char *header)
{
    const text empty = {.memory = at->memory}, inner = {.memory = at->memory, .depth = 1};
    writer made = {at, empty, inner, empty, inner, inner, .tail = empty};
    const char *prelude = at->options->target.cuda ? "prelude.cuh" : "prelude.h";
    text_line(&made.head, "#include \"%s\"", header ? header : prelude);
    return made;
}

void define_flag(text *out, const char *name, bool value)
{
    text_line(out, out->depth ? "static constexpr bool %s = %d;" : "#define %s %d", name, value);
}

void define_number(text *out, const char *name, int64_t value)
{
    text_line(out, out->depth ? "static constexpr int %s = %lld;" : "#define %s %lld", name,
              (long long)value);
}

void define_size(writer *self, const char *name, size value)
{
    text_line(&self->head, "#define %s ((i64)%s)", name, code_for_size(self->at->memory, value));
    self->has_sizes = true;
}

void define_type(writer *self, const char *name, reel_dtype dtype)
{
    const char *stored = stored_type(dtype);
    text_line(&self->head, "typedef %s %s_stored;", stored, name);
    text_line(&self->head, "typedef %s %s_value;", computed_type(dtype), name);
    if (dtype_is_narrow(dtype)) {
        text_line(&self->head, "#define %s_load(x) from_%s(x)", name, stored);
        text_line(&self->head, "#define %s_store(x) to_%s(x)", name, stored);
    } else {
        text_line(&self->head, "#define %s_load(x) (x)", name);
        text_line(&self->head, "#define %s_store(x) ((%s)(%s))", name, stored,
                  dtype == REEL_BOOL ? "(x) != 0" : "x");
    }
}

void pass_pointer(writer *self, const char *name, const view *tensor, bool writes)
{
    text_line(&self->fields, "%s%s *%s;", writes ? "" : "const ", stored_type(tensor->dtype), name);
    site_pass_view(self->at, &self->passed, tensor, writes);
    self->passed.bytes += view_bytes(tensor);
}

void pass_size(writer *self, const char *name, size value)
{
    text_line(&self->fields, "i64 %s;", name);
    site_pass_size(self->at, &self->passed, value);
}

void pass_dims(writer *self)
{
    text_line(&self->fields, "i64 dims[%d];", site_dim_words(self->at));
    site_pass_dims(self->at, &self->passed);
}

static void open_cuda_entry(const writer *self, int threads, text *out)
{
    text_printf(out, "extern \"C\" __global__ void __launch_bounds__(%d", threads);
    if (self->resident)
        text_printf(out, ", %d", self->resident);
    text_printf(out, ")\n$(const __grid_constant__ $_arguments arguments)\n{\n%s",
                text_string(&self->prologue));
    text_printf(out, "    const $_arguments *a = &arguments;\n%s",
                self->waits_itself ? "" : "    wait_for_producers();\n");
}

launch *writer_launch(writer *self, kernel code, size blocks)
{
    text out = self->head;
    text_printf(&out, "\nstruct $_arguments {\n%s};\n\n%s\n", text_string(&self->fields),
                text_string(&self->functions));
    if (self->at->options->target.cuda)
        open_cuda_entry(self, code.threads, &out);
    else
        text_printf(&out, "void $(const void *arguments, i64 block, void *scratch)\n{\n"
                          "    const struct $_arguments *a = arguments;\n");
    text_printf(&out, "%s}\n%s", text_string(&self->body), text_string(&self->tail));
    code.source = text_string(&out);
    launch *made = site_kernel(self->at, &code, blocks);
    made->arguments = self->passed.arguments;
    made->uses = self->passed.uses;
    made->bytes = self->passed.bytes;
    made->scattered_bytes = self->passed.scattered_bytes;
    return made;
}

launch *writer_launch_template(writer *self, const char *file, kernel code, size blocks)
{
    if (self->has_sizes)
        pass_dims(self);
    text functions = {.memory = self->at->memory};
    text_printf(&functions, "typedef struct $_arguments arguments;\n#define dims (a->dims)\n");
    text_printf(&functions, "%s#include \"%s\"\n", text_string(&self->functions), file);
    self->functions = functions;
    text_line(&self->body, "run(a%s);", self->at->options->target.cuda ? "" : ", block, scratch");
    code.alone = true; /* its names have no prefix */
    return writer_launch(self, code, blocks);
}
