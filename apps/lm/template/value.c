/* Makes, compares and indexes values, and keeps a run within its limits. */
#include "apps/lm/template/value.h"

#include <string.h>

enum { MAX_WORK = 256 << 20 };

void template_fail(const template_run *run, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_escape(run->memory->error, REEL_INVALID, "line %d of the chat template: %s", run->line,
                 cause);
}

void template_spend(template_run *run, size_t work)
{
    run->work += work;
    if (run->work > MAX_WORK)
        template_fail(run, "it takes too much time or memory");
}

void template_descend(template_run *run)
{
    template_spend(run, sizeof(value));
    if (++run->depth > MAX_TEMPLATE_DEPTH)
        template_fail(run, "it nests more than %d deep", MAX_TEMPLATE_DEPTH);
}

void template_write(template_run *run, text *out, const char *bytes, size_t length)
{
    template_spend(run, 2 * length); /* a growing text leaves its old room behind */
    text_append(out, bytes, length);
}

value *value_new(template_run *run, value_kind kind)
{
    template_spend(run, sizeof(value));
    value *made = POOL_NEW(run->memory, value, 1);
    made->kind = kind;
    made->string = "";
    return made;
}

value *value_undefined(template_run *run, const char *name)
{
    value *made = value_new(run, VALUE_UNDEFINED);
    made->string = name;
    return made;
}

value *value_boolean(template_run *run, bool truth)
{
    value *made = value_new(run, VALUE_BOOLEAN);
    made->integer = truth;
    return made;
}

value *value_integer(template_run *run, int64_t integer)
{
    value *made = value_new(run, VALUE_INTEGER);
    made->integer = integer;
    return made;
}

value *value_string(template_run *run, const char *bytes, size_t length)
{
    template_spend(run, length);
    value *made = value_new(run, VALUE_STRING);
    made->string = pool_string(run->memory, bytes, length);
    made->length = length;
    return made;
}

value *value_from_json(template_run *run, const json_t *json)
{
    if (json_is_string(json))
        return value_string(run, json_string_value(json), json_string_length(json));
    if (json_is_integer(json))
        return value_integer(run, json_integer_value(json));
    if (json_is_boolean(json))
        return value_boolean(run, json_is_true(json));
    value *made = value_new(run, json_is_real(json) ? VALUE_REAL : VALUE_NONE);
    made->real = json_real_value(json);
    if (json_is_array(json) || json_is_object(json))
        made->kind = json_is_array(json) ? VALUE_LIST : VALUE_DICT;
    template_descend(run);
    for (size_t i = 0; i < json_array_size(json); i++)
        value_append(run, made, value_from_json(run, json_array_get(json, i)));
    const char *key;
    json_t *item;
    json_object_foreach ((json_t *)json, key, item)
        value_set(run, made, key, value_from_json(run, item));
    run->depth--;
    return made;
}

void value_append(template_run *run, value *list, value *item)
{
    template_spend(run, 4 * sizeof item);
    LIST_PUSH(&run->memory->arena, list->items, item);
}

static int index_of_key(template_run *run, const value *dict, const char *key)
{
    template_spend(run, (size_t)(dict->keys.count + 1) * (strlen(key) + 1));
    for (int i = 0; i < dict->keys.count; i++)
        if (strcmp(dict->keys.items[i]->string, key) == 0)
            return i;
    return -1;
}

void value_set(template_run *run, value *dict, const char *key, value *item)
{
    int index = index_of_key(run, dict, key);
    if (index >= 0) {
        dict->items.items[index] = item;
        return;
    }
    value *name = value_string(run, key, strlen(key));
    LIST_PUSH(&run->memory->arena, dict->keys, name);
    value_append(run, dict, item);
}

value *value_find(template_run *run, const value *dict, const char *key)
{
    int index = index_of_key(run, dict, key);
    return index < 0 ? NULL : dict->items.items[index];
}

value *value_expect(template_run *run, value *subject, value_kind kind)
{
    static const char *const names[] = {"undefined",   "none",      "a boolean", "an integer",
                                        "a real",      "a string",  "a list",    "a mapping",
                                        "a namespace", "a function"};
    if (subject->kind == kind)
        return subject;
    if (subject->kind == VALUE_UNDEFINED)
        template_fail(run, "'%.100s' is undefined", subject->string);
    template_fail(run, "there is %s where %s is needed", names[subject->kind], names[kind]);
}

bool value_is_true(const value *subject)
{
    return subject->integer || subject->real != 0 || subject->length || subject->items.count ||
           subject->kind >= VALUE_NAMESPACE;
}

