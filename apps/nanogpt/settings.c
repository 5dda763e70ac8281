/* Reads flags and config files into settings, and checks each key's type and range. */
#include "apps/nanogpt/settings.h"

#include "apps/common/unicode.h"
#include "apps/nanogpt/python/spelling.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#define MANY 1e12

typedef struct {
    const char *name, *initial, *help;
    double least, most;
    size_t offset;
    unsigned commands;
    py_kind kind;
} key;

static const key keys[] = {
#define KEY(commands, type, name, initial, least, most, help)                                      \
    {#name, initial, help, least, most, offsetof(settings, name), commands, PY_##type},
#define ALSO KEY
#include "apps/nanogpt/settings.def"
#undef KEY
#undef ALSO
};

enum { ANY_COMMAND = PREPARE | TRAIN | SAMPLE | EXPORT | EVAL };

static const key *find_key(unsigned commands, const char *name)
{
    for (int i = 0; i < COUNT_OF(keys); i++)
        if ((keys[i].commands & commands) && strcmp(keys[i].name, name) == 0)
            return &keys[i];
    return NULL;
}

size_t edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 64 };
    size_t width = strlen(b);
    size_t row[LONGEST + 1] = {0};
    if (strlen(a) > LONGEST || width > LONGEST)
        return LONGEST;
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced = diagonal + (strncasecmp(a, &b[j - 1], 1) != 0);
            size_t shifted = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[width];
}

/* The key that `name` is most likely a slip for, or NULL. */
static const char *near_key(unsigned commands, const char *name, size_t most_edits)
{
    const char *nearest = NULL;
    for (int i = 0; i < COUNT_OF(keys); i++) {
        size_t distance = edit_distance(name, keys[i].name);
        if ((keys[i].commands & commands) && distance <= most_edits &&
            2 * distance <= strlen(name)) {
            nearest = keys[i].name;
            most_edits = distance ? distance - 1 : 0;
        }
    }
    return nearest;
}

/* The key that other programs mean by this name, or NULL. */
static const char *synonym(unsigned command, const char *name)
{
    static const char *const synonyms[][2] = {
        {"lr", "learning_rate"},          {"max_lr", "learning_rate"},
        {"wd", "weight_decay"},           {"num_layers", "n_layer"},
        {"num_heads", "n_head"},          {"d_model", "n_embd"},
        {"hidden_size", "n_embd"},        {"seq_len", "block_size"},
        {"context_length", "block_size"}, {"max_steps", "max_iters"},
        {"warmup_steps", "warmup_iters"}, {"max_grad_norm", "grad_clip"},
        {"output_dir", "out_dir"},
    };
    for (int i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(name, synonyms[i][0]) == 0 && find_key(command, synonyms[i][1]))
            return synonyms[i][1];
    return NULL;
}

static const char *suggestion(unsigned command, const char *name)
{
    const char *nearest = synonym(command, name);
    nearest = nearest ? nearest : near_key(command, name, 3);
    for (int i = 0; !nearest && strlen(name) >= 3 && i < COUNT_OF(keys); i++)
        if ((keys[i].commands & command) && strstr(keys[i].name, name))
            nearest = keys[i].name;
    return nearest;
}

static bool refuse_unknown(unsigned command, const char *name, error_slot *error)
{
    const char *nearest = suggestion(command, name);
    if (find_key(ANY_COMMAND, name))
        return refuse(error, "--%s belongs to another command; --help lists this one's keys", name);
    if (nearest)
        return refuse(error, "unknown key --%s; did you mean --%s?", name, nearest);
    return refuse(error, "unknown key --%s; --help lists the keys", name);
}

/* As in nanoGPT a flag's value is a Python literal if it reads as one. A string needs no quotes. */
static py_value *flag_value(arena *memory, const key *about, const char *typed)
{
    bool truth = strcasecmp(typed, "true") == 0;
    if (about->kind == PY_BOOL && (truth || strcasecmp(typed, "false") == 0))
        return py_bool(memory, truth);
    size_t length = strlen(typed);
    bool quoted =
        length >= 2 && (typed[0] == '\'' || typed[0] == '"') && typed[length - 1] == typed[0];
    py_value *literal = about->kind != PY_STRING || quoted ? config_literal(memory, typed) : NULL;
    if (literal && (about->kind != PY_STRING || literal->kind == PY_STRING))
        return literal;
    return py_string(memory, typed, length);
}

