/* Byte-pair encoding. A heap of candidate merges keeps a long word at n log n, and a cache of
 * short words skips the merging for nearly all of a real text. */
#include "apps/lm/tokenizer/bpe.h"

#include "apps/common/unicode.h"
#include "apps/lm/tokenizer/normalizer.h"
#include "core/map.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_BITS = 16, CACHED_BYTES = 15, CACHED_TOKENS = 3, GONE = -1 };

typedef struct {
    int32_t left, right, merged;
    int32_t rank; /* from 1; 0 marks an empty slot */
} merge_rule;

struct bpe {
    splitter words;
    map whole_words; /* to their ids; filled only if such a word is never merged from its bytes */
    int32_t byte_ids[256];
    int32_t *character_ids; /* each code point's id plus one, or 0; NULL if it is byte-level */
    bool joins[256][256];   /* whether any merge has these two bytes at its seam */
    merge_rule *rules;      /* open addressing */
    size_t mask;
};

typedef struct {
    uint64_t key[2]; /* the bytes, with the length in the last */
    int32_t count, ids[CACHED_TOKENS];
} cached_word;

typedef struct {
    int32_t id;
    size_t previous, next;
} symbol;

typedef struct {
    const merge_rule *rule;
    size_t at;
} candidate;

struct bpe_encoder {
    pool *memory;
    const bpe *rules;
    word_finder finder;
    token_list *out;
    cached_word *cache;
    symbol *symbols;
    candidate *heap;
    size_t symbol_capacity, heap_capacity, heap_count;
};

void token_list_add(token_list *list, int32_t id)
{
    if (list->count == list->capacity)
        list->ids =
            pool_reserve(list->memory, list->ids, &list->capacity, list->count + 1, sizeof id);
    list->ids[list->count++] = id;
}

void token_list_extend(token_list *list, const token_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        token_list_add(list, more->ids[i]);
}

bool token_list_has(const token_list *list, int32_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->ids[i] == id)
            return true;
    return false;
}

static uint64_t mix(uint64_t bits)
{
    return (bits ^ bits >> 29) * 0x9e3779b97f4a7c15U;
}

static merge_rule *find_slot(const bpe *rules, int32_t left, int32_t right)
{
    for (size_t slot = mix((uint64_t)left << 32 | (uint32_t)right) >> 32;; slot++) {
        merge_rule *rule = &rules->rules[slot & rules->mask];
        if (!rule->rank || (rule->left == left && rule->right == right))
            return rule;
    }
}

/* Vocabulary files spell each byte as a visible character: itself if it is one, and otherwise the
 * next one from U+0100. */
enum { SPELLING_LIMIT = 0x100 + 68 };
static void list_spellings(int bytes[SPELLING_LIMIT])
{
    int spare = 0x100;
    for (int byte = 0; byte < 0x100; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        bytes[byte] = -1;
        bytes[visible ? byte : spare++] = byte;
    }
}

/* No bytes for a token that is not spelt in those characters. */
static span token_bytes(pool *memory, const int spellings[SPELLING_LIMIT], const char *token)
{
    size_t size = strlen(token);
    unsigned char *bytes = POOL_NEW(memory, unsigned char, size);
    size_t count = 0;
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t character = 0;
        length = utf8_decode((const unsigned char *)token + at, size - at, &character);
        if (length == 0 || character >= SPELLING_LIMIT || spellings[character] < 0)
            return (span){NULL, 0};
        bytes[count++] = (unsigned char)spellings[character];
    }
    return (span){bytes, count};
}

static void read_bytes(pool *memory, bpe *rules, json_t *vocabulary, bool keeps_words, span *pieces)
{
    int spellings[SPELLING_LIMIT];
    list_spellings(spellings);
    memset(rules->byte_ids, GONE, sizeof rules->byte_ids);
    const char *token;
    json_t *id;
    json_object_foreach (vocabulary, token, id) {
        span piece = token_bytes(memory, spellings, token);
        pieces[json_integer_value(id)] =
            piece.bytes ? piece : json_bytes(memory, token, strlen(token));
        if (piece.bytes && keeps_words)
            map_set(&rules->whole_words, piece.bytes, piece.size, id);
        if (piece.bytes && piece.size == 1)
            rules->byte_ids[piece.bytes[0]] = (int32_t)json_integer_value(id);
    }
}

