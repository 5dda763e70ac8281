/* Captures a step for eight ranks on a GPU that only notes the graph's edges. */
#include "runtime/context/context.h"
#include "tests/emulator/device.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { RANKS = 8, LAYERS = 6, WIDTH = 512, MOST_NODES = 256 };

/* What a stream or an event comes after. */
typedef struct {
    bool nodes[MOST_NODES];
} past;

static struct {
    device_functions functions;
    past before[MOST_NODES];
    const node *calls[MOST_NODES]; /* NULL for a kernel */
    int count;
    bool capturing;
} captured;

static bool add_node(device_stream *on, const node *call)
{
    if (!captured.capturing)
        return true;
    assert_true(captured.count < MOST_NODES);
    captured.before[captured.count] = *(past *)on;
    captured.calls[captured.count] = call;
    ((past *)on)->nodes[captured.count++] = true;
    return true;
}

static void *new_past(void)
{
    return calloc(1, sizeof(past));
}

/* clang-format off */
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters): they stand in a table
static device_stream *stream_new(device *self) { return new_past(); }
static void stream_free(device *self, device_stream *stream) { free(stream); }
static device_event *event_new(device *self, bool timed) { return new_past(); }
static bool build(device *self, const char *source, text *binary) { text_printf(binary, "-"); return true; }
static device_module *load(device *self, const void *binary, size_t bytes, error_slot *error) { return (void *)self; }
static void unload(device *self, device_module *module) {}
static device_function *find(device *self, device_module *module, const char *name, size_t bytes) { return (void *)self; }
static bool launch(device *self, const kernel_call *call, device_stream *on) { return add_node(on, NULL); }
static bool multiply(device *self, device_plan *plan, const vendor_call *call, void *room, device_stream *on) { return add_node(on, call->op); }
static bool exchange(void *state, const vendor_call *call, device_stream *on) { return add_node(on, call->op); }
static bool begin(device *self, device_stream *on) { captured.count = 0; return captured.capturing = true; }
static device_graph *end(device *self, device_stream *on) { captured.capturing = false; return (void *)self; }
static bool replay(device *self, device_graph *graph, device_stream *on) { return true; }
static void graph_free(device *self, device_graph *graph) {}
/* clang-format on */

static bool record(device *self, device_event *event, device_stream *on)
{
    if (captured.capturing)
        *(past *)event = *(past *)on;
    return true;
}

static bool follow(device *self, device_event *event, device_stream *on)
{
    for (int i = 0; captured.capturing && i < MOST_NODES; i++)
        ((past *)on)->nodes[i] |= ((past *)event)->nodes[i];
    return true;
}
// NOLINTEND(misc-unused-parameters)

static device *open_listener(const char *name, error_slot *error, warning_log log)
{
    device *self = emulated_open(name, error, log);
    device_functions *does = &captured.functions;
    *does = *self->does;
    does->stream_new = stream_new, does->stream_free = stream_free, does->event_new = event_new;
    does->record = record, does->follow = follow;
    does->build = build, does->load = load, does->unload = unload, does->find = find;
    does->launch = launch, does->call = multiply;
    does->capture_begin = begin, does->capture_end = end;
    does->replay = replay, does->graph_free = graph_free;
    self->does = does;
    self->peers.collective = exchange;
    (void)snprintf(self->toolchain, sizeof self->toolchain, "none");
    return self;
}

static bool is_call(int at, op_kind op)
{
    return captured.calls[at] && captured.calls[at]->op == op;
}

static int count_calls(op_kind op, const past *among)
{
    int count = 0;
    for (int i = 0; i < captured.count; i++)
        count += is_call(i, op) && (!among || among->nodes[i]);
    return count;
}

/* Two layers' gradients fill a bucket, and of each layer's three matmuls two are in backward. */
static void check_overlap(int accumulate, bool shard)
{
    reel_context *ctx = context_open_with(open_listener, &(reel_options){.device = "emulated"});
    ctx->rank_count = RANKS;
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x =
        reel_param(tape, "x", REEL_F32, REEL_SHAPE(WIDTH, WIDTH), reel_init_constant(0));
    for (int i = 0; i < LAYERS; i++)
        x = reel_tanh(reel_nn_linear(x, (char[]){(char)('a' + i), 0}, WIDTH, NULL));
    reel_minimize(reel_sum_all(x), reel_adamw(reel_scalar(tape, 1), NULL),
                  &(reel_minimize_options){.accumulate = accumulate, .clip_norm = 1});
    reel_compile_options options = {.shard_optimizer = shard, .bucket_bytes = 10 * WIDTH * WIDTH};
    reel_step *step = reel_compile(tape, &options);
    op_kind reduces = shard ? OP_REDUCE_SCATTER : OP_ALL_REDUCE;
    for (int run = 1; run <= accumulate; run++) {
        reel_run(step);
        assert_ok(ctx);
        assert_int_equal(count_calls(reduces, NULL), run < accumulate ? 0 : LAYERS / 2 + 1);
    }
    assert_int_equal(count_calls(OP_MATMUL, NULL), 3 * LAYERS);

    int first = 0;
    while (!is_call(first, reduces))
        first++;
    assert_in_range(count_calls(OP_MATMUL, &captured.before[first]), LAYERS + 3, LAYERS + 6);
    for (int i = 0; i < captured.count; i++)
        if (is_call(i, OP_MATMUL))
            assert_int_equal(count_calls(reduces, &captured.before[i]), 0);
    reel_close(ctx);
}

static void buckets_leave_while_backward_goes_on(void **state)
{
    (void)state;
    check_overlap(1, false);
    check_overlap(1, true);
}

static void only_the_last_micro_step_reduces(void **state)
{
    (void)state;
    check_overlap(3, false);
    check_overlap(3, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_leave_while_backward_goes_on),
        cmocka_unit_test(only_the_last_micro_step_reduces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
