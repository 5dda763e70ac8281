/* A recursive-descent reader that computes each value as it goes. Every function leaves `at` on
 * the next token, and returns NULL once an error is set.
 *
 * Python does not compute a branch that is not taken, and `a if c else b` shows only after `a`
 * whether it is. So what cannot be computed becomes a value, a failure, which is an error only if
 * it is used.
 */
#include "apps/nanogpt/python/config.h"

#include "apps/common/unicode.h"
#include "apps/nanogpt/python/operators.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 100, MAX_NAMES = 4096, MAX_STRING_BYTES = 64 << 20 };

typedef struct {
    config_names *names;
    arena *memory;
    const char *at;
    int brackets; /* inside them a line end is only space */
    int depth;
    size_t string_bytes; /* all that were built: joins can double a string on every line */
} reader;

static py_value *expression(reader *in);

config_binding *config_find(const config_names *names, const char *name)
{
    FOR_EACH (binding, names->bindings)
        if (strcmp(binding->name, name) == 0)
            return binding;
    return NULL;
}

void config_set(config_names *names, const char *name, py_value *value, const char *origin)
{
    config_binding *binding = config_find(names, name);
    if (!binding) {
        LIST_PUSH(names->memory, names->bindings, (config_binding){.name = name});
        binding = &names->bindings.items[names->bindings.count - 1];
    }
    binding->value = value;
    binding->origin = origin;
}

/* Tokens. */

static bool in_name(char character)
{
    unsigned char byte = (unsigned char)character;
    return isalnum(byte) || byte == '_' || byte >= 0x80;
}

static void skip_space(reader *in)
{
    for (;;) {
        if (*in->at == '#')
            in->at += strcspn(in->at, "\n");
        else if (in->at[0] == '\\' && in->at[1] == '\n')
            in->at += 2;
        else if (*in->at && strchr(in->brackets ? " \t\f\n" : " \t\f", *in->at))
            in->at++;
        else
            return;
    }
}

static bool take(reader *in, const char *token)
{
    size_t length = strlen(token);
    if (strncmp(in->at, token, length) != 0 || (in_name(token[0]) && in_name(in->at[length])))
        return false;
    in->at += length;
    skip_space(in);
    return true;
}

static py_value *unexpected(const reader *in, const char *wanted)
{
    size_t length = strcspn(in->at, "\n");
    if (length == 0)
        refuse(in->memory->error, "expected %s before the end of the line", wanted);
    else
        refuse(in->memory->error, "expected %s, found: %.*s", wanted,
               length < 80 ? (int)length : 80, in->at);
    return NULL;
}

/* A name such as `batch_size` or `time.time`; NULL, with no error, if none stands here. */
static const char *take_name(reader *in)
{
    const char *start = in->at;
    if (!in_name(*start) || isdigit((unsigned char)*start))
        return NULL;
    while (in_name(*in->at) || *in->at == '.')
        in->at++;
    const char *name = arena_printf(in->memory, "%.*s", (int)(in->at - start), start);
    skip_space(in);
    return name;
}

static bool within_budget(reader *in, size_t string_bytes)
{
    in->string_bytes += string_bytes;
    return in->string_bytes <= MAX_STRING_BYTES ||
           refuse(in->memory->error, "the strings built so far exceed the limit of %d MiB",
                  MAX_STRING_BYTES >> 20);
}

static bool is_failure(const py_value *value)
{
    return py_is(value, PY_NAME); /* which no config can build */
}

/* Makes a failure of the NULL that a computation gave, and of its error. */
static py_value *computed(reader *in, py_value *value)
{
    if (value)
        return within_budget(in, value->length) ? value : NULL;
    value = py_new(in->memory, PY_NAME);
    value->string = arena_string(in->memory, in->memory->error->message);
    error_clear(in->memory->error);
    return within_budget(in, strlen(value->string)) ? value : NULL;
}

static py_value *apply(reader *in, const char *symbol, py_value *left, py_value *right)
{
    if (!left || !right)
        return NULL;
    if (is_failure(left))
        return left;
    if (strcmp(symbol, "and") == 0 || strcmp(symbol, "or") == 0)
        return py_truth(left) == (strcmp(symbol, "or") == 0) ? left : right;
    return is_failure(right) ? right : computed(in, py_binary(in->memory, symbol, left, right));
}

static py_value *used(const reader *in, py_value *value)
{
    if (is_failure(value))
        refuse(in->memory->error, "%s", value->string);
    return is_failure(value) ? NULL : value;
}

/* Literals. */

