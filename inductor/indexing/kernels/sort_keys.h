/* The pairs that both devices sort: an unsigned key in the order of the values, and a place.
 *
 * Parameters of every sort:
 *     element, REAL             the type of the values, and whether it is a float
 *     WIDE                      keys and places take 64 bits each, not 32
 *     ROWS, LENGTH              how many rows there are, and how long
 *     VALUE_ROW(i), VALUE_STEP  a row's offset in a->values, and the stride along it
 *     ORDER_ROW(i), ORDER_STEP  the same in the order that is written */

#if WIDE
typedef u64 word;
typedef i64 signed_word;
#else
typedef u32 word;
typedef i32 signed_word;
#endif
#define SIGN_BIT ((word)1 << (8 * sizeof(word) - 1))

typedef struct __attribute__((aligned(2 * sizeof(word)))) {
    word place, key;
} pair;

/* NaN comes last, and the two zeros are equal. */
INLINE word key_of(element_value x)
{
#if REAL
    union {
#if WIDE
        f64 value;
#else
        f32 value;
#endif
        word bits;
    } same = {x};
    if (x != x)
        return ~(word)0;
    return x < 0 ? ~same.bits : same.bits | SIGN_BIT;
#else
    return (word)(signed_word)x ^ SIGN_BIT;
#endif
}

#define pair_at(row, place)                                                                        \
    {                                                                                              \
        (word)(place), key_of(element_load(a->values[VALUE_ROW(row) + (place)*VALUE_STEP]))        \
    }
