/* OP_SCATTER and OP_SCATTER_ADD, usually in place on the base.
 *
 * The source is seen as lines x entries x columns. Entries lie along the op's axis; columns are the
 * last axes along which the index does not change, as an embedding's features are; lines are the
 * rest. Only entries of one line and column can meet. Unless a GPU adds them atomically, they take
 * effect in their order, so the last of several writes stays. */
#include "core/integers.h"
#include "inductor/indexing/indexing.h"

enum { THREADS = 256, FEW_ENTRIES = 16, CPU_COLUMNS = 256, CPU_BLOCK_ELEMENTS = 16384 };

typedef struct {
    site *at;
    const view *base, *index, *source;
    int axis;
    unsigned line_axes, column_axes;
    size lines, entries, columns;
    bool adds;
} scattering;

static writer begin_scatter(const scattering *job)
{
    writer scatter = writer_begin(job->at, NULL);
    define_type(&scatter, "element", job->base->dtype);
    if (!job->adds)
        text_line(&scatter.head, "#define COMBINE(old, fresh) (fresh)");
    else if (dtype_is_real(job->base->dtype))
        text_line(&scatter.head, "#define COMBINE(old, fresh) ((old) + (fresh))");
    else
        text_line(&scatter.head, "#define COMBINE(old, fresh) wrap_add(old, fresh)");
    define_size(&scatter, "LINES", job->lines);
    define_size(&scatter, "ENTRIES", job->entries);
    define_size(&scatter, "COLUMNS", job->columns);
    define_offset(&scatter, "BASE_LINE", job->base, job->line_axes);
    define_size(&scatter, "BASE_STEP", job->base->strides[job->axis]);
    define_offset(&scatter, "BASE_COLUMN", job->base, job->column_axes);
    define_offset(&scatter, "INDEX_LINE", job->index, job->line_axes);
    define_size(&scatter, "INDEX_STEP", job->index->strides[job->axis]);
    define_offset(&scatter, "SOURCE_LINE", job->source, job->line_axes);
    define_size(&scatter, "SOURCE_STEP", job->source->strides[job->axis]);
    define_offset(&scatter, "SOURCE_COLUMN", job->source, job->column_axes);
    pass_pointer(&scatter, "base", job->base, true);
    pass_pointer(&scatter, "index", job->index, false);
    pass_pointer(&scatter, "source", job->source, false);
    return scatter;
}

/* Each entry's index, by line, in ascending order with equal ones in theirs. */
static view sort_entries(const scattering *job)
{
    view index = *job->index;
    index.shape.rank = 0;
    for (int axis = 0; axis < job->index->shape.rank; axis++) {
        if (job->line_axes >> axis & 1) {
            index.shape.sizes[index.shape.rank] = job->index->shape.sizes[axis];
            index.strides[index.shape.rank++] = job->index->strides[axis];
        }
    }
    int last = index.shape.rank++;
    index.shape.sizes[last] = job->entries;
    index.strides[last] = job->index->strides[job->axis];
    view order = site_scratch(job->at, REEL_I64, &index.shape);
    argsort_append(job->at, &index, last, size_most(job->base->shape.sizes[job->axis]), &order);
    return order;
}

/* A 16-bit sum must round once, so all of its terms have to be found together. */
static bool sums_in_halves(const scattering *job)
{
    return job->adds && dtype_is_narrow(job->base->dtype) && size_most(job->entries) > 1;
}

static void pass_order(const scattering *job, writer *scatter, bool sorted)
{
    define_number(&scatter->head, "SORTED", sorted);
    if (sorted) {
        view order = sort_entries(job);
        pass_pointer(scatter, "order", &order, false);
    }
}

static launch *scatter_on_cpu(const scattering *job)
{
    int64_t columns = size_most(job->columns) < CPU_COLUMNS ? size_most(job->columns) : CPU_COLUMNS;
    int64_t lines_each = CPU_BLOCK_ELEMENTS / columns / size_most(job->entries) + 1;
    writer scatter = begin_scatter(job);
    pass_order(job, &scatter, sums_in_halves(job));
    define_number(&scatter.head, "LINES_EACH", lines_each);
    define_number(&scatter.head, "COLUMNS_EACH", columns);
    size blocks = size_mul(size_ceil_div(job->lines, size_of(lines_each)),
                           size_ceil_div(job->columns, size_of(columns)));
    return writer_launch_template(&scatter, "scatter.h", (kernel){.name = "scatter"}, blocks);
}

