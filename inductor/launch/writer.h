/* The one way to write a kernel. Its source is these parts, in this order:
 *
 *     head          includes, constants and types
 *     $_arguments   a struct with a field for each thing that is passed
 *     functions
 *     $             the entry point: on a GPU its prologue, and then its body
 *     tail          a user's source, whose macros must not reach the rest
 *
 * `$` stands for the kernel's name. In the body, `a` points at the arguments, and on the CPU there
 * are `block` and `scratch`; see program.h. All that the writer prints is both CUDA and C. */
#pragma once

#include "inductor/launch/provider.h"

enum { LOOKAHEAD_BYTES = 1 << 15 }; /* of scratch, for a template that includes lookahead.h */

typedef struct {
    site *at;
    text head, fields, functions, prologue, body, tail;
    int resident;      /* blocks on a multiprocessor that registers must leave room for, or 0 */
    bool waits_itself; /* the body calls wait_for_producers, which otherwise follows the prologue */
    bool has_sizes;    /* from define_size, so a template is passed the dims */
    launch passed;     /* the arguments, uses and bytes so far */
} writer;

/* `header` is the embedded file to include first, or NULL for the device's prelude. */
writer writer_begin(site *at, const char *header);

/* Constants: macros that are fit for #if, or static members where `out` is inside a struct. */
void define_flag(text *out, const char *name, bool value);
void define_number(text *out, const char *name, int64_t value);

void define_size(writer *self, const char *name, size value); /* for writer_launch_template */

/* Defines the types NAME_stored and NAME_value, and NAME_load and NAME_store between them. */
void define_type(writer *self, const char *name, reel_dtype dtype);

/* Each declares a field and passes its value, so that the two cannot disagree. */
void pass_pointer(writer *self, const char *name, const view *tensor, bool writes);
void pass_size(writer *self, const char *name, size value);
void pass_dims(writer *self);

/* Appends the launch. `code` gives all but the source, and its name is a readable stem for `$`. */
launch *writer_launch(writer *self, kernel code, size blocks);

/* The same, with the embedded `file` as the last of the functions, and its `run` as the body:
 *
 *     CUDA: INLINE void run(const arguments *a)
 *     C:    static void run(const arguments *a, i64 block, void *scratch)
 *
 * Its sizes can be used wherever `a` is in scope. */
launch *writer_launch_template(writer *self, const char *file, kernel code, size blocks);
