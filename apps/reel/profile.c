/* The table of `reel bench --profile`. */
#include "apps/reel/profile.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const reel_kernel_time *first;
    int count;
    double ms;
} group;

static bool are_alike(const reel_kernel_time *a, const reel_kernel_time *b)
{
    return a->phase == b->phase && a->flops == b->flops && a->bytes == b->bytes &&
           strcmp(a->name, b->name) == 0;
}

static int group_launches(const reel_kernel_time *launches, int count, bool in_order, group *groups)
{
    int found = 0;
    for (int i = 0; i < count; i++) {
        int at = in_order ? found : 0;
        while (at < found && !are_alike(groups[at].first, &launches[i]))
            at++;
        if (at == found)
            groups[found++].first = &launches[i];
        groups[at].count++;
        groups[at].ms += launches[i].ms;
    }
    return found;
}

static int slowest_first(const void *left, const void *right)
{
    double a = ((const group *)left)->ms;
    double b = ((const group *)right)->ms;
    return (a < b) - (a > b);
}

static void print_rate(double amount, double ms, double peak, FILE *to)
{
    double rate = ms > 0 ? amount / ms * 1e3 : 0;
    if (amount == 0)
        fprintf(to, " %7s", "");
    else if (peak > 0)
        fprintf(to, " %6.0f%%", 100 * rate / peak);
    else
        fprintf(to, " %7.1f", rate / 1e9);
}

static void print_group(const group *shown, double total_ms, const profile_options *options,
                        FILE *to)
{
    static const char *const phases[] = {"forward", "backward", "update"};
    const reel_kernel_time *first = shown->first;
    double each_ms = shown->ms / shown->count;
    fprintf(to, "%9.1f %5.1f%% %5d %9.1f", shown->ms * 1e3, 100 * shown->ms / total_ms,
            shown->count, each_ms * 1e3);
    print_rate(first->bytes, each_ms, options->peak_bandwidth, to);
    print_rate(first->flops, each_ms, options->peak_flops, to);
    fprintf(to, "  %-8s  %-28s  %.160s\n", phases[first->phase], first->name, first->origin);
}

bool print_profile(const reel_kernel_time *launches, int count, const profile_options *options,
                   FILE *to)
{
    group *groups = calloc(count + 1, sizeof *groups);
    if (!groups)
        return false;
    int found = group_launches(launches, count, options->in_order, groups);
    if (!options->in_order)
        qsort(groups, found, sizeof *groups, slowest_first);
    double total_ms = 0;
    for (int i = 0; i < found; i++)
        total_ms += groups[i].ms;
    fprintf(to, "%9s %6s %5s %9s %7s %7s  %-8s  %-28s  %s\n", "us", "step", "calls", "us each",
            options->peak_bandwidth > 0 ? "memory" : "GB/s",
            options->peak_flops > 0 ? "compute" : "GFLOP/s", "phase", "kernel", "comes from");
    for (int i = 0; i < found; i++)
        print_group(&groups[i], total_ms, options, to);
    fprintf(to, "%9.1f %6s %5d  in all, each launch timed by itself\n\n", total_ms * 1e3, "",
            count);
    free(groups);
    return true;
}
