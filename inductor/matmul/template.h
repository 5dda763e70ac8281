/* What the methods that are GPU templates share: counting tiles, splitting k, and the parts of the
 * kernel that matmul.cuh describes. */
#pragma once

#include "inductor/emit/epilogue.h"
#include "inductor/launch/writer.h"
#include "inductor/matmul/method.h"

/* Whether the matrix units take the operands, and 32 bits can count the tiles. */
bool suits_matrix_units(const matmul_offers *offers);

size tile_count(const matmul_problem *problem,
                const matmul_way *way); /* of all products, batches and splits */
double waves_of(const matmul_offers *offers,
                const matmul_way *way); /* tiles for each multiprocessor */
double steps_of(const matmul_offers *offers, const matmul_way *way); /* along k, in one tile */
double combining_time(const matmul_offers *offers, const matmul_way *way);

/* Has `estimate` offer the way whole and, if its tiles alone do not fill the card, with k split. */
void offer_splits(matmul_offers *offers, matmul_way way,
                  void (*estimate)(matmul_offers *offers, matmul_way way));

/* A kernel in the making. Its arguments are a `$_problem` for each product: the operands, any
 * groups or riders, and then the epilogue. */
typedef struct {
    writer code;
    const matmul_problem *problem;
    const matmul_way *way;
    view partials;        /* where split products leave their sums */
    int member;           /* of the bundle, whose arguments are being passed */
    const loop *epilogue; /* NULL for a split product */
    int rider_words;      /* in each problem, also one that has no riders */
} product_writer;

/* Defines `$_epilogue`, which takes up to `widest` columns at once, and opens `$_config`. */
product_writer begin_product(site *at, const matmul_problem *problem, const matmul_way *way,
                             const char *header, product_form form, int widest);

/* Closes `$_config`. In the body, `given` is then the first problem, and `size` its shape. */
void declare_problem(product_writer *self, const char *operand_fields);

/* Goes on to another product of the bundle. Its epilogue prints alike, so only arguments are new.
 */
void go_to_member(product_writer *self, int number, const product_form *form);

/* These follow the operands. */
void pass_riders(product_writer *self, const site *member);
void pass_epilogue(product_writer *self);

/* Scratch for the splits of all the products of a bundle; and the part of one, as an argument. */
view partials_for(site *at, const matmul_problem *problem, int splits);
void pass_partials(writer *code, const matmul_problem *problem, const view *partials, int member,
                   bool writes);

typedef struct {
    site *at;
    const matmul_problem *problem;
    view partials;
} split_product;

/* Appends one launch that adds up the splits of them all, and runs their epilogues. */
void launch_combining(const split_product *splits, int count);

/* Appends the launch and, for a split product, the one that adds up its parts. */
void launch_product(product_writer *self, kernel code, size blocks);

/* The rest of a template that takes pointers, has a block for each tile, and is the type
 * matmul::NAME for the method's name. */
void launch_block_per_tile(product_writer *self, int threads);
