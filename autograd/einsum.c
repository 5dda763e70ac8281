/* Einstein summation, as views, sums and one batched matmul for each pair of operands.
 *
 * Each axis has a label. The axes that "..." stands for have the lowest, then come the capitals and
 * then the small letters, which is the order of an implicit result. */
#include "autograd/record.h"

#include <string.h>

enum { LETTERS = 26, FIRST_LETTER = REEL_MAX_RANK, LABELS = FIRST_LETTER + (2 * LETTERS) };
enum { MOST_OPERANDS = 64 };

typedef uint64_t label_set;

typedef struct {
    reel_tensor *tensor;
    int rank;
    int labels[REEL_MAX_RANK];
} term;

typedef struct {
    const call *op;
    term terms[MOST_OPERANDS], result;
    int count;
    size sizes[LABELS];
} summation;

static label_set only(int label)
{
    return (label_set)1 << label;
}

static label_set labels_of(const term *x)
{
    label_set all = 0;
    for (int axis = 0; axis < x->rank; axis++)
        all |= only(x->labels[axis]);
    return all;
}

static int axis_of(const term *x, int label)
{
    int axis = 0;
    while (axis < x->rank && x->labels[axis] != label)
        axis++;
    return axis;
}

/* Adds the labels of x that are in `wanted` to the end of `list`. */
static void append(term *list, const term *x, label_set wanted)
{
    for (int axis = 0; axis < x->rank; axis++)
        if (wanted & only(x->labels[axis]))
            list->labels[list->rank++] = x->labels[axis];
}

static bool add_label(const call *op, term *x, int label)
{
    if (x->rank == REEL_MAX_RANK)
        return call_require(op, false, "a term has more than %d axes", REEL_MAX_RANK);
    x->labels[x->rank++] = label;
    return true;
}

static int label_of(char letter)
{
    if (letter >= 'A' && letter <= 'Z')
        return FIRST_LETTER + (letter - 'A');
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + LETTERS + (letter - 'a') : -1;
}

/* Reads the text from `at` up to `end`, in which "..." stands for `unnamed` axes. */
static bool read_term(const call *op, const char *at, const char *end, int unnamed, term *x)
{
    for (bool dotted = false; at < end; at++) {
        if (!dotted && strncmp(at, "...", 3) == 0) {
            dotted = true;
            at += 2;
            for (int label = FIRST_LETTER - unnamed; label < FIRST_LETTER; label++)
                if (!add_label(op, x, label))
                    return false;
        } else if (*at != ' ' &&
                   (!call_require(op, label_of(*at) >= 0,
                                  "a term takes letters and one \"...\", not \"%s\"", at) ||
                    !add_label(op, x, label_of(*at)))) {
            return false;
        }
    }
    return true;
}

static bool read_operand(summation *job, const char *at, const char *end)
{
    const int number = job->count++;
    term *x = &job->terms[number];
    x->tensor = job->op->operands[number];
    int unnamed = tensor_rank(x->tensor);
    for (const char *letter = at; letter < end; letter++)
        unnamed -= label_of(*letter) >= 0;
    return read_term(job->op, at, end, unnamed, x) &&
           call_require(job->op, x->rank == tensor_rank(x->tensor),
                        "the equation names %d axes of operand %d", x->rank, number);
}

/* Without one in the equation, the result has the unnamed axes and the letters that occur once. */
static bool read_result(summation *job, const char *arrow)
{
    label_set seen = 0, repeated = 0;
    for (const term *x = job->terms; x < job->terms + job->count; x++)
        for (int axis = 0; axis < x->rank; axis++) {
            repeated |= seen & only(x->labels[axis]);
            seen |= only(x->labels[axis]);
        }
    const label_set unnamed = seen & (only(FIRST_LETTER) - 1);
    term *result = &job->result;
    for (int label = 0; !arrow && label < LABELS; label++)
        if ((unnamed | (seen & ~repeated)) & only(label) && !add_label(job->op, result, label))
            return false;
    if (arrow && !read_term(job->op, arrow + 2, arrow + strlen(arrow),
                            __builtin_popcountll(unnamed), result))
        return false;
    return call_require(job->op, __builtin_popcountll(labels_of(result) & seen) == result->rank,
                        "each letter of the result must be in an operand, and only once in the "
                        "result");
}

