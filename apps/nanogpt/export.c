/* nanogpt export: writes a model as a folder for `transformers`, or its adapters for `peft`. */
#include "apps/nanogpt/commands.h"

#include "apps/lm/template/chat.h"
#include "apps/lm/weights/hugging_face.h"
#include "apps/nanogpt/sources.h"

/* -1 without a chat template that can be rendered here. */
static int32_t end_of_turn(const tokenizer *tokens)
{
    error_slot ignored = {0};
    pool scratch = pool_new(&ignored, NULL);
    const chat_format *format = tokens ? chat_format_new(&scratch, tokens) : NULL;
    int32_t id = format ? format->end_of_turn : -1;
    pool_free(&scratch);
    return id;
}

bool command_export(pool *memory, const settings *given)
{
    const char *operand = given->operands.count ? given->operands.items[0] : NULL;
    if (operand && given->to[0])
        return refuse(memory->error, "expected one folder to write, but got both %s and %s",
                      operand, given->to);
    const char *folder = operand ? operand : given->to;
    if (!folder[0])
        folder = path_join(memory, given->out_dir, "export");
    const saved_model *saved = open_chosen(memory, given->init_from, given->out_dir);
    if (!saved)
        return false;
    if (given->adapter && !saved->facts.config.lora.rank)
        return refuse(memory->error, "adapter is True, but %s was not trained with a lora_rank",
                      saved->path);
    if (given->adapter && !saved->frozen)
        notice(memory, "peft cannot load %s, which these adapt; give it the export of that",
               saved->facts.base.name);
    const tokenizer *tokens = saved_tokenizer(memory, saved);
    if (!tokens) {
        notice(memory, "exporting no tokenizer: %s", memory->error->message);
        error_clear(memory->error);
    }
    if (given->adapter ? !hugging_face_export_adapter(memory, saved, tokens, folder)
                       : !hugging_face_export(memory, saved, tokens, end_of_turn(tokens), folder))
        return false;
    printf("exported %s to %s\n", saved->path, folder);
    return true;
}
