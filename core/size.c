/* Arithmetic on symbolic sizes, and what their bounds can prove. */
#include "core/integers.h"
#include "core/map.h"
#include "core/size_terms.h"

#include <stdlib.h>
#include <string.h>

/* The weight bounds the recursion and the text of everything that walks a size. */
enum { MOST_TERMS = 64, MOST_WEIGHT = 2048, PROOF_DEPTH = 4 };

struct size_table {
    arena memory;
    int references, factor_count;
    LIST(size_dim) dims;
    map factors, polynomials, shapes;
};

/* A polynomial while it is being built. */
typedef struct {
    size_table *table;
    int64_t constant;
    int count;
    term items[MOST_TERMS];
} term_sum;

size_table *size_table_new(error_slot *error)
{
    size_table *table = calloc(1, sizeof *table);
    if (!table) {
        error_out_of_memory(error);
        return NULL;
    }
    table->memory.error = error;
    table->references = 1;
    table->factors.memory = table->polynomials.memory = table->shapes.memory = &table->memory;
    return table;
}

size_table *size_table_retain(size_table *table)
{
    table->references++;
    return table;
}

void size_table_release(size_table *table)
{
    if (table && --table->references == 0) {
        arena_release(&table->memory);
        free(table);
    }
}

int size_dim_count(const size_table *table)
{
    return table ? table->dims.count : 0;
}

size_dim size_dim_at(const size_table *table, int dim)
{
    return table->dims.items[dim];
}

const shape no_axes = {0};

const shape *size_table_share(size_table *table, const shape *extents)
{
    if (extents->rank == 0)
        return &no_axes;
    size_t bytes = (size_t)extents->rank * sizeof(size);
    shape *found = map_find(&table->shapes, extents->sizes, bytes);
    if (found)
        return found;
    found = NEW(&table->memory, shape);
    if (!found || !map_set(&table->shapes, extents->sizes, bytes, found))
        return &no_axes;
    found->rank = extents->rank;
    memcpy(found->sizes, extents->sizes, bytes);
    return found;
}

static int64_t saturating_add(int64_t a, int64_t b)
{
    int64_t sum;
    if (__builtin_add_overflow(a, b, &sum))
        return a < 0 ? INT64_MIN : INT64_MAX;
    return sum;
}

static int64_t saturating_mul(int64_t a, int64_t b)
{
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product))
        return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    return product;
}

static int64_t saturating_floor_div(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return saturating_mul(a, b);
    return (a / b) - (a % b < 0 && b > 0) - (a % b > 0 && b < 0);
}

/* The range of a function that is monotonic in each operand. */
static interval over_corners(int64_t (*function)(int64_t, int64_t), interval a, interval b)
{
    int64_t corners[] = {function(a.least, b.least), function(a.least, b.most),
                         function(a.most, b.least), function(a.most, b.most)};
    return (interval){smaller(smaller(corners[0], corners[1]), smaller(corners[2], corners[3])),
                      larger(larger(corners[0], corners[1]), larger(corners[2], corners[3]))};
}

static interval range_of(size a)
{
    interval constant = {a.constant, a.constant};
    return a.terms ? over_corners(saturating_add, a.terms->range, constant) : constant;
}

int64_t size_least(size a)
{
    return range_of(a).least;
}

int64_t size_most(size a)
{
    return range_of(a).most;
}

static size_table *table_of(size a, size b)
{
    const struct size_terms *terms = a.terms ? a.terms : b.terms;
    return terms ? terms->table : NULL;
}

static void refuse(size_table *table)
{
    error_set(table->memory.error, REEL_INVALID,
              "a run-time size is too complex: the limits are %d terms of %d factors, and %d "
              "factors in all",
              MOST_TERMS, MOST_FACTORS, MOST_WEIGHT);
    error_unwind(table->memory.error);
}

static int degree(const term *product)
{
    int count = 0;
    while (product->factors[count])
        count++;
    return count;
}

static int compare_factors(const term *a, const term *b)
{
    if (degree(a) != degree(b))
        return degree(b) - degree(a);
    for (int i = 0; a->factors[i]; i++)
        if (a->factors[i] != b->factors[i])
            return a->factors[i]->id - b->factors[i]->id;
    return 0;
}

