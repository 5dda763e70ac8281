/* nanogpt prepare: turns texts into token files, and prints nanoGPT's lines about them. */
#include "apps/nanogpt/commands.h"

#include "apps/lm/data/prepare.h"
#include "apps/lm/data/records.h"
#include "apps/nanogpt/sources.h"

#include <libgen.h>
#include <string.h>

enum { MAX_LISTED_CHARACTERS = 500 };

static void report(pool *memory, const prepared *result)
{
    const tokenizer *used = result->tokenizer;
    printf("length of dataset in characters: %s\n", pool_grouped(memory, result->characters));
    if (!used->rules && used->count <= MAX_LISTED_CHARACTERS) {
        fputs("all the unique characters: ", stdout);
        for (int64_t id = 0; id < used->count; id++) {
            span piece = used->pieces[id];
            if (id != used->end_of_text && piece.size &&
                (piece.bytes[0] >= ' ' || piece.bytes[0] == '\n'))
                fwrite(piece.bytes, 1, piece.size, stdout);
        }
        putchar('\n');
    }
    printf("vocab size: %s\n", pool_grouped(memory, used->count));
    printf("train has %s tokens\n", pool_grouped(memory, result->train_tokens));
    printf("val has %s tokens\n", pool_grouped(memory, result->val_tokens));
}

bool command_prepare(pool *memory, const settings *given)
{
    if (!given->operands.count)
        return refuse(memory->error,
                      "prepare needs a text file: nanogpt prepare TEXT_FILE --out_dir=DIR");
    const char *path = given->operands.items[0];
    const char *beside =
        path_is_folder(path) ? path : dirname(pool_string(memory, path, strlen(path)));
    const tokenizer *chosen;
    corpus train;
    corpus val;
    prepared result;
    if (!choose_tokenizer(memory, given->tokenizer, &chosen) ||
        !corpus_open(memory, given->operands.items, given->operands.count, &train, &val))
        return false;
    const char *warning = corpus_settle_form(memory, &train, true);
    if (warning)
        notice(memory, "%s", warning);
    if (!prepare_corpus(memory, &train, &val, chosen, given->out_dir[0] ? given->out_dir : beside,
                        &result))
        return false;
    if (!corpus_is_one_text(&train))
        printf("documents: %s\n", pool_grouped(memory, result.documents));
    report(memory, &result);
    return true;
}
