/* nanogpt export: writes a model as a folder for `transformers`, or its adapters for `peft`. */
#include "apps/nanogpt/commands.h"

#include "apps/lm/weights/hugging_face.h"
#include "apps/nanogpt/sources.h"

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
    const tokenizer *tokens = saved_tokenizer(memory, saved);
    if (!tokens) {
        notice(memory, "exporting no tokenizer: %s", memory->error->message);
        error_clear(memory->error);
    }
    if (!(given->adapter ? hugging_face_export_adapter : hugging_face_export)(memory, saved, tokens,
                                                                              folder))
        return false;
    printf("exported %s to %s\n", saved->path, folder);
    return true;
}
