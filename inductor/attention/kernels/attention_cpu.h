/* What the CPU's attention kernels share.
 *
 * A tile of scores is held as [key][query], with the queries along the vectors. So a softmax needs
 * no sums across lanes, and each product multiplies vectors of one operand by single elements of
 * the other. Operands are copied into padded tiles first, whatever their strides and dtype.
 *
 * Parameters:
 *     element, real, REAL_BYTES           the types of the operands and of the scores
 *     BATCHES, HEADS, KEY_HEADS, QUERIES, KEYS, KEY_SIZE, VALUE_SIZE
 *                                         the extents
 *     a->q, a->k, a->v                    each, like every tensor of heads, with NAME_STRIDE_0
 *                                         to 3, and NAME_WANTED, which is 0 for a result that
 *                                         nothing reads
 *     SCALE, CAUSAL                       as the op has them
 *     DROPS, DROPOUT, a->random_key, a->stream
 *                                         whether there is dropout, its rate, and what it draws
 *                                         from
 *     HAS_SCORE, HAS_VISIBLE              there are the functions modify_score and is_visible
 *     QUERY_TILE, KEY_TILE                the extents of a tile
 *     KEY_PITCH, VALUE_PITCH              the head sizes, padded
 *     VECTOR_BYTES, LOOKAHEAD_BYTES       for vectors.h and lookahead.h */
#include "lookahead.h"
#include "vectors.h"

/* Of a product, that fit the registers at two vectors each. */
enum { ROWS = VECTOR_BYTES == 64 ? 8 : 4, STEPS_A_LINE = 4 };

