/* The Hugging Face cache and downloads, against a mock hub. */
#include "tests/apps/fixture.h"

#include "apps/lm/hub/hub.h"
#include "apps/lm/weights/hugging_face.h"
#include "core/map.h"
#include "tests/apps/mock_hub.h"

#include <inttypes.h>
#include <stdlib.h>

#define BODY "0123456789abcdefghij"
#define REPOSITORY "hub/models--openai-community--gpt2"

static mock_hub *start(pool *memory)
{
    mock_hub *hub = mock_hub_start(memory);
    write_text("remote/one/config.json", BODY);
    write_text("remote/one/weights", "old weights");
    write_text("remote/two/config.json", "new config");
    write_text("remote/two/weights", "new weights");
    return hub;
}

/* As a new run would. NULL on failure. */
static const char *fetched(pool *memory, const char *name, const char *file)
{
    hub_model *model = hub_open(memory, name);
    const char *path = model ? hub_fetch(model, file) : NULL;
    return path ? read_text(memory, path) : NULL;
}

static void assert_fetches(pool *memory, const char *file, const char *expected)
{
    const char *contents = fetched(memory, "gpt2", file);
    assert_done(contents);
    assert_string_equal(contents, expected);
}

static const char *blob_of_body(pool *memory, const char *suffix)
{
    return pool_format(memory, REPOSITORY "/blobs/config.json-%" PRIx64 "%s",
                       hash_bytes(0, BODY, strlen(BODY)), suffix);
}

static void a_download_is_cached_in_the_shared_layout(void **state)
{
    mock_hub *hub = start(*state);
    for (int i = 0; i < 2; i++)
        assert_fetches(*state, "config.json", BODY);
    assert_int_equal(hub->downloads, 1);
    assert_string_equal(read_text(*state, REPOSITORY "/refs/main"), "one");
    assert_string_equal(read_text(*state, blob_of_body(*state, "")), BODY);
    assert_string_equal(read_text(*state, REPOSITORY "/snapshots/one/config.json"), BODY);
    assert_refused(fetched(*state, "gpt2", "absent"), "404");
    assert_true(path_exists(REPOSITORY "/.no_exist/one/absent"));
    assert_done(fetched(*state, "distilgpt2", "config.json"));
    assert_true(path_exists("hub/models--distilbert--distilgpt2/refs/main"));
}

static void all_files_come_from_one_commit(void **state)
{
    mock_hub *hub = start(*state);
    hub_model *model = hub_open(*state, "gpt2");
    assert_done(hub_fetch(model, "config.json"));
    hub->main = "two";
    assert_string_equal(read_text(*state, hub_fetch(model, "weights")), "old weights");

    assert_fetches(*state, "config.json", "new config");
    assert_string_equal(read_text(*state, REPOSITORY "/refs/main"), "one");
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_fetches(*state, "config.json", BODY);
    unsetenv("HF_HUB_OFFLINE");
    assert_fetches(*state, "weights", "new weights");
    assert_string_equal(read_text(*state, REPOSITORY "/refs/main"), "two");
}

static void a_broken_download_goes_on_and_is_never_cached_short(void **state)
{
    mock_hub *hub = start(*state);
    hub->breaks_after = 4;
    hub->hides_length = hub->ignores_ranges = true;
    assert_refused(fetched(*state, "gpt2", "config.json"), "it has 20 bytes, but 4 arrived");
    assert_false(path_exists(blob_of_body(*state, "")));
    hub->hides_length = hub->ignores_ranges = false;
    hub->downloads = 0;
    assert_fetches(*state, "config.json", BODY);
    assert_int_equal(hub->downloads, 4);
}

static void whatever_an_earlier_run_left_is_made_whole(void **state)
{
    static const char *const leftovers[][2] = {
        {".partial", BODY}, {".partial", BODY "more"}, {".partial", "0123"}, {"", "0123"}};
    start(*state);
    for (int i = 0; i < COUNT_OF(leftovers); i++) {
        succeeds(*state, "rm -rf hub && mkdir -p " REPOSITORY "/blobs");
        write_text(blob_of_body(*state, leftovers[i][0]), leftovers[i][1]);
        assert_fetches(*state, "config.json", BODY);
    }
    remove(blob_of_body(*state, ""));
    assert_fetches(*state, "config.json", BODY);
}

