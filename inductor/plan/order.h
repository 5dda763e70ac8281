/* Keeps the groups in a valid order while fusion merges them. */
#pragma once

#include "inductor/plan/plan.h"

/* Dependencies that one search may follow. Past that, a merge is taken to be impossible, which
 * keeps fusion linear in the size of the graph. */
enum { SEARCH_BUDGET = 1024 };

typedef struct {
    int count;
    group *groups[SEARCH_BUDGET + 1];
} group_set;

typedef struct {
    const plan *plan;
    int searches;
    group_set followers, leaders;
    int positions[2 * SEARCH_BUDGET + 4];
} ordering;

typedef enum { MADE_ADJACENT, PATH_BETWEEN, TOO_FAR_APART } adjacency;

/* Moves other groups out from between the two, and gives both the position that their union can
 * take. Changes nothing if a path through a third group joins them. */
adjacency make_adjacent(ordering *order, group *earlier, group *later);

void sort_by_position(group **groups, int count);

void attach_riders(plan *self, ordering *order); /* a step of fusion, after the epilogues */
