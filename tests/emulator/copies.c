/* Asynchronous work: cp.async, the tensor copy engine and its transaction barriers, and the groups
 * in which threads wait for them. A bulk load arrives only when no thread can run without it. */
#include "tests/emulator/machine.h"

#include <stdlib.h>
#include <string.h>

pending *backlog_push(backlog *to)
{
    if (to->count == to->capacity) {
        to->capacity = 2 * to->capacity + 4;
        to->items = must_have(realloc(to->items, (size_t)to->capacity * sizeof *to->items));
    }
    to->items[to->count].group = to->open_group;
    return &to->items[to->count++];
}

void backlog_drop(backlog *from, int count)
{
    from->count -= count;
    if (count)
        memmove(from->items, from->items + count, (size_t)from->count * sizeof *from->items);
}

void emulator_cp_async(unsigned address, const void *source, int bytes, int source_bytes)
{
    if ((uintptr_t)source % (unsigned)bytes || source_bytes < 0 || source_bytes > bytes)
        emulator_fail("cp.async of %d in %d bytes from %p", source_bytes, bytes, source);
    memset(emulator_shared_pointer(address, (size_t)bytes, (size_t)bytes), POISON, (size_t)bytes);
    backlog_push(&thread_current()->queues[EMULATOR_COPIES])->copy =
        (pending_copy){address, source, bytes, source_bytes};
}

static void finish_copy(const block *own, const pending_copy *copy)
{
    memset(own->shared + copy->address, 0, (size_t)copy->bytes);
    if (copy->source_bytes)
        memcpy(own->shared + copy->address, copy->source, (size_t)copy->source_bytes);
}

typedef struct {
    int32_t bytes;
    uint16_t missing;
    uint16_t arrivals : 15, parity : 1;
} mbarrier;

static mbarrier *mbarrier_at(const block *owner, unsigned address)
{
    mbarrier *found = (mbarrier *)shared_at(owner, address, sizeof(mbarrier), 8);
    if (found->missing > found->arrivals)
        emulator_fail("the mbarrier at %#x of block %u is not initialised", address, owner->index);
    return found;
}

static void try_next_phase(block *owner, unsigned address)
{
    mbarrier *barrier = (mbarrier *)(owner->shared + address);
    if (barrier->missing || barrier->bytes)
        return;
    barrier->parity ^= 1;
    barrier->missing = barrier->arrivals;
    block_wake(owner, AT_MBARRIER, address);
}

void emulator_mbarrier_init(unsigned barrier, int arrivals)
{
    *(mbarrier *)emulator_shared_pointer(barrier, sizeof(mbarrier), 8) =
        (mbarrier){.missing = (uint16_t)arrivals, .arrivals = (unsigned)arrivals & 0x7fff};
}

void emulator_mbarrier_arrive(unsigned barrier, unsigned cluster_rank, unsigned expected_bytes)
{
    block *owner = block_of_cluster(cluster_rank);
    mbarrier *state = mbarrier_at(owner, barrier);
    if (!state->missing)
        emulator_fail("one arrival too many at the mbarrier %#x of block %u", barrier,
                      owner->index);
    state->bytes += (int32_t)expected_bytes;
    state->missing--;
    try_next_phase(owner, barrier);
}

void emulator_mbarrier_wait(unsigned barrier, unsigned parity)
{
    if (mbarrier_at(thread_current()->block, barrier)->parity == (parity & 1))
        thread_suspend(AT_MBARRIER, barrier);
}

static int element_bytes(const emulator_tensor_map *map)
{
    return map->element == EMULATOR_F32 ? 4 : map->element == EMULATOR_E4M3 ? 1 : 2;
}