static py_value *number(reader *in)
{
    text digits = {.memory = in->memory};
    bool hexadecimal = in->at[0] == '0' && tolower((unsigned char)in->at[1]) == 'x';
    for (bool signable = false;
         in_name(*in->at) || *in->at == '.' || (signable && (*in->at == '-' || *in->at == '+'));
         in->at++) {
        signable = !hexadecimal && tolower((unsigned char)*in->at) == 'e';
        text_append(&digits, in->at, *in->at != '_');
    }
    skip_space(in);
    char *end;
    errno = 0;
    py_value *value =
        !hexadecimal && strpbrk(text_string(&digits), ".eE")
            ? py_float(in->memory, strtod(text_string(&digits), &end))
            : py_int(in->memory, strtoll(text_string(&digits), &end, hexadecimal ? 16 : 10));
    if (*end == '\0' && (errno == 0 || value->kind == PY_FLOAT))
        return value;
    refuse(in->memory->error, "%s %s", text_string(&digits),
           *end ? "is not a number" : "does not fit in 64 bits");
    return NULL;
}

static bool numbered_character(reader *in, int base, int most_digits, text *out)
{
    char digits[9] = "";
    int count = 0;
    while (count < most_digits && *in->at &&
           strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", *in->at))
        digits[count++] = *in->at++;
    unsigned long character = strtoul(digits, NULL, base);
    bool surrogate = character >= 0xd800 && character < 0xe000;
    if ((base == 16 && count < most_digits) || !character || character >= UNICODE_LIMIT ||
        surrogate)
        return refuse(in->memory->error,
                      "a backslash in a string starts no valid escape; write \\\\ for a backslash");
    utf8_append(out, (uint32_t)character);
    return true;
}

/* `at` follows the backslash. */
static bool escape(reader *in, text *out)
{
    static const char letters[] = "abfnrtv\\'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char letter = *in->at;
    if (letter >= '0' && letter <= '7')
        return numbered_character(in, 8, 3, out);
    in->at++;
    if (letter == 'x' || letter == 'u' || letter == 'U')
        return numbered_character(in, 16, letter == 'x' ? 2 : 4 << (letter == 'U'), out);
    const char *known = strchr(letters, letter);
    if (known)
        text_append(out, &meanings[known - letters], 1);
    else if (letter != '\n')
        text_append(out, in->at - 2, 2);
    return true;
}

/* `at` follows the opening brace of an f-string's field. It keeps the first failure. */
static bool field(reader *in, text *out, py_value **failure)
{
    skip_space(in);
    py_value *value = expression(in);
    if (!value)
        return false;
    bool specified = *in->at == ':';
    size_t length = specified ? strcspn(in->at, "}\n") : 0;
    if (in->at[length] != '}')
        return unexpected(in, "}");
    const py_value *specification = py_string(in->memory, in->at + specified, length - specified);
    in->at += length + 1;
    if (!is_failure(value))
        value = computed(in, py_format(in->memory, value, specification->string));
    if (!value)
        return false;
    *failure = !*failure && is_failure(value) ? value : *failure;
    text_append(out, value->string, value->length);
    return true;
}

static bool at_string(const reader *in)
{
    size_t prefix = strspn(in->at, "rRfFuU");
    return prefix <= 2 && (in->at[prefix] == '"' || in->at[prefix] == '\'');
}

static bool string_piece(reader *in, text *out, py_value **failure)
{
    bool raw = false;
    bool formatted = false;
    for (; in_name(*in->at); in->at++) {
        raw |= tolower((unsigned char)*in->at) == 'r';
        formatted |= tolower((unsigned char)*in->at) == 'f';
    }
    const char *quote = in->at;
    size_t quotes = quote[1] == quote[0] && quote[2] == quote[0] ? 3 : 1;
    for (in->at += quotes; strncmp(in->at, quote, quotes) != 0;) {
        char character = *in->at;
        if (character == '\0' || (character == '\n' && quotes == 1)) {
            in->at = quote;
            return refuse(in->memory->error, "the string is never closed");
        }
        bool escaped = character == '\\' && in->at[1];
        bool doubled =
            formatted && (character == '{' || character == '}') && in->at[1] == character;
        bool opens_field = formatted && character == '{' && !doubled;
        in->at++;
        if (opens_field || (escaped && !raw)) {
            if (!(opens_field ? field(in, out, failure) : escape(in, out)))
                return false;
        } else {
            text_append(out, in->at - 1, 1U + escaped);
            in->at += escaped || doubled;
        }
    }
    in->at += quotes;
    skip_space(in);
    return true;
}

static py_value *string(reader *in)
{
    text joined = {.memory = in->memory};
    py_value *failure = NULL;
    while (at_string(in))
        if (!string_piece(in, &joined, &failure))
            return NULL;
    return failure ? failure : py_string(in->memory, joined.data, joined.length);
}

/* What stands between brackets, as a list; `at` is on the opening one. A dictionary is
 * read only to be passed over, since no key takes one. */
static py_value *bracketed(reader *in, bool *has_comma)
{
    const char *opening = in->at++;
    const char closing[] = {(char)(*opening == '(' ? ')' : *opening + 2), '\0'};
    py_value *list = py_new(in->memory, PY_LIST);
    in->brackets++;
    skip_space(in);
    while (*in->at && *in->at != *closing) {
        py_value *item = expression(in);
        if (!item)
            return NULL;
        py_append(in->memory, list, item);
        if (take(in, ",") || (*opening == '{' && take(in, ":")))
            *has_comma = true;
        else if (*in->at && *in->at != *closing)
            return unexpected(in, closing);
    }
    in->brackets--;
    if (take(in, closing)) {
        FOR_EACH (item, *list)
            if (is_failure(*item))
                return *item;
        return list;
    }
    in->at = opening;
    refuse(in->memory->error, "this %c is never closed", *opening);
    return NULL;
}

/* Expressions, from the tightest binding to the loosest. */

static py_value *named(reader *in, const char *name)
{
    bool has_comma = false;
    if (*in->at == '(') {
        py_value *arguments = bracketed(in, &has_comma);
        return !arguments || is_failure(arguments)
                   ? arguments
                   : computed(in, py_call(in->memory, name, arguments));
    }
    config_binding *binding = config_find(in->names, name);
    if (!binding) {
        refuse(in->memory->error,
               "%s is not defined (a string needs quotes; True and False need capitals)", name);
        return computed(in, NULL);
    }
    binding->was_read = true;
    return binding->value;
}

static py_value *atom(reader *in)
{
    if (at_string(in))
        return string(in);
    if (isdigit((unsigned char)in->at[*in->at == '.']))
        return number(in);
    if (*in->at && strchr("([{", *in->at)) {
        bool groups = *in->at == '(';
        bool has_comma = false;
        py_value *list = bracketed(in, &has_comma);
        return list && groups && list->count == 1 && !has_comma ? list->items[0] : list;
    }
    if (take(in, "None"))
        return py_new(in->memory, PY_NONE);
    bool truth = take(in, "True");
    if (truth || take(in, "False"))
        return py_bool(in->memory, truth);
    const char *name = take_name(in);
    return name ? named(in, name) : unexpected(in, "a value");
}

static py_value *nested(reader *in, py_value *(*rule)(reader *))
{
    if (in->depth == MAX_DEPTH) {
        refuse(in->memory->error, "the expression is nested more than %d deep", MAX_DEPTH);
        return NULL;
    }
    in->depth++;
    py_value *value = rule(in);
    in->depth--;
    return value;
}

static py_value *factor(reader *in)
{
    bool negated = take(in, "-");
    if (negated || take(in, "+"))
        return apply(in, "*", py_int(in->memory, negated ? -1 : 1), nested(in, factor));
    py_value *base = atom(in);
    return base && take(in, "**") ? apply(in, "**", base, nested(in, factor)) : base;
}

enum { COMPARISON_LEVEL = 2, LEVEL_COUNT = 6 };
static const char *const levels[LEVEL_COUNT][8] = {
    {"or"}, {"and"},    {"==", "!=", "<=", ">=", "<", ">", "is"},
    {"<<"}, {"+", "-"}, {"*", "//", "/", "%"},
};

static const char *take_operator(reader *in, int level)
{
    for (const char *const *symbol = levels[level]; *symbol; symbol++)
        if (take(in, *symbol))
            return *symbol;
    return NULL;
}

static py_value *binary(reader *in, int level)
{
    if (level == LEVEL_COUNT)
        return factor(in);
    int negations = 0;
    while (level == COMPARISON_LEVEL && take(in, "not"))
        negations++;
    py_value *left = binary(in, level + 1);
    for (const char *symbol; left && (symbol = take_operator(in, level));) {
        if (strcmp(symbol, "is") == 0)
            symbol = take(in, "not") ? "!=" : "==";
        left = apply(in, symbol, left, binary(in, level + 1));
        if (level == COMPARISON_LEVEL) /* a chain means something else in Python */
            break;
    }
    return left && negations && !is_failure(left)
               ? py_bool(in->memory, py_truth(left) != negations % 2)
               : left;
}

static py_value *conditional(reader *in)
{
    py_value *value = binary(in, 0);
    if (!value || !take(in, "if"))
        return value;
    py_value *condition = binary(in, 0);
    if (!condition)
        return NULL;
    py_value *otherwise = take(in, "else") ? expression(in) : unexpected(in, "else");
    if (otherwise && is_failure(condition))
        return condition;
    return otherwise && py_truth(condition) ? value : otherwise;
}

static py_value *expression(reader *in)
{
    return nested(in, conditional);
}

/* Statements. */

/* Takes `name =`, `name: type =` or `name *=`, and gives the operator of the last. */
static const char *take_target(reader *in, const char **symbol)
{
    static const char *const updates[] = {"+", "-", "**", "*", "//", "/", "%"};
    const char *start = in->at;
    const char *name = take_name(in);
    if (name && take(in, ":"))
        take_name(in);
    *symbol = NULL;
    for (int i = 0; name && !*symbol && i < COUNT_OF(updates); i++)
        *symbol = take(in, updates[i]) ? updates[i] : NULL;
    if (name && !strchr(name, '.') && strncmp(in->at, "==", 2) != 0 && take(in, "="))
        return name;
    in->at = start;
    return NULL;
}

static bool assignment(reader *in, const char *origin)
{
    py_value *targets = py_new(in->memory, PY_LIST);
    py_value *previous = NULL;
    const char *symbol = NULL;
    for (const char *name; !previous && (name = take_target(in, &symbol));) {
        const config_binding *updated = symbol ? config_find(in->names, name) : NULL;
        if (symbol && !updated)
            return refuse(in->memory->error, "%s is not defined", name);
        previous = updated ? updated->value : NULL;
        py_append(in->memory, targets, py_string(in->memory, name, strlen(name)));
    }
    bool has_effect = targets->count || at_string(in) || strncmp(in->at, "print(", 6) == 0;
    py_value *value = has_effect ? expression(in) : unexpected(in, "key = value");
    if (previous)
        value = apply(in, symbol, previous, value);
    value = used(in, value);
    if (in->names->bindings.count + targets->count > MAX_NAMES)
        return refuse(in->memory->error, "more than %d names are set", MAX_NAMES);
    for (int i = 0; value && i < targets->count; i++)
        config_set(in->names, targets->items[i]->string, value, origin);
    return value != NULL;
}

/* Passing over the import of a key would silently drop its value. */
static bool pass_over_import(reader *in, const char *module)
{
    in->brackets = *in->at == '(';
    take(in, "(");
    do {
        const char *name = take_name(in);
        name = take(in, "as") ? take_name(in) : name;
        if (name && config_find(in->names, name))
            return refuse(
                in->memory->error,
                "cannot import %s from %s; name that file before this one on the command line",
                name, module);
    } while (take(in, ","));
    bool bracketed = in->brackets;
    in->brackets = 0;
    return !bracketed || take(in, ")") || unexpected(in, ")");
}

static bool statement(reader *in, const char *origin)
{
    if (take(in, "from")) {
        const char *module = take_name(in);
        if (!module || !take(in, "import"))
            return unexpected(in, "import");
        if (*in->at == '*') /* passing over it would silently drop that file's settings */
            return refuse(
                in->memory->error,
                "cannot import * from %s; name that file before this one on the command line",
                module);
        if (!pass_over_import(in, module))
            return false;
    } else if (take(in, "import")) {
        in->at += strcspn(in->at, "#;\n");
    } else if (!assignment(in, origin)) {
        return false;
    }
    skip_space(in);
    return take(in, ";") || *in->at == '\n' || *in->at == '\0' ||
           unexpected(in, "the end of the line");
}

bool config_read(config_names *names, const char *path, const char *source)
{
    reader in = {.names = names, .memory = names->memory, .at = source};
    int line = 1;
    for (bool well = true; well;) {
        skip_space(&in);
        if (*in.at == '\0')
            return true;
        for (; source < in.at; source++)
            line += *source == '\n';
        well = take(&in, "\n") || statement(&in, arena_printf(in.memory, "%s:%d", path, line));
    }
    for (; source < in.at; source++)
        line += *source == '\n';
    return refuse_within(in.memory->error, "%s:%d", path, line);
}

py_value *config_literal(arena *memory, const char *source)
{
    config_names none = {.memory = memory};
    reader in = {.names = &none, .memory = memory, .at = source};
    skip_space(&in);
    py_value *value = used(&in, expression(&in));
    error_clear(memory->error);
    return *in.at == '\0' ? value : NULL;
}
