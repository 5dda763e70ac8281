/* The filters, methods, tests and functions, and one table of them. */
#include "apps/lm/template/builtins.h"

#include "apps/common/unicode.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */

/* It is undefined if it was left out. */
static value *argument(const template_call *call, int index)
{
    return index < call->given->items.count ? call->given->items.items[index]
                                            : value_undefined(call->run, "an argument");
}

static value *argument_as(const template_call *call, int index, value_kind kind)
{
    return value_expect(call->run, argument(call, index), kind);
}

static bool is_given(const template_call *call, int index)
{
    return index < call->given->items.count && argument(call, index)->kind != VALUE_NONE;
}

static bool is_named(const template_call *call, const char *name)
{
    return strcmp(call->name, name) == 0;
}

static value *string_of(const template_call *call, const text *out)
{
    return value_string(call->run, text_string(out), out->length);
}

/* Python's str.isspace(). */
static bool is_space(uint32_t character)
{
    utf8proc_category_t category = utf8proc_category((int32_t)character);
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= 0x1f) ||
           character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* The bytes of the character at `at` if it is to be stripped, and otherwise 0. */
static size_t stripped_at(const template_call *call, const value *subject, size_t at)
{
    uint32_t character = 0;
    size_t length =
        utf8_decode((const unsigned char *)subject->string + at, subject->length - at, &character);
    if (!is_given(call, 1))
        return is_space(character) ? length : 0;
    const value *set = argument_as(call, 1, VALUE_STRING);
    template_spend(call->run, set->length);
    return memmem(set->string, set->length, subject->string + at, length) ? length : 0;
}

static value *strip(const template_call *call)
{
    const value *subject = value_printed(call->run, argument(call, 0));
    template_spend(call->run, subject->length);
    size_t start = 0;
    size_t stop = subject->length;
    for (size_t length; !is_named(call, "rstrip") && (length = stripped_at(call, subject, start));)
        start += length;
    while (!is_named(call, "lstrip") && stop > start) {
        size_t last = stop - 1;
        while (last > start && (subject->string[last] & 0xc0) == 0x80)
            last--;
        if (!stripped_at(call, subject, last))
            break;
        stop = last;
    }
    return value_string(call->run, subject->string + start, stop - start);
}

static value *split_at(const template_call *call, int64_t most_cuts)
{
    const value *subject = value_printed(call->run, argument(call, 0));
    const value *separator = argument_as(call, 1, VALUE_STRING);
    if (separator->length == 0)
        template_fail(call->run, "%s is given an empty string", call->name);
    template_spend(call->run, subject->length + separator->length);
    value *parts = value_new(call->run, VALUE_LIST);
    const char *at = subject->string;
    for (const char *found;
         parts->items.count != most_cuts && (found = strstr(at, separator->string));
         at = found + separator->length)
        value_append(call->run, parts, value_string(call->run, at, (size_t)(found - at)));
    value_append(call->run, parts, value_string(call->run, at, strlen(at)));
    return parts;
}

static value *split(const template_call *call)
{
    return split_at(call, is_given(call, 2) ? argument_as(call, 2, VALUE_INTEGER)->integer : -1);
}

static value *joined(const template_call *call, const value *parts, const value *separator)
{
    text out = {.memory = &call->run->memory->arena};
    for (int i = 0; i < parts->items.count; i++) {
        const value *part = value_printed(call->run, parts->items.items[i]);
        template_spend(call->run, sizeof part);
        template_write(call->run, &out, separator->string, i ? separator->length : 0);
        template_write(call->run, &out, part->string, part->length);
    }
    return string_of(call, &out);
}

static value *join(const template_call *call)
{
    return joined(call, value_elements(call->run, argument(call, 0)),
                  value_printed(call->run, argument(call, 1)));
}

static value *replace(const template_call *call)
{
    return joined(call, split_at(call, -1), argument_as(call, 2, VALUE_STRING));
}

static value *has_end(const template_call *call)
{
    const value *subject = argument(call, 0);
    const value *end = argument_as(call, 1, VALUE_STRING);
    template_spend(call->run, end->length);
    size_t at = is_named(call, "endswith") ? subject->length - end->length : 0;
    return value_boolean(call->run,
                         end->length <= subject->length &&
                             memcmp(subject->string + at, end->string, end->length) == 0);
}

