/* The recursion of connectionist temporal classification, in f64. */
#include "interpreter/machine.h"

#include <math.h>

static double log_add_exp(double a, double b)
{
    return a == b ? a + M_LN2 : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

void run_ctc_paths(const operation *at)
{
    const double *emissions = load_wide(at, at->in[0]), *starts = load_wide(at, at->in[1]);
    const double *skips = load_wide(at, at->in[2]);
    const int64_t states = at->out->sizes[2], frame = at->in[1]->count;
    double *paths = load_wide(at, at->out);
    for (int64_t i = 0; i < at->out->count; i++) {
        paths[i] = i < frame ? starts[i] : -INFINITY;
        for (int back = 0; i >= frame && back <= 2 && back <= i % states; back++) {
            const int64_t from = i - frame - back;
            const double toll = back == 2 ? skips[i % frame] : 0;
            paths[i] = log_add_exp(paths[i], paths[from] + emissions[from] + toll);
        }
    }
    store_rounded(at->out, paths);
}
