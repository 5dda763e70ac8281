/* Reading the option values that both programs take. */
#include "apps/common/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *name;
    int value;
} choice;

/* A value's first name is the one that is printed. */
static const choice modes[] = {
    {"default", REEL_DEFAULT},           {"eager", REEL_EAGER},
    {"no-graph", REEL_NO_GRAPH},         {"reduce-overhead", REEL_DEFAULT},
    {"max-autotune", REEL_MAX_AUTOTUNE}, {NULL, 0},
};
static const choice precisions[] = {
    {"f32", REEL_F32},     {"bf16", REEL_BF16},   {"f16", REEL_F16},
    {"fp8", REEL_FP8},     {"float32", REEL_F32}, {"bfloat16", REEL_BF16},
    {"float16", REEL_F16}, {"float8", REEL_FP8},  {NULL, 0},
};
static const choice storages[] = {
    {"declared", REEL_AS_DECLARED},
    {"bf16", REEL_IN_BF16},
    {"8bit", REEL_IN_8_BITS},
    {"4bit", REEL_IN_4_BITS},
    {"bfloat16", REEL_IN_BF16},
    {"nf4", REEL_IN_4_BITS},
    {NULL, 0},
};

static const choice *find_name(const choice *choices, const char *name)
{
    while (choices->name && strcmp(choices->name, name) != 0)
        choices++;
    return choices->name ? choices : NULL;
}

static const char *name_of(const choice *choices, int value)
{
    while (choices->name && choices->value != value)
        choices++;
    return choices->name ? choices->name : "unknown";
}

bool parse_mode(const char *text, reel_mode *mode)
{
    const choice *found = find_name(modes, text);
    if (found)
        *mode = (reel_mode)found->value;
    return found != NULL;
}

const char *mode_name(reel_mode mode)
{
    return name_of(modes, (int)mode);
}

bool parse_precision(const char *text, reel_dtype *precision)
{
    const choice *found = find_name(precisions, text);
    if (found)
        *precision = (reel_dtype)found->value;
    return found != NULL;
}

const char *precision_name(reel_dtype precision)
{
    return name_of(precisions, (int)precision);
}

bool parse_sharding(const char *text, reel_sharding *sharding)
{
    static const char *const names[] = {
        [REEL_SHARD_NONE] = "none", [REEL_SHARD_ALL] = "all", [REEL_SHARD_IN_MACHINE] = "machine"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(text, names[i]) == 0) {
            *sharding = (reel_sharding)i;
            return true;
        }
    }
    return false;
}

bool parse_storage(const char *text, reel_storage *storage)
{
    const choice *found = find_name(storages, text);
    if (found)
        *storage = (reel_storage)found->value;
    return found != NULL;
}

bool parse_bytes(const char *text, size_t *bytes)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},         {"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
                 {"TiB", 0x1p40}, {"KB", 1e3}, {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12}};
    if (!isdigit((unsigned char)text[0]))
        return false;
    char *unit = NULL;
    double number = strtod(text, &unit);
    unit += *unit == ' ';
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        double total = number * units[i].bytes;
        double least = *unit ? 1 : 1024; /* a small bare number has lost its unit */
        if (strcasecmp(unit, units[i].name) == 0 && total < 0x1p62 &&
            (total >= least || total == 0)) {
            *bytes = (size_t)total;
            return true;
        }
    }
    return false;
}
