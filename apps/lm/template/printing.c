/* Spells values as Python's str() and json.dumps() do. */
#include "apps/lm/template/value.h"

#include "apps/common/unicode.h"

#include <stdlib.h>
#include <string.h>

/* The fewest digits that read back the same, with an exponent only for the very large or small. */
static const char *spell_real(pool *memory, double real)
{
    char digits[32];
    int decimals = -1;
    do
        snprintf(digits, sizeof digits, "%.*e", ++decimals, real);
    while (decimals < 16 && strtod(digits, NULL) != real);
    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return pool_format(memory, "%s", digits);
    return pool_format(memory, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
}

static void write_word(template_run *run, text *out, const char *word)
{
    template_write(run, out, word, strlen(word));
}

static void write_quoted(template_run *run, text *out, const value *string)
{
    static const char escaped[] = "\"\\\b\f\n\r\t";
    span bytes = json_bytes(run->memory, string->string, string->length);
    write_word(run, out, "\"");
    for (const unsigned char *at = bytes.bytes; at < bytes.bytes + bytes.size; at++) {
        const char *known = *at ? strchr(escaped, *at) : NULL;
        char spelt[8] = {(char)*at};
        if (known)
            snprintf(spelt, sizeof spelt, "\\%c", "\"\\bfnrt"[known - escaped]);
        else if (*at < ' ')
            snprintf(spelt, sizeof spelt, "\\u%04x", *at);
        write_word(run, out, spelt);
    }
    write_word(run, out, "\"");
}

/* As Python's repr() spells it. The two noncharacters that stand in for others stay. */
static void write_literal(template_run *run, text *out, const value *string)
{
    enum { FIRST_STAND_IN = 0x10fffe };
    span bytes = json_bytes(run->memory, string->string, string->length);
    const char *quote = strchr(string->string, '\'') && !strchr(string->string, '"') ? "\"" : "'";
    write_word(run, out, quote);
    for (size_t at = 0, length; at < bytes.size; at += length) {
        uint32_t character = 0;
        length = utf8_decode(bytes.bytes + at, bytes.size - at, &character);
        utf8proc_category_t category = utf8proc_category((int32_t)character);
        bool is_visible = (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) ||
                          character == ' ' || character >= FIRST_STAND_IN;
        char spelt[12] = "";
        if (character == '\\' || character == (uint32_t)*quote)
            snprintf(spelt, sizeof spelt, "\\%c", (char)character);
        else if (character == '\t' || character == '\n' || character == '\r')
            snprintf(spelt, sizeof spelt, "\\%c", "tn..r"[character - '\t']);
        else if (!is_visible)
            snprintf(spelt, sizeof spelt,
                     character > 0xffff ? "\\U%08x"
                     : character > 0xff ? "\\u%04x"
                                        : "\\x%02x",
                     character);
        else
            memcpy(spelt, bytes.bytes + at, length);
        write_word(run, out, spelt);
    }
    write_word(run, out, quote);
}

static void write_container(template_run *run, text *out, const value *container)
{
    const char *brackets = container->is_tuple ? "()" : container->kind == VALUE_LIST ? "[]" : "{}";
    template_descend(run);
    template_write(run, out, brackets, 1);
    for (int i = 0; i < container->items.count; i++) {
        value *item = container->items.items[i];
        write_word(run, out, i ? ", " : "");
        if (container->keys.count) {
            write_literal(run, out, container->keys.items[i]);
            write_word(run, out, ": ");
        }
        if (item->kind == VALUE_STRING || item->kind == VALUE_UNDEFINED)
            write_literal(run, out, value_expect(run, item, VALUE_STRING));
        else
            write_word(run, out, value_printed(run, item)->string);
    }
    write_word(run, out, container->is_tuple && container->items.count == 1 ? "," : "");
    write_word(run, out, brackets + 1);
    run->depth--;
}

value *value_printed(template_run *run, value *subject)
{
    text out = {.memory = &run->memory->arena};
    if (subject->kind == VALUE_NONE)
        write_word(run, &out, "None");
    else if (subject->kind == VALUE_BOOLEAN)
        write_word(run, &out, subject->integer ? "True" : "False");
    else if (subject->kind == VALUE_INTEGER)
        text_printf(&out, "%lld", (long long)subject->integer);
    else if (subject->kind == VALUE_REAL)
        write_word(run, &out, spell_real(run->memory, subject->real));
    else if (subject->kind == VALUE_LIST || subject->kind == VALUE_DICT)
        write_container(run, &out, subject);
    else if (subject->kind != VALUE_UNDEFINED)
        return value_expect(run, subject, VALUE_STRING);
    return value_string(run, text_string(&out), out.length);
}

static void start_line(template_run *run, text *out, int64_t indent, int level)
{
    write_word(run, out, indent < 0 ? "" : "\n");
    for (int i = 0; i < level; i++)
        for (int64_t space = 0; space < indent; space++)
            write_word(run, out, " ");
}

static void write_json(template_run *run, text *out, value *subject, int64_t indent, int level)
{
    bool is_list = subject->kind == VALUE_LIST;
    if (subject->kind == VALUE_NONE) {
        write_word(run, out, "null");
    } else if (subject->kind == VALUE_BOOLEAN) {
        write_word(run, out, subject->integer ? "true" : "false");
    } else if (subject->kind == VALUE_INTEGER || subject->kind == VALUE_REAL) {
        write_word(run, out, value_printed(run, subject)->string);
    } else if (!is_list && subject->kind != VALUE_DICT) {
        write_quoted(run, out, value_expect(run, subject, VALUE_STRING));
    } else {
        template_descend(run);
        write_word(run, out, is_list ? "[" : "{");
        for (int i = 0; i < subject->items.count; i++) {
            if (i > 0)
                write_word(run, out, indent < 0 ? ", " : ",");
            start_line(run, out, indent, level + 1);
            if (!is_list) {
                write_quoted(run, out, subject->keys.items[i]);
                write_word(run, out, ": ");
            }
            write_json(run, out, subject->items.items[i], indent, level + 1);
        }
        if (subject->items.count)
            start_line(run, out, indent, level);
        write_word(run, out, is_list ? "]" : "}");
        run->depth--;
    }
}

value *value_as_json(template_run *run, value *subject, int64_t indent)
{
    text out = {.memory = &run->memory->arena};
    write_json(run, &out, subject, indent, 0);
    return value_string(run, text_string(&out), out.length);
}
