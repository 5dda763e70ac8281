/* The calls that vendor libraries take, and the layouts that they need.
 *
 * MATMUL: (a, b, result) or (a, b, addend, result), all of one rank. Each matrix has a stride of 1
 *   along one of its two axes, and along the other at least that axis's size. Leading axes have any
 *   strides, 0 included. The addend has the result's strides, and may be the result itself. The
 *   CPU takes f32 and f64; CUDA also takes 16-bit operands, with a 16-bit or an f32 result.
 * ATTENTION: (q, k, v, seed, output, log-sum-exp).
 * ATTENTION_BACKWARD: (q, k, v, seed, output, log-sum-exp, output's gradient, dq, dk, dv).
 *   CUDA only, 16 bits, no callbacks. Rows are contiguous and aligned to 16 bytes, and the
 *   log-sum-exp is dense. `seed` is read only with dropout: i64[4], a seed and then zeros.
 * CONVOLUTION, _TO_INPUT, _TO_WEIGHT: the op's two inputs, then its result. CUDA only.
 * Collectives go to device->peers.
 *
 * A call with an empty result does nothing, and one that sums over nothing writes zeros. */
#ifndef REEL_DEVICE_VENDOR_H
#define REEL_DEVICE_VENDOR_H

#include "device/device.h"

int64_t operand_elements(const operand *of);

#endif
