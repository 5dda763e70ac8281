/* Packs by best fit: from the longest example down, each goes into the fullest row that has room.
 */
#include "apps/lm/data/packing.h"

#include <stdlib.h>

int64_t example_targets(const example *counted)
{
    int64_t targets = 0;
    for (int64_t i = 1; i < counted->count; i++)
        targets += counted->labels[i] != NO_TARGET;
    return targets;
}

typedef struct {
    const example *placed;
    uint64_t lot; /* keeps neighbours in a file, which may be alike, out of one row */
    int64_t row;
} placement;

static int compare_placements(const void *left, const void *right)
{
    const placement *a = left;
    const placement *b = right;
    if (a->placed->count != b->placed->count)
        return a->placed->count < b->placed->count ? 1 : -1;
    return (a->lot > b->lot) - (a->lot < b->lot);
}

/* For each amount of room, a stack of the rows that have just that much left. */
typedef struct {
    int64_t *top, *below; /* by room, and by row: a row's number plus one, or 0 */
    uint64_t *has_rows;   /* a bit for each room */
    int64_t length;
} open_rows;

static void put_row(const open_rows *open, int64_t row, int64_t room)
{
    open->below[row] = open->top[room];
    open->top[room] = row + 1;
    open->has_rows[room / 64] |= UINT64_C(1) << room % 64;
}

static int64_t take_row(const open_rows *open, int64_t room)
{
    int64_t row = open->top[room] - 1;
    open->top[room] = open->below[row];
    if (!open->top[room])
        open->has_rows[room / 64] &= ~(UINT64_C(1) << room % 64);
    return row;
}

/* The least room that a row has and that is enough, or 0. */
static int64_t least_room(const open_rows *open, int64_t needed)
{
    for (int64_t room = needed; room <= open->length; room += 64 - room % 64) {
        uint64_t bits = open->has_rows[room / 64] >> room % 64;
        if (bits)
            return room + __builtin_ctzll(bits);
    }
    return 0;
}

/* Returns the number of rows. */
static int64_t choose_rows(pool *scratch, placement *order, int64_t count, int64_t length)
{
    open_rows open = {POOL_NEW(scratch, int64_t, length + 1), POOL_NEW(scratch, int64_t, count),
                      POOL_NEW(scratch, uint64_t, length / 64 + 1), length};
    int64_t rows = 0;
    for (placement *next = order; next < order + count; next++) {
        int64_t needed = next->placed->count - 1;
        int64_t room = least_room(&open, needed);
        next->row = room ? take_row(&open, room) : rows++;
        put_row(&open, next->row, (room ? room : length) - needed);
    }
    return rows;
}

packing *packing_new(pool *memory, const example *examples, int64_t count, int64_t length)
{
    pool scratch = pool_beside(memory);
    placement *order = POOL_NEW(&scratch, placement, count);
    for (int64_t i = 0; i < count; i++)
        order[i] = (placement){&examples[i], .lot = scramble(0, (uint64_t)i)};
    qsort(order, (size_t)count, sizeof *order, compare_placements);
    packing *packed = POOL_NEW(memory, packing, 1);
    packed->length = length;
    packed->row_count = choose_rows(&scratch, order, count, length);
    packed->rows = POOL_NEW(memory, packed_row, packed->row_count);
    for (int64_t i = 0; i < count; i++)
        packed->rows[order[i].row].count++;
    const example **members = POOL_NEW(memory, const example *, count);
    for (packed_row *row = packed->rows; row < packed->rows + packed->row_count; row++) {
        row->examples = members;
        members += row->count;
        row->count = 0;
    }
    for (int64_t i = 0; i < count; i++) {
        packed_row *row = &packed->rows[order[i].row];
        row->examples[row->count++] = order[i].placed;
        row->targets += example_targets(order[i].placed);
    }
    pool_free(&scratch);
    return packed;
}

static void put_token(const packed_batch *batch, int64_t at, int32_t input, int32_t target,
                      int64_t position, int64_t number)
{
    batch->inputs[at] = input;
    batch->targets[at] = target;
    batch->positions[at] = (int32_t)position;
    batch->examples[at] = (int32_t)number;
}

void packing_fill(const packed_row *row, int64_t length, const packed_batch *batch, int64_t place)
{
    int64_t at = place * length;
    for (int64_t number = 0; number < row->count; number++) {
        const example *laid = row->examples[number];
        for (int64_t i = 0; i < laid->count - 1; i++)
            put_token(batch, at++, laid->ids[i], laid->labels[i + 1], i, number);
    }
    for (int64_t i = 0; at < (place + 1) * length; i++)
        put_token(batch, at++, 0, NO_TARGET, i, row->count);
}

int64_t packing_batch(const packing *packed, batch_key key, int64_t rows, const packed_batch *batch)
{
    uint64_t state = scramble(scramble(0, key.seed), key.stream);
    uint64_t epoch_rows = (uint64_t)packed->row_count;
    int64_t targets = 0;
    for (int64_t place = 0; place < rows; place++) {
        uint64_t visited = key.index * (uint64_t)rows + (uint64_t)place;
        const packed_row *row =
            &packed->rows[shuffled(scramble(state, visited / epoch_rows), packed->row_count,
                                   (int64_t)(visited % epoch_rows))];
        targets += row->targets;
        if (batch)
            packing_fill(row, packed->length, batch, place);
    }
    return targets;
}
