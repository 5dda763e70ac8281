/* Tensors as text for people, laid out as NumPy does. */
#include "runtime/variables/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_IN_FULL = 1000, /* elements; a larger tensor shows only the ends of its axes */
    END_LENGTH = 3,
};

short_text type_text(reel_dtype dtype, const reel_shape *sizes)
{
    short_text out;
    int length = snprintf(out.text, sizeof out.text, "%s[", dtype_name(dtype));
    for (int axis = 0; axis < sizes->rank; axis++)
        length += snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                           axis ? "," : "", sizes->sizes[axis]);
    snprintf(out.text + length, sizeof out.text - length, "]");
    return out;
}

typedef struct {
    const reel_tensor_info *info;
    const void *elements;
    bool abridged;
    FILE *to; /* NULL while measuring */
    int width;
} printer;

static void print_element(printer *self, int64_t at)
{
    reel_dtype dtype = self->info->dtype;
    scalar value = scalar_load(self->elements, dtype, at);
    char digits[32];
    if (dtype == REEL_BOOL)
        snprintf(digits, sizeof digits, "%s", value.integer ? "true" : "false");
    else if (dtype_is_real(dtype))
        snprintf(digits, sizeof digits, "%.*g", dtype_is_narrow(dtype) ? 4 : 6, value.real);
    else
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
    if (self->to)
        fprintf(self->to, "%*s", self->width, digits);
    else if ((int)strlen(digits) > self->width)
        self->width = (int)strlen(digits);
}

static void print_text(const printer *self, const char *string)
{
    if (self->to)
        fputs(string, self->to);
}

static void print_separator(const printer *self, int axis)
{
    int inner_axes = self->info->shape.rank - 1 - axis;
    if (self->to && inner_axes == 0)
        fputs(", ", self->to);
    else if (self->to)
        fprintf(self->to, ",\n%s%*s", inner_axes > 1 ? "\n" : "", axis + 1, "");
}

/* `outer` numbers this part among those of the axes before `axis`. */
static void print_part(printer *self, int axis, int64_t outer)
{
    if (axis == self->info->shape.rank) {
        print_element(self, outer);
        return;
    }
    int64_t length = self->info->shape.sizes[axis];
    print_text(self, "[");
    for (int64_t i = 0; i < length; i++) {
        if (i > 0)
            print_separator(self, axis);
        if (self->abridged && i == END_LENGTH && length > 2 * END_LENGTH) {
            print_text(self, "...");
            print_separator(self, axis);
            i = length - END_LENGTH;
        }
        print_part(self, axis + 1, outer * length + i);
    }
    print_text(self, "]");
}

static void print_values(const reel_tensor_info *info, const void *elements, FILE *to)
{
    bool abridged = info->bytes / dtype_bytes(info->dtype) > MOST_IN_FULL;
    printer self = {.info = info, .elements = elements, .abridged = abridged};
    print_part(&self, 0, 0);
    self.to = to;
    print_part(&self, 0, 0);
}

bool print_tensor(reel_context *ctx, const reel_tensor_info *info, const void *memory, FILE *to)
{
    if (!to)
        return error_set(&ctx->error, REEL_INVALID, "cannot print \"%s\" to NULL", info->name);
    void *elements = malloc(info->bytes + 1);
    if (!elements)
        return error_out_of_memory(&ctx->error);
    device *on = ctx->device;
    if (on->does->copy(on, elements, memory, info->bytes, on->stream) && context_wait(ctx)) {
        fprintf(to, "%s: %s =%c", info->name, type_text(info->dtype, &info->shape).text,
                info->shape.rank > 1 ? '\n' : ' ');
        if (info->bytes)
            print_values(info, elements, to);
        if (fputs(info->bytes ? "\n" : "[]\n", to) == EOF)
            error_set(&ctx->error, REEL_FILE_ERROR, "cannot print \"%s\"", info->name);
    }
    free(elements);
    return context_ok(ctx);
}
