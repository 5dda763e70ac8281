/* Writes the attention kernels: for each, a `Job` with the problem's constants and callbacks, and
 * an entry point that hands it to a template. */
#include "inductor/attention/problem.h"

#include "core/integers.h"
#include "core/random.h"
#include "inductor/attention/riders.h"
#include "inductor/emit/scalar.h"
#include "inductor/launch/slot.h"
#include "inductor/launch/writer.h"

#include <math.h>

enum { PLAIN_THREADS = 256 }; /* of the kernels that multiply nothing */

typedef struct {
    const attention_problem *problem;
    writer code; /* whose functions are the inside of the job's struct */
    int pointers;
    LIST(const node *) faults;
    const char **captures; /* their expressions, once passed */
} job_writer;

static void pass_map(writer *code, const view *tensor, int rows)
{
    tensor_map map = {*tensor, {.box = {1, 1, rows, CELL}, .swizzle_bytes = 128}};
    /* A map has no empty axis, and minds the stride even of an axis of one. */
    for (int axis = 0; axis < 3; axis++) {
        if (size_is(tensor->shape.sizes[axis], 1))
            map.tensor.strides[axis] = size_of(8);
        map.tensor.shape.sizes[axis] = size_max(tensor->shape.sizes[axis], size_of(1));
    }
    site_pass_tensor_map(code->at, &code->passed, &map, false);
}

/* `mapped` lists the tensors that the copy engine reads, the first two in tiles of `columns`. */
static job_writer begin_mapped_job(const attention_problem *problem, const char *header,
                                   const int *mapped, int map_count, int columns)
{
    writer code = writer_begin(problem->at, header);
    code.resident = 1;
    if (map_count) {
        text_line(&code.fields, "attention::tensor_map maps[%d];", map_count);
        text_line(&code.prologue, "attention::prefetch_maps(arguments.maps);");
    }
    for (int i = 0; i < map_count; i++)
        pass_map(&code, &problem->tensors[mapped[i]], i < 2 ? columns : CELL);
    pass_dims(&code);
    /* As an argument, the stream does not keep the layers of a model from sharing a kernel. */
    pass_size(&code, "stream", size_of((int64_t)problem->is->stream));
    text_line(&code.functions, "struct $_job : attention::problem<%s, %s> {",
              stored_type(problem->dtype), stored_type(problem->real));
    text_line(&code.functions, "const $_arguments &in;");
    define_flag(&code.functions, "causal", problem->is->causal);
    text_line(&code.body, "const $_arguments &in = *a;");
    text_line(&code.body, "const i64 *const dims = in.dims;");
    text_line(&code.body, "$_job job = {{}, in};");
    return (job_writer){problem, code,
                        .captures =
                            NEW_ARRAY(problem->at->memory, const char *, problem->capture_count)};
}

static job_writer begin_job(const attention_problem *problem, const char *header)
{
    return begin_mapped_job(problem, header, NULL, 0, 0);
}

/* Passes the view, and returns the expression for its first element. */
static const char *pointer(job_writer *out, const view *tensor, const char *type, bool writes)
{
    if (!tensor->buffer)
        return "nullptr";
    arena *memory = out->code.at->memory;
    const char *name = arena_printf(memory, "p%d", out->pointers++);
    pass_pointer(&out->code, name, tensor, writes);
    return arena_printf(memory, "((%s *)in.%s)", type, name);
}

static const char *typed_pointer(job_writer *out, const view *tensor, bool writes)
{
    return pointer(out, tensor, stored_type(tensor->dtype), writes);
}

static void set_tensor(job_writer *out, const char *field, const view *tensor, bool writes)
{
    if (tensor->buffer)
        text_line(&out->code.body, "job.%s = {%s, %s, %s, %s};", field,
                  typed_pointer(out, tensor, writes),
                  code_for_size(out->code.at->memory, tensor->strides[0]),
                  code_for_size(out->code.at->memory, tensor->strides[1]),
                  code_for_size(out->code.at->memory, tensor->strides[2]));
}