static value *change_case(const template_call *call)
{
    const value *subject = value_printed(call->run, argument(call, 0));
    text out = {.memory = &call->run->memory->arena};
    for (size_t i = 0; i < subject->length; i++) {
        unsigned char byte = (unsigned char)subject->string[i];
        if (byte >= 0x80)
            template_fail(call->run, "%s is supported only for ASCII", call->name);
        bool is_upper = is_named(call, "upper") || (i == 0 && is_named(call, "capitalize"));
        template_write(call->run, &out, &(char){(char)(is_upper ? toupper(byte) : tolower(byte))},
                       1);
    }
    return string_of(call, &out);
}

static value *to_string(const template_call *call)
{
    return value_printed(call->run, argument(call, 0));
}

static value *to_markup(const template_call *call)
{
    const value *plain = to_string(call);
    value *marked = value_string(call->run, plain->string, plain->length);
    marked->is_markup = true;
    return marked;
}

static value *to_json(const template_call *call)
{
    const value *escapes = value_find(call->run, call->keywords, "ensure_ascii");
    if (escapes && value_is_true(escapes))
        template_fail(call->run, "tojson with ensure_ascii=True is not supported");
    value *indent = value_find(call->run, call->keywords, "indent");
    if (!indent || indent->kind == VALUE_NONE)
        return value_as_json(call->run, argument(call, 0), -1);
    int64_t spaces = value_expect(call->run, indent, VALUE_INTEGER)->integer;
    return value_as_json(call->run, argument(call, 0), spaces > 0 ? spaces : 0);
}

static value *to_list(const template_call *call)
{
    return value_elements(call->run, argument(call, 0));
}

static value *length(const template_call *call)
{
    const value *subject = argument(call, 0);
    if (subject->kind != VALUE_STRING)
        return value_integer(call->run, to_list(call)->items.count);
    template_spend(call->run, subject->length);
    int64_t characters = 0;
    for (size_t i = 0; i < subject->length; i++)
        characters += (subject->string[i] & 0xc0) != 0x80;
    return value_integer(call->run, characters);
}

static value *first_or_last(const template_call *call)
{
    return value_at(call->run, to_list(call),
                    value_integer(call->run, is_named(call, "last") ? -1 : 0));
}

static value *with_default(const template_call *call)
{
    value *subject = argument(call, 0);
    bool is_lacking = subject->kind == VALUE_UNDEFINED ||
                      (value_is_true(argument(call, 2)) && !value_is_true(subject));
    if (!is_lacking)
        return subject;
    return call->given->items.count > 1 ? argument(call, 1) : value_string(call->run, "", 0);
}

static value *entries(const template_call *call)
{
    const value *dict = argument_as(call, 0, VALUE_DICT);
    value *list = value_new(call->run, VALUE_LIST);
    for (int i = 0; i < dict->keys.count; i++) {
        value *pair = value_new(call->run, VALUE_LIST);
        pair->is_tuple = true;
        value_append(call->run, pair, dict->keys.items[i]);
        value_append(call->run, pair, dict->items.items[i]);
        value_append(call->run, list,
                     is_named(call, "keys") || is_named(call, "values")
                         ? pair->items.items[is_named(call, "values")]
                         : pair);
    }
    return list;
}

/* By key, whatever its case, and stably. */
static value *sorted_entries(const template_call *call)
{
    value *list = entries(call);
    value **pairs = list->items.items;
    for (int i = 0; i < list->items.count; i++) {
        value *pair = pairs[i];
        const value *key = change_case(&(template_call){call->run, call->name, pair, NULL});
        int at = i;
        template_spend(call->run, (size_t)i * (key->length + 1));
        for (; at > 0 && strcasecmp(pairs[at - 1]->items.items[0]->string, key->string) > 0; at--)
            pairs[at] = pairs[at - 1];
        pairs[at] = pair;
    }
    return list;
}

static value *get(const template_call *call)
{
    value *found =
        value_find(call->run, argument(call, 0), argument_as(call, 1, VALUE_STRING)->string);
    if (found)
        return found;
    return is_given(call, 2) ? argument(call, 2) : value_new(call->run, VALUE_NONE);
}

static value *attribute_of(const template_call *call, value *element, value *name)
{
    if (strchr(name->string, '.'))
        template_fail(call->run, "%s of a dotted attribute is not supported", call->name);
    return value_at(call->run, element, name);
}

