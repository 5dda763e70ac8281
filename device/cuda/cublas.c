/* cuBLASLt is column-major, so it is asked for the transposed product: its A is the right operand
 * and its B the left. It takes the innermost batch axis itself; any others are a loop of calls. */
#include "device/cuda/cublas.h"

#include <inttypes.h>
#include <stdlib.h>

#include "device/gemm.h"

enum { MOST_CHOICES = 16, MOST_WORKSPACE = 32 << 20, MOST_BATCHES = 1 << 15 };

struct cublas_plan {
    gemm problem;
    int64_t batches_a_call;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t layouts[GEMM_MATRICES];
    cublasLtMatmulHeuristicResult_t choice;
};

bool cublas_open(cublas_library *out, int driver_version)
{
#define SYMBOL(name) LIBRARY_SYMBOL(cublas_library, name)
    static const library_symbol symbols[] = {CUBLAS_FUNCTIONS(SYMBOL){0}};
    library_description wanted = {"cuBLASLt",
                                  "REEL_CUBLASLT",
                                  {"libcublasLt.so.13", "libcublasLt.so.12"},
                                  "cublas",
                                  "install the CUDA toolkit"};
    if (driver_version / 1000 == 12) {
        wanted.files[0] = wanted.files[1];
        wanted.files[1] = NULL;
    }
    pthread_mutex_init(&out->lock, NULL);
    return library_open(&out->file, &wanted, symbols, out, &out->absence);
}

void cublas_close(cublas_library *self)
{
    if (self->handle)
        self->cublasLtDestroy(self->handle);
    pthread_mutex_destroy(&self->lock);
}

static cublasStatus_t ensure_handle(cublas_library *self)
{
    pthread_mutex_lock(&self->lock);
    cublasStatus_t status =
        self->handle ? CUBLAS_STATUS_SUCCESS : self->cublasLtCreate(&self->handle);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static cudaDataType_t data_type(reel_dtype dtype)
{
    static const cudaDataType_t types[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, exported,   \
              cuda, ...)                                                                           \
    [REEL_##id] = CUDA_##cuda,
#include "core/dtypes.def"
#undef DTYPE
    };
    return types[dtype];
}

static cublasStatus_t describe_product(const cublas_library *self, cublas_plan *plan,
                                       const vendor_call *call)
{
    reel_dtype dtype = call->operands[0].dtype;
    cublasComputeType_t compute = dtype == REEL_F64                 ? CUBLAS_COMPUTE_64F
                                  : dtype == REEL_F32 && call->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                    : CUBLAS_COMPUTE_32F;
    cublasStatus_t status = self->cublasLtMatmulDescCreate(
        &plan->product, compute, dtype == REEL_F64 ? CUDA_R_64F : CUDA_R_32F);
    const cublasLtMatmulDescAttributes_t sides[] = {
        [GEMM_LEFT] = CUBLASLT_MATMUL_DESC_TRANSB, [GEMM_RIGHT] = CUBLASLT_MATMUL_DESC_TRANSA};
    for (int side = 0; side < COUNT_OF(sides) && !status; side++) {
        cublasOperation_t how = plan->problem.matrices[side].transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
        status = self->cublasLtMatmulDescSetAttribute(plan->product, sides[side], &how, sizeof how);
    }
    /* Forward's sums may keep the fewer bits that the matrix units give them. */
    const int8_t fast = 1;
    if (!status && dtype == REEL_E4M3 && call->operands[1].dtype == REEL_E4M3)
        status = self->cublasLtMatmulDescSetAttribute(
            plan->product, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof fast);
    return status;
}

static cublasStatus_t describe_matrix(const cublas_library *self, cublas_plan *plan,
                                      const vendor_call *call, int which)
{
    const gemm *problem = &plan->problem;
    const gemm_matrix *matrix = &problem->matrices[which];
    uint64_t rows = (uint64_t)(which == GEMM_RIGHT ? problem->k : problem->m);
    uint64_t columns = (uint64_t)(which == GEMM_LEFT ? problem->k : problem->n);
    cublasLtMatrixLayout_t *layout = &plan->layouts[which];
    cublasStatus_t status = self->cublasLtMatrixLayoutCreate(
        layout, data_type(call->operands[matrix->operand].dtype),
        matrix->transposed ? rows : columns, matrix->transposed ? columns : rows, matrix->leading);
    int32_t batches = (int32_t)plan->batches_a_call;
    if (!status && batches > 1)
        status = self->cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                        &batches, sizeof batches);
    if (!status && batches > 1)
        status = self->cublasLtMatrixLayoutSetAttribute(*layout,
                                                        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                        &matrix->batch_strides[0], sizeof(int64_t));
    return status;
}

