/* Writes what a kernel template needs to know of one use of it. */
#include "inductor/launch/instance.h"

instance instance_begin(site *at)
{
    text empty = {.memory = at->memory};
    instance made = {.at = at, .source = empty, .fields = empty, .functions = empty};
    text_line(&made.source, "#include \"prelude.%s\"", at->options->target.cuda ? "cuh" : "h");
    text_line(&made.source, "#define KERNEL $");
    text_line(&made.source, "#define dims (a->dim_values)");
    return made;
}

void instance_type(instance *self, const char *name, reel_dtype dtype)
{
    const char *stored = stored_type(dtype);
    text_line(&self->source, "typedef %s %s_stored;", stored, name);
    text_line(&self->source, "typedef %s %s_value;", computed_type(dtype), name);
    if (dtype_is_half(dtype)) {
        text_line(&self->source, "#define %s_load(x) from_%s(x)", name, stored);
        text_line(&self->source, "#define %s_store(x) to_%s(x)", name, stored);
    } else {
        text_line(&self->source, "#define %s_load(x) (x)", name);
        text_line(&self->source, "#define %s_store(x) ((%s)(%s))", name, stored,
                  dtype == REEL_BOOL ? "(x) != 0" : "x");
    }
}

void instance_flag(instance *self, const char *name, int64_t value)
{
    text_line(&self->source, "#define %s %lld", name, (long long)value);
}

static const char *size_code(arena *memory, size value)
{
    text code = {.memory = memory};
    size_emit(value, &code);
    return text_string(&code);
}

void instance_size(instance *self, const char *name, size value)
{
    text_line(&self->source, "#define %s ((i64)%s)", name, size_code(self->at->memory, value));
}

unsigned axes_except(const shape *extents, int axis)
{
    return ((1U << extents->rank) - 1) & ~(1U << axis);
}

size axes_product(const shape *extents, unsigned axes)
{
    size product = size_of(1);
    for (int axis = 0; axis < extents->rank; axis++)
        if (axes >> axis & 1)
            product = size_mul(product, extents->sizes[axis]);
    return product;
}

/* The chosen axes of `layout`, innermost first, with those that continue each other as one. */
static view merge_axes(const view *layout, unsigned axes)
{
    view merged = {0};
    for (int axis = layout->shape.rank - 1; axis >= 0; axis--) {
        size count = layout->shape.sizes[axis];
        int last = merged.shape.rank - 1;
        if (!(axes >> axis & 1) || size_is(count, 1))
            continue;
        if (last >= 0 && size_equal(layout->strides[axis],
                                    size_mul(merged.strides[last], merged.shape.sizes[last]))) {
            merged.shape.sizes[last] = size_mul(merged.shape.sizes[last], count);
        } else {
            merged.shape.sizes[merged.shape.rank] = count;
            merged.strides[merged.shape.rank++] = layout->strides[axis];
        }
    }
    return merged;
}

void instance_offset(instance *self, const char *name, const view *layout, unsigned axes)
{
    arena *memory = self->at->memory;
    view merged = merge_axes(layout, axes);
    int64_t positions = size_most(shape_elements(&merged.shape));
    const char *type = positions <= UINT32_MAX ? "u32" : "u64";
    text_printf(&self->source, "#define %s(i) (0", name);
    for (int axis = 0; axis < merged.shape.rank && positions; axis++) {
        if (size_is(merged.strides[axis], 0))
            continue;
        /* One axis needs no division, and then a narrow type would only hinder vectorising. */
        text_printf(&self->source, " + (i64)((%s)(i)", merged.shape.rank > 1 ? type : "i64");
        if (axis > 0)
            text_printf(&self->source, " / (%s)%s", type,
                        size_code(memory, shape_product(&merged.shape, 0, axis)));
        if (axis < merged.shape.rank - 1)
            text_printf(&self->source, " %% (%s)%s", type,
                        size_code(memory, merged.shape.sizes[axis]));
        text_printf(&self->source, ") * %s", size_code(memory, merged.strides[axis]));
    }
    text_printf(&self->source, ")\n");
}

void instance_pointer(instance *self, const char *name, const view *to, bool writes)
{
    text_line(&self->fields, "    %s%s *%s;", writes ? "" : "const ", stored_type(to->dtype), name);
    LIST_PUSH(self->at->memory, self->operands, (instance_operand){*to, writes});
}

double view_bytes(const view *tensor)
{
    double bytes = (double)dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!size_is(tensor->strides[axis], 0))
            bytes *= (double)size_most(tensor->shape.sizes[axis]);
    return bytes;
}

launch *instance_launch(instance *self, const char *file, kernel code, size blocks)
{
    text_printf(&self->source, "typedef struct {\n%s    i64 dim_values[%d];\n} arguments;\n",
                text_string(&self->fields), site_dim_words(self->at));
    text_printf(&self->source, "%s#include \"%s\"\n", text_string(&self->functions), file);
    code.source = text_string(&self->source);
    code.alone = true; /* its names have no prefix */
    launch *made = site_kernel(self->at, &code, blocks);
    FOR_EACH (operand, self->operands) {
        site_pass_view(self->at, made, &operand->tensor, operand->writes);
        made->bytes += view_bytes(&operand->tensor);
    }
    site_pass_dims(self->at, made);
    return made;
}

bool takes_any_layout(const inductor_options *options, const node *op, int number,
                      const view *layout)
{
    (void)options, (void)op, (void)number, (void)layout;
    return true;
}