static void add_term(term_sum *sum, const term *added)
{
    if (!added->factors[0]) {
        sum->constant = saturating_add(sum->constant, added->coefficient);
        return;
    }
    term *at = sum->items;
    term *end = at + sum->count;
    while (at < end && compare_factors(at, added) < 0)
        at++;
    if (at < end && compare_factors(at, added) == 0) {
        at->coefficient = saturating_add(at->coefficient, added->coefficient);
        if (at->coefficient == 0) {
            memmove(at, at + 1, (size_t)(end - at - 1) * sizeof *at);
            sum->count--;
        }
    } else if (sum->count == MOST_TERMS) {
        refuse(sum->table);
    } else if (added->coefficient) {
        memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
        *at = *added;
        sum->count++;
    }
}

/* The constant counts as a last term without factors. */
static int term_count(size a)
{
    return (a.terms ? a.terms->count : 0) + 1;
}

static term term_at(size a, int i)
{
    return i < term_count(a) - 1 ? a.terms->items[i] : (term){.coefficient = a.constant};
}

/* sum += by * a */
static void add_product(term_sum *sum, const term *by, size a)
{
    for (int i = 0; i < term_count(a); i++) {
        term other = term_at(a, i);
        if (degree(by) + degree(&other) > MOST_FACTORS) {
            refuse(sum->table);
            return;
        }
        term product = {.coefficient = saturating_mul(by->coefficient, other.coefficient)};
        const factor *const *left = by->factors;
        const factor *const *right = other.factors;
        for (int k = 0; *left || *right; k++)
            product.factors[k] =
                !*right || (*left && (*left)->id < (*right)->id) ? *left++ : *right++;
        add_term(sum, &product);
    }
}

static void add_multiple(term_sum *sum, int64_t times, size a)
{
    add_product(sum, &(term){.coefficient = times}, a);
}

/* Leaves the terms alone: clearing them would cost more than the arithmetic. */
static void start(term_sum *sum, size_table *table)
{
    sum->table = table;
    sum->constant = sum->count = 0;
}

static void measure(struct size_terms *terms)
{
    for (int i = 0; i < terms->count; i++) {
        const term *item = &terms->items[i];
        interval range = {item->coefficient, item->coefficient};
        for (const factor *const *part = item->factors; *part; part++) {
            range = over_corners(saturating_mul, range, (*part)->range);
            terms->weight += (*part)->weight;
        }
        terms->range = over_corners(saturating_add, terms->range, range);
    }
}

static size finish(const term_sum *sum)
{
    if (!sum->count)
        return size_of(sum->constant);
    size_table *table = sum->table;
    size_t bytes = (size_t)sum->count * sizeof(term);
    struct size_terms *terms = map_find(&table->polynomials, sum->items, bytes);
    if (terms)
        return (size){sum->constant, terms};
    terms = arena_array(&table->memory, 1, sizeof *terms + bytes);
    if (!terms)
        return size_of(0);
    terms->table = table;
    terms->count = sum->count;
    memcpy(terms->items, sum->items, bytes);
    measure(terms);
    if (terms->weight > MOST_WEIGHT)
        refuse(table);
    else if (map_set(&table->polynomials, sum->items, bytes, terms))
        return (size){sum->constant, terms};
    return size_of(0);
}

static int weight_of(size a)
{
    return a.terms ? a.terms->weight : 0;
}

static size size_of_factor(size_table *table, factor wanted)
{
    int64_t key[] = {wanted.kind,       wanted.dim,
                     wanted.a.constant, (intptr_t)wanted.a.terms,
                     wanted.b.constant, (intptr_t)wanted.b.terms};
    factor *found = map_find(&table->factors, key, sizeof key);
    if (!found) {
        wanted.id = table->factor_count++;
        wanted.weight = 1 + weight_of(wanted.a) + weight_of(wanted.b);
        found = arena_copy(&table->memory, &wanted, sizeof wanted);
        if (!found || !map_set(&table->factors, key, sizeof key, found))
            return size_of(0);
    }
    term_sum sum;
    start(&sum, table);
    add_term(&sum, &(term){1, {found}});
    return finish(&sum);
}

size size_of_dim(size_table *table, int dim)
{
    return size_of_factor(
        table, (factor){.kind = FACTOR_DIM, .dim = dim, .range = {0, table->dims.items[dim].most}});
}

size size_new_dim(size_table *table, const char *name, int64_t most)
{
    size_dim dim = {arena_string(&table->memory, name), most, false};
    if (!dim.name || !LIST_PUSH(&table->memory, table->dims, dim))
        return size_of(0);
    return size_of_dim(table, table->dims.count - 1);
}

