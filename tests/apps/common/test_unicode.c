/* Printing text that arrives in pieces. */
#include "tests/apps/fixture.h"

#include "apps/common/unicode.h"

static void characters_split_between_tokens_print_whole(void **state)
{
    utf8_printer printer = {.stream = fopen("printed", "w")};
    const char *pieces[] = {"a\xf0\x9f", "\xa6", "\x8a\xe7\x8b", "b\xff\xe0\x80\xed\x9f",
                            "\xbf\xc3"};
    for (int i = 0; i < COUNT_OF(pieces); i++)
        utf8_print(&printer, (span){(const unsigned char *)pieces[i], strlen(pieces[i])});
    utf8_print_end(&printer);
    fclose(printer.stream);
    assert_string_equal(read_text(*state, "printed"), "a🦊\uFFFDb\uFFFD\uFFFD\uFFFD\uD7FF\uFFFD");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(characters_split_between_tokens_print_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
