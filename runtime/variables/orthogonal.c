/* The Q of a normal matrix's QR factorisation is a product of reflections, whose own vectors are
 * independent and normal (Stewart, 1980). So they are drawn, and nothing is factorised. */
#include "runtime/variables/orthogonal.h"

#include "device/parallel.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The vectors that one job makes side by side. No sum runs across them, so the bits do not depend
 * on how wide the processor's vectors are. */
enum { LANES = 8 };

/* Reflection i mirrors the elements from i on, along its draws with the first replaced by `head`.
 */
typedef struct {
    double head, scale; /* the scale is 2 over that vector's squared length */
} reflection;

typedef struct {
    const orthogonal_vectors *wanted;
    const float *draws;
    const reflection *reflections;
    atomic_bool out_of_memory;
} work;

static reflection reflection_along(const float *draws, int64_t length)
{
    double rest = 0;
    for (int64_t i = 1; i < length; i++)
        rest += (double)draws[i] * draws[i];
    const double first = draws[0], head = first + copysign(sqrt(rest + (first * first)), first);
    return (reflection){head, head == 0 ? 0 : 2 / (rest + (head * head))};
}

static void reflect(reflection by, const float *draws, int64_t length, double (*rows)[LANES])
{
    double overlap[LANES];
    for (int lane = 0; lane < LANES; lane++)
        overlap[lane] = by.head * rows[0][lane];
    for (int64_t i = 1; i < length; i++)
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
            overlap[lane] += draws[i] * rows[i][lane];
    for (int lane = 0; lane < LANES; lane++) {
        overlap[lane] *= by.scale;
        rows[0][lane] -= by.head * overlap[lane];
    }
    for (int64_t i = 1; i < length; i++)
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
            rows[i][lane] -= draws[i] * overlap[lane];
}

/* Vector j is the unit vector j after the reflections j down to 0. Its sign is the one that gives
 * R a positive diagonal, without which Q would not be uniformly distributed. */
static void make_vectors(void *data, int job)
{
    work *all = data;
    const orthogonal_vectors *wanted = all->wanted;
    const int64_t length = wanted->length, first = (int64_t)job * LANES;
    const int64_t end = first + LANES < wanted->count ? first + LANES : wanted->count;
    double(*rows)[LANES] = calloc((size_t)length, sizeof *rows);
    if (!rows) {
        all->out_of_memory = true;
        return;
    }
    for (int64_t j = first; j < end; j++)
        rows[j][j - first] = all->reflections[j].head < 0 ? wanted->gain : -wanted->gain;
    for (int64_t i = end - 1; i >= 0; i--)
        reflect(all->reflections[i], all->draws + (i * length), length - i, rows + i);
    for (int64_t i = 0; i < length; i++)
        for (int64_t j = first; j < end; j++)
            scalar_store(
                wanted->elements, wanted->dtype,
                (j * wanted->vector_stride) + (i * wanted->element_stride),
                scalar_cast((scalar){.real = rows[i][j - first]}, REEL_F64, wanted->dtype));
    free((void *)rows);
}

bool make_orthogonal(const orthogonal_vectors *wanted, const float *draws)
{
    reflection *reflections = malloc((size_t)wanted->count * sizeof *reflections);
    if (!reflections)
        return false;
    for (int64_t i = 0; i < wanted->count; i++)
        reflections[i] = reflection_along(draws + (i * wanted->length), wanted->length - i);
    work all = {.wanted = wanted, .draws = draws, .reflections = reflections};
    parallel_for((int)((wanted->count + LANES - 1) / LANES), processor_count(), make_vectors, &all);
    free(reflections);
    return !all.out_of_memory;
}
