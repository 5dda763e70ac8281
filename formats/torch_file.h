/* What torch.save writes: a pickle whose tensors point at the other entries of a zip archive.
 * Before PyTorch 1.6 the storages followed the pickle instead, and many published weights do so. */
#pragma once

#include "core/map.h"
#include "formats/py_value.h"
#include "formats/stored_tensor.h"
#include "formats/zip.h"

typedef struct {
    zip_archive archive;
    map storages;         /* of the older form: a file_range for each key */
    const py_value *root; /* the object that was saved */
} torch_file;

/* Whether it starts as either form does. It sets no error. */
bool is_torch_file(file_range file);

/* Reads the pickle and no tensor. `file` may be an entry of another archive, and must stay open. */
bool torch_file_open(torch_file *opened, file_range file, arena *memory);

/* Whether the value is a tensor or a parameter. It takes NULL. */
bool is_torch_tensor(const py_value *value);

/* Describes a tensor, which is then known to lie inside its storage. It is given `name`. */
bool torch_file_tensor(const torch_file *opened, const py_value *value, const char *name,
                       stored_tensor *tensor, error_slot *error);