/* Of every address at which one of the batches starts. */
static uint32_t alignment_of(const cublas_plan *plan, const operand *matrix, int which)
{
    uint64_t bits = (uint64_t)matrix->alignment;
    for (int axis = 0; axis < plan->problem.batch_rank; axis++)
        bits |= (uint64_t)plan->problem.matrices[which].batch_strides[axis] *
                dtype_bytes(matrix->dtype);
    return (uint32_t)(bits & -bits);
}

static cublasStatus_t state_preferences(const cublas_library *self, const cublas_plan *plan,
                                        const vendor_call *call, cublasLtMatmulPreference_t wishes)
{
    const gemm_matrix *matrices = plan->problem.matrices;
    const operand *result = &call->operands[call->count - 1];
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } words[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         alignment_of(plan, &call->operands[matrices[GEMM_RIGHT].operand], GEMM_RIGHT)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         alignment_of(plan, &call->operands[matrices[GEMM_LEFT].operand], GEMM_LEFT)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
         alignment_of(plan, gemm_start(call), GEMM_RESULT)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(plan, result, GEMM_RESULT)},
        /* Split sums meet in the workspace, in f32 and in a fixed order. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
    };
    /* A workspace counts in the step's memory, and only split sums use it: allow a few splits. */
    uint64_t useful = 32 * sizeof(float) * (uint64_t)(plan->problem.m * plan->problem.n) *
                      (uint64_t)plan->batches_a_call;
    uint64_t workspace = useful < MOST_WORKSPACE - (1 << 20) ? useful + (1 << 20) : MOST_WORKSPACE;
    cublasStatus_t status = self->cublasLtMatmulPreferenceSetAttribute(
        wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
    for (int i = 0; i < COUNT_OF(words) && !status; i++)
        status = self->cublasLtMatmulPreferenceSetAttribute(wishes, words[i].name, &words[i].value,
                                                            sizeof words[i].value);
    return status;
}

static cublasStatus_t choose(const cublas_library *self, cublas_plan *plan, const vendor_call *call)
{
    cublasLtMatmulPreference_t wishes;
    cublasStatus_t status = self->cublasLtMatmulPreferenceCreate(&wishes);
    if (status)
        return status;
    cublasLtMatmulHeuristicResult_t choices[MOST_CHOICES];
    int count = 0;
    status = state_preferences(self, plan, call, wishes);
    if (!status)
        status = self->cublasLtMatmulAlgoGetHeuristic(
            self->handle, plan->product, plan->layouts[GEMM_RIGHT], plan->layouts[GEMM_LEFT],
            plan->layouts[GEMM_RESULT], plan->layouts[GEMM_RESULT], wishes,
            call->algorithm ? MOST_CHOICES : 1, choices, &count);
    self->cublasLtMatmulPreferenceDestroy(wishes);
    if (status || count == 0)
        return status ? status : CUBLAS_STATUS_NOT_SUPPORTED;
    /* A rank that was tuned at one size must still run at another, which may have fewer. */
    plan->choice = choices[call->algorithm < count ? call->algorithm : 0];
    return CUBLAS_STATUS_SUCCESS;
}

/* Some kernels put the batch on a grid axis that ends at 65,535. */
static int64_t batches_a_call(int64_t batches)
{
    int64_t divisor = batches < MOST_BATCHES ? batches : MOST_BATCHES;
    while (batches % divisor != 0)
        divisor--;
    return divisor < MOST_BATCHES / 64 ? batches : divisor;
}

static bool refuse(const cublas_library *self, cublasStatus_t status, const gemm *problem,
                   reel_dtype dtype, error_slot *error)
{
    reel_status kind = status == CUBLAS_STATUS_NOT_SUPPORTED  ? REEL_UNSUPPORTED
                       : status == CUBLAS_STATUS_ALLOC_FAILED ? REEL_OUT_OF_MEMORY
                                                              : REEL_DEVICE_ERROR;
    return error_set(error, kind,
                     "cuBLASLt failed on a %s matmul of %" PRId64 " x %" PRId64 " x %" PRId64
                     ": %s; REEL_CUBLASLT=none runs without it",
                     dtype_name(dtype), problem->m, problem->k, problem->n,
                     self->cublasLtGetStatusString(status));
}

