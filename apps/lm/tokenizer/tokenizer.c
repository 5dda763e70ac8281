/* Encodes text, and compares tokenizers. */
#include "apps/lm/tokenizer/tokenizer.h"

#include "apps/common/unicode.h"

#include <ctype.h>
#include <string.h>

/* U+10FFFF, a noncharacter, keeps a special token from being found by standing inside it. Two of
 * them stand for the character itself. */
#define SHIELD "\xf4\x8f\xbf\xbf"

static bool starts_with(span source, size_t at, const char *prefix)
{
    return source.size - at >= strlen(prefix) &&
           memcmp(source.bytes + at, prefix, strlen(prefix)) == 0;
}

const char *tokenizer_shield(const tokenizer *with, const char *string, pool *memory)
{
    span source = {(const unsigned char *)string, strlen(string)};
    text out = {.memory = &memory->arena};
    size_t copied = 0;
    for (size_t at = 0; at < source.size; at++) {
        bool is_shield = string[at] == SHIELD[0] && starts_with(source, at, SHIELD);
        if (!is_shield && !added_tokens_start_at(&with->special, source, at))
            continue;
        uint32_t character = 0;
        size_t stop = at + utf8_decode(source.bytes + at, source.size - at, &character);
        text_append(&out, string + copied, stop - copied);
        text_append(&out, SHIELD, strlen(SHIELD));
        copied = stop;
    }
    if (!copied)
        return string;
    text_append(&out, string + copied, source.size - copied);
    return text_string(&out);
}

static span without_shields(span source, pool *scratch)
{
    if (!memmem(source.bytes, source.size, SHIELD, strlen(SHIELD)))
        return source;
    unsigned char *bytes = POOL_NEW(scratch, unsigned char, source.size);
    size_t size = 0;
    for (size_t at = 0; at < source.size;) {
        at += starts_with(source, at, SHIELD) ? strlen(SHIELD) : 0;
        if (at < source.size)
            bytes[size++] = source.bytes[at++];
    }
    return (span){bytes, size};
}

static bool encode_characters(token_encoder *encoder, span source, token_list *out)
{
    const tokenizer *table = encoder->tokenizer;
    for (size_t at = 0; at < source.size;) {
        uint32_t character = source.bytes[at];
        at += character < 0x80 ? 1 : utf8_decode(source.bytes + at, source.size - at, &character);
        if (!table->character_ids[character]) {
            text shown = {.memory = &encoder->memory->arena};
            utf8_append(&shown,
                        character < ' ' ? 0x2400 + character : character); /* control pictures */
            return refuse(encoder->memory->error,
                          "the character '%s' (U+%04X) is not among the %lld of the vocabulary",
                          shown.data, character, (long long)table->count);
        }
        token_list_add(out, table->character_ids[character] - 1);
    }
    return true;
}

static bool encode_stretch(token_encoder *encoder, span source, pool *scratch, token_list *out)
{
    const tokenizer *with = encoder->tokenizer;
    if (encoder->reads_shields)
        source = without_shields(source, scratch);
    if (!with->rules)
        return encode_characters(encoder, source, out);
    const char *space = with->writes_space_sign ? SPACE_SIGN : " ";
    if (with->writes_space_sign)
        source = replace_all(source, " ", space, scratch);
    bool is_first = out->count == encoder->first_token;
    if (with->adds_space && source.size && !starts_with(source, 0, space) &&
        (is_first ? !encoder->continues : !with->only_first_space))
        source = prepend(space, source, scratch);
    if (!encoder->pairs)
        encoder->pairs = bpe_encoder_new(encoder->memory, with->rules);
    return bpe_encode(encoder->pairs, source, out);
}

