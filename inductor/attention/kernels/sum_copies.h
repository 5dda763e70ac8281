/* Adds up the private copies of a tensor on the CPU, in their order. */

void KERNEL(const void *given, i64 block, void *scratch)
{
    const arguments *a = given;
    const i64 first = block * EACH, end = minimum_integer(COUNT, first + EACH);
    for (i64 copy = 0; copy < COPIES; copy++)
        for (i64 i = first; i < end; i++)
            a->sums[i] = (copy ? a->sums[i] : 0) + a->copies[copy * COUNT + i];
}
