/* `reel save`: a workload's step as a file that runs without a compiler. */
#include "apps/reel/commands.h"
#include "apps/reel/request.h"

static void list_ports(reel_step *step, const char *title,
                       const char *(*name_at)(const reel_step *step, int index))
{
    printf("%s:", title);
    for (int i = 0; name_at(step, i); i++)
        printf(" %s", name_at(step, i));
    printf("\n");
}

int save_main(int argc, char **argv)
{
    request asked;
    if (!read_request(FOR_SAVE, argc, argv, &asked))
        return EXIT_USAGE;
    if (asked.help)
        return EXIT_SUCCESS;
    if (!asked.to) {
        complain("name the file with --to");
        return EXIT_USAGE;
    }
    reel_context *ctx = open_for(&asked);
    recording recorded;
    workload chosen = workload_or_file(asked.names[0]);
    reel_step *step = compile_for(ctx, &asked, &chosen, &recorded);
    if (reel_save_step(step, asked.to) == REEL_OK && asked.checkpoint)
        reel_save(ctx, asked.checkpoint, NULL);
    bool saved = !reel_error(ctx) || complain("%s", reel_error(ctx));
    if (saved) {
        list_ports(step, "inputs", reel_input_name);
        list_ports(step, "outputs", reel_output_name);
    }
    reel_close(ctx);
    return saved ? EXIT_SUCCESS : EXIT_FAILURE;
}
