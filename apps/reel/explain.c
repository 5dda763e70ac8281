/* `reel explain`: what the compiler makes of a workload. */
#include "apps/reel/commands.h"
#include "apps/reel/request.h"

int explain_main(int argc, char **argv)
{
    request asked;
    if (!read_request(FOR_EXPLAIN, argc, argv, &asked))
        return EXIT_USAGE;
    if (asked.help)
        return EXIT_SUCCESS;
    reel_context *ctx = open_for(&asked);
    recording recorded;
    workload chosen = workload_or_file(asked.names[0]);
    reel_step *step = compile_for(ctx, &asked, &chosen, &recorded);
    if (asked.dump && reel_dump(step, asked.dump) == REEL_OK && !asked.json)
        printf("Open %s/index.html in a browser.\n", asked.dump);
    if (asked.json || !asked.dump) {
        reel_format plain = asked.mesh.planned_ranks ? REEL_AS_RANKS : REEL_AS_TEXT;
        const char *explanation = reel_explain(step, asked.json ? REEL_AS_JSON : plain);
        fputs(explanation ? explanation : "", stdout);
    }
    bool explained = !reel_error(ctx) || complain("%s", reel_error(ctx));
    reel_close(ctx);
    return explained ? EXIT_SUCCESS : EXIT_FAILURE;
}
