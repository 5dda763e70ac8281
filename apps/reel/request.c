/* The command line of `reel bench`, `reel explain` and `reel save`. */
#include "apps/reel/request.h"

#include "apps/common/options.h"
#include "apps/reel/compare_attention.h"

#include <stdarg.h>
#include <string.h>

typedef enum {
    MODE,
    DEVICE,
    TARGET,
    PRECISION,
    MEMORY_BUDGET,
    PEAK_BUDGET,
    HOST_BUDGET,
    WEIGHTS,
    MOMENTS,
    NO_CLIP,
    UPDATE_EARLY,
    DETERMINISTIC,
    TF32,
    RANKS,
    TENSOR_RANKS,
    MACHINE_RANKS,
    SHARD_WEIGHTS,
    SPLIT_WEIGHTS,
    SHARD_OPTIMIZER,
    REDUCE_IN_BF16,
    STEPS,
    PROFILE,
    IN_ORDER,
    SVG,
    DUMP,
    TO,
    CHECKPOINT,
    JSON,
    HELP,
    OPTION_COUNT
} option_id;

enum { FOR_ALL = FOR_BENCH | FOR_EXPLAIN | FOR_SAVE, FOR_RANKS = FOR_BENCH | FOR_EXPLAIN };
enum { MOST_COUNT = 1000000 };

static const struct {
    const char *name, *value; /* NULL for a switch */
    int commands;
    const char *help;
} options[OPTION_COUNT] = {
    [MODE] = {"mode", "MODE", FOR_ALL, MODE_NAMES},
    [DEVICE] = {"device", "DEVICE", FOR_ALL, "cpu, cuda or cuda:N; default: a GPU if one works"},
    [TARGET] = {"target", "TARGET", FOR_EXPLAIN | FOR_SAVE,
                "plan for cpu, x86-64-v3, sm_90, ..., with no such device"},
    [PRECISION] = {"precision", "TYPE", FOR_ALL,
                   "f32, bf16, f16 or fp8; default: 16 bits on a GPU, f32 on the CPU"},
    [MEMORY_BUDGET] = {"memory_budget", "SIZE", FOR_ALL, "for the temporaries, such as 3GiB"},
    [PEAK_BUDGET] = {"peak_budget", "SIZE", FOR_ALL, "for the variables and temporaries together"},
    [HOST_BUDGET] = {"host_budget", "SIZE", FOR_BENCH | FOR_EXPLAIN,
                     "of host memory to offload to"},
    [WEIGHTS] = {"weights", "STORAGE", FOR_ALL, "keep them in bf16, or frozen in 8bit or 4bit"},
    [MOMENTS] = {"moments", "STORAGE", FOR_ALL, "keep the optimizer's state in bf16 or 8bit"},
    [NO_CLIP] = {"no_clip", NULL, FOR_ALL, "do not clip the gradients"},
    [UPDATE_EARLY] = {"update_early", NULL, FOR_ALL, "nor wait for all of them before updating"},
    [DETERMINISTIC] = {"deterministic", NULL, FOR_ALL, "the same bits on every run"},
    [TF32] = {"tf32", NULL, FOR_ALL, "let f32 matmuls round to TF32"},
    [RANKS] = {"ranks", "COUNT", FOR_EXPLAIN,
               "plan for so many, by default of sm_90, and list what travels"},
    [TENSOR_RANKS] = {"tensor_ranks", "COUNT", FOR_RANKS,
                      "that split the weights and take one batch"},
    [MACHINE_RANKS] = {"machine_ranks", "COUNT", FOR_RANKS, "on each machine"},
    [SHARD_WEIGHTS] = {"shard_weights", "WHERE", FOR_RANKS, SHARDING_NAMES},
    [SPLIT_WEIGHTS] = {"split_weights", "RULES", FOR_RANKS,
                       "as GLOB:AXIS,...; the GPTs and Llamas have their own"},
    [SHARD_OPTIMIZER] = {"shard_optimizer", NULL, FOR_RANKS, "shard only the optimizer's state"},
    [REDUCE_IN_BF16] = {"reduce_in_bf16", NULL, FOR_RANKS, "gradients travel in bf16"},
    [STEPS] = {"steps", "COUNT", FOR_BENCH, "in each of the 7 timed rounds; default 20"},
    [PROFILE] = {"profile", NULL, FOR_BENCH, "list the kernels, the slowest first"},
    [IN_ORDER] = {"profile-launches", NULL, FOR_BENCH, "list every launch, in order"},
    [SVG] = {"svg", "FILE", FOR_BENCH, "draw the table of `attention` there"},
    [DUMP] = {"dump", "FOLDER", FOR_EXPLAIN, "write files and a web page there instead"},
    [TO] = {"to", "FILE", FOR_SAVE, "write the step there"},
    [CHECKPOINT] = {"checkpoint", "FILE", FOR_SAVE, "and its variables' first values there"},
    [JSON] = {"json", NULL, FOR_BENCH | FOR_EXPLAIN, "print one line of JSON for each workload"},
    [HELP] = {"help", NULL, FOR_ALL, "print this"},
};