static bool is_number(const value *subject)
{
    return subject->kind >= VALUE_BOOLEAN && subject->kind <= VALUE_REAL;
}

bool value_equals(template_run *run, const value *a, const value *b)
{
    if (is_number(a) && is_number(b))
        return a->kind == VALUE_REAL || b->kind == VALUE_REAL
                   ? a->real + (double)a->integer == b->real + (double)b->integer
                   : a->integer == b->integer;
    if (a->kind >= VALUE_NAMESPACE)
        return a == b;
    template_spend(run, a->length);
    bool equal = a->kind == b->kind && a->items.count == b->items.count && a->length == b->length &&
                 memcmp(a->string, b->string, a->length) == 0;
    template_descend(run);
    for (int i = 0; equal && i < a->items.count; i++) {
        const value *other =
            a->keys.count ? value_find(run, b, a->keys.items[i]->string) : b->items.items[i];
        equal = other && value_equals(run, a->items.items[i], other);
    }
    run->depth--;
    return equal;
}

bool value_contains(template_run *run, value *whole, value *part)
{
    if (whole->kind == VALUE_STRING) {
        template_spend(run, whole->length + part->length);
        return strstr(whole->string, value_expect(run, part, VALUE_STRING)->string) != NULL;
    }
    const value *elements = value_elements(run, whole);
    template_spend(run, (size_t)elements->items.count * sizeof part);
    FOR_EACH (element, elements->items)
        if (value_equals(run, *element, part))
            return true;
    return false;
}

value *value_elements(template_run *run, value *subject)
{
    if (subject->kind != VALUE_UNDEFINED && subject->kind != VALUE_STRING &&
        subject->kind != VALUE_DICT)
        return value_expect(run, subject, VALUE_LIST);
    value *list = value_new(run, VALUE_LIST);
    FOR_EACH (key, subject->keys)
        value_append(run, list, *key);
    for (size_t start = 0, stop = 1; start < subject->length; start = stop++) {
        while ((subject->string[stop] & 0xc0) == 0x80)
            stop++;
        value_append(run, list, value_string(run, subject->string + start, stop - start));
    }
    return list;
}

value *value_at(template_run *run, value *subject, value *key)
{
    if (subject->kind == VALUE_UNDEFINED)
        value_expect(run, subject, VALUE_DICT);
    value *found = key->kind == VALUE_STRING ? value_find(run, subject, key->string) : NULL;
    bool is_index = key->kind == VALUE_INTEGER || key->kind == VALUE_BOOLEAN;
    if (is_index && (subject->kind == VALUE_LIST || subject->kind == VALUE_STRING)) {
        const value *list = value_elements(run, subject);
        int64_t index = key->integer < 0 ? key->integer + list->items.count : key->integer;
        found = index >= 0 && index < list->items.count ? list->items.items[index] : NULL;
    }
    return found ? found : value_undefined(run, is_index ? "an element" : key->string);
}

static int64_t slice_bound(template_run *run, value *bound, int64_t count, bool is_backward,
                           int64_t otherwise)
{
    if (bound->kind == VALUE_NONE)
        return otherwise;
    int64_t index = value_expect(run, bound, VALUE_INTEGER)->integer;
    index += index < 0 ? count : 0;
    if (index < 0)
        return -(int64_t)is_backward;
    return index < count ? index : count - is_backward;
}

value *value_slice(template_run *run, value *subject, value *const bounds[3])
{
    bool is_string = subject->kind == VALUE_STRING;
    const value *list =
        is_string ? value_elements(run, subject) : value_expect(run, subject, VALUE_LIST);
    int64_t count = list->items.count;
    int64_t step =
        bounds[2]->kind == VALUE_NONE ? 1 : value_expect(run, bounds[2], VALUE_INTEGER)->integer;
    if (step == 0 || step > INT32_MAX || step < INT32_MIN)
        template_fail(run, "a slice's step is %lld", (long long)step);
    int64_t at = slice_bound(run, bounds[0], count, step < 0, step < 0 ? count - 1 : 0);
    int64_t stop = slice_bound(run, bounds[1], count, step < 0, step < 0 ? -1 : count);
    value *part = value_new(run, VALUE_LIST);
    text joined = {.memory = &run->memory->arena};
    for (; step < 0 ? at > stop : at < stop; at += step) {
        value *element = list->items.items[at];
        if (is_string)
            template_write(run, &joined, element->string, element->length);
        else
            value_append(run, part, element);
    }
    return is_string ? value_string(run, text_string(&joined), joined.length) : part;
}