/* The byte that a token such as <0x0A> stands for, or -1. */
static int fallback_byte(const char *token)
{
    bool is_byte = strncmp(token, "<0x", 3) == 0 && strspn(token + 3, "0123456789ABCDEF") == 2 &&
                   strcmp(token + 5, ">") == 0;
    return is_byte ? (int)strtol(token + 3, NULL, 16) : -1;
}

static void read_characters(pool *memory, bpe *rules, json_t *vocabulary, bool keeps_words,
                            span *pieces)
{
    rules->character_ids = POOL_NEW(memory, int32_t, UNICODE_LIMIT);
    memset(rules->byte_ids, GONE, sizeof rules->byte_ids);
    const char *token;
    json_t *id;
    json_object_foreach (vocabulary, token, id) {
        int32_t number = (int32_t)json_integer_value(id);
        span piece = json_bytes(memory, token, strlen(token));
        uint32_t character = 0;
        if (piece.size && utf8_decode(piece.bytes, piece.size, &character) == piece.size)
            rules->character_ids[character] = number + 1;
        if (keeps_words)
            map_set(&rules->whole_words, piece.bytes, piece.size, id);
        int byte = fallback_byte(token);
        if (byte >= 0) {
            rules->byte_ids[byte] = number;
            piece = (span){arena_copy(&memory->arena, &(unsigned char){(unsigned char)byte}, 1), 1};
        }
        pieces[number] = piece;
    }
}

static bool check_bytes(const bpe *rules, error_slot *error)
{
    for (int byte = 0; byte < 0xf5; byte++) { /* UTF-8 has no higher ones, and no 0xc0 or 0xc1 */
        bool is_character = byte < 0x80 && rules->character_ids && rules->character_ids[byte];
        if (rules->byte_ids[byte] == GONE && byte != 0xc0 && byte != 0xc1 && !is_character)
            return refuse(error, "the vocabulary has no token for byte 0x%02x, as %s must", byte,
                          rules->character_ids ? "one with byte_fallback"
                                               : "one with an unk_token");
    }
    return true;
}

/* A merge is "left right" or ["left", "right"]. */
static bool read_merge(pool *scratch, bpe *rules, const json_t *vocabulary, const json_t *merge,
                       int32_t rank, const span *pieces)
{
    bool is_line = json_is_string(merge);
    const char *left = json_string_value(is_line ? merge : json_array_get(merge, 0));
    const char *right = is_line ? strchr(left, ' ') : json_string_value(json_array_get(merge, 1));
    if (!left || !right)
        return refuse(scratch->error, "merge %d is not a pair of tokens", rank);
    size_t left_length = is_line ? (size_t)(right++ - left) : strlen(left);
    const char *joined = pool_format(scratch, "%.*s%s", (int)left_length, left, right);
    const json_t *left_id = json_object_get(vocabulary, pool_string(scratch, left, left_length));
    const json_t *right_id = json_object_get(vocabulary, right);
    const json_t *merged_id = json_object_get(vocabulary, joined);
    if (!left_id || !right_id || !merged_id)
        return refuse(scratch->error,
                      "merge %d, into '%s', names a token that the vocabulary lacks", rank, joined);
    merge_rule rule = {(int32_t)json_integer_value(left_id), (int32_t)json_integer_value(right_id),
                       (int32_t)json_integer_value(merged_id), rank};
    *find_slot(rules, rule.left, rule.right) = rule;
    span first = pieces[rule.left];
    span second = pieces[rule.right];
    if (first.size && second.size)
        rules->joins[first.bytes[first.size - 1]][second.bytes[0]] = true;
    return true;
}

