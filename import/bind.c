/* Finding each node's row of the operator table, and working out which slots share storage. */
#include "core/map.h"
#include "core/text.h"
#include "import/operator.h"

#include <stdio.h>
#include <string.h>

/* The list of missing operators must fit in an error message. */
enum { LONGEST_LIST = 1700 };

static const aten_operator table[] = {
#define OPERATOR(target, function, ...) {.name = target, .rule = aten_##function, __VA_ARGS__},
#include "import/operators.def"
#undef OPERATOR
};

typedef struct {
    const char *what;
    const char *module; /* the first that uses it */
    int count;
} lack;

typedef struct {
    arena *memory;
    map rows, lack_by_name;
    LIST(lack *) lacks;
} binding;

static bool ends_with(const char *name, size_t length, const char *end)
{
    return length > strlen(end) && memcmp(name + length - strlen(end), end, strlen(end)) == 0;
}

/* The row of "name.overload", or else that of every overload of the name. */
static const aten_operator *find_row(const binding *work, const char *name, size_t length,
                                     const char *overload)
{
    char whole[128];
    (void)snprintf(whole, sizeof whole, "%.*s%s", (int)length, name, overload);
    const aten_operator *row = map_find(&work->rows, whole, strlen(whole));
    return row ? row : map_find(&work->rows, name, length);
}

static int position_of(const fx_node *node, const char *name)
{
    for (int i = 0; i < node->arguments.count; i++)
        if (strcmp(node->arguments.items[i].name, name) == 0)
            return i;
    return -1;
}

/* Dropout gives its operand itself only where it was exported to do nothing. */
static bool drops_elements(const fx_node *node)
{
    int rate = position_of(node, "p");
    int train = position_of(node, "train");
    return node->row->rule == aten_dropout && rate >= 0 && train >= 0 &&
           node->arguments.items[rate].value.real > 0 && node->arguments.items[train].value.integer;
}

static void choose_row(const binding *work, fx_node *node)
{
    const char *name = node->target + (strncmp(node->target, "aten.", 5) == 0 ? 5 : 0);
    const char *overload = strrchr(name, '.') ? strrchr(name, '.') : "";
    size_t length = strlen(name) - strlen(overload);
    node->row = find_row(work, name, length, overload);
    bool named_in_place = !node->row && ends_with(name, length, "_");
    node->copies = !node->row && ends_with(name, length, "_copy");
    if (named_in_place || node->copies)
        node->row = find_row(work, name, length - strlen(node->copies ? "_copy" : "_"), overload);
    if (!node->row)
        return;
    node->copies |= drops_elements(node);
    int out = position_of(node, "out");
    node->destination = out < 0 ? 0 : out;
    /* After unsqueeze_ and its kin, the graph names only the result, so nothing need be written. */
    node->in_place = out >= 0 || node->row->in_place || (named_in_place && !fx_makes_view(node));
}

bool fx_makes_view(const fx_node *node)
{
    return node->row && node->row->view && !node->copies;
}

static void note_lack(binding *work, const char *what, const char *module)
{
    lack *known = map_find(&work->lack_by_name, what, strlen(what));
    if (!known) {
        known = arena_copy(work->memory, &(lack){.what = what, .module = module}, sizeof(lack));
        map_set(&work->lack_by_name, what, strlen(what), known);
        LIST_PUSH(work->memory, work->lacks, known);
    }
    known->count++;
}

static void check_support(binding *work, const fx_node *node)
{
    const char *reason = NULL;
    FOR_EACH (result, node->results)
        if (result->slot && result->slot->type && result->slot->type->unsupported)
            reason = result->slot->type->unsupported;
    if (!node->row)
        note_lack(work, node->target, node->module);
    else if (reason)
        note_lack(work, arena_printf(work->memory, "%s with %s", node->target, reason),
                  node->module);
}

/* The argument whose storage the results have, if they share any. */
static fx_slot *base_slot(const fx_node *node)
{
    return node->arguments.count ? node->arguments.items[node->destination].value.slot : NULL;
}

static bool shares_storage(const fx_node *node)
{
    return node->in_place || fx_makes_view(node);
}

static void mark_written(fx_graph *graph);

/* A region's operands follow its graph, and its results are that graph's outputs. */
static void mark_written_in_region(const fx_node *node, int at)
{
    fx_graph *region = node->arguments.items[at].value.graph;
    for (int i = 0; i < node->results.count && i < region->outputs.count; i++)
        if (node->results.items[i].slot && region->outputs.items[i].slot)
            region->outputs.items[i].slot->written |= node->results.items[i].slot->written;
    mark_written(region);
    for (int i = 0; i < region->inputs.count && at + 1 + i < node->arguments.count; i++) {
        fx_slot *operand = node->arguments.items[at + 1 + i].value.slot;
        if (operand && region->inputs.items[i].slot)
            operand->written |= region->inputs.items[i].slot->written;
    }
}

static void mark_written(fx_graph *graph)
{
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const fx_node *node = &graph->nodes.items[n];
        bool written = node->in_place;
        FOR_EACH (result, node->results)
            written |= result->slot && result->slot->written;
        if (base_slot(node) && shares_storage(node))
            base_slot(node)->written |= written;
        for (int i = 0; i < node->arguments.count; i++)
            if (node->arguments.items[i].value.graph)
                mark_written_in_region(node, i);
    }
}

static void bind_graph(binding *work, fx_graph *graph)
{
    FOR_EACH (node, graph->nodes) {
        choose_row(work, node);
        check_support(work, node);
        const fx_slot *base = base_slot(node);
        bool only_view = !shares_storage(node) || (base && base->only_view && base->uses == 1);
        FOR_EACH (argument, node->arguments) {
            if (argument->value.graph) {
                bind_graph(work, argument->value.graph);
                only_view = false;
            }
        }
        FOR_EACH (result, node->results)
            if (result->slot)
                result->slot->only_view = only_view;
    }
}

static _Noreturn void report_lacks(const binding *work, const char *path)
{
    text list = {.memory = work->memory};
    int listed = 0;
    for (; listed < work->lacks.count && list.length < LONGEST_LIST; listed++) {
        const lack *each = work->lacks.items[listed];
        text_printf(&list, "\n  %.100s, in %s", each->what,
                    each->module[0] ? each->module : "the top module");
        if (each->count > 1)
            text_printf(&list, " (%d uses in all)", each->count);
    }
    if (listed < work->lacks.count)
        text_printf(&list, "\n  and %d more", work->lacks.count - listed);
    text_printf(&list, "\nSaving program.run_decompositions() instead may replace some of them");
    error_escape(work->memory->error, REEL_UNSUPPORTED, "%s uses %d operator%s that reel lacks:%s",
                 path, work->lacks.count, work->lacks.count > 1 ? "s" : "", text_string(&list));
}

void fx_bind_operators(fx_graph *graph, const char *path, arena *memory)
{
    binding work = {.memory = memory, .rows.memory = memory, .lack_by_name.memory = memory};
    for (int i = 0; i < COUNT_OF(table); i++)
        map_set(&work.rows, table[i].name, strlen(table[i].name), (void *)&table[i]);
    bind_graph(&work, graph);
    if (work.lacks.count)
        report_lacks(&work, path);
    mark_written(graph);
}
