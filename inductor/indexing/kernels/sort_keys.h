/* The pairs that both devices sort: an unsigned key in the order of the values, and a place. */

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
