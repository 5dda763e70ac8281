/* Matmuls on the CPU: instances of the template matmul_cpu.h, and the size of their tiles. */
#include "inductor/launch/writer.h"
#include "inductor/matmul/method.h"

#include <math.h>

/* A tile's packed operands and partial sums stay within a core's L2. */
enum { MICRO_ROWS = 6, SLAB = 128, MOST_TILE_ROWS = 504, MOST_TILE_BYTES = 1024 };
enum { BAND_ROWS = 16 * MICRO_ROWS }; /* of the left operand that are packed at once */
enum { DEEPEST_SHALLOW = 8 };         /* microtiles catch up at about 12 */
enum { NARROW_PANELS = 2, SINGLE_ROW_SLAB = 1024, TILES_WORTH_TRYING = 64 };

/* result[m, n] = left[m, k] x right[k, n], where the result's rows are contiguous. */
typedef struct {
    view left, right, result;
    int rows, columns; /* the numbers of those axes */
    size m, n, k;
    bool left_by_rows, right_by_rows;
    int real_bytes, panel;
    int64_t tile_rows, tile_columns;
} product;

static view transposed(view tensor)
{
    int last = tensor.shape.rank - 1;
    view out = tensor;
    for (int i = 0; i < 2; i++) {
        out.shape.sizes[last - i] = tensor.shape.sizes[last - 1 + i];
        out.strides[last - i] = tensor.strides[last - 1 + i];
    }
    return out;
}

static bool is_contiguous_along(const view *tensor, int axis)
{
    return size_is(tensor->strides[axis], 1) || size_most(tensor->shape.sizes[axis]) <= 1;
}

/* A single column would fill one lane of each vector, so it becomes a single row. */
static product orient(const site *at)
{
    product p = {at->inputs[0], at->inputs[1], at->results[0], .rows = at->op->shape->rank - 2};
    p.columns = p.rows + 1;
    if (!is_contiguous_along(&p.result, p.columns) ||
        (is_contiguous_along(&p.result, p.rows) &&
         size_most(p.result.shape.sizes[p.columns]) <= 1)) {
        p.left = transposed(at->inputs[1]);
        p.right = transposed(at->inputs[0]);
        p.result = transposed(at->results[0]);
    }
    p.m = p.result.shape.sizes[p.rows];
    p.n = p.result.shape.sizes[p.columns];
    p.k = p.left.shape.sizes[p.columns];
    p.left_by_rows = is_contiguous_along(&p.left, p.columns);
    p.right_by_rows = is_contiguous_along(&p.right, p.columns);
    return p;
}

static product as_grouped(const matmul_problem *problem)
{
    return (product){*problem->a.whole,
                     *problem->b.whole,
                     *problem->result.whole,
                     1,
                     2,
                     problem->m,
                     problem->n,
                     problem->k,
                     !problem->a.transposed,
                     .right_by_rows = problem->b.transposed};
}

static int64_t parts_of(int64_t whole, int64_t part)
{
    return whole > 0 ? (whole - 1) / part + 1 : 1;
}

/* In multiply-adds for each step of the depth. Packing an element costs as much as about 16. */
static double time_with_tiles(const product *p, int64_t rows, int64_t columns, int threads)
{
    double tiles = (double)size_most(shape_product(&p->result.shape, 0, p->rows)) *
                   (double)parts_of(size_most(p->m), rows) *
                   (double)parts_of(size_most(p->n), columns);
    double each = (double)(rows * columns + 16 * columns + (p->left_by_rows ? 4 : 24) * rows);
    return ceil(tiles / threads) * each;
}

static void choose_tiles(product *p, int threads)
{
    int64_t m = size_most(p->m), n = size_most(p->n);
    int64_t fewest_down = parts_of(m, MOST_TILE_ROWS);
    int64_t fewest_across = parts_of(n, MOST_TILE_BYTES / p->real_bytes);
    int64_t extra = threads < TILES_WORTH_TRYING ? threads : TILES_WORTH_TRYING;
    double best = INFINITY;
    for (int64_t across = fewest_across; across < fewest_across + extra; across++) {
        for (int64_t down = fewest_down; down < fewest_down + extra; down++) {
            int64_t rows = parts_of(parts_of(m, down), MICRO_ROWS) * MICRO_ROWS;
            int64_t columns = parts_of(parts_of(n, across), p->panel) * p->panel;
            double time = time_with_tiles(p, rows, columns, threads);
            if (time < best) {
                best = time;
                p->tile_rows = rows;
                p->tile_columns = columns;
            }
        }
    }
}

