/* Index maps over some of a view's axes. */
#include "inductor/emit/scalar.h"
#include "inductor/indexing/indexing.h"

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

void define_offset(writer *self, const char *name, const view *layout, unsigned axes)
{
    arena *memory = self->at->memory;
    view merged = merge_axes(layout, axes);
    int64_t positions = size_most(shape_elements(&merged.shape));
    const char *type = positions <= UINT32_MAX ? "u32" : "u64";
    text_printf(&self->head, "#define %s(i) (0", name);
    for (int axis = 0; axis < merged.shape.rank && positions; axis++) {
        if (size_is(merged.strides[axis], 0))
            continue;
        /* One axis needs no division, and then a narrow type would only hinder vectorising. */
        text_printf(&self->head, " + (i64)((%s)(i)", merged.shape.rank > 1 ? type : "i64");
        if (axis > 0)
            text_printf(&self->head, " / (%s)%s", type,
                        code_for_size(memory, shape_product(&merged.shape, 0, axis)));
        if (axis < merged.shape.rank - 1)
            text_printf(&self->head, " %% (%s)%s", type,
                        code_for_size(memory, merged.shape.sizes[axis]));
        text_printf(&self->head, ") * %s", code_for_size(memory, merged.strides[axis]));
    }
    text_printf(&self->head, ")\n");
}