static bool is_flag(const char *argument)
{
    return argument[0] == '-';
}

/* Reads --key=value, --key value or a bool's bare --key, and moves `at` past it. */
static bool read_flag(settings *result, config_names *flags, int count, char *const *arguments,
                      int *at)
{
    arena *memory = flags->memory;
    const char *flag = arguments[(*at)++];
    flag += strspn(flag, "-");
    size_t length = strcspn(flag, "=");
    char *name = arena_printf(memory, "%.*s", (int)length, flag);
    for (char *dash; (dash = strchr(name, '-'));)
        *dash = '_';
    const key *about = find_key(result->command, name);
    if (!about)
        return refuse_unknown(result->command, name, memory->error);
    const char *next = *at < count && strncmp(arguments[*at], "--", 2) != 0 ? arguments[*at] : NULL;
    const char *typed = "True";
    if (flag[length])
        typed = flag + length + 1;
    else if (next && (about->kind != PY_BOOL || flag_value(memory, about, next)->kind == PY_BOOL))
        typed = arguments[(*at)++];
    else if (about->kind != PY_BOOL)
        return refuse(memory->error, "--%s needs a value, as in --%s=%s", name, name,
                      about->initial);
    py_value *value = flag_value(memory, about, typed);
    config_set(flags, name, value, "the command line");
    config_set(&result->names, name, value, "the command line");
    result->overrides = arena_printf(memory, "%sOverriding: %s = %s\n", result->overrides, name,
                                     py_str(memory, value));
    return true;
}

static bool read_operand(pool *memory, settings *result, const char *argument)
{
    size_t length = strlen(argument);
    bool is_python = length > 3 && strcmp(argument + length - 3, ".py") == 0;
    if (result->command == PREPARE || (result->command == EXPORT && !is_python)) {
        if (result->command == EXPORT && result->operands.count)
            return refuse(memory->error, "expected one path, but got both %s and %s",
                          result->operands.items[0], argument);
        return LIST_PUSH(&memory->arena, result->operands, argument);
    }
    if (strchr(argument, '=') && !path_exists(argument))
        return refuse(memory->error, "%s is no config file; a flag starts with two dashes: --%s",
                      argument, argument);
    const char *source = textfile_read(memory, argument, CONFIG_MAX_BYTES);
    if (!source || !config_read(&result->names, argument, source))
        return false;
    result->overrides = pool_format(memory, "%sOverriding config with %s:\n%s\n", result->overrides,
                                    argument, source);
    return true;
}

/* A config may set names of its own. One that nothing reads is named, and refused if it looks like
 * a slip for a key: nanoGPT would train on with that key's default. */
static bool check_other_names(pool *memory, const settings *result)
{
    FOR_EACH (binding, result->names.bindings) {
        if (binding->name[0] == '_' || find_key(ANY_COMMAND, binding->name))
            continue;
        const char *nearest =
            near_key(result->command, binding->name, strlen(binding->name) < 8 ? 1 : 2);
        if (nearest && binding->was_read && !settings_given(result, nearest))
            notice(memory, "%s: %s is not a key; did you mean %s?", binding->origin, binding->name,
                   nearest);
        if (binding->was_read)
            continue;
        const char *meant = synonym(result->command, binding->name);
        nearest = !nearest && meant && !settings_given(result, meant) ? meant : nearest;
        if (nearest)
            return refuse(memory->error, "%s: unknown key %s; did you mean %s?", binding->origin,
                          binding->name, nearest);
        nearest = suggestion(result->command, binding->name);
        notice(memory, "%s: %s is not a key and has no effect%s%s", binding->origin, binding->name,
               nearest ? "; the nearest is " : "", nearest ? nearest : "");
    }
    return true;
}

