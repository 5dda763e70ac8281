/* Finds the kernels in which a total, such as a learned scalar's gradient, could be taken. */
#pragma once

#include "inductor/plan/plan.h"

/* Whether the group only starts a total of a large tensor, which small kernels finish. */
bool starts_total(const plan *self, const group *sums);

typedef struct {
    const node *member; /* of the host's group */
    int position;
    double bytes; /* of the total's operands, that this group reads or makes anyway */
} host;

typedef LIST(host) host_list;

/* Those that share the most bytes come first. */
host_list find_hosts(const plan *self, const node *total, arena *memory);