/* select, reject, selectattr and rejectattr. */
static value *sift(const template_call *call)
{
    int test_index = strstr(call->name, "attr") ? 2 : 1;
    const value *elements = to_list(call);
    value *kept = value_new(call->run, VALUE_LIST);
    FOR_EACH (element, elements->items) {
        value *verdict =
            test_index == 2 ? attribute_of(call, *element, argument(call, 1)) : *element;
        template_spend(call->run, sizeof verdict);
        if (is_given(call, test_index)) {
            template_call test = {call->run, argument_as(call, test_index, VALUE_STRING)->string,
                                  value_new(call->run, VALUE_LIST), call->keywords};
            value_append(call->run, test.given, verdict);
            if (call->given->items.count > test_index + 1)
                value_append(call->run, test.given, argument(call, test_index + 1));
            verdict = builtin_call(&test, AS_TEST);
        }
        if (value_is_true(verdict) == (call->name[0] == 's'))
            value_append(call->run, kept, *element);
    }
    return kept;
}

static value *map_attribute(const template_call *call)
{
    value *name = value_find(call->run, call->keywords, "attribute");
    if (!name)
        template_fail(call->run, "map needs an attribute");
    const value *elements = to_list(call);
    value *mapped = value_new(call->run, VALUE_LIST);
    FOR_EACH (element, elements->items)
        value_append(call->run, mapped, attribute_of(call, *element, name));
    return mapped;
}

static value *is_equal(const template_call *call)
{
    return builtin_operator(call->run, "==", argument(call, 0), argument(call, 1));
}

static value *is_in(const template_call *call)
{
    return builtin_operator(call->run, "in", argument(call, 0), argument(call, 1));
}

static value *is_truth(const template_call *call)
{
    const value *subject = argument(call, 0);
    return value_boolean(call->run, subject->kind == VALUE_BOOLEAN &&
                                        subject->integer == is_named(call, "true"));
}

static value *range(const template_call *call)
{
    bool has_start = is_given(call, 1);
    int64_t at = has_start ? argument_as(call, 0, VALUE_INTEGER)->integer : 0;
    int64_t stop = argument_as(call, has_start, VALUE_INTEGER)->integer;
    int64_t step = is_given(call, 2) ? argument_as(call, 2, VALUE_INTEGER)->integer : 1;
    value *list = value_new(call->run, VALUE_LIST);
    while (step < 0 ? at > stop : at < stop) {
        value_append(call->run, list, value_integer(call->run, at));
        if (list->items.count > MAX_RANGE || __builtin_add_overflow(at, step, &at))
            template_fail(call->run, "a range is too large");
    }
    return list;
}

static value *make_namespace(const template_call *call)
{
    call->keywords->kind = VALUE_NAMESPACE;
    return call->keywords;
}

static value *raise_exception(const template_call *call)
{
    template_fail(call->run, "it says \"%.800s\"", to_string(call)->string);
}

static value *format_now(const template_call *call)
{
    time_t now = time(NULL);
    struct tm local;
    char spelt[256];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t size = strftime(spelt, sizeof spelt, argument_as(call, 0, VALUE_STRING)->string,
                           localtime_r(&now, &local));
#pragma GCC diagnostic pop
    return value_string(call->run, spelt, size);
}

#define KIND(name) (1U << VALUE_##name)
#define CONTAINERS (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(DICT))

typedef struct {
    const char *name;
    unsigned uses;
    int most_arguments;                        /* with the subject */
    value *(*call)(const template_call *call); /* NULL for a test of the subject's kind */
    unsigned kinds;                            /* that pass that test, or that have the method */
    const char *keywords[2];                   /* that it takes, as globs */
} builtin;

