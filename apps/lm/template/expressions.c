/* Parses expressions by recursive descent, with Jinja's precedence. */
#include "apps/lm/template/syntax.h"

#include "apps/common/unicode.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void node_add(template_reader *reader, template_node *parent, template_node *child)
{
    LIST_PUSH(&reader->run.memory->arena, parent->children, child);
}

template_node *node_new(template_reader *reader, node_kind kind, template_node *first,
                        template_node *second)
{
    template_spend(&reader->run, sizeof(template_node));
    template_node *node = POOL_NEW(reader->run.memory, template_node, 1);
    *node = (template_node){.kind = kind, .line = reader->run.line, .name = ""};
    if (first)
        node_add(reader, node, first);
    if (second)
        node_add(reader, node, second);
    return node;
}

template_node *node_of_constant(template_reader *reader, value *constant)
{
    template_node *node = node_new(reader, NODE_CONSTANT, NULL, NULL);
    node->constant = constant;
    return node;
}

static template_node *named(template_node *node, const char *name)
{
    node->name = name;
    return node;
}

void reader_advance(template_reader *reader, size_t bytes)
{
    for (; bytes > 0; bytes--)
        reader->run.line += *reader->at++ == '\n';
}

/* The length of the next word, which may be 0. */
static size_t next_word(template_reader *reader)
{
    reader_advance(reader, strspn(reader->at, " \t\n"));
    size_t length = 0;
    while (isalnum((unsigned char)reader->at[length]) || reader->at[length] == '_')
        length++;
    return length;
}

static size_t next_token(template_reader *reader)
{
    static const char *const signs[] = {
        "-%}", "+%}", "-}}", "%}", "==", "!=", "<=", ">=", "//", "**"};
    size_t length = next_word(reader);
    for (int i = 0; !length && i < COUNT_OF(signs); i++)
        if (strncmp(reader->at, signs[i], strlen(signs[i])) == 0)
            length = strlen(signs[i]);
    return length ? length : *reader->at != '\0';
}

bool reader_sees(template_reader *reader, const char *token)
{
    return next_token(reader) == strlen(token) && strncmp(reader->at, token, strlen(token)) == 0;
}

bool reader_takes(template_reader *reader, const char *token)
{
    bool sees = reader_sees(reader, token);
    reader_advance(reader, sees ? strlen(token) : 0);
    return sees;
}

static _Noreturn void fail_expecting(template_reader *reader, const char *wanted)
{
    size_t shown = strcspn(reader->at, "\n");
    template_fail(&reader->run, "expected %s before '%.*s'", wanted, shown < 30 ? (int)shown : 30,
                  reader->at);
}

void reader_expect(template_reader *reader, const char *token)
{
    if (!reader_takes(reader, token))
        fail_expecting(reader, token);
}

const char *reader_name(template_reader *reader)
{
    size_t length = next_word(reader);
    if (!length || isdigit((unsigned char)*reader->at))
        fail_expecting(reader, "a name");
    reader_advance(reader, length);
    return pool_string(reader->run.memory, reader->at - length, length);
}

/* What follows a backslash in a string. */
static void read_escape(template_reader *reader, text *out)
{
    static const char letters[] = "ntrabfv\\'\"";
    const char *at = reader->at;
    const char *known = *at ? strchr(letters, *at) : NULL;
    size_t digits = *at == 'u' ? 4 : 2 * (size_t)(*at == 'x');
    uint32_t character = 0;
    if (digits && strspn(at + 1, "0123456789abcdefABCDEF") >= digits)
        character = (uint32_t)strtoul(pool_string(reader->run.memory, at + 1, digits), NULL, 16);
    if (known)
        text_append(out, &"\n\t\r\a\b\f\v\\'\""[known - letters], 1);
    else if (character && utf8proc_codepoint_valid((int32_t)character))
        utf8_append(out, character);
    else if (*at != '\n')
        fail_expecting(reader, "a known escape");
    reader_advance(reader, 1 + digits);
}

