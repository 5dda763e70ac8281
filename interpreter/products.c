/* Matmul and convolution, summed in f64. */
#include "interpreter/machine.h"

/* A panel of b this large stays in the cache while all rows of a pass over it. */
enum { PANEL_DEPTH = 64, PANEL_WIDTH = 256 };

typedef struct {
    int64_t rows, depth, columns;
} matmul_sizes;

static int64_t at_most(int64_t value, int64_t limit)
{
    return value < limit ? value : limit;
}

/* In pairs, which even a cautious compiler turns into vector code. */
static void add_scaled(double *restrict to, const double *restrict from, double scale,
                       int64_t count)
{
    int64_t i = 0;
    for (; i + 1 < count; i += 2) {
        to[i] += scale * from[i];
        to[i + 1] += scale * from[i + 1];
    }
    if (i < count)
        to[i] += scale * from[i];
}

static void multiply_reals(double *c, const double *a, const double *b, matmul_sizes n)
{
    for (int64_t left = 0; left < n.columns; left += PANEL_WIDTH)
        for (int64_t top = 0; top < n.depth; top += PANEL_DEPTH)
            for (int64_t i = 0; i < n.rows; i++)
                for (int64_t k = top; k < at_most(top + PANEL_DEPTH, n.depth); k++)
                    add_scaled(c + (i * n.columns) + left, b + (k * n.columns) + left,
                               a[(i * n.depth) + k], at_most(PANEL_WIDTH, n.columns - left));
}

static void multiply_integers(const operation *at, matmul_sizes n)
{
    for (int64_t place = 0; place < at->out->count; place++) {
        int64_t row = place / n.columns;
        int64_t column = (row / n.rows * n.depth * n.columns) + (place % n.columns);
        uint64_t sum = at->op->in_count == 3 ? (uint64_t)tensor_get(at->in[2], place).integer : 0;
        for (int64_t k = 0; k < n.depth; k++)
            sum += (uint64_t)tensor_get(at->in[0], (row * n.depth) + k).integer *
                   (uint64_t)tensor_get(at->in[1], column + (k * n.columns)).integer;
        tensor_set(at->out, place, (scalar){.integer = (int64_t)sum});
    }
}

void run_matmul(const operation *at)
{
    const tensor *out = at->out;
    int last = out->rank - 1;
    matmul_sizes n = {out->sizes[last - 1], at->in[0]->sizes[last], out->sizes[last]};
    if (!out->count || !dtype_is_real(out->dtype)) {
        multiply_integers(at, n);
        return;
    }
    const double *a = load_wide(at, at->in[0]);
    const double *b = load_wide(at, at->in[1]);
    double *c = load_wide(at, at->op->in_count == 3 ? at->in[2] : out);
    for (int64_t batch = 0; batch < out->count / (n.rows * n.columns); batch++)
        multiply_reals(c + (batch * n.rows * n.columns), a + (batch * n.rows * n.depth),
                       b + (batch * n.depth * n.columns), n);
    store_rounded(out, c);
}

/* The three convolution ops visit the same triples of elements, and differ in which they add to. */
enum { INPUT, WEIGHT, OUTPUT, ROLES };

typedef struct {
    const convolution_attributes *is;
    const tensor *tensors[ROLES];
    double *values[ROLES];
    int result;
} convolution;

/* One tap of the weight over one plane of the input and one of the output. */
static void convolve_tap(const convolution *job, int64_t tap, int64_t input_plane,
                         int64_t output_plane)
{
    const convolution_attributes *is = job->is;
    const int64_t *input = job->tensors[INPUT]->sizes;
    const int64_t *weight = job->tensors[WEIGHT]->sizes;
    const int64_t *output = job->tensors[OUTPUT]->sizes;
    int64_t top = (tap / weight[3] % weight[2] * is->dilation[0]) - is->padding[0];
    int64_t left = (tap % weight[3] * is->dilation[1]) - is->padding[1];
    for (int64_t i = 0; i < output[2]; i++)
        for (int64_t j = 0; j < output[3]; j++) {
            int64_t y = top + (i * is->stride[0]);
            int64_t x = left + (j * is->stride[1]);
            if (y < 0 || y >= input[2] || x < 0 || x >= input[3])
                continue;
            double *triple[ROLES] = {
                &job->values[INPUT][(((input_plane * input[2]) + y) * input[3]) + x],
                &job->values[WEIGHT][tap],
                &job->values[OUTPUT][(((output_plane * output[2]) + i) * output[3]) + j]};
            *triple[job->result] +=
                *triple[(job->result + 1) % ROLES] * *triple[(job->result + 2) % ROLES];
        }
}

void run_convolution(const operation *at)
{
    const convolution_attributes *is = at->op->is.convolution;
    convolution job = {is, {at->in[0], at->in[1], at->out}, .result = OUTPUT};
    if (at->op->op == OP_CONVOLUTION_TO_INPUT)
        job = (convolution){is, {at->out, at->in[1], at->in[0]}, .result = INPUT};
    if (at->op->op == OP_CONVOLUTION_TO_WEIGHT)
        job = (convolution){is, {at->in[1], at->out, at->in[0]}, .result = WEIGHT};
    for (int role = 0; role < ROLES; role++)
        job.values[role] = load_wide(at, job.tensors[role]);

    const int64_t *input = job.tensors[INPUT]->sizes;
    const int64_t *weight = job.tensors[WEIGHT]->sizes;
    for (int64_t image = 0; image < input[0]; image++)
        for (int64_t tap = 0; tap < job.tensors[WEIGHT]->count; tap++) {
            int64_t plane = tap / (weight[2] * weight[3]);
            int64_t filter = plane / weight[1];
            int64_t group = filter / (weight[0] / is->groups);
            convolve_tap(&job, tap, (image * input[1]) + (group * weight[1]) + (plane % weight[1]),
                         (image * weight[0]) + filter);
        }
    store_rounded(at->out, job.values[job.result]);
}
