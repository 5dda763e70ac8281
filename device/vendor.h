/* The calls that a GPU's vendor libraries take, and the layouts that they need.
 *
 * MATMUL: (a, b, result) or (a, b, addend, result), all of one rank. Each matrix has a stride of 1
 *   along one of its two axes, and along the other at least that axis's size. Leading axes have any
 *   strides, 0 included. The addend has the result's strides, and may be the result itself.
 *   All are reals, and 16-bit operands may have an f32 result.
 * SCALED_MATMUL: the same, with the two scales before the result. a and b are contiguous along k,
 *   the result along n, and all rows start at multiples of 16 bytes.
 * ATTENTION: (q, k, v, seed, output, log-sum-exp).
 * ATTENTION_BACKWARD: (q, k, v, seed, output, log-sum-exp, output's gradient, dq, dk, dv).
 *   16 bits, no callbacks. Rows are contiguous and aligned to 16 bytes, and the
 *   log-sum-exp is dense. `seed` is read only with dropout: i64[4], a seed and then zeros.
 * CONVOLUTION, _TO_INPUT, _TO_WEIGHT: the op's two inputs, then its result.
 * TO_HOST, TO_DEVICE: (source, result), both dense. They are plain copies.
 * Collectives go to device->peers.
 *
 * A call with an empty result does nothing, and one that sums over nothing writes zeros. */
#pragma once

#include "device/device.h"

int64_t operand_elements(const operand *tensor);

/* A device's plan, shared by all calls that differ only in their addresses. */
typedef struct vendor_plan vendor_plan;

/* Finds a plan for each call, making the new ones on several threads. Release each, also after a
 * failure. With device_share done, this may run beside kernels_load. */
bool vendor_plan_calls(device *on, const vendor_call *calls, int count, vendor_plan **plans,
                       error_slot *error);
void vendor_release(vendor_plan *plan); /* takes NULL */
size_t vendor_workspace_bytes(const vendor_plan *plan);
void vendor_drop_idle_plans(device *on, int keep);

bool vendor_run(device *on, const vendor_plan *plan, const vendor_call *call, void *workspace,
                device_stream *stream);
