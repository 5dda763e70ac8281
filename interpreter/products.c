/* Matmuls and convolutions, summed in f64. */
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
    double *c = load_wide(at, at->op->in_count == 3 ? at->in[2] : out);
    for (int i = 0; i + 1 < at->op->in_count; i += 2) {
        const double *a = load_wide(at, at->in[i]), *b = load_wide(at, at->in[i + 1]);
        n.depth = at->in[i]->sizes[last];
        for (int64_t batch = 0; batch < out->count / (n.rows * n.columns); batch++)
            multiply_reals(c + (batch * n.rows * n.columns), a + (batch * n.rows * n.depth),
                           b + (batch * n.depth * n.columns), n);
    }
    store_rounded(out, c);
}

static int64_t grouped_row(const operation *at, int operand, int64_t row)
{
    if (at->op->in_count > GROUPED_PICKS && at->op->is.gathered == operand)
        row = tensor_get(at->in[GROUPED_PICKS], row).integer;
    return row * at->in[operand]->sizes[1];
}

void run_grouped(const operation *at)
{
    const tensor *ends = at->in[GROUPED_ENDS];
    if (!at->out->count)
        return;
    const int64_t width = at->in[0]->sizes[1], n = at->out->sizes[at->out->rank - 1];
    const double *a = load_wide(at, at->in[0]);
    const double *b = load_wide(at, at->in[1]);
    double *c = load_wide(at, at->out);
    for (int64_t group = 0, row = 0; group < ends->count; group++) {
        for (; row < tensor_get(ends, group).integer; row++) {
            for (int64_t i = 0, first = grouped_row(at, 0, row); i < width; i++) {
                const int64_t in_stack = ((group * width) + i) * n;
                if (at->op->op == OP_GROUPED_OUTER)
                    add_scaled(c + in_stack, b + grouped_row(at, 1, row), a[first + i], n);
                else
                    add_scaled(c + (row * n), b + in_stack, a[first + i], n);
            }
        }
    }
    store_rounded(at->out, c);
}

void run_scaled_matmul(const operation *at)
{
    const tensor *const *scales = at->in + at->op->in_count - 2;
    const double scale = tensor_get(scales[0], 0).real * tensor_get(scales[1], 0).real;
    double *sums = NEW_ARRAY(at->scratch, double, at->out->count);
    multiply_reals(sums, load_wide(at, at->in[0]), load_wide(at, at->in[1]),
                   (matmul_sizes){at->out->sizes[0], at->in[0]->sizes[1], at->out->sizes[1]});
    double *c = load_wide(at, has_addend(at->op) ? at->in[2] : at->out);
    add_scaled(c, sums, scale, at->out->count);
    store_rounded(at->out, c);
}

/* The three convolution ops visit the same triples of elements, and differ in which they add to. */
enum { INPUT, WEIGHT, OUTPUT, ROLES };

/* An image with two spatial axes has a depth of 1. */
enum { OUTER, CHANNELS, DEPTH, HEIGHT, WIDTH, AXES };

typedef struct {
    double *values;
    int64_t sizes[AXES], strides[AXES];
} planes;

typedef struct {
    planes roles[ROLES];
    int result;
    int64_t filters_in_group, stride[AXES], padding[AXES], dilation[AXES];
} convolution;

static planes load_planes(const operation *at, const tensor *operand)
{
    const int channel_axis = at->op->is.convolution->channels_last ? operand->rank - 1 : 1;
    planes made = {.values = load_wide(at, operand), .sizes[DEPTH] = 1};
    int64_t stride = 1;
    for (int axis = operand->rank - 1, spatial = WIDTH; axis >= 0;
         stride *= operand->sizes[axis--]) {
        const int meaning = axis == 0 ? OUTER : axis == channel_axis ? CHANNELS : spatial--;
        made.sizes[meaning] = operand->sizes[axis];
        made.strides[meaning] = stride;
    }
    return made;
}

static double *element(const planes *operand, const int64_t *at)
{
    double *found = operand->values;
    for (int axis = 0; axis < AXES; axis++)
        found += at[axis] * operand->strides[axis];
    return found;
}

