/* write_examples MODEL FILE: prints each example's ids on one line and its labels on the next, for
 * the comparison with `transformers`. */
#include "apps/lm/data/examples.h"
#include "apps/lm/tokenizer/files.h"

#include <stdlib.h>

static void print_line(const int32_t *numbers, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        printf("%d%c", numbers[i], i + 1 < count ? ' ' : '\n');
}

int main(int argc, char **argv)
{
    error_slot error = {0};
    pool memory = pool_new(&error, NULL);
    const tokenizer *tokens = argc == 3 ? tokenizer_from_model(&memory, argv[1]) : NULL;
    corpus files;
    example_set read = {0};
    bool well = tokens && corpus_open(&memory, (const char *[]){argv[2]}, 1, &files, NULL) &&
                examples_read(&memory, &files, (example_rules){tokens, tokens->count, true}, &read);
    for (int i = 0; well && i < read.examples.count; i++) {
        print_line(read.examples.items[i].ids, read.examples.items[i].count);
        print_line(read.examples.items[i].labels, read.examples.items[i].count);
    }
    if (!well)
        fprintf(stderr, "%s\n", error.message);
    pool_free(&memory);
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
