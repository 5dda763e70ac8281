/* The formats of blocks, and the declaration of variables that are stored narrow. */
#include "core/encoding.h"

#include "core/dtype.h"
#include "core/float_bits.h"

#include <math.h>
#include <reel/tape.h>
#include <stdio.h>
#include <string.h>

#define SCALES_SUFFIX "_scales"

enum { WEIGHT_BLOCK = 64, NF4_IN_WORD = 32 / NF4_BITS };

static const block_format formats[ENCODING_COUNT] = {
    [ENCODING_INT8] = {".int8", "REEL_IN_8_BITS", WEIGHT_BLOCK, REEL_I8, 1},
    [ENCODING_NF4] = {".nf4", "REEL_IN_4_BITS", WEIGHT_BLOCK, REEL_I32, NF4_IN_WORD},
    [ENCODING_QUARTIC] = {".quartic8", "REEL_IN_8_BITS", 256, REEL_I8, 1},
};

const float nf4_levels[] = {-1.0F,        -0.6961928F,  -0.52507305F, -0.39491749F,
                            -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
                            0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                            0.44070983F,  0.562617F,    0.72295684F,  1.0F};

const block_format *block_format_of(encoding which)
{
    return formats[which].name ? &formats[which] : NULL;
}

/* NaN if any is. */
static float largest_magnitude(const float *values, int count)
{
    uint32_t most = 0;
#pragma omp simd reduction(max : most)
    for (int i = 0; i < count; i++) {
        const uint32_t bits = bits_of(values[i]) & INT32_MAX;
        most = bits > most ? bits : most;
    }
    return from_bits(most);
}

/* The least bf16 that is no smaller, so that no code overflows. */
static float scale_above(float least)
{
    const uint32_t bits = bits_of(least);
    return from_bits(bits ? (bits + 0xffff) & 0xffff0000 : 0x10000);
}

static float encode_int8(const float *values, int count, float most, int8_t *codes)
{
    float scale = scale_above(most / LARGEST_CODE);
    for (int i = 0; i < count; i++)
        codes[i] = (int8_t)rintf(values[i] / scale);
    return scale;
}

static float encode_nf4(const float *values, float most, uint32_t *words)
{
    const float scale = scale_above(most);
    float twice[WEIGHT_BLOCK];
    uint32_t codes[WEIGHT_BLOCK] = {0};
#pragma omp simd
    for (int i = 0; i < WEIGHT_BLOCK; i++)
        twice[i] = 2 * (values[i] / scale);
    for (int level = 1; level < COUNT_OF(nf4_levels); level++) {
        const float border = nf4_levels[level - 1] + nf4_levels[level];
#pragma omp simd
        for (int i = 0; i < WEIGHT_BLOCK; i++)
            codes[i] += twice[i] > border;
    }
    for (int word = 0; word < WEIGHT_BLOCK / NF4_IN_WORD; word++) {
        uint32_t packed = 0;
        for (int i = 0; i < NF4_IN_WORD; i++)
            packed |= codes[word * NF4_IN_WORD + i] << (NF4_BITS * i);
        words[word] = packed;
    }
    return scale;
}

static float encode_quartic(const float *values, int count, float most, int8_t *codes)
{
    int exponent;
    float fraction = frexpf(fmaxf(most, LEAST_QUARTIC_SCALE), &exponent);
    float scale = ldexpf(1, exponent - (fraction == 0.5F));
    for (int i = 0; i < count; i++) {
        float code = rintf(LARGEST_CODE * sqrtf(sqrtf(fabsf(values[i]) / scale)));
        codes[i] = (int8_t)(values[i] == 0 ? 0 : copysignf(fmaxf(code, 1), values[i]));
    }
    return scale;
}

float encode_block(encoding which, const float *values, void *codes)
{
    const block_format *format = &formats[which];
    float most = largest_magnitude(values, format->block);
    memset(codes, 0, (size_t)(format->block / format->packed) * dtype_bytes(format->dtype));
    if (most == 0 || !isfinite(most))
        return most == 0 ? 0 : NAN;
    if (which == ENCODING_NF4)
        return encode_nf4(values, most, codes);
    return (which == ENCODING_INT8 ? encode_int8 : encode_quartic)(values, format->block, most,
                                                                   codes);
}

/* The same operations as in aot/narrow.c, so that both give the same bits. */
static float level_of(encoding which, const void *codes, int i)
{
    if (which == ENCODING_NF4) {
        const int packed = formats[which].packed;
        uint32_t word = ((const uint32_t *)codes)[i / packed];
        return nf4_levels[(word >> (NF4_BITS * (i % packed))) % COUNT_OF(nf4_levels)];
    }
    float code = ((const int8_t *)codes)[i];
    float t = code * (float)(1.0 / LARGEST_CODE);
    return which == ENCODING_INT8 ? code : (t * t) * (t * fabsf(t));
}

void decode_block(encoding which, const void *codes, float scale, float *values)
{
    for (int i = 0; i < formats[which].block; i++)
        values[i] = level_of(which, codes, i) * scale;
}

reel_storage storage_asked_for(const variable_table *table, const char *name)
{
    reel_storage asked = REEL_AS_DECLARED;
    FOR_EACH (rule, table->storage_rules)
        asked = glob_matches(&rule->names, name) ? rule->storage : asked;
    return asked;
}

