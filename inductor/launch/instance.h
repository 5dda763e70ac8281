/* Instantiates a kernel template: writes the types, constants and index maps that the template
 * names, declares its `arguments`, and appends the launch. What it writes is both CUDA and C.
 *
 * The template defines KERNEL, and keeps `const arguments *a` in scope wherever it uses a size. */
#ifndef REEL_INDUCTOR_LAUNCH_INSTANCE_H
#define REEL_INDUCTOR_LAUNCH_INSTANCE_H

#include "inductor/launch/provider.h"

enum { LOOKAHEAD_BYTES = 1 << 15 }; /* of scratch, for a template that includes lookahead.h */

typedef struct {
    view tensor;
    bool writes;
} instance_operand;

typedef struct {
    site *at;
    text source, fields;
    text functions; /* that follow the declaration of `arguments` */
    LIST(instance_operand) operands;
} instance;

instance instance_begin(site *at);

/* Defines the types NAME_stored and NAME_value, and NAME_load and NAME_store between them. */
void instance_type(instance *self, const char *name, reel_dtype dtype);
void instance_flag(instance *self, const char *name, int64_t value); /* fit for #if */
void instance_size(instance *self, const char *name, size value);

/* Defines NAME(i): the offset in `layout` of the i-th position along `axes`, one bit an axis. */
void instance_offset(instance *self, const char *name, const view *layout, unsigned axes);

/* Adds the argument a->NAME, which points at the first element. */
void instance_pointer(instance *self, const char *name, const view *to, bool writes);

/* Includes the embedded `file` and appends the launch. `code` gives all but the source. */
launch *instance_launch(instance *self, const char *file, kernel code, size blocks);

unsigned axes_except(const shape *extents, int axis);
size axes_product(const shape *extents, unsigned axes);
double view_bytes(const view *tensor); /* at the bounds of the dims */

/* For a provider that reads or writes through any strides. */
bool takes_any_layout(const inductor_options *options, const node *op, int number,
                      const view *layout);

#endif
