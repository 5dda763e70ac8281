/* Damages a good file of each kind at random. A reader must accept it or give an error; the
 * sanitizers catch the rest. REEL_FUZZ_ROUNDS asks for a longer run. */
#include "tests/apps/fixture.h"

#include "apps/common/unicode.h"
#include "apps/lm/data/dataset.h"
#include "apps/lm/data/prepare.h"
#include "apps/lm/template/template.h"
#include "apps/lm/tokenizer/files.h"
#include "apps/lm/weights/checkpoint.h"
#include "apps/nanogpt/python/config.h"
#include "apps/nanogpt/sources.h"
#include "tests/formats/samples.h"

#include <stdlib.h>

#define BYTES(literal) ((span){(const unsigned char *)(literal), sizeof(literal) - 1})
#define TABLE "transformer.wte.weight"

/* The result has a block of its own exact size, so that reading past it is caught. */
static span damaged(pool *memory, span good, uint64_t *random)
{
    sample bad = sample_damaged(&memory->arena, (sample){NULL, good.bytes, good.size}, random);
    return (span){arena_copy(&memory->arena, bad.data, bad.bytes), bad.bytes};
}

static void fuzz(span good, bool (*read)(pool *, span), long weight)
{
    const char *asked = getenv("REEL_FUZZ_ROUNDS");
    long rounds = (asked ? strtol(asked, NULL, 10) : 150) * weight;
    long refusals = 0;
    uint64_t random = 1;
    for (long round = 0; round < rounds; round++) {
        pool memory = pool_new(&test_error, NULL);
        bool accepted = read(&memory, round ? damaged(&memory, good, &random) : good);
        assert_done(accepted || round > 0);
        assert_true(accepted == error_ok(&test_error));
        refusals += !accepted;
        error_clear(&test_error);
        pool_free(&memory);
    }
    assert_in_range(refusals, 1, rounds - 2);
}

static bool read_config(pool *memory, span file)
{
    return config_read(&(config_names){.memory = arena_of(memory)}, "c.py",
                       pool_string(memory, (const char *)file.bytes, file.size));
}

static void configs(void **state)
{
    (void)state;
    fuzz(BYTES("import time\n'''About.'''\na = b = -2 ** 62 // (3 % 2) << 1 # note\nb *= 1e-3\n"
               "c: str = f'{a:03d}{b:.2f}{{' r\"\\d\" + '\\x41\\101\\u00e9' + str(time.time())\n"
               "d = [1, {2: (3,)}] if not a <= 0x1f and c != '' else max(int('5'), round(.5)); e = "
               "\\\n None"),
         read_config, 100);
}

static bool read_data(pool *memory, const char *path, span file)
{
    write_bytes(path, file.bytes, file.size);
    dataset data;
    int32_t tokens[2][8];
    return dataset_open(memory, ".", 0, &data) &&
           split_check(&data.train, 4, 1 << 15, &test_error) &&
           split_batch(&data.train, (batch_key){0}, 2, tokens[0], tokens[1], &test_error);
}

static bool read_meta(pool *memory, span file)
{
    return read_data(memory, "meta.pkl", file);
}

static bool read_shard(pool *memory, span file)
{
    /* The part of the header that is all zeros goes between the two parts that matter. */
    size_t head = file.size < 12 ? file.size : 12;
    unsigned char *whole = arena_array(&memory->arena, file.size + 1012, 1);
    memcpy(whole, file.bytes, head);
    memcpy(whole + head + 1012, file.bytes + head, file.size - head);
    return read_data(memory, "train.bin", (span){whole, file.size + (head == 12 ? 1012 : 0)});
}

static void token_files(void **state)
{
    write_text("text", "a small text, été 狐");
    assert_done(prepare_text(*state, "text", NULL, ".", &(prepared){0}));
    fuzz(read_bytes(*state, "meta.pkl"), read_meta, 1);
    remove("meta.pkl");
    fuzz(BYTES("\x88\xd8\x34\1"
               "\1\0\0\0"
               "\6\0\0\0"
               "\1\0\2\0\3\0\4\0\5\0\6\0"),
         read_shard, 2);
}

