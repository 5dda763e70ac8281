/* Sizes as text, for people and for generated code. */
#include "core/size_terms.h"

#include <inttypes.h>

static void print_size(size a, bool as_code, text *out);

static void print_factor(const size_table *table, const factor *part, bool as_code, text *out)
{
    static const char *const names[][2] = {[FACTOR_DIV] = {"div", "floor_div"},
                                           [FACTOR_MIN] = {"min", "minimum_integer"},
                                           [FACTOR_MAX] = {"max", "maximum_integer"}};
    if (part->kind == FACTOR_DIM && as_code) {
        const bool by_address = size_dim_at(table, part->dim).on_device;
        text_printf(out, by_address ? "(*(const i64 *)dims[%d])" : "dims[%d]", part->dim);
    } else if (part->kind == FACTOR_DIM) {
        text_printf(out, "%s", size_dim_at(table, part->dim).name);
    } else {
        text_printf(out, "%s(", names[part->kind][as_code]);
        print_size(part->a, as_code, out);
        text_printf(out, as_code ? ", " : ",");
        print_size(part->b, as_code, out);
        text_printf(out, ")");
    }
}

static uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static void print_sign(int64_t value, bool leading, bool as_code, text *out)
{
    if (leading)
        text_printf(out, "%s", value < 0 ? "-" : "");
    else
        text_printf(out, as_code ? " %c " : "%c", value < 0 ? '-' : '+');
}

static void print_size(size a, bool as_code, text *out)
{
    const char *times = as_code ? " * " : "*";
    for (int i = 0; a.terms && i < a.terms->count; i++) {
        const term *item = &a.terms->items[i];
        print_sign(item->coefficient, i == 0, as_code, out);
        if (magnitude(item->coefficient) != 1)
            text_printf(out, "%" PRIu64 "%s", magnitude(item->coefficient), times);
        for (int k = 0; item->factors[k]; k++) {
            text_printf(out, "%s", k ? times : "");
            print_factor(a.terms->table, item->factors[k], as_code, out);
        }
    }
    if (a.constant || !a.terms) {
        print_sign(a.constant, !a.terms, as_code, out);
        text_printf(out, "%" PRIu64, magnitude(a.constant));
    }
}

void size_dump(size a, text *out)
{
    print_size(a, false, out);
}

static bool is_plain(size a)
{
    if (!a.terms)
        return a.constant >= 0;
    const term *first = a.terms->items;
    return a.constant == 0 && a.terms->count == 1 && first->coefficient == 1 &&
           first->factors[0]->kind == FACTOR_DIM && !first->factors[1];
}

void size_emit(size a, text *out)
{
    text_printf(out, "%s", is_plain(a) ? "" : "(");
    print_size(a, true, out);
    text_printf(out, "%s", is_plain(a) ? "" : ")");
}

void shape_dump(const shape *extents, text *out)
{
    text_printf(out, "[");
    for (int axis = 0; axis < extents->rank; axis++) {
        text_printf(out, "%s", axis ? "," : "");
        size_dump(extents->sizes[axis], out);
    }
    text_printf(out, "]");
}
