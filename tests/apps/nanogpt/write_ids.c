/* write_ids MODEL EXPORTED PROMPT...: prints each prompt's ids on a line, for the comparison with
 * `transformers`, and writes the model's tokenizer into the folder EXPORTED. It fails if a prompt
 * gives other ids when it is cut at every place where the tokenizer allows that. */
#include "apps/lm/tokenizer/files.h"

#include <stdlib.h>

static bool check_cuts(token_encoder *encoder, const char *prompt, const token_list *whole)
{
    const tokenizer *tokens = encoder->tokenizer;
    const unsigned char *bytes = (const unsigned char *)prompt;
    token_list ids = {.memory = encoder->memory};
    token_list_extend(&ids, &tokens->before_prompt);
    for (size_t start = 0, stop = 1; bytes[start]; stop++) {
        if (bytes[stop] && !tokenizer_allows_cut(tokens, bytes[stop - 1], bytes[stop]))
            continue;
        encoder->continues = start > 0;
        encoder_run(encoder, (span){bytes + start, stop - start}, &ids);
        start = stop;
    }
    token_list_extend(&ids, &tokens->after_prompt);
    bool same = ids.count == whole->count;
    for (size_t i = 0; same && i < ids.count; i++)
        same = ids.ids[i] == whole->ids[i];
    return same ||
           refuse(encoder->memory->error, "cutting changes the ids of %s",
                  json_shown(encoder->memory, pool_own_json(encoder->memory, json_string(prompt))));
}

int main(int argc, char **argv)
{
    error_slot error = {0};
    pool memory = pool_new(&error, NULL);
    const tokenizer *tokens = argc > 2 ? tokenizer_from_model(&memory, argv[1]) : NULL;
    bool well =
        tokens && folder_make(&memory, argv[2]) && tokenizer_export(&memory, tokens, argv[2]);
    token_encoder encoder = {tokens, .memory = &memory};
    for (int i = 3; well && i < argc; i++) {
        token_list ids = {.memory = &memory};
        well = tokenizer_encode(tokens, argv[i], &ids) && check_cuts(&encoder, argv[i], &ids);
        for (size_t at = 0; at < ids.count; at++)
            printf("%d ", ids.ids[at]);
        putchar('\n');
    }
    if (!well)
        fprintf(stderr, "%s\n", error.message);
    pool_free(&memory);
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
