/* The declarations of a context's variables. runtime/ gives them storage. */
#pragma once

#include "core/map.h"

/* reel_init's `kind`. Its a and b are (value), (mean, deviation) and (low, high). The default is
 * zeros, where a layer does not put its own start in its place. */
typedef enum { INIT_DEFAULT, INIT_CONSTANT, INIT_NORMAL, INIT_UNIFORM } init_kind;

typedef enum {
    VARIABLE_PARAMETER,
    VARIABLE_STATE,
    VARIABLE_TRANSIENT, /* state that checkpoints leave out */
    VARIABLE_COPY,      /* the 16-bit cache of `original`; never listed or saved */
    VARIABLE_SHARD,     /* this rank's elements of `original`, from `first` on; likewise */
} variable_kind;

typedef struct variable {
    const char *name;
    variable_kind kind;
    reel_dtype dtype;
    reel_shape shape; /* never symbolic */
    reel_init init;
    bool provisional; /* known only from a file, until a tape declares it */
    int holders;      /* the steps that read it, and the tape whose random counter it is */
    /* For a sum of gradients: the position in its cycle. At position 0 the sum holds nothing. */
    struct variable *position;
    struct variable *original;
    int64_t first;
    struct variable_storage *storage; /* runtime/'s; NULL until first needed */
} variable;

typedef struct {
    arena memory;
    map by_name;
    LIST(variable *) all; /* in order of declaration */
} variable_table;

void variable_table_init(variable_table *table, error_slot *error);
variable *variable_find(const variable_table *table, const char *name);

/* Finds or adds the variable. NULL, with the error set, if the name has another dtype or shape. */
variable *variable_declare(variable_table *table, const variable *wanted);
