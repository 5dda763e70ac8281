/* Deals a depthwise convolution out to threads. depthwise.cuh explains the words. */
#include "inductor/convolution/depthwise.h"

#include "core/convolution.h"
#include "core/integers.h"
#include "inductor/emit/bundle.h"
#include "inductor/emit/epilogue.h"
#include "inductor/launch/writer.h"

#include <math.h>

enum {
    LONGEST_KERNEL = 32,
    MOST_TAPS = 81,
    MOST_STRIDE = 2,
    ALIGNED_CHANNELS = 8,
    LARGEST_EXTENT = 1 << 30
};
enum { THREADS = 128, COMBINING_THREADS = 256, MOST_SHARERS = 32, PARTS_A_SHARER = 4 };
enum { REGISTERS = 1 << 16, MOST_REGISTERS = 168, SPARE_REGISTERS = 26, MOST_RESIDENT = 4 };
enum { LONGEST_PAIRED_KERNEL = 6, STEP_PIXELS = 8 };
enum { SECTOR_CHANNELS = 16, LINE_CHANNELS = 64 };
/* See depthwise_planes.cuh. */
enum { PLANES = 32, PLANE_THREADS = 512, PLANE_SIDE = 16, RUN = 8 };
enum { FEWEST_PLANE_TAPS = 25, LONGEST_PLANE_KERNEL = RUN + 1 };
enum { STARTING_STEPS = 2 }; /* what it costs to start a strip */

typedef struct {
    int inputs, outputs, taps, before, skip, spread;
} axis;

typedef struct {
    axis down, across;
    size images;
    int channels;
    bool to_weight, in_planes;
    int rows; /* that bands divide: groups, or steps for the weight's gradient */
    int width, strip, band, lanes, walkers;
    int resident; /* blocks on a multiprocessor */
} division;

bool depthwise_runs(const node *op, const target *on)
{
    if (!on->cuda || op->shape->rank != 4 || !dtype_is_half(op->dtype))
        return false;
    const convolution_attributes *is = op->is.convolution;
    const convolution_shapes shapes = convolution_shapes_of(op);
    bool runs = is->groups % ALIGNED_CHANNELS == 0 && size_is(shapes.weight.sizes[0], is->groups) &&
                size_is(shapes.weight.sizes[CHANNEL_AXIS], 1) &&
                size_most(shape_product(&shapes.weight, 1, 4)) <= MOST_TAPS;
    for (int i = 0, along = FIRST_SPATIAL_AXIS; i < 2; i++, along++) {
        const size taps = shapes.weight.sizes[along];
        runs &= size_is_constant(shapes.image.sizes[along]) &&
                size_is_constant(shapes.output.sizes[along]) && size_is_constant(taps) &&
                taps.constant <= LONGEST_KERNEL && is->padding[i] < taps.constant &&
                is->stride[i] <= MOST_STRIDE && is->dilation[i] == 1;
    }
    return runs && convolution_elements_within(&shapes, LARGEST_EXTENT);
}

static axis axis_of(const node *op, const convolution_shapes *shapes, int i)
{
    const int image = (int)shapes->image.sizes[FIRST_SPATIAL_AXIS + i].constant;
    const int output = (int)shapes->output.sizes[FIRST_SPATIAL_AXIS + i].constant;
    const int taps = (int)shapes->weight.sizes[FIRST_SPATIAL_AXIS + i].constant;
    const int padding = (int)op->is.convolution->padding[i];
    const int stride = (int)op->is.convolution->stride[i];
    return op->op == OP_CONVOLUTION_TO_INPUT
               ? (axis){output, image, taps, taps - 1 - padding, 1, stride}
               : (axis){image, output, taps, padding, stride, 1};
}

static int groups_along(const axis *along)
{
    return (int)divide_up(along->outputs, along->spread);
}

/* How many more steps than groups a strip has. */
static int overlap_along(const axis *along)
{
    const int pitch = along->skip * along->spread;
    return (along->before + (along->skip - 1) * along->spread) / pitch +
           (along->taps - 1 - along->before + (along->spread - 1) * along->skip) / pitch;
}

static int taps_of(const division *plan)
{
    return plan->down.taps * plan->across.taps;
}

/* The taps, the open rows, and a step's inputs. */
static int registers_of(const division *plan)
{
    const axis *down = &plan->down, *across = &plan->across;
    const int open = (overlap_along(down) + 1) * down->spread * plan->strip * across->spread;
    const int inputs = down->skip * (plan->strip + overlap_along(across)) * across->skip;
    return plan->width * (taps_of(plan) + open) + 2 * inputs + SPARE_REGISTERS;
}

/* A wide strip shares its loads among more outputs, but leaves room for fewer threads. Of those
 * that fit, the one that loads and computes the fewest columns wins. */
