/* Instantiates the GPU's matmul templates, and appends their launches. */
#include "inductor/emit/bundle.h"
#include "inductor/emit/epilogue.h"
#include "inductor/launch/instance.h"
#include "inductor/matmul/problem.h"

enum { BOX = 64, STRIP = 16, SWIZZLE = 128, COMBINING_THREADS = 256, PLAIN_THREADS = 256 };

/* One kernel in the making. Its arguments are what it reads, then where its sums go. */
typedef struct {
    site *at;
    const matmul_problem *problem;
    const matmul_method *method;
    text source;
    const view *partials; /* that it writes instead of running the epilogue, or NULL */
    const loop *epilogue;
} draft;

static const char *code_of(const draft *self, size value)
{
    return code_for_size(self->at->memory, value);
}

static int width_within(const matmul_problem *problem, int most)
{
    while (!size_divides(size_of(most), problem->n, NULL))
        most /= 2;
    return most;
}

static void define_epilogue(draft *self, const char *file, product_form form, int width)
{
    text *out = &self->source;
    text_line(out, "#include \"%s\"", file);
    if (self->partials)
        text_line(out, "typedef matmul::partial_sums<%d, %d> $_epilogue;", width,
                  site_dim_words(self->at));
    else
        self->epilogue = emit_epilogue(self->at, &form, width, out);
}

static void open_config(draft *self)
{
    const matmul_problem *problem = self->problem;
    const matmul_method *by = self->method;
    text *out = &self->source;
    text_line(out, "struct $_config {");
    text_line(out, "typedef %s element;", stored_type(problem->a.whole->dtype));
    text_line(out, "static constexpr bool a_transposed = %d, b_transposed = %d;",
              problem->a.transposed, problem->b.transposed);
    text_line(out, "static constexpr int tile_m = %d, tile_n = %d, stages = %d, splits = %d;",
              by->tile_m, by->tile_n, by->stages, by->splits);
}

static void open_kernel(draft *self, const char *fields, int threads)
{
    const matmul_problem *problem = self->problem;
    text *out = &self->source;
    text_line(out, "struct $_problem {");
    text_line(out, "%s", fields);
    text_line(out, "$_epilogue epilogue;");
    text_line(out, "};");
    text_line(out, "struct $_arguments { $_problem problems[%d]; };", problem->count);
    text_line(out, "extern \"C\" __global__ void __launch_bounds__(%d, 1)", threads);
    text_line(out, "$(const __grid_constant__ $_arguments all)");
    text_line(out, "{");
    text_line(out, "const $_problem &given = all.problems[0];");
    text_line(out, "const i64 *dims = given.epilogue.dims;");
    text_line(out, "const matmul::shape size = {(int)%s, (int)%s, (int)%s, (int)%s};",
              code_of(self, problem->batches), code_of(self, problem->m), code_of(self, problem->n),
              code_of(self, problem->k));
}

static launch *close_kernel(draft *self, const char *name, int threads, size_t shared_bytes,
                            int cluster, size blocks)
{
    text_line(&self->source, "}");
    kernel code = {.name = name,
                   .source = text_string(&self->source),
                   .threads = threads,
                   .shared_bytes = shared_bytes,
                   .cluster = cluster > 1 ? cluster : 0,
                   .alone = true};
    return site_kernel(self->at, &code, blocks);
}

static void pass_epilogue(const draft *self, launch *to)
{
    site_pass_dims(self->at, to);
    if (self->epilogue) {
        pass_loop_parameters(self->at, to, self->epilogue);
        return;
    }
    site_pass_view(self->at, to, self->partials, true);
    site_pass_size(self->at, to, self->problem->m);
    site_pass_size(self->at, to, self->problem->n);
    to->bytes += view_bytes(self->partials);
}

static void pass_map(site *at, launch *to, const matmul_matrix *matrix, int rows, bool writes)
{
    tensor_map map = {matrix->stacked, {.box = {1, rows, BOX}, .swizzle_bytes = SWIZZLE}};
    if (matrix->patches)
        map.form = (map_form){{rows, BOX}, SWIZZLE, true, matrix->patches->walk};
    site_pass_tensor_map(at, to, &map, writes);
    to->bytes += view_bytes(matrix->patches ? &matrix->stacked : matrix->whole);
}

