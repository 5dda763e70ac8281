/* The parts that the GPU's matmul templates share. */
#include "inductor/matmul/template.h"

#include "inductor/emit/bundle.h"
#include "inductor/launch/assembly.h"
#include "inductor/matmul/patches.h"

#include <math.h>

enum {
    LARGEST_EXTENT = 1 << 30,
    MOST_SPLITS = 64, /* unless each has LONG_SPLIT_STEPS */
    LONG_SPLIT_STEPS = 64,
    FEWEST_SPLIT_STEPS = 4,
    COMBINING_THREADS = 256
};

bool suits_matrix_units(const matmul_offers *offers)
{
    double tiles = offers->batches * ceil(offers->m / 16) * ceil(offers->n / 16);
    const matmul_problem *problem = offers->problem;
    double depth = (double)size_most(problem->k);
    return target_multiplies(offers->on, problem->a.whole->dtype) &&
           fmax(fmax(offers->m, offers->n), fmax(depth, tiles)) <= LARGEST_EXTENT;
}

size tile_count(const matmul_problem *problem, const matmul_way *way)
{
    int64_t cluster = way->cluster;
    const size rows =
        matmul_row_tiles(problem, matmul_tile_step(&problem->b, way->tile_m) * cluster);
    const size step = size_of(matmul_tile_step(&problem->a, way->tile_n));
    const size each = way->triangle
                          ? size_floor_div(size_mul(rows, size_add(rows, size_of(1))), size_of(2))
                          : size_mul(rows, size_ceil_div(problem->n, step));
    return size_mul(size_mul(each, problem->batches),
                    size_of(cluster * way->splits * problem->count));
}

double waves_of(const matmul_offers *offers, const matmul_way *way)
{
    double tiles = (double)size_most(tile_count(offers->problem, way));
    if (matmul_has_ragged_rows(offers->problem)) {
        /* A group wastes half a tile on average, and a little more allows for bad luck. */
        const double groups = (double)size_most(matmul_group_count(offers->problem));
        tiles = ceil(fmin(offers->m, offers->m / way->tile_m + 0.65 * groups)) *
                ceil(offers->n / way->tile_n);
    }
    return ceil(tiles / offers->on->processors);
}

double steps_of(const matmul_offers *offers, const matmul_way *way)
{
    return ceil(offers->k / (way->tile_k * way->splits));
}

double combining_time(const matmul_offers *offers, const matmul_way *way)
{
    double bytes = offers->problem->count * offers->batches * offers->m * offers->n *
                   sizeof(float) * (way->splits + 1);
    return way->splits > 1 ? offers->costs.combining_time + bytes / offers->costs.memory_byte_rate
                           : 0;
}

static bool may_split(const matmul_problem *problem, const matmul_way *way)
{
    /* A bundle has tiles enough, but larger ones read less from L2. A thin one can have none. */
    if (problem->count > 1 &&
        (!way->method->bundles || problem->totals || problem->spares_memory ||
         size_most(problem->m) <= way->tile_m / 2 || size_most(problem->n) <= way->tile_n / 2))
        return false;
    /* The last split runs past k, and TMA knows only its bound. */
    return !size_is_on_device(problem->k) && !problem->later_count && !problem->groups.ends &&
           !problem->swapped && !matmul_has_combs(problem);
}

void offer_splits(matmul_offers *offers, matmul_way way,
                  void (*estimate)(matmul_offers *offers, matmul_way way))
{
    way.splits = way.cluster = 1;
    estimate(offers, way);
    double tiles = fmax((double)size_most(tile_count(offers->problem, &way)), 1);
    double splits =
        fmin(offers->on->processors / tiles, steps_of(offers, &way) / FEWEST_SPLIT_STEPS);
    way.splits = (int)fmin(splits, fmax(MOST_SPLITS, steps_of(offers, &way) / LONG_SPLIT_STEPS));
    if (way.splits > 1 && may_split(offers->problem, &way))
        estimate(offers, way);
}

static int width_within(const matmul_problem *problem, int most)
{
    const size columns = matmul_is_narrowed(problem) ? size_of(problem->b.patches->groups.read)
                         : problem->swapped          ? problem->m
                                                     : problem->n;
    while (!size_divides(size_of(most), columns, NULL))
        most /= 2;
    return most;
}

/* Rows of odd length are taken four columns at a time, which is one access even in f32. The
 * generated code guards the lanes that reach past the end. With patches, it would be the groups of
 * channels that are odd, and those start anywhere in a row. */
static int epilogue_width(const matmul_problem *problem, const matmul_way *way, int most)
{
    enum { RAGGED_WIDTH = 4 };
    const int width = width_within(problem, most);
    const bool may_be_ragged = way->method == &matmul_hopper && way->splits == 1 &&
                               problem->fused && !problem->scales && size_is_constant(problem->n) &&
                               !matmul_has_patches(problem);
    return may_be_ragged && width == 1 && most >= RAGGED_WIDTH ? RAGGED_WIDTH : width;
}

