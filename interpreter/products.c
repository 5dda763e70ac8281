/* Matmul and convolution, summed in f64. */
#include "core/integers.h"
#include "interpreter/machine.h"

/* A panel of b this large stays in the cache while all rows of a pass over it. */
enum { PANEL_DEPTH = 64, PANEL_WIDTH = 256 };

typedef struct {
    int64_t rows, depth, columns;
} matmul_sizes;

/* In pairs, which even a cautious compiler turns into vector code. */
void add_scaled(double *restrict to, const double *restrict from, double scale, int64_t count)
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
                for (int64_t k = top; k < smaller(top + PANEL_DEPTH, n.depth); k++)
                    add_scaled(c + (i * n.columns) + left, b + (k * n.columns) + left,
                               a[(i * n.depth) + k], smaller(PANEL_WIDTH, n.columns - left));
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

enum { OUTER, CHANNELS, HEIGHT, WIDTH, AXES };

typedef struct {
    double *values;
    int64_t sizes[AXES], strides[AXES];
} planes;

typedef struct {
    const convolution_attributes *is;
    planes of[ROLES];
    int result;
} convolution;

static planes load_planes(const operation *at, const tensor *of)
{
    static const int orders[2][AXES] = {{OUTER, CHANNELS, HEIGHT, WIDTH},
                                        {OUTER, HEIGHT, WIDTH, CHANNELS}};
    const int *order = orders[at->op->is.convolution->channels_last];
    planes made = {.values = load_wide(at, of)};
    int64_t stride = 1;
    for (int axis = AXES - 1; axis >= 0; stride *= of->sizes[axis--]) {
        made.sizes[order[axis]] = of->sizes[axis];
        made.strides[order[axis]] = stride;
    }
    return made;
}

static double *element(const planes *of, int64_t outer, int64_t channel, int64_t y, int64_t x)
{
    const int64_t *by = of->strides;
    return of->values + (outer * by[OUTER]) + (channel * by[CHANNELS]) + (y * by[HEIGHT]) +
           (x * by[WIDTH]);
}

/* One element of the weight over one plane of the input and one of the output. */
static void convolve_tap(const convolution *job, int64_t image, int64_t filter, int64_t tap)
{
    const convolution_attributes *is = job->is;
    const int64_t *input = job->of[INPUT].sizes, *weight = job->of[WEIGHT].sizes;
    int64_t row = tap / weight[WIDTH] % weight[HEIGHT], column = tap % weight[WIDTH];
    int64_t channel = tap / weight[WIDTH] / weight[HEIGHT];
    int64_t plane = (filter / (weight[OUTER] / is->groups) * weight[CHANNELS]) + channel;
    for (int64_t i = 0; i < job->of[OUTPUT].sizes[HEIGHT]; i++)
        for (int64_t j = 0; j < job->of[OUTPUT].sizes[WIDTH]; j++) {
            int64_t y = (i * is->stride[0]) + (row * is->dilation[0]) - is->padding[0];
            int64_t x = (j * is->stride[1]) + (column * is->dilation[1]) - is->padding[1];
            if (y < 0 || y >= input[HEIGHT] || x < 0 || x >= input[WIDTH])
                continue;
            double *triple[ROLES] = {element(&job->of[INPUT], image, plane, y, x),
                                     element(&job->of[WEIGHT], filter, channel, row, column),
                                     element(&job->of[OUTPUT], image, filter, i, j)};
            *triple[job->result] +=
                *triple[(job->result + 1) % ROLES] * *triple[(job->result + 2) % ROLES];
        }
}

void run_convolution(const operation *at)
{
    const planes first = load_planes(at, at->in[0]), second = load_planes(at, at->in[1]);
    const planes out = load_planes(at, at->out);
    const convolution_attributes *is = at->op->is.convolution;
    convolution job = {is, {first, second, out}, OUTPUT};
    if (at->op->op == OP_CONVOLUTION_TO_INPUT)
        job = (convolution){is, {out, second, first}, INPUT};
    if (at->op->op == OP_CONVOLUTION_TO_WEIGHT)
        job = (convolution){is, {second, out, first}, WEIGHT};

    const int64_t *weight = job.of[WEIGHT].sizes;
    for (int64_t image = 0; image < job.of[INPUT].sizes[OUTER]; image++)
        for (int64_t filter = 0; filter < weight[OUTER]; filter++)
            for (int64_t tap = 0; tap < weight[CHANNELS] * weight[HEIGHT] * weight[WIDTH]; tap++)
                convolve_tap(&job, image, filter, tap);
    store_rounded(at->out, out.values);
}