static const builtin builtins[] = {
    {"trim", AS_FILTER, 2, .call = strip},
    {"strip", AS_METHOD, 2, strip, .kinds = KIND(STRING)},
    {"lstrip", AS_METHOD, 2, strip, .kinds = KIND(STRING)},
    {"rstrip", AS_METHOD, 2, strip, .kinds = KIND(STRING)},
    {"split", AS_METHOD, 3, split, .kinds = KIND(STRING)},
    {"startswith", AS_METHOD, 2, has_end, .kinds = KIND(STRING)},
    {"endswith", AS_METHOD, 2, has_end, .kinds = KIND(STRING)},
    {"replace", AS_FILTER | AS_METHOD, 3, replace, .kinds = KIND(STRING)},
    {"upper", AS_FILTER | AS_METHOD, 1, change_case, .kinds = KIND(STRING)},
    {"lower", AS_FILTER | AS_METHOD, 1, change_case, .kinds = KIND(STRING)},
    {"capitalize", AS_FILTER | AS_METHOD, 1, change_case, .kinds = KIND(STRING)},
    {"items", AS_FILTER | AS_METHOD, 1, entries, .kinds = KIND(DICT)},
    {"dictsort", AS_FILTER, 1, .call = sorted_entries},
    {"keys", AS_METHOD, 1, entries, .kinds = KIND(DICT)},
    {"values", AS_METHOD, 1, entries, .kinds = KIND(DICT)},
    {"get", AS_METHOD, 3, get, .kinds = KIND(DICT)},
    {"join", AS_FILTER, 2, .call = join},
    {"string", AS_FILTER, 1, .call = to_string},
    {"safe", AS_FILTER, 1, .call = to_markup},
    {"tojson", AS_FILTER, 1, to_json, .keywords = {"indent", "ensure_ascii"}},
    {"list", AS_FILTER, 1, .call = to_list},
    {"length", AS_FILTER, 1, .call = length},
    {"count", AS_FILTER, 1, .call = length},
    {"first", AS_FILTER, 1, .call = first_or_last},
    {"last", AS_FILTER, 1, .call = first_or_last},
    {"default", AS_FILTER, 3, .call = with_default},
    {"select", AS_FILTER, 3, .call = sift},
    {"reject", AS_FILTER, 3, .call = sift},
    {"selectattr", AS_FILTER, 4, .call = sift},
    {"rejectattr", AS_FILTER, 4, .call = sift},
    {"map", AS_FILTER, 1, map_attribute, .keywords = {"attribute"}},
    {"defined", AS_TEST, 1, .kinds = ~KIND(UNDEFINED)},
    {"undefined", AS_TEST, 1, .kinds = KIND(UNDEFINED)},
    {"none", AS_TEST, 1, .kinds = KIND(NONE)},
    {"boolean", AS_TEST, 1, .kinds = KIND(BOOLEAN)},
    {"integer", AS_TEST, 1, .kinds = KIND(INTEGER)},
    {"number", AS_TEST, 1, .kinds = KIND(BOOLEAN) | KIND(INTEGER) | KIND(REAL)},
    {"string", AS_TEST, 1, .kinds = KIND(STRING)},
    {"mapping", AS_TEST, 1, .kinds = KIND(DICT)},
    {"iterable", AS_TEST, 1, .kinds = CONTAINERS},
    {"sequence", AS_TEST, 1, .kinds = CONTAINERS},
    {"true", AS_TEST, 1, .call = is_truth},
    {"false", AS_TEST, 1, .call = is_truth},
    {"equalto", AS_TEST, 2, .call = is_equal},
    {"eq", AS_TEST, 2, .call = is_equal},
    {"==", AS_TEST, 2, .call = is_equal},
    {"in", AS_TEST, 2, .call = is_in},
    {"range", AS_FUNCTION, 3, .call = range},
    {"namespace", AS_FUNCTION, 0, make_namespace, .keywords = {"*"}},
    {"raise_exception", AS_FUNCTION, 1, .call = raise_exception},
    {"strftime_now", AS_FUNCTION, 1, .call = format_now},
};

static const builtin *find_builtin(const char *name, builtin_use use)
{
    for (int i = 0; i < COUNT_OF(builtins); i++)
        if (builtins[i].uses & use && strcmp(builtins[i].name, name) == 0)
            return &builtins[i];
    return NULL;
}

bool builtin_exists(const char *name, builtin_use use)
{
    return find_builtin(name, use) != NULL;
}

static bool takes_keyword(const builtin *called, const char *name)
{
    for (int i = 0; i < COUNT_OF(called->keywords) && called->keywords[i]; i++)
        if (fnmatch(called->keywords[i], name, 0) == 0)
            return true;
    return false;
}

value *builtin_call(const template_call *call, builtin_use use)
{
    const builtin *found = find_builtin(call->name, use);
    if (!found)
        template_fail(call->run, "%.100s is not supported", call->name);
    if (call->given->items.count > found->most_arguments)
        template_fail(call->run, "%s with so many arguments is not supported", call->name);
    FOR_EACH (key, call->keywords->keys)
        if (!takes_keyword(found, (*key)->string))
            template_fail(call->run, "%s with %.100s is not supported", call->name, (*key)->string);
    bool suits = found->kinds >> argument(call, 0)->kind & 1;
    if (use == AS_METHOD && !suits)
        value_expect(call->run, argument(call, 0), (value_kind)__builtin_ctz(found->kinds));
    return found->call ? found->call(call) : value_boolean(call->run, suits);
}
