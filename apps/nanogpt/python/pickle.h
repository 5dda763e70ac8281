/* Python's pickles, protocols 2 to 5, as data. Nothing that a pickle names is looked up or run. */
#ifndef NANOGPT_PICKLE_H
#define NANOGPT_PICKLE_H

#include "base/files.h"
#include "python/value.h"

/* NULL if the pickle is damaged. A persistent id reads as a call of the name "persistent", and
 * an OrderedDict as a dictionary. The result may hold cycles. */
py_value *pickle_read(pool *memory, span pickle);
/* Writes integers, strings and dictionaries of them. */
void pickle_write(buffer *out, const py_value *value);

#endif
