/* Writes a tokenizer as the files of a Hugging Face model. */
#include "apps/lm/tokenizer/files.h"

#include "apps/lm/tokenizer/description.h"

#include <string.h>

/* A table is a BPE model with no merges and no cutting into words. */
static json_t *table_document(pool *memory, const tokenizer *table)
{
    json_t *vocabulary = json_object();
    for (int64_t id = 0; id < table->count; id++)
        json_object_set_new(vocabulary, json_key(memory, table->pieces[id]), json_integer(id));
    return json_pack("{ss s[] sn s{ss} s{ss so s[]}}", "version", "1.0", "added_tokens",
                     "pre_tokenizer", "decoder", "type", "Fuse", "model", "type", "BPE", "vocab",
                     vocabulary, "merges");
}

static json_t *config_of(const tokenizer *from)
{
    json_t *config = json_pack("{sb}", "clean_up_tokenization_spaces", 0);
    json_object_update(config, json_object_get(from->json, TOKENIZER_CONFIG_KEY));
    /* GPT2Tokenizer puts its own stages in place of the file's, and adds its own special token. */
    const json_t *end = json_object_get(config, "eos_token");
    bool is_usual = tokenizer_works_as_gpt2(from) && from->end_of_text >= 0 &&
                    (!end || strcmp(token_content(end), END_OF_TEXT) == 0);
    json_object_set_new(config, "tokenizer_class",
                        json_string(is_usual ? "GPT2Tokenizer" : "PreTrainedTokenizerFast"));
    json_object_set_new(config, "add_prefix_space", json_boolean(from->adds_space));
    /* tokenizer.json says these, and a real stands for no limit. */
    json_object_del(config, "add_bos_token");
    json_object_del(config, "add_eos_token");
    if (json_is_real(json_object_get(config, "model_max_length")))
        json_object_del(config, "model_max_length");
    return config;
}

bool tokenizer_export(const pool *owner, const tokenizer *from, const char *folder)
{
    pool memory = pool_beside(owner);
    json_t *document = pool_own_json(
        &memory, json_is_array(from->json) ? table_document(&memory, from) : json_copy(from->json));
    json_object_del(document, TOKENIZER_CONFIG_KEY);
    bool written =
        file_write_json(&memory, path_join(&memory, folder, "tokenizer.json"), document) &&
        file_write_json(&memory, path_join(&memory, folder, "tokenizer_config.json"),
                        pool_own_json(&memory, config_of(from)));
    pool_free(&memory);
    return written;
}