static void configure_patches(const matmul_problem *problem, text *out)
{
    const matmul_patches *all = problem->a.patches ? problem->a.patches : problem->b.patches;
    text_line(out, "static constexpr bool a_gathered = %d, b_gathered = %d;",
              problem->a.patches != NULL, problem->b.patches != NULL);
    for (int i = 0; all && i < 2; i++)
        text_line(out, "typedef matmul::window<%d, %d, %d, %d, %d> %s;", all->places[i],
                  all->taps[i], all->walk.first[i], all->walk.stride[i], all->dilation[i],
                  i ? "across" : "down");
    if (all)
        text_line(out, "typedef matmul::patches<%d, down, across> patches;", all->channels);
}

/* Row by row, `a` is read once, which is best while L2 can hold all of `b`. */
static int rows_in_group(const draft *self)
{
    double bytes = 2 * (double)size_most(self->problem->n) * (double)size_most(self->problem->k) /
                   self->method->splits;
    if (bytes <= 0.4 * (double)self->at->options->target.cache_bytes)
        return 1;
    return (size_most(self->problem->k) <= 1024 ? 32 : 16) / self->method->cluster;
}

/* TMA stores whole pieces of 16 bytes, so it runs over the end of a row that stops inside one. */
static bool tma_may_store(const matmul_problem *problem)
{
    const buffer *in = problem->result.whole->buffer;
    if (!problem->result.mappable || problem->result.transposed)
        return false;
    return size_divides(size_of(8), problem->n, NULL) ||
           (in && !size_is(in->pitch, 0) &&
            size_equal(in->shape.sizes[in->shape.rank - 1], problem->n));
}

static launch *launch_hopper(draft *self)
{
    const matmul_problem *problem = self->problem;
    const matmul_method *by = self->method;
    text *out = &self->source;
    bool rounds = problem->rounds && !self->partials;
    bool by_tma = rounds && tma_may_store(problem) && epilogue_keeps_product(self->at->epilogue);
    bool whole = size_divides(size_of((int64_t)by->tile_m * by->cluster), problem->m, NULL) &&
                 size_divides(size_of(by->tile_n), problem->n, NULL);
    int threads = 128 * (1 + by->teams * by->consumers + by->helpers);
    define_epilogue(self, "matmul_hopper.cuh", (product_form){.rounded = rounds, .written = by_tma},
                    width_within(problem, rounds ? 8 : 2));
    open_config(self);
    text_line(out, "static constexpr int consumers = %d, teams = %d, helpers = %d, cluster = %d;",
              by->consumers, by->teams, by->helpers, by->cluster);
    text_line(out, "static constexpr int group = %d, problems = %d;", rows_in_group(self),
              problem->count);
    text_line(out, "static constexpr bool a_batched = %d, b_batched = %d;",
              !size_is(problem->a.stacked.shape.sizes[0], 1),
              !size_is(problem->b.stacked.shape.sizes[0], 1));
    text_line(out, "static constexpr bool rounds = %d, stores_product = %d, whole_tiles = %d;",
              rounds, by_tma, whole);
    text_line(out, "static constexpr bool keeps_product = %d, fused = %d;",
              epilogue_caches_product(self->at->epilogue), problem->fused);
    configure_patches(problem, out);
    text_line(out, "};");
    open_kernel(self, by_tma ? "matmul::tensor_map a, b, product;" : "matmul::tensor_map a, b;",
                threads);
    text_line(out, "extern __shared__ __align__(1024) u8 swizzled[];");
    text_line(out, "matmul::hopper<$_config, $_problem>{{}, all.problems, size, swizzled}.run();");

    int resident = self->at->options->target.processors / by->cluster * by->cluster;
    launch *made =
        close_kernel(self, "matmul_wgmma", threads, matmul_shared_bytes(problem, by), by->cluster,
                     size_min(matmul_tiles(problem, by), size_of(resident)));
    pass_map(self->at, made, &problem->a, problem->a.patches ? by->tile_m : BOX, false);
    pass_map(self->at, made, &problem->b, BOX, false);
    if (by_tma)
        pass_map(self->at, made, &problem->result, STRIP, true);
    return made;
}

static void locate_batch(draft *self, const char *name, const matmul_matrix *matrix)
{
    const shape *batches = &matrix->whole->shape;
    text offset = {.memory = self->at->memory};
    for (int axis = 0; axis < batches->rank - 2; axis++)
        if (size_most(batches->sizes[axis]) > 1)
            text_printf(&offset, " + (i64)(batch / (u32)%s %% (u32)%s) * %s",
                        code_of(self, shape_product(batches, axis + 1, batches->rank - 2)),
                        code_of(self, batches->sizes[axis]),
                        code_of(self, matrix->whole->strides[axis]));
    text_line(&self->source, "%s = {given.%s%s, %s};", name, name, text_string(&offset),
              code_of(self, matrix->stride));
}