/* Picks out one set of added tokens, and hands what lies between them to the next stage. */
static bool encode_around_added(token_encoder *encoder, span source, bool is_normalized,
                                pool *scratch, token_list *out)
{
    const tokenizer *with = encoder->tokenizer;
    for (size_t at = 0; at < source.size;) {
        added_match match = added_tokens_find(&with->added[is_normalized], source,
                                              encoder->ignores_added_tokens ? source.size : at);
        span between = {source.bytes + at, match.start - at};
        if (!(is_normalized ? encode_stretch(encoder, between, scratch, out)
                            : encode_around_added(encoder,
                                                  normalize(&with->normalizer, between,
                                                            encoder->continues && at == 0, scratch),
                                                  true, scratch, out)))
            return false;
        if (match.token && !is_normalized && encoder->landmarks)
            LIST_PUSH(&out->memory->arena, *encoder->landmarks,
                      (landmark){match.start, out->count});
        if (match.token)
            token_list_add(out, match.token->id);
        at = match.stop;
    }
    return true;
}

bool encoder_run(token_encoder *encoder, span source, token_list *out)
{
    pool scratch = pool_beside(encoder->memory);
    encoder->first_token = out->count;
    bool encoded = encode_around_added(encoder, source, false, &scratch, out);
    pool_free(&scratch);
    return encoded;
}

bool tokenizer_encode(const tokenizer *with, const char *prompt, token_list *out)
{
    if (!utf8_is_valid(prompt, strlen(prompt)))
        return refuse(out->memory->error, "the text is not UTF-8");
    token_list_extend(out, &with->before_prompt);
    bool encoded = encoder_run(&(token_encoder){with, .memory = out->memory},
                               (span){(const unsigned char *)prompt, strlen(prompt)}, out);
    token_list_extend(out, &with->after_prompt);
    return encoded;
}

bool tokenizer_allows_cut(const tokenizer *with, unsigned char before, unsigned char after)
{
    /* What follows an added token may get a prefix, which what follows a cut does not. */
    bool may_lose_prefix = (with->adds_space || normalizer_prepends(&with->normalizer)) &&
                           (with->added[0].is_last_byte[tolower(before)] ||
                            with->added[1].is_last_byte[tolower(before)]);
    if (normalizer_rewrites(&with->normalizer) || may_lose_prefix)
        return false;
    /* No other normalizer joins anything to a line end or two ASCII characters, or changes more of
     * those than their case. */
    bool is_stable =
        with->normalizer.count ? before == '\n' || (before | after) < 0x80 : (after & 0xc0) != 0x80;
    return is_stable && (!with->rules || bpe_is_boundary(with->rules, before, after)) &&
           added_tokens_allow_cut(&with->added[0], before, after) &&
           added_tokens_allow_cut(&with->added[1], before, after) &&
           (after != ' ' ||
            added_tokens_allow_cut(&with->added[1], before, (unsigned char)SPACE_SIGN[0]));
}

int64_t tokenizer_difference(const tokenizer *a, const tokenizer *b)
{
    int64_t shared = a->count < b->count ? a->count : b->count;
    for (int64_t id = 0; id < shared; id++) {
        size_t size = a->pieces[id].size;
        if (size != b->pieces[id].size ||
            (size && memcmp(a->pieces[id].bytes, b->pieces[id].bytes, size) != 0))
            return id;
    }
    return a->count == b->count ? -1 : shared;
}

bool tokenizer_works_as_gpt2(const tokenizer *tokens)
{
    return tokens->rules && bpe_works_as_gpt2(tokens->rules) && !tokens->normalizer.count &&
           !tokens->adds_space && !tokens->before_prompt.count && !tokens->after_prompt.count;
}

bool tokenizer_is_gpt2(const tokenizer *tokens)
{
    /* FNV-1a over every piece's bytes and then its size. */
    const uint64_t openai = 0x933cb08a46746bd6U;
    const uint64_t prime = 0x100000001b3U;
    uint64_t hash = 0xcbf29ce484222325U;
    for (const span *piece = tokens->pieces; piece < tokens->pieces + tokens->count; piece++) {
        for (size_t i = 0; i < piece->size; i++)
            hash = (hash ^ piece->bytes[i]) * prime;
        hash = (hash ^ piece->size) * prime;
    }
    return hash == openai && tokenizer_works_as_gpt2(tokens);
}
