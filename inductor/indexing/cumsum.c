/* OP_CUMSUM. Reals are summed in f64, so a result hardly depends on how the work was divided.
 *
 * Where lines are short or many, and always on the CPU, a thread walks a line. Otherwise a block
 * scans a chunk of one, starting from the totals of the chunks before it. */
#include "inductor/indexing/indexing.h"

enum {
    THREADS = 256,
    TILE = 4 * THREADS,
    MOST_CHUNKS = 1024,
    SHORT_LINE = 32,
    LINES_TO_FILL_GPU = 32768,
    CPU_LINES = 16,
};

static writer begin_scan(site *at, size lines)
{
    const view *x = &at->inputs[0], *sums = &at->results[0];
    int axis = at->op->is.axis;
    writer scan = writer_begin(at, NULL);
    define_type(&scan, "term", x->dtype);
    define_type(&scan, "sum", sums->dtype);
    text_line(&scan.head, "typedef %s total;", dtype_is_real(sums->dtype) ? "f64" : "u64");
    define_size(&scan, "LINES", lines);
    define_size(&scan, "LENGTH", x->shape.sizes[axis]);
    define_offset(&scan, "TERM_LINE", x, axes_except(&x->shape, axis));
    define_size(&scan, "TERM_STEP", x->strides[axis]);
    define_offset(&scan, "SUM_LINE", sums, axes_except(&x->shape, axis));
    define_size(&scan, "SUM_STEP", sums->strides[axis]);
    define_number(&scan.head, "THREADS", THREADS);
    pass_pointer(&scan, "terms", x, false);
    return scan;
}

static void scan_in_chunks(site *at, size lines, size length)
{
    int64_t chunk = TILE;
    int64_t wanted = size_most(lines) < MOST_CHUNKS ? MOST_CHUNKS / size_most(lines) : 1;
    while (chunk * wanted < size_most(length))
        chunk *= 2;
    size chunks = size_ceil_div(length, size_of(chunk));
    bool several = size_most(length) > chunk;
    view totals = {0};
    if (several)
        totals = site_scratch(at, REEL_I64, &(shape){2, {lines, chunks}});
    for (int writes_sums = !several; writes_sums < 2; writes_sums++) {
        writer scan = begin_scan(at, lines);
        define_size(&scan, "CHUNK", size_of(chunk));
        define_size(&scan, "CHUNKS", chunks);
        define_number(&scan.head, "SEVERAL_CHUNKS", several);
        define_number(&scan.head, "WRITES_SUMS", writes_sums);
        if (several)
            pass_pointer(&scan, "totals", &totals, !writes_sums);
        if (writes_sums)
            pass_pointer(&scan, "sums", &at->results[0], true);
        kernel code = {.name = writes_sums ? "cumsum" : "cumsum_totals", .threads = THREADS};
        writer_launch_template(&scan, "cumsum_chunks.cuh", code, size_mul(lines, chunks));
    }
}

static void lower_cumsum(site *at)
{
    const view *x = &at->inputs[0];
    int axis = at->op->is.axis;
    size lines = axes_product(&x->shape, axes_except(&x->shape, axis));
    size length = x->shape.sizes[axis];
    if (size_most(shape_elements(&x->shape)) == 0)
        return;
    bool cuda = at->options->target.cuda;
    bool coalesces = !size_is(x->strides[axis], 1) && size_most(lines) >= LINES_TO_FILL_GPU;
    if (cuda && size_most(length) > SHORT_LINE && !coalesces) {
        scan_in_chunks(at, lines, length);
        return;
    }
    writer scan = begin_scan(at, lines);
    define_number(&scan.head, "LINES_EACH", CPU_LINES);
    pass_pointer(&scan, "sums", &at->results[0], true);
    writer_launch_template(&scan, cuda ? "cumsum_lines.cuh" : "cumsum.h",
                           (kernel){.name = "cumsum", .threads = THREADS},
                           size_ceil_div(lines, size_of(cuda ? THREADS : CPU_LINES)));
}

const provider provider_cumsum = {
    .reads = takes_any_layout, .writes = takes_any_layout, .lower = lower_cumsum};