const char *emulator_check_tensor_map(const emulator_tensor_map *map)
{
    if (map->rank < 1 || map->rank > 5 || (uintptr_t)map->base % 16)
        return "a tensor map needs 1 to 5 axes and a base that is a multiple of 16";
    for (int axis = 0; axis < map->rank; axis++) {
        if (map->sizes[axis] < 1 || map->sizes[axis] > 1LL << 32)
            return "a tensor map's sizes must be 1 to 2^32";
        if (map->box[axis] < 1 || map->box[axis] > (axis && map->walk[0].stride ? 1024 : 256))
            return "a tensor map's box must be 1 to 256 along each axis, or 1 to 1024 pixels";
        if (axis && (map->strides[axis] % 16 || (uint64_t)map->strides[axis] >> 40))
            return "a tensor map's strides must be multiples of 16 bytes, below 2^40";
    }
    int row_bytes = map->box[0] * element_bytes(map);
    if (row_bytes % 16 || (map->swizzle_bytes && row_bytes > map->swizzle_bytes))
        return "a box's rows must be multiples of 16 bytes, and no longer than their swizzle";
    return NULL;
}

/* The last place that a walk may reach along width (0), height (1) or depth (2). */
static int64_t walk_end(const emulator_tensor_map *map, int axis)
{
    return map->sizes[1 + axis] - 1 + map->walk[axis].last;
}

static void check_walk(const emulator_transfer *transfer, const emulator_tensor_map *map)
{
    if (transfer->walks != (map->walk[0].stride > 0))
        emulator_fail("the tensor map is for the other mode");
    const int margin = map->rank == 5 ? 16 : 128;
    for (int i = 0; transfer->walks && i < map->rank - 2; i++) {
        int start = transfer->corner[1 + i];
        if (start < map->walk[i].first || start > walk_end(map, i) ||
            transfer->tap[i] >= 2 * margin)
            emulator_fail("a walk must start inside its bounds, with offsets below %d", 2 * margin);
    }
}

/* Rows that are shorter than their swizzle still lie that far apart in shared memory. */
static unsigned row_pitch(const emulator_tensor_map *map)
{
    return (unsigned)(map->swizzle_bytes ? map->swizzle_bytes : map->box[0] * element_bytes(map));
}

static unsigned rows_of(const pending_transfer *job)
{
    const unsigned row_bytes = (unsigned)(job->map.box[0] * element_bytes(&job->map));
    return row_bytes ? job->transfer.bytes / row_bytes : 0;
}

/* A copy without a map becomes one row of floats. */
static pending_transfer check_transfer(const emulator_transfer *transfer)
{
    pending_transfer checked = {.transfer = *transfer};
    if (!transfer->rank) {
        if ((uintptr_t)transfer->global % 16 || transfer->bytes % 16)
            emulator_fail("a bulk copy of %u bytes at %p", transfer->bytes, transfer->global);
        int count = (int)transfer->bytes / 4;
        checked.map = (emulator_tensor_map){.base = transfer->global,
                                            .sizes = {count},
                                            .box = {(short)count},
                                            .rank = 1,
                                            .element = EMULATOR_F32};
    } else {
        memcpy(&checked.map, transfer->map, sizeof checked.map);
        const char *wrong = emulator_check_tensor_map(&checked.map);
        if (wrong || checked.map.rank != transfer->rank || (uintptr_t)transfer->map % 64)
            emulator_fail("%s", wrong ? wrong : "the tensor map is misaligned or of another rank");
        check_walk(transfer, &checked.map);
        if (transfer->corner[0] * element_bytes(&checked.map) % 16)
            emulator_fail("a box must start at a multiple of 16 bytes in its rows");
        checked.transfer.bytes = (unsigned)element_bytes(&checked.map);
        for (int axis = 0; axis < transfer->rank; axis++)
            checked.transfer.bytes *= (unsigned)checked.map.box[axis];
    }
    emulator_shared_pointer(transfer->tile, (size_t)rows_of(&checked) * row_pitch(&checked.map),
                            transfer->rank ? 128 : 16);
    return checked;
}

/* Row `row` of the box lies at `at` along all axes but the innermost. */
static void place_row(const pending_transfer *job, int64_t row, int64_t *at)
{
    const emulator_tensor_map *map = &job->map;
    const int *corner = job->transfer.corner;
    for (int axis = 1; !job->transfer.walks && axis < map->rank; row /= map->box[axis++])
        at[axis] = corner[axis] + row % map->box[axis];
    if (!job->transfer.walks)
        return;
    for (int i = 0; i < map->rank - 2; i++) {
        const int first = (int)map->walk[i].first, stride = (int)map->walk[i].stride;
        const int64_t places = (walk_end(map, i) - first) / stride + 1;
        row += (corner[1 + i] - first) / stride;
        at[1 + i] = first + row % places * stride + job->transfer.tap[i];
        row /= places;
    }
    at[map->rank - 1] = corner[map->rank - 1] + row;
}

