/* Cuts a mapped file into passages that can be worked on apart: its JSON records, or pieces of its
 * text. */
#pragma once

#include "apps/lm/data/corpus.h"
#include "apps/lm/tokenizer/tokenizer.h"

enum { PIECE_BYTES = 1 << 19 };

typedef struct {
    const char *path;
    size_t line, offset; /* where it starts */
    span bytes;
    bool is_record;
    bool ends_file; /* of a text */
} passage;

/* Start one with its first five fields, or fewer. */
typedef struct {
    const char *path;
    span file;
    bool has_records;
    const tokenizer *tokenizer; /* which says where a text may be cut; NULL for any character */
    size_t forced_cut;          /* an offset at which a piece must end, or 0 */
    size_t at, lines;           /* how much has been read */
    enum { UNREAD, IN_LINES, IN_ARRAY, IN_SEQUENCE } layout;
    char line_end;
} passage_reader;

/* False at the end of the file, and on failure. */
bool passage_next(passage_reader *reader, passage *next, error_slot *error);

/* NULL, with no error, unless the file starts with a JSON object, whatever its name. */
const json_t *corpus_first_record(pool *memory, const corpus *files);