bool complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("reel: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    return false;
}

static void print_help(command_kind command, const char *name)
{
    printf("usage: reel %s WORKLOAD%s [OPTION...]\n\n", name, command == FOR_BENCH ? "..." : "");
    for (const workload *const *each = workloads; *each; each++)
        printf("  %-22s %s\n", (*each)->name, (*each)->summary);
    for (const workload *const *each = large_workloads; *each && command != FOR_SAVE; each++)
        printf("  %-22s %s\n", (*each)->name, (*each)->summary);
    printf("  %-22s %s\n", "MODEL.pt2", "a PyTorch model, from torch.export.save");
    if (command == FOR_BENCH)
        printf("  %-22s %s\n", ATTENTION_COMPARISON, "a table of mha written in several ways");
    printf("\n");
    for (int i = 0; i < OPTION_COUNT; i++)
        if (options[i].commands & command)
            printf("  --%s %-*s %s\n", options[i].name, 19 - (int)strlen(options[i].name),
                   options[i].value ? options[i].value : "", options[i].help);
}

/* A dash and an underscore are alike in a name, which ends at any `=`. */
static bool is_named(const char *given, const char *name)
{
    for (; *name; given++, name++)
        if (*given != *name && !(*given && strchr("-_", *given) && strchr("-_", *name)))
            return false;
    return !*given || *given == '=';
}

static option_id find_option(command_kind command, const char *argument)
{
    if (strcmp(argument, "-h") == 0)
        return HELP;
    for (int i = 0; argument[1] == '-' && i < OPTION_COUNT; i++)
        if (options[i].commands & command && is_named(argument + 2, options[i].name))
            return (option_id)i;
    return OPTION_COUNT;
}

static bool read_count(option_id option, const char *text, int *out)
{
    char *end = NULL;
    long count = strtol(text, &end, 10);
    *out = (int)count;
    return (!*end && count >= 1 && count <= MOST_COUNT) ||
           complain("--%s is \"%s\"; it must be from 1 to %d", options[option].name, text,
                    MOST_COUNT);
}

static bool set_budget(option_id option, const char *value, size_t *bytes)
{
    return parse_bytes(value, bytes) ||
           complain("--%s is \"%s\"; write a size such as 3GiB or 512MiB", options[option].name,
                    value);
}

static bool set_value(request *out, option_id option, const char *value)
{
    switch (option) {
    case MODE:
        return parse_mode(value, &out->compile.mode) ||
               complain("--mode is \"%s\"; it must be " MODE_NAMES, value);
    case PRECISION:
        out->precision_given = true;
        return parse_precision(value, &out->compile.precision) ||
               complain("--precision is \"%s\"; it must be " PRECISION_NAMES, value);
    case MEMORY_BUDGET:
        return set_budget(option, value, &out->compile.memory_budget);
    case PEAK_BUDGET:
        return set_budget(option, value, &out->compile.peak_budget);
    case HOST_BUDGET:
        return set_budget(option, value, &out->compile.host_budget);
    case WEIGHTS:
        return parse_storage(value, &out->weights) ||
               complain("--weights is \"%s\"; it must be " STORAGE_NAMES, value);
    case MOMENTS:
        return (parse_storage(value, &out->lean.moments) && out->lean.moments != REEL_IN_4_BITS) ||
               complain("--moments is \"%s\"; it must be declared, bf16 or 8bit", value);
    case STEPS:
        return read_count(option, value, &out->steps);
    case RANKS:
        out->compile.target = out->compile.target ? out->compile.target : "sm_90";
        return read_count(option, value, &out->mesh.planned_ranks);
    case TENSOR_RANKS:
        return read_count(option, value, &out->mesh.tensor_ranks);
    case MACHINE_RANKS:
        return read_count(option, value, &out->mesh.machine_ranks);
    case SHARD_WEIGHTS:
        return parse_sharding(value, &out->compile.shard_weights) ||
               complain("--shard_weights is \"%s\"; it must be " SHARDING_NAMES, value);
    case SPLIT_WEIGHTS:
        out->compile.split_weights = value;
        return true;
    case DEVICE:
        out->device = value;
        return true;
    case SVG:
        out->svg = value;
        return true;
    case TO:
        out->to = value;
        return true;
    case CHECKPOINT:
        out->checkpoint = value;
        return true;
    case TARGET:
        out->compile.target = value;
        return true;
    default:
        out->dump = value;
        return true;
    }
}