/* The mma and the plain template, which take pointers and have a block for each tile. */
static launch *launch_tiled(draft *self)
{
    const matmul_problem *problem = self->problem;
    const matmul_method *by = self->method;
    text *out = &self->source;
    bool plain = by->kind == METHOD_PLAIN;
    int threads = plain ? PLAIN_THREADS : 32 * by->warps_m * by->warps_n * by->warps_k;
    int widest = plain ? 1 : dtype_is_half(self->at->op->dtype) && !self->partials ? 8 : 4;
    while (widest > 2 && by->tile_m * by->tile_n < widest * threads)
        widest /= 2;
    define_epilogue(self, plain ? "matmul_plain.cuh" : "matmul_mma.cuh", (product_form){0},
                    width_within(problem, widest));
    open_config(self);
    text_line(out, "static constexpr int tile_k = %d, warps_m = %d, warps_n = %d, warps_k = %d;",
              by->tile_k, by->warps_m, by->warps_n, by->warps_k);
    text_line(out, "static constexpr bool a_aligned = %d, b_aligned = %d;", problem->a.aligned,
              problem->b.aligned);
    text_line(out, "};");
    open_kernel(self, "const $_config::element *a, *b;", threads);
    text_line(out, "extern __shared__ __align__(128) u8 tiles[];");
    text_line(out, "typedef matmul::%s<$_config, $_epilogue> kernel;", plain ? "plain" : "mma");
    text_line(out, "kernel{{}, given.epilogue, size, tiles}.run([&](u32 batch, matmul::matrix &a, "
                   "matmul::matrix &b) {");
    locate_batch(self, "a", &problem->a);
    locate_batch(self, "b", &problem->b);
    text_line(out, "});");

    launch *made = close_kernel(self, plain ? "matmul_plain" : "matmul_mma", threads,
                                matmul_shared_bytes(problem, by), 0, matmul_tiles(problem, by));
    site_pass_view(self->at, made, problem->a.whole, false);
    site_pass_view(self->at, made, problem->b.whole, false);
    made->bytes += view_bytes(problem->a.whole) + view_bytes(problem->b.whole);
    return made;
}

static void launch_combining(draft *self, const view *partials)
{
    int width = width_within(self->problem, 4);
    define_epilogue(self, "matmul.cuh", (product_form){0}, width);
    open_kernel(self, "const f32 *partials;", COMBINING_THREADS);
    text_line(&self->source, "matmul::combine<%d>(given.epilogue, size, given.partials);",
              self->method->splits);
    size blocks = size_ceil_div(shape_elements(&self->at->op->shape),
                                size_of((int64_t)width * COMBINING_THREADS));
    launch *made = close_kernel(self, "matmul_combine", COMBINING_THREADS, 0, 0, blocks);
    site_pass_view(self->at, made, partials, false);
    made->bytes += view_bytes(partials);
    pass_epilogue(self, made);
}

/* Their epilogues print alike, so only their arguments are new. */
static void pass_other_products(const draft *first, launch *to)
{
    for (int i = 1; i < first->problem->count; i++) {
        site other = site_of_member(first->at, i);
        matmul_problem its = matmul_describe(&other);
        draft rest = {&other, &its, first->method, {.memory = other.memory}, NULL, NULL};
        rest.epilogue =
            emit_epilogue(&other, &(product_form){0}, first->epilogue->lanes, &rest.source);
        pass_map(&other, to, &its.a, BOX, false);
        pass_map(&other, to, &its.b, BOX, false);
        pass_epilogue(&rest, to);
    }
}

void matmul_launch_template(site *at, const matmul_problem *problem, const matmul_method *by)
{
    const draft empty = {at, problem, by, {.memory = at->memory}, NULL, NULL};
    draft first = empty, second = empty;
    view partials;
    if (by->splits > 1) {
        partials = site_scratch(
            at, REEL_F32,
            &(shape){4, {problem->batches, size_of(by->splits), problem->m, problem->n}});
        first.partials = &partials;
    }
    launch *made = by->kind == METHOD_HOPPER ? launch_hopper(&first) : launch_tiled(&first);
    pass_epilogue(&first, made);
    pass_other_products(&first, made);
    made->flops = 2.0 * problem->count * (double)size_most(shape_elements(&at->op->shape)) *
                  (double)size_most(problem->k);
    if (first.partials)
        launch_combining(&second, &partials);
}
