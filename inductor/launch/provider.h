/* Providers turn the ops that have kernels of their own (matmul, attention, scatter, ...) into
 * launches. The scheduler has placed every operand by then; a provider only says which layouts it
 * can take. All of this runs under error_guard. */
#pragma once

#include "inductor/inductor.h"

enum { ROW_ALIGNMENT = 16 }; /* bytes, for matrix units and TMA */
enum { MOST_TERMS = 8 };     /* that one matmul adds up */
enum { TALLEST_BAND = 64 };  /* of rows that an epilogue adds up */

enum { SHORT_REACH = 64, LONG_REACH = 128 }; /* of a rider, in columns */

/* `count` columns from `first`, of every `period`. */
typedef struct {
    int64_t first, count, period;
} column_window;

static inline double window_share(column_window window)
{
    return (double)window.count / (double)window.period;
}

/* One op, or one fused kernel, on its way to becoming launches. */
typedef struct site {
    arena *memory;
    const inductor_options *options;
    struct assembly *assembly; /* the program so far */
    phase phase;
    const char *origin;
    const node *op;
    const view *inputs;  /* one for each of op->in */
    const view *results; /* by number; the buffer is NULL for a result that nothing reads */
    const struct epilogue *epilogue; /* what is fused onto the result; see emit/epilogue.h */
    /* Independent ops of the same sizes or paired ones, which the provider lowers with this one. */
    const struct site *others;
    int other_count;
} site;

/* One of those ops by itself; 0 is the site's own. */
static inline site site_of_member(const site *at, int number)
{
    site member = number ? at->others[number - 1] : *at;
    member.assembly = at->assembly;
    member.other_count = 0;
    return member;
}

typedef struct {
    /* Whether the op can read an input, or write a result, through this view, whose buffer is not
     * known yet. If not, it gets a dense one, which it must take. NULL means dense only. */
    bool (*reads)(const inductor_options *options, const node *op, int input, const view *layout);
    bool (*writes)(const inductor_options *options, const node *op, int result, const view *layout);
    /* The input that result 0 overwrites, or -1; NULL means none. The scheduler passes the same
     * view for both, and copies the input first if anything else still needs it. */
    int (*overwrites)(const inductor_options *options, const node *op);
    void (*lower)(site *at);
    /* Whether pointwise work on the result should become part of the site. NULL means never. */
    bool (*takes_epilogue)(const inductor_options *options, const node *op);
    /* Whether that work may also add up each column over bands of so many rows; with 1,
     * each row over runs of columns. NULL means no. */
    bool (*sums_bands)(const target *on, const node *op, size band);
    /* Or it may run a partial reduction of all its rows, to this many blocks. NULL or 0 means no.
     */
    int64_t (*summing_blocks)(const target *on, const node *op);
    /* Whether it can sum bands of its left operands. Only a matmul is asked. */
    bool (*sums_operands)(const target *on, const node *op);
    /* The longest reach of the riders that this result should carry; see plan/riders.c. The site
     * has no assembly. NULL or 0 means none. */
    int (*rider_reach)(site *at, int result);
    /* How many independent ops of this one's sizes should share a site, at most. NULL means one. */
    int (*most_in_launch)(const inductor_options *options, const node *op);
    /* Whether two ops of different sizes should share one, because they read the same operand. */
    bool (*may_pair)(const target *on, const node *first, const node *second);
    /* Whether the op could take further terms, or be one, and would keep its epilogue. */
    bool (*can_be_term)(const target *on, const node *op);
    /* Whether the op would lose no speed if one of its sizes lived on the device. */
    bool (*follows_device_dims)(const target *on, const node *op);
    /* Its operands and results are matrices: on a GPU it is much faster if their rows are aligned.
     */
    bool takes_matrices;
    /* A result carries one rider, over all its columns. That has the registers to read whole
     * tensors, and to add up columns. */
    bool takes_heavy_riders;
} provider;

/* Each in its own file; inductor/launch/table.c says which op goes to which. */
const provider *provider_of(const node *op);

/* For a provider that reads or writes through any strides. */
bool takes_any_layout(const inductor_options *options, const node *op, int number,
                      const view *layout);

/* A dense temporary that lives for this site's launches. Its contents start undefined. */
view site_scratch(site *at, reel_dtype dtype, const shape *extents);
/* One that the site could do without, and must if its options say so. They do where it would raise
 * the peak of memory. */
view site_spare_scratch(site *at, reel_dtype dtype, const shape *extents);
view site_result(site *at, int number); /* in such a temporary, if nothing reads it */

/* A temporary for all sites that ask with this description of its contents. The first gets a view
 * without a buffer, and puts there the scratch that it fills. */
view *site_shared_scratch(site *at, const char *contents);

/* Storage that is zero before the first run and that nothing else uses. The site's launches must
 * leave it zero again. */
view site_counters(site *at, reel_dtype dtype, const shape *extents);

/* Where the value of a dim on the device lies. Kernels get its address among their dims, and are
 * ordered after its writer by their operands. */
view site_device_dim(site *at, int dim);

/* Whether there are no such blocks unless a kernel raises one of those dims from 0. */
bool site_seldom_runs(const site *at, size blocks);

/* What writer.h builds on. The first appends a launch of `code`, which is copied, and compiled once
 * however often it is given. The others append to a launch's arguments, and record what it touches.
 */
launch *site_kernel(site *at, const kernel *code, size blocks);
void site_pass_view(site *at, launch *to, const view *tensor, bool writes); /* its first element */
void site_pass_size(site *at, launch *to, size value);
void site_pass_dims(site *at, launch *to); /* every dim, or one 0 if there are none */
void site_pass_tensor_map(site *at, launch *to, const tensor_map *map, bool writes);

/* Appends a vendor call of at->op. The last `written` operands are its results. */
launch *site_call(site *at, const view *operands, int count, int written);

int site_dim_words(const site *at); /* how many words site_pass_dims appends */

/* The fault_record through which a kernel reports this OP_CHECK, as a view to pass. */
view site_fault_record(site *at, const node *check);

view view_dense(buffer *in, reel_dtype dtype, const shape *extents);
double view_bytes(const view *tensor); /* at the bounds of the dims */
bool view_is_dense(const view *tensor);
/* Whether `axis` has stride 1, and the offset and all other strides are multiples of `bytes`. */
bool view_is_aligned(const view *tensor, int axis, int bytes);

/* Names of the preludes' types: as stored ("bf16"), and as computed with ("f32"). */
const char *stored_type(reel_dtype dtype);
const char *computed_type(reel_dtype dtype);
