/* OpenBLAS is held to one thread, so that it does not fight the pool. Tiles depend on the shape
 * alone and no sum is split, so the bits do not depend on the number of threads. */
#include "device/cpu/blas.h"

#include <stdlib.h>
#include <string.h>

#include "device/gemm.h"

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 };
enum { WANTED_TILES = 8, SMALLEST_SIDE = 64, LARGEST_SIDE = 1024 };

struct device_plan {
    gemm problem;
    int64_t tile_rows, tile_columns, row_tiles, column_tiles;
};

typedef struct {
    const blas_library *blas;
    const device_plan *plan;
    const vendor_call *call;
} tile_arguments;

bool blas_open(blas_library *out, error_slot *error)
{
    static const library_description wanted = {
        "OpenBLAS", "REEL_BLAS", {"libopenblas.so.0"}, NULL, "install libopenblas0"};
    static const library_symbol symbols[] = {
        LIBRARY_SYMBOL(blas_library, cblas_sgemm) LIBRARY_SYMBOL(blas_library, cblas_dgemm)
            LIBRARY_SYMBOL(blas_library, openblas_set_num_threads){0}};
    if (!library_open(&out->file, &wanted, symbols, out, error))
        return false;
    out->openblas_set_num_threads(1);
    return true;
}

static void choose_tiles(device_plan *plan)
{
    plan->tile_rows = plan->problem.m;
    plan->tile_columns = plan->problem.n;
    for (;;) {
        plan->row_tiles = (plan->problem.m + plan->tile_rows - 1) / plan->tile_rows;
        plan->column_tiles = (plan->problem.n + plan->tile_columns - 1) / plan->tile_columns;
        int64_t tiles = plan->problem.batches * plan->row_tiles * plan->column_tiles;
        int64_t *longer =
            plan->tile_rows >= plan->tile_columns ? &plan->tile_rows : &plan->tile_columns;
        if (*longer < 2L * SMALLEST_SIDE || (tiles >= WANTED_TILES && *longer <= LARGEST_SIDE))
            return;
        *longer = (*longer + 31) / 32 * 16;
    }
}

device_plan *blas_plan(const vendor_call *call, error_slot *error)
{
    device_plan plan;
    reel_dtype dtype = call->operands[0].dtype;
    if (call->op->op != OP_MATMUL || (dtype != REEL_F32 && dtype != REEL_F64)) {
        error_set(error, REEL_UNSUPPORTED, "OpenBLAS has no %s of %s", op_table[call->op->op].name,
                  dtype_name(dtype));
        return NULL;
    }
    if (!gemm_describe(call, &plan.problem, error))
        return NULL;
    for (int i = 0; i < GEMM_MATRICES; i++) {
        if (plan.problem.matrices[i].leading > INT_MAX || plan.problem.k > INT_MAX) {
            error_set(error, REEL_UNSUPPORTED, "matmul: OpenBLAS takes rows of at most %d elements",
                      INT_MAX);
            return NULL;
        }
    }
    choose_tiles(&plan);
    device_plan *kept = malloc(sizeof plan);
    if (kept)
        *kept = plan;
    else
        error_out_of_memory(error);
    return kept;
}

static int64_t element_at(const gemm *problem, int matrix, int64_t batch, int64_t row,
                          int64_t column)
{
    const gemm_matrix *of = &problem->matrices[matrix];
    return gemm_offset(problem, matrix, batch) +
           (of->transposed ? column * of->leading + row : row * of->leading + column);
}

static void *address_of(const operand *of, int64_t element)
{
    return (char *)of->data + element * (int64_t)dtype_bytes(of->dtype);
}

static void run_tile(const void *arguments, int64_t tile, void *scratch)
{
    (void)scratch;
    const tile_arguments *with = arguments;
    const device_plan *plan = with->plan;
    const gemm *problem = &plan->problem;
    const gemm_matrix *left = &problem->matrices[GEMM_LEFT], *right = left + 1, *result = left + 2;
    const operand *operands = with->call->operands;

    int64_t column = tile % plan->column_tiles * plan->tile_columns;
    int64_t row = tile / plan->column_tiles % plan->row_tiles * plan->tile_rows;
    int64_t batch = tile / plan->column_tiles / plan->row_tiles;
    int m = (int)(problem->m - row < plan->tile_rows ? problem->m - row : plan->tile_rows);
    int n =
        (int)(problem->n - column < plan->tile_columns ? problem->n - column : plan->tile_columns);
    int64_t corner = element_at(problem, GEMM_RESULT, batch, row, column);
    void *a = address_of(&operands[left->operand], element_at(problem, GEMM_LEFT, batch, row, 0));
    void *b =
        address_of(&operands[right->operand], element_at(problem, GEMM_RIGHT, batch, 0, column));
    void *c = address_of(&operands[result->operand], corner);

    bool adds = with->call->count == 4;
    for (int64_t i = 0; adds && operands[2].data != operands[3].data && i < m; i++)
        memcpy(address_of(&operands[3], corner + i * result->leading),
               address_of(&operands[2], corner + i * result->leading),
               (size_t)n * dtype_bytes(operands[3].dtype));

    int how_a = left->transposed ? TRANSPOSED : AS_STORED;
    int how_b = right->transposed ? TRANSPOSED : AS_STORED;
    if (operands[0].dtype == REEL_F32)
        with->blas->cblas_sgemm(ROW_MAJOR, how_a, how_b, m, n, (int)problem->k, 1, a,
                                (int)left->leading, b, (int)right->leading, adds ? 1 : 0, c,
                                (int)result->leading);
    else
        with->blas->cblas_dgemm(ROW_MAJOR, how_a, how_b, m, n, (int)problem->k, 1, a,
                                (int)left->leading, b, (int)right->leading, adds ? 1 : 0, c,
                                (int)result->leading);
}

void blas_run(const blas_library *blas, thread_pool *pool, const device_plan *plan,
              const vendor_call *call)
{
    tile_arguments arguments = {blas, plan, call};
    pool_run(pool, run_tile, &arguments,
             plan->problem.batches * plan->row_tiles * plan->column_tiles);
}