cublas_plan *cublas_plan_new(cublas_library *self, const vendor_call *call, size_t *workspace_bytes,
                             error_slot *error)
{
    cublas_plan *plan = calloc(1, sizeof *plan);
    if (!plan || !gemm_describe(call, &plan->problem, error)) {
        error_out_of_memory(error);
        free(plan);
        return NULL;
    }
    plan->batches_a_call = batches_a_call(plan->problem.batch_sizes[0]);
    cublasStatus_t status = ensure_handle(self);
    status = status ? status : describe_product(self, plan, call);
    for (int which = 0; which < GEMM_MATRICES && !status; which++)
        status = describe_matrix(self, plan, call, which);
    status = status ? status : choose(self, plan, call);
    *workspace_bytes = plan->choice.workspaceSize;
    if (!status)
        return plan;
    refuse(self, status, &plan->problem, call->operands[0].dtype, error);
    cublas_plan_free(self, plan);
    return NULL;
}

void cublas_plan_free(const cublas_library *self, cublas_plan *plan)
{
    for (int which = 0; which < GEMM_MATRICES; which++) {
        if (plan->layouts[which])
            self->cublasLtMatrixLayoutDestroy(plan->layouts[which]);
    }
    if (plan->product)
        self->cublasLtMatmulDescDestroy(plan->product);
    free(plan);
}

static void *address_of(const gemm *problem, const operand *matrix, int which, int64_t batch)
{
    return (char *)matrix->data +
           gemm_offset(problem, which, batch) * (int64_t)dtype_bytes(matrix->dtype);
}

static bool multiply(const cublas_library *self, const cublas_plan *plan, const vendor_call *call,
                     void *workspace, cudaStream_t stream, error_slot *error)
{
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    const gemm *problem = &plan->problem;
    const operand *operands = call->operands;
    bool is_double = operands[0].dtype == REEL_F64, adds = call->count % 2 == 0;
    const void *alpha = is_double ? (const void *)&doubles[1] : &singles[1];
    const void *beta = is_double ? (const void *)&doubles[adds] : &singles[adds];
    const operand *left = &operands[problem->matrices[GEMM_LEFT].operand];
    const operand *right = &operands[problem->matrices[GEMM_RIGHT].operand];
    for (int64_t batch = 0; batch < problem->batches; batch += plan->batches_a_call) {
        cublasStatus_t status = self->cublasLtMatmul(
            self->handle, plan->product, alpha, address_of(problem, right, GEMM_RIGHT, batch),
            plan->layouts[GEMM_RIGHT], address_of(problem, left, GEMM_LEFT, batch),
            plan->layouts[GEMM_LEFT], beta,
            address_of(problem, gemm_start(call), GEMM_RESULT, batch), plan->layouts[GEMM_RESULT],
            address_of(problem, &operands[call->count - 1], GEMM_RESULT, batch),
            plan->layouts[GEMM_RESULT], &plan->choice.algo, workspace, plan->choice.workspaceSize,
            stream);
        if (status)
            return refuse(self, status, problem, operands[0].dtype, error);
    }
    return true;
}

/* The scales' addresses are part of the description, which calls share. */
bool cublas_run(cublas_library *self, const cublas_plan *plan, const vendor_call *call,
                void *workspace, cudaStream_t stream, error_slot *error)
{
    if (call->op->op != OP_SCALED_MATMUL)
        return multiply(self, plan, call, workspace, stream, error);
    const cublasLtMatmulDescAttributes_t sides[] = {
        [GEMM_LEFT] = CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        [GEMM_RIGHT] = CUBLASLT_MATMUL_DESC_A_SCALE_POINTER};
    const operand *scales = &call->operands[call->count - 3];
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    pthread_mutex_lock(&self->lock);
    for (int side = 0; side < COUNT_OF(sides) && !status; side++)
        status = self->cublasLtMatmulDescSetAttribute(
            plan->product, sides[side], (const void *)&scales[side].data, sizeof(void *));
    bool done = status ? refuse(self, status, &plan->problem, call->operands[0].dtype, error)
                       : multiply(self, plan, call, workspace, stream, error);
    pthread_mutex_unlock(&self->lock);
    return done;
}
