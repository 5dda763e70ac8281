/* `reel doctor`: prints the library's findings about this machine. */
#include "apps/reel/commands.h"
#include "apps/reel/request.h"

#include <jansson.h>
#include <string.h>

static const char usage[] =
    "usage: reel doctor [--device D] [--json]\n\n"
    "Lists the driver, libraries, C compiler and cache, trains a small model on each device, and\n"
    "says what to do about anything that is missing. Exits with 1 if something is broken.\n\n"
    "  --device D   train only on cpu, cuda or cuda:N\n"
    "  --json       print one JSON object\n";

static const char *const health_names[] = {
    [REEL_HEALTHY] = "ok", [REEL_MISSING] = "missing", [REEL_BROKEN] = "broken"};

static void print_finding(const reel_finding *finding, void *user)
{
    (void)user;
    printf("%-8s %-11s %s\n", health_names[finding->health], finding->part, finding->detail);
    fflush(stdout);
}

/* A path need not be UTF-8, and JSON must. */
static json_t *printable(const char *string)
{
    json_t *made = json_string(string);
    char *plain = made ? NULL : strdup(string);
    for (char *at = plain; at && *at; at++)
        *at = (char)((unsigned char)*at < 0x80 ? *at : '?');
    made = plain ? json_string(plain) : made;
    free(plain);
    return made;
}

static void collect_finding(const reel_finding *finding, void *list)
{
    json_array_append_new(list, json_pack("{s:o, s:s, s:o}", "part", printable(finding->part),
                                          "status", health_names[finding->health], "detail",
                                          printable(finding->detail)));
}

static bool report_as_json(const char *device)
{
    json_t *findings = json_array();
    bool well = reel_doctor(device, collect_finding, findings);
    json_t *all =
        json_pack("{s:s, s:b, s:o}", "version", reel_version(), "ok", well, "findings", findings);
    bool printed = all && json_dumpf(all, stdout, 0) == 0 && putchar('\n') != EOF;
    json_decref(all);
    return (printed || complain("cannot write the report")) && well;
}

int doctor_main(int argc, char **argv)
{
    const char *device = NULL;
    bool json = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (strcmp(argv[i], "--json") == 0) {
            json = true;
        } else if (strncmp(argv[i], "--device=", strlen("--device=")) == 0) {
            device = argv[i] + strlen("--device=");
        } else if (strcmp(argv[i], "--device") == 0 && i + 1 < argc) {
            device = argv[++i];
        } else {
            complain("doctor cannot take \"%s\"; `reel doctor --help` lists its options", argv[i]);
            return EXIT_USAGE;
        }
    }
    bool well = json ? report_as_json(device) : reel_doctor(device, print_finding, NULL);
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
