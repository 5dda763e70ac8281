/* Joins independent parts into one kernel, which deals its blocks out to them. Parts with the same
 * code, such as the updates of equally shaped weights, share one function. */
#include "inductor/emit/bundle.h"

#include "core/integers.h"
#include "inductor/launch/writer.h"

#include <string.h>

/* Older cards take 4 KB of arguments, and compile time grows faster than a kernel does. */
enum { MOST_WORDS = 480, MOST_FUNCTIONS = 24, OPS_IN_A_NAME = 4 };

/* Blocks for each multiprocessor, up to which it pays that each lets the next kernel start early.
 */
enum { MOST_SIGNALLING = 16 };

enum { LEAST_SHARED_BYTES = 512 << 10 };

typedef struct {
    LIST(const kernel_part *) parts; /* all with the same code */
} function;

typedef struct {
    LIST(function) functions;
    const kernel_part *first;
    const group *first_group;
    int words, part_count;
    size_t shared_bytes;
    phase phase;
} bundle;

static function *function_for(const bundle *in, const kernel_part *part)
{
    FOR_EACH (each, in->functions)
        if (size_equal(each->parts.items[0]->blocks, part->blocks) &&
            !strcmp(each->parts.items[0]->source, part->source))
            return each;
    return NULL;
}

static bool has_room(const site *at, const bundle *in, const kernel_part *part)
{
    if (in->first->threads != part->threads || in->first->alone || part->alone ||
        in->first->blocks_per_processor != part->blocks_per_processor ||
        site_seldom_runs(at, in->first->blocks) || site_seldom_runs(at, part->blocks))
        return false;
    return in->words + part->body->parameters.count + site_dim_words(at) <= MOST_WORDS &&
           (in->functions.count < MOST_FUNCTIONS || function_for(in, part));
}

static void add_part(arena *memory, bundle *to, const kernel_part *part, phase part_phase)
{
    function *same = function_for(to, part);
    if (!same) {
        LIST_PUSH(memory, to->functions, (function){0});
        same = &to->functions.items[to->functions.count - 1];
    }
    LIST_PUSH(memory, same->parts, part);
    to->words += part->body->parameters.count;
    to->part_count++;
    to->shared_bytes =
        part->shared_bytes > to->shared_bytes ? part->shared_bytes : to->shared_bytes;
    to->phase = part_phase > to->phase ? part_phase : to->phase;
}

static const char *part_arguments(const kernel_part *part, arena *memory)
{
    text arguments = {.memory = memory};
    for (int i = 0; i < part->body->parameters.count; i++)
        text_printf(&arguments, "(%s)w[%d], ",
                    print_parameter_type(memory, &part->body->parameters.items[i]), i);
    text_printf(&arguments, "a->dims, block, (char *)scratch");
    return text_string(&arguments);
}

/* Thousands of idle blocks take long to launch, so a few take turns at a part that seldom runs. */
static void print_turns(const kernel_part *part, text *out)
{
    text_line(out, "void *const *w = a->words;");
    text_line(out, "for (; block < %s; block += gridDim.x) {",
              code_for_size(out->memory, part->blocks));
    text_line(out, "$_part0(%s);", part_arguments(part, out->memory));
    text_line(out, "__syncthreads();");
    text_line(out, "}");
}