static void set_size(job_writer *out, const char *field, size value)
{
    text_line(&out->code.body, "job.%s = %s;", field, code_for_size(out->code.at->memory, value));
}

static const char *learned_sum(job_writer *out, const learned_gradient *gradient)
{
    if (!gradient->sums.buffer)
        return typed_pointer(out, &gradient->result, true);
    const char *sums = pointer(out, &gradient->sums, "u64", true);
    return arena_printf(out->code.at->memory, "attention::exact_sum{%s, %s}", sums,
                        pointer(out, &gradient->exponents, "u32", true));
}

/* What a 64-bit sum can spare below its largest addend, if every score adds to one element. */
static int learned_bits(const attention_problem *problem)
{
    double scores = (double)size_most(shape_product(&problem->tensors[Q].shape, 0, 3)) *
                    (double)size_most(problem->keys);
    return 60 - (int)ceil(log2(scores + 1));
}

/* The expression by which the callback indexes a capture. */
static const char *capture_in(job_writer *out, const callback *code, int index)
{
    const view *tensor = &out->problem->captures[index];
    if (!out->captures[index])
        out->captures[index] = typed_pointer(out, tensor, false);
    const size_t bytes = dtype_bytes(tensor->dtype);
    const bool in_pairs = code == &out->problem->score && (bytes == 2 || bytes == 4) &&
                          size_divides(size_of(2), tensor->offset, NULL) &&
                          callback_loads_in_pairs(code->body, index);
    return arena_printf(out->code.at->memory, in_pairs ? "attention::in_pairs(%s, at)" : "%s",
                        out->captures[index]);
}

/* Opens a member function that computes the callback, and returns its outputs' expressions. */
static const char **begin_slot(job_writer *out, const char *signature, const callback *code)
{
    static const char *const scalars[] = {"value",    "at.batch", "at.head",
                                          "at.query", "at.key",   "gradient"};
    const int count = out->problem->capture_count;
    const char **captures = NEW_ARRAY(out->code.at->memory, const char *, count);
    for (int i = 0; i < count; i++)
        captures[i] = capture_in(out, code, i);
    text_line(&out->code.functions, "%s const {", signature);
    text_line(&out->code.functions, "const i64 *const dims = in.dims;");
    return slot_emit(code->body, scalars, captures, NULL, &out->code.functions);
}

/* Only a position that `counts` may fail a check: the callbacks also run on hidden ones. */
static void write_slot(job_writer *out, const char *signature, const callback *code, bool reports)
{
    const char **results = begin_slot(out, signature, code);
    for (int i = 0; reports && i < code->checks.count; i++) {
        text_line(&out->code.functions, "faults[%d].note(counts & !(%s), %s);", out->faults.count,
                  results[2 + 2 * i], results[1 + 2 * i]);
        LIST_PUSH(out->code.at->memory, out->faults, code->checks.items[i]);
    }
    slot_close(&out->code.functions, results[0]);
}

static void write_visible(job_writer *out, bool reports)
{
    write_slot(out, "METHOD bool visible(attention::position at, bool counts)",
               &out->problem->visible, reports);
}

/* Gradients that nothing reads get no shares. */
static void write_score_backward(job_writer *out)
{
    const attention_problem *problem = out->problem;
    text *members = &out->code.functions, choice = {.memory = members->memory};
    const char **results = begin_slot(out,
                                      "METHOD real score_backward(real value, real gradient, "
                                      "attention::position at, attention::share<real> *shares)",
                                      &problem->score_backward);
    int count = 0;
    for (int i = 0; i < problem->is->learned_count; i++) {
        if (!problem->learned[i].result.buffer)
            continue;
        text_line(members, "shares[%d] = {%s, %s};", count++, results[1 + 2 * i],
                  results[2 + 2 * i]);
        text_printf(&choice, "%s, ", learned_sum(out, &problem->learned[i]));
    }
    slot_close(members, results[0]);
    define_number(members, "learned_count", count);
    define_number(members, "learned_bits", learned_bits(problem));
    if (count == 0)
        return;
    text_line(members, "METHOD auto learned(int n) const {");
    text_line(members, "%s const all[] = {%s};",
              problem->at->options->deterministic ? "attention::exact_sum" : "real *",
              text_string(&choice));
    slot_close(members, "all[n]");
}

