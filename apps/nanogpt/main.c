/* nanogpt: picks the command, reads its settings, and prints the one message if it fails. */
#include "apps/nanogpt/commands.h"

#include "apps/nanogpt/terminal.h"

#include <errno.h>
#include <reel/reel.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name, *operands, *summary;
    command_kind kind;
    bool (*run)(pool *memory, const settings *given);
} command;

static const command commands[] = {
    {"prepare", "FILE_OR_FOLDER...", "turn texts into train.bin, val.bin and meta.pkl", PREPARE,
     command_prepare},
    {"train", "[CONFIG.py...]", "train, resume or fine-tune a GPT", TRAIN, command_train},
    {"sample", "[CONFIG.py...]", "write text, or chat, with a trained model", SAMPLE,
     command_sample},
    {"eval", "[CONFIG.py...]", "give a model's loss on data, or its accuracy on questions", EVAL,
     command_eval},
    {"export", "[FOLDER]", "write a model as a folder that transformers loads", EXPORT,
     command_export},
};

static void print_overview(FILE *stream)
{
    fputs("usage: nanogpt COMMAND [--key=value...]\n\n", stream);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`nanogpt COMMAND --help` lists that command's keys with their defaults.\n", stream);
}

static void print_help(const command *about)
{
    printf("usage: nanogpt %s %s [--key=value...]\n%s\n\n", about->name, about->operands,
           about->summary);
    settings_print_keys(about->kind, stdout);
}

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static bool run_command(pool *memory, const command *chosen, int argc, char **argv)
{
    for (int i = 2; i < argc; i++) {
        if (is_help(argv[i])) {
            print_help(chosen);
            return true;
        }
    }
    settings given;
    bool done = settings_read(memory, chosen->kind, argc - 2, argv + 2, &given);
    given.command_line = argv;
    return done && chosen->run(memory, &given);
}

static bool run(pool *memory, int argc, char **argv)
{
    const char *name = argv[1];
    if (strcmp(name, "--version") == 0)
        return printf("nanogpt %s\n", reel_version()) > 0;
    if (is_help(name) || strcmp(name, "help") == 0) {
        print_overview(stdout);
        for (int i = 0; i < COUNT_OF(commands); i++) {
            putchar('\n');
            print_help(&commands[i]);
        }
        return true;
    }
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return run_command(memory, &commands[i], argc, argv);
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (edit_distance(name, commands[i].name) <= 3)
            return refuse(memory->error, "unknown command '%s'; did you mean '%s'?", name,
                          commands[i].name);
    return refuse(memory->error,
                  "unknown command '%s'; the commands are prepare, train, sample, eval and export",
                  name);
}

typedef struct {
    pool memory;
    int argc;
    char **argv;
    bool done;
} invocation;

static void run_guarded(void *data)
{
    invocation *call = data;
    call->done = run(&call->memory, call->argc, call->argv);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a log file or a pipe stays current */
    signal(SIGXFSZ, SIG_IGN);         /* a file size limit is an error like a full disk */
    error_slot error = {0};
    const listener terminal = terminal_listener();
    invocation call = {pool_new(&error, &terminal), argc, argv, false};
    error_guard(&error, run_guarded, &call);
    pool_free(&call.memory);
    if (call.done &&
        (fflush(stdout) == 0 || refuse(&error, "cannot write the output: %s", strerror(errno))))
        return EXIT_SUCCESS;
    if (!error_ok(&error)) /* ranks that this process started have spoken for themselves */
        terminal.notice(error.message);
    return EXIT_FAILURE;
}