static bool shares_tensor(const loop *a, const loop *b)
{
    FOR_EACH (one, a->parameters)
        FOR_EACH (other, b->parameters)
            if (one->buffer == other->buffer && one->bytes >= LEAST_SHARED_BYTES &&
                other->bytes >= LEAST_SHARED_BYTES)
                return true;
    return false;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* Parts that work on slices of one tensor may share its lines. So they advance together, in rounds
 * that each take an equal share of every part's blocks, and L2 brings the pieces together. */
static int64_t count_rounds(const site *at, const bundle *joined)
{
    int64_t rounds = 0;
    if (!at->options->target.cuda || joined->part_count == 1)
        return 1;
    FOR_EACH (each, joined->functions) {
        FOR_EACH (part, each->parts) {
            if (!size_is_constant((*part)->blocks) ||
                !shares_tensor(joined->first->body, (*part)->body))
                return 1;
            rounds = common_divisor(rounds, (*part)->blocks.constant);
        }
    }
    return larger(rounds, 1);
}

/* `block` counts within its round. */
static void print_call(const function *called, int number, int first_word, int64_t rounds,
                       bool last, text *out)
{
    const kernel_part *part = called->parts.items[0];
    const size share = size_floor_div(part->blocks, size_of(rounds));
    const char *blocks = code_for_size(out->memory, share);
    const char *all = code_for_size(out->memory, size_mul(share, size_of(called->parts.count)));
    text_line(out, last && !size_is_on_device(part->blocks) ? "{" : "if (block < %s) {", all);
    if (called->parts.count == 1) {
        text_line(out, "void *const *w = a->words + %d;", first_word);
    } else {
        text_line(out, "void *const *w = a->words + %d + block / %s * %d;", first_word, blocks,
                  part->body->parameters.count);
        text_line(out, "block %%= %s;", blocks);
    }
    if (rounds > 1)
        text_line(out, "block += round * %s;", blocks);
    text_line(out, "$_part%d(%s);", number, part_arguments(part, out->memory));
    text_line(out, "return;");
    text_line(out, "}");
    if (!last)
        text_line(out, "block -= %s;", all);
}

static writer write_kernel(site *at, const bundle *joined, size blocks)
{
    bool cuda = at->options->target.cuda;
    writer out = writer_begin(at, cuda ? "loops.cuh" : "loops.h");
    out.resident = joined->first->blocks_per_processor;
    pass_dims(&out);
    text_line(&out.fields, "void *words[%d];", joined->words);
    text_line(&out.prologue, "extern __shared__ __align__(16) char scratch[];");
    /* Backwards, to find in L2 what a template wrote last. */
    text_line(&out.prologue, "u32 block = gridDim.x - 1 - blockIdx.x;");
    if (cuda && size_most(blocks) <= (int64_t)MOST_SIGNALLING * at->options->target.processors)
        text_line(&out.body, "ptx::launch_dependents();");
    text_line(&out.body, "const i64 *dims = a->dims;");
    const int64_t rounds = count_rounds(at, joined);
    if (rounds > 1) {
        const char *each = code_for_size(at->memory, size_floor_div(blocks, size_of(rounds)));
        text_line(&out.body, "const u32 round = block / %s;", each);
        text_line(&out.body, "block %%= %s;", each);
    }
    for (int i = 0, word = 0; i < joined->functions.count; i++) {
        const function *each = &joined->functions.items[i];
        text_printf(&out.functions, "%s void $_part%d%s\n", cuda ? "INLINE" : "static", i,
                    each->parts.items[0]->source);
        if (site_seldom_runs(at, joined->first->blocks))
            print_turns(joined->first, &out.body);
        else
            print_call(each, i, word, rounds, i == joined->functions.count - 1, &out.body);
        word += each->parts.count * each->parts.items[0]->body->parameters.count;
        FOR_EACH (part, each->parts)
            pass_loop_parameters(at, &out.passed, (*part)->body);
    }
    return out;
}

/* The most telling ops first, then the table backwards, so that plain arithmetic comes last. */
static const char *list_ops(arena *memory, const bundle *joined, const char *separator, int most)
{
    static const op_kind telling[] = {OP_GATHER, OP_RANDOM, OP_NORMAL_CDF, OP_GELU_SLOPE, OP_ERF,
                                      OP_TANH,   OP_EXP,    OP_LOG,        OP_RSQRT,      OP_SQRT};
    bool listed[OP_COUNT] = {[OP_CONSTANT] = true};
    text out = {.memory = memory};
    for (int turn = -COUNT_OF(telling); turn < OP_COUNT && most > 0; turn++) {
        op_kind op = turn < 0 ? telling[COUNT_OF(telling) + turn] : (op_kind)(OP_COUNT - 1 - turn);
        bool used = false;
        FOR_EACH (each, joined->functions)
            used |= each->parts.items[0]->body->uses_op[op];
        if (!used || listed[op])
            continue;
        text_printf(&out, "%s%s", out.length ? separator : "", op_table[op].name);
        listed[op] = true;
        most--;
    }
    return out.length ? text_string(&out) : "fill";
}

void pass_loop_parameters(site *at, launch *to, const loop *body)
{
    FOR_EACH (each, body->parameters) {
        view memory = {
            .buffer = each->buffer, .dtype = each->dtype, .offset = size_of(each->number)};
        if (each->kind == PARAMETER_FAULT)
            memory = site_fault_record(at, each->check);
        if (each->kind == PARAMETER_NUMBER)
            site_pass_size(at, to, size_of(each->number));
        else
            site_pass_view(at, to, &memory, each->written);
        to->bytes += each->bytes;
        to->scattered_bytes += each->scattered ? each->bytes : 0;
    }
}

static void launch_bundle(site *at, const bundle *joined)
{
    const char *scope =
        joined->first_group->members.items[joined->first_group->members.count - 1]->scope;
    const char *others =
        joined->part_count > 1 ? arena_printf(at->memory, " (%d parts)", joined->part_count) : "";
    at->phase = joined->phase;
    at->origin = arena_printf(at->memory, "%s%s%s%s", scope, *scope ? ": " : "",
                              list_ops(at->memory, joined, ", ", OP_COUNT), others);
    size blocks = size_of(0);
    FOR_EACH (each, joined->functions)
        blocks =
            size_add(blocks, size_mul(each->parts.items[0]->blocks, size_of(each->parts.count)));
    if (site_seldom_runs(at, joined->first->blocks))
        blocks = size_min(blocks, size_of(2 * (int64_t)at->options->target.processors));
    writer out = write_kernel(at, joined, blocks);
    kernel code = {.name = list_ops(at->memory, joined, "_", OPS_IN_A_NAME),
                   .threads = joined->first->threads,
                   .shared_bytes = joined->shared_bytes};
    writer_launch(&out, code, blocks);
}

void launch_parts(site *at, const kernel_part *parts, const group *const *groups, int count)
{
    LIST(bundle) bundles = {0};
    int first_open = 0; /* only the newest few are tried, which keeps this linear */
    for (int i = 0; i < count; i++) {
        int chosen = first_open;
        while (chosen < bundles.count && !has_room(at, &bundles.items[chosen], &parts[i]))
            chosen++;
        if (chosen == bundles.count)
            LIST_PUSH(at->memory, bundles, (bundle){.first = &parts[i], .first_group = groups[i]});
        add_part(at->memory, &bundles.items[chosen], &parts[i], groups[i]->phase);
        first_open = bundles.count > 4 ? bundles.count - 4 : 0;
    }
    FOR_EACH (each, bundles)
        launch_bundle(at, each);
}
