/* Folders, files and child processes for the tests of the programs. */
#include "tests/apps/fixture.h"

#include "apps/common/unicode.h"
#include "tests/formats/samples.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

error_slot test_error;

static void remove_folder(void *folder)
{
    test_folder_remove(folder);
}

/* CTest names the build folder; by hand, it is two levels above the test. */
static void find_program(pool *memory)
{
    char *self = realpath("/proc/self/exe", NULL);
    assert_non_null(self);
    *strrchr(self, '/') = '\0';
    const char *build = getenv("REEL_BUILD_DIR");
    setenv("NANOGPT",
           path_join(memory, build ? build : path_join(memory, self, "../.."), "nanogpt"), 0);
    free(self);
}

int enter_folder(void **state)
{
    pool *memory = calloc(1, sizeof *memory);
    char *folder = test_folder_new();
    *memory = pool_new(&test_error, NULL);
    *state = memory;
    pool_defer(memory, remove_folder, folder);
    find_program(memory);
    setenv("HF_HUB_CACHE", path_join(memory, folder, "hub"), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HOME", path_join(memory, folder, "home"), 1);
    static const char *const unset[] = {"HF_TOKEN",
                                        "HUGGING_FACE_HUB_TOKEN",
                                        "HF_TOKEN_PATH",
                                        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                                        "TRANSFORMERS_OFFLINE",
                                        "HUGGINGFACE_HUB_CACHE"};
    for (int i = 0; i < COUNT_OF(unset); i++)
        unsetenv(unset[i]);
    error_clear(&test_error);
    return chdir(folder);
}

int leave_folder(void **state)
{
    int status = chdir("/");
    pool_free(*state);
    free(*state);
    return status;
}

void write_bytes(const char *path, const void *bytes, size_t size)
{
    sample_write((sample){path, bytes, size}, path);
}

void write_text(const char *path, const char *contents)
{
    write_bytes(path, contents, strlen(contents));
}

span read_bytes(pool *memory, const char *path)
{
    span file = {0};
    assert_done(file_map(memory, path, &file));
    return (span){(unsigned char *)pool_string(memory, (const char *)file.bytes, file.size),
                  file.size};
}

const char *read_text(pool *memory, const char *path)
{
    return (const char *)read_bytes(memory, path).bytes;
}

bool same_files(pool *memory, const char *path, const char *other_path)
{
    span first = read_bytes(memory, path);
    span second = read_bytes(memory, other_path);
    return first.size == second.size && memcmp(first.bytes, second.bytes, first.size) == 0;
}

void check_refused(bool outcome, const char *part, const char *file, int line)
{
    check_contains(!outcome && !error_ok(&test_error) ? test_error.message : "(accepted)", part,
                   file, line);
    error_clear(&test_error);
}

void check_done(bool outcome, const char *file, int line)
{
    _assert_true(outcome, !error_ok(&test_error) ? test_error.message : "false, with no error",
                 file, line);
}

void write_small_tokenizer(pool *memory)
{
    static const char *const merged[] = {"th", "the", "Ġthe", "aa", "aaaa", "<|endoftext|>"};
    json_t *vocabulary = pool_own_json(memory, json_object());
    uint32_t spare = 0x100;
    for (uint32_t byte = 0; byte < 256; byte++) {
        text spelt = {.memory = &memory->arena};
        utf8_append(&spelt,
                    byte <= ' ' || (byte >= 0x7f && byte <= 0xa0) || byte == 0xad ? spare++ : byte);
        json_object_set_new(vocabulary, spelt.data, json_integer(byte));
    }
    for (int i = 0; i < COUNT_OF(merged); i++)
        json_object_set_new(vocabulary, merged[i], json_integer(256 + (json_int_t)i));
    assert_done(folder_make(memory, "bpe") &&
                file_write_json(memory, "bpe/vocab.json", vocabulary));
    write_text("bpe/merges.txt", "#version: 0.2\r\nt h \r\n \r\nth e\r\nĠ the\r\na a\r\naa aa");
}

void write_chat_tokenizer(pool *memory)
{
    write_small_tokenizer(memory);
    write_text("bpe/tokenizer_config.json",
               "{\"additional_special_tokens\": [\"<|start|>\", \"<|end|>\"]}");
    write_text("bpe/chat_template.jinja",
               "{% for message in messages %}\n"
               "<|start|>{{ message.role[0] }}:{{ message.content }}<|end|>\n"
               "{% endfor %}\n"
               "{{ '<|start|>a:' if add_generation_prompt }}\n");
}

bool prepare_text(pool *memory, const char *path, const tokenizer *with, const char *folder,
                  prepared *result)
{
    corpus train;
    corpus val;
    return corpus_open(memory, &path, 1, &train, &val) &&
           prepare_corpus(memory, &train, &val, with, folder, result);
}

void write_small_run(void)
{
    FILE *text = fopen("text.txt", "w");
    assert_non_null(text);
    for (int i = 0; i < 100; i++)
        fputs("the quick brown fox jumps over a lazy dog; naïve 狐\n", text);
    fclose(text);
    FILE *config = fopen("small.py", "w");
    assert_non_null(config);
    fprintf(config, "device = '%s'\n", test_device());
    fputs("dataset = 'text.txt'\nn_layer = 1\nn_head = 2\nn_embd = 32\nblock_size = 16\nbatch_size "
          "= 8\n"
          "gradient_accumulation_steps = 1\nlearning_rate = 1e-2\nmin_lr = 1e-3\nwarmup_iters = 3\n"
          "lr_decay_iters = 200\nmax_iters = 10\neval_iters = 2\neval_interval = 5\ndeterministic "
          "= True\n",
          config);
    fclose(config);
}

static pid_t start(const char *command)
{
    FILE *output = fopen("output", "w");
    assert_non_null(output);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        dup2(fileno(output), STDOUT_FILENO);
        dup2(fileno(output), STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
    fclose(output);
    return child;
}

int exit_status(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static const char *exits_with(pool *memory, const char *command, int expected)
{
    int status = exit_status(start(command));
    const char *output = read_text(memory, "output");
    if (status != expected || strstr(output, "Sanitizer") || strstr(output, "runtime error:")) {
        fputs(output, stderr);
        fail_msg("`%s` gave status %d; expected %d", command, status, expected);
    }
    return output;
}

const char *succeeds(pool *memory, const char *command)
{
    return exits_with(memory, command, 0);
}

const char *fails(pool *memory, const char *command)
{
    return exits_with(memory, command, 1);
}

pid_t start_until(pool *memory, const char *command, const char *awaited)
{
    pid_t child = start(pool_format(memory, "exec %s", command));
    for (bool seen = false; !seen;) {
        pool scratch = pool_beside(memory);
        usleep(10000);
        seen = strstr(read_text(&scratch, "output"), awaited) != NULL;
        pool_free(&scratch);
        if (!seen && waitpid(child, NULL, WNOHANG) != 0)
            fail_msg("`%s` ended before '%s':\n%s", command, awaited, read_text(memory, "output"));
    }
    return child;
}

json_t *logged(pool *memory, const char *path, const char *key)
{
    json_t *values = pool_own_json(memory, json_array());
    for (const char *line = read_text(memory, path); *line; line += strcspn(line, "\n") + 1) {
        json_t *record = json_loadb(line, strcspn(line, "\n"), 0, NULL);
        assert_non_null(record);
        json_array_append(values, json_object_get(record, key));
        json_decref(record);
    }
    return values;
}

bool same_tensors(pool *memory, const char *path, const char *other_path)
{
    reel_context *ctx = pool_cpu_context(memory);
    reel_file *first = reel_file_open(ctx, path);
    reel_file *second = reel_file_open(ctx, other_path);
    bool same = reel_file_tensor_count(first) == reel_file_tensor_count(second);
    for (int i = 0; i < reel_file_tensor_count(first); i++) {
        reel_tensor_info info = {0};
        const char *name = reel_file_tensor_name(first, i);
        reel_file_describe(first, name, &info);
        char *bytes = arena_array(&memory->arena, 2, info.bytes);
        reel_file_read(first, name, bytes, info.bytes);
        reel_file_read(second, name, bytes + info.bytes, info.bytes);
        same = same && memcmp(bytes, bytes + info.bytes, info.bytes) == 0;
    }
    assert_ok(ctx);
    return same;
}
