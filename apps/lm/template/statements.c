/* Parses a template's text and tags, with Jinja's trim_blocks and lstrip_blocks. */
#include "apps/lm/template/syntax.h"

#include "apps/lm/tokenizer/normalizer.h"

#include <string.h>

#define WHITE_SPACE " \t\n\v\f"

typedef struct {
    template_reader reader;
    const char *source;
    int open_loops;
    const template_node *tree;
} parser;

/* Skips what a tag takes from the text after it, given the sign before its closing. */
static void trim_after_tag(template_reader *reader, char sign, bool is_block)
{
    if (sign == '-')
        reader_advance(reader, strspn(reader->at, WHITE_SPACE));
    else if (is_block && sign != '+' && *reader->at == '\n')
        reader_advance(reader, 1);
}

static void close_tag(template_reader *reader)
{
    if (!reader_takes(reader, "-%}") && !reader_takes(reader, "+%}"))
        reader_expect(reader, "%}");
    trim_after_tag(reader, reader->at[-3], true);
}

/* Adds the text up to the next tag, and enters that. Returns its second character, or 0. */
static char parse_text(parser *state, template_node *block)
{
    template_reader *reader = &state->reader;
    const char *start = reader->at;
    const char *tag = start;
    while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
        tag++;
    const char *stop = tag;
    if (*tag && (tag[2] == '-' || (tag[1] != '{' && tag[2] != '+'))) {
        while (stop > start && strchr(WHITE_SPACE, stop[-1]) && (tag[2] == '-' || stop[-1] != '\n'))
            stop--;
        if (tag[2] != '-' && stop > state->source && stop[-1] != '\n')
            stop = tag;
    }
    if (stop > start) {
        value *plain = value_string(&reader->run, start, (size_t)(stop - start));
        node_add(reader, block,
                 node_new(reader, NODE_PRINT, node_of_constant(reader, plain), NULL));
    }
    reader_advance(reader, (size_t)(tag - start));
    if (!*tag)
        return 0;
    reader_advance(reader, tag[2] == '-' || tag[2] == '+' ? 3 : 2);
    return tag[1];
}

static void skip_comment(template_reader *reader)
{
    const char *end = strstr(reader->at, "#}");
    if (!end)
        template_fail(&reader->run, "a comment has no end");
    bool is_empty = end == reader->at;
    reader_advance(reader, (size_t)(end - reader->at) + 2);
    trim_after_tag(reader, *(is_empty ? end : end - 1), true);
}

static template_node *parse_print(template_reader *reader)
{
    template_node *node = node_new(reader, NODE_PRINT, parse_expression(reader), NULL);
    if (!reader_takes(reader, "-}}")) {
        reader_expect(reader, "}");
        if (*reader->at++ != '}')
            template_fail(&reader->run, "expected }}");
    }
    trim_after_tag(reader, reader->at[-3], false);
    return node;
}

static template_node *parse_statement(parser *state);

/* It stops at the end of the template, or inside a tag that ends or divides a statement. */
static template_node *parse_block(parser *state, bool is_whole)
{
    template_reader *reader = &state->reader;
    template_descend(&reader->run);
    template_node *block = node_new(reader, NODE_BLOCK, NULL, NULL);
    char tag;
    while ((tag = parse_text(state, block))) {
        if (tag == '#')
            skip_comment(reader);
        else if (tag == '{')
            node_add(reader, block, parse_print(reader));
        else if (!is_whole && (reader_sees(reader, "else") || reader_sees(reader, "elif") ||
                               strncmp(reader->at, "end", 3) == 0))
            break;
        else
            node_add(reader, block, parse_statement(state));
    }
    reader->run.depth--;
    return block;
}

static template_node *parse_body(parser *state)
{
    close_tag(&state->reader);
    return parse_block(state, false);
}

/* The body of a statement that `break` cannot leave. */
static template_node *parse_closed_body(parser *state)
{
    int open_loops = state->open_loops;
    state->open_loops = 0;
    template_node *body = parse_body(state);
    state->open_loops = open_loops;
    return body;
}

/* One variable, a namespace's attribute (the variable's child), or a list to unpack into. */
static template_node *parse_targets(template_reader *reader)
{
    template_node *list = node_new(reader, NODE_LIST, NULL, NULL);
    do {
        template_node *target = node_new(reader, NODE_VARIABLE, NULL, NULL);
        target->name = reader_name(reader);
        if (reader_takes(reader, ".")) {
            target = node_new(reader, NODE_VARIABLE, target, NULL);
            target->name = reader_name(reader);
        }
        node_add(reader, list, target);
    } while (reader_takes(reader, ","));
    return list->children.count == 1 ? list->children.items[0] : list;
}

