/* An integer is a varint of twice its magnitude, less one if it is negative. A real is the eight
 * bytes of its double, and a string is its length and then its bytes. */
#include "core/codec.h"

#include "core/size_terms.h"
#include "core/varint.h"

#include <string.h>

/* No table of sizes makes a deeper one. */
enum { MOST_DEPTH = 2048 };

void codec_require(const codec *self, bool condition, const char *what)
{
    if (condition)
        return;
    if (self->reads)
        error_escape(self->memory->error, REEL_FILE_ERROR, "%s is damaged: it has %s", self->path,
                     what);
    error_escape(self->memory->error, REEL_UNSUPPORTED, "%s cannot hold %s", self->path, what);
}

int64_t code_integer(codec *self, int64_t value, int64_t least, int64_t most)
{
    uint64_t folded = value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1;
    if (self->reads)
        codec_require(self, varint_read(&self->next, self->end, &folded), "an unfinished number");
    else
        varint_write(&self->out, folded);
    value = (int64_t)(folded & 1 ? ~(folded >> 1) : folded >> 1);
    codec_require(self, value >= least && value <= most, "a number that is out of range");
    return value;
}

const void *code_bytes(codec *self, const void *data, size_t bytes)
{
    if (!self->reads) {
        text_append(&self->out, data, bytes);
        return data;
    }
    codec_require(self, bytes <= (size_t)(self->end - self->next), "a part that runs past its end");
    self->next += bytes;
    return self->next - bytes;
}

double code_real(codec *self, double value)
{
    memmove(&value, code_bytes(self, &value, sizeof value), sizeof value);
    return value;
}

int code_count(codec *self, int count)
{
    int64_t left = self->reads ? self->end - self->next : INT32_MAX;
    return (int)code_integer(self, count, 0, left < INT32_MAX ? left : INT32_MAX);
}

const char *code_string(codec *self, const char *string)
{
    size_t length = (size_t)code_count(self, string ? (int)strlen(string) : 0);
    const void *bytes = code_bytes(self, string, length);
    return self->reads ? memcpy(arena_array(self->memory, length + 1, 1), bytes, length) : string;
}

int code_choice(codec *self, int value, const int *choices, int count)
{
    int place = 0;
    while (!self->reads && place < count && choices[place] != value)
        place++;
    return choices[code_integer(self, place, 0, count - 1)];
}

static size code_polynomial(codec *self, size value, int depth);

static size code_factor(codec *self, const factor *given, int depth)
{
    factor part = given ? *given : (factor){0};
    CODE_CHOICE(self, part.kind, FACTOR_DIM, FACTOR_DIV, FACTOR_MIN, FACTOR_MAX);
    if (part.kind == FACTOR_DIM) {
        CODE_INTEGER(self, part.dim, 0, size_dim_count(self->sizes) - 1);
        return size_of_dim(self->sizes, part.dim);
    }
    size a = code_polynomial(self, part.a, depth + 1);
    size b = code_polynomial(self, part.b, depth + 1);
    if (part.kind == FACTOR_DIV)
        return size_floor_div(a, b);
    return part.kind == FACTOR_MIN ? size_min(a, b) : size_max(a, b);
}

static size code_term(codec *self, const term *given, int depth)
{
    term item = given ? *given : (term){0};
    int degree = 0;
    while (item.factors[degree])
        degree++;
    size product = size_of(code_integer(self, item.coefficient, INT64_MIN, INT64_MAX));
    CODE_INTEGER(self, degree, 1, MOST_FACTORS);
    for (int i = 0; i < degree; i++)
        product = size_mul(product, code_factor(self, item.factors[i], depth));
    return product;
}

/* It is rebuilt by arithmetic, so a file depends on no normal form. */
static size code_polynomial(codec *self, size value, int depth)
{
    codec_require(self, depth <= MOST_DEPTH, "a size that is nested too deeply");
    size sum = size_of(code_integer(self, value.constant, INT64_MIN, INT64_MAX));
    int count = code_count(self, value.terms ? value.terms->count : 0);
    for (int i = 0; i < count; i++)
        sum = size_add(sum, code_term(self, value.terms ? &value.terms->items[i] : NULL, depth));
    return sum;
}

size code_size(codec *self, size value)
{
    size rebuilt = code_polynomial(self, self->reads ? size_of(0) : value, 0);
    return self->reads ? rebuilt : value;
}
