/* Unicode's normal forms and lower case, as the tokenizers library applies them. */
#include "apps/lm/tokenizer/normalizer.h"

#include "apps/common/unicode.h"

#include <stdlib.h>
#include <string.h>

enum { LOWERCASE = 0, DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };

/* A step is LOWERCASE, or else utf8proc's options for a normal form. */
static const struct {
    const char *type;
    int step;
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
            return LIST_PUSH(&memory->arena, *steps, known[i].step);
    return refuse(memory->error,
                  "the normalizer %s is not supported; NFC, NFD, NFKC, NFKD and Lowercase are",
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

span normalize(const normalizer *steps, span source, pool *scratch)
{
    FOR_EACH (step, *steps)
        source =
            *step == LOWERCASE ? lowercase(source, scratch) : normal_form(source, *step, scratch);
    return source;
}