static bool asks_callback(const attention_problem *problem)
{
    return problem->visible.body && !problem->bits.buffer;
}

static void define_weights(job_writer *out)
{
    const attention_problem *problem = out->problem;
    text *members = &out->code.functions;
    define_flag(members, "positive_scale", problem->is->scale > 1e-30);
    define_flag(members, "has_dropout", problem->is->dropout > 0);
    define_flag(members, "draws_each", problem->is->draws_each);
    define_flag(members, "has_cells", problem->cells.buffer);
    define_flag(members, "has_bits", problem->bits.buffer);
    define_flag(members, "has_visible", asks_callback(problem));
    define_flag(members, "has_score", problem->score.body);
    define_flag(members, "corrects", problem->backward && problem->correction.buffer);
}

static void write_rules(job_writer *out)
{
    const attention_problem *problem = out->problem;
    text *members = &out->code.functions;
    define_weights(out);
    if (asks_callback(problem))
        write_visible(out, !problem->backward && !problem->cells.buffer);
    /* Its error in a score is far below the rounding of a 16-bit weight. */
    if (problem->score.body && dtype_is_half(problem->dtype) &&
        callback_is_soft_cap(problem->score.body))
        text_line(members, "INLINE f32 real_tanh(f32 x) { return rough_tanh(x); }");
    if (problem->score.body)
        write_slot(out, "METHOD real score(real value, attention::position at, bool counts)",
                   &problem->score, !problem->backward);
    if (problem->score_backward.body)
        write_score_backward(out);
    else
        define_number(members, "learned_count", 0);
}

static void write_tiling(job_writer *out, const attention_tiling *tiling, attention_pass pass)
{
    text *members = &out->code.functions;
    const attention_problem *problem = out->problem;
    const size columns = size_of(tiling->columns);
    const bool by_queries = holds_keys(pass) || pass == PASS_BOTH_GRADIENTS;
    const size along = size_max(holds_keys(pass) ? size_of(0) : problem->keys,
                                by_queries ? problem->queries : size_of(0));
    const bool whole = (holds_keys(pass) || size_divides(columns, problem->keys, NULL)) &&
                       (!by_queries || size_divides(columns, problem->queries, NULL));
    define_flag(members, "whole_tiles", whole);
    define_flag(members, "ever_masked", !whole || problem->is->causal || problem->visible.body);
    define_flag(members, "ever_whole", size_most(along) >= tiling->columns);
    define_flag(members, "tensor_cores", tiling->tensor_cores);
    define_flag(members, "aligned", tiling->aligned);
    define_flag(members, "lazy_peaks", tiling->lazy_peaks);
    define_flag(members, "both_gradients", pass == PASS_BOTH_GRADIENTS);
    define_flag(members, "all_gradients", pass == PASS_ALL_GRADIENTS);
    define_flag(members, "sums_queries", pass == PASS_SUMMED_GRADIENTS);
    define_number(members, "term_places", tiling->term_places);
    define_flag(members, "overlaps", tiling->overlaps);
    define_number(members, "consumers", tiling->threads / 128 - 1);
    define_number(members, "groups", tiling->groups);
    define_number(members, "group_rows", tiling->group_rows);
    define_number(members, "columns", tiling->columns);
    define_number(members, "stages", tiling->stages);
    define_number(members, "slots", tiling->slots);
    define_number(members, "in_registers", tiling->in_registers);
    define_number(members, "parts", tiling->parts);
    define_number(members, "slices", tiling->slices);
    define_number(members, "key_width", tiling->key_width);
    define_number(members, "value_width", tiling->value_width);
    define_number(members, "key_slice", tiling->key_slice);
    define_number(members, "value_slice", tiling->value_slice);
    define_number(members, "key_depth", tiling->key_depth);
    define_number(members, "value_depth", tiling->value_depth);
    define_flag(members, "early_start", tiling->early_start);
    define_flag(members, "looks_ahead", tiling->looks_ahead);
    define_flag(members, "chained", tiling->chained);
    define_flag(members, "holds_sums", tiling->holds_sums);
    define_flag(members, "measures_scores", tiling->measures_scores);
    define_flag(members, "holds_output", tiling->holds_output);
    define_number(members, "shared_bytes", (int64_t)tiling->shared_bytes);
}

