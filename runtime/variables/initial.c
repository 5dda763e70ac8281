/* A variable's first values, made on the host's cores a chunk at a time.
 *
 * The normal distribution comes from Box and Muller's method, over polynomials of our own: libm's
 * logarithm and sine neither vectorise nor give the same bits everywhere. */
#include "runtime/variables/initial.h"

#include "core/encoding.h"
#include "core/float_bits.h"
#include "core/random.h"
#include "device/parallel.h"
#include "runtime/variables/orthogonal.h"
#include "runtime/variables/storage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Elements: drawn in one loop, made by one thread, and sent to the device in one copy. */
enum { RUN = 1024, SHARE = 256 * RUN, CHUNK = 16 * SHARE };

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

/* For a normal x > 0: x = m 2^e with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)). */
static inline float logarithm(float x)
{
    const int32_t root_of_half = 0x3f3504f3;
    int32_t shifted = (int32_t)bits_of(x) - root_of_half;
    float m = from_bits((uint32_t)((shifted & 0x7fffff) + root_of_half));
    float s = (m - 1) / (m + 1);
    float z = s * s;
    float series = 2 + z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    return s * series + (float)(shifted >> 23) * (float)M_LN2;
}

/* For |x| <= pi / 2. */
static inline float sine(float x)
{
    float z = x * x;
    float tail = 1.0F / 362880 - z * (1.0F / 39916800);
    return x * (1 - z * (1.0F / 6 - z * (1.0F / 120 - z * (1.0F / 5040 - z * tail))));
}

/* The sine of half a turn's angles is distributed as that of a whole turn's. */
FOR_EACH_VECTOR_WIDTH static void draw_normal(uint64_t seed, int64_t first, float *values)
{
    unsigned long long radius_seed = random_seed(seed, (uint64_t)first / RUN * 2);
    unsigned long long angle_seed = random_seed(seed, (uint64_t)first / RUN * 2 + 1);
#pragma omp simd
    for (unsigned i = 0; i < RUN; i++) {
        float radius = sqrtf(-2 * logarithm(1 - random_uniform(radius_seed, i)));
        values[i] = radius * sine((random_uniform(angle_seed, i) - 0.5F) * (float)M_PI);
    }
}

FOR_EACH_VECTOR_WIDTH static void draw_uniform(uint64_t seed, int64_t first, float *values)
{
    unsigned long long run_seed = random_seed(seed, (uint64_t)first / RUN);
#pragma omp simd
    for (unsigned i = 0; i < RUN; i++)
        values[i] = random_uniform(run_seed, i);
}

/* The `count` <= RUN elements from `first` on. */
static void make_run(const variable *which, uint64_t seed, int64_t first, int count, void *elements)
{
    float draws[RUN] = {0};
    double scale = 0;
    if (which->init.kind == INIT_NORMAL) {
        draw_normal(seed, first, draws);
        scale = which->init.b;
    } else if (which->init.kind == INIT_UNIFORM) {
        draw_uniform(seed, first, draws);
        scale = which->init.b - which->init.a;
    }
    double offset = which->init.a;
    if (which->dtype == REEL_F32) {
#pragma omp simd
        for (int i = 0; i < count; i++)
            ((float *)elements)[i] = (float)offset + (float)scale * draws[i];
        return;
    }
    /* A large model is mostly in bf16, and scalar_cast would take most of the time to start it. */
    if (which->dtype == REEL_BF16) {
#pragma omp simd
        for (int i = 0; i < count; i++)
            ((uint16_t *)elements)[i] = to_bf16((float)(offset + scale * draws[i]));
        return;
    }
    for (int i = 0; i < count; i++) {
        scalar value = {.real = offset + scale * draws[i]};
        scalar_store(elements, which->dtype, i, scalar_cast(value, REEL_F64, which->dtype));
    }
}

typedef struct {
    const variable *which;
    uint64_t seed;
    int64_t first, count;
    char *elements;
} chunk;

static void make_share(void *data, int share)
{
    const chunk *part = data;
    int64_t end = (share + 1) * (int64_t)SHARE;
    end = end < part->count ? end : part->count;
    for (int64_t at = share * (int64_t)SHARE; at < end; at += RUN)
        make_run(part->which, part->seed, part->first + at, (int)(end - at < RUN ? end - at : RUN),
                 part->elements + at * dtype_bytes(part->which->dtype));
}

static uint64_t seed_for(uint64_t seed, const char *name)
{
    return random_seed(seed, hash_stably(name, strlen(name)));
}

