/* Packing examples into rows, and the order in which epochs visit those. */
#include "tests/apps/fixture.h"

#include "apps/lm/data/packing.h"

enum { EXAMPLES = 500, LENGTH = 130, ROWS = 3 };

/* Example n holds the ids 1000 n + 1, 1000 n + 2, ..., and every third has no label. */
static const example *random_examples(pool *memory, int64_t *places)
{
    example *all = POOL_NEW(memory, example, EXAMPLES);
    for (int n = 0; n < EXAMPLES; n++) {
        int64_t count = 2 + (int64_t)(scramble(1, (uint64_t)n) % (n % 4 ? LENGTH / 4 : LENGTH));
        int32_t *ids = POOL_NEW(memory, int32_t, 2 * count);
        for (int i = 0; i < count; i++) {
            ids[i] = 1000 * n + i + 1;
            ids[count + i] = i % 3 == 2 ? NO_TARGET : ids[i];
        }
        all[n] = (example){ids, ids + count, count};
        *places += count - 1;
    }
    return all;
}

static packed_batch new_batch(pool *memory)
{
    int32_t(*parts)[ROWS * LENGTH] = arena_array(&memory->arena, 4, sizeof *parts);
    return (packed_batch){parts[0], parts[1], parts[2], parts[3]};
}

static void an_epoch_holds_every_token_once(void **state)
{
    int64_t places = 0;
    const packing *packed = packing_new(*state, random_examples(*state, &places), EXAMPLES, LENGTH);
    assert_in_range(packed->row_count, places / LENGTH, places / LENGTH + 2);
    packed_batch batch = new_batch(*state);
    int *visits = POOL_NEW((pool *)*state, int, 1000 * EXAMPLES);
    for (uint64_t index = 0; index < (uint64_t)packed->row_count; index++) { /* ROWS epochs */
        int64_t targets = packing_batch(packed, (batch_key){7, 0, index}, ROWS, &batch);
        assert_int_equal(packing_batch(packed, (batch_key){7, 0, index}, ROWS, NULL), targets);
        for (int at = 0; at < ROWS * LENGTH; at++) {
            int32_t id = batch.inputs[at];
            int32_t position = batch.positions[at];
            assert_int_equal(batch.examples[at],
                             at % LENGTH ? batch.examples[at - 1] + !position : 0);
            assert_int_equal(batch.targets[at], !id || position % 3 == 1 ? NO_TARGET : id + 1);
            assert_true(!id || id % 1000 == position + 1);
            targets -= batch.targets[at] != NO_TARGET;
            visits[id]++;
        }
        assert_int_equal(targets, 0);
    }
    for (int id = 1; id < 1000 * EXAMPLES; id++) {
        assert_true(visits[id] == 0 || visits[id] == ROWS);
        places -= visits[id] != 0;
    }
    assert_int_equal(places, 0);
}

static void each_epoch_and_seed_has_its_own_order(void **state)
{
    const packing *packed =
        packing_new(*state, random_examples(*state, &(int64_t){0}), EXAMPLES, LENGTH);
    packed_batch batch = new_batch(*state);
    uint64_t rows = (uint64_t)packed->row_count;
    int repeats = 0;
    for (uint64_t index = 0; index < rows; index++) {
        const batch_key keys[] = {{7, 0, index}, {7, 0, index + rows}, {8, 0, index}};
        int32_t firsts[COUNT_OF(keys)];
        for (int i = 0; i < COUNT_OF(keys); i++) {
            packing_batch(packed, keys[i], 1, &batch);
            firsts[i] = batch.inputs[0];
        }
        repeats += (firsts[0] == firsts[1]) + (firsts[0] == firsts[2]);
    }
    assert_in_range(repeats, 0, 8);
}

static void a_shuffle_is_even(void **state)
{
    (void)state;
    for (int64_t count = 1; count <= 20; count++) {
        int firsts[20] = {0};
        for (uint64_t seed = 0; seed < 400 * (uint64_t)count; seed++)
            firsts[shuffled(seed, count, 0)]++;
        for (int i = 0; i < count; i++)
            assert_in_range(firsts[i], 320, 480);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(an_epoch_holds_every_token_once),
        IN_FOLDER(each_epoch_and_seed_has_its_own_order),
        IN_FOLDER(a_shuffle_is_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