/* How many neighbouring columns a thread moves in one access. */
static int vector_width(const scattering *job)
{
    int last = job->base->shape.rank - 1, width = 16 / (int)dtype_bytes(job->base->dtype);
    bool fits = (job->column_axes >> last & 1) &&
                size_divides(size_of(width), job->base->shape.sizes[last], NULL) &&
                view_is_aligned(job->base, last, 16) && view_is_aligned(job->source, last, 16);
    return fits ? width : 1;
}

/* Atomics on one address take turns. Where thousands meet, as in a table of two token types, a
 * thread first adds up a run of entries. */
static int64_t atomic_run(const scattering *job)
{
    enum { TOLERATED_TURNS = 128, LONGEST_RUN = 64 };
    int64_t turns = size_most(job->entries) / size_most(job->base->shape.sizes[job->axis]);
    return smaller(larger(turns / TOLERATED_TURNS, 1), LONGEST_RUN);
}

enum { LINE_SUM_BYTES = 40 * 1024, MOST_LINES_EACH = 16, MOST_MEETING = 16 };
enum { LINE_RUN = 8, HELD_RUNS = 4 };

/* Twice an odd number. Neighbouring lines then use different banks, whether they name the same
 * place or, as relative positions do, the next one. */
static int64_t line_pitch(const node *op)
{
    const int64_t length = size_most(op->shape->sizes[op->is.axis]);
    return ((length + (length / 32) + 1) / 4 * 4) + 2;
}

/* How many lines a block should sum in shared memory if they have one column, or 0. That rewrites
 * whole lines, so it needs entries for much of each, though not so many that they queue, and lines
 * for the whole GPU. */
static int64_t lines_in_shared_memory(const inductor_options *options, const node *op)
{
    const shape *extents = op->in[1]->shape;
    const int64_t entries = size_most(extents->sizes[op->is.axis]), pitch = line_pitch(op);
    if (!options->target.cuda || op->op != OP_SCATTER_ADD || options->deterministic ||
        !(op->dtype == REEL_F32 || dtype_is_narrow(op->dtype)) || entries <= FEW_ENTRIES ||
        entries > MOST_MEETING * pitch || 4 * entries < pitch)
        return 0;
    const int64_t all = size_most(axes_product(extents, axes_except(extents, op->is.axis)));
    int64_t lines = MOST_LINES_EACH;
    while (lines * pitch * (int64_t)sizeof(float) > LINE_SUM_BYTES ||
           lines * options->target.processors > all)
        lines /= 2;
    return lines;
}

static bool has_wide_runs(const scattering *job, const view *tensor)
{
    const int bytes = (int)smaller(LINE_RUN * (int64_t)dtype_bytes(tensor->dtype), 16);
    return size_divides(size_of(LINE_RUN), tensor->shape.sizes[job->axis], NULL) &&
           view_is_aligned(tensor, job->axis, bytes);
}

/* Whether the source is a transposed matrix, of which a thread can load its lines together. */
static bool has_wide_turns(const scattering *job, int64_t lines_each)
{
    const view *source = job->source;
    const int across = job->axis - 1, bytes = HELD_RUNS * (int)dtype_bytes(source->dtype);
    return across >= 0 && job->axis == source->shape.rank - 1 && lines_each >= HELD_RUNS &&
           size_divides(size_of(HELD_RUNS), source->shape.sizes[across], NULL) &&
           view_is_aligned(source, across, bytes);
}

static launch *sum_lines(const scattering *job, int64_t lines_each)
{
    const view *old = &job->at->inputs[0];
    const int64_t pitch = line_pitch(job->at->op);
    writer scatter = begin_scatter(job);
    define_offset(&scatter, "OLD_LINE", old, job->line_axes);
    define_size(&scatter, "OLD_STEP", old->strides[job->axis]);
    pass_pointer(&scatter, "old", old, false);
    define_number(&scatter.head, "HELD", HELD_RUNS);
    define_size(&scatter, "LENGTH", job->base->shape.sizes[job->axis]);
    define_number(&scatter.head, "PITCH", pitch);
    define_number(&scatter.head, "LINES_EACH", lines_each);
    define_number(&scatter.head, "RUN", LINE_RUN);
    define_number(&scatter.head, "OLD_IS_WIDE", has_wide_runs(job, old));
    define_number(&scatter.head, "BASE_IS_WIDE", has_wide_runs(job, job->base));
    define_number(&scatter.head, "INDEX_IS_WIDE", has_wide_runs(job, job->index));
    define_number(&scatter.head, "SOURCE_IS_WIDE", has_wide_runs(job, job->source));
    define_number(&scatter.head, "SOURCE_IS_TURNED", has_wide_turns(job, lines_each));
    define_number(&scatter.head, "THREADS", THREADS);
    kernel code = {.name = "scatter_lines",
                   .threads = THREADS,
                   .shared_bytes = (size_t)(lines_each * pitch) * sizeof(float)};
    return writer_launch_template(&scatter, "scatter_lines.cuh", code,
                                  size_ceil_div(job->lines, size_of(lines_each)));
}

