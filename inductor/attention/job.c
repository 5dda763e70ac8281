/* Writes the attention kernels: for each, a `Job` with the problem's constants and callbacks, and
 * an entry point that hands it to a template. */
#include "inductor/attention/problem.h"

#include "core/random.h"
#include "inductor/launch/instance.h"
#include "inductor/launch/slot.h"

#include <math.h>

enum { PLAIN_THREADS = 256 }; /* of the kernels that multiply nothing */

typedef struct {
    view tensor;
    bool writes;
} passed_view;

/* A kernel in the making. Its arguments are tensor maps, dims, random stream and pointers. */
typedef struct {
    const attention_problem *problem;
    site *at;
    text members, body;
    LIST(view) maps;
    LIST(passed_view) pointers;
    LIST(const node *) faults;
    const char **captures; /* their expressions, once passed */
} writer;

static writer writer_for(const attention_problem *problem)
{
    arena *memory = problem->at->memory;
    return (writer){
        .problem = problem,
        .at = problem->at,
        .members = {.memory = memory, .depth = 1},
        .body = {.memory = memory, .depth = 1},
        .captures = NEW_ARRAY(memory, const char *, problem->capture_count),
    };
}

static const char *printed(const writer *out, size value)
{
    text expression = {.memory = out->at->memory};
    size_emit(value, &expression);
    return text_string(&expression);
}

/* Passes the view, and returns the expression for its first element. */
static const char *pointer(writer *out, const view *tensor, const char *type, bool writes)
{
    if (!tensor->buffer)
        return "nullptr";
    LIST_PUSH(out->at->memory, out->pointers, (passed_view){*tensor, writes});
    return arena_printf(out->at->memory, "((%s *)in.pointers[%d])", type, out->pointers.count - 1);
}

static const char *typed_pointer(writer *out, const view *tensor, bool writes)
{
    return pointer(out, tensor, stored_type(tensor->dtype), writes);
}

static void set_tensor(writer *out, const char *field, const view *tensor, bool writes)
{
    if (tensor->buffer)
        text_line(&out->body, "job.%s = {%s, %s, %s, %s};", field,
                  typed_pointer(out, tensor, writes), printed(out, tensor->strides[0]),
                  printed(out, tensor->strides[1]), printed(out, tensor->strides[2]));
}

static void set_size(writer *out, const char *field, size value)
{
    text_line(&out->body, "job.%s = %s;", field, printed(out, value));
}

static const char *learned_sum(writer *out, const learned_gradient *gradient)
{
    const char *sums = pointer(out, &gradient->sums, "u64", true);
    return arena_printf(out->at->memory, "attention::learned_sum{%s, %s}", sums,
                        pointer(out, &gradient->exponents, "u32", true));
}

/* What a 64-bit sum can spare below its largest addend, if every score adds to one element. */
static int learned_bits(const attention_problem *problem)
{
    double scores = (double)size_most(shape_product(&problem->tensors[Q].shape, 0, 3)) *
                    (double)size_most(problem->keys);
    return 60 - (int)ceil(log2(scores + 1));
}

/* Opens a member function that computes the callback, and returns its outputs' expressions. */
static const char **begin_slot(writer *out, const char *signature, const callback *code)
{
    const attention_problem *problem = out->problem;
    const char **arguments =
        NEW_ARRAY(out->at->memory, const char *, ARGUMENT_FIRST_CAPTURE + problem->capture_count);
    arguments[ARGUMENT_SCORE] = "value";
    arguments[ARGUMENT_BATCH] = "at.batch";
    arguments[ARGUMENT_HEAD] = "at.head";
    arguments[ARGUMENT_QUERY] = "at.query";
    arguments[ARGUMENT_KEY] = "at.key";
    arguments[ARGUMENT_GRADIENT] = "gradient";
    for (int i = 0; i < problem->capture_count; i++) {
        if (!out->captures[i])
            out->captures[i] = typed_pointer(out, &problem->captures[i], false);
        arguments[ARGUMENT_FIRST_CAPTURE + i] = out->captures[i];
    }
    const char **results = NEW_ARRAY(out->at->memory, const char *, code->body->outputs.count);
    text_line(&out->members, "%s const {", signature);
    text_line(&out->members, "const i64 *const dims = in.dims;");
    slot_emit(code->body, arguments, NULL, "t", results, &out->members);
    return results;
}

