/* Specialises a graph for one place in each of its accumulation cycles. */
#include "aot/aot.h"
#include "core/build.h"

graph *aot_fold_micro_steps(const graph *tape, const cycle_place *places)
{
    graph *folded = graph_like(tape);
    node **renamed = NEW_ARRAY(tape->memory, node *, tape->nodes.count);
    FOR_EACH (item, tape->nodes) {
        const node *old = *item;
        if (old->op != OP_MICRO_STEP) {
            renamed[old->id] = graph_copy_renamed(folded, old, renamed);
            continue;
        }
        int cycle = old->is.micro_step.cycle;
        cycle_place place =
            places && cycle < tape->cycles.count ? places[cycle] : (cycle_place){true, true};
        renamed[old->id] = node_full(folded, REEL_BOOL, old->shape,
                                     old->is.micro_step.last ? place.last : place.first);
    }
    graph_copy_outputs(folded, tape, renamed);
    return folded;
}