/* Each element depends on all the draws, so the whole matrix is made at once. */
static bool write_orthogonal(tensor_window to, uint64_t seed, const variable *which)
{
    const size_t bytes = variable_bytes(which);
    const int64_t total = (int64_t)(bytes / dtype_bytes(which->dtype));
    const int64_t rows = which->shape.sizes[0], columns = total / rows;
    const bool by_rows = rows < columns;
    orthogonal_vectors wanted = {.length = by_rows ? columns : rows,
                                 .count = by_rows ? rows : columns,
                                 .gain = which->init.a,
                                 .dtype = which->dtype,
                                 .elements = malloc(bytes),
                                 .vector_stride = by_rows ? columns : 1,
                                 .element_stride = by_rows ? 1 : columns};
    float *draws = malloc((size_t)(total + RUN) * sizeof *draws);
    for (int64_t first = 0; draws && first < total; first += RUN)
        draw_normal(seed, first, draws + first);
    bool written = draws && wanted.elements && make_orthogonal(&wanted, draws)
                       ? window_take(&to, 0, wanted.elements, bytes)
                       : error_out_of_memory(to.on->error);
    free(draws);
    free(wanted.elements);
    return written;
}

static bool write_elements(tensor_window to, uint64_t seed, const variable *which)
{
    device *on = to.on;
    if (which->init.kind == INIT_ORTHOGONAL)
        return write_orthogonal(to, seed_for(seed, which->name), which);
    if (which->init.kind == INIT_DEFAULT ||
        (which->init.kind == INIT_CONSTANT && which->init.a == 0))
        return on->does->fill(on, to.memory, 0, to.part.bytes, on->stream);

    size_t element_bytes = dtype_bytes(which->dtype);
    int64_t end = (int64_t)(comb_end(to.part) / element_bytes);
    chunk part = {.which = which,
                  .seed = seed_for(seed, which->name),
                  .first = (int64_t)(comb_place(to.part, 0) / element_bytes) / RUN * RUN,
                  .elements = malloc((end < CHUNK ? end : CHUNK) * element_bytes)};
    if (!part.elements)
        return error_out_of_memory(on->error);
    bool copied = true;
    for (; copied && part.first < end; part.first += CHUNK) {
        part.count = end - part.first < CHUNK ? end - part.first : CHUNK;
        parallel_for((int)((part.count + SHARE - 1) / SHARE), processor_count(), make_share, &part);
        copied =
            window_take(&to, part.first * element_bytes, part.elements, part.count * element_bytes);
    }
    free(part.elements);
    return copied;
}

/* In place: a file has the declared dtype, which is at least as wide. */
static void narrow_as_stored(const variable *which, void *values, int64_t count)
{
    const reel_dtype declared = declared_dtype(which);
    for (int64_t i = 0; declared != which->dtype && i < count; i++)
        scalar_store(values, which->dtype, i,
                     scalar_cast(scalar_load(values, declared, i), declared, which->dtype));
}

static bool write_from_file(tensor_window to, const variable *which)
{
    const first_values *source = which->first_values;
    size_t bytes = variable_bytes(which);
    if (!to.on->target.cuda && to.part.bytes == bytes && declared_dtype(which) == which->dtype)
        return source->read(source, to.memory, to.on->error);
    size_t count = bytes / dtype_bytes(which->dtype);
    void *values = malloc(count * dtype_bytes(declared_dtype(which)));
    bool written =
        values ? source->read(source, values, to.on->error) : error_out_of_memory(to.on->error);
    if (written)
        narrow_as_stored(which, values, (int64_t)count);
    written = written && window_take(&to, 0, values, bytes);
    free(values);
    return written;
}

bool write_initial_part(tensor_window to, uint64_t seed, const variable *which)
{
    if (to.part.bytes == 0)
        return true;
    if (which->first_values)
        return write_from_file(to, which);
    if (!write_elements(to, seed, which))
        return false;
    if (!which->has_zero_row)
        return true;
    const size_t row_bytes = variable_bytes(which) / (size_t)which->shape.sizes[0];
    const size_t row = (size_t)which->zero_row * row_bytes;
    const size_t begin = comb_held_before(to.part, row);
    const size_t end = comb_held_before(to.part, row + row_bytes);
    return begin == end ||
           to.on->does->fill(to.on, (char *)to.memory + begin, 0, end - begin, to.on->stream);
}

bool write_initial_values(device *on, uint64_t seed, const variable *which, void *memory)
{
    tensor_window whole = {on, which->dtype, memory, {.bytes = variable_bytes(which)}};
    return write_initial_part(whole, seed, which);
}