/* Strings side by side are one. */
static template_node *parse_strings(template_reader *reader)
{
    text out = {.memory = &reader->run.memory->arena};
    while (reader_sees(reader, "'") || reader_sees(reader, "\"")) {
        char quote = *reader->at++;
        while (*reader->at != quote) {
            if (!*reader->at)
                fail_expecting(reader, "the end of a string");
            reader_advance(reader, 1);
            if (reader->at[-1] == '\\')
                read_escape(reader, &out);
            else
                text_append(&out, reader->at - 1, 1);
        }
        reader->at++;
    }
    return node_of_constant(reader, value_string(&reader->run, text_string(&out), out.length));
}

static template_node *parse_integer(template_reader *reader)
{
    size_t length = next_word(reader);
    const char *digits = reader->at;
    if (length > 18 || strspn(digits, "0123456789") < length ||
        (digits[length] == '.' && isdigit((unsigned char)digits[length + 1])))
        fail_expecting(reader, "a plain integer");
    reader_advance(reader, length);
    return node_of_constant(reader, value_integer(&reader->run, strtoll(digits, NULL, 10)));
}

static template_node *parse_argument(template_reader *reader)
{
    template_node *argument = parse_expression(reader);
    if (argument->kind != NODE_VARIABLE || !reader_takes(reader, "="))
        return argument;
    return named(node_new(reader, NODE_KEYWORD, parse_expression(reader), NULL), argument->name);
}

/* Adds what lies between commas, up to the closing bracket. */
static template_node *parse_items(template_reader *reader, template_node *node, const char *closer)
{
    while (!reader_takes(reader, closer)) {
        bool is_literal = node->kind == NODE_LIST || node->kind == NODE_DICT;
        node_add(reader, node, is_literal ? parse_expression(reader) : parse_argument(reader));
        if (node->kind == NODE_DICT) {
            reader_expect(reader, ":");
            node_add(reader, node, parse_expression(reader));
        }
        if (!reader_sees(reader, closer))
            reader_expect(reader, ",");
    }
    return node;
}

static template_node *parse_primary(template_reader *reader)
{
    if (reader_sees(reader, "'") || reader_sees(reader, "\""))
        return parse_strings(reader);
    if (isdigit((unsigned char)*reader->at))
        return parse_integer(reader);
    if (reader_takes(reader, "["))
        return parse_items(reader, node_new(reader, NODE_LIST, NULL, NULL), "]");
    if (reader_takes(reader, "{"))
        return parse_items(reader, node_new(reader, NODE_DICT, NULL, NULL), "}");
    if (reader_takes(reader, "(")) {
        template_node *inner = parse_expression(reader);
        if (reader_takes(reader, ","))
            return parse_items(reader, named(node_new(reader, NODE_LIST, inner, NULL), "tuple"),
                               ")");
        reader_expect(reader, ")");
        return inner;
    }
    if (reader_takes(reader, "none") || reader_takes(reader, "None"))
        return node_of_constant(reader, value_new(&reader->run, VALUE_NONE));
    bool is_true = reader_takes(reader, "true") || reader_takes(reader, "True");
    if (is_true || reader_takes(reader, "false") || reader_takes(reader, "False"))
        return node_of_constant(reader, value_boolean(&reader->run, is_true));
    return named(node_new(reader, NODE_VARIABLE, NULL, NULL), reader_name(reader));
}

static template_node *parse_subscript(template_reader *reader, template_node *subject)
{
    template_node *node = node_new(reader, NODE_INDEX, subject, NULL);
    for (int i = 0; i < 3 && (i == 0 || node->kind == NODE_SLICE); i++) {
        bool is_left_out = reader_sees(reader, ":") || (i > 0 && reader_sees(reader, "]"));
        node_add(reader, node,
                 is_left_out ? node_of_constant(reader, value_new(&reader->run, VALUE_NONE))
                             : parse_expression(reader));
        if (i < 2 && reader_takes(reader, ":"))
            node->kind = NODE_SLICE;
    }
    reader_expect(reader, "]");
    return node;
}