/* Moves `at` to the next element. False after the last. */
static bool advance(int64_t *at, const int64_t *sizes)
{
    for (int axis = AXES - 1; axis >= 0; axis--) {
        if (++at[axis] < sizes[axis])
            return true;
        at[axis] = 0;
    }
    return false;
}

/* The elements of one operand that meet a tap, and the distances between them. */
typedef struct {
    double *first;
    int64_t steps[AXES];
} lattice;

static double *row_of(const lattice *points, int64_t layer, int64_t row)
{
    return points->first + (layer * points->steps[DEPTH]) + (row * points->steps[HEIGHT]);
}

static void add_products(const lattice *sums, const lattice *a, const lattice *b,
                         const int64_t *counts)
{
    for (int64_t layer = 0; layer < counts[DEPTH]; layer++)
        for (int64_t row = 0; row < counts[HEIGHT]; row++) {
            double *to = row_of(sums, layer, row);
            const double *left = row_of(a, layer, row), *right = row_of(b, layer, row);
            for (int64_t i = 0; i < counts[WIDTH]; i++)
                to[i * sums->steps[WIDTH]] +=
                    left[i * a->steps[WIDTH]] * right[i * b->steps[WIDTH]];
        }
}

/* One element of the weight over one plane of the input and one of the output. */
static void convolve_tap(const convolution *job, int64_t image, const int64_t *tap)
{
    const planes *input = &job->roles[INPUT], *weight = &job->roles[WEIGHT];
    const planes *output = &job->roles[OUTPUT];
    const int64_t group = tap[OUTER] / job->filters_in_group;
    int64_t from[AXES] = {image, (group * weight->sizes[CHANNELS]) + tap[CHANNELS]};
    int64_t to[AXES] = {image, tap[OUTER]}, counts[AXES];
    lattice met[ROLES] = {[WEIGHT].first = element(weight, tap)};
    for (int axis = DEPTH; axis < AXES; axis++) {
        /* Only the outputs for which the tap lies outside the padding. */
        const int64_t stride = job->stride[axis];
        const int64_t offset = (tap[axis] * job->dilation[axis]) - job->padding[axis];
        to[axis] = offset < 0 ? (stride - 1 - offset) / stride : 0;
        from[axis] = (to[axis] * stride) + offset;
        const int64_t inside = (input->sizes[axis] - from[axis] + stride - 1) / stride;
        const int64_t left = output->sizes[axis] - to[axis];
        counts[axis] = inside < left ? inside : left;
        if (counts[axis] <= 0)
            return;
        met[INPUT].steps[axis] = stride * input->strides[axis];
        met[OUTPUT].steps[axis] = output->strides[axis];
    }
    met[INPUT].first = element(input, from);
    met[OUTPUT].first = element(output, to);
    add_products(&met[job->result], &met[(job->result + 1) % ROLES],
                 &met[(job->result + 2) % ROLES], counts);
}

void run_convolution(const operation *at)
{
    const planes first = load_planes(at, at->in[0]), second = load_planes(at, at->in[1]);
    const planes out = load_planes(at, at->out);
    const convolution_attributes *is = at->op->is.convolution;
    convolution job = {{first, second, out}, .result = OUTPUT};
    if (at->op->op == OP_CONVOLUTION_TO_INPUT)
        job = (convolution){{out, second, first}, .result = INPUT};
    if (at->op->op == OP_CONVOLUTION_TO_WEIGHT)
        job = (convolution){{second, out, first}, .result = WEIGHT};
    job.filters_in_group = job.roles[WEIGHT].sizes[OUTER] / is->groups;
    for (int axis = WIDTH, i = at->out->rank - 3; axis >= DEPTH; axis--, i--) {
        job.stride[axis] = i < 0 ? 1 : is->stride[i];
        job.padding[axis] = i < 0 ? 0 : is->padding[i];
        job.dilation[axis] = i < 0 ? 1 : is->dilation[i];
    }

    const tensor *weight = job.result == WEIGHT ? at->out : at->in[1];
    const bool empty = job.filters_in_group == 0 || weight->count == 0;
    for (int64_t image = 0; !empty && image < job.roles[INPUT].sizes[OUTER]; image++) {
        int64_t tap[AXES] = {0};
        do
            convolve_tap(&job, image, tap);
        while (advance(tap, job.roles[WEIGHT].sizes));
    }
    store_rounded(at->out, out.values);
}
