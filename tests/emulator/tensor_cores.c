/* The matrix instructions, with the fragment layouts and descriptors of the PTX manual. */
#include "tests/emulator/machine.h"

#include <math.h>
#include <string.h>

typedef union {
    float value;
    uint32_t bits;
} word;

float emulator_widen(uint16_t bits, emulator_element element)
{
    if (element == EMULATOR_BF16)
        return (word){.bits = (uint32_t)bits << 16}.value;
    uint32_t magnitude = (bits & 0x7fffU) << 13;
    float value = (bits & 0x7c00) == 0x7c00 ? (word){.bits = magnitude | 0x7f800000}.value
                                            : (word){.bits = magnitude}.value * 0x1p112F;
    return bits >> 15 ? -value : value;
}

uint16_t emulator_narrow(float value, emulator_element element)
{
    uint32_t bits = (word){.value = value}.bits, magnitude = bits & 0x7fffffff;
    if (isnan(value))
        return 0x7fff;
    if (element == EMULATOR_BF16)
        return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    uint32_t sign = bits >> 16 & 0x8000;
    if (fabsf(value) >= 65520)
        return (uint16_t)(sign | 0x7c00);
    if (fabsf(value) < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)rintf(fabsf(value) * 0x1p24F));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

static void require_whole_warp(void *const *lanes)
{
    for (int lane = 0; lane < WARP; lane++)
        if (!lanes[lane])
            emulator_fail("lane %d is missing from a matrix instruction", lane);
}

typedef struct {
    unsigned *registers;
    int count;
    unsigned address;
    bool transpose, store;
} matrix_move;

static void move_matrices(void *const *lanes)
{
    require_whole_warp(lanes);
    const matrix_move *first = lanes[0];
    for (int line = 0; line < 8 * first->count; line++) {
        char *row = emulator_shared_pointer(((matrix_move *)lanes[line])->address, 16, 16);
        for (size_t column = 0; column < 8; column++) {
            size_t major = first->transpose ? column : line % 8U;
            size_t minor = first->transpose ? line % 8U : column;
            const matrix_move *holder = lanes[4 * major + minor / 2];
            char *held = (char *)&holder->registers[line / 8] + minor % 2 * 2;
            memcpy(first->store ? row + 2 * column : held, first->store ? held : row + 2 * column,
                   2);
        }
    }
}

void emulator_move_matrices(unsigned *registers, int count, unsigned address, bool transpose,
                            bool store)
{
    matrix_move mine = {NULL, count, address, transpose, store};
    mine.registers = registers;
    emulator_warp_meet(~0U, &mine, move_matrices);
}

static unsigned bytes_of(emulator_element element)
{
    return element == EMULATOR_E4M3 || element == EMULATOR_E5M2 ? 1 : 2;
}

