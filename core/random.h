/* Random numbers: a draw is a pure function of a key, a stream and an element's logical index.
 *
 * The key is a value in device memory that changes with every run; the stream tells the ops of one
 * run apart. Plain integer C, so that the interpreter includes this file and every kernel, CUDA or
 * C, embeds it. */
#ifndef REEL_CORE_RANDOM_H
#define REEL_CORE_RANDOM_H

#ifndef INLINE
#define INLINE static inline
#endif

/* SplitMix64's finaliser. Done once a thread, so its 64-bit products cost nothing. */
INLINE unsigned long long random_scramble(unsigned long long x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

INLINE unsigned long long random_seed(unsigned long long key, unsigned long long stream)
{
    return random_scramble(random_scramble(key) + (stream + 1) * 0x9e3779b97f4a7c15ULL);
}

/* Three multiply-and-shift rounds with half the seed entering before the first and half after it,
 * so that two seeds give unrelated sequences instead of shifted ones. 32-bit steps vectorise. */
INLINE unsigned random_bits(unsigned long long seed, unsigned long long index)
{
    unsigned x = ((unsigned)index ^ (unsigned)seed) * 0x9e3779b1U;
    x = (x ^ (x >> 15)) + (unsigned)(seed >> 32) + (unsigned)(index >> 32) * 0x85ebca6bU;
    x *= 0x21f0aaadU;
    x = (x ^ (x >> 15)) * 0x735a2d97U;
    return x ^ (x >> 15);
}

/* In [0, 1), with 24 bits. */
INLINE float random_uniform(unsigned long long seed, unsigned long long index)
{
    return (float)(int)(random_bits(seed, index) >> 8) * 0x1p-24F;
}

/* Attention's dropout, where a full draw for each score would cost more than the softmax. Each
 * query and each key draws one odd word, and a score's draw is their product: uniform, and
 * independent of the others in its row and in its column. `head` counts (batch, query head) in that
 * order. */
INLINE unsigned random_attention_word(unsigned long long seed, unsigned long long head,
                                      unsigned index, int is_key)
{
    return random_bits(seed, head << 32 | (2 * index + (unsigned)is_key)) | 1;
}

INLINE unsigned random_attention_threshold(double dropout)
{
    return dropout < 1 ? (unsigned)(dropout * 4294967296.0) : 0xffffffffU;
}

INLINE int random_attention_keeps(unsigned query_word, unsigned key_word, unsigned threshold)
{
    return query_word * key_word > threshold;
}

#endif