static void end_slot(writer *out, const char *result)
{
    text_line(&out->members, "return %s;", result);
    text_line(&out->members, "}");
}

/* Only a position that `counts` may fail a check: the callbacks also run on hidden ones. */
static void write_slot(writer *out, const char *signature, const callback *code, bool reports)
{
    const char **results = begin_slot(out, signature, code);
    for (int i = 0; reports && i < code->checks.count; i++) {
        text_line(&out->members, "faults[%d].note(counts & !(%s), %s);", out->faults.count,
                  results[2 + 2 * i], results[1 + 2 * i]);
        LIST_PUSH(out->at->memory, out->faults, code->checks.items[i]);
    }
    end_slot(out, results[0]);
}

static void write_visible(writer *out, bool reports)
{
    write_slot(out, "METHOD bool visible(attention::position at, bool counts)",
               &out->problem->visible, reports);
}

static void write_score_backward(writer *out)
{
    const attention_problem *problem = out->problem;
    const char **results = begin_slot(
        out,
        "template <typename Learn> METHOD real score_backward(real value, real gradient, "
        "attention::position at, Learn learn)",
        &problem->score_backward);
    for (int i = 0; i < problem->is->learned_count; i++)
        if (problem->learned[i].result.buffer)
            text_line(&out->members, "learn(%s, %s, %s);", learned_sum(out, &problem->learned[i]),
                      results[1 + 2 * i], results[2 + 2 * i]);
    end_slot(out, results[0]);
}

static void write_flag(writer *out, const char *name, bool value)
{
    text_line(&out->members, "static constexpr bool %s = %s;", name, value ? "true" : "false");
}

static void write_number(writer *out, const char *name, int value)
{
    text_line(&out->members, "static constexpr int %s = %d;", name, value);
}

static void write_rules(writer *out)
{
    const attention_problem *problem = out->problem;
    write_flag(out, "causal", problem->is->causal);
    write_flag(out, "positive_scale", problem->is->scale > 1e-30);
    write_flag(out, "has_dropout", problem->is->dropout > 0);
    write_flag(out, "has_cells", problem->cells.buffer);
    write_flag(out, "has_visible", problem->visible.body);
    write_flag(out, "has_score", problem->score.body);
    if (problem->visible.body)
        write_visible(out, !problem->backward && !problem->cells.buffer);
    if (problem->score.body)
        write_slot(out, "METHOD real score(real value, attention::position at, bool counts)",
                   &problem->score, !problem->backward);
    if (problem->score_backward.body) {
        write_number(out, "learned_bits", learned_bits(problem));
        write_score_backward(out);
    }
}

static void write_tiling(writer *out, const attention_tiling *tiling, attention_pass pass)
{
    size columns = size_of(tiling->columns);
    bool whole_keys = size_divides(columns, out->problem->keys, NULL);
    bool whole_queries = size_divides(columns, out->problem->queries, NULL);
    write_flag(out, "whole_tiles", whole_keys && (whole_queries || !out->problem->backward));
    write_flag(out, "tensor_cores", tiling->tensor_cores);
    write_flag(out, "aligned", tiling->aligned);
    write_flag(out, "lazy_peaks", tiling->lazy_peaks);
    write_flag(out, "both_gradients", pass == PASS_BOTH_GRADIENTS);
    write_number(out, "groups", tiling->groups);
    write_number(out, "group_rows", tiling->group_rows);
    write_number(out, "columns", tiling->columns);
    write_number(out, "stages", tiling->stages);
    write_number(out, "slots", tiling->slots);
    write_number(out, "in_registers", tiling->in_registers);
    write_number(out, "slices", tiling->slices);
    write_number(out, "key_width", tiling->key_width);
    write_number(out, "value_width", tiling->value_width);
    write_number(out, "key_slice", tiling->key_width / tiling->slices);
    write_number(out, "value_slice", tiling->value_width / tiling->slices);
    write_number(out, "shared_bytes", (int)tiling->shared_bytes);
}