view partials_for(site *at, const matmul_problem *problem, int splits)
{
    const size batches = size_mul(size_of(problem->count), problem->batches);
    return site_scratch(at, REEL_F32,
                        &(shape){4, {batches, size_of(splits), problem->m, problem->n}});
}

product_writer begin_product(site *at, const matmul_problem *problem, const matmul_way *way,
                             const char *header, product_form form, int widest)
{
    product_writer self = {writer_begin(at, header), problem, .way = way};
    text *out = &self.code.head;
    if (problem->groups.ends)
        text_line(out, "#include \"matmul_groups.cuh\"");
    int width = epilogue_width(problem, way, widest);
    if (way->splits > 1) {
        self.partials = partials_for(at, problem, way->splits);
        if (problem->count > 1)
            site_note_spare_bytes(at, self.partials.buffer->bytes);
        text_line(out, "typedef matmul::partial_sums<%d, %d> $_epilogue;", width,
                  site_dim_words(at));
    } else {
        self.epilogue = emit_epilogue(at, &form, width, out);
    }
    self.rider_words = emit_riders(at, out);
    text_line(out, "struct $_config {");
    text_line(out, "typedef %s element;",
              stored_type(problem->scales ? REEL_BF16 : problem->a.whole->dtype));
    define_flag(out, "a_transposed", problem->a.transposed);
    define_flag(out, "b_transposed", problem->b.transposed);
    define_number(out, "tile_m", way->tile_m);
    define_number(out, "tile_n", way->tile_n);
    define_number(out, "tile_k", way->tile_k);
    define_number(out, "stages", way->stages);
    define_number(out, "splits", way->splits);
    define_number(out, "shared_bytes", (int64_t)way->method->shared_bytes(problem, way));
    define_flag(out, "ragged_k", problem->groups.along_k || patches_vary_in_depth(problem, way));
    if (problem->groups.ends) {
        define_flag(out, "a_gathered", problem->a.picks != NULL);
        define_flag(out, "b_gathered", problem->b.picks != NULL);
    }
    return self;
}

static const char *print_shape(const matmul_problem *problem, arena *memory)
{
    return arena_printf(memory, "{(int)%s, (int)%s, (int)%s, (int)%s}",
                        code_for_size(memory, problem->batches), code_for_size(memory, problem->m),
                        code_for_size(memory, problem->n), code_for_size(memory, problem->k));
}

void declare_problem(product_writer *self, const char *operand_fields)
{
    const matmul_problem *problem = self->problem;
    writer *code = &self->code;
    arena *memory = code->at->memory;
    code->resident = 1;
    code->waits_itself = true;
    text_line(&code->head, "};");
    text riders = {.memory = memory};
    for (int i = 0; i < problem->riders; i++)
        text_printf(&riders, "%s$_rider%d%s", i ? ", " : " matmul::riders<", i,
                    i + 1 == problem->riders ? "> riders;" : "");
    text_line(&code->head, "struct $_problem { %s%s%s %s epilogue; };", operand_fields,
              problem->groups.ends ? " matmul::row_groups groups;" : "", text_string(&riders),
              self->epilogue ? epilogue_for_patches(problem, memory) : "$_epilogue");
    text_line(&code->fields, "$_problem problems[%d];", problem->count);
    text_line(&code->body, "const $_problem &given = a->problems[0];");
    text_line(&code->body, "const i64 *dims = given.epilogue.dims;");
    if (matmul_has_device_dims(problem))
        text_line(&code->body, "wait_for_producers();");
    text_line(&code->body, "const matmul::shape size = %s;", print_shape(problem, memory));
}

static void pass_groups(product_writer *self)
{
    const matmul_problem *problem = self->problem;
    site *at = self->code.at;
    launch *to = &self->code.passed;
    const view *picks = problem->a.picks ? problem->a.picks : problem->b.picks;
    site_pass_size(at, to, matmul_group_count(problem));
    site_pass_view(at, to, problem->groups.ends, false);
    site_pass_view(at, to, picks ? picks : &(view){0}, false);
}

void go_to_member(product_writer *self, int number, const product_form *form)
{
    const site member = site_of_member(self->code.at, number);
    self->member = number;
    if (self->epilogue)
        self->epilogue =
            emit_epilogue(&member, form, self->epilogue->lanes, &(text){.memory = member.memory});
}

void pass_partials(writer *code, const matmul_problem *problem, const view *partials, int member,
                   bool writes)
{
    view own = *partials;
    own.shape.sizes[0] = problem->batches;
    own.offset = size_mul(size_of(member), size_mul(problem->batches, own.strides[0]));
    site_pass_view(code->at, &code->passed, &own, writes);
    code->passed.bytes += view_bytes(&own);
}

void pass_riders(product_writer *self, const site *member)
{
    site *at = self->code.at;
    for (int i = 0; i < epilogue_riders(member->epilogue); i++)
        pass_rider(at, &self->code.passed, rider_loop(member, i));
    for (int i = 0; !epilogue_riders(member->epilogue) && i < self->rider_words; i++)
        site_pass_size(at, &self->code.passed, size_of(0));
}

