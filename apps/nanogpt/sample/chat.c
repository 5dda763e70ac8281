/* Every turn goes through the chat template anew, since a template may rewrite earlier turns. */
#include "apps/nanogpt/sample/chat.h"

#include "apps/common/unicode.h"
#include "apps/lm/template/chat.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REMEMBERED_TOKENS = 4096 };

typedef struct {
    sampler *writer;
    chat_format *format;
    json_t *messages;
    size_t first_turn; /* after the system's message */
} session;

static void add_message(const session *talk, const char *role, const char *content, size_t size)
{
    const char *spelt =
        json_key(talk->writer->memory, (span){(const unsigned char *)content, size});
    json_array_append_new(talk->messages, json_pack("{ss ss}", "role", role, "content", spelt));
}

/* A file's last line end is no part of the message. */
static bool add_setting(const session *talk, const char *role, const char *key, const char *value)
{
    const char *source;
    const char *content = sampler_read_text(talk->writer, key, value, &source);
    size_t size = content ? strlen(content) : 0;
    if (content)
        add_message(talk, role, content,
                    size - (source != key && size && content[size - 1] == '\n'));
    return content != NULL;
}

static bool encode(const session *talk, token_list *prompt)
{
    prompt->count = 0;
    return chat_encode_prompt(talk->format, (conversation){.messages = talk->messages}, prompt) &&
           sampler_check_prompt(talk->writer, prompt, "the conversation");
}

static bool start(const session *talk, int64_t prompt_tokens)
{
    if (!sampler_start(talk->writer, prompt_tokens + talk->writer->given->max_new_tokens))
        return false;
    sampler_stop_at_ends(talk->writer);
    token_list_add(&talk->writer->steps.stops, talk->format->end_of_turn);
    return true;
}

static bool answer_start(const session *talk)
{
    const settings *given = talk->writer->given;
    token_list prompt = {.memory = talk->writer->memory};
    if (!add_setting(talk, "user", "start", given->start) || !encode(talk, &prompt) ||
        !start(talk, (int64_t)prompt.count))
        return false;
    int64_t count = settings_given(given, "num_samples") ? given->num_samples : 1;
    for (int64_t sample = 0; sample < count; sample++) {
        if (!sampler_write(talk->writer, &prompt, 0, NULL))
            return false;
        if (count > 1)
            puts(SAMPLE_SEPARATOR);
    }
    sampler_report_speed(talk->writer);
    return true;
}

/* Forgets the oldest turns until an answer has room, if at most half of the context. */
static bool encode_latest(const session *talk, token_list *prompt)
{
    int64_t context = talk->writer->steps.block_size;
    int64_t most = talk->writer->given->max_new_tokens;
    size_t room = (size_t)(context - (most < context / 2 ? most : context / 2));
    size_t count = json_array_size(talk->messages);
    while (encode(talk, prompt) && prompt->count > room &&
           json_array_size(talk->messages) > talk->first_turn + 1) {
        json_array_remove(talk->messages, talk->first_turn);
        json_array_remove(talk->messages, talk->first_turn);
    }
    if (json_array_size(talk->messages) < count)
        notice(prompt->memory, "the oldest turns no longer fit, and are forgotten");
    return error_ok(prompt->memory->error);
}

static bool answer_line(const session *talk, const char *line, size_t size)
{
    pool scratch = pool_beside(talk->writer->memory);
    token_list prompt = {.memory = &scratch};
    char *answer = NULL;
    size_t answer_size = 0;
    FILE *copy = open_memstream(&answer, &answer_size);
    add_message(talk, "user", line, size);
    bool answered = (copy || error_out_of_memory(scratch.error)) && encode_latest(talk, &prompt) &&
                    sampler_write(talk->writer, &prompt, 0, copy);
    if (copy && fclose(copy) == 0 && answered)
        add_message(talk, "assistant", answer, answer_size);
    free(answer);
    pool_free(&scratch);
    return answered;
}

static bool converse(const session *talk)
{
    pool *memory = talk->writer->memory;
    bool is_terminal = isatty(STDIN_FILENO);
    bool goes_on = start(talk, REMEMBERED_TOKENS);
    char *line = NULL;
    if (goes_on && is_terminal)
        fputs("Each line is a turn. Ctrl-D ends the conversation.\n", stderr);
    for (size_t capacity = 0; goes_on;) {
        fputs(is_terminal ? "\n> " : "", stderr);
        ssize_t size = getline(&line, &capacity, stdin);
        if (size < 0)
            break;
        while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r'))
            size--;
        if (!utf8_is_valid(line, (size_t)size))
            notice(memory, "that line is not UTF-8, and is left out");
        else if (size > 0)
            goes_on = answer_line(talk, line, (size_t)size);
    }
    free(line);
    fputs(is_terminal ? "\n" : "", stderr);
    return goes_on &&
           (!ferror(stdin) || refuse(memory->error, "cannot read the input: %s", strerror(errno)));
}

bool sample_chat(sampler *writer)
{
    const settings *given = writer->given;
    session talk = {writer, chat_format_new(writer->memory, writer->tokenizer),
                    pool_own_json(writer->memory, json_array()),
                    .first_turn = settings_given(given, "system")};
    if (!talk.format || (talk.first_turn && !add_setting(&talk, "system", "system", given->system)))
        return false;
    return settings_given(given, "start") ? answer_start(&talk) : converse(&talk);
}
