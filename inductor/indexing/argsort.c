/* OP_ARGSORT. Values become unsigned keys, each paired with its place, so that no two are equal and
 * any sort is stable. The CPU sorts a row by radix. The GPU sorts tiles in shared memory, then
 * merges them eight at a time. */
#include "inductor/indexing/argsort.h"

#include "inductor/launch/instance.h"

enum { TILE = 1024, MERGED_RUNS = 8, MERGE_THREADS = 256, CPU_BLOCK_ELEMENTS = 4096 };

typedef struct {
    site *at;
    const view *values, *order;
    int axis;
    size rows, length;
    bool wide; /* keys and places take 64 bits each, not 32 */
} sorting;

static instance begin_sort(const sorting *job)
{
    instance sort = instance_begin(job->at);
    unsigned others = axes_except(&job->values->shape, job->axis);
    instance_type(&sort, "element", job->values->dtype);
    instance_flag(&sort, "REAL", dtype_is_real(job->values->dtype));
    instance_flag(&sort, "WIDE", job->wide);
    instance_size(&sort, "ROWS", job->rows);
    instance_size(&sort, "LENGTH", job->length);
    instance_offset(&sort, "VALUE_ROW", job->values, others);
    instance_size(&sort, "VALUE_STEP", job->values->strides[job->axis]);
    instance_offset(&sort, "ORDER_ROW", job->order, others);
    instance_size(&sort, "ORDER_STEP", job->order->strides[job->axis]);
    return sort;
}

static void sort_on_cpu(const sorting *job)
{
    int64_t longest = size_most(job->length);
    int64_t rows_each = CPU_BLOCK_ELEMENTS / longest + 1;
    instance sort = begin_sort(job);
    instance_flag(&sort, "ROWS_EACH", rows_each);
    instance_pointer(&sort, "values", job->values, false);
    instance_pointer(&sort, "order", job->order, true);
    kernel code = {.name = "argsort", .shared_bytes = (size_t)longest * (job->wide ? 32 : 16)};
    instance_launch(&sort, "argsort.h", code, size_ceil_div(job->rows, size_of(rows_each)));
}

/* A pass writes pairs for the next one, or the order if it leaves runs as long as the rows. */
static view pass_output(const sorting *job, instance *sort, int64_t run)
{
    bool last = run >= size_most(job->length);
    shape words = {3, {job->rows, job->length, size_of(job->wide ? 2 : 1)}};
    view output = last ? *job->order : site_scratch(job->at, REEL_I64, &words);
    instance_flag(sort, "LAST", last);
    instance_pointer(sort, "output", &output, true);
    return output;
}

static void sort_on_gpu(const sorting *job)
{
    int64_t run = 2;
    while (run < TILE && run < size_most(job->length))
        run *= 2;
    instance sort = begin_sort(job);
    instance_flag(&sort, "TILE", TILE);
    instance_flag(&sort, "RUN", run);
    instance_pointer(&sort, "values", job->values, false);
    view pairs = pass_output(job, &sort, run);
    size runs = size_mul(job->rows, size_ceil_div(job->length, size_of(run)));
    instance_launch(&sort, "argsort_tiles.cuh", (kernel){.name = "sort_tiles", .threads = TILE / 2},
                    size_ceil_div(runs, size_of(TILE / run)));

    for (; run < size_most(job->length); run *= MERGED_RUNS) {
        instance merge = begin_sort(job);
        instance_flag(&merge, "THREADS", MERGE_THREADS);
        instance_flag(&merge, "WAYS", MERGED_RUNS);
        instance_size(&merge, "RUN", size_of(run));
        instance_pointer(&merge, "pairs", &pairs, false);
        pairs = pass_output(job, &merge, run * MERGED_RUNS);
        instance_launch(&merge, "argsort_merge.cuh",
                        (kernel){.name = "sort_merge", .threads = MERGE_THREADS},
                        size_mul(job->rows, size_ceil_div(job->length, size_of(MERGE_THREADS))));
    }
}

void argsort_append(site *at, const view *values, int axis, bool small, const view *order)
{
    sorting job = {.at = at, .values = values, .order = order, .axis = axis};
    job.rows = axes_product(&values->shape, axes_except(&values->shape, axis));
    job.length = values->shape.sizes[axis];
    job.wide = (dtype_bytes(values->dtype) == 8 && !small) || size_most(job.length) > INT32_MAX;
    if (size_most(shape_elements(&values->shape)) == 0)
        return;
    if (at->options->target.cuda)
        sort_on_gpu(&job);
    else
        sort_on_cpu(&job);
}

static void lower_argsort(site *at)
{
    argsort_append(at, &at->inputs[0], at->op->is.axis, false, &at->results[0]);
}

const provider provider_argsort = {
    .reads = takes_any_layout, .writes = takes_any_layout, .lower = lower_argsort};
