/* The three passes of flash attention, written once for every kind of matrix unit.
 *
 * The backward pass is two, so that every gradient has one writer and needs no wider copy to add
 * into. The kernels that visit each score once build on one of the two. Operand 0 is as wide as the
 * keys, and operand 1 as the values:
 *
 *     pass             resident 0, 1   streamed 0, 1
 *     forward          Q               K, V
 *     query_gradient   Q, dO           K, V
 *     key_gradient     K, V            Q, dO
 *
 * A `Tiles` object holds them, and offers products that may run on until `wait`:
 *
 *     multiply<n>(s)              s = resident n times the transpose of streamed n
 *     accumulate<n>(sum, w)       sum += w times this slice of streamed n; w comes from weights(s)
 *                                         or, for one of Tiles::pieces runs of columns, from
 *                                         piece_of(s, index); operand 1 then comes before 0
 *     look_ahead()                        comes while the multiplications run
 *     hand_over()                 comes between a tile's multiplications and its accumulations
 *     wait<pending>(results...)   for all but the last `pending` products
 *     store(to, sums, factors)    writes the sums, times a factor for each of the thread's rows
 *
 * A pass takes a `step` for each tile, and leaves its last products running until `settle`. */
#ifndef REEL_ATTENTION_PASSES_CUH
#define REEL_ATTENTION_PASSES_CUH

#include "attention_backward.cuh"
#include "attention_forward.cuh"

#endif