static launch *scatter_on_gpu(const scattering *job)
{
    const int64_t lines_each = lines_in_shared_memory(job->at->options, job->at->op);
    if (lines_each && size_is(job->columns, 1))
        return sum_lines(job, lines_each);
    reel_dtype dtype = job->base->dtype;
    bool exact = dtype == REEL_I32 || dtype == REEL_I64;
    bool rounds = dtype == REEL_F32 || dtype == REEL_F64;
    bool many = size_most(job->entries) > FEW_ENTRIES;
    bool atomic = job->adds && many && (exact || (rounds && !job->at->options->deterministic));
    bool sorted = !atomic && (many || sums_in_halves(job));
    int width = vector_width(job);
    int64_t run = atomic ? atomic_run(job) : 1;

    writer scatter = begin_scatter(job);
    pass_order(job, &scatter, sorted);
    define_number(&scatter.head, "ATOMIC", atomic);
    define_number(&scatter.head, "RUN", run);
    define_number(&scatter.head, "WIDTH", width);
    define_number(&scatter.head, "THREADS", THREADS);
    size threads = size_mul(job->lines, size_floor_div(job->columns, size_of(width)));
    if (atomic || sorted)
        threads = size_mul(threads, size_ceil_div(job->entries, size_of(run)));
    define_size(&scatter, "ALL_THREADS", threads);
    text_line(&scatter.head, "typedef %s place;", size_most(threads) < INT32_MAX ? "u32" : "u64");
    return writer_launch_template(&scatter, "scatter.cuh",
                                  (kernel){.name = "scatter", .threads = THREADS},
                                  size_ceil_div(threads, size_of(THREADS)));
}

static bool is_uniform(const view *index, int axis)
{
    return size_is(index->strides[axis], 0) || size_is(index->shape.sizes[axis], 1);
}

/* A base that repeats is never written out for a kernel that rewrites whole lines anyway. */
static int overwrites_base(const inductor_options *options, const node *op)
{
    const bool repeats = op->in[0]->op == OP_EXPAND || op->in[0]->op == OP_CONSTANT;
    const bool rewrites = op->is.axis == op->shape->rank - 1 &&
                          lines_in_shared_memory(options, op) &&
                          size_most(op->shape->sizes[op->is.axis]) > 0;
    return repeats && rewrites ? -1 : 0;
}

static void lower_scatter(site *at)
{
    scattering job = {.at = at,
                      .base = &at->results[0],
                      .index = &at->inputs[1],
                      .source = &at->inputs[2],
                      .axis = at->op->is.axis,
                      .adds = at->op->op == OP_SCATTER_ADD};
    const shape *extents = &job.index->shape;
    /* With nothing to write to, every index has already been reported. */
    if (size_most(shape_elements(extents)) == 0 || size_most(job.base->shape.sizes[job.axis]) == 0)
        return;
    for (int axis = extents->rank - 1; axis > job.axis && is_uniform(job.index, axis); axis--)
        job.column_axes |= 1U << axis;
    job.line_axes = axes_except(extents, job.axis) & ~job.column_axes;
    job.lines = axes_product(extents, job.line_axes);
    job.entries = extents->sizes[job.axis];
    job.columns = axes_product(extents, job.column_axes);

    launch *made = at->options->target.cuda ? scatter_on_gpu(&job) : scatter_on_cpu(&job);
    const bool reads_base = job.adds && overwrites_base(at->options, at->op) == 0;
    made->bytes = view_bytes(job.index) + (reads_base ? 3 : 2) * view_bytes(job.source);
}

/* A result that may lie as it likes keeps its lines together. */
static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    (void)result;
    return overwrites_base(options, op) == 0 || size_is(layout->strides[op->is.axis], 1);
}

const provider provider_scatter = {.reads = takes_any_layout,
                                   .writes = writes_layout,
                                   .overwrites = overwrites_base,
                                   .lower = lower_scatter};
