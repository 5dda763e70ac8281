/* The part of Jinja that chat templates use, set up as `transformers` sets it up. Whatever else a
 * template asks for is refused by its name. */
#pragma once

#include "apps/common/json.h"

typedef struct template_node template_node;

/* `source` is UTF-8. NULL on failure. */
const template_node *template_parse(pool *memory, const char *source);

typedef struct {
    size_t start, stop;
} byte_range;

/* `variables` is an object. It fails, with NULL, past a fixed depth or amount of work, which also
 * bounds the memory and the output.
 *
 * `turns` is NULL, or has a zeroed range for each element of the variable "messages". Each is set
 * to the output of the last pass of a loop over that message that printed anything. */
const char *template_render(pool *memory, const template_node *tree, const json_t *variables,
                            byte_range *turns);