static void a_mirror_needs_neither_ranges_nor_commits(void **state)
{
    mock_hub *hub = start(*state);
    hub->is_plain = hub->ignores_ranges = true;
    assert_done(folder_make(*state, REPOSITORY "/blobs"));
    write_text(REPOSITORY "/blobs/config.json.partial", "01234");
    assert_fetches(*state, "config.json", BODY);
    assert_string_equal(read_text(*state, REPOSITORY "/snapshots/main/config.json"), BODY);
}

static void a_busy_hub_is_waited_for_unless_the_cache_will_do(void **state)
{
    mock_hub *hub = start(*state);
    hub->busy_answers = 6;
    assert_refused(fetched(*state, "gpt2", "config.json"), "HTTP status 429");
    hub->busy_answers = 5;
    assert_fetches(*state, "config.json", BODY);
    hub->busy_answers = 100;
    assert_fetches(*state, "config.json", BODY);
    assert_int_equal(hub->busy_answers, 99);
}

static void a_token_goes_to_the_hub_alone(void **state)
{
    mock_hub *hub = start(*state);
    hub->token = "made-up";
    assert_refused(fetched(*state, "gpt2", "config.json"),
                   "401, GatedRepo; the model does not exist, or needs a token in HF_TOKEN");
    assert_done(folder_make(*state, "home"));
    write_text("home/token", "made-up\r\n");
    assert_fetches(*state, "config.json", BODY);
    setenv("HF_TOKEN", "another", 1);
    assert_refused(fetched(*state, "a/b", "weights"), "your token gives no access");
    assert_int_equal(hub->tokens_at_store, 0);
}

static void offline_reads_only_the_cached_main(void **state)
{
    mock_hub *hub = start(*state);
    setenv("TRANSFORMERS_OFFLINE", "TRUE", 1);
    setenv("HF_HOME", "home", 1);
    unsetenv("HF_HUB_CACHE");
    succeeds(*state, "mkdir -p gpt2 home/hub/models--gpt2/snapshots/1 home/hub/models--gpt2/refs");
    write_text("home/hub/models--gpt2/snapshots/1/config.json", "as nanoGPT cached it");
    assert_refused(fetched(*state, "gpt2", "config.json"),
                   "not in home/hub, and TRANSFORMERS_OFFLINE");
    write_text("home/hub/models--gpt2/refs/main", "1");
    assert_fetches(*state, "config.json", "as nanoGPT cached it");
    assert_int_equal(hub->requests, 0);
}

/* The model has GPT-2's number of tokens, in shards, and a tokenizer of its own in two files. */
static void a_model_is_fetched_with_its_own_tokenizer(void **state)
{
    mock_hub_start(*state);
    write_small_tokenizer(*state);
    succeeds(*state, "cp bpe/* remote/one");
    write_text("remote/one/config.json", "{\"n_embd\": 2, \"n_head\": 1}");
    write_text("remote/one/model.safetensors.index.json", "{\"weight_map\": {\"a\": \"part\"}}");
    reel_context *ctx = pool_cpu_context(*state);
    reel_param(reel_tape_new(ctx), "a", REEL_F32, REEL_SHAPE(1), reel_init_constant(0));
    reel_save(ctx, "remote/one/part", NULL);
    assert_ok(ctx);
    const saved_model *saved = hugging_face_open(*state, "some/model");
    assert_done(saved && store_find(&saved->tensors, "a"));
    assert_int_equal(saved->facts.config.vocab_size, GPT2_VOCABULARY);
    assert_int_equal(saved_tokenizer(*state, saved)->count, 262);

    succeeds(*state, "rm remote/one/vocab.json");
    saved = hugging_face_open(*state, "other/model");
    assert_done(saved);
    assert_refused(saved_tokenizer(*state, saved), "the tokenizer of other/model");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_download_is_cached_in_the_shared_layout),
        IN_FOLDER(all_files_come_from_one_commit),
        IN_FOLDER(a_broken_download_goes_on_and_is_never_cached_short),
        IN_FOLDER(whatever_an_earlier_run_left_is_made_whole),
        IN_FOLDER(a_mirror_needs_neither_ranges_nor_commits),
        IN_FOLDER(a_busy_hub_is_waited_for_unless_the_cache_will_do),
        IN_FOLDER(a_token_goes_to_the_hub_alone),
        IN_FOLDER(offline_reads_only_the_cached_main),
        IN_FOLDER(a_model_is_fetched_with_its_own_tokenizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