static void set_sizes(job_writer *out, size batches, size heads)
{
    set_size(out, "batches", batches);
    set_size(out, "heads", heads);
    set_size(out, "queries", out->problem->queries);
    set_size(out, "keys", out->problem->keys);
}

static void set_head_sizes(job_writer *out)
{
    set_size(out, "key_heads", out->problem->key_heads);
    set_size(out, "key_size", out->problem->key_size);
    set_size(out, "value_size", out->problem->value_size);
}

/* The heads whose streamed operands fill a quarter of the L2 cache. */
static int section_heads(const attention_problem *problem)
{
    double row = (double)size_most(size_add(problem->key_size, problem->value_size)) *
                 (double)dtype_bytes(problem->dtype);
    double head = row * (double)size_most(size_max(problem->queries, problem->keys)) + 1;
    return (int)fmin(fmax((double)problem->at->options->target.cache_bytes / 4 / head, 1), 1024);
}

/* A bit for each that it uses. */
static unsigned tensors_of(attention_pass pass)
{
    const unsigned all = (1U << TENSOR_COUNT) - 1;
    if (pass == PASS_QUERY_GRADIENT)
        return all & ~(1U << DK | 1U << DV);
    if (pass == PASS_KEY_GRADIENT)
        return all & ~(1U << OUT | 1U << DQ);
    return pass == PASS_SUMMED_GRADIENTS ? all & ~(1U << OUT) : all;
}

/* Only the large tensors count, and each once. */
static double bytes_of(const attention_problem *problem, unsigned used)
{
    double bytes = 0;
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (problem->tensors[i].buffer && used >> i & 1)
            bytes += view_bytes(&problem->tensors[i]);
    return bytes;
}

/* A launch that `measures` writes the statistics. */
static void set_operands(job_writer *out, unsigned used, bool measures)
{
    static const char *const fields[] = {"q", "k", "v", "out", "dout", "dq", "dk", "dv"};
    const attention_problem *problem = out->problem;
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (used >> i & 1)
            set_tensor(out, fields[i], &problem->tensors[i], i >= (problem->backward ? DQ : OUT));
    set_tensor(out, "cells", &problem->cells, false);
    set_tensor(out, "bits", &problem->bits, false);
    text_line(&out->code.body, "job.logsumexp = %s;",
              typed_pointer(out, &problem->logsumexp, !problem->backward));
    if (problem->correction.buffer)
        text_line(&out->code.body, "job.correction = %s;",
                  typed_pointer(out, &problem->correction, !problem->backward));
    text_line(&out->code.body, "job.statistics = %s;",
              typed_pointer(out, &problem->statistics, measures));
    if (problem->additions.buffer)
        text_line(&out->code.body, "job.additions = %s;",
                  pointer(out, &problem->additions, "u32", true));
}

/* The greatest draw that is dropped. random_uniform keeps a draw's upper 24 bits. */
static unsigned drop_threshold(const attention_attributes *is)
{
    return is->draws_each ? (unsigned)(ceil((float)is->dropout * 0x1p24) * 0x1p8 - 1)
                          : random_attention_threshold(is->dropout);
}