static void choose_strip(division *plan)
{
    const axis *down = &plan->down, *across = &plan->across;
    const int groups = groups_along(across), overlap = overlap_along(across);
    const int64_t widest =
        larger(STEP_PIXELS / (across->skip * across->spread * down->spread), overlap / 2);
    plan->width = larger(down->taps, across->taps) <= LONGEST_PAIRED_KERNEL ? 2 : 1;
    int best = 1;
    int64_t least = INT64_MAX;
    for (plan->strip = 1; plan->strip <= widest && registers_of(plan) <= MOST_REGISTERS;
         plan->strip++) {
        const int64_t columns = divide_up(groups, plan->strip) * (2 * plan->strip + overlap);
        if (columns < least) {
            best = plan->strip;
            least = columns;
        }
    }
    plan->strip = best;
    plan->resident = (int)smaller(REGISTERS / (THREADS * registers_of(plan)), MOST_RESIDENT);
}

/* A block should leave few threads idle. Less so, its channels should be whole sectors, and about a
 * line of them. */
static void choose_block(division *plan)
{
    double best = 0;
    for (int run = ALIGNED_CHANNELS; run <= THREADS * plan->width; run += ALIGNED_CHANNELS) {
        const int lanes = run / plan->width, walkers = THREADS / lanes;
        const double merit = lanes * walkers * pow(fmin(run, LINE_CHANNELS), 0.25) *
                             (run % SECTOR_CHANNELS && run < plan->channels ? 0.5 : 1);
        if (plan->channels % run == 0 && merit > best) {
            best = merit;
            plan->lanes = lanes;
            plan->walkers = walkers;
        }
    }
}

static int chunks_of(const division *plan)
{
    return (int)divide_up(plan->channels, plan->lanes * plan->width);
}

/* How many blocks' worth of strips a chunk has, at the bounds of the dims. */
static int64_t crews_of(const division *plan)
{
    const int64_t each =
        divide_up(plan->rows, plan->band) * divide_up(groups_along(&plan->across), plan->strip);
    return divide_up(size_most(plan->images) * each, plan->walkers);
}

/* Short bands fill the card evenly, but each has to start. A convolution's bands also overlap, and
 * its last wave runs faster for being alone. */
static void choose_band(division *plan, const target *on)
{
    int best = plan->rows;
    double least = INFINITY;
    for (int bands = 1; bands <= plan->rows; bands += 1 + bands / 8) {
        plan->band = (int)divide_up(plan->rows, bands);
        const double waves =
            (double)crews_of(plan) * chunks_of(plan) / (plan->resident * on->processors);
        const int steps = plan->band + STARTING_STEPS;
        const int overlap = bands > 1 ? overlap_along(&plan->down) : 0;
        const double time =
            plan->to_weight ? ceil(waves) * steps : (waves + ceil(waves)) * (steps + overlap);
        if (time < least) {
            best = plan->band;
            least = time;
        }
    }
    plan->band = best;
}

/* Cuts the images into even tiles for the matrix units, if they gain. A tile is then a strip that
 * the whole block walks. */
static bool choose_planes(division *plan, const target *on)
{
    const axis *down = &plan->down, *across = &plan->across;
    plan->rows = down->outputs;
    plan->band = (int)divide_up(down->outputs, divide_up(down->outputs, PLANE_SIDE));
    plan->strip = (int)divide_up(across->outputs, divide_up(across->outputs, PLANE_SIDE));
    plan->width = ALIGNED_CHANNELS;
    plan->lanes = PLANES / ALIGNED_CHANNELS;
    plan->walkers = plan->resident = 1;
    const double filled = (double)plan->band / PLANE_SIDE * plan->strip /
                          (double)round_up(plan->strip, RUN) * plan->channels /
                          (PLANES * chunks_of(plan));
    return on->has_wgmma && down->skip * down->spread * across->skip * across->spread == 1 &&
           larger(down->taps, across->taps) <= LONGEST_PLANE_KERNEL &&
           taps_of(plan) >= FEWEST_PLANE_TAPS && filled >= 0.5;
}

/* Two tiles, each as inputs and as outputs; or the products of the weight's gradient. */
static size_t shared_bytes(const division *plan)
{
    const int64_t runs = divide_up(plan->strip, RUN), height = PLANE_SIDE + plan->down.taps / 2 * 2;
    const int64_t tile = PLANES * (height * (runs + 1) + PLANE_SIDE * runs + 2) * 2 * RUN;
    const int64_t products = (int64_t)sizeof(float[PLANE_THREADS][4]) * plan->down.taps;
    return plan->in_planes ? (size_t)larger(2 * tile, products) : 0;
}

/* The blocks of a chunk. Those that take strip after strip make one wave, and all take as many. */
static int64_t parts_of(const division *plan, const target *on)
{
    const int64_t room = larger(plan->resident * on->processors / chunks_of(plan), 1);
    return plan->to_weight || plan->in_planes
               ? divide_up(crews_of(plan), divide_up(crews_of(plan), room))
               : crews_of(plan);
}

static void define_axis(text *out, const char *name, const axis *along)
{
    text_line(out, "typedef depthwise::axis<%d, %d, %d, %d, %d, %d> %s;", along->inputs,
              along->outputs, along->taps, along->before, along->skip, along->spread, name);
}