static bool check_value(arena *memory, const key *about, const py_value *value)
{
    bool whole = value->kind == PY_INT || (value->kind == PY_FLOAT && fabs(value->real) < 0x1p53 &&
                                           value->real == trunc(value->real));
    bool fits =
        value->kind == about->kind || (whole && (about->kind == PY_INT || about->kind == PY_FLOAT));
    if (!fits)
        return refuse(
            memory->error, "%s is %s, but must be %s", about->name, py_repr(memory, value),
            about->kind == PY_BOOL ? "True or False" : py_type_name(py_new(memory, about->kind)));
    if (about->kind == PY_STRING || about->kind == PY_BOOL)
        return true;
    if (!isfinite(value->real))
        return refuse(memory->error, "%s is %s, but must be finite", about->name,
                      py_str(memory, value));
    bool low = value->real < about->least;
    if (low || value->real > about->most)
        return refuse(memory->error, "%s is %s, but must be at %s %.0f", about->name,
                      py_str(memory, value), low ? "least" : "most",
                      low ? about->least : about->most);
    return true;
}

static bool store(settings *result, const key *about)
{
    const config_binding *binding = config_find(&result->names, about->name);
    const py_value *value = binding->value;
    if (value->kind == PY_NONE && about->offset == offsetof(settings, top_k))
        value = py_int(result->names.memory, 0);
    if (!check_value(result->names.memory, about, value))
        return binding->origin && refuse_within(result->names.memory->error, "%s", binding->origin);
    void *field = (char *)result + about->offset;
    if (about->kind == PY_BOOL)
        *(bool *)field = value->integer;
    else if (about->kind == PY_INT)
        *(int64_t *)field = value->kind == PY_INT ? value->integer : (int64_t)value->real;
    else if (about->kind == PY_FLOAT)
        *(double *)field = value->real;
    else
        *(const char **)field = value->string;
    return true;
}

bool settings_read(pool *memory, command_kind command, int count, char *const *arguments,
                   settings *result)
{
    *result = (settings){.command = command, .overrides = "", .names = {.memory = &memory->arena}};
    /* A training config may be given to any command, so it sees train's defaults too. */
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].commands & (command | TRAIN))
            config_set(&result->names, keys[i].name,
                       config_literal(&memory->arena, keys[i].initial), NULL);
    config_names flags = {.memory = &memory->arena};
    for (int at = 0; at < count;) {
        if (!(is_flag(arguments[at]) ? read_flag(result, &flags, count, arguments, &at)
                                     : read_operand(memory, result, arguments[at++])))
            return false;
    }
    FOR_EACH (flag, flags.bindings) /* a flag also overrides a later file */
        config_set(&result->names, flag->name, flag->value, flag->origin);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if ((keys[i].commands & command) && !store(result, &keys[i]))
            return false;
    return check_other_names(memory, result);
}

bool settings_given(const settings *from, const char *key_name)
{
    const config_binding *binding = config_find(&from->names, key_name);
    return binding && binding->origin;
}

static py_value *value_of_json(arena *memory, const json_t *value)
{
    if (json_is_string(value))
        return py_string(memory, json_string_value(value), json_string_length(value));
    if (json_is_boolean(value))
        return py_bool(memory, json_is_true(value));
    if (json_is_integer(value))
        return py_int(memory, json_integer_value(value));
    return json_is_real(value) ? py_float(memory, json_real_value(value)) : py_new(memory, PY_NONE);
}

bool settings_adopt(settings *into, json_t *defaults)
{
    const char *name;
    json_t *value;
    json_object_foreach (defaults, name, value) {
        const key *about = find_key(into->command, name);
        if (!about || settings_given(into, name))
            continue;
        config_set(&into->names, about->name, value_of_json(into->names.memory, value), NULL);
        if (!store(into, about))
            return false;
    }
    return true;
}

json_t *settings_json(const settings *from)
{
    json_t *object = json_object();
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const void *field = (const char *)from + keys[i].offset;
        if (!(keys[i].commands & from->command))
            continue;
        if (keys[i].kind == PY_BOOL)
            json_object_set_new(object, keys[i].name, json_boolean(*(const bool *)field));
        else if (keys[i].kind == PY_INT)
            json_object_set_new(object, keys[i].name, json_integer(*(const int64_t *)field));
        else if (keys[i].kind == PY_FLOAT)
            json_object_set_new(object, keys[i].name, json_real(*(const double *)field));
        else
            json_object_set_new(object, keys[i].name, json_string(*(const char *const *)field));
    }
    return object;
}

void settings_print_keys(command_kind command, FILE *stream)
{
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (!(keys[i].commands & command))
            continue;
        int width = fprintf(stream, "  --%s=%s", keys[i].name, keys[i].initial);
        fprintf(stream, "%*s%s\n", 36 - width, "", keys[i].help);
    }
}
