/* The seed of cuDNN's dropout, from this run's key and the op's stream, and then zeros.
 *
 * Parameters: a->seed, with a word for each thread; a->key; a->stream. */

INLINE void run(const arguments *a)
{
    a->seed[threadIdx.x] = threadIdx.x == 0 ? random_seed(*a->key, a->stream) : 0;
}