bpe *bpe_new(pool *memory, const json_t *model, const splitter *words, bool is_byte_level,
             span *pieces)
{
    json_t *vocabulary = json_object_get(model, "vocab");
    const json_t *merges = json_object_get(model, "merges");
    bpe *rules = POOL_NEW(memory, bpe, 1);
    rules->words = *words;
    rules->whole_words.memory = &memory->arena;
    while (rules->mask < 2 * json_array_size(merges))
        rules->mask = 2 * rules->mask + 1;
    rules->rules = POOL_NEW(memory, merge_rule, rules->mask + 1);
    (is_byte_level ? read_bytes : read_characters)(
        memory, rules, vocabulary, json_is_true(json_object_get(model, "ignore_merges")), pieces);
    /* Without an unknown token, the tokenizers library drops the bytes that a vocabulary lacks. */
    bool drops_bytes = is_byte_level && !json_is_truthy(json_object_get(model, "unk_token")) &&
                       !json_is_truthy(json_object_get(model, "byte_fallback"));
    if (!drops_bytes && !check_bytes(rules, memory->error))
        return NULL;
    pool scratch = pool_beside(memory);
    bool read = true;
    for (size_t i = 0; read && i < json_array_size(merges); i++)
        read = read_merge(&scratch, rules, vocabulary, json_array_get(merges, i), (int32_t)i + 1,
                          pieces);
    pool_free(&scratch);
    if (!is_byte_level) /* from here on the pieces are only for decoding */
        for (void *entry = json_object_iter(vocabulary); entry;
             entry = json_object_iter_next(vocabulary, entry)) {
            span *piece = &pieces[json_integer_value(json_object_iter_value(entry))];
            *piece = replace_all(*piece, SPACE_SIGN, " ", memory);
        }
    return read ? rules : NULL;
}

bool bpe_works_as_gpt2(const bpe *rules)
{
    return rules->words.rules.count && !rules->words.has_other_than_gpt2 &&
           !rules->whole_words.count;
}

static bool comes_first(candidate a, candidate b)
{
    return a.rule->rank != b.rule->rank ? a.rule->rank < b.rule->rank : a.at < b.at;
}

/* Queues the merge of the symbol at `at` with the next, if there is one. */
static void propose(bpe_encoder *encoder, size_t at, size_t size)
{
    const symbol *symbols = encoder->symbols;
    if (at >= size || symbols[at].next >= size)
        return;
    candidate added = {find_slot(encoder->rules, symbols[at].id, symbols[symbols[at].next].id), at};
    if (!added.rule->rank)
        return;
    size_t hole = encoder->heap_count++;
    for (; hole > 0 && comes_first(added, encoder->heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        encoder->heap[hole] = encoder->heap[(hole - 1) / 2];
    encoder->heap[hole] = added;
}

static candidate take_first(bpe_encoder *encoder)
{
    candidate *heap = encoder->heap;
    candidate first = heap[0];
    candidate last = heap[--encoder->heap_count];
    size_t hole = 0;
    for (size_t child = 1; child < encoder->heap_count; child = 2 * hole + 1) {
        child += child + 1 < encoder->heap_count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], last))
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = last;
    return first;
}

/* Gives the encoder a word's symbols before any merge, and returns their number. */
static size_t spell_word(bpe_encoder *encoder, span word)
{
    const bpe *rules = encoder->rules;
    encoder->symbols = pool_reserve(encoder->memory, encoder->symbols, &encoder->symbol_capacity,
                                    word.size + 1, sizeof(symbol));
    size_t count = 0;
    for (size_t at = 0; at < word.size;) {
        uint32_t character = 0;
        size_t length =
            rules->character_ids ? utf8_decode(word.bytes + at, word.size - at, &character) : 0;
        int32_t id = length ? rules->character_ids[character] - 1 : GONE;
        if (id == GONE)
            id = rules->byte_ids[word.bytes[at++]];
        else
            at += length;
        if (id != GONE) {
            encoder->symbols[count] = (symbol){id, count - 1, count + 1};
            count++;
        }
    }
    return count;
}

