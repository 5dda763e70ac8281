/* Reads and writes nanoGPT's meta.pkl. */
#include "apps/lm/data/meta.h"

#include "formats/atomic_file.h"
#include "formats/pickle.h"

#include <inttypes.h>
#include <string.h>

/* itos is a dictionary or a list. NULL, with no error, unless it gives text for every id. */
static const tokenizer *read_tokens(pool *memory, const py_value *itos, int64_t vocab_size)
{
    int stride = py_is(itos, PY_DICT) ? 2 : 1;
    int count = itos ? itos->count / stride : 0;
    if (count == 0 || count > vocab_size)
        return NULL;
    json_t *table = pool_own_json(memory, json_array());
    for (int i = 0; i < count; i++)
        json_array_append_new(table, json_string(""));
    for (int i = 0; i < count; i++) {
        const py_value *token = itos->items[stride * i + stride - 1];
        size_t id = stride == 2 ? (size_t)itos->items[2 * i]->integer : (size_t)i;
        if (token->kind != PY_STRING ||
            json_array_set_new(table, id, json_stringn(token->string, token->length)) != 0)
            return NULL;
    }
    return tokenizer_from_json(memory, table);
}

bool meta_read(pool *memory, const char *folder, dataset_meta *meta)
{
    *meta = (dataset_meta){0};
    const char *path = path_join(memory, folder, "meta.pkl");
    if (!path_exists(path))
        return true;
    file_range file;
    const py_value *root =
        range_open(&file, path, memory->error) ? pickle_read(&file, &memory->arena) : NULL;
    range_close(&file);
    if (!root)
        return false;
    const py_value *size = py_get(root, "vocab_size");
    if (!py_is(size, PY_INT) || size->integer < 1 || size->integer > MAX_VOCABULARY)
        return refuse(memory->error, "%s: vocab_size is %s, but must be an integer from 1 to %d",
                      path,
                      py_is(size, PY_INT) ? pool_format(memory, "%" PRId64, size->integer)
                                          : py_type_name(size),
                      MAX_VOCABULARY);
    *meta = (dataset_meta){.path = path, .vocab_size = size->integer};
    const py_value *bits = py_get(root, "token_bits");
    meta->token_bits = py_is(bits, PY_INT) && bits->integer == 32 ? 32 : 0;
    const py_value *spelt = py_get(root, "tokenizer");
    if (py_is(spelt, PY_STRING) && spelt->string[0] == '{') {
        json_t *json = json_parse(
            memory, (span){(const unsigned char *)spelt->string, spelt->length}, "its tokenizer");
        meta->tokenizer = json ? tokenizer_from_json(memory, json) : NULL;
        return meta->tokenizer || refuse_within(memory->error, "%s", path);
    }
    meta->tokenizer = read_tokens(memory, py_get(root, "itos"), size->integer);
    return true;
}

static void put(arena *memory, py_value *dict, py_value *key, py_value *value)
{
    py_append(memory, dict, key);
    py_append(memory, dict, value);
}

bool meta_write(pool *owner, const char *folder, const tokenizer *from)
{
    arena memory = {.error = owner->error};
    py_value *root = py_new(&memory, PY_DICT);
    put(&memory, root, py_string(&memory, "vocab_size", strlen("vocab_size")),
        py_int(&memory, from->count));
    if (needs_wide_ids(from))
        put(&memory, root, py_string(&memory, "token_bits", strlen("token_bits")),
            py_int(&memory, 32));
    if (!json_is_array(from->json)) {
        const char *spelt = json_spell(owner, from->json, JSON_COMPACT);
        put(&memory, root, py_string(&memory, "tokenizer", strlen("tokenizer")),
            py_string(&memory, spelt, strlen(spelt)));
    }
    if (!from->rules) {
        py_value *itos = py_new(&memory, PY_DICT);
        py_value *stoi = py_new(&memory, PY_DICT);
        for (int64_t id = 0; id < from->count; id++) {
            py_value *token =
                py_string(&memory, (const char *)from->pieces[id].bytes, from->pieces[id].size);
            put(&memory, itos, py_int(&memory, id), token);
            put(&memory, stoi, token, py_int(&memory, id));
        }
        put(&memory, root, py_string(&memory, "itos", strlen("itos")), itos);
        put(&memory, root, py_string(&memory, "stoi", strlen("stoi")), stoi);
    }
    text pickle = {.memory = &memory};
    pickle_write(&pickle, root);
    bool written = atomic_file_replace(path_join(owner, folder, "meta.pkl"), pickle.data,
                                       pickle.length, &memory);
    arena_release(&memory);
    return written;
}
