/* Spells values as Python's str() and json.dumps() do. */
#include "apps/lm/template/value.h"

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

value *value_printed(template_run *run, value *subject)
{
    const char *spelt = "";
    if (subject->kind == VALUE_NONE)
        spelt = "None";
    else if (subject->kind == VALUE_BOOLEAN)
        spelt = subject->integer ? "True" : "False";
    else if (subject->kind == VALUE_INTEGER)
        spelt = pool_format(run->memory, "%lld", (long long)subject->integer);
    else if (subject->kind == VALUE_REAL)
        spelt = spell_real(run->memory, subject->real);
    else if (subject->kind != VALUE_UNDEFINED)
        return value_expect(run, subject, VALUE_STRING);
    return value_string(run, spelt, strlen(spelt));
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