#define MINUS_INFINITY ((real)-F32_INFINITY)
#define KEPT_SCALE ((real)(DROPOUT < 1 ? 1 / (1 - DROPOUT) : 0))
#define AT(name, batch, head, row)                                                                 \
    (a->name + (batch)*name##_STRIDE_0 + (head)*name##_STRIDE_1 + (row)*name##_STRIDE_2)
#define EACH_QUERY(q) _Pragma("omp simd") for (int q = 0; q < QUERY_TILE; q++)

/* Element [row][i] of a left operand lies at row * row_step + i * depth_step. The rows of the right
 * operand and of the result are `width` long. */
typedef struct {
    i64 row_step, depth_step, width;
} pitches;

INLINE void add_step(lanes (*sums)[2], const real *a, const real *b, pitches by, const int vectors)
{
    const lanes across[2] = {((const lanes *)b)[0], ((const lanes *)b)[vectors - 1]};
    EACH_BELOW (row, ROWS) {
        const real factor = a[row * by.row_step];
        EACH_BELOW (n, vectors)
            sums[row][n] = add_product(sums[row][n], factor, across[n]);
        KEEP_ORDER;
    }
}

INLINE void multiply_microtile(real *c, const real *a, const real *b, u32 depth, pitches by,
                               int adds, lookahead *ahead, const int vectors)
{
    lanes sums[ROWS][2];
    EACH_BELOW (row, ROWS)
        EACH_BELOW (n, vectors)
            sums[row][n] = adds ? ((lanes *)(c + row * by.width))[n] : (lanes){0};
    const char *const *line =
        lookahead_take(ahead, minimum_integer(depth / STEPS_A_LINE, LONGEST_RUN));
#pragma GCC unroll 1
    for (u32 run = 0; run < depth / STEPS_A_LINE; run++) {
        lookahead_fetch(line[run % LONGEST_RUN]);
        EACH_BELOW (step, STEPS_A_LINE) {
            add_step(sums, a, b, by, vectors);
            a += by.depth_step, b += by.width;
        }
    }
#pragma GCC unroll 1
    for (u32 step = 0; step < depth % STEPS_A_LINE; step++, a += by.depth_step, b += by.width)
        add_step(sums, a, b, by, vectors);
    EACH_BELOW (row, ROWS)
        EACH_BELOW (n, vectors)
            ((lanes *)(c + row * by.width))[n] = sums[row][n];
}

INLINE void multiply(real *c, const real *a, const real *b, int rows, int depth, pitches by,
                     int adds, lookahead *ahead)
{
    for (int row = 0; row < rows; row += ROWS, c += ROWS * by.width, a += ROWS * by.row_step) {
        int column = 0;
#pragma GCC unroll 1
        for (; column + 2 * LANES <= by.width; column += 2 * LANES)
            multiply_microtile(c + column, a, b + column, depth, by, adds, ahead, 2);
        if (column < by.width)
            multiply_microtile(c + column, a, b + column, depth, by, adds, ahead, 1);
    }
}

/* Defines c = a b, plus c if it `adds`, for `rows` rounded up to ROWS and for these pitches. */
#define DEFINE_PRODUCT(name, adds, ...)                                                            \
    MULTIPLIES void name(real *c, const real *a, const real *b, int rows, int depth,               \
                         lookahead *ahead)                                                         \
    {                                                                                              \
        multiply(c, a, b, rows, depth, (pitches){__VA_ARGS__}, adds, ahead);                       \
    }

DEFINE_PRODUCT(keys_by_queries, 0, KEY_PITCH, 1, QUERY_TILE)

INLINE void load_rows(real *to, i64 pitch, const element_stored *from, i64 row_step, i64 step,
                      i64 rows, i64 size)
{
    for (i64 row = 0; row < rows; row++)
#pragma omp simd
        for (i64 i = 0; i < size; i++)
            to[row * pitch + i] = element_load(from[row * row_step + i * step]);
}

INLINE void store_rows(const real *from, i64 pitch, element_stored *to, i64 row_step, i64 step,
                       i64 rows, i64 size)
{
    for (i64 row = 0; row < rows; row++)
#pragma omp simd
        for (i64 i = 0; i < size; i++)
            to[row * row_step + i * step] = element_store(from[row * pitch + i]);
}

/* Both sizes are multiples of LANES. */
static void transpose(real *to, const real *from, int rows, int columns)
{
    for (int row = 0; row < rows; row += LANES) {
        for (int column = 0; column < columns; column += LANES) {
            lanes square[LANES];
            EACH_BELOW (i, LANES)
                square[i] = *(const lanes *)(from + (row + i) * columns + column);
            store_transposed(to + column * rows + row, rows, square);
        }
    }
}

/* Between an array of rows and some rows of an operand. */
#define MOVE(how, array, name, head, first, rows, size)                                            \
    how(*(array), sizeof *(array) / sizeof(real), AT(name, t->batch, head, first),                 \
        name##_STRIDE_2, name##_STRIDE_3, rows, size)
#define LOAD(...) MOVE(load_rows, __VA_ARGS__)
#define STORE(...) MOVE(store_rows, __VA_ARGS__)
#define WANT(ahead, name, batch, head, first, rows, size)                                          \
    lookahead_add(ahead, AT(name, batch, head, first), name##_STRIDE_2,                            \
                  name##_STRIDE_3 == 1 ? rows : 0, size)
#define CLEAR(array) __builtin_memset(array, 0, sizeof(array))

typedef struct {
    i64 batch, head, key_head, first_query, first_key;
    int queries, keys; /* that the tile has */
    int loaded_keys;   /* from first_key on, which the next tile of queries may use again */
    int whole;         /* all of them are visible, and `visible` is not filled in */
    real scores[KEY_TILE][QUERY_TILE] __attribute__((aligned(64)));
    i32 visible[KEY_TILE][QUERY_TILE];
    lookahead *ahead;
    u64 seed;
    u32 query_words[QUERY_TILE];
} tile;

/* Products read past the last key and feature, and nothing reads what they make of that. It is
 * cleared all the same, since stray subnormals are slow. */
typedef struct {
    real keys[KEY_TILE][KEY_PITCH], values[KEY_TILE][VALUE_PITCH];
} key_tiles;

INLINE void begin_key_head(tile *t, i64 batch, lookahead *ahead)
{
    t->batch = batch;
    t->first_key = t->loaded_keys = 0;
    t->ahead = ahead;
}

INLINE void begin_queries(const arguments *a, tile *t, i64 head, i64 first_query)
{
    t->head = head;
    t->key_head = head / (HEADS / KEY_HEADS);
    t->first_query = first_query;
    t->queries = (int)minimum_integer(QUERIES - first_query, QUERY_TILE);
#if DROPS
    t->seed = random_seed((u64)*a->random_key, (u64)a->stream);
    EACH_QUERY (q)
        t->query_words[q] =
            random_attention_word(t->seed, t->batch * HEADS + head, first_query + q, 0);
#endif
}

INLINE i64 keys_in_reach(const arguments *a, const tile *t)
{
    return CAUSAL ? minimum_integer(KEYS, t->first_query + t->queries) : KEYS;
}

INLINE u32 key_word(const arguments *a, const tile *t, int k)
{
    return DROPS ? random_attention_word(t->seed, t->batch * HEADS + t->head, t->first_key + k, 1)
                 : 0;
}

/* Of a score less its row's largest, as the GPU computes it. */
INLINE real weight_of(real x)
{
    return REAL_BYTES == 4 ? fast_exp2((f32)x * 1.44269504F) : real_exp(x);
}

INLINE real dropped(const tile *t, int q, u32 word, real x)
{
    if (!DROPS)
        return x;
    int keeps =
        random_attention_keeps(t->query_words[q], word, random_attention_threshold(DROPOUT));
    return keeps ? x * KEPT_SCALE : 0;
}

/* Returns whether any query sees any key. Callbacks never meet a position outside the tensors. */
static int find_visible(const arguments *a, tile *t)
{
    const i64 batch = t->batch, head = t->head, first_query = t->first_query;
    const int queries = t->queries;
    t->whole = !HAS_VISIBLE && queries == QUERY_TILE &&
               (!CAUSAL || t->first_key + t->keys - 1 <= first_query);
    int any = t->whole;
    for (int k = 0; k < t->keys && !t->whole; k++) {
        const i64 key = t->first_key + k;
        const int from = CAUSAL ? (int)maximum_integer(key - first_query, 0) : 0;
        i32 *visible = t->visible[k];
        EACH_QUERY (q)
            visible[q] = (q >= from) & (q < queries);
#if HAS_VISIBLE
        for (int q = from; q < queries; q++)
            visible[q] = is_visible(a, 0, 0, batch, head, first_query + q, key, 0) != 0;
#endif
        for (int q = 0; q < QUERY_TILE; q++)
            any |= visible[q];
    }
    return any;
}

/* Moves on to the keys from `first_key`, and leaves their raw scores in the tile. False if the
 * tile can be skipped. */
static int begin_keys(const arguments *a, tile *t, i64 first_key, key_tiles *packed,
                      const real *queries_across)
{
    if (first_key != t->first_key)
        t->loaded_keys = 0;
    t->first_key = first_key;
    t->keys = (int)minimum_integer(keys_in_reach(a, t) - first_key, KEY_TILE);
    if (!find_visible(a, t))
        return 0;
    const int known = t->loaded_keys;
    LOAD(packed->keys + known, k, t->key_head, first_key + known, t->keys - known, KEY_SIZE);
    LOAD(packed->values + known, v, t->key_head, first_key + known, t->keys - known, VALUE_SIZE);
    t->loaded_keys = (int)maximum_integer(known, t->keys);
    keys_by_queries(t->scores[0], packed->keys[0], queries_across, t->keys, KEY_SIZE, t->ahead);
    return 1;
}

/* The scores of key k as the softmax takes them. `scores` may be the tile's own. */
INLINE void finish_scores(const arguments *a, const tile *t, int k, real *scores)
{
    const int whole = t->whole;
    EACH_QUERY (q) {
        real scaled = t->scores[k][q] * SCALE;
        scores[q] = whole | t->visible[k][q] ? scaled : MINUS_INFINITY;
    }
#if HAS_SCORE
    const i64 batch = t->batch, head = t->head, first_query = t->first_query;
    const i64 key = t->first_key + k;
    for (int q = 0; q < QUERY_TILE; q++)
        if (whole | t->visible[k][q])
            scores[q] = modify_score(a, scores[q], 0, batch, head, first_query + q, key, 0);
#endif
}