static void merge_word(bpe_encoder *encoder, span word, token_list *out)
{
    const map *words = &encoder->rules->whole_words;
    const json_t *whole = words->count ? map_find(words, word.bytes, word.size) : NULL;
    if (whole) {
        token_list_add(out, (int32_t)json_integer_value(whole));
        return;
    }
    size_t size = spell_word(encoder, word);
    symbol *symbols = encoder->symbols;
    /* Each merge takes one candidate and adds at most two. */
    encoder->heap = pool_reserve(encoder->memory, encoder->heap, &encoder->heap_capacity, 2 * size,
                                 sizeof(candidate));
    symbols[size].id = GONE;
    for (size_t i = 0; i < size; i++)
        propose(encoder, i, size);
    while (encoder->heap_count) {
        candidate merge = take_first(encoder);
        symbol *left = &symbols[merge.at];
        symbol *right = &symbols[left->next];
        if (left->id != merge.rule->left || right->id != merge.rule->right)
            continue; /* an earlier merge took one of the two */
        *left = (symbol){merge.rule->merged, left->previous, right->next};
        right->id = GONE;
        symbols[left->next].previous = merge.at;
        propose(encoder, left->previous, size);
        propose(encoder, merge.at, size);
    }
    for (size_t at = 0; at < size; at = symbols[at].next)
        token_list_add(out, symbols[at].id);
}

static void encode_word(bpe_encoder *encoder, span word, token_list *out)
{
    if (word.size > CACHED_BYTES) {
        merge_word(encoder, word, out);
        return;
    }
    cached_word fresh = {0};
    memcpy(fresh.key, word.bytes, word.size);
    ((unsigned char *)fresh.key)[CACHED_BYTES] = (unsigned char)word.size;
    cached_word *slot = &encoder->cache[mix(mix(fresh.key[0]) + fresh.key[1]) >> (64 - CACHE_BITS)];
    if (slot->key[0] == fresh.key[0] && slot->key[1] == fresh.key[1]) {
        for (int i = 0; i < slot->count; i++)
            token_list_add(out, slot->ids[i]);
        return;
    }
    size_t start = out->count;
    merge_word(encoder, word, out);
    if (out->count - start <= CACHED_TOKENS) {
        for (size_t i = start; i < out->count; i++)
            fresh.ids[fresh.count++] = out->ids[i];
        *slot = fresh;
    }
}

/* SentencePiece's words may be whole texts. Cut where no merge can cross, they suit the cache. */
static void take_word(void *user, span word)
{
    bpe_encoder *encoder = user;
    const bpe *rules = encoder->rules;
    size_t start = 0;
    for (size_t at = 1; rules->character_ids && !rules->whole_words.count && at < word.size; at++)
        if (!rules->joins[word.bytes[at - 1]][word.bytes[at]] && (word.bytes[at] & 0xc0) != 0x80) {
            encode_word(encoder, (span){word.bytes + start, at - start}, encoder->out);
            start = at;
        }
    encode_word(encoder, (span){word.bytes + start, word.size - start}, encoder->out);
}

bpe_encoder *bpe_encoder_new(pool *memory, const bpe *rules)
{
    bpe_encoder *encoder = POOL_NEW(memory, bpe_encoder, 1);
    encoder->memory = memory;
    encoder->rules = rules;
    encoder->cache = POOL_NEW(memory, cached_word, (size_t)1 << CACHE_BITS);
    encoder->finder = (word_finder){memory, take_word, .user = encoder};
    return encoder;
}

bool bpe_encode(bpe_encoder *encoder, span source, token_list *out)
{
    encoder->out = out;
    return splitter_run(&encoder->rules->words, &encoder->finder, source);
}

bool bpe_is_boundary(const bpe *rules, unsigned char before, unsigned char after)
{
    if (!rules->character_ids)
        return splitter_is_boundary(&rules->words, before, after);
    /* The merges know the text as a normalizer leaves it, perhaps lowered and with space signs. */
    return !rules->whole_words.count && !rules->words.has_unknown_pattern && before != ' ' &&
           !rules->joins[before][after] && !isupper(before) && !isupper(after) && after < 0x80 &&
           (after != ' ' || !rules->joins[before][(unsigned char)SPACE_SIGN[0]]);
}
