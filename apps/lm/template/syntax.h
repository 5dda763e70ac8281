/* The tree of a template, and the reader that its two parsers share. */
#pragma once

#include "apps/lm/template/value.h"

/* Each is followed by its children, in order. */
typedef enum {
    NODE_CONSTANT,
    NODE_VARIABLE,
    NODE_LIST,     /* the elements; it is named "tuple" if it is one */
    NODE_DICT,     /* a key, its value, and so on */
    NODE_INDEX,    /* the subject and the key */
    NODE_SLICE,    /* the subject and three bounds */
    NODE_CALL,     /* the function, and then the arguments */
    NODE_METHOD,   /* the subject, and then the arguments */
    NODE_FILTER,   /* the same */
    NODE_TEST,     /* the same */
    NODE_KEYWORD,  /* the value of a named argument, or the default of a macro's parameter */
    NODE_OPERATOR, /* two operands */
    NODE_NOT,      /* one */
    NODE_CHOICE,   /* the condition, the value if it holds, and perhaps the other */
    NODE_BLOCK,    /* statements */
    NODE_PRINT,    /* an expression */
    NODE_IF,       /* a condition and its block, and so on */
    NODE_FOR,      /* the targets, the sequence, the filter, the body, and the block for none */
    NODE_SET,      /* the targets, and an expression or a block */
    NODE_MACRO,    /* a list of keywords, and the body */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

struct template_node {
    node_kind kind;
    int line;
    const char *name;
    value *constant;
    LIST(template_node *) children;
};

typedef struct {
    template_run run;
    const char *at;
} template_reader;

/* Either child may be NULL. */
template_node *node_new(template_reader *reader, node_kind kind, template_node *first,
                        template_node *second);
template_node *node_of_constant(template_reader *reader, value *constant);
void node_add(template_reader *reader, template_node *parent, template_node *child);

void reader_advance(template_reader *reader, size_t bytes);
/* These skip white space first. A token is a word or a sign. */
bool reader_sees(template_reader *reader, const char *token);
bool reader_takes(template_reader *reader, const char *token);
void reader_expect(template_reader *reader, const char *token);
const char *reader_name(template_reader *reader);

template_node *parse_expression(template_reader *reader);
/* One that stops at `if`. */
template_node *parse_condition(template_reader *reader);
