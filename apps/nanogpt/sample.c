/* nanogpt sample: prints continuations of a prompt as they are drawn. Standard output carries
 * only the samples. */
#include "apps/nanogpt/commands.h"

#include "apps/nanogpt/device.h"
#include "apps/nanogpt/sample/chat.h"
#include "apps/nanogpt/sources.h"

static bool read_prompt(const sampler *writer, token_list *prompt)
{
    const tokenizer *tokens = writer->tokenizer;
    const char *source;
    const char *start = sampler_read_text(writer, "start", writer->given->start, &source);
    if (!start)
        return false;
    /* The default is a line end, which a text of one line never taught. */
    if (!settings_given(writer->given, "start") && !tokens->rules && !tokens->character_ids['\n'])
        token_list_add(prompt, 0);
    else if (!tokenizer_encode(tokens, start, prompt))
        return refuse_within(prompt->memory->error, "%s", source);
    return sampler_check_prompt(writer, prompt, source);
}

static bool print_samples(sampler *writer)
{
    token_list prompt = {.memory = writer->memory};
    if (!read_prompt(writer, &prompt) ||
        !sampler_start(writer, (int64_t)prompt.count + writer->given->max_new_tokens))
        return false;
    /* As in nanoGPT, a GPT shows every token and writes on past the end of a text. */
    bool is_gpt = model_is_gpt(&writer->saved->facts.config);
    size_t shown = prompt.count - (is_gpt ? 0 : writer->tokenizer->before_prompt.count);
    if (!is_gpt)
        sampler_stop_at_ends(writer);
    for (int64_t sample = 0; sample < writer->given->num_samples; sample++) {
        if (!sampler_write(writer, &prompt, shown, NULL))
            return false;
        puts(SAMPLE_SEPARATOR);
    }
    sampler_report_speed(writer);
    return true;
}

bool command_sample(pool *memory, const settings *given)
{
    if (!device_check_settings(given, memory->error))
        return false;
    if (settings_given(given, "system") && !given->chat)
        return refuse(memory->error, "system is a message of a chat, and needs --chat=True");
    const saved_model *saved = open_chosen(memory, given->init_from, given->out_dir);
    sampler writer = {memory, given, saved,
                      .tokenizer = saved ? saved_tokenizer(memory, saved) : NULL};
    return writer.tokenizer && (given->chat ? sample_chat(&writer) : print_samples(&writer));
}
