/* A user's own kernel as an op. */
#include "autograd/record.h"

#include <string.h>

enum { USUAL_THREADS = 256, MOST_THREADS = 1024, MOST_INPUTS = 64, MOST_RESULTS = 16 };

/* The name becomes source code, so it may be nothing but a name. */
static bool is_identifier(const char *name)
{
    static const char allowed[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return !name[strspn(name, allowed)] && (name[0] < '0' || name[0] > '9');
}

static bool read_options(const call *op, const reel_kernel_options *options, kernel_attributes *is)
{
    if (!options)
        return call_require(op, false, "it needs a name and a source");
    *is = (kernel_attributes){.name = options->name,
                              .cuda_source = options->cuda_source,
                              .c_source = options->c_source,
                              .threads = options->threads ? options->threads : USUAL_THREADS};
    return call_name(op, is->name) &&
           call_require(op, is_identifier(is->name), "\"%s\" is not a C identifier", is->name) &&
           call_require(op, is->cuda_source || is->c_source, "\"%s\" has no source", is->name) &&
           call_require(op, is->threads > 0 && is->threads <= MOST_THREADS,
                        "a block has from 1 to %d threads, not %d", MOST_THREADS, is->threads) &&
           call_size(op, options->blocks ? options->blocks : 1, &is->blocks);
}

static node *record(const call *op, reel_tensor *const *inputs, int input_count,
                    const reel_kernel_options *options)
{
    kernel_attributes is;
    if (!call_require(op, op->count <= MOST_RESULTS, "it may have at most %d results",
                      MOST_RESULTS) ||
        !call_require(op,
                      input_count >= 0 && input_count <= MOST_INPUTS && (inputs || !input_count),
                      "it takes an array of at most %d inputs", MOST_INPUTS) ||
        !read_options(op, options, &is))
        return NULL;
    tensor_type types[MOST_RESULTS];
    for (int i = 0; i < op->count; i++)
        types[i] = (tensor_type){reel_dtype_of(op->operands[i]), *tensor_shape(op->operands[i])};
    is.results = types;
    is.result_count = op->count;
    node *values[MOST_INPUTS];
    for (int i = 0; i < input_count; i++) {
        if (!call_require(op, reel_tape_of(inputs[i]) == op->tape,
                          "input %d is NULL or on another tape", i))
            return NULL;
        /* The source names its operands' types, so mixed precision must not change them. */
        values[i] = node_cast(tensor_read(inputs[i]), reel_dtype_of(inputs[i]));
    }
    return node_kernel(op->tape->graph, values, input_count, &is);
}

reel_status reel_kernel(reel_tensor *const *inputs, int input_count, reel_tensor **results,
                        int result_count, const reel_kernel_options *options)
{
    if (!results || result_count < 1) {
        call blamed = call_with("kernel", inputs, input_count);
        call_fail(&blamed, "it needs at least one result");
        return REEL_INVALID;
    }
    call op = call_with("kernel", results, result_count);
    node *kernel = op.tape ? record(&op, inputs, input_count, options) : NULL;
    for (int i = 0; kernel && i < result_count; i++)
        results[i] = call_result(&op, node_result_of(kernel, i));
    reel_status status = call_status(&op);
    for (int i = 0; status != REEL_OK && i < result_count; i++)
        results[i] = NULL;
    return status;
}