static void set_sizes(writer *out, size batches, size heads)
{
    set_size(out, "batches", batches);
    set_size(out, "heads", heads);
    set_size(out, "queries", out->problem->queries);
    set_size(out, "keys", out->problem->keys);
}

/* The heads whose streamed operands fill a quarter of the L2 cache. */
static int section_heads(const attention_problem *problem)
{
    double row = (double)size_most(size_add(problem->key_size, problem->value_size)) *
                 (double)dtype_bytes(problem->dtype);
    double head = row * (double)size_most(size_max(problem->queries, problem->keys)) + 1;
    return (int)fmin(fmax((double)problem->at->options->target.cache_bytes / 4 / head, 1), 1024);
}

static bool pass_uses(attention_pass pass, int tensor)
{
    if (pass == PASS_QUERY_GRADIENT)
        return tensor <= DQ;
    return pass != PASS_KEY_GRADIENT || (tensor != DQ && tensor != OUT);
}

static void set_operands(writer *out, attention_pass pass)
{
    static const char *const fields[] = {"q", "k", "v", "out", "dout", "dq", "dk", "dv"};
    const attention_problem *problem = out->problem;
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (pass_uses(pass, i))
            set_tensor(out, fields[i], &problem->tensors[i], i >= (problem->backward ? DQ : OUT));
    set_tensor(out, "cells", &problem->cells, false);
    text_line(&out->body, "job.logsumexp = %s;",
              typed_pointer(out, &problem->logsumexp, !problem->backward));
    text_line(&out->body, "job.statistics = %s;",
              typed_pointer(out, &problem->statistics, pass == PASS_QUERY_GRADIENT));
}

static void set_problem(writer *out, attention_pass pass)
{
    const attention_problem *problem = out->problem;
    double dropout = problem->is->dropout;
    set_sizes(out, problem->batches, problem->heads);
    set_size(out, "key_heads", problem->key_heads);
    set_size(out, "key_size", problem->key_size);
    set_size(out, "value_size", problem->value_size);
    set_size(out, "section", size_of(section_heads(problem)));
    set_operands(out, pass);
    text_line(&out->body, "job.scale = %a;", problem->is->scale);
    text_line(&out->body, "job.keep_scale = %a;", dropout < 1 ? 1 / (1 - dropout) : 0);
    if (dropout > 0) {
        text_line(&out->body, "job.drop_threshold = %uU;", random_attention_threshold(dropout));
        text_line(&out->body, "job.seed = random_seed(*%s, in.stream);",
                  typed_pointer(out, &problem->key, false));
    }
}

static void pass_map(writer *out, launch *to, const view *tensor)
{
    tensor_map *map = NEW(out->at->memory, tensor_map);
    *map = (tensor_map){*tensor, {.box = {1, 1, CELL, CELL}, .swizzle_bytes = 128}};
    /* A map has no empty axis, and minds the stride even of an axis of one. */
    for (int axis = 0; axis < 3; axis++) {
        if (size_is(tensor->shape.sizes[axis], 1))
            map->tensor.strides[axis] = size_of(8);
        map->tensor.shape.sizes[axis] = size_max(tensor->shape.sizes[axis], size_of(1));
    }
    site_pass_tensor_map(out->at, to, map, false);
}