static int64_t element_count(const variable *which)
{
    int64_t count = 1;
    for (int axis = 0; axis < which->shape.rank; axis++)
        count *= which->shape.sizes[axis];
    return count;
}

/* Vectors, such as gains and biases, take little room and suffer most from rounding. */
encoding encoding_for(const variable *wanted, reel_storage asked)
{
    reel_dtype dtype = declared_dtype(wanted);
    if (asked == REEL_AS_DECLARED || wanted->shape.rank < 2 || element_count(wanted) == 0 ||
        (dtype != REEL_F32 && !dtype_is_half(dtype)))
        return ENCODING_NONE;
    if (asked == REEL_IN_BF16)
        return dtype == REEL_F16 ? ENCODING_NONE : ENCODING_BF16;
    encoding blocks = asked == REEL_IN_4_BITS              ? ENCODING_NF4
                      : wanted->kind == VARIABLE_PARAMETER ? ENCODING_INT8
                                                           : ENCODING_QUARTIC;
    return element_count(wanted) % formats[blocks].block == 0 ? blocks : ENCODING_NONE;
}

encoding encoding_of_part(const char *name, size_t *whole_length)
{
    const char *last = strrchr(name, '.');
    for (encoding each = 0; last && each < ENCODING_COUNT; each++) {
        const char *own = formats[each].name;
        if (own && strncmp(last, own, strlen(own)) == 0 &&
            (!last[strlen(own)] || strcmp(last + strlen(own), SCALES_SUFFIX) == 0)) {
            *whole_length = (size_t)(last - name);
            return each;
        }
    }
    return ENCODING_NONE;
}

bool encoding_mismatch(error_slot *error, const char *name, encoding loaded)
{
    return error_set(error, REEL_INVALID,
                     "\"%s\" was saved with %s, and can be loaded only so; give %s that storage",
                     name, formats[loaded].asked,
                     loaded == ENCODING_QUARTIC ? "reel_minimize's moments" : "reel_store_params");
}

typedef struct {
    char text[REEL_MAX_NAME + 32];
} part_name;

static part_name name_of_part(const variable *whole, encoding which, const char *suffix)
{
    part_name made;
    (void)snprintf(made.text, sizeof made.text, "%s%s%s", whole->name, formats[which].name, suffix);
    return made;
}

static bool declare_parts(variable_table *table, variable *whole, encoding which)
{
    const block_format *format = &formats[which];
    part_name names[] = {name_of_part(whole, which, ""), name_of_part(whole, which, SCALES_SUFFIX)};
    variable wanted = {
        .name = names[0].text,
        .kind = whole->kind,
        .dtype = format->dtype,
        .shape = {2, {element_count(whole) / format->block, format->block / format->packed}},
        .bookkeeping = whole->bookkeeping};
    variable *codes = variable_declare(table, &wanted);
    wanted.name = names[1].text;
    wanted.dtype = REEL_BF16;
    wanted.shape.sizes[1] = 1;
    variable *scales = codes ? variable_declare(table, &wanted) : NULL;
    if (!scales)
        return false;
    whole->codes = codes;
    whole->scales = scales;
    codes->whole = scales->whole = whole;
    return true;
}

/* What a file or a saved step has brought must not be passed over for fresh values. */
static bool check_not_loaded_otherwise(const variable_table *table, const variable *wanted,
                                       encoding chosen)
{
    for (encoding each = 0; wanted->shape.rank >= 2 && each < ENCODING_COUNT; each++) {
        const variable *part = formats[each].name && each != chosen
                                   ? variable_find(table, name_of_part(wanted, each, "").text)
                                   : NULL;
        if (part && part->dtype == formats[each].dtype)
            return encoding_mismatch(table->memory.error, wanted->name, each);
    }
    return true;
}

static bool can_take(const variable *found, encoding chosen)
{
    return found->encoding == chosen ||
           (found->encoding == ENCODING_NONE &&
            (found->takes_any_float || (chosen == ENCODING_BF16 && found->dtype == REEL_BF16)));
}

variable *variable_declare_stored(variable_table *table, const variable *wanted, reel_storage asked)
{
    encoding chosen = encoding_for(wanted, asked);
    const variable *found = variable_find(table, wanted->name);
    if (!found && !check_not_loaded_otherwise(table, wanted, chosen))
        return NULL;
    bool retyped = found && found->encoding == ENCODING_BF16 && found->declared_as != wanted->dtype;
    if (found && (retyped || !can_take(found, chosen))) {
        error_set(table->memory.error, REEL_INVALID,
                  "variable \"%s\" is already declared or stored otherwise than it is asked for",
                  wanted->name);
        return NULL;
    }
    variable stored = *wanted;
    stored.dtype = chosen == ENCODING_BF16 ? REEL_BF16 : wanted->dtype;
    variable *declared = variable_declare(table, &stored);
    if (!declared || declared->encoding == chosen)
        return declared;
    if (block_format_of(chosen) && !declare_parts(table, declared, chosen))
        return NULL;
    declared->encoding = chosen;
    declared->declared_as = wanted->dtype;
    return declared;
}
