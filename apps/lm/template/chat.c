/* Gives a template the variables that `transformers` gives it, and finds the answers in its output.
 */
#include "apps/lm/template/chat.h"

#include "apps/lm/tokenizer/description.h"

#include <string.h>

/* A config holds one template, or a list of named ones. NULL if it has none for this use. */
static const char *template_source(const tokenizer *tokens, const char *name)
{
    const json_t *given =
        json_object_get(json_object_get(tokens->json, TOKENIZER_CONFIG_KEY), "chat_template");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (strcmp(json_string_at(json_array_get(given, i), "name", ""), name) == 0)
            return json_string_at(json_array_get(given, i), "template", NULL);
    return strcmp(name, "default") == 0 ? json_string_value(given) : NULL;
}

/* A copy in which no string, and no key, can give a special token. */
static json_t *shielded(const tokenizer *tokens, json_t *json, pool *scratch)
{
    if (json_is_string(json))
        return json_string_nocheck(tokenizer_shield(tokens, json_string_value(json), scratch));
    if (!json_is_array(json) && !json_is_object(json))
        return json ? json_incref(json) : json_null();
    json_t *copy = json_is_array(json) ? json_array() : json_object();
    for (size_t i = 0; i < json_array_size(json); i++)
        json_array_append_new(copy, shielded(tokens, json_array_get(json, i), scratch));
    const char *key;
    json_t *item;
    json_object_foreach (json, key, item)
        json_object_set_new(copy, tokenizer_shield(tokens, key, scratch),
                            shielded(tokens, item, scratch));
    return copy;
}

static const char *render(const chat_format *format, conversation chat, bool prompts,
                          byte_range *turns, pool *scratch)
{
    const tokenizer *tokens = format->encoder.tokenizer;
    json_t *variables = pool_own_json(scratch, json_copy(format->variables));
    if (chat.variables)
        json_object_update_new(variables, shielded(tokens, chat.variables, scratch));
    json_object_update_new(variables, json_pack("{so so sn sb}", "messages",
                                                shielded(tokens, chat.messages, scratch), "tools",
                                                shielded(tokens, chat.tools, scratch), "documents",
                                                "add_generation_prompt", prompts));
    return template_render(scratch, chat.tools ? format->tree_for_tools : format->tree, variables,
                           turns);
}

static bool encode_rendered(chat_format *format, const char *rendered, token_list *out)
{
    return encoder_run(&format->encoder, json_bytes(out->memory, rendered, strlen(rendered)), out);
}

bool chat_encode_prompt(chat_format *format, conversation chat, token_list *out)
{
    const char *rendered = render(format, chat, true, NULL, out->memory);
    return rendered && encode_rendered(format, rendered, out);
}

/* Templates declare neither how an answer is asked for nor how it ends, so this tries one. */
static bool study_template(pool *scratch, chat_format *format)
{
    static const char answer[] = "Quite so.";
    conversation trial = {.messages = pool_own_json(
                              scratch, json_pack("[{ss ss}]", "role", "user", "content", "Well?"))};
    const char *asked = render(format, trial, true, NULL, scratch);
    json_array_append_new(trial.messages,
                          json_pack("{ss ss}", "role", "assistant", "content", answer));
    byte_range turns[2] = {0};
    const char *answered = asked ? render(format, trial, false, turns, scratch) : NULL;
    const char *found = answered ? strstr(answered, answer) : NULL;
    token_list after = {.memory = scratch};
    if (!answered || (found && !encode_rendered(format, found + strlen(answer), &after)))
        return false;
    if (turns[1].stop && strncmp(asked, answered, turns[1].start) == 0)
        format->header = arena_string(&format->encoder.memory->arena, asked + turns[1].start);
    for (size_t i = 0; i < after.count; i++) {
        format->end_of_turn = after.ids[i];
        if (format->encoder.tokenizer->is_special[after.ids[i]])
            return true;
    }
    return refuse(scratch->error, "the chat template puts no special token after an answer, so "
                                  "nothing would end the assistant's turn");
}

