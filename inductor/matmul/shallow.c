/* Matmuls on the template matmul_shallow.cuh. */
#include "core/integers.h"
#include "inductor/emit/scalar.h"
#include "inductor/matmul/template.h"

enum { WARPS = 4, COLUMNS = 32, STEP = 32, ALIGNED_ELEMENTS = 8 };
enum { DEEPEST = 56 };     /* the Hopper template keeps up once k fills its boxes */
enum { FEW_OPERANDS = 2 }; /* tensors that an epilogue reads */
enum { FEWEST_TURNS = 2 }; /* of a warp, which first has to load its part of b */

static size_t shared_bytes(const matmul_problem *problem, const matmul_way *way)
{
    (void)problem, (void)way;
    return 0;
}

/* How many blocks share a multiprocessor. */
static int resident_blocks(const matmul_problem *problem)
{
    return problem->epilogue_reads > FEW_OPERANDS ? 2 : problem->epilogue_reads ? 3 : 4;
}

/* The blocks for each 32 columns that fill the card. */
static int64_t crews_of(const matmul_problem *problem, const target *on)
{
    return resident_blocks(problem) * on->processors / divide_up(size_most(problem->n), COLUMNS);
}

static bool is_aligned(size extent)
{
    return size_is_constant(extent) && extent.constant > 0 &&
           extent.constant % ALIGNED_ELEMENTS == 0;
}

static bool runs(const matmul_problem *problem)
{
    return problem->band > 1 && problem->rounds && problem->count == 1 &&
           size_is(problem->batches, 1) && !problem->summed_terms && !problem->groups.ends &&
           !matmul_has_patches(problem) && !matmul_has_device_dims(problem) && problem->a.aligned &&
           !problem->a.transposed && is_aligned(problem->n) && is_aligned(problem->k) &&
           problem->k.constant <= DEEPEST;
}

/* Such a product only waits for memory. */
static double expected_time(const matmul_offers *offers)
{
    const int tensors = offers->problem->epilogue_reads + offers->problem->epilogue_writes;
    const double bytes = 2 * offers->m * (offers->k + tensors * offers->n);
    return offers->costs.launch_time + bytes / offers->costs.memory_byte_rate;
}

static void offer(matmul_offers *offers)
{
    const matmul_problem *problem = offers->problem;
    if (!runs(problem) || !suits_matrix_units(offers) || !offers->costs.fitted ||
        problem->shares_processors)
        return;
    const int64_t rows_a_turn = crews_of(problem, offers->on) * WARPS * TALLEST_BAND;
    if (rows_a_turn > 0 && size_most(problem->m) >= FEWEST_TURNS * rows_a_turn)
        matmul_offer(offers, (matmul_way){&matmul_shallow, problem->band, COLUMNS,
                                          (int)round_up(problem->k.constant, STEP), .splits = 1,
                                          .cluster = 1, .microseconds = expected_time(offers)});
}

static void launch_shallow(site *at, const matmul_problem *problem, const matmul_way *way)
{
    product_writer self =
        begin_product(at, problem, way, "matmul_shallow.cuh", (product_form){0}, ALIGNED_ELEMENTS);
    writer *code = &self.code;
    define_number(&code->head, "totals", problem->totals);
    define_number(&code->head, "band", problem->band);
    define_flag(&code->head, "partial_totals", problem->partial_totals);
    declare_problem(&self, "const $_config::element *a, *b;");
    code->resident = resident_blocks(problem);
    code->waits_itself = false;
    text_line(&code->body,
              "matmul::shallow<$_config, $_epilogue>{given.epilogue, size, {given.a, %s}, "
              "{given.b, %s}}.run();",
              code_for_size(at->memory, problem->a.stride),
              code_for_size(at->memory, problem->b.stride));
    site_pass_view(at, &code->passed, problem->a.whole, false);
    site_pass_view(at, &code->passed, problem->b.whole, false);
    code->passed.bytes += view_bytes(problem->a.whole) + view_bytes(problem->b.whole);
    pass_epilogue(&self);
    launch_product(
        &self, (kernel){.threads = 32 * WARPS},
        size_of(crews_of(problem, &at->options->target) * divide_up(problem->n.constant, COLUMNS)));
}

const matmul_method matmul_shallow = {
    "shallow", offer, shared_bytes, launch_shallow, .takes_totals = true, .is_preferred = true};
