/* PyTorch models, from the .pt2 files that torch.export.save writes. Such a file is only data:
 * nothing in it is ever run. docs/importing.md is the guide. */
#ifndef REEL_MODULE_H
#define REEL_MODULE_H

#include <reel/context.h>

REEL_BEGIN_API

typedef struct reel_module reel_module;

/* Reads and checks the graph. The context owns the module, and keeps the file open, until it
 * closes: each weight is read when it is first needed, so do not write over the file before then.
 * NULL with REEL_FILE_ERROR for a file that is damaged or too new, and with REEL_UNSUPPORTED and a
 * list of them all if it uses operators that reel lacks. */
reel_module *reel_module_open(reel_context *ctx, const char *path);

/* The tensors that the model takes and gives, in order, with tuples and dictionaries flattened.
 * Whatever is not a tensor was fixed by the export, and is not counted. */
int reel_module_input_count(const reel_module *module);
int reel_module_output_count(const reel_module *module);

/* An input's name in `forward`, its dtype, and the shape of the sample that it was exported with.
 */
reel_status reel_module_describe_input(reel_module *module, int index, reel_tensor_info *info);
/* Copies that sample to host memory; `bytes` must match. */
reel_status reel_module_read_sample(reel_module *module, int index, void *data, size_t bytes);

/* Records the model as a layer, in the scope `name`, which may be "". It takes all the inputs, and
 * fills `outputs` with the first `output_count` results, or with NULL on failure. An axis that was
 * exported as dynamic may have any size in its range, or be a reel_dim.
 *
 * Parameters and buffers become variables under PyTorch's names, and start with the file's values.
 * Buffers and frozen parameters are state, and buffers outside the state dict are transient. Tied
 * weights are one variable with several names. Recording twice under one name shares them all. */
reel_status reel_nn_module(reel_tape *tape, reel_module *module, const char *name,
                           reel_tensor *const *inputs, int input_count, reel_tensor **outputs,
                           int output_count);

REEL_END_API

#endif
