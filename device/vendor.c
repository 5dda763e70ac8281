/* The cache of vendor plans, and the calls that need no library because an operand is empty. */
#include "device/vendor.h"

#include <stdlib.h>
#include <string.h>

#include "device/gemm.h"
#include "device/parallel.h"
#include "device/shared.h"

enum { MOST_IDLE_PLANS = 256, MOST_PLANNERS = 8 };

/* All that a plan depends on, as words, so that keys compare as memory. */
typedef struct {
    int64_t words[16 + MAX_OPERANDS * (3 + 2 * REEL_MAX_RANK)];
    int count;
} plan_key;

struct vendor_plan {
    vendor_plan *next;
    int users;
    uint64_t hash;
    plan_key key;
    device_plan *made; /* NULL if no library takes part */
    size_t workspace_bytes;
};

int64_t operand_elements(const operand *tensor)
{
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->sizes[axis];
    return elements;
}

static bool has_empty_operand(const vendor_call *call)
{
    for (int i = 0; i < call->count; i++) {
        if (operand_elements(&call->operands[i]) == 0)
            return true;
    }
    return false;
}

static void add_words(plan_key *key, const void *words, int count)
{
    memcpy(key->words + key->count, words, (size_t)count * sizeof *key->words);
    key->count += count;
}

static void describe(const vendor_call *call, plan_key *key)
{
    const node *op = call->op;
    key->count = 0;
    add_words(key, (int64_t[]){op->op, call->algorithm, call->tf32, call->deterministic}, 4);
    if (node_attributes(op) == ATTRIBUTES_ATTENTION) {
        const attention_attributes *is = op->is.attention;
        add_words(key, (double[]){is->scale, is->dropout, is->causal}, 3);
    } else if (node_attributes(op) == ATTRIBUTES_CONVOLUTION) {
        add_words(key, op->is.convolution, sizeof *op->is.convolution / sizeof *key->words);
    }
    for (const operand *each = call->operands; each < call->operands + call->count; each++) {
        add_words(key, (int64_t[]){each->alignment, each->dtype, each->rank}, 3);
        add_words(key, each->sizes, each->rank);
        add_words(key, each->strides, each->rank);
    }
}

/* Takes the plan out of the list, if it is there. */
static vendor_plan *take_known(device_shared *shared, const plan_key *key, uint64_t hash)
{
    for (vendor_plan **link = &shared->plans; *link; link = &(*link)->next) {
        vendor_plan *plan = *link;
        if (plan->hash == hash && plan->key.count == key->count &&
            memcmp(plan->key.words, key->words, (size_t)key->count * sizeof *key->words) == 0) {
            *link = plan->next;
            return plan;
        }
    }
    return NULL;
}

static vendor_plan *acquire(device_shared *shared, const vendor_call *call, bool *is_new)
{
    plan_key key;
    describe(call, &key);
    uint64_t hash = hash_bytes(0, key.words, (size_t)key.count * sizeof *key.words);
    vendor_plan *plan = take_known(shared, &key, hash);
    *is_new = !plan;
    if (!plan && (plan = malloc(sizeof *plan)))
        *plan = (vendor_plan){.hash = hash, .key = key};
    if (plan) {
        plan->users++;
        plan->next = shared->plans;
        shared->plans = plan;
    }
    return plan;
}

typedef struct {
    device *on;
    const vendor_call *call;
    vendor_plan *plan;
    error_slot *error;
} planning;

static void make_plan(void *data, int index)
{
    planning *job = (planning *)data + index;
    job->plan->made =
        job->on->does->plan(job->on, job->call, &job->plan->workspace_bytes, job->error);
}

