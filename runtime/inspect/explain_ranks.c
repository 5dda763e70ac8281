/* What a step asks of each rank: its memory, and what it exchanges with the others. */
#include "runtime/inspect/explain.h"

typedef struct {
    const node *like;
    phase phase;
    int count;
    double sent, covered; /* bytes; and those of them that have products to travel behind */
} transfers;

/* By a ring, which sends the least. */
static double bytes_sent(const launch *transfer)
{
    const node *op = transfer->call;
    double ranks = op->is.group.count, others = (ranks - 1) / ranks;
    double result = node_bytes(op);
    if (op->op == OP_REDUCE_SCATTER)
        return result * ranks * others;
    return result * others * (op->op == OP_ALL_REDUCE ? 2 : 1);
}

/* By id: the FLOP of the launches after it, up to the first that must wait for it. */
static double *flops_meanwhile(const program *code, arena *memory)
{
    int count = code->launches.count;
    int *awaited_by = NEW_ARRAY(memory, int, count);
    double *before = NEW_ARRAY(memory, double, count + 1),
           *meanwhile = NEW_ARRAY(memory, double, count);
    for (int id = 0; id < count; id++) {
        awaited_by[id] = count;
        before[id + 1] = before[id] + code->launches.items[id]->flops;
    }
    for (int id = count - 1; id >= 0; id--) {
        const launch *each = code->launches.items[id];
        int waits_at = launch_is_collective(each) ? awaited_by[id] : id;
        meanwhile[id] = before[awaited_by[id]] - before[id + 1];
        FOR_EACH (earlier, each->after)
            if (waits_at < awaited_by[(*earlier)->id])
                awaited_by[(*earlier)->id] = waits_at;
    }
    return meanwhile;
}

static bool is_alike(const transfers *row, const launch *next)
{
    const node *a = row->like, *b = next->call;
    return row->phase == next->phase && a->op == b->op && a->is.purpose == b->is.purpose &&
           group_equal(a->is.group, b->is.group);
}

static void explain_transfers(const program *code, text *out)
{
    static const char *const purposes[] = {[FOR_USER] = "the tape's own",
                                           [FOR_GRADIENT] = "gradients",
                                           [FOR_UPDATE] = "update",
                                           [FOR_WEIGHT] = "weights",
                                           [FOR_SPLIT] = "activations"};
    const double *meanwhile = flops_meanwhile(code, out->memory);
    LIST(transfers) rows = {0};
    double sent = 0, flops = 0;
    FOR_EACH (each, code->launches) {
        flops += (*each)->flops;
        if (!launch_is_collective(*each))
            continue;
        int at = 0;
        while (at < rows.count && !is_alike(&rows.items[at], *each))
            at++;
        if (at == rows.count)
            LIST_PUSH(out->memory, rows, (transfers){(*each)->call, .phase = (*each)->phase});
        rows.items[at].count++;
        rows.items[at].sent += bytes_sent(*each);
        rows.items[at].covered += meanwhile[(*each)->id] > 0 ? bytes_sent(*each) : 0;
        sent += bytes_sent(*each);
    }
    text_printf(out, "each rank sends %s and computes %.4g TFLOP\n", bytes_text((size_t)sent).text,
                flops / 1e12);
    if (rows.count)
        text_printf(out, "  %-9s %-15s %-15s %5s %6s %11s  %s\n", "phase", "of", "collective",
                    "ranks", "calls", "sent", "behind products");
    FOR_EACH (row, rows)
        text_printf(out, "  %-9s %-15s %-15s %5d %6d %11s  %3.0f%%\n", phase_name(row->phase),
                    purposes[row->like->is.purpose], op_table[row->like->op].name,
                    row->like->is.group.count, row->count, bytes_text((size_t)row->sent).text,
                    row->sent > 0 ? 100 * row->covered / row->sent : 0);
}

void explain_ranks(const reel_step *step, text *out)
{
    const compiled_step *compiled = &step->compiled;
    rank_mesh mesh = context_mesh(step->context);
    text_printf(out, "%d rank%s: %d data parallel x %d tensor parallel\n", mesh.rank_count,
                mesh.rank_count == 1 ? "" : "s", mesh_data_group(mesh).count, mesh.tensor_ranks);
    reel_step_info info = step_facts(step);
    text_printf(out, "Each holds %s at the peak: %s of variables and %s of temporaries\n",
                bytes_text(info.peak_bytes).text, bytes_text(info.variable_bytes).text,
                bytes_text(info.temporary_bytes).text);
    FOR_EACH (each, compiled->variants) {
        bool updates = each == compiled->variants.items;
        if (!(*each)->program || each > compiled->variants.items + 1)
            continue;
        text_printf(out, "In a run%s, ",
                    compiled->variants.count == 1 ? ""
                    : updates                     ? " that updates"
                                                  : " that only accumulates");
        explain_transfers((*each)->program, out);
    }
}
