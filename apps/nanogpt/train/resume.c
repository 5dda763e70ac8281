/* Spells the command that resumes a run, and compares the settings of two runs. */
#include "apps/nanogpt/train/resume.h"

#include "apps/nanogpt/python/spelling.h"

#include <math.h>
#include <string.h>

static const char *shell_word(pool *memory, const char *word)
{
    size_t plain =
        strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%");
    if (plain && !word[plain])
        return word;
    text quoted = {.memory = &memory->arena};
    for (; *word; word++)
        text_append(&quoted, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    return pool_format(memory, "'%s'", text_string(&quoted));
}

const char *setting_text(pool *memory, const json_t *value)
{
    if (json_is_string(value))
        return json_string_value(value);
    if (json_is_boolean(value))
        return json_is_true(value) ? "True" : "False";
    double number = json_number_value(value);
    if (json_is_integer(value) || (fabs(number) < 0x1p53 && number == trunc(number)))
        return py_str(&memory->arena,
                      py_int(&memory->arena,
                             json_is_integer(value) ? json_integer_value(value) : (int64_t)number));
    return py_str(&memory->arena, py_float(&memory->arena, number));
}

const char *resume_command(pool *memory, const char *program, const json_t *values,
                           const char *out_dir)
{
    settings defaults;
    settings_read(memory, TRAIN, 0, NULL, &defaults);
    json_t *usual = pool_own_json(memory, settings_json(&defaults));
    text command = {.memory = &memory->arena};
    text_printf(&command, "%s train --init_from=resume --out_dir=%s", shell_word(memory, program),
                shell_word(memory, out_dir));
    const char *name;
    json_t *value;
    json_object_foreach (usual, name, value) {
        const json_t *chosen = json_object_get(values, name);
        if (chosen && strcmp(name, "init_from") != 0 && strcmp(name, "out_dir") != 0 &&
            strcmp(setting_text(memory, chosen), setting_text(memory, value)) != 0)
            text_printf(&command, " --%s=%s", name,
                        shell_word(memory, setting_text(memory, chosen)));
    }
    return command.data;
}

static bool bears_on_the_course(const char *name)
{
    /* The model's shape is the checkpoint's, whatever those from n_layer on say. */
    static const char *const others[] = {
        "init_from", "out_dir",       "eval_only",      "log_interval", "backend",
        "wandb_log", "wandb_project", "wandb_run_name", "n_layer",      "n_head",
        "n_embd",    "bias",          "crop_positions", "family",       "n_kv_head",
        "n_inner",   "n_expert",      "n_active_expert"};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (strcmp(name, others[i]) == 0)
            return false;
    return true;
}

const char *changed_settings(pool *memory, const json_t *before, json_t *now)
{
    text changes = {.memory = &memory->arena};
    const char *name;
    json_t *value;
    json_object_foreach (now, name, value) {
        const json_t *old = json_object_get(before, name);
        if (old && bears_on_the_course(name) &&
            strcmp(setting_text(memory, old), setting_text(memory, value)) != 0)
            text_printf(&changes, "%s%s %s -> %s", changes.length ? ", " : "", name,
                        setting_text(memory, old), setting_text(memory, value));
    }
    return changes.data;
}