static template_node *always(template_reader *reader)
{
    return node_of_constant(reader, value_boolean(&reader->run, true));
}

static void parse_if(parser *state, template_node *node)
{
    template_reader *reader = &state->reader;
    do {
        node_add(reader, node, parse_condition(reader));
        node_add(reader, node, parse_body(state));
    } while (reader_takes(reader, "elif"));
    if (reader_takes(reader, "else")) {
        node_add(reader, node, always(reader));
        node_add(reader, node, parse_body(state));
    }
    reader_expect(reader, "endif");
}

static void parse_for(parser *state, template_node *node)
{
    template_reader *reader = &state->reader;
    node_add(reader, node, parse_targets(reader));
    reader_expect(reader, "in");
    node_add(reader, node, parse_condition(reader));
    node_add(reader, node, reader_takes(reader, "if") ? parse_expression(reader) : always(reader));
    state->open_loops++;
    node_add(reader, node, parse_body(state));
    state->open_loops--;
    node_add(reader, node,
             reader_takes(reader, "else") ? parse_closed_body(state)
                                          : node_new(reader, NODE_BLOCK, NULL, NULL));
    reader_expect(reader, "endfor");
}

static void parse_set(parser *state, template_node *node)
{
    template_reader *reader = &state->reader;
    node_add(reader, node, parse_targets(reader));
    bool is_block = !reader_takes(reader, "=");
    node_add(reader, node, is_block ? parse_closed_body(state) : parse_expression(reader));
    if (is_block)
        reader_expect(reader, "endset");
}

static void parse_macro(parser *state, template_node *node)
{
    template_reader *reader = &state->reader;
    node->name = reader_name(reader);
    template_node *parameters = node_new(reader, NODE_LIST, NULL, NULL);
    reader_expect(reader, "(");
    while (!reader_takes(reader, ")")) {
        if (parameters->children.count)
            reader_expect(reader, ",");
        template_node *parameter = node_new(reader, NODE_KEYWORD, NULL, NULL);
        parameter->name = reader_name(reader);
        node_add(reader, parameter,
                 reader_takes(reader, "=")
                     ? parse_expression(reader)
                     : node_of_constant(reader, value_undefined(&reader->run, parameter->name)));
        node_add(reader, parameters, parameter);
    }
    node_add(reader, node, parameters);
    node_add(reader, node, parse_closed_body(state));
    reader_expect(reader, "endmacro");
}

/* `transformers` adds this tag to mark the assistant's text, which it leaves as it is. */
static void parse_generation(parser *state, template_node *node)
{
    node_add(&state->reader, node, parse_closed_body(state));
    reader_expect(&state->reader, "endgeneration");
}

static void parse_jump(parser *state, template_node *node)
{
    if (!state->open_loops)
        template_fail(&state->reader.run, "%s is outside a loop", node->name);
}

static template_node *parse_statement(parser *state)
{
    static const struct {
        const char *tag;
        node_kind kind;
        void (*parse)(parser *state, template_node *node);
    } statements[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"macro", NODE_MACRO, parse_macro},
        {"generation", NODE_PRINT, parse_generation},
        {"break", NODE_BREAK, parse_jump},
        {"continue", NODE_CONTINUE, parse_jump},
    };
    template_reader *reader = &state->reader;
    const char *tag = reader_name(reader);
    for (int i = 0; i < COUNT_OF(statements); i++) {
        if (strcmp(tag, statements[i].tag) != 0)
            continue;
        template_node *node = node_new(reader, statements[i].kind, NULL, NULL);
        node->name = tag;
        statements[i].parse(state, node);
        close_tag(reader);
        return node;
    }
    template_fail(&reader->run, "the tag %.100s is not supported here", tag);
}

/* Jinja reads every line end as "\n", and drops the last. */
static void parse_whole(void *data)
{
    parser *state = data;
    pool *memory = state->reader.run.memory;
    span source = {(const unsigned char *)state->source, strlen(state->source)};
    source = replace_all(replace_all(source, "\r\n", "\n", memory), "\r", "\n", memory);
    source.size -= source.size && source.bytes[source.size - 1] == '\n';
    state->source = state->reader.at = pool_string(memory, (const char *)source.bytes, source.size);
    state->tree = parse_block(state, true);
}

const template_node *template_parse(pool *memory, const char *source)
{
    parser state = {.reader.run = {.memory = memory, .line = 1}, .source = source};
    return error_guard(memory->error, parse_whole, &state) ? state.tree : NULL;
}
