/* Decides when sharded weights are gathered.
 *
 * The partitioner takes a gathered weight to be there whenever it is wanted, like any variable.
 * Here the gathers join into buckets in the order of their use. A bucket that backward needs is
 * kept if the allowance has room, the last ones first, and is otherwise gathered again. Each gather
 * starts where an earlier bucket is first used, so that it travels while that one's work is done.
 */
#include "core/integers.h"
#include "dist/rewrite.h"

#include <limits.h>
#include <stdlib.h>

enum { NEVER = INT_MAX };
enum { FIRST, AGAIN, TRIP_COUNT }; /* in the gather's own phase, and in later ones */

typedef struct {
    node *gather;
    int needed[TRIP_COUNT]; /* the first node that reads its elements */
    node *result[TRIP_COUNT];
} weight;

typedef struct {
    LIST(weight *) members;
    int needed[TRIP_COUNT];
    size_t bytes;
} bucket;

typedef struct {
    node *gather;
    int needed;
} trip;

typedef struct {
    graph *own;
    const dist_plan *plan;
    int old_count;
    weight **weights; /* by id */
    bool *waits;      /* by id: a gather or a view of one, which goes where it is needed */
    LIST(bucket *) buckets;
    LIST(trip) trips;
} gathering;

static int trip_for(const node *user, const node *gather)
{
    return user->phase > gather->phase ? AGAIN : FIRST;
}

static void find_weights(gathering *pass)
{
    const graph *own = pass->own;
    int *needed = NEW_ARRAY(own->memory, int, pass->old_count);
    FOR_EACH (each, own->nodes) {
        node *op = *each;
        pass->waits[op->id] =
            gathers_weight(op) || (node_class(op) == CLASS_VIEW && pass->waits[op->in[0]->id]);
        needed[op->id] = pass->waits[op->id] ? pass->old_count : op->id;
        if (gathers_weight(op))
            pass->weights[op->id] = arena_copy(
                own->memory, &(weight){op, .needed = {pass->old_count, NEVER}}, sizeof(weight));
    }
    for (int id = pass->old_count - 1; id >= 0; id--) {
        const node *op = own->nodes.items[id];
        for (int i = 0; i < op->in_count; i++) {
            weight *read = pass->weights[op->in[i]->id];
            int *first = read ? &read->needed[trip_for(op, read->gather)] : &needed[op->in[i]->id];
            *first = (int)smaller(*first, needed[id]);
        }
    }
}

static int first_need(const weight *each)
{
    return (int)smaller(each->needed[FIRST], each->needed[AGAIN]);
}

static int compare_weights(const void *left, const void *right)
{
    const weight *a = *(weight *const *)left, *b = *(weight *const *)right;
    return first_need(a) != first_need(b) ? first_need(a) - first_need(b)
                                          : a->gather->id - b->gather->id;
}

/* By id: the most gathers on a path that ends there. Those of one depth cannot need each other. */
static const int *find_depths(const graph *own)
{
    int *depths = NEW_ARRAY(own->memory, int, own->nodes.count);
    FOR_EACH (each, own->nodes) {
        const node *op = *each;
        for (int i = 0; i < op->in_count; i++)
            depths[op->id] = (int)larger(depths[op->id], depths[op->in[i]->id]);
        depths[op->id] += gathers_weight(op);
    }
    return depths;
}

static void fill_buckets(gathering *pass)
{
    arena *memory = pass->own->memory;
    LIST(weight *) sorted = {0};
    for (int id = 0; id < pass->old_count; id++)
        if (pass->weights[id])
            LIST_PUSH(memory, sorted, pass->weights[id]);
    if (sorted.count > 1)
        qsort((void *)sorted.items, (size_t)sorted.count, sizeof(weight *), compare_weights);
    const int *depths = find_depths(pass->own);
    map open = {.memory = memory};
    FOR_EACH (each, sorted) {
        const node *gather = (*each)->gather;
        const int kind[] = {depths[gather->id], (int)gather->dtype, (int)gather->phase,
                            (*each)->needed[AGAIN] == NEVER,
                            node_elements(gather->in[0]) % ALIGNED_ELEMENTS == 0};
        size_t bytes = (size_t)node_bytes(gather);
        bucket *fits = map_find(&open, kind, sizeof kind);
        if (!fits || fits->bytes + bytes > bucket_limit(pass->plan)) {
            fits =
                arena_copy(memory, &(bucket){.needed = {first_need(*each), NEVER}}, sizeof *fits);
            map_set(&open, kind, sizeof kind, fits);
            LIST_PUSH(memory, pass->buckets, fits);
        }
        LIST_PUSH(memory, fits->members, *each);
        fits->needed[AGAIN] = (int)smaller(fits->needed[AGAIN], (*each)->needed[AGAIN]);
        fits->bytes += bytes;
    }
}

