/* Reads transpositions, leading dimensions and batches out of a matmul's strides. */
#include "device/gemm.h"

/* An axis of size 1 may have any stride, so it is never asked for one. */
static bool stored_by_rows(const operand *matrix, bool flipped, int64_t *leading)
{
    int row = matrix->rank - (flipped ? 1 : 2), column = matrix->rank - (flipped ? 2 : 1);
    *leading = matrix->sizes[row] == 1 ? matrix->sizes[column] : matrix->strides[row];
    return (matrix->sizes[column] == 1 || matrix->strides[column] == 1) &&
           *leading >= matrix->sizes[column];
}

static bool describe_matrix(const vendor_call *call, int number, bool flipped, gemm_matrix *out)
{
    const operand *matrix = &call->operands[number];
    out->operand = number;
    out->transposed = !stored_by_rows(matrix, flipped, &out->leading);
    return !out->transposed || stored_by_rows(matrix, !flipped, &out->leading);
}

static void add_batch_axis(const vendor_call *call, int axis, gemm *out)
{
    int last = out->batch_rank - 1;
    bool joins = last >= 0;
    for (const gemm_matrix *each = out->matrices; each < out->matrices + GEMM_MATRICES; each++)
        joins = joins && call->operands[each->operand].strides[axis] ==
                             each->batch_strides[last] * out->batch_sizes[last];
    if (!joins) {
        last = out->batch_rank++;
        out->batch_sizes[last] = 1;
        for (gemm_matrix *each = out->matrices; each < out->matrices + GEMM_MATRICES; each++)
            each->batch_strides[last] = call->operands[each->operand].strides[axis];
    }
    out->batch_sizes[last] *= call->operands[0].sizes[axis];
    out->batches *= call->operands[0].sizes[axis];
}

bool gemm_describe(const vendor_call *call, gemm *out, error_slot *error)
{
    const operand *result = &call->operands[call->count - 1];
    int rank = result->rank;
    int64_t leading;
    bool flipped = !stored_by_rows(result, false, &leading);
    *out = (gemm){.m = result->sizes[rank - (flipped ? 1 : 2)],
                  .n = result->sizes[rank - (flipped ? 2 : 1)],
                  .k = call->operands[0].sizes[rank - 1],
                  .batch_sizes = {1},
                  .batches = 1};
    if (!describe_matrix(call, flipped ? 1 : 0, flipped, &out->matrices[GEMM_LEFT]) ||
        !describe_matrix(call, flipped ? 0 : 1, flipped, &out->matrices[GEMM_RIGHT]) ||
        !describe_matrix(call, call->count - 1, flipped, &out->matrices[GEMM_RESULT]) ||
        out->matrices[GEMM_RESULT].transposed)
        return error_set(error, REEL_INTERNAL, "matmul: an operand has no contiguous axis");
    for (int axis = rank - 3; axis >= 0; axis--) {
        if (result->sizes[axis] > 1)
            add_batch_axis(call, axis, out);
    }
    out->batch_rank = out->batch_rank ? out->batch_rank : 1;
    return true;
}

const operand *gemm_start(const vendor_call *call)
{
    return &call->operands[is_dense_product(call->op) && call->count % 2 == 0 ? 2
                                                                              : call->count - 1];
}

int64_t gemm_offset(const gemm *problem, int matrix, int64_t batch)
{
    int64_t offset = 0;
    for (int axis = 0; axis < problem->batch_rank; batch /= problem->batch_sizes[axis++])
        offset +=
            batch % problem->batch_sizes[axis] * problem->matrices[matrix].batch_strides[axis];
    return offset;
}