static writer begin_walk(site *at, const division *plan)
{
    writer code = writer_begin(at, plan->in_planes ? "depthwise_planes.cuh" : "depthwise.cuh");
    text *out = &code.head;
    text_line(out, "struct $_config {");
    text_line(out, "typedef %s element;", stored_type(at->op->dtype));
    define_axis(out, "down", &plan->down);
    define_axis(out, "across", &plan->across);
    define_number(out, "channels", plan->channels);
    define_number(out, "width", plan->width);
    define_number(out, "lanes", plan->lanes);
    define_number(out, "walkers", plan->walkers);
    define_number(out, "strip", plan->strip);
    define_number(out, "band", plan->band);
    define_flag(out, "reversed", at->op->op == OP_CONVOLUTION_TO_INPUT);
    define_number(out, "shared_bytes", (int64_t)shared_bytes(plan));
    text_line(out, "};");
    pass_size(&code, "count", plan->images);
    return code;
}

static void launch_walk(writer *code, const char *name, const division *plan)
{
    const kernel described = {.name = name,
                              .threads = plan->in_planes ? PLANE_THREADS : THREADS,
                              .shared_bytes = shared_bytes(plan),
                              .family = "depthwise"};
    const size blocks = size_of(parts_of(plan, &code->at->options->target) * chunks_of(plan));
    writer_launch(code, described, blocks)->flops = convolution_flops(code->at->op);
}

static void launch_convolution(site *at, const division *plan)
{
    writer code = begin_walk(at, plan);
    code.resident =
        plan->in_planes ? 1 : plan->resident - 1; /* the epilogue may need more registers */
    pass_pointer(&code, "images", &at->inputs[0], false);
    pass_pointer(&code, "weights", &at->inputs[1], false);
    const loop *epilogue =
        emit_epilogue(at, &(product_form){.rounded = plan->in_planes}, plan->width, &code.head);
    text_line(&code.fields, "$_epilogue epilogue;");
    site_pass_dims(at, &code.passed);
    pass_loop_parameters(at, &code.passed, epilogue);
    text_line(&code.body,
              "depthwise::%sconvolution<$_config, $_epilogue, %d>().run(a->images, "
              "a->weights, a->epilogue, a->count);",
              plan->in_planes ? "plane_" : "", at->epilogue->group->reductions);
    launch_walk(&code, "depthwise", plan);
}

static void launch_combining(site *at, const division *plan, const view *partials, int parts)
{
    int sharers = 1;
    while (sharers < MOST_SHARERS && sharers * PARTS_A_SHARER < parts)
        sharers *= 2;
    writer code = writer_begin(at, "depthwise.cuh");
    pass_pointer(&code, "partials", partials, false);
    pass_pointer(&code, "weights", &at->results[0], true);
    text_line(&code.body, "depthwise::combine<%d, %d, %d, %d, %d>(a->partials, a->weights);",
              plan->channels, taps_of(plan), parts, sharers, COMBINING_THREADS);
    writer_launch(
        &code, (kernel){.name = "depthwise_combine", .threads = COMBINING_THREADS},
        size_ceil_div(shape_elements(at->op->shape), size_of(COMBINING_THREADS / sharers)));
}

static void launch_weight_gradient(site *at, const division *plan)
{
    const int parts = (int)parts_of(plan, &at->options->target);
    const view partials =
        site_scratch(at, REEL_F32, &(shape){2, {size_of(parts), shape_elements(at->op->shape)}});
    writer code = begin_walk(at, plan);
    code.resident = plan->resident;
    pass_pointer(&code, "upstream", &at->inputs[0], false);
    pass_pointer(&code, "images", &at->inputs[1], false);
    pass_pointer(&code, "partials", &partials, true);
    text_line(&code.body,
              "depthwise::%sweight_gradient<$_config>().run(a->images, a->upstream, "
              "a->partials, a->count);",
              plan->in_planes ? "plane_" : "");
    launch_walk(&code, "depthwise_to_weight", plan);
    launch_combining(at, plan, &partials, parts);
}

static division divide(const node *op, const target *on)
{
    const convolution_shapes shapes = convolution_shapes_of(op);
    division plan = {.down = axis_of(op, &shapes, 0),
                     .across = axis_of(op, &shapes, 1),
                     .images = shapes.image.sizes[BATCH_AXIS],
                     .channels = (int)op->is.convolution->groups,
                     .to_weight = op->op == OP_CONVOLUTION_TO_WEIGHT};
    plan.in_planes = choose_planes(&plan, on);
    if (plan.in_planes)
        return plan;
    plan.rows = plan.to_weight ? (int)divide_up(plan.down.inputs, plan.down.skip)
                               : groups_along(&plan.down);
    choose_strip(&plan);
    choose_block(&plan);
    choose_band(&plan, on);
    return plan;
}

int64_t depthwise_summing_blocks(const target *on, const node *op)
{
    if (op->op == OP_CONVOLUTION_TO_WEIGHT || !depthwise_runs(op, on))
        return 0;
    const division plan = divide(op, on);
    return parts_of(&plan, on);
}

void depthwise_launch(site *at)
{
    const division plan = divide(at->op, &at->options->target);
    if (plan.to_weight)
        launch_weight_gradient(at, &plan);
    else
        launch_convolution(at, &plan);
}