bool vendor_plan_calls(device *on, const vendor_call *calls, int count, vendor_plan **plans,
                       error_slot *error)
{
    error_slot own = {0};
    arena memory = {.error = &own};
    LIST(planning) jobs = {0};
    memset((void *)plans, 0, (size_t)count * sizeof(vendor_plan *));
    for (int i = 0; i < count && error_ok(&own); i++) {
        bool is_new;
        plans[i] = acquire(on->shared, &calls[i], &is_new);
        if (!plans[i])
            error_out_of_memory(&own);
        else if (is_new && node_class(calls[i].op) != CLASS_COLLECTIVE &&
                 !is_transfer(calls[i].op) && !has_empty_operand(&calls[i]))
            LIST_PUSH(&memory, jobs, (planning){on, &calls[i], plans[i], NEW(&memory, error_slot)});
    }
    if (error_ok(&own))
        parallel_for(jobs.count, MOST_PLANNERS, make_plan, jobs.items);
    FOR_EACH (job, jobs) {
        if (job->error)
            error_adopt(&own, job->error);
    }
    /* What could not be made must not be found again. */
    for (int i = 0; i < count && !error_ok(&own); i++) {
        if (plans[i] && !plans[i]->made)
            plans[i]->key.count = 0;
    }
    arena_release(&memory);
    vendor_drop_idle_plans(on, MOST_IDLE_PLANS);
    return error_adopt(error, &own);
}

void vendor_release(vendor_plan *plan)
{
    if (plan)
        plan->users--;
}

size_t vendor_workspace_bytes(const vendor_plan *plan)
{
    return plan->workspace_bytes;
}

void vendor_drop_idle_plans(device *on, int keep)
{
    for (vendor_plan **link = &on->shared->plans; *link;) {
        vendor_plan *plan = *link;
        if (plan->users > 0 || keep-- > 0) {
            link = &plan->next;
            continue;
        }
        *link = plan->next;
        if (plan->made)
            on->does->plan_free(on, plan->made);
        free(plan);
    }
}

/* Joins into one run all the axes that are contiguous, in whatever order, leaving them size 1. */
static int64_t take_contiguous_run(operand *tensor)
{
    int64_t run = 1;
    for (int pass = 0; pass < tensor->rank; pass++) {
        for (int axis = 0; axis < tensor->rank; axis++) {
            if (tensor->sizes[axis] > 1 && tensor->strides[axis] == run) {
                run *= tensor->sizes[axis];
                tensor->sizes[axis] = 1;
            }
        }
    }
    return run;
}

/* Sets `result` to `source`, which has the same strides, or without one to zeros. */
static bool overwrite(device *on, operand result, const char *source, device_stream *stream)
{
    int64_t element_bytes = (int64_t)dtype_bytes(result.dtype);
    size_t run_bytes = (size_t)(take_contiguous_run(&result) * element_bytes);
    bool ok = true;
    for (int64_t run = 0; ok && run < operand_elements(&result); run++) {
        int64_t offset = 0, rest = run;
        for (int axis = 0; axis < result.rank; rest /= result.sizes[axis++])
            offset += rest % result.sizes[axis] * result.strides[axis] * element_bytes;
        char *to = (char *)result.data + offset;
        ok = source ? on->does->copy(on, to, source + offset, run_bytes, stream)
                    : on->does->fill(on, to, 0, run_bytes, stream);
    }
    return ok;
}

static bool run_empty(device *on, const vendor_call *call, device_stream *stream)
{
    const operand *last = &call->operands[call->count - 1];
    const operand *start = gemm_start(call);
    if (start != last)
        return start->data == last->data || overwrite(on, *last, start->data, stream);
    int results = call->op->op == OP_ATTENTION_BACKWARD ? 3 : call->op->op == OP_ATTENTION ? 2 : 1;
    bool ok = true;
    for (int i = 0; ok && i < results; i++)
        ok = overwrite(on, last[-i], NULL, stream);
    return ok;
}

bool vendor_run(device *on, const vendor_plan *plan, const vendor_call *call, void *workspace,
                device_stream *stream)
{
    if (plan->made)
        return on->does->call(on, plan->made, call, workspace, stream);
    if (is_transfer(call->op))
        return overwrite(on, call->operands[1], call->operands[0].data, stream);
    if (node_class(call->op) != CLASS_COLLECTIVE)
        return run_empty(on, call, stream);
    if (!on->peers.collective)
        return error_set(on->error, REEL_INVALID, "%s needs other ranks, and none have joined",
                         op_table[call->op->op].name);
    return on->peers.collective(on->peers.state, call, stream);
}