static bool read_equation(summation *job, const char *equation)
{
    const char *arrow = strstr(equation, "->");
    const char *end = arrow ? arrow : equation + strlen(equation);
    int terms = 1;
    for (const char *at = equation; at < end; at++)
        terms += *at == ',';
    if (!call_require(job->op, terms == job->op->count, "the equation has %d terms for %d operands",
                      terms, job->op->count))
        return false;
    for (const char *at = equation; job->count < terms;) {
        const char *stop = job->count + 1 < terms ? strchr(at, ',') : end;
        if (!read_operand(job, at, stop))
            return false;
        at = stop + 1;
    }
    return read_result(job, arrow);
}

/* An axis of size 1 broadcasts against those of other operands. */
static bool find_sizes(summation *job)
{
    for (int label = 0; label < LABELS; label++)
        job->sizes[label] = size_of(1);
    for (const term *x = job->terms; x < job->terms + job->count; x++)
        for (int axis = 0; axis < x->rank; axis++) {
            const size *own = tensor_shape(x->tensor)->sizes;
            size *known = &job->sizes[x->labels[axis]];
            if (size_is(*known, 1))
                *known = own[axis];
            if (!size_equal(own[axis], own[axis_of(x, x->labels[axis])]) ||
                (!size_is(own[axis], 1) && !size_equal(own[axis], *known)))
                return call_require(job->op, false,
                                    "axis %d of operand %d differs in size from another with its "
                                    "label",
                                    axis, (int)(x - job->terms));
        }
    return true;
}

/* The tensor with its axes in the order of `list`, which has the same labels. */
static reel_tensor *in_order(const term *x, const term *list)
{
    reel_axes order = {.count = x->rank};
    for (int axis = 0; axis < x->rank; axis++)
        order.axes[axis] = axis_of(x, list->labels[axis]);
    return reel_permute(x->tensor, order);
}

static void drop_axis(term *x, int axis)
{
    for (x->rank--; axis < x->rank; axis++)
        x->labels[axis] = x->labels[axis + 1];
}

/* With the two axes side by side and flattened, their diagonal is a slice. */
static void take_diagonal(const call *op, term *x, int axis, int later_axis)
{
    const size length = tensor_shape(x->tensor)->sizes[axis];
    if (!call_require(op, size_is_constant(length), "a diagonal's size cannot depend on a dim")) {
        x->tensor = NULL;
        return;
    }
    x->tensor = reel_flatten(reel_transpose(x->tensor, axis + 1, later_axis), axis, axis + 1);
    x->tensor = reel_slice(x->tensor, axis, 0, REEL_END, length.constant + 1);
    x->labels[later_axis] = x->labels[axis + 1];
    drop_axis(x, axis + 1);
}

/* Leaves each label once, and only where it has its full size. */
static void simplify(const summation *job, term *x)
{
    for (int axis = x->rank - 1; x->tensor && axis >= 0; axis--) {
        const int label = x->labels[axis];
        if (!size_equal(tensor_shape(x->tensor)->sizes[axis], job->sizes[label])) {
            x->tensor = reel_squeeze(x->tensor, axis);
            drop_axis(x, axis);
        } else if (axis_of(x, label) < axis) {
            take_diagonal(job->op, x, axis_of(x, label), axis);
            axis = x->rank; /* the axes have moved */
        }
    }
}

/* The labels that the result has, or any term but these two. */
static label_set needed_beyond(const summation *job, int first, int second)
{
    label_set needed = labels_of(&job->result);
    for (int i = 0; i < job->count; i++)
        if (i != first && i != second)
            needed |= labels_of(&job->terms[i]);
    return needed;
}

static void sum_all_but(term *x, label_set kept)
{
    reel_axes summed = {0};
    for (int axis = x->rank - 1; axis >= 0; axis--)
        if (!(kept & only(x->labels[axis])))
            summed.axes[summed.count++] = axis;
    if (summed.count)
        x->tensor = reel_sum_over(x->tensor, summed);
    for (int i = 0; i < summed.count; i++) {
        x->tensor = reel_squeeze(x->tensor, summed.axes[i]);
        drop_axis(x, summed.axes[i]);
    }
}