/* This rank's stretches, side by side in one row. */
static node *packed(const gathering *pass, const bucket *filled)
{
    node **rows = NEW_ARRAY(pass->own->memory, node *, filled->members.count);
    for (int i = 0; i < filled->members.count; i++) {
        node *stretch = filled->members.items[i]->gather->in[0];
        rows[i] = node_reshape(stretch, &(shape){2, {size_of(1), stretch->shape->sizes[0]}});
    }
    return filled->members.count > 1 ? node_cat(rows, filled->members.count, 1) : rows[0];
}

/* The results serve this trip and the later one, unless that is made too. */
static void make_trip(gathering *pass, const bucket *filled, node *row, int which)
{
    rank_group sharers = pass->plan->sharers;
    node *all = node_among(node_all_gather(row, sharers.count), sharers, FOR_WEIGHT);
    LIST_PUSH(pass->own->memory, pass->trips, (trip){all, filled->needed[which]});
    size first = size_of(0);
    FOR_EACH (each, filled->members) {
        const node *gather = (*each)->gather;
        size length = gather->in[0]->shape->sizes[0];
        (*each)->result[which] = (*each)->result[AGAIN] =
            node_reshape(node_slice(all, 1, first, length, 1), gather->shape);
        first = size_add(first, length);
    }
}

static void make_trips(gathering *pass)
{
    size_t room = pass->plan->gathers.kept_bytes;
    for (int i = pass->buckets.count - 1; i >= 0; i--) {
        const bucket *filled = pass->buckets.items[i];
        graph_stamp_like(pass->own, filled->members.items[0]->gather);
        node *row = packed(pass, filled);
        make_trip(pass, filled, row, FIRST);
        /* Backward begins with the last bucket, so keeping that one costs nothing. */
        if (filled->needed[AGAIN] == NEVER || i == pass->buckets.count - 1)
            continue;
        if (filled->bytes <= room) {
            room -= filled->bytes;
            continue;
        }
        pass->own->phase++;
        pass->own->recomputed = true;
        make_trip(pass, filled, row, AGAIN);
    }
}

static void read_buckets(const gathering *pass)
{
    for (int id = 0; id < pass->old_count; id++) {
        node *op = pass->own->nodes.items[id];
        for (int i = 0; i < op->in_count; i++) {
            const weight *read = pass->weights[op->in[i]->id];
            op->in[i] = read ? read->result[trip_for(op, read->gather)] : op->in[i];
        }
    }
    FOR_EACH (output, pass->own->outputs)
        if (pass->weights[output->value->id])
            output->value = pass->weights[output->value->id]->result[FIRST];
}

static int compare_trips(const void *left, const void *right)
{
    const trip *a = left, *b = right;
    return a->needed != b->needed ? a->needed - b->needed : b->gather->id - a->gather->id;
}

static graph *with_trips_ahead(gathering *pass)
{
    trip *trips = pass->trips.items;
    int count = pass->trips.count, started = 0, reached = 0;
    qsort(trips, (size_t)count, sizeof *trips, compare_trips);
    double ahead = 0; /* the bytes of the trips that have started, and are not needed yet */
    LIST(node *) order = {0};
    for (int id = 0; id < pass->old_count; id++) {
        for (; reached < count && trips[reached].needed <= id; reached++)
            ahead -= node_bytes(trips[reached].gather);
        for (; started < count; started++) {
            double bytes = node_bytes(trips[started].gather);
            if (started > reached && ahead + bytes > (double)pass->plan->gathers.ahead_bytes)
                break;
            ahead += bytes;
            LIST_PUSH(pass->own->memory, order, trips[started].gather);
        }
        if (!pass->waits[id])
            LIST_PUSH(pass->own->memory, order, pass->own->nodes.items[id]);
    }
    return graph_reorder(pass->own, order.items, order.count);
}

const graph *dist_schedule_gathers(const graph *partitioned, const dist_plan *plan)
{
    arena *memory = partitioned->memory;
    gathering pass = {.own = graph_prune(partitioned), .plan = plan};
    pass.old_count = pass.own->nodes.count;
    pass.weights = NEW_ARRAY(memory, weight *, pass.old_count);
    pass.waits = NEW_ARRAY(memory, bool, pass.old_count);
    find_weights(&pass);
    fill_buckets(&pass);
    if (!pass.buckets.count)
        return partitioned;
    make_trips(&pass);
    read_buckets(&pass);
    return graph_trim(with_trips_ahead(&pass));
}