static void set_problem(job_writer *out, unsigned used, bool measures)
{
    const attention_problem *problem = out->problem;
    double dropout = problem->is->dropout;
    set_sizes(out, problem->batches, problem->heads);
    set_head_sizes(out);
    set_size(out, "section", size_of(section_heads(problem)));
    set_operands(out, used, measures);
    text_line(&out->code.body, "job.scale = %a;", problem->is->scale);
    text_line(&out->code.body, "job.keep_rate = %a;", 1 - dropout);
    text_line(&out->code.body, "job.keep_scale = %a;", dropout < 1 ? 1 / (1 - dropout) : 0);
    if (dropout > 0) {
        text_line(&out->code.body, "job.drop_threshold = %uU;", drop_threshold(problem->is));
        text_line(&out->code.body, "job.seed = random_seed(*%s, in.stream);",
                  typed_pointer(out, &problem->key, false));
    }
}

static launch *launch_job(job_writer *out, kernel code, size blocks)
{
    for (int i = 0; i < out->faults.count; i++) {
        view record = site_fault_record(out->code.at, out->faults.items[i]);
        text_line(&out->code.body, "job.faults[%d].report(%s);", i,
                  pointer(out, &record, "i64", true));
    }
    if (out->faults.count)
        text_line(&out->code.functions, "mutable attention::fault faults[%d];", out->faults.count);
    text_line(&out->code.functions, "};");
    return writer_launch(&out->code, code, blocks);
}

/* As frame::work_count. */
static size work_count(const attention_problem *problem, const attention_tiling *tiling,
                       attention_pass pass)
{
    size rows = size_of((int64_t)tiling->groups * tiling->group_rows);
    size count = size_of(0);
    if (tiling->holds_sums) { /* as many as run at once, which then share the batch */
        int64_t at_once = (int64_t)problem->at->options->target.processors * tiling->resident;
        size of_head = size_of(larger(at_once / size_most(problem->heads), 1));
        return size_mul(problem->heads, size_min(problem->batches, of_head));
    }
    size least = size_of(pass == PASS_ALL_GRADIENTS);
    if (!holds_keys(pass))
        count = size_mul(problem->heads, size_max(size_ceil_div(problem->queries, rows), least));
    if (holds_keys(pass) || pass == PASS_BOTH_GRADIENTS)
        count = size_add(count, size_mul(problem->key_heads, size_ceil_div(problem->keys, rows)));
    return size_mul(count,
                    size_mul(problem->batches, size_of((int64_t)tiling->slices * tiling->parts)));
}

static const char *hopper_header(attention_pass pass, const attention_tiling *tiling)
{
    if (pass == PASS_ALL_GRADIENTS)
        return "attention_short_hopper.cuh";
    if (pass == PASS_SUMMED_GRADIENTS)
        return "attention_long_hopper.cuh";
    return tiling->overlaps ? "attention_overlapped_hopper.cuh" : "attention_hopper.cuh";
}

static job_writer begin_pass(const attention_problem *problem, attention_pass pass,
                             const attention_tiling *tiling)
{
    static const int by_queries[] = {K, V, Q, DOUT, OUT}, by_keys[] = {Q, DOUT, K, V};
    const bool is_short = pass == PASS_ALL_GRADIENTS;
    if (!tiling->hopper)
        return begin_job(problem, is_short ? "attention_short_warps.cuh" : "attention_warps.cuh");
    const char *header = hopper_header(pass, tiling);
    if (holds_keys(pass))
        return begin_mapped_job(problem, header, by_keys, COUNT_OF(by_keys), tiling->columns);
    return begin_mapped_job(problem, header, by_queries,
                            pass == PASS_FORWARD ? 3 : COUNT_OF(by_queries), tiling->columns);
}

static const char *const pass_names[] = {"forward",   "query_gradient", "key_gradient",
                                         "gradients", "all_gradients",  "summed_gradients"};