chat_format *chat_format_new(pool *memory, const tokenizer *tokens)
{
    if (!template_source(tokens, "default")) {
        refuse(memory->error,
               "the tokenizer has no chat template, as an instruction-tuned model's has");
        return NULL;
    }
    chat_format *format = POOL_NEW(memory, chat_format, 1);
    format->encoder = (token_encoder){tokens, memory, .reads_shields = true};
    format->variables = pool_own_json(memory, json_object());
    const char *key;
    json_t *item;
    json_object_foreach (json_object_get(tokens->json, TOKENIZER_CONFIG_KEY), key, item) {
        const char *last_word = strrchr(key, '_');
        if (last_word && strcmp(last_word, "_token") == 0 && token_content(item)[0])
            json_object_set_new(format->variables, key, json_string(token_content(item)));
    }
    const char *for_tools = template_source(tokens, "tool_use");
    format->tree = template_parse(memory, template_source(tokens, "default"));
    format->tree_for_tools = for_tools ? template_parse(memory, for_tools) : format->tree;
    pool scratch = pool_beside(memory);
    bool works = format->tree && format->tree_for_tools && study_template(&scratch, format);
    pool_free(&scratch);
    return works ? format : NULL;
}

/* A conversation as text and as tokens. */
typedef struct {
    chat_format *format;
    const char *rendered;
    span bytes; /* the same, with any zeros in place of their stand-ins */
    bool has_zeros;
    const token_list *tokens;
    landmark_list landmarks;
    int passed; /* the landmarks before the latest place that was asked for */
} transcript;

/* How many tokens lie wholly before a place in the text. Encoding up to there, from the nearest
 * landmark, gives the same tokens but for one that straddles the place. */
static size_t tokens_before(transcript *whole, size_t place)
{
    pool *scratch = whole->tokens->memory;
    size_t byte = whole->has_zeros ? json_bytes(scratch, whole->rendered, place).size : place;
    const landmark *marks = whole->landmarks.items;
    while (whole->passed < whole->landmarks.count && marks[whole->passed].byte <= byte)
        whole->passed++;
    while (whole->passed > 0 && marks[whole->passed - 1].byte > byte)
        whole->passed--;
    landmark from = whole->passed ? marks[whole->passed - 1] : (landmark){0};
    token_list part = {.memory = scratch};
    encoder_run(&whole->format->encoder, (span){whole->bytes.bytes + from.byte, byte - from.byte},
                &part);
    size_t same = 0;
    while (same < part.count && from.token + same < whole->tokens->count &&
           part.ids[same] == whole->tokens->ids[from.token + same])
        same++;
    return from.token + same;
}

/* A turn may lack the end of the header, as when that opens thoughts which the turn leaves out. */
static size_t after_header(const transcript *whole, byte_range turn)
{
    const char *header = whole->format->header;
    size_t at = turn.start;
    while (at < turn.stop && whole->rendered[at] == header[at - turn.start])
        at++;
    while (at > turn.start && (whole->rendered[at] & 0xc0) == 0x80)
        at--;
    return at;
}

static void mark_answer(transcript *whole, byte_range turn, bool *is_answer)
{
    const int32_t *ids = whole->tokens->ids;
    size_t start = tokens_before(whole, after_header(whole, turn));
    size_t stop = tokens_before(whole, turn.stop);
    size_t end = stop; /* what follows the last special token only leads to the next turn */
    while (end > start && !whole->format->encoder.tokenizer->is_special[ids[end - 1]])
        end--;
    if (end == start)
        end = stop + (stop < whole->tokens->count && ids[stop] == whole->format->end_of_turn);
    for (size_t at = start; at < end; at++)
        is_answer[at] = true;
}

const bool *chat_encode_example(chat_format *format, conversation chat, const bool *is_learnt,
                                token_list *out)
{
    pool *scratch = out->memory;
    size_t count = json_array_size(chat.messages);
    byte_range *turns = POOL_NEW(scratch, byte_range, count);
    transcript whole = {format, render(format, chat, false, turns, scratch), .tokens = out};
    if (!whole.rendered)
        return NULL;
    size_t length = strlen(whole.rendered);
    whole.bytes = json_bytes(scratch, whole.rendered, length);
    whole.has_zeros = whole.bytes.size < length;
    format->encoder.landmarks = &whole.landmarks;
    bool encoded = encoder_run(&format->encoder, whole.bytes, out);
    format->encoder.landmarks = NULL;
    bool *is_answer = POOL_NEW(scratch, bool, out->count);
    for (size_t i = 0; encoded && i < count; i++) {
        if (is_learnt[i] && format->header && turns[i].stop)
            mark_answer(&whole, turns[i], is_answer);
        else if (is_learnt[i])
            encoded = refuse(scratch->error,
                             "the chat template does not print message %zu as a turn that follows "
                             "its prompt, so the assistant's tokens cannot be told from the rest",
                             i + 1);
    }
    return error_ok(scratch->error) ? is_answer : NULL;
}
