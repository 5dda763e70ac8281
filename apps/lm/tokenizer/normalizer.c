/* Unicode's normal forms, lower case, prefixes and replacements, as the tokenizers library applies
 * them. */
#include "apps/lm/tokenizer/normalizer.h"

#include "apps/common/unicode.h"

#include <stdlib.h>
#include <string.h>

enum { LOWERCASE = 0, PREPEND = -1, REPLACE = -2, DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };

struct normalizer_step {
    int kind; /* LOWERCASE, PREPEND, REPLACE, or else utf8proc's options for a normal form */
    const char *old, *added;
};

static const struct {
    const char *type;
    int kind;
} known[] = {
    {"Lowercase", LOWERCASE},
    {"NFC", UTF8PROC_COMPOSE},
    {"NFD", UTF8PROC_DECOMPOSE},
    {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
    {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
};

bool normalizer_read(pool *memory, const json_t *json, normalizer *steps)
{
    if (!json || json_is_null(json))
        return true;
    const char *type = json_string_at(json, "type", "of no type");
    if (strcmp(type, "Sequence") == 0) {
        const json_t *parts = json_object_get(json, "normalizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            if (!normalizer_read(memory, json_array_get(parts, i), steps))
                return false;
        return true;
    }
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strcmp(type, known[i].type) == 0)
            return LIST_PUSH(&memory->arena, *steps,
                             (struct normalizer_step){.kind = known[i].kind});
    const char *prefix = json_string_at(json, "prepend", NULL);
    if (strcmp(type, "Prepend") == 0 && prefix)
        return LIST_PUSH(&memory->arena, *steps, (struct normalizer_step){PREPEND, NULL, prefix});
    const char *old = json_string_at(json_object_get(json, "pattern"), "String", "");
    if (strcmp(type, "Replace") == 0 && old[0])
        return LIST_PUSH(
            &memory->arena, *steps,
            (struct normalizer_step){REPLACE, old, json_string_at(json, "content", "")});
    return refuse(memory->error,
                  "the normalizer %s is not supported; NFC, NFD, NFKC, NFKD, Lowercase, Prepend "
                  "and Replace of a String are",
                  type);
}

/* Each character by itself, so a final sigma is like any other. */
static span lowercase(span source, pool *scratch)
{
    text lower = {.memory = &scratch->arena};
    for (size_t at = 0; at < source.size;) {
        uint32_t character = 0;
        at += utf8_decode(source.bytes + at, source.size - at, &character);
        utf8_append(&lower, (uint32_t)utf8proc_tolower((int32_t)character));
        if (character == DOTTED_CAPITAL_I) /* the one letter whose lower case is two characters */
            utf8_append(&lower, DOT_ABOVE);
    }
    return (span){(const unsigned char *)text_string(&lower), lower.length};
}

static bool is_ascii(span source)
{
    unsigned char bits = 0;
    for (size_t at = 0; at < source.size; at++)
        bits |= source.bytes[at];
    return bits < 0x80;
}

static span normal_form(span source, int options, pool *scratch)
{
    unsigned char *normal = NULL;
    utf8proc_ssize_t size = utf8proc_map(source.bytes, (utf8proc_ssize_t)source.size, &normal,
                                         options | UTF8PROC_STABLE);
    if (size < 0) {
        error_out_of_memory(scratch->error);
        error_unwind(scratch->error);
        return source;
    }
    pool_defer(scratch, free, normal);
    return (span){normal, (size_t)size};
}

span replace_all(span source, const char *old, const char *replacement, pool *scratch)
{
    text out = {.memory = &scratch->arena};
    const char *at = (const char *)source.bytes;
    const char *end = at + source.size;
    for (const char *found; (found = memmem(at, (size_t)(end - at), old, strlen(old)));) {
        text_append(&out, at, (size_t)(found - at));
        text_append(&out, replacement, strlen(replacement));
        at = found + strlen(old);
    }
    if (at == (const char *)source.bytes)
        return source;
    text_append(&out, at, (size_t)(end - at));
    return (span){(const unsigned char *)text_string(&out), out.length};
}

span prepend(const char *prefix, span source, pool *scratch)
{
    text out = {.memory = &scratch->arena};
    text_append(&out, prefix, strlen(prefix));
    text_append(&out, (const char *)source.bytes, source.size);
    return (span){(const unsigned char *)text_string(&out), out.length};
}

span normalize(const normalizer *steps, span source, bool continues, pool *scratch)
{
    FOR_EACH (step, *steps) {
        if (source.size == 0)
            break;
        if (step->kind == PREPEND)
            source = continues ? source : prepend(step->added, source, scratch);
        else if (step->kind == REPLACE)
            source = replace_all(source, step->old, step->added, scratch);
        else if (step->kind == LOWERCASE)
            source = lowercase(source, scratch);
        else if (!is_ascii(source))
            source = normal_form(source, step->kind, scratch);
    }
    return source;
}

bool normalizer_rewrites(const normalizer *steps)
{
    FOR_EACH (step, *steps)
        if (step->kind == REPLACE &&
            (strcmp(step->old, " ") != 0 || strcmp(step->added, SPACE_SIGN) != 0))
            return true;
    return false;
}

bool normalizer_prepends(const normalizer *steps)
{
    FOR_EACH (step, *steps)
        if (step->kind == PREPEND)
            return true;
    return false;
}