static const char *kernel_source(writer *out, const char *header, int threads)
{
    for (int i = 0; i < out->faults.count; i++) {
        view record = site_fault_record(out->at, out->faults.items[i]);
        text_line(&out->body, "job.faults[%d].report(%s);", i, pointer(out, &record, "i64", true));
    }
    text source = {.memory = out->at->memory};
    text_line(&source, "#include \"%s\"", header);
    text_line(&source, "struct $_arguments {");
    if (out->maps.count)
        text_line(&source, "attention::tensor_map maps[%d];", out->maps.count);
    text_line(&source, "i64 dims[%d];", site_dim_words(out->at));
    text_line(&source, "u64 stream;");
    text_line(&source, "void *pointers[%d];", out->pointers.count);
    text_line(&source, "};");
    text_line(&source, "struct $_job : attention::problem<%s, %s> {",
              stored_type(out->problem->dtype), stored_type(out->problem->real));
    text_line(&source, "const $_arguments &in;");
    if (out->faults.count)
        text_line(&source, "mutable attention::fault faults[%d];", out->faults.count);
    text_printf(&source, "%s", text_string(&out->members));
    text_line(&source, "};");
    text_line(&source, "extern \"C\" __global__ void __launch_bounds__(%d, 1)", threads);
    text_line(&source, "$(const __grid_constant__ $_arguments in) {");
    if (out->maps.count)
        text_line(&source, "attention::prefetch_maps(in.maps);");
    text_line(&source, "wait_for_producers();");
    text_line(&source, "const i64 *const dims = in.dims;");
    text_line(&source, "$_job job = {{}, in};");
    text_printf(&source, "%s", text_string(&out->body));
    text_line(&source, "}");
    return text_string(&source);
}

static launch *add_launch(writer *out, const char *header, kernel code, size blocks)
{
    code.source = kernel_source(out, header, code.threads);
    launch *made = site_kernel(out->at, &code, blocks);
    FOR_EACH (map, out->maps)
        pass_map(out, made, map);
    site_pass_dims(out->at, made);
    /* As an argument, the stream does not keep the layers of a model from sharing a kernel. */
    site_pass_size(out->at, made, size_of((int64_t)out->problem->is->stream));
    FOR_EACH (passed, out->pointers)
        site_pass_view(out->at, made, &passed->tensor, passed->writes);
    return made;
}

/* As frame::work_count. */
static size work_count(const attention_problem *problem, const attention_tiling *tiling,
                       attention_pass pass)
{
    size rows = size_of((int64_t)tiling->groups * tiling->group_rows);
    size count = size_of(0);
    if (pass != PASS_KEY_GRADIENT)
        count = size_mul(problem->heads, size_ceil_div(problem->queries, rows));
    if (pass == PASS_KEY_GRADIENT || pass == PASS_BOTH_GRADIENTS)
        count = size_add(count, size_mul(problem->key_heads, size_ceil_div(problem->keys, rows)));
    return size_mul(count, size_mul(problem->batches, size_of(tiling->slices)));
}

static void call_hopper(writer *out, attention_pass pass, const char *name)
{
    static const tensor_name operands[][5] = {
        [PASS_FORWARD] = {K, V, Q},
        [PASS_QUERY_GRADIENT] = {K, V, Q, DOUT, OUT},
        [PASS_KEY_GRADIENT] = {Q, DOUT, K, V},
    };
    int count = pass == PASS_FORWARD ? 3 : pass == PASS_KEY_GRADIENT ? 4 : 5;
    for (int i = 0; i < count; i++)
        LIST_PUSH(out->at->memory, out->maps, out->problem->tensors[operands[pass][i]]);
    view tickets = site_counters(out->at, REEL_I32, &(shape){0});
    text_line(&out->body, "job.tickets = %s;", pointer(out, &tickets, "u32", true));
    text_line(&out->body, "attention::run_hopper<attention::%s<$_job>>(job, in.maps, shared);",
              name);
}

