/* The declarations of a context's variables. runtime/ gives them storage. */
#pragma once

#include "core/glob.h"
#include "core/map.h"

/* reel_init's `kind`. Its a and b are (value), (mean, deviation), (low, high) and (gain). The
 * default is zeros, where a layer does not put its own start in its place. */
typedef enum { INIT_DEFAULT, INIT_CONSTANT, INIT_NORMAL, INIT_UNIFORM, INIT_ORTHOGONAL } init_kind;

typedef enum {
    VARIABLE_PARAMETER,
    VARIABLE_STATE,
    VARIABLE_TRANSIENT, /* state that checkpoints leave out */
    VARIABLE_COPY,      /* a narrow form of `original`, or its scale; never listed or saved */
    VARIABLE_SHARD,     /* this rank's elements of `original`, by its `placement`; likewise */
    VARIABLE_PACK,      /* a vector whose elements are scalar variables; likewise */
} variable_kind;

/* See core/encoding.h. */
typedef enum {
    ENCODING_NONE,
    ENCODING_BF16,
    ENCODING_INT8,
    ENCODING_NF4,
    ENCODING_QUARTIC,
    ENCODING_COUNT
} encoding;

/* How the name of one parameter's count of updates ends. */
#define UPDATE_COUNT_SUFFIX ".update_count"

/* Starting values that wait in a file. */
typedef struct first_values {
    bool (*read)(const struct first_values *source, void *dense, error_slot *error);
} first_values;

/* Which elements of its original a shard holds: its part of an axis, or else a flat stretch from
 * `first` on. The original of a stretch may itself be such a part. */
typedef struct {
    int64_t run; /* runs of so many positions go to each of the parts in turn; 0 for a stretch */
    int axis, part, part_count;
    bool is_spare; /* a rank of a lower number holds the same elements */
} placement;

typedef struct variable {
    const char *name;
    variable_kind kind;
    reel_dtype dtype;
    reel_shape shape; /* never symbolic */
    reel_init init;
    const first_values *first_values; /* in place of `init`, unless NULL */
    int64_t zero_row; /* with `has_zero_row`, it starts as zeros whatever `init` says */
    bool has_zero_row;
    bool provisional;     /* known only from a file, until a tape declares it */
    bool takes_any_float; /* it is provisional, and its values can still be converted */
    bool bookkeeping;     /* an optimizer's or reel's own, and so no part of the model */
    int holders;          /* the steps that read it, and the tape whose random counter it is */
    /* For a sum of gradients: the position in its cycle. At position 0 the sum holds nothing. */
    struct variable *position;
    struct variable *original;
    struct variable *pack; /* whose element number `first` it is */
    int64_t first;
    placement placement;
    LIST(struct variable *) elements; /* of a pack */
    /* A scalar that some parameters have for themselves is split from that of the whole optimizer.
     * A file that has the `witness` shows that they took part in what the whole one counted. */
    struct variable *split_from, *witness;
    LIST(struct variable *) parts; /* that are split from this one */
    encoding encoding;
    reel_dtype declared_as;           /* if it has one */
    struct variable *codes, *scales;  /* that hold its values, if it is stored in blocks */
    struct variable *whole;           /* of those two, which are saved but never listed */
    struct variable_storage *storage; /* runtime/'s; NULL until first needed */
} variable;

/* The variable that a shard is part of in the end; any other is its own. */
static inline variable *variable_whole(const variable *which)
{
    while (which->kind == VARIABLE_SHARD)
        which = which->original;
    return (variable *)which;
}

/* One more name of a variable. It finds the variable, and checkpoints have both. */
typedef struct {
    const char *name;
    variable *original;
} tied_name;

/* One call of reel_store_params. */
typedef struct {
    name_glob names;
    reel_storage storage;
} storage_rule;

typedef struct {
    arena memory;
    map by_name;
    LIST(variable *) all; /* in order of declaration */
    LIST(tied_name) tied;
    LIST(storage_rule) storage_rules;
    uint64_t revision; /* counts declarations, ties and loads */
    map optimizers;    /* what optim/ knows of each name that reel_minimize was given */
} variable_table;

void variable_table_init(variable_table *table, error_slot *error);
variable *variable_find(const variable_table *table, const char *name);

/* Finds or adds the variable. NULL, with the error set, if the name has another dtype or shape. */
variable *variable_declare(variable_table *table, const variable *wanted);

/* Fails if a tape has declared another variable under the name. */
bool variable_tie(variable_table *table, variable *original, const char *name);

/* A tape's random counter starts at a hash of the seed and its name. */
#define RANDOM_COUNTER_PREFIX "random."
bool is_random_counter(const variable *declared);
reel_init random_counter_start(uint64_t seed, const char *name);

/* Makes scalars of one dtype, which are in no pack yet, the elements of a new one. */
bool variable_pack(variable_table *table, variable *const *scalars, int count);
