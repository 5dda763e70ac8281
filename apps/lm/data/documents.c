/* Frames documents. */
#include "apps/lm/data/documents.h"

#include <ctype.h>
#include <string.h>

static bool starts_with(span source, span piece)
{
    return piece.size && source.size >= piece.size &&
           memcmp(source.bytes, piece.bytes, piece.size) == 0;
}

/* A text that a chat template rendered often has a line end after its last token. */
static bool has_ended(const tokenizer *with, const token_list *out, size_t start)
{
    size_t stop = out->count;
    span last = stop > start ? with->pieces[out->ids[stop - 1]] : (span){0};
    stop -= last.size == 1 && isspace(last.bytes[0]);
    return stop > start && out->ids[stop - 1] == with->end_of_text;
}

bool document_encode(token_encoder *encoder, span source, bool starts, bool ends, token_list *out)
{
    const tokenizer *with = encoder->tokenizer;
    if (ends && with->end_of_text < 0)
        return refuse(encoder->memory->error,
                      "the tokenizer has no eos_token to end a document with");
    const token_list *before = &with->before_prompt;
    if (starts && before->count && !starts_with(source, with->pieces[before->ids[0]]))
        token_list_extend(out, before);
    size_t start = out->count;
    if (!encoder_run(encoder, source, out))
        return false;
    if (ends && !has_ended(with, out, start))
        token_list_add(out, with->end_of_text);
    return true;
}
