/* write_ids MODEL EXPORTED PROMPT...: prints each prompt's ids on a line, for the comparison with
 * `transformers`, and writes the model's tokenizer into the folder EXPORTED. */
#include "apps/lm/tokenizer/files.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
    error_slot error = {0};
    pool memory = pool_new(&error, NULL);
    const tokenizer *tokens = argc > 2 ? tokenizer_from_model(&memory, argv[1]) : NULL;
    bool well =
        tokens && folder_make(&memory, argv[2]) && tokenizer_export(&memory, tokens, argv[2]);
    for (int i = 3; well && i < argc; i++) {
        token_list ids = {.memory = &memory};
        well = tokenizer_encode(tokens, argv[i], &ids);
        for (size_t at = 0; at < ids.count; at++)
            printf("%d ", ids.ids[at]);
        putchar('\n');
    }
    if (!well)
        fprintf(stderr, "%s\n", error.message);
    pool_free(&memory);
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