/* Where row `row` of the box would have column 0, or NULL if the row lies outside the tensor. */
static char *global_row(const pending_transfer *job, int row)
{
    char *start = job->map.base;
    int64_t at[5] = {0};
    place_row(job, row, at);
    for (int axis = 1; axis < job->map.rank; axis++) {
        if (at[axis] < 0 || at[axis] >= job->map.sizes[axis])
            return NULL;
        start += at[axis] * job->map.strides[axis];
    }
    return start;
}

static void move_box(const block *owner, const pending_transfer *job, bool loads)
{
    size_t bytes = (size_t)element_bytes(&job->map);
    /* The card stores whole pieces of 16 bytes, even past the end of a row. */
    int64_t piece = loads ? 1 : 16 / (int64_t)bytes;
    int64_t width = ((int64_t)job->map.sizes[0] + piece - 1) / piece * piece;
    for (unsigned row = 0; row < rows_of(job); row++) {
        char *start = global_row(job, (int)row);
        unsigned address = job->transfer.tile + row * row_pitch(&job->map);
        for (int i = 0; i < job->map.box[0]; i++, address += (unsigned)bytes) {
            char *shared = owner->shared + shared_swizzle(address, job->map.swizzle_bytes);
            int64_t column = (int64_t)job->transfer.corner[0] + i;
            if (!start || column < 0 || column >= width) {
                if (loads)
                    memset(shared, 0, bytes);
                continue;
            }
            char *global = start + (size_t)column * bytes;
            if (job->transfer.adds)
                *(float *)global += *(const float *)shared;
            else
                memcpy(loads ? shared : global, loads ? global : shared, bytes);
        }
    }
}

void emulator_tma_load(const emulator_transfer *transfer, unsigned barrier, unsigned cluster_mask)
{
    pending_transfer job = check_transfer(transfer);
    job.barrier = barrier;
    for (unsigned rank = 0; cluster_mask >> rank; rank++) {
        if (!(cluster_mask >> rank & 1))
            continue;
        block *to = block_of_cluster(rank);
        mbarrier_at(to, barrier);
        memset(to->shared + transfer->tile, POISON, (size_t)rows_of(&job) * row_pitch(&job.map));
        backlog_push(&to->loads)->transfer = job;
    }
}

bool copies_deliver_one(block *to)
{
    if (!to->loads.count)
        return false;
    const pending_transfer *job = &to->loads.items[0].transfer;
    move_box(to, job, true);
    ((mbarrier *)(to->shared + job->barrier))->bytes -= (int32_t)job->transfer.bytes;
    try_next_phase(to, job->barrier);
    backlog_drop(&to->loads, 1);
    return true;
}

void emulator_tma_store(const emulator_transfer *transfer)
{
    for (int axis = 0; axis < transfer->rank; axis++)
        if (transfer->corner[axis] < 0)
            emulator_fail("a bulk store cannot start at a negative coordinate");
    pending_transfer job = check_transfer(transfer);
    backlog_push(&thread_current()->queues[EMULATOR_STORES])->transfer = job;
}

void emulator_commit(emulator_queue queue)
{
    thread_current()->queues[queue].open_group++;
}

void emulator_wait(emulator_queue queue, int pending_groups)
{
    thread *self = thread_current();
    backlog *work = &self->queues[queue];
    int due = 0;
    while (due < work->count && work->items[due].group < work->open_group - pending_groups)
        due++;
    if (queue == EMULATOR_PRODUCTS) {
        due_products mine = {work, due};
        warpgroup_meet(&mine, products_finish);
    }
    for (int i = 0; i < due; i++) {
        if (queue == EMULATOR_COPIES)
            finish_copy(self->block, &work->items[i].copy);
        else if (queue == EMULATOR_STORES)
            move_box(self->block, &work->items[i].transfer, false);
    }
    backlog_drop(work, due);
}
