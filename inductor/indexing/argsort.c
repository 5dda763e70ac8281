/* OP_ARGSORT. Values become unsigned keys, each paired with its place, so that no two are equal and
 * any sort is stable. The CPU sorts a row by radix. The GPU sorts tiles in shared memory, then
 * merges them eight at a time; but if there can be only a few different values, it counts them. */
#include "core/evaluate.h"
#include "core/integers.h"
#include "inductor/indexing/indexing.h"

enum { TILE = 1024, MERGED_RUNS = 8, MERGE_THREADS = 256, CPU_BLOCK_ELEMENTS = 4096 };
enum { COUNTING_WARPS = 32, MOST_COUNTED = 1 << 17 }; /* values that one multiprocessor reads */

typedef struct {
    site *at;
    const view *values, *order;
    int axis;
    size rows, length;
    bool wide; /* keys and places take 64 bits each, not 32 */
} sorting;

static writer begin_sort(const sorting *job)
{
    writer sort = writer_begin(job->at, NULL);
    unsigned others = axes_except(&job->values->shape, job->axis);
    define_type(&sort, "element", job->values->dtype);
    define_number(&sort.head, "REAL", dtype_is_real(job->values->dtype));
    define_number(&sort.head, "WIDE", job->wide);
    define_size(&sort, "ROWS", job->rows);
    define_size(&sort, "LENGTH", job->length);
    define_offset(&sort, "VALUE_ROW", job->values, others);
    define_size(&sort, "VALUE_STEP", job->values->strides[job->axis]);
    define_offset(&sort, "ORDER_ROW", job->order, others);
    define_size(&sort, "ORDER_STEP", job->order->strides[job->axis]);
    return sort;
}

static void sort_on_cpu(const sorting *job)
{
    int64_t longest = size_most(job->length);
    int64_t rows_each = CPU_BLOCK_ELEMENTS / longest + 1;
    writer sort = begin_sort(job);
    define_number(&sort.head, "ROWS_EACH", rows_each);
    pass_pointer(&sort, "values", job->values, false);
    pass_pointer(&sort, "order", job->order, true);
    kernel code = {.name = "argsort", .shared_bytes = (size_t)longest * (job->wide ? 32 : 16)};
    writer_launch_template(&sort, "argsort.h", code, size_ceil_div(job->rows, size_of(rows_each)));
}

/* A pass writes pairs for the next one, or the order if it leaves runs as long as the rows. */
static view pass_output(const sorting *job, writer *sort, int64_t run)
{
    bool last = run >= size_most(job->length);
    shape words = {3, {job->rows, job->length, size_of(job->wide ? 2 : 1)}};
    view output = last ? *job->order : site_scratch(job->at, REEL_I64, &words);
    define_number(&sort->head, "LAST", last);
    pass_pointer(sort, "output", &output, true);
    return output;
}

static void sort_on_gpu(const sorting *job)
{
    int64_t run = 2;
    while (run < TILE && run < size_most(job->length))
        run *= 2;
    writer sort = begin_sort(job);
    define_number(&sort.head, "TILE", TILE);
    define_number(&sort.head, "RUN", run);
    pass_pointer(&sort, "values", job->values, false);
    view pairs = pass_output(job, &sort, run);
    size runs = size_mul(job->rows, size_ceil_div(job->length, size_of(run)));
    writer_launch_template(&sort, "argsort_tiles.cuh",
                           (kernel){.name = "sort_tiles", .threads = TILE / 2},
                           size_ceil_div(runs, size_of(TILE / run)));

    for (; run < size_most(job->length); run *= MERGED_RUNS) {
        writer merge = begin_sort(job);
        define_number(&merge.head, "THREADS", MERGE_THREADS);
        define_number(&merge.head, "WAYS", MERGED_RUNS);
        define_size(&merge, "RUN", size_of(run));
        pass_pointer(&merge, "pairs", &pairs, false);
        pairs = pass_output(job, &merge, run * MERGED_RUNS);
        writer_launch_template(
            &merge, "argsort_merge.cuh", (kernel){.name = "sort_merge", .threads = MERGE_THREADS},
            size_mul(job->rows, size_ceil_div(job->length, size_of(MERGE_THREADS))));
    }
}

static bool is_worth_counting(const sorting *job, int64_t keys)
{
    const int64_t length = size_most(job->length);
    return keys > 0 && keys <= MOST_COUNTED && length > TILE &&
           divide_up(size_most(job->rows) * keys, job->at->options->target.processors) <=
               MOST_COUNTED / length;
}

static void sort_by_counting(const sorting *job, int64_t keys)
{
    writer sort = begin_sort(job);
    define_number(&sort.head, "KEYS", keys);
    define_number(&sort.head, "WARPS", COUNTING_WARPS);
    pass_pointer(&sort, "values", job->values, false);
    pass_pointer(&sort, "output", job->order, true);
    writer_launch_template(&sort, "argsort_counting.cuh",
                           (kernel){.name = "sort_counting", .threads = 32 * COUNTING_WARPS},
                           size_mul(job->rows, size_of(keys)));
}

void argsort_append(site *at, const view *values, int axis, int64_t limit, const view *order)
{
    const bool small = limit > 0 && limit <= INT32_MAX;
    sorting job = {.at = at, .values = values, .order = order, .axis = axis};
    job.rows = axes_product(&values->shape, axes_except(&values->shape, axis));
    job.length = values->shape.sizes[axis];
    job.wide = (dtype_bytes(values->dtype) == 8 && !small) || size_most(job.length) > INT32_MAX;
    if (size_most(shape_elements(&values->shape)) == 0)
        return;
    if (!at->options->target.cuda)
        sort_on_cpu(&job);
    else if (is_worth_counting(&job, limit))
        sort_by_counting(&job, limit);
    else
        sort_on_gpu(&job);
}

static bool is_index(const node *x)
{
    return x->dtype == REEL_I64 || x->dtype == REEL_I32;
}

/* A number that x's elements stay below, if none can be negative; otherwise 0. It knows checked
 * indices, and those of a sort or a top-k, which subtracts them from the last. */
static int64_t limit_of(const node *x, int steps_left)
{
    if (!is_index(x) || steps_left == 0)
        return 0;
    if (x->op == OP_CHECK || x->op == OP_ARGSORT)
        return size_most(x->op == OP_CHECK ? x->is.check.limit : x->shape->sizes[x->is.axis]);
    if (x->op == OP_SUB && x->in[0]->op == OP_CONSTANT) {
        const int64_t last = constant_element(x->in[0]).integer;
        const int64_t taken = limit_of(x->in[1], steps_left - 1);
        return taken > 0 && taken - 1 <= last && last < INT32_MAX ? last + 1 : 0;
    }
    const bool keeps_values =
        x->op == OP_CAST || x->op == OP_RESHAPE || x->op == OP_SLICE || x->op == OP_PERMUTE;
    const int64_t limit = keeps_values ? limit_of(x->in[0], steps_left - 1) : 0;
    return limit <= INT32_MAX ? limit : 0;
}

static void lower_argsort(site *at)
{
    enum { LONGEST_DERIVATION = 8 };
    argsort_append(at, &at->inputs[0], at->op->is.axis, limit_of(at->op->in[0], LONGEST_DERIVATION),
                   &at->results[0]);
}

const provider provider_argsort = {
    .reads = takes_any_layout, .writes = takes_any_layout, .lower = lower_argsort};
