/* Variables that are stored in fewer bits than they are declared with.
 *
 * A tape sees only the declared dtype, and aot_store_narrow puts the stored form in its place. One
 * in bf16 simply has that dtype. One in blocks has no memory of its own: two more variables hold a
 * code for each element, and a bf16 scale for each block of neighbouring elements. */
#pragma once

#include "core/variable.h"

typedef struct {
    const char *name;  /* after the whole's, that of the codes */
    const char *asked; /* the reel_storage that gives it, for messages */
    int block;         /* elements */
    reel_dtype dtype;  /* of the codes */
    int packed;        /* codes in one such element, the first in the lowest bits */
} block_format;
const block_format *block_format_of(encoding which); /* NULL if it has no blocks */

/* An element is its block's scale times:
 *     INT8     its code;
 *     NF4      nf4_levels[code], the quantiles of a normal distribution that QLoRA uses;
 *     QUARTIC  t |t|^3, where t is its code / 127. */
enum { LARGEST_CODE = 127, NF4_BITS = 4 };
extern const float nf4_levels[1 << NF4_BITS];

/* QUARTIC is for state that every update rounds anew. It spans 2^28, as a mean of squares needs,
 * and has its finest steps near the top. The scale is a power of two, so that it seldom moves the
 * values that stay. Only zero becomes zero, since rules divide by their state. */
#define LEAST_QUARTIC_SCALE 0x1p-90F

/* One block, rounded to nearest. The first returns the scale. */
float encode_block(encoding which, const float *values, void *codes);
void decode_block(encoding which, const void *codes, float scale, float *values);

/* What reel_store_params has asked for a parameter of this name. */
reel_storage storage_asked_for(const variable_table *table, const char *name);
encoding encoding_for(const variable *wanted, reel_storage asked); /* NONE if it does not suit */

/* As variable_declare. It also fails if the variable is, or was loaded, in another encoding. */
variable *variable_declare_stored(variable_table *table, const variable *wanted,
                                  reel_storage asked);

/* If the name is that of codes or scales, their encoding and the length of their whole's name. */
encoding encoding_of_part(const char *name, size_t *whole_length);
bool encoding_mismatch(error_slot *error, const char *name, encoding loaded); /* always false */

static inline reel_dtype declared_dtype(const variable *which)
{
    return which->encoding == ENCODING_BF16 ? which->declared_as : which->dtype;
}

/* The variable that users know. */
static inline const variable *whole_of(const variable *which)
{
    return which->whole ? which->whole : which;
}