static size elements_of(const summation *job, label_set labels)
{
    size elements = size_of(1);
    for (int label = 0; label < LABELS; label++)
        if (labels & only(label))
            elements = size_mul(elements, job->sizes[label]);
    return elements;
}

static reel_shape sizes_of(const summation *job, const term *list)
{
    reel_shape sizes = {.rank = list->rank};
    for (int axis = 0; axis < list->rank; axis++)
        sizes.sizes[axis] = tape_token(job->op->tape, job->sizes[list->labels[axis]]);
    return sizes;
}

/* x as matrices, whose rows and columns each merge some labels. The batch's axes stay apart where
 * there is room, since merging axes that are not neighbours in memory would copy them. */
static reel_tensor *as_matrices(const summation *job, const term *x, const term *batch,
                                const term *rows, const term *columns)
{
    reel_tape *tape = job->op->tape;
    term list = *batch;
    append(&list, rows, labels_of(rows));
    append(&list, columns, labels_of(columns));
    reel_shape sizes = batch->rank + 2 <= REEL_MAX_RANK
                           ? sizes_of(job, batch)
                           : REEL_SHAPE(tape_token(tape, elements_of(job, labels_of(batch))));
    sizes.sizes[sizes.rank++] = tape_token(tape, elements_of(job, labels_of(rows)));
    sizes.sizes[sizes.rank++] = tape_token(tape, elements_of(job, labels_of(columns)));
    return reel_reshape(in_order(x, &list), sizes);
}

/* Each label that is not `kept` is in both terms. */
static term contract(const summation *job, const term *a, const term *b, label_set kept)
{
    const label_set shared = labels_of(a) & labels_of(b);
    const int rank = __builtin_popcountll((labels_of(a) | labels_of(b)) & kept);
    if (!call_require(job->op, rank <= REEL_MAX_RANK,
                      "a partial result has %d axes, and the limit is %d", rank, REEL_MAX_RANK))
        return (term){0};
    term batch = {0}, rows = {0}, summed = {0}, columns = {0};
    append(&batch, a, shared & kept);
    append(&rows, a, ~shared);
    append(&summed, a, shared & ~kept);
    append(&columns, b, ~shared);
    reel_tensor *left = as_matrices(job, a, &batch, &rows, &summed);
    reel_tensor *right = as_matrices(job, b, &batch, &summed, &columns);
    term product = batch;
    append(&product, a, ~shared);
    append(&product, b, ~shared);
    product.tensor = reel_reshape(reel_matmul(left, right), sizes_of(job, &product));
    return product;
}

/* The order matters: from the left, "i,j,ij" would make an outer product. So the pair with the
 * smallest product goes first. */
static void contract_a_pair(summation *job)
{
    int first = 0, second = 1;
    int64_t smallest = INT64_MAX;
    for (int i = 0; i < job->count; i++)
        for (int j = i + 1; j < job->count; j++) {
            label_set both = labels_of(&job->terms[i]) | labels_of(&job->terms[j]);
            int64_t elements = size_most(elements_of(job, both & needed_beyond(job, i, j)));
            if (elements < smallest) {
                smallest = elements;
                first = i;
                second = j;
            }
        }
    job->terms[first] =
        contract(job, &job->terms[first], &job->terms[second], needed_beyond(job, first, second));
    job->terms[second] = job->terms[--job->count];
}

reel_tensor *reel_einsum(const char *equation, reel_tensor *const *operands, int count)
{
    call op = call_with("einsum", operands, count);
    summation job = {.op = &op};
    if (!call_require(&op, equation, "the equation is NULL") ||
        !call_in_range(&op, "number of operands", count, 1, MOST_OPERANDS) ||
        !read_equation(&job, equation) || !find_sizes(&job))
        return NULL;
    for (int i = 0; i < count; i++)
        simplify(&job, &job.terms[i]);
    for (int i = 0; i < count; i++)
        sum_all_but(&job.terms[i], needed_beyond(&job, i, i));
    while (job.count > 1 && tape_ready(op.tape))
        contract_a_pair(&job);
    return tape_ready(op.tape) ? tensor_as_product(in_order(&job.terms[0], &job.result)) : NULL;
}