static void set_switch(request *out, option_id option)
{
    out->compile.deterministic |= option == DETERMINISTIC;
    out->compile.tf32 |= option == TF32;
    out->compile.shard_optimizer |= option == SHARD_OPTIMIZER;
    out->compile.reduce_in_bf16 |= option == REDUCE_IN_BF16;
    out->profile |= option == PROFILE || option == IN_ORDER;
    out->in_order |= option == IN_ORDER;
    out->lean.no_clip |= option == NO_CLIP;
    out->lean.update_early |= option == UPDATE_EARLY;
    out->json |= option == JSON;
    out->help |= option == HELP;
}

static bool check_names(const request *asked, command_kind command, const char *name)
{
    if (asked->name_count == 0 || (command != FOR_BENCH && asked->name_count > 1))
        return complain("name %s workload; `reel %s --help` lists them",
                        command != FOR_BENCH ? "one" : "a", name);
    bool compares = false;
    for (int i = 0; i < asked->name_count; i++) {
        if (command == FOR_BENCH && strcmp(asked->names[i], ATTENTION_COMPARISON) == 0)
            compares = true;
        else if (!workload_named(asked->names[i]) && !names_exported_file(asked->names[i]))
            return complain("there is no workload \"%s\"; `reel %s --help` lists them",
                            asked->names[i], name);
    }
    return compares || !asked->svg || complain("--svg draws only `reel bench attention`");
}

bool read_request(command_kind command, int argc, char **argv, request *out)
{
    *out = (request){.names = argv + 1, .steps = 20};
    for (int at = 1; at < argc; at++) {
        if (argv[at][0] != '-') {
            out->names[out->name_count++] = argv[at];
            continue;
        }
        option_id option = find_option(command, argv[at]);
        const char *equals = strchr(argv[at], '=');
        if (option == OPTION_COUNT)
            return complain("there is no option %s; `reel %s --help` lists them", argv[at],
                            argv[0]);
        if (!options[option].value && equals)
            return complain("--%s takes no value", options[option].name);
        if (!options[option].value)
            set_switch(out, option);
        else if (!equals && at + 1 == argc)
            return complain("--%s needs a value", options[option].name);
        else if (!set_value(out, option, equals ? equals + 1 : argv[++at]))
            return false;
    }
    if (out->help)
        print_help(command, argv[0]);
    return out->help || check_names(out, command, argv[0]);
}

static void log_line(reel_log_level level, const char *message, void *user)
{
    (void)user;
    complain("%s%s", level == REEL_LOG_WARNING ? "warning: " : "", message);
}

reel_context *open_for(const request *asked)
{
    reel_options how = asked->mesh;
    how.device = asked->compile.target && !asked->device ? "cpu" : asked->device;
    how.log = log_line;
    return reel_open(&how);
}

static reel_dtype usual_precision(reel_context *ctx, const char *target)
{
    if (target && strncmp(target, "sm_", strlen("sm_")) != 0)
        return REEL_F32;
    if (target)
        return strcmp(target, "sm_75") == 0 ? REEL_F16 : REEL_BF16;
    reel_device_info device;
    reel_describe_device(ctx, &device);
    if (!device.cuda)
        return REEL_F32;
    return device.has_bf16 ? REEL_BF16 : REEL_F16;
}

reel_step *compile_for(reel_context *ctx, request *asked, const workload *chosen, recording *out)
{
    if (!asked->precision_given)
        asked->compile.precision = usual_precision(ctx, asked->compile.target);
    reel_store_params(ctx, NULL, asked->weights);
    *out = (recording){.context = ctx, .tape = reel_tape_new(ctx), .lean = asked->lean};
    if (out->tape)
        chosen->record(out, chosen->settings);
    reel_compile_options how = asked->compile;
    if (!how.split_weights && asked->mesh.tensor_ranks > 1)
        how.split_weights = out->split_weights;
    if (!how.split_weights && asked->mesh.tensor_ranks > 1 && !reel_error(ctx))
        complain("warning: without --split_weights, the tensor ranks all do the same work");
    if (how.split_weights && asked->mesh.tensor_ranks <= 1)
        complain("warning: without --tensor_ranks, --split_weights splits nothing");
    if (how.shard_weights == REEL_SHARD_IN_MACHINE && asked->mesh.planned_ranks &&
        !asked->mesh.machine_ranks)
        complain("warning: without --machine_ranks, this plans all ranks on one machine");
    return reel_compile(out->tape, &how);
}
