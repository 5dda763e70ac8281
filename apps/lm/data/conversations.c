/* Reads OpenAI's messages, ShareGPT's and Alpaca's records, and prompts and completions that are
 * lists of messages. Many templates skip what they do not know, so that is refused here. */
#include "apps/lm/data/conversations.h"

#include <string.h>
#include <strings.h>

/* A table that was saved as JSON has a null wherever a record lacks a column. */
static json_t *field(const json_t *object, const char *key)
{
    json_t *found = json_object_get(object, key);
    return json_is_null(found) ? NULL : found;
}

static const char *key_of_messages(const json_t *record)
{
    static const char *const keys[] = {"messages", "conversations", "conversation"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (field(record, keys[i]))
            return keys[i];
    return NULL;
}

bool record_is_conversation(const json_t *record)
{
    return key_of_messages(record) || field(record, "instruction") ||
           (json_is_array(field(record, "prompt")) && field(record, "completion"));
}

/* NULL if it has none. */
static const char *given_role(const json_t *message)
{
    return json_string_at(message, "role", json_string_at(message, "from", NULL));
}

static const char *usual_role(const char *given)
{
    static const char *const roles[][2] = {
        {"system", "system"},     {"developer", "developer"}, {"user", "user"},
        {"human", "user"},        {"assistant", "assistant"}, {"gpt", "assistant"},
        {"chatgpt", "assistant"}, {"model", "assistant"},     {"tool", "tool"},
        {"observation", "tool"},  {"ipython", "ipython"},
    };
    for (int i = 0; i < COUNT_OF(roles); i++)
        if (strcasecmp(given, roles[i][0]) == 0)
            return roles[i][1];
    return NULL;
}

/* A list of parts becomes one string. */
static bool settle_content(pool *scratch, json_t *message)
{
    const json_t *content = field(message, "content");
    if (json_is_string(content) || (!content && field(message, "tool_calls")))
        return true;
    if (!json_is_array(content))
        return refuse(scratch->error, "its content is %.60s, but must be a string",
                      json_shown(scratch, json_object_get(message, "content")));
    text joined = {.memory = &scratch->arena};
    for (size_t i = 0; i < json_array_size(content); i++) {
        const char *part = json_string_at(json_array_get(content, i), "text", NULL);
        if (!part)
            return refuse(scratch->error, "part %zu of its content is not text", i + 1);
        text_append(&joined, part, strlen(part));
    }
    json_object_set_new(message, "content", json_string(text_string(&joined)));
    return true;
}

static bool settle_message(pool *scratch, json_t *message)
{
    const char *given = given_role(message);
    const char *role = given ? usual_role(given) : NULL;
    if (!given)
        return refuse(scratch->error, "it has no \"role\" or \"from\"");
    if (!role)
        return refuse(scratch->error,
                      "its role is '%.60s', but must be system, user, assistant or tool", given);
    json_object_set_new(message, "role", json_string(role));
    if (!field(message, "content") && field(message, "value"))
        json_object_set(message, "content", field(message, "value"));
    if (!json_is_truthy(field(message, "tool_calls"))) /* templates ask only if the key is there */
        json_object_del(message, "tool_calls");
    return settle_content(scratch, message);
}

static void add_message(json_t *messages, const char *role, json_t *content)
{
    json_array_append_new(messages, json_pack("{ss sO?}", "role", role, "content", content));
}

static bool add_list(pool *scratch, json_t *messages, const json_t *record, const char *key)
{
    return json_array_extend(messages, field(record, key)) == 0 ||
           refuse(scratch->error, "\"%s\" must be a list of messages", key);
}

static bool add_alpaca(pool *scratch, json_t *messages, const json_t *record)
{
    const json_t *history = field(record, "history");
    if (json_is_truthy(history) && !json_is_array(history))
        return refuse(scratch->error, "\"history\" must be a list of pairs of strings");
    for (size_t i = 0; i < json_array_size(history); i++) {
        add_message(messages, "user", json_array_get(json_array_get(history, i), 0));
        add_message(messages, "assistant", json_array_get(json_array_get(history, i), 1));
    }
    const char *instruction = json_string_at(record, "instruction", NULL);
    const json_t *input = field(record, field(record, "input") ? "input" : "context");
    json_t *output = field(record, field(record, "output") ? "output" : "response");
    if (!instruction || !json_is_string(output) || (input && !json_is_string(input)))
        return refuse(scratch->error,
                      "\"instruction\", \"output\" and any \"input\" must be strings");
    const char *more = input ? json_string_value(input) : "";
    json_t *asked =
        json_sprintf("%s%s%s", instruction, instruction[0] && more[0] ? "\n\n" : "", more);
    add_message(messages, "user", pool_own_json(scratch, asked));
    add_message(messages, "assistant", output);
    return true;
}

/* Tables keep tools as a string of JSON. */
static bool read_tools(pool *scratch, const json_t *record, conversation *chat)
{
    json_t *tools = field(record, "tools");
    if (json_string_length(tools))
        tools = json_parse(
            scratch,
            (span){(const unsigned char *)json_string_value(tools), json_string_length(tools)},
            "\"tools\"");
    chat->tools = json_is_truthy(tools) ? tools : NULL;
    return error_ok(scratch->error) && (!chat->tools || json_is_array(tools) ||
                                        refuse(scratch->error, "\"tools\" must be a list"));
}

/* `first_learnt` is set past a prompt. */
static bool list_messages(pool *scratch, json_t *record, json_t *messages, size_t *first_learnt)
{
    const char *key = key_of_messages(record);
    const char *first_role = given_role(json_array_get(field(record, key ? key : "prompt"), 0));
    if (json_string_length(field(record, "system")) &&
        (!first_role || strcasecmp(first_role, "system") != 0))
        add_message(messages, "system", field(record, "system"));
    if (key)
        return add_list(scratch, messages, record, key);
    if (field(record, "instruction"))
        return add_alpaca(scratch, messages, record);
    add_list(scratch, messages, record, "prompt");
    *first_learnt = json_array_size(messages);
    return add_list(scratch, messages, record, "completion");
}

bool conversation_read(pool *scratch, json_t *record, dialogue *result)
{
    json_t *messages = pool_own_json(scratch, json_array());
    *result = (dialogue){.chat = {messages, .variables = field(record, "chat_template_kwargs")}};
    size_t first_learnt = 0;
    if (!list_messages(scratch, record, messages, &first_learnt) ||
        !read_tools(scratch, record, &result->chat))
        return false;
    result->is_learnt = POOL_NEW(scratch, bool, json_array_size(messages));
    bool has_answer = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!settle_message(scratch, message))
            return refuse_within(scratch->error, "message %zu", i + 1);
        const json_t *weight = field(message, "weight");
        bool answers = strcmp(json_string_at(message, "role", ""), "assistant") == 0;
        result->is_learnt[i] = answers && i >= first_learnt && (!weight || json_is_truthy(weight));
        has_answer |= answers;
    }
    return has_answer ||
           refuse(scratch->error, "the conversation has no message of the assistant's to learn");
}
