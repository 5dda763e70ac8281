/* The methods of running a matmul. To add one, write its record in a file of its own, and name it
 * here and in the table of method.c. */
#pragma once

#include "inductor/matmul/problem.h"
#include "inductor/tune/costs.h"
#include "inductor/tune/tuner.h"

/* A method with its settings. Only templates have tiles. */
typedef struct {
    const struct matmul_method *method;
    int tile_m, tile_n, tile_k;
    int stages;          /* tiles of each operand in shared memory */
    int splits;          /* parts that k is dealt out to */
    int cluster;         /* blocks, one above the other, that share their loads */
    int setting;         /* the method's own: a row of its table, or an algorithm of its library */
    bool triangle;       /* it computes one triangle of a symmetric product, and mirrors that */
    double microseconds; /* as the rules expect; infinite for a last resort */
} matmul_way;

enum { MOST_WAYS = 12, MOST_OFFERS = 96 };

/* A problem, and the ways that the methods have offered for it. */
typedef struct {
    const matmul_problem *problem;
    const target *on;
    card_costs costs;
    double batches, m, n, k; /* at the bounds of the dims */
    matmul_way ranked[MOST_OFFERS], references[MOST_WAYS];
    int ranked_count, reference_count;
} matmul_offers;

typedef struct matmul_method {
    const char *name;
    /* Calls matmul_offer for each way in which it can run the problem. */
    void (*offer)(matmul_offers *offers);
    size_t (*shared_bytes)(const matmul_problem *problem, const matmul_way *way); /* or NULL */
    /* Appends the launches, epilogue included. */
    void (*launch)(site *at, const matmul_problem *problem, const matmul_way *way);
    bool bundles;    /* one launch serves all the products of a site; otherwise each gets a call */
    bool adds_terms; /* it takes a problem with later terms */
    bool scales;     /* and one with scales */
    bool carries;    /* and one with riders, unless k is split */
    bool takes_totals; /* of its operands; and in its epilogue, unless k is split */
    bool is_preferred; /* it offers itself only where it beats the others, whatever they expect */
    bool is_reference; /* plain enough that the others are checked against it */
} matmul_method;

extern const matmul_method matmul_cpu, matmul_hopper, matmul_mma, matmul_plain, matmul_shallow,
    matmul_vendor;

/* Drops stages until the way fits in shared memory, and drops the way if it never does. */
void matmul_offer(matmul_offers *offers, matmul_way way);

double matmul_separate_epilogue_time(const matmul_offers *offers); /* as a kernel of its own */

/* Fills in the ways worth timing, with the rules' choice first. Returns their number, and the place
 * of the plainest in `reference`; but a problem with patches, terms or riders has no such way. */
int matmul_ways(const matmul_problem *problem, const target *on, matmul_way *ways, int *reference);

/* As site_choose, for what matmul_ways gave. */
void matmul_choose(site *at, const matmul_problem *problem, lower_way *lower, const void *ways,
                   int count, int reference);

/* Appends the way's launches, and returns a short name for it. */
const char *matmul_launch(site *at, const matmul_problem *problem, const matmul_way *way);

/* The one method that takes patches, bundles and terms. */
bool matmul_hopper_runs(const target *on, reel_dtype dtype);
bool matmul_can_be_term(const target *on, const node *product);

/* Where no band divides so many rows, that method's totals are a partial reduction to this number
 * of blocks. Otherwise 0. */
int64_t matmul_uneven_bands(size rows);

/* Whether the way deals the rows of such a reduction out by bands. Other ways leave other blocks,
 * so a contest can compare only those that do, or those that do not. */
bool matmul_deals_bands(const matmul_problem *problem, const matmul_way *way);

/* How many products like this one fit among a kernel's arguments, with these words each besides. */
int matmul_hopper_room(const matmul_problem *problem, int words);

/* Whether a BLAS can take the view as an operand or as the result. Every method can then. */
bool matmul_vendor_takes(const view *layout);