static template_node *parse_attribute(template_reader *reader, template_node *subject)
{
    const char *name = reader_name(reader);
    if (reader_takes(reader, "("))
        return parse_items(reader, named(node_new(reader, NODE_METHOD, subject, NULL), name), ")");
    /* Jinja would give a mapping's method here, and not its entry. */
    if (strcmp(name, "items") == 0 || strcmp(name, "keys") == 0 || strcmp(name, "values") == 0)
        fail_expecting(reader, "(");
    return node_new(reader, NODE_INDEX, subject,
                    node_of_constant(reader, value_string(&reader->run, name, strlen(name))));
}

static template_node *parse_postfix(template_reader *reader)
{
    for (template_node *node = parse_primary(reader);;) {
        if (reader_takes(reader, "."))
            node = parse_attribute(reader, node);
        else if (reader_takes(reader, "["))
            node = parse_subscript(reader, node);
        else if (reader_takes(reader, "("))
            node = parse_items(reader, node_new(reader, NODE_CALL, node, NULL), ")");
        else
            return node;
    }
}

static template_node *parse_test(template_reader *reader, template_node *subject)
{
    bool is_negated = reader_takes(reader, "not");
    template_node *test = named(node_new(reader, NODE_TEST, subject, NULL), reader_name(reader));
    if (reader_takes(reader, "("))
        parse_items(reader, test, ")");
    else if ((next_word(reader) || (*reader->at && strchr("'\"[", *reader->at))) &&
             !reader_sees(reader, "else") && !reader_sees(reader, "or") &&
             !reader_sees(reader, "and"))
        node_add(reader, test, parse_postfix(reader));
    return is_negated ? node_new(reader, NODE_NOT, test, NULL) : test;
}

static template_node *parse_filtered(template_reader *reader)
{
    bool is_negative = reader_takes(reader, "-");
    template_node *node = parse_postfix(reader);
    if (is_negative)
        node = named(node_new(reader, NODE_OPERATOR,
                              node_of_constant(reader, value_integer(&reader->run, 0)), node),
                     "-");
    for (;;) {
        if (reader_takes(reader, "is")) {
            node = parse_test(reader, node);
        } else if (reader_takes(reader, "|")) {
            node = named(node_new(reader, NODE_FILTER, node, NULL), reader_name(reader));
            if (reader_takes(reader, "("))
                parse_items(reader, node, ")");
        } else {
            return node;
        }
    }
}

/* From the loosest to the tightest. Between operands, "not" starts "not in". */
static const char *const operators[][9] = {
    {"or"},     {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in", "not"},
    {"+", "-"}, {"~"},   {"*", "//", "%"},
};
enum { COMPARISONS = 2 };

static template_node *parse_operators(template_reader *reader, int level)
{
    if (level == COUNT_OF(operators))
        return parse_filtered(reader);
    if (level == COMPARISONS && reader_takes(reader, "not")) {
        template_descend(&reader->run);
        template_node *negated = parse_operators(reader, level);
        reader->run.depth--;
        return node_new(reader, NODE_NOT, negated, NULL);
    }
    template_node *node = parse_operators(reader, level + 1);
    for (;;) {
        const char *const *sign = operators[level];
        while (*sign && !reader_takes(reader, *sign))
            sign++;
        if (!*sign)
            return node;
        bool is_negated = strcmp(*sign, "not") == 0;
        if (is_negated)
            reader_expect(reader, "in");
        node = named(node_new(reader, NODE_OPERATOR, node, parse_operators(reader, level + 1)),
                     is_negated ? "in" : *sign);
        if (level == COMPARISONS) /* which may not be chained */
            return is_negated ? node_new(reader, NODE_NOT, node, NULL) : node;
    }
}

template_node *parse_condition(template_reader *reader)
{
    return parse_operators(reader, 0);
}

template_node *parse_expression(template_reader *reader)
{
    template_descend(&reader->run);
    template_node *node = parse_condition(reader);
    while (reader_takes(reader, "if")) {
        node = node_new(reader, NODE_CHOICE, parse_condition(reader), node);
        if (reader_takes(reader, "else"))
            node_add(reader, node, parse_expression(reader));
    }
    reader->run.depth--;
    return node;
}
