/* Chooses how a matmul runs. */
#include "core/integers.h"
#include "inductor/emit/epilogue.h"
#include "inductor/matmul/method.h"
#include "inductor/matmul/thin_pair.h"

#include <math.h>
#include <string.h>

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    (void)options, (void)result;
    if (op->op == OP_SCALED_MATMUL && !view_is_aligned(layout, 1, ROW_ALIGNMENT))
        return false;
    return matmul_vendor_takes(layout);
}

/* Of a product of 8-bit reals in f32, such as a weight's gradient, the Hopper template takes one
 * operand that is not contiguous along k. The larger then needs no transposed copy. */
static bool may_turn(const target *on, const node *op, int input)
{
    return op->dtype == REEL_F32 && matmul_hopper_runs(on, op->in[0]->dtype) &&
           input == (node_elements(op->in[1]) > node_elements(op->in[0]));
}

static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    if (op->op == OP_SCALED_MATMUL)
        return input > 1 ||
               (matmul_vendor_takes(layout) && (view_is_aligned(layout, 1 - input, ROW_ALIGNMENT) ||
                                                (view_is_aligned(layout, input, ROW_ALIGNMENT) &&
                                                 may_turn(&options->target, op, input))));
    return matmul_vendor_takes(layout) && (op->in_count < 4 || matmul_is_mappable(layout));
}

static int overwritten_addend(const inductor_options *options, const node *op)
{
    (void)options;
    return has_addend(op) ? 2 : -1;
}

static double flops_of(const node *op)
{
    return 2 * (double)node_elements(op) *
           (double)size_most(op->in[0]->shape->sizes[op->shape->rank - 1]);
}

static bool takes_epilogue(const inductor_options *options, const node *op)
{
    const target *on = &options->target;
    return target_multiplies(on, op->in[0]->dtype) &&
           (costs_of_card(on).fitted || !on->has_blas ||
            tuner_has_time_for(options->tuner, flops_of(op)));
}

static bool sums_bands(const target *on, const node *op, size band)
{
    const bool staged = dtype_is_half(op->dtype) && !has_addend(op);
    return matmul_hopper_runs(on, op->in[0]->dtype) && (staged || size_is(band, 1)) &&
           size_divides(band, op->shape->sizes[op->shape->rank - 2], NULL);
}

static int64_t partial_blocks(const target *on, const node *op)
{
    const int rows = op->shape->rank - 2;
    return op->op == OP_MATMUL && dtype_is_half(op->dtype) && !has_addend(op) &&
                   matmul_hopper_runs(on, op->in[0]->dtype) &&
                   size_is(shape_product(op->shape, 0, rows), 1)
               ? matmul_uneven_bands(op->shape->sizes[rows])
               : 0;
}

static bool sums_operands(const target *on, const node *op)
{
    return matmul_hopper_runs(on, op->in[0]->dtype);
}

/* Only the Hopper template can, so it must suit the product: which needs enough tiles, since k is
 * not split, and enough depth to hide the riders behind. A long reach takes a narrower tile,
 * which costs a deep product more than the pass that it spares. */
static int rider_reach(site *at, int result)
{
    (void)result;
    enum { SHALLOWEST = 512, SHALLOWEST_WIDE = 2048, SMALLEST_TILE = 64 * 64 };
    const target *on = &at->options->target;
    const node *op = at->op;
    if (op->op != OP_MATMUL || op->shape->rank != 2 || has_addend(op) ||
        !dtype_is_half(op->dtype) || op->in[0]->dtype != op->dtype ||
        !matmul_hopper_runs(on, op->dtype) || node_elements(op) >= INT32_MAX ||
        node_elements(op) < (int64_t)SMALLEST_TILE * on->processors ||
        size_least(node_width(op->in[0])) < SHALLOWEST || node_elements(op->in[0]) >= INT32_MAX)
        return 0;
    for (int i = 0; i < op->in_count; i++)
        if (!matmul_is_mappable(&at->inputs[i]))
            return 0;
    return size_most(node_width(op->in[0])) < SHALLOWEST_WIDE ? LONG_REACH : SHORT_REACH;
}

/* It takes several products with few tiles to fill the card evenly. The very small are better left
 * to run beside other work. */
