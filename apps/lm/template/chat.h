/* Turns conversations into tokens through a tokenizer's own chat template. Special tokens inside a
 * conversation's strings are plain text. */
#pragma once

#include "apps/lm/template/template.h"
#include "apps/lm/tokenizer/tokenizer.h"

/* For one thread at a time. */
typedef struct {
    token_encoder encoder;
    const template_node *tree, *tree_for_tools;
    json_t *variables;   /* bos_token and the like */
    const char *header;  /* what asks for an answer; NULL if it cannot be told */
    int32_t end_of_turn; /* the special token that follows an answer */
} chat_format;

/* NULL if the tokenizer has no template, or one that cannot render a plain conversation. */
chat_format *chat_format_new(pool *memory, const tokenizer *tokens);

typedef struct {
    json_t *messages;          /* objects with a "role" */
    json_t *tools, *variables; /* an array, and an object for the template; either may be NULL */
} conversation;

/* Both fill an empty list, and leave their scratch in its pool. */

/* The conversation, and then what asks for an answer. */
bool chat_encode_prompt(chat_format *format, conversation chat, token_list *out);
/* The whole conversation. The result says of each token whether the model would have to write it in
 * a message that `is_learnt`: all after the header, up to and with the end of the turn. NULL on
 * failure. */
const bool *chat_encode_example(chat_format *format, conversation chat, const bool *is_learnt,
                                token_list *out);
