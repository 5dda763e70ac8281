/* What goes around a document's own tokens. */
#pragma once

#include "apps/lm/tokenizer/tokenizer.h"

/* Encodes a text, or a part of one. Its start gets the tokens that the tokenizer puts before a
 * prompt, and its end the end-of-text token, unless the text spells them itself. */
bool document_encode(token_encoder *encoder, span source, bool starts, bool ends, token_list *out);
