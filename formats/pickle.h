/* Python's pickles, protocols 2 to 5, as data. Nothing that a pickle names is looked up or run. */
#pragma once

#include "core/text.h"
#include "formats/file_range.h"
#include "formats/py_value.h"

/* Reads the pickle at the start of a range, and leaves in `from` what follows it. NULL on failure.
 * A persistent id reads as a call of the name "persistent", and an OrderedDict as a dictionary.
 * The result may hold cycles. */
py_value *pickle_read(file_range *from, arena *memory);
/* The same, and it appends each persistent id to the list `ids`. */
py_value *pickle_read_with_ids(file_range *from, py_value *ids, arena *memory);

/* Writes integers, strings and dictionaries of them. */
void pickle_write(text *out, const py_value *value);
