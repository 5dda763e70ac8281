/* Finds the pairs of products that suit matmul_thin_pair.cuh, and launches it. */
#include "inductor/matmul/thin_pair.h"

#include "core/integers.h"
#include "inductor/matmul/hopper.h"

enum { THIN = 16, BANDS = 8, STAGES = 3, SLAB = BANDS * BOX, MOST_SLABS = 128 };
enum { THIN_BYTES = THIN * SWIZZLE, STAGE_BYTES = SLAB * SWIZZLE + THIN_BYTES + BANDS * 8 };
/* For each multiprocessor. With fewer, the partial sums are more than half the bytes of a pass. */
enum { FEWEST_ELEMENTS = SLAB * 96 };

static bool is_thin(const node *product)
{
    const size n = product->shape->sizes[1];
    return product->op == OP_MATMUL && product->in_count < 4 && product->shape->rank == 2 &&
           size_is_constant(n) && n.constant > 0 && n.constant <= THIN && n.constant % 2 == 0;
}

bool matmul_may_pair(const target *on, const node *first, const node *second)
{
    const node *x = first->in[0], *y = second->in[0];
    return is_thin(first) && is_thin(second) && matmul_hopper_runs(on, x->dtype) &&
           view_base(x) == view_base(y) && (x->op == OP_PERMUTE) != (y->op == OP_PERMUTE) &&
           size_equal(x->shape->sizes[0], y->shape->sizes[1]) &&
           size_equal(x->shape->sizes[1], y->shape->sizes[0]) &&
           node_elements(x) >= (int64_t)FEWEST_ELEMENTS * on->processors;
}

static bool can_split(const matmul_problem *problem)
{
    return problem->a.mappable && problem->b.mappable && !problem->totals && !problem->riders &&
           !matmul_has_device_dims(problem);
}

bool matmul_lie_as_pair(const matmul_problem *across, const matmul_problem *down)
{
    const matmul_matrix *x = &across->a, *y = &down->a;
    return can_split(across) && can_split(down) && !x->transposed && y->transposed &&
           x->whole->buffer == y->whole->buffer && size_equal(x->whole->offset, y->whole->offset) &&
           size_equal(x->stride, y->stride) && size_is_constant(across->k) &&
           size_most(across->m) <= (int64_t)SLAB * MOST_SLABS;
}

/* As many as fill the card, and no more than take the same number of steps. */
static int count_parts(const target *on, const matmul_problem *across, int64_t slabs)
{
    const int64_t boxes = divide_up(across->k.constant, BOX);
    const int64_t room = larger(on->processors / (slabs * across->count), 1);
    return (int)divide_up(boxes, divide_up(boxes, room));
}

void launch_thin_pairs(site *across, site *down)
{
    const matmul_problem problems[] = {matmul_describe(across), matmul_describe(down)};
    const int count = problems->count, slabs = (int)divide_up(size_most(problems->m), SLAB);
    const int parts = count_parts(&across->options->target, problems, slabs);
    const view partials[] = {partials_for(across, &problems[0], parts),
                             partials_for(across, &problems[1], slabs)};
    const size_t shared_bytes = BANDS * THIN_BYTES + STAGES * STAGE_BYTES;

    writer code = writer_begin(across, "matmul_thin_pair.cuh");
    code.waits_itself = true;
    text_line(&code.head, "struct $_config {");
    text_line(&code.head, "typedef %s element;", stored_type(problems->a.whole->dtype));
    define_number(&code.head, "slabs", slabs);
    define_number(&code.head, "parts", parts);
    define_flag(&code.head, "b_transposed", problems[0].b.transposed);
    define_flag(&code.head, "c_transposed", problems[1].b.transposed);
    define_number(&code.head, "shared_bytes", (int64_t)shared_bytes);
    text_line(&code.head, "};");
    text_line(&code.fields, "matmul::thin_problem problems[%d];", count);
    text_line(&code.body, "extern __shared__ __align__(1024) u8 swizzled[];");
    text_line(&code.body,
              "matmul::thin_pair<$_config>{a->problems, ptx::shared_address(swizzled)}.run();");
    for (int i = 0; i < count; i++) {
        const site members[] = {site_of_member(across, i), site_of_member(down, i)};
        const matmul_problem pair[] = {matmul_describe(&members[0]), matmul_describe(&members[1])};
        hopper_pass_map(&code, &pair[0].a, BOX, false);
        for (int j = 0; j < 2; j++)
            hopper_pass_map(&code, &pair[j].b, THIN, false);
        for (int j = 0; j < 2; j++) {
            pass_partials(&code, &pair[j], &partials[j], i, true);
            site_pass_size(across, &code.passed, partials[j].strides[1]);
            site_pass_size(across, &code.passed, pair[j].m);
            site_pass_size(across, &code.passed, pair[j].n);
        }
    }
    const kernel made = {.name = "matmul_thin_pair",
                         .threads = 2 * WARPGROUP,
                         .shared_bytes = shared_bytes,
                         .family = "thin_pair"};
    writer_launch(&code, made, size_of((int64_t)count * slabs * parts))->flops =
        count * (matmul_flops(&problems[0]) + matmul_flops(&problems[1]));
    const split_product splits[] = {{across, &problems[0], partials[0]},
                                    {down, &problems[1], partials[1]}};
    launch_combining(splits, COUNT_OF(splits));
}