/* Returns the bytes of its scratch. */
static size_t define_parameters(writer *code, const product *p, const matmul_problem *problem)
{
    const site *at = code->at;
    reel_dtype dtype = p->left.dtype;
    int vector_bytes = at->options->target.vector_bytes;
    bool is_real = dtype_is_real(dtype), single_row = size_most(p->m) <= 1;
    bool narrow = single_row || size_most(p->n) <= NARROW_PANELS * p->panel;
    bool shallow = !narrow && !problem->groups.along_k && size_is_constant(p->k) &&
                   p->k.constant <= DEEPEST_SHALLOW;
    int slab = single_row ? SINGLE_ROW_SLAB : SLAB;
    int most_rows = single_row ? 1 : MOST_TILE_ROWS, most_columns = MOST_TILE_BYTES / p->real_bytes;
    int band_rows = single_row ? 1 : BAND_ROWS;
    define_type(code, "element", dtype);
    define_type(code, "result", p->result.dtype);
    text_line(&code->head, "typedef %s real;", is_real ? "element_value" : "u64"); /* which wraps */
    define_number(&code->head, "REAL_BYTES", p->real_bytes);
    define_number(&code->head, "ELEMENT_CONVERTS", !is_real || dtype_is_narrow(dtype));
    define_number(&code->head, "RESULT_CONVERTS", !is_real || dtype_is_narrow(p->result.dtype));
    define_number(&code->head, "ADDS", has_addend(at->op));
    define_number(&code->head, "RAGGED_ROWS", matmul_has_ragged_rows(problem));
    define_number(&code->head, "RAGGED_DEPTH", problem->groups.along_k);
    define_number(&code->head, "LEFT_GATHERED", problem->a.picks != NULL);
    define_number(&code->head, "RIGHT_GATHERED", problem->b.picks != NULL);
    define_number(&code->head, "LEFT_BY_ROWS", p->left_by_rows);
    define_number(&code->head, "RIGHT_BY_ROWS", p->right_by_rows);
    define_number(&code->head, "NARROW", narrow);
    define_number(&code->head, "SHALLOW_DEPTH", shallow ? p->k.constant : 0);
    define_number(&code->head, "BATCH_RANK", p->rows);
    define_number(&code->head, "VECTOR_BYTES", vector_bytes);
    define_number(&code->head, "MICRO_ROWS", single_row ? 1 : MICRO_ROWS);
    define_number(&code->head, "LOOKAHEAD_BYTES", LOOKAHEAD_BYTES);
    define_number(&code->head, "SLAB", slab);
    define_number(&code->head, "BAND_ROWS", band_rows);
    define_number(&code->head, "MOST_TILE_ROWS", most_rows);
    define_number(&code->head, "MOST_TILE_COLUMNS", most_columns);
    int scratch =
        slab * band_rows + most_rows * most_columns + (single_row ? 0 : slab * most_columns);
    return LOOKAHEAD_BYTES + (size_t)scratch * (size_t)p->real_bytes;
}

static void pass_arguments(writer *code, const product *p)
{
    pass_pointer(code, "left", &p->left, false);
    pass_pointer(code, "right", &p->right, false);
    pass_pointer(code, "result", &p->result, true);
    pass_size(code, "m", p->m);
    pass_size(code, "n", p->n);
    pass_size(code, "k", p->k);
    pass_size(code, "left_leading", p->left.strides[p->left_by_rows ? p->rows : p->columns]);
    pass_size(code, "right_leading", p->right.strides[p->right_by_rows ? p->rows : p->columns]);
    pass_size(code, "result_leading", p->result.strides[p->rows]);
    pass_size(code, "tile_rows", size_of(p->tile_rows));
    pass_size(code, "tile_columns", size_of(p->tile_columns));
    text_line(&code->fields, "struct { i64 size, left, right, result; } batches[BATCH_RANK];");
    for (int axis = 0; axis < p->rows; axis++) {
        const size words[] = {p->result.shape.sizes[axis], p->left.strides[axis],
                              p->right.strides[axis], p->result.strides[axis]};
        for (int i = 0; i < COUNT_OF(words); i++)
            site_pass_size(code->at, &code->passed, words[i]);
    }
}

static void pass_groups(writer *code, const matmul_problem *problem)
{
    pass_size(code, "groups", matmul_group_count(problem));
    pass_pointer(code, "ends", problem->groups.ends, false);
    if (matmul_gathers(problem))
        pass_pointer(code, "picks", problem->a.picks ? problem->a.picks : problem->b.picks, false);
}

static void launch_on_cpu(site *at, const matmul_problem *problem, const matmul_way *way)
{
    (void)way;
    const bool grouped = problem->groups.ends != NULL;
    product p = grouped ? as_grouped(problem) : orient(at);
    p.real_bytes = dtype_is_real(p.left.dtype) && p.left.dtype != REEL_F64 ? 4 : 8;
    p.panel = 2 * at->options->target.vector_bytes / p.real_bytes;
    choose_tiles(&p, at->options->target.processors);
    size down =
        grouped ? matmul_row_tiles(problem, p.tile_rows) : size_ceil_div(p.m, size_of(p.tile_rows));
    size tiles = size_mul(down, size_ceil_div(p.n, size_of(p.tile_columns)));
    writer out = writer_begin(at, NULL);
    kernel code = {.name = grouped ? "grouped_matmul" : "matmul",
                   .shared_bytes = define_parameters(&out, &p, problem)};
    pass_arguments(&out, &p);
    if (grouped)
        pass_groups(&out, problem);
    writer_launch_template(&out, "matmul_cpu.h", code, size_mul(problem->batches, tiles))->flops =
        matmul_flops(problem);
}

static void offer(matmul_offers *offers)
{
    if (!offers->on->cuda)
        matmul_offer(offers, (matmul_way){.method = &matmul_cpu});
}

const matmul_method matmul_cpu = {"cpu", offer, .launch = launch_on_cpu, .is_reference = true};