static void call_template(job_writer *out, attention_pass pass, const attention_tiling *tiling)
{
    const attention_problem *problem = out->problem;
    const bool hopper = tiling->hopper;
    text *body = &out->code.body;
    text_line(body, "extern __shared__ uint4 shared[];");
    if (hopper) {
        view tickets = site_counters(out->code.at, REEL_I32, &(shape){0});
        text_line(body, "job.tickets = %s;", pointer(out, &tickets, "u32", true));
    }
    if (pass == PASS_ALL_GRADIENTS && tiling->chained) {
        size tiles = size_ceil_div(problem->keys, size_of(CELL));
        view additions = site_counters(out->code.at, REEL_I32,
                                       &(shape){3, {problem->batches, problem->heads, tiles}});
        text_line(body, "job.additions = %s;", pointer(out, &additions, "u32", true));
    }
    if (pass == PASS_SUMMED_GRADIENTS) {
        text_line(body, "job.sums = %s;", pointer(out, &problem->sums, "f32", true));
        text_line(body, "attention::run_long_hopper(job, in.maps, shared);");
    } else if (pass == PASS_ALL_GRADIENTS && hopper)
        text_line(body, "attention::run_short_hopper(job, in.maps, shared);");
    else if (pass == PASS_ALL_GRADIENTS)
        text_line(body, "attention::run_short_warps(job, shared);");
    else if (pass == PASS_BOTH_GRADIENTS)
        text_line(body, "attention::run_both_gradients(job, blockIdx.x, shared);");
    else if (hopper)
        text_line(body, "attention::run_hopper<attention::%s<$_job>>(job, in.maps, shared);",
                  tiling->overlaps ? "overlapped_forward" : pass_names[pass]);
    else
        text_line(body, "attention::run_warps<attention::%s<$_job>>(job, blockIdx.x, shared);",
                  pass_names[pass]);
}

/* Without the products that backward repeats. What a callback hides is not known here. */
static double pass_flops(const attention_problem *problem, attention_pass pass)
{
    double scores = (double)size_most(shape_product(&problem->tensors[Q].shape, 0, 3)) *
                    (double)size_most(problem->keys) * (problem->is->causal ? 0.5 : 1);
    double width = (double)size_most(size_add(problem->key_size, problem->value_size));
    return problem->visible.body ? 0 : 2 * scores * width * (pass >= PASS_BOTH_GRADIENTS ? 2 : 1);
}

void attention_launch_pass(const attention_problem *problem, attention_pass pass)
{
    attention_tiling tiling = attention_tile(problem, pass);
    size blocks = work_count(problem, &tiling, pass);
    job_writer out = begin_pass(problem, pass, &tiling);
    out.code.resident = tiling.resident;
    write_rules(&out);
    write_tiling(&out, &tiling, pass);
    const double bytes_before = out.code.passed.bytes;
    unsigned used = tensors_of(pass) & ~(tiling.measures_scores ? 1U << OUT : 0);
    used = attention_write_riders(problem, used, &out.code);
    const double rider_bytes = out.code.passed.bytes - bytes_before;
    set_problem(&out, used, pass == PASS_QUERY_GRADIENT);
    call_template(&out, pass, &tiling);
    if (tiling.hopper)
        blocks = size_min(blocks, size_of(problem->at->options->target.processors));
    kernel code = {.name = arena_printf(out.code.at->memory, "attention_%s", pass_names[pass]),
                   .threads = tiling.threads,
                   .shared_bytes = tiling.shared_bytes,
                   .alone = true};
    launch *made = launch_job(&out, code, blocks);
    made->bytes = bytes_of(problem, used) + rider_bytes;
    made->flops = pass_flops(problem, pass);
}

