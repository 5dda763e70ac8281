/* The values of a template, which behave as Python's do. All work on them runs under error_guard,
 * and a failure ends it. */
#pragma once

#include "apps/lm/template/template.h"

enum { MAX_TEMPLATE_DEPTH = 200 };

/* One parsing or rendering. */
typedef struct {
    pool *memory;
    int line, depth;
    size_t work;        /* so far, in bytes made or read */
    const text *output; /* of the whole template, as against a macro's */
} template_run;

_Noreturn void template_fail(const template_run *run, const char *format, ...) PRINTF_LIKE(2, 3);
void template_spend(template_run *run, size_t work);
/* Counts a level of recursion. The caller leaves it with `run->depth--`. */
void template_descend(template_run *run);
void template_write(template_run *run, text *out, const char *bytes, size_t length);

typedef enum {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_FUNCTION,
} value_kind;

typedef struct value value;
struct value {
    value_kind kind;
    int64_t integer; /* also of a boolean */
    double real;
    const char *string; /* also the name of a function, or of what is undefined */
    size_t length;
    LIST(value *) keys, items;  /* a list has no keys */
    const template_node *macro; /* NULL for a built-in function */
    bool is_tuple;              /* a list that prints in round brackets */
    bool is_markup;             /* a string that is marked as safe for HTML */
    byte_range *turn;           /* of a message whose place in the output is wanted */
};

value *value_new(template_run *run, value_kind kind);
value *value_undefined(template_run *run, const char *name);
value *value_boolean(template_run *run, bool truth);
value *value_integer(template_run *run, int64_t integer);
value *value_string(template_run *run, const char *bytes, size_t length);
value *value_from_json(template_run *run, const json_t *json);

void value_append(template_run *run, value *list, value *item);
void value_set(template_run *run, value *dict, const char *key, value *item);
value *value_find(template_run *run, const value *dict, const char *key); /* NULL if absent */

/* Gives `subject` back, or fails unless it is of this kind. */
value *value_expect(template_run *run, value *subject, value_kind kind);
bool value_is_true(const value *subject);
bool value_equals(template_run *run, const value *a, const value *b);
bool value_contains(template_run *run, value *whole, value *part);
/* What a loop over it visits, as a list. */
value *value_elements(template_run *run, value *subject);
/* subject[key] and subject.key alike. */
value *value_at(template_run *run, value *subject, value *key);
/* A bound that is left out is none. */
value *value_slice(template_run *run, value *subject, value *const bounds[3]);

/* Python's str(). */
value *value_printed(template_run *run, value *subject);
/* Python's json.dumps(). An `indent` below 0 keeps it on one line. */
value *value_as_json(template_run *run, value *subject, int64_t indent);