static int most_in_launch(const inductor_options *options, const node *op)
{
    enum { EVEN_WAVES = 6, MOST_BUNDLED = 12 };
    const target *on = &options->target;
    const card_costs costs = costs_of_card(on);
    const double elements = (double)node_elements(op);
    const double time =
        flops_of(op) / costs.processor_flop_rate / on->processors +
        (node_bytes(op->in[0]) + node_bytes(op->in[1]) + node_bytes(op)) / costs.memory_byte_rate;
    return matmul_hopper_runs(on, op->in[0]->dtype) && !options->check_bounds &&
                   op->shape->rank == 2 && time >= costs.least_bundled_time &&
                   elements <= 128.0 * 192 * EVEN_WAVES * on->processors
               ? MOST_BUNDLED
               : 1;
}

typedef struct {
    matmul_problem problem;
    matmul_way ways[MOST_WAYS];
    int count, reference;
} choices;

static choices choices_for(const site *at)
{
    choices found = {.problem = matmul_describe(at)};
    found.count = matmul_ways(&found.problem, &at->options->target, found.ways, &found.reference);
    return found;
}

static const char *lower_way_numbered(site *at, const void *ways, int number)
{
    const choices *offered = ways;
    return matmul_launch(at, &offered->problem, &offered->ways[number]);
}

/* One product of a bundle. */
typedef struct {
    site at;
    matmul_problem problem;
    const char *form;   /* equal for those that one kernel's code serves */
    const char *riders; /* likewise, but one without any can join the others */
    int room;           /* for them in a launch */
} bundled;

static void describe_layout(const matmul_matrix *matrix, text *out)
{
    text_printf(out, "%d %d ", matrix->mappable, matrix->transposed);
    size_dump(matrix->stride, out);
}

static bundled survey_member(const site *at, int number)
{
    const site one = site_of_member(at, number);
    const matmul_problem its = matmul_describe(&one);
    text form = {.memory = at->memory}, riders = form;
    const size sizes[] = {its.m, its.n, its.k};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        size_dump(sizes[i], &form);
        text_printf(&form, " ");
    }
    text_printf(&form, "%d %d ", one.op->dtype, one.op->in_count);
    describe_layout(&its.a, &form);
    describe_layout(&its.b, &form);
    describe_layout(&its.result, &form);
    text_printf(&form, " %d ", matmul_ends_in_padding(&its));
    for (int i = 0; i < its.later_count; i++) {
        describe_layout(&its.later[i].a, &form);
        describe_layout(&its.later[i].b, &form);
        text_printf(&form, " %d ", (int)its.later[i].k);
    }
    text_printf(&form, " %d", its.promoted_terms);
    text_printf(&form, " %d %d %d %d %s", its.b.whole->dtype, epilogue_is_fused(one.epilogue),
                its.symmetric, epilogue_keeps_product(one.epilogue),
                print_window(at->memory, its.kept));
    const loop *body = emit_epilogue(&one, &(product_form){0}, 1, &form);
    const int words = site_dim_words(at) + body->parameters.count + emit_riders(&one, &riders);
    const int room = matmul_hopper_room(&its, words);
    return (bundled){one, its, text_string(&form), text_string(&riders),
                     its.a.mappable && its.b.mappable && room ? room : 1};
}

static void lower_alone(site *at)
{
    const choices all = choices_for(at);
    matmul_choose(at, &all.problem, lower_way_numbered, &all, all.count, all.reference);
}

static site bundle_of(const site *members, int count)
{
    site together = members[0];
    together.others = members + 1;
    together.other_count = count - 1;
    if (count > 1)
        together.origin =
            arena_printf(together.memory, "%s, and %d alike", together.origin, count - 1);
    return together;
}

/* The rules leave memory out, and with it the wait for a launch's first tiles. */
static double time_of_launch(const bundled *first, int count)
{
    const target *on = &first->at.options->target;
    const card_costs costs = costs_of_card(on);
    matmul_problem problem = first->problem;
    const double bytes = view_bytes(problem.a.whole) + view_bytes(problem.b.whole);
    matmul_way ways[MOST_WAYS];
    int reference;
    problem.count = count;
    matmul_ways(&problem, on, ways, &reference);
    return costs.least_bundled_time +
           fmax(ways[0].microseconds, count * bytes / costs.memory_byte_rate);
}

/* For each number of products, how many the first launch takes if all are to end soonest. Their
 * tiles should fill whole waves, and a few small ones do best one by one, each with its k split.
 * The times are rough, so a further launch must gain clearly. */
