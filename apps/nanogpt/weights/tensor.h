/* A matrix or vector of floats as some file holds it. */
#ifndef NANOGPT_TENSOR_H
#define NANOGPT_TENSOR_H

#include "python/value.h"
#include "weights/zip.h"

#include <reel/types.h>

typedef struct {
    const unsigned char *bytes;
    reel_dtype dtype;
    int64_t rows, columns;             /* a vector is one row */
    int64_t row_stride, column_stride; /* in elements */
} stored_tensor;

/* Dense f32 values of the first `rows` rows. */
void stored_tensor_read(const stored_tensor *tensor, int64_t rows, float *values);
stored_tensor stored_tensor_transposed(stored_tensor tensor);
/* The tensor that a value of a torch.save pickle describes, checked to lie inside its storage. */
bool stored_tensor_from_torch(const zip_archive *archive, const py_value *value,
                              stored_tensor *tensor);

#endif