static bool read_tokenizer(pool *memory, span file)
{
    write_bytes("bpe/merges.txt", file.bytes, file.size);
    const tokenizer *read = tokenizer_from_model(memory, "bpe");
    return read &&
           tokenizer_encode(read, "the aaaaa<|endoftext|>", &(token_list){.memory = memory});
}

static void tokenizers(void **state)
{
    write_small_tokenizer(*state);
    fuzz(read_bytes(*state, "bpe/merges.txt"), read_tokenizer, 1);
}

static bool read_description(pool *memory, span file)
{
    write_bytes("bpe/tokenizer.json", file.bytes, file.size);
    const tokenizer *read = tokenizer_from_model(memory, "bpe");
    return read && tokenizer_encode(read, "a <é> aÉa b", &(token_list){.memory = memory});
}

static void tokenizer_descriptions(void **state)
{
    assert_done(folder_make(*state, "bpe"));
    write_text("bpe/tokenizer_config.json", "{\"eos_token\": \"b\", \"add_eos_token\": true}");
    fuzz(BYTES("{\"added_tokens\":[{\"id\":13,\"content\":\"<é>\",\"lstrip\":true,\"single_word\":"
               "true}],"
               "\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[{\"type\":\"NFC\"},{"
               "\"type\":\"Lowercase\"}]},"
               "\"post_processor\":{\"type\":\"BertProcessing\",\"cls\":[\"a\",10],\"sep\":[\"b\","
               "11]},"
               "\"model\":{\"vocab\":{\"a\":10,\"b\":11,\"é\":12,\" \":1,\"\\u0000\":2}}}"),
         read_description, 2);
}

static bool read_template(pool *memory, span file)
{
    const char *source = pool_string(memory, (const char *)file.bytes, file.size);
    if (!utf8_is_valid(source, strlen(source))) /* it always comes out of JSON */
        return refuse(memory->error, "not UTF-8");
    const template_node *tree = template_parse(memory, source);
    json_t *variables = pool_own_json(
        memory, json_pack("{s[{ss sf} {ss}]}", "messages", "a", "é b", "c", 0.5, "a", ""));
    return tree && template_render(memory, tree, variables, (byte_range[2]){0});
}

static void templates(void **state)
{
    (void)state;
    fuzz(BYTES("{# c -#} {% macro f(x, y=[1]) %}{{ x|tojson(indent=2) ~ y }}{% endmacro %}\n"
               "{%- set n = namespace(v='\\u00e9') %}{% for m in messages[::-1] if m %}"
               "{% if m.a is not string or 'b' in m['a'].split(' ')[1:] %}{{ f(m) }}{% break %}"
               "{% elif 7 // 2 % 3 %}{% set n.v = n.v + m.a|trim %}{% endif %}{% else %}-"
               "{% endfor %}{% set t %}{{ {'k': (n.v, 2)}|dictsort }}{% endset %}{{ t[-3] -}}"),
         read_template, 40);
}

static bool read_records(pool *memory, const char *path, span file)
{
    write_bytes(path, file.bytes, file.size);
    const tokenizer *tokens = tokenizer_from_model(memory, "bpe");
    corpus files;
    example_set read;
    if (!corpus_open(memory, &path, 1, &files, NULL) ||
        !examples_read(memory, &files, (example_rules){tokens, tokens->count, true}, &read))
        return false;
    example_list fitted = examples_fit(memory, read.examples, 9, &(fit_counts){0});
    return !fitted.count || packing_new(memory, fitted.items, fitted.count, 9);
}

static bool read_json_records(pool *memory, span file)
{
    return read_records(memory, "data.jsonl", file);
}

