/* Resolves the includes of embedded kernel sources. */
#include "core/embedded.h"

#include <string.h>

/* The number of the embedded file that this line includes, or -1. */
static int included_file(const char *line)
{
    static const char directive[] = "#include \"";
    line += strspn(line, " \t");
    if (strncmp(line, directive, sizeof directive - 1) != 0)
        return -1;
    const char *name = line + sizeof directive - 1;
    size_t length = strcspn(name, "\"\n");
    for (int i = 0; embedded_files[i].name; i++)
        if (strlen(embedded_files[i].name) == length &&
            memcmp(embedded_files[i].name, name, length) == 0)
            return i;
    return -1;
}

/* Recurses at most once for each file. */
static void expand(const char *source, bool *seen, text *out)
{
    while (*source) {
        size_t length = strcspn(source, "\n");
        length += source[length] == '\n';
        int file = included_file(source);
        if (file < 0) {
            text_append(out, source, length);
        } else if (!seen[file]) {
            seen[file] = true;
            expand(embedded_files[file].source, seen, out);
        }
        source += length;
    }
}

void embedded_expand(const char *source, text *out)
{
    int count = 0;
    while (embedded_files[count].name)
        count++;
    bool *seen = NEW_ARRAY(out->memory, bool, count);
    if (seen)
        expand(source, seen, out);
}