void pass_epilogue(product_writer *self)
{
    site *at = self->code.at;
    launch *to = &self->code.passed;
    if (self->problem->groups.ends)
        pass_groups(self);
    site_pass_dims(at, to);
    if (self->epilogue) {
        const double before = to->bytes;
        pass_loop_parameters(at, to, self->epilogue);
        to->bytes = before + window_share(self->problem->kept) * (to->bytes - before);
        return;
    }
    pass_partials(&self->code, self->problem, &self->partials, self->member, true);
    site_pass_size(at, to, self->problem->m);
    site_pass_size(at, to, self->problem->n);
}

/* Returns its blocks. */
static size write_combining(writer *code, const split_product *split, int number)
{
    const matmul_problem *problem = split->problem;
    arena *memory = split->at->memory;
    const int width = width_within(problem, 4);
    code->at = split->at;
    text_line(&code->head, "namespace $_%d {", number);
    const loop *epilogue = emit_epilogue(split->at, &(product_form){0}, width, &code->head);
    text_line(&code->head, "struct problem { const f32 *partials; i64 pitch; %s epilogue; };",
              epilogue_for_patches(problem, memory));
    text_line(&code->head, "}");
    text_line(&code->fields, "$_%d::problem problems%d[%d];", number, number, problem->count);
    text_line(&code->body, "matmul::combine<%d>(a->problems%d, %s, block);",
              (int)split->partials.shape.sizes[1].constant, number, print_shape(problem, memory));
    product_writer self = {*code, problem, .epilogue = epilogue};
    for (int i = 0; i < problem->count; i++) {
        if (i)
            go_to_member(&self, i, &(product_form){0});
        pass_partials(&self.code, problem, &split->partials, i, false);
        site_pass_size(split->at, &self.code.passed, split->partials.strides[1]);
        pass_epilogue(&self);
    }
    *code = self.code;
    const size elements = size_mul(problem->batches, size_mul(problem->m, problem->n));
    return size_mul(size_of(problem->count),
                    size_ceil_div(elements, size_of((int64_t)width * COMBINING_THREADS)));
}

void launch_combining(const split_product *splits, int count)
{
    const bool narrows = matmul_is_narrowed(splits->problem);
    writer code = writer_begin(splits->at, narrows ? "matmul_channel_groups.cuh" : "matmul.cuh");
    text_line(&code.body, "const i64 *dims = a->problems0->epilogue.dims;");
    text_line(&code.body, "int block = blockIdx.x;");
    size blocks = size_of(0);
    for (int i = 0; i < count; i++)
        blocks = size_add(blocks, write_combining(&code, &splits[i], i));
    writer_launch(
        &code,
        (kernel){.name = "matmul_combine", .threads = COMBINING_THREADS, .family = "combine"},
        blocks);
}

void launch_product(product_writer *self, kernel code, size blocks)
{
    const matmul_problem *problem = self->problem;
    const site *at = self->code.at;
    code.name = arena_printf(at->memory, "%smatmul_%s", problem->groups.ends ? "grouped_" : "",
                             self->way->method->name);
    code.shared_bytes = self->way->method->shared_bytes(problem, self->way);
    code.family = self->way->method->name;
    writer_launch(&self->code, code, blocks)->flops =
        problem->count * matmul_flops(problem) / (self->way->triangle ? 2 : 1);
    if (!self->epilogue)
        launch_combining(&(split_product){self->code.at, problem, self->partials}, 1);
}

static void locate_batch(writer *code, const char *name, const matmul_matrix *matrix)
{
    arena *memory = code->at->memory;
    const shape *batches = &matrix->whole->shape;
    text offset = {.memory = memory};
    for (int axis = 0; axis < batches->rank - 2; axis++)
        if (size_most(batches->sizes[axis]) > 1)
            text_printf(&offset, " + (i64)(batch / (u32)%s %% (u32)%s) * %s",
                        code_for_size(memory, shape_product(batches, axis + 1, batches->rank - 2)),
                        code_for_size(memory, batches->sizes[axis]),
                        code_for_size(memory, matrix->whole->strides[axis]));
    text_line(&code->body, "%s = {given.%s%s, %s};", name, name, text_string(&offset),
              code_for_size(memory, matrix->stride));
    site_pass_view(code->at, &code->passed, matrix->whole, false);
    code->passed.bytes += view_bytes(matrix->whole);
}

void launch_block_per_tile(product_writer *self, int threads)
{
    text *out = &self->code.body;
    declare_problem(self, "const $_config::element *a, *b;");
    text_line(out, "extern __shared__ __align__(128) u8 tiles[];");
    text_line(out, "typedef matmul::%s<$_config, $_epilogue> kernel;", self->way->method->name);
    text_line(out, "%s[&](u32 batch, matmul::matrix &a, matmul::matrix &b) {",
              self->problem->groups.ends ? "matmul::run_group_tile<kernel>(given, size, tiles, "
                                         : "matmul::run_tile<kernel>(given, size, tiles, ");
    locate_batch(&self->code, "a", &self->problem->a);
    locate_batch(&self->code, "b", &self->problem->b);
    text_line(out, "});");
    pass_epilogue(self);
    launch_product(self, (kernel){.threads = threads}, tile_count(self->problem, self->way));
}