static void records(void **state)
{
    write_chat_tokenizer(*state);
    fuzz(BYTES("{\"messages\":[{\"role\":\"user\",\"content\":\"<|end|>é\\u0000\"},"
               "{\"from\":\"gpt\",\"value\":[{\"text\":\"b\"}]}]}\r\n"
               "{\"input_ids\":[1,20,3],\"labels\":[-100,20,3]}\n{\"text\":\"the aaaa the end\"}"),
         read_json_records, 2);
    fuzz(BYTES("[{\"instruction\":\"a\\\"]\",\"output\":\"b\",\"history\":[[\"c\",\"d\"]]},\n"
               " {\"prompt\":\"th\",\"completion\":\"e\"}]"),
         read_json_records, 1);
    fuzz(BYTES("{\n\"question\":\"a? \",\"choices\":[\"yes\",\"no\"],\"answer\":\"B\"}"),
         read_json_records, 1);
}

static bool read_table(const saved_model *saved, float values[6])
{
    reel_tensor_info table = {
        .name = TABLE, .dtype = REEL_F32, .shape = REEL_SHAPE(3, 2), .bytes = 6 * sizeof *values};
    return saved_read(saved, &table, values);
}

static bool read_checkpoint(pool *memory, const char *path, span file)
{
    write_bytes(path, file.bytes, file.size);
    const saved_model *saved = open_checkpoint(memory, ".", false);
    float values[6];
    return saved && read_table(saved, values);
}

static bool read_ours(pool *memory, span file)
{
    return read_checkpoint(memory, CHECKPOINT_NAME, file);
}

static void our_checkpoints(void **state)
{
    reel_context *ctx = pool_cpu_context(*state);
    reel_param(reel_tape_new(ctx), TABLE, REEL_F32, REEL_SHAPE(3, 2), reel_init_constant(1));
    assert_done(checkpoint_write(ctx, "good",
                                 &(model_facts){.config = {4, 3, 1, 1, 2, .family = &gpt2_family}},
                                 false, &test_error));
    fuzz(read_bytes(*state, "good"), read_ours, 2);
}

static span zip_of(pool *memory, span pickle)
{
    static const float values[] = {0, 1, 2, 3, 4, 5, 6};
    const sample entries[] = {{"a/data.pkl", pickle.bytes, pickle.size},
                              {"a/data/0", values, sizeof values}};
    sample archive = sample_zip(&memory->arena, entries, 2);
    return (span){archive.data, archive.bytes};
}

static bool read_theirs(pool *memory, span file)
{
    return read_checkpoint(memory, "ckpt.pt", file);
}

static void nanogpts_checkpoints(void **state)
{
    /* The table is a transposed view from offset 1, and "hook" is a call that must stay data. */
    span file = zip_of(
        *state, BYTES("\x80\2}q\0(U\5modelccollections\nOrderedDict\n)R(U\x20_orig_mod." TABLE
                      "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1"
                      "0U\3cpuK\7tQK\1K\3K\2\x86K\1K\3\x86\x89}tRq\1u"
                      "U\x0amodel_args}(U\x0a"
                      "block_sizeK\4U\x0avocab_sizeK\3U\7n_layerK\1U\6n_headM\1\0U\6n_"
                      "embd\x8a\1\2U\4bias\x88u"
                      "U\4hookcos\nmkdir\nU\3ran\x85RU\4selfh\0U\4list](NG@"
                      "\0\0\0\0\0\0\0eU\x08iter_numJ\x09\0\0\0u."));
    write_bytes("ckpt.pt", file.bytes, file.size);
    const saved_model *saved = open_checkpoint(*state, ".", false);
    float values[6];
    assert_done(saved && read_table(saved, values));
    assert_floats_close(values, ((float[]){1, 4, 2, 5, 3, 6}), 6, 0);
    assert_false(path_exists("ran"));
    fuzz(file, read_theirs, 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(configs),
        IN_FOLDER(token_files),
        IN_FOLDER(tokenizers),
        IN_FOLDER(templates),
        IN_FOLDER(records),
        IN_FOLDER(our_checkpoints),
        IN_FOLDER(nanogpts_checkpoints),
        IN_FOLDER(tokenizer_descriptions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
