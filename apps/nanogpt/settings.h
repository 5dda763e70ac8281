/* A command's settings: defaults, then config files, then flags. settings.def lists the keys. */
#pragma once

#include "apps/common/json.h"
#include "apps/nanogpt/python/config.h"

#include <stdio.h>

typedef enum { PREPARE = 1, TRAIN = 2, SAMPLE = 4, EXPORT = 8, EVAL = 16 } command_kind;

typedef bool setting_BOOL;
typedef int64_t setting_INT;
typedef double setting_FLOAT;
typedef const char *setting_STRING;

typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of --help */
#define KEY(commands, type, name, ...) setting_##type name;
#define ALSO(...)
#include "apps/nanogpt/settings.def"
#undef KEY
#undef ALSO
    command_kind command;
    LIST(const char *) operands; /* prepare's files and folders, or export's folder */
    const char *overrides;       /* nanoGPT's lines about what was overridden */
    char *const *command_line;   /* all of it, to start more ranks with */
    config_names names;
} settings;

/* `arguments` are those after the command's name. */
bool settings_read(pool *memory, command_kind command, int count, char *const *arguments,
                   settings *result);
/* Whether a file or a flag set the key. */
bool settings_given(const settings *from, const char *key);
/* Takes an object's values as the defaults of those of its keys that the command has. */
bool settings_adopt(settings *into, json_t *defaults);
json_t *settings_json(const settings *from);
void settings_print_keys(command_kind command, FILE *stream);

/* The edits that turn one word into the other, ignoring case; long words count as far apart. */
size_t edit_distance(const char *a, const char *b);
