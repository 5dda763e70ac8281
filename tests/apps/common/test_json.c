/* JSON as Python writes it. */
#include "tests/apps/fixture.h"

static void zero_characters_and_huge_integers_are_read(void **state)
{
    write_text("in",
               "\xef\xbb\xbf{\"a\\u0000\": \"\\\\u0000\\\"\\u0000\", \"limit\": "
               "1000000000000000019884624838656,\r\n"
               "\"digits\": [\"1000000000000000019884624838656\", 0.50000000000000000000000]}");
    const json_t *json = file_read_json(*state, "in");
    assert_done(json);
    assert_true(json_number_value(json_object_get(json, "limit")) == 1e30);
    assert_string_equal(json_spell(*state, json, JSON_COMPACT),
                        "{\"a\\u0000\":\"\\\\u0000\\\"\\u0000\",\"limit\":1e30,\"digits\":["
                        "\"1000000000000000019884624838656\",0.5]}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(zero_characters_and_huge_integers_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
