/* Notices and progress bars. */
#include "apps/nanogpt/terminal.h"

#include <stdio.h>
#include <unistd.h>

enum { BAR_WIDTH = 30 };

static void print_notice(const char *line)
{
    fflush(stdout);
    fprintf(stderr, "nanogpt: %s\n", line);
}

static void draw_bar(const char *name, int percent, double bytes)
{
    if (percent < 0) {
        fputc('\n', stderr);
        return;
    }
    fprintf(stderr, "\r%s ", name);
    for (int cell = 0; cell < BAR_WIDTH; cell++)
        fputs(cell * 100 < percent * BAR_WIDTH ? "█" : "░", stderr);
    fprintf(stderr, " %3d%% of %.1f MB\033[K", percent, bytes / 1e6);
}

listener terminal_listener(void)
{
    return (listener){print_notice, isatty(STDERR_FILENO) ? draw_bar : NULL};
}
