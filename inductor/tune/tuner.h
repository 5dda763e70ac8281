/* Where there are several ways to run an op, a tuner collects each as a small program of its own.
 * runtime/tune/ holds the contests on the device; compiling again then gives the winners. */
#pragma once

#include "inductor/launch/provider.h"

typedef struct {
    int way;
    const char *name;
    const char *identity; /* all that decides what it does */
    /* Its buffers are copies. `operand_of[id]` numbers those of the site alike in every candidate,
     * and is -1 for the candidate's own. */
    program *code;
    int *operand_of;
} candidate;

typedef struct {
    const char *title;
    LIST(candidate) candidates; /* no two alike, and the rules' choice first */
    int reference;              /* the plainest of them, which the others must agree with */
    int operand_count;
    double work; /* a rough time in seconds, over all the places that have this contest */
    int winner;
    bool held;
} contest;

/* Start one as `tuner t = {.known = {.memory = memory}};`, with an arena for the contests. */
typedef struct tuner {
    map known;
    LIST(contest *) contests;
    bool brief; /* it has only seconds, so it times little but large matmuls; see site_choose_few */
} tuner;

/* Whether an op with this much arithmetic may get a contest. `all` may be NULL. */
bool tuner_has_time_for(const tuner *all, double flops);

int tuner_count_upsets(const tuner *all); /* the contests that the rules' choice has lost */

/* Appends the launches of way `number`, and returns a short name for it. */
typedef const char *lower_way(site *at, const void *ways, int number);

/* Lowers the site in one of `count` ways: way 0, unless a contest has found a better one. */
void site_choose(site *at, lower_way *lower, const void *ways, int count, int reference);

/* The same for a choice that matters enough for a brief tuner, which times the first three ways.
 * The reference must be among them. */
void site_choose_few(site *at, lower_way *lower, const void *ways, int count, int reference);