int size_own_dim(size_table *table, const char *name, int64_t most, bool on_device)
{
    int dim = 0;
    while (dim < table->dims.count && strcmp(table->dims.items[dim].name, name) != 0)
        dim++;
    if (dim == table->dims.count)
        size_new_dim(table, name, most);
    if (dim < table->dims.count)
        table->dims.items[dim].on_device = on_device;
    return dim;
}

/* a + times * b */
static size combine(size a, int64_t times, size b)
{
    if (!b.terms)
        return (size){saturating_add(a.constant, saturating_mul(times, b.constant)), a.terms};
    term_sum sum;
    start(&sum, table_of(a, b));
    add_multiple(&sum, 1, a);
    add_multiple(&sum, times, b);
    return finish(&sum);
}

size size_add(size a, size b)
{
    return combine(a, 1, b);
}

size size_sub(size a, size b)
{
    return combine(a, -1, b);
}

size size_mul(size a, size b)
{
    if (!a.terms || !b.terms)
        return a.terms ? combine(size_of(0), b.constant, a) : combine(size_of(0), a.constant, b);
    term_sum sum;
    start(&sum, table_of(a, b));
    for (int i = 0; i < term_count(a); i++) {
        term by = term_at(a, i);
        add_product(&sum, &by, b);
    }
    return finish(&sum);
}

static bool divide_term(const term *a, const term *b, term *quotient)
{
    *quotient = (term){.coefficient = saturating_floor_div(a->coefficient, b->coefficient)};
    const factor *const *wanted = b->factors;
    int count = 0;
    for (const factor *const *part = a->factors; *part; part++) {
        if (*part == *wanted)
            wanted++;
        else
            quotient->factors[count++] = *part;
    }
    return !*wanted && (b->coefficient == -1 || a->coefficient % b->coefficient == 0);
}

/* Long division: each round cancels the leading term of what is left. */
bool size_divides(size b, size a, size *quotient)
{
    term_sum found;
    term_sum rest;
    start(&found, table_of(a, b));
    term leading = term_at(b, 0);
    for (int round = 0; !size_is(a, 0); round++) {
        term first = term_at(a, 0);
        term part;
        if (round == MOST_TERMS || size_is(b, 0) || !divide_term(&first, &leading, &part))
            return false;
        add_term(&found, &part);
        start(&rest, found.table);
        add_multiple(&rest, 1, a);
        part.coefficient = saturating_mul(part.coefficient, -1);
        add_product(&rest, &part, b);
        a = finish(&rest);
    }
    if (quotient)
        *quotient = finish(&found);
    return true;
}

static size floor_div_factor(size a, size b)
{
    interval top = range_of(a);
    interval bottom = range_of(b);
    int64_t magnitude = larger(top.most, saturating_mul(top.least, -1));
    interval range = {top.least >= 0 && bottom.least >= 0 ? 0 : -magnitude, magnitude};
    if (bottom.least > 0 || bottom.most < 0)
        range = over_corners(saturating_floor_div, top, bottom);
    if (range.least == range.most)
        return size_of(range.least);
    return size_of_factor(table_of(a, b),
                          (factor){.kind = FACTOR_DIV, .a = a, .b = b, .range = range});
}

size size_floor_div(size a, size b)
{
    if (!a.terms && !b.terms)
        return size_of(saturating_floor_div(a.constant, b.constant));
    if (size_is(b, 0))
        return b;
    size quotient;
    if (size_least(b) > 0 && size_divides(b, a, &quotient))
        return quotient;
    if (b.terms || b.constant < 0)
        return floor_div_factor(a, b);
    /* Whole multiples of the divisor leave the division. */
    term_sum whole;
    start(&whole, table_of(a, b));
    whole.constant = saturating_floor_div(a.constant, b.constant);
    for (int i = 0; i < term_count(a) - 1; i++) {
        term part;
        if (divide_term(&a.terms->items[i], &(term){.coefficient = b.constant}, &part))
            add_term(&whole, &part);
    }
    quotient = finish(&whole);
    return size_add(quotient, floor_div_factor(combine(a, -b.constant, quotient), b));
}

size size_ceil_div(size a, size b)
{
    return size_floor_div(size_add(a, size_sub(b, size_of(1))), b);
}

static bool never_negative(size a, int depth);

