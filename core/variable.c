/* The table of variables by name. */
#include "core/variable.h"

#include "core/dtype.h"
#include "core/size.h"

#include <stdio.h>
#include <string.h>

void variable_table_init(variable_table *table, error_slot *error)
{
    *table = (variable_table){.memory = {.error = error},
                              .by_name = {.memory = &table->memory},
                              .optimizers = {.memory = &table->memory}};
}

variable *variable_find(const variable_table *table, const char *name)
{
    return map_find(&table->by_name, name, strlen(name));
}

static const char *type_of(const variable *declared, arena *memory)
{
    text out = {.memory = memory};
    shape sizes = shape_of_constants(&declared->shape);
    text_printf(&out, "%s", dtype_name(declared->dtype));
    shape_dump(&sizes, &out);
    return text_string(&out);
}

static bool same_shape(const variable *a, const variable *b)
{
    return a->shape.rank == b->shape.rank &&
           memcmp(a->shape.sizes, b->shape.sizes, (size_t)a->shape.rank * sizeof(int64_t)) == 0;
}

variable *variable_declare(variable_table *table, const variable *wanted)
{
    arena *memory = &table->memory;
    table->revision++;
    variable *found = variable_find(table, wanted->name);
    if (found && found->takes_any_float && dtype_is_real(wanted->dtype) &&
        same_shape(found, wanted))
        found->dtype = wanted->dtype;
    if (found && (found->dtype != wanted->dtype || !same_shape(found, wanted))) {
        error_set(memory->error, REEL_INVALID, "variable \"%s\" %s %s, but is asked for as %s",
                  wanted->name, found->provisional ? "was loaded as" : "is", type_of(found, memory),
                  type_of(wanted, memory));
        return NULL;
    }
    if (found && found->provisional) {
        found->kind = wanted->kind;
        found->init = wanted->init;
        found->bookkeeping = wanted->bookkeeping;
        found->provisional = wanted->provisional;
        found->takes_any_float = false;
    }
    if (found)
        return found;
    variable *added = arena_copy(memory, wanted, sizeof *wanted);
    const char *name = arena_string(memory, wanted->name);
    /* The list gets its room first, so that a failure leaves it in step with the map. */
    if (!added || !name ||
        !list_reserve(memory, (void *)&table->all.items, table->all.count, &table->all.capacity,
                      sizeof(variable *)) ||
        !map_set(&table->by_name, name, strlen(name), added))
        return NULL;
    added->name = name;
    table->all.items[table->all.count++] = added;
    return added;
}

bool variable_tie(variable_table *table, variable *original, const char *name)
{
    table->revision++;
    variable *earlier = variable_find(table, name);
    if (earlier == original)
        return true;
    if (earlier && !earlier->provisional)
        return error_set(table->memory.error, REEL_INVALID,
                         "\"%s\" cannot be tied to \"%s\", since it is a variable of its own", name,
                         original->name);
    /* What a file brought under this name is a second copy of the original's values. */
    if (earlier) {
        earlier->kind = VARIABLE_TRANSIENT;
        earlier->original = original;
    }
    tied_name tied = {arena_string(&table->memory, name), original};
    return tied.name && LIST_PUSH(&table->memory, table->tied, tied) &&
           map_set(&table->by_name, name, strlen(name), original);
}

bool variable_pack(variable_table *table, variable *const *scalars, int count)
{
    arena *memory = &table->memory;
    variable wanted = {.name = arena_printf(memory, "%s (pack of %d)", scalars[0]->name, count),
                       .kind = VARIABLE_PACK,
                       .dtype = scalars[0]->dtype,
                       .shape = {1, {count}},
                       .bookkeeping = true};
    variable **elements = arena_copy(memory, (const void *)scalars, count * sizeof(variable *));
    variable *pack = wanted.name && elements ? variable_declare(table, &wanted) : NULL;
    if (!pack)
        return false;
    pack->elements.items = elements;
    pack->elements.count = count;
    for (int i = 0; i < count; i++) {
        scalars[i]->pack = pack;
        scalars[i]->first = i;
    }
    return true;
}

bool is_random_counter(const variable *declared)
{
    return declared->bookkeeping && declared->dtype == REEL_I64 && !declared->pack &&
           strncmp(declared->name, RANDOM_COUNTER_PREFIX, strlen(RANDOM_COUNTER_PREFIX)) == 0;
}

reel_init random_counter_start(uint64_t seed, const char *name)
{
    char rooted[64];
    (void)snprintf(rooted, sizeof rooted, "/%s", name);
    uint64_t start = hash_bytes(hash_bytes(0, &seed, sizeof seed), rooted, strlen(rooted)) >> 12;
    return (reel_init){INIT_CONSTANT, (double)start, 0};
}
