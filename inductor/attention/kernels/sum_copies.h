/* Adds up the private copies of a tensor on the CPU, in their order.
 *
 * Parameters:
 *     a->copies, a->sums  COPIES rows of COUNT elements, and their sum
 *     EACH                elements of a block */

static void run(const arguments *a, i64 block, void *scratch)
{
    const i64 first = block * EACH, end = minimum_integer(COUNT, first + EACH);
    for (i64 copy = 0; copy < COPIES; copy++)
        for (i64 i = first; i < end; i++)
            a->sums[i] = (copy ? a->sums[i] : 0) + a->copies[copy * COUNT + i];
}