/* Tries to show a >= 0 by replacing a term that is one division, minimum or maximum. */
static bool never_negative_without(size a, const term *item, int depth)
{
    const factor *part = item->factors[0];
    int64_t times = item->coefficient;
    if (item->factors[1] || part->kind == FACTOR_DIM)
        return false;
    size rest = size_sub(a, size_mul(size_of(times), size_of_factor(a.terms->table, *part)));
    if (part->kind == FACTOR_DIV) {
        if (part->b.terms || part->b.constant <= 0)
            return false;
        /* top - divisor < divisor * floor(top / divisor) <= top, and a > -1 is enough. */
        size slack = size_of(part->b.constant - 1);
        size bound = times < 0 ? part->a : size_sub(part->a, slack);
        size scaled = size_add(size_mul(rest, part->b), slack);
        return size_most(scaled) < INT64_MAX &&
               never_negative(combine(scaled, times, bound), depth);
    }
    bool either_will_do = (part->kind == FACTOR_MAX) == (times > 0);
    if (never_negative(combine(rest, times, part->a), depth) == either_will_do)
        return either_will_do;
    return never_negative(combine(rest, times, part->b), depth);
}

static bool never_negative(size a, int depth)
{
    if (size_least(a) >= 0)
        return true;
    if (size_most(a) < 0 || depth == 0)
        return false;
    for (int i = 0; i < term_count(a) - 1 && i < PROOF_DEPTH; i++)
        if (never_negative_without(a, &a.terms->items[i], depth - 1))
            return true;
    return false;
}

bool size_at_most(size a, size b)
{
    return size_most(a) <= size_least(b) || never_negative(size_sub(b, a), PROOF_DEPTH);
}

/* Any fixed order of the operands lets min(a, b) and min(b, a) be one factor. */
static bool comes_first(size a, size b)
{
    for (int i = 0; i < term_count(a) && i < term_count(b); i++) {
        term left = term_at(a, i);
        term right = term_at(b, i);
        if (compare_factors(&left, &right))
            return compare_factors(&left, &right) < 0;
        if (left.coefficient != right.coefficient)
            return left.coefficient < right.coefficient;
    }
    return true;
}

static size extreme(factor_kind kind, size a, size b)
{
    if (size_at_most(a, b))
        return kind == FACTOR_MIN ? a : b;
    if (size_at_most(b, a))
        return kind == FACTOR_MIN ? b : a;
    bool in_order = comes_first(a, b);
    interval range = over_corners(kind == FACTOR_MIN ? smaller : larger, range_of(a), range_of(b));
    return size_of_factor(
        table_of(a, b),
        (factor){.kind = kind, .a = in_order ? a : b, .b = in_order ? b : a, .range = range});
}

size size_min(size a, size b)
{
    return extreme(FACTOR_MIN, a, b);
}

size size_max(size a, size b)
{
    return extreme(FACTOR_MAX, a, b);
}

/* A minimum that changes no value, but states the bounds. */
size size_within(size a, int64_t most)
{
    const factor bounded = {.kind = FACTOR_MIN, .a = a, .b = size_of(most), .range = {0, most}};
    return a.terms ? size_of_factor(a.terms->table, bounded) : a;
}

bool size_is_on_device(size a)
{
    for (int i = 0; a.terms && i < a.terms->count; i++) {
        for (const factor *const *part = a.terms->items[i].factors; *part; part++) {
            if ((*part)->kind == FACTOR_DIM
                    ? a.terms->table->dims.items[(*part)->dim].on_device
                    : size_is_on_device((*part)->a) || size_is_on_device((*part)->b))
                return true;
        }
    }
    return false;
}

static int64_t evaluate_factor(const factor *part, const int64_t *dims)
{
    if (part->kind == FACTOR_DIM)
        return dims[part->dim];
    int64_t a = size_evaluate(part->a, dims);
    int64_t b = size_evaluate(part->b, dims);
    if (part->kind == FACTOR_DIV)
        return saturating_floor_div(a, b);
    return part->kind == FACTOR_MIN ? smaller(a, b) : larger(a, b);
}

int64_t size_evaluate(size a, const int64_t *dims)
{
    int64_t sum = a.constant;
    for (int i = 0; a.terms && i < a.terms->count; i++) {
        int64_t product = a.terms->items[i].coefficient;
        for (const factor *const *part = a.terms->items[i].factors; *part; part++)
            product = saturating_mul(product, evaluate_factor(*part, dims));
        sum = saturating_add(sum, product);
    }
    return sum;
}
