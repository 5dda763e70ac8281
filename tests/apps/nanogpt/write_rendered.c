/* write_rendered FILE: given a JSON object of "templates" and "variables", prints a line of JSON
 * for each template, for the comparison with Jinja: its output, or null if it is refused. */
#include "apps/lm/template/template.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
    error_slot error = {0};
    pool memory = pool_new(&error, NULL);
    const json_t *given = argc == 2 ? file_read_json(&memory, argv[1]) : NULL;
    const json_t *templates = json_object_get(given, "templates");
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const template_node *tree =
            template_parse(&memory, json_string_value(json_array_get(templates, i)));
        const char *output =
            tree ? template_render(&memory, tree, json_object_get(given, "variables"), NULL) : NULL;
        puts(json_spell(&memory, pool_own_json(&memory, json_pack("s?", output)), 0));
        error_clear(&error);
    }
    pool_free(&memory);
    return given ? EXIT_SUCCESS : EXIT_FAILURE;
}
