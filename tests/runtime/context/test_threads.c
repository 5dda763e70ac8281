/* Contexts on separate threads share nothing. CI runs this under ThreadSanitizer as well. */
#include "tests/runtime/models.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 2 };

typedef struct {
    char path[4096];
    reel_status status;
    float loss;
} outcome;

static void *train(void *data)
{
    outcome *out = data;
    reel_context *ctx = reel_open(&(reel_options){.device = test_device()});
    reel_step *step =
        reel_compile(record_perceptron(ctx, 1), &(reel_compile_options){.deterministic = true});
    for (int batch = 0; batch < 200; batch++)
        run_batch(step, batch);
    reel_fetch(step, "loss", &out->loss, sizeof out->loss);
    reel_save(ctx, out->path, NULL);
    out->status = reel_load(ctx, out->path, NULL);
    reel_close(ctx);
    return NULL;
}

/* The cache starts empty, so both threads also compile and store the same kernels at once. */
static void two_contexts_train_side_by_side(void **state)
{
    (void)state;
    char *folder = test_folder_new();
    setenv("REEL_CACHE_DIR", folder, true);
    pthread_t threads[THREADS];
    outcome outcomes[THREADS];
    for (int i = 0; i < THREADS; i++) {
        snprintf(outcomes[i].path, sizeof outcomes[i].path, "%s/model.safetensors", folder);
        assert_int_equal(pthread_create(&threads[i], NULL, train, &outcomes[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(outcomes[i].status, REEL_OK);
        assert_true(outcomes[i].loss < 0.2 && outcomes[i].loss == outcomes[0].loss);
    }
    test_folder_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_contexts_train_side_by_side)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