/* Without the products that backward repeats. What a callback hides is not known here. */
static double pass_flops(const attention_problem *problem, attention_pass pass)
{
    double scores = (double)size_most(shape_product(&problem->tensors[Q].shape, 0, 3)) *
                    (double)size_most(problem->keys) * (problem->is->causal ? 0.5 : 1);
    double width = (double)size_most(size_add(problem->key_size, problem->value_size));
    return problem->visible.body ? 0 : 2 * scores * width * (pass == PASS_BOTH_GRADIENTS ? 2 : 1);
}

void attention_launch_pass(const attention_problem *problem, attention_pass pass)
{
    static const char *const names[] = {"forward", "query_gradient", "key_gradient", "gradients"};
    attention_tiling tiling = attention_tile(problem, pass);
    size blocks = work_count(problem, &tiling, pass);
    writer out = writer_for(problem);
    write_rules(&out);
    write_tiling(&out, &tiling, pass);
    set_problem(&out, pass);
    text_line(&out.body, "extern __shared__ uint4 shared[];");
    if (tiling.hopper) {
        call_hopper(&out, pass, names[pass]);
        blocks = size_min(blocks, size_of(problem->at->options->target.processors));
    } else if (pass == PASS_BOTH_GRADIENTS) {
        text_line(&out.body, "attention::run_both_gradients(job, blockIdx.x, shared);");
    } else {
        text_line(&out.body, "attention::run_warps<attention::%s<$_job>>(job, blockIdx.x, shared);",
                  names[pass]);
    }
    kernel code = {.name = arena_printf(out.at->memory, "attention_%s", names[pass]),
                   .threads = tiling.threads,
                   .shared_bytes = tiling.shared_bytes,
                   .alone = true};
    const char *header = tiling.hopper ? "attention_hopper.cuh" : "attention_warps.cuh";
    launch *made = add_launch(&out, header, code, blocks);
    made->flops = pass_flops(problem, pass);
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (problem->tensors[i].buffer && pass_uses(pass, i))
            made->bytes += view_bytes(&problem->tensors[i]);
}

void attention_launch_survey(const attention_problem *problem)
{
    const shape *cells = &problem->cells.shape;
    writer out = writer_for(problem);
    write_flag(&out, "causal", problem->is->causal);
    write_visible(&out, !problem->backward);
    set_sizes(&out, cells->sizes[0], cells->sizes[1]);
    set_tensor(&out, "cells", &problem->cells, true);
    text_line(&out.body, "attention::survey_cell<%d>(job);", PLAIN_THREADS);
    kernel code = {.name = "attention_survey", .threads = PLAIN_THREADS};
    add_launch(&out, "attention_cells.cuh", code, shape_elements(cells));
}

static void launch_over_elements(writer *out, const learned_gradient *gradient, const char *name,
                                 const char *statement)
{
    size count = shape_elements(&gradient->result.shape);
    text_line(&out->body, "const i64 i = blockIdx.x * %dLL + threadIdx.x;", PLAIN_THREADS);
    text_line(&out->body, "if (i < %s)", printed(out, count));
    text_line(&out->body, "    %s", statement);
    add_launch(out, "attention_learned.cuh", (kernel){.name = name, .threads = PLAIN_THREADS},
               size_ceil_div(count, size_of(PLAIN_THREADS)));
}

void attention_launch_clear(const attention_problem *problem, const learned_gradient *gradient)
{
    writer out = writer_for(problem);
    launch_over_elements(
        &out, gradient, "attention_clear_sums",
        arena_printf(out.at->memory, "attention::clear_sum(%s, i);", learned_sum(&out, gradient)));
}

void attention_launch_finish(const attention_problem *problem, const learned_gradient *gradient)
{
    writer out = writer_for(problem);
    const char *result = typed_pointer(&out, &gradient->result, true);
    launch_over_elements(&out, gradient, "attention_finish_sums",
                         arena_printf(out.at->memory,
                                      "%s[i] = attention::finished_sum<%s>(%s, i, %d);", result,
                                      stored_type(problem->real), learned_sum(&out, gradient),
                                      learned_bits(problem)));
}