void attention_launch_measure(const attention_problem *problem)
{
    const unsigned read = 1U << OUT | 1U << DOUT;
    const attention_tiling tiling = attention_tile(problem, PASS_SUMMED_GRADIENTS);
    job_writer out = begin_job(problem, "attention_queries.cuh");
    text *members = &out.code.functions;
    define_weights(&out);
    define_flag(members, "sums_queries", true);
    define_number(members, "groups", tiling.groups);
    define_number(members, "group_rows", tiling.group_rows);
    define_number(members, "columns", tiling.columns);
    define_number(members, "value_width", tiling.value_width);
    set_problem(&out, read | 1U << DQ, true);
    text_line(&out.code.body, "attention::measure_queries<%d>(job);", PLAIN_THREADS);
    kernel code = {.name = "attention_measure", .threads = PLAIN_THREADS};
    launch *made = launch_job(&out, code, shape_elements(&problem->additions.shape));
    made->bytes = bytes_of(problem, read);
}

void attention_launch_sum(const attention_problem *problem, const attention_problem *parts,
                          int count)
{
    job_writer out = begin_job(problem, "attention_parts.cuh");
    define_number(&out.code.functions, "parts", count);
    text_line(&out.code.functions, "attention::tensor<element> key_parts, value_parts;");
    set_sizes(&out, problem->batches, problem->heads);
    set_head_sizes(&out);
    set_tensor(&out, "key_parts", &parts->tensors[DK], false);
    set_tensor(&out, "value_parts", &parts->tensors[DV], false);
    set_tensor(&out, "dk", &problem->tensors[DK], true);
    set_tensor(&out, "dv", &problem->tensors[DV], true);
    text_line(&out.code.body, "attention::sum_parts<%d>(job);", PLAIN_THREADS);
    size elements = size_add(shape_elements(&problem->tensors[K].shape),
                             shape_elements(&problem->tensors[V].shape));
    size of_block = size_of(16 / (int64_t)dtype_bytes(problem->dtype) * PLAIN_THREADS);
    launch_job(&out, (kernel){.name = "attention_sum_parts", .threads = PLAIN_THREADS},
               size_ceil_div(elements, of_block));
}

void attention_launch_survey(const attention_problem *problem)
{
    const shape *cells = &problem->cells.shape;
    job_writer out = begin_job(problem, "attention_cells.cuh");
    write_visible(&out, !problem->backward);
    set_sizes(&out, cells->sizes[0], cells->sizes[1]);
    define_flag(&out.code.functions, "has_bits", problem->bits.buffer);
    set_tensor(&out, "cells", &problem->cells, true);
    set_tensor(&out, "bits", &problem->bits, true);
    text_line(&out.code.body, "attention::survey_cell<%d>(job);", PLAIN_THREADS);
    kernel code = {.name = "attention_survey", .threads = PLAIN_THREADS};
    launch_job(&out, code, shape_elements(cells));
}

static void launch_over_elements(job_writer *out, const learned_gradient *gradient,
                                 const char *name, const char *statement)
{
    size count = shape_elements(&gradient->result.shape);
    text_line(&out->code.body, "const i64 i = blockIdx.x * %dLL + threadIdx.x;", PLAIN_THREADS);
    text_line(&out->code.body, "if (i < %s)", code_for_size(out->code.at->memory, count));
    text_line(&out->code.body, "    %s", statement);
    launch_job(out, (kernel){.name = name, .threads = PLAIN_THREADS},
               size_ceil_div(count, size_of(PLAIN_THREADS)));
}

void attention_launch_clear(const attention_problem *problem, const learned_gradient *gradient)
{
    job_writer out = begin_job(problem, "attention_learned.cuh");
    launch_over_elements(&out, gradient, "attention_clear_sums",
                         arena_printf(out.code.at->memory, "attention::clear_sum(%s, i);",
                                      learned_sum(&out, gradient)));
}

void attention_launch_finish(const attention_problem *problem, const learned_gradient *gradient)
{
    job_writer out = begin_job(problem, "attention_learned.cuh");
    const char *result = typed_pointer(&out, &gradient->result, true);
    launch_over_elements(&out, gradient, "attention_finish_sums",
                         arena_printf(out.code.at->memory,
                                      "%s[i] = attention::finished_sum<%s>(%s, i, %d);", result,
                                      stored_type(problem->real), learned_sum(&out, gradient),
                                      learned_bits(problem)));
}