static int *choose_shares(const bundled *first, int count)
{
    const double alone_slowdown = 1.1, least_gain = 1.02;
    arena *memory = first->at.memory;
    double *one = NEW_ARRAY(memory, double, count + 1), *all = NEW_ARRAY(memory, double, count + 1);
    int *shares = NEW_ARRAY(memory, int, count + 1);
    for (int left = 1; left <= count; left++) {
        one[left] = left > first->room ? INFINITY : time_of_launch(first, left);
        one[left] *= left == 1 ? alone_slowdown : 1;
        shares[left] = left <= first->room ? left : 1;
        all[left] = one[left];
        for (int share = left - 1; share > 0; share--) {
            if ((one[share] + all[left - share]) * least_gain < all[left]) {
                all[left] = one[share] + all[left - share];
                shares[left] = share;
            }
        }
    }
    return shares;
}

/* Lowers the first along with those like it, and returns how many are left. */
static int lower_first_of(bundled *left, int count)
{
    const bundled first = left[0];
    site *members = NEW_ARRAY(first.at.memory, site, count);
    int alike = 0, kept = 0;
    for (int i = 0; i < count; i++) {
        if (strcmp(left[i].form, first.form) == 0 &&
            (!*left[i].riders || strcmp(left[i].riders, first.riders) == 0))
            members[alike++] = left[i].at;
        else
            left[kept++] = left[i];
    }
    const int *shares = choose_shares(&first, alike);
    for (; alike; members += shares[alike], alike -= shares[alike]) {
        site together = bundle_of(members, shares[alike]);
        lower_alone(&together);
    }
    return kept;
}

static bool is_thin_pair(const bundled *across, const bundled *down)
{
    return matmul_may_pair(&across->at.options->target, across->at.op, down->at.op) &&
           matmul_lie_as_pair(&across->problem, &down->problem);
}

/* Lowers the first thin pair along with those like it, and returns how many products are left. */
static int lower_first_pairs(bundled *left, int count)
{
    arena *memory = left->at.memory;
    site *across = NEW_ARRAY(memory, site, count), *down = NEW_ARRAY(memory, site, count);
    bool *taken = NEW_ARRAY(memory, bool, count);
    const char *forms = NULL;
    int pairs = 0, kept = 0;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < count && !taken[i]; j++) {
            if (taken[j] || !is_thin_pair(&left[i], &left[j]))
                continue;
            const char *both = arena_printf(memory, "%s%s", left[i].form, left[j].form);
            forms = forms ? forms : both;
            taken[i] = taken[j] = strcmp(both, forms) == 0;
            across[pairs] = left[i].at;
            down[pairs] = left[j].at;
            pairs += taken[i];
        }
    }
    if (pairs) {
        site bundles[] = {bundle_of(across, pairs), bundle_of(down, pairs)};
        launch_thin_pairs(&bundles[0], &bundles[1]);
    }
    for (int i = 0; i < count; i++)
        if (!taken[i])
            left[kept++] = left[i];
    return kept;
}

static void lower_matmul(site *at)
{
    if (node_elements(at->op) == 0)
        return;
    if (!at->other_count) {
        lower_alone(at);
        return;
    }
    int count = 1 + at->other_count;
    bundled *left = NEW_ARRAY(at->memory, bundled, count);
    for (int carriers = 1, next = 0; carriers >= 0; carriers--)
        for (int i = 0; i < count; i++)
            if ((epilogue_riders(site_of_member(at, i).epilogue) > 0) == carriers)
                left[next++] = survey_member(at, i);
    for (int before = 0; count && count != before;) {
        before = count;
        count = lower_first_pairs(left, count);
    }
    while (count)
        count = lower_first_of(left, count);
}

/* A library takes its sizes from the host. */
static bool follows_device_dims(const target *on, const node *op)
{
    return matmul_hopper_runs(on, op->in[0]->dtype) && costs_of_card(on).fitted &&
           size_divides(size_of(ROW_ALIGNMENT / 2), op->in[0]->shape->sizes[1], NULL);
}

const provider provider_matmul = {.reads = reads_layout,
                                  .writes = writes_layout,
                                  .overwrites = overwritten_addend,
                                  .lower = lower_matmul,
                                  .takes_epilogue = takes_epilogue,
                                  .sums_bands = sums_bands,
                                  .summing_blocks = partial_blocks,
                                  .sums_operands = sums_operands,
                                  .rider_reach = rider_reach,
                                  .most_in_launch = most_in_launch,
                                  .may_pair = matmul_may_pair,
                                  .can_be_term = matmul_can_be_term,
                                  .follows_device_dims = follows_device_dims,
                                  .takes_matrices = true};