/* Either format is an f16 once its fields are in place, but for e4m3's bias and its NaN. */
static float widen_byte(uint8_t bits, emulator_element element)
{
    if (element == EMULATOR_E5M2)
        return emulator_widen((uint16_t)(bits << 8), EMULATOR_F16);
    const uint16_t half = (uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    return (bits & 0x7f) == 0x7f ? NAN : 256 * emulator_widen(half, EMULATOR_F16);
}

/* Puts what `lane` holds of chunk `chunk` of a row: four bytes, two 16-bit values or one TF32. */
static void unpack(float *row, int lane, int chunk, unsigned held, emulator_element element)
{
    int at = 4 * chunk + lane % 4;
    if (element == EMULATOR_F32) {
        row[at] = (word){.bits = held & ~0x1fffU}.value;
        return;
    }
    for (int byte = 0; byte < 4 && bytes_of(element) == 1; byte++)
        row[4 * at + byte] = widen_byte((uint8_t)(held >> 8 * byte), element);
    for (int half = 0; half < 2 && bytes_of(element) == 2; half++)
        row[2 * at + half] = emulator_widen((uint16_t)(held >> 16 * half), element);
}

typedef struct {
    float *d;
    const unsigned *a, *b;
    int depth;
    emulator_element element;
} warp_product;

static void multiply_in_warp(void *const *lanes)
{
    require_whole_warp(lanes);
    const warp_product *first = lanes[0];
    int chunks = first->element == EMULATOR_F32 ? 2 : first->depth / 8;
    float a[16][16] = {{0}}, b[8][16] = {{0}};
    for (int lane = 0; lane < WARP; lane++) {
        const warp_product *each = lanes[lane];
        for (int i = 0; i < 2 * chunks; i++)
            unpack(a[lane / 4 + i % 2 * 8], lane, i / 2, each->a[i], first->element);
        for (int i = 0; i < chunks; i++)
            unpack(b[lane / 4], lane, i, each->b[i], first->element);
    }
    for (int lane = 0; lane < WARP; lane++) {
        for (int i = 0; i < 4; i++) {
            float sum = 0;
            for (int k = 0; k < first->depth; k++)
                sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
            ((warp_product *)lanes[lane])->d[i] += sum;
        }
    }
}

void emulator_mma(float *d, const unsigned *a, const unsigned *b, int depth,
                  emulator_element element)
{
    warp_product mine = {NULL, a, b, depth, element};
    mine.d = d;
    emulator_warp_meet(~0U, &mine, multiply_in_warp);
}

void emulator_wgmma(const emulator_product *product)
{
    backlog_push(&thread_current()->queues[EMULATOR_PRODUCTS])->product = *product;
}

/* Element (line, k) of the operand that `descriptor` describes; a line is a row of A or a column
 * of B. */
static float operand_at(uint64_t descriptor, bool transposed, emulator_element element,
                        unsigned line, unsigned k)
{
    unsigned address = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4,
             stride = (descriptor >> 32 & 0x3fff) << 4, mode = (unsigned)(descriptor >> 62);
    unsigned span = 256 >> mode;
    if (!mode)
        emulator_fail("a wgmma descriptor without a swizzle is not emulated");
    const unsigned bytes = bytes_of(element);
    if (transposed && bytes == 1)
        emulator_fail("wgmma cannot transpose 8-bit operands");
    if (transposed)
        address += 2 * line / span * leading + 2 * line % span + k / 8 * stride + k % 8 * span;
    else
        address += line / 8 * stride + line % 8 * span + bytes * k;
    const void *found = emulator_shared_pointer(shared_swizzle(address, (int)span), bytes, bytes);
    return bytes == 1 ? widen_byte(*(const uint8_t *)found, element)
                      : emulator_widen(*(const uint16_t *)found, element);
}

static void multiply_in_warpgroup(const emulator_product *const *threads)
{
    const emulator_product *first = threads[0];
    const unsigned depth = 32 / bytes_of(first->element);
    float a[64][32], b[32][256] = {{0}}, d[64][256];
    for (unsigned k = 0; k < depth; k++) {
        for (unsigned row = 0; row < 64 && !first->a_in_registers; row++)
            a[row][k] = operand_at(first->a, first->transpose_a, first->element, row, k);
        for (unsigned column = 0; column < (unsigned)first->width; column++)
            b[k][column] = operand_at(first->b, first->transpose_b, first->b_element, column, k);
    }
    for (int t = 0; t < WARPGROUP && first->a_in_registers; t++)
        for (int i = 0; i < 4; i++)
            unpack(a[t / WARP * 16 + t % WARP / 4 + i % 2 * 8], t, i / 2,
                   threads[t]->a_registers[i], first->element);
    memset(d, 0, sizeof d);
    for (int row = 0; row < 64; row++)
        for (unsigned k = 0; k < depth; k++)
            for (int column = 0; column < first->width; column += 8)
                for (int i = 0; i < 8; i++)
                    d[row][column + i] += a[row][k] * b[k][column + i];
    for (int t = 0; t < WARPGROUP; t++) {
        float *held = threads[t]->d;
        for (int i = 0; i < first->width / 2; i++) {
            int row = t / WARP * 16 + t % WARP / 4 + i / 2 % 2 * 8;
            held[i] = d[row][i / 4 * 8 + t % 4 * 2 + i % 2] + (first->accumulate ? held[i] : 0);
        }
    }
}

void products_finish(void *const *brought)
{
    const due_products *first = brought[0];
    for (int i = 0; i < first->count; i++) {
        const emulator_product *threads[WARPGROUP], *model = &first->started->items[i].product;
        for (int t = 0; t < WARPGROUP; t++) {
            const due_products *each = brought[t];
            threads[t] = each->count == first->count ? &each->started->items[i].product : NULL;
            if (!threads[t] || threads[t]->a != model->a || threads[t]->b != model->b ||
                threads[t]->accumulate != model->accumulate)
                emulator_fail("threads 0 and %d of a warpgroup started different wgmmas", t);
        }
        multiply_in_warpgroup(threads);
    }
}
