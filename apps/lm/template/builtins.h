/* What a template may call: operators, filters, methods, tests and functions. */
#pragma once

#include "apps/lm/template/value.h"

typedef enum { AS_FILTER = 1, AS_METHOD = 2, AS_FUNCTION = 4, AS_TEST = 8 } builtin_use;

typedef struct {
    template_run *run;
    const char *name;
    value *given;    /* a list, which starts with the subject unless it is a function's */
    value *keywords; /* a mapping */
} template_call;

bool builtin_exists(const char *name, builtin_use use);
/* Fails for a name or an argument that is not supported. */
value *builtin_call(const template_call *call, builtin_use use);
/* Any but `and` and `or`. */
value *builtin_operator(template_run *run, const char *sign, value *left, value *right);
