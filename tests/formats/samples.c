/* Builds and damages sample files. */
#include "tests/formats/samples.h"

#include "core/text.h"
#include "tests/support/compare.h"

#include <stdio.h>
#include <string.h>

static void add_numbers(text *to, size_t width, size_t count, const size_t *numbers)
{
    for (size_t i = 0; i < count; i++)
        text_append(to, (const char *)&numbers[i], width);
}

sample sample_zip(arena *memory, const sample *entries, int count)
{
    text file = {.memory = memory};
    text directory = {.memory = memory};
    for (const sample *entry = entries; entry < entries + count; entry++) {
        size_t size = entry->bytes;
        size_t name = strlen(entry->name);
        add_numbers(&directory, 4, 10,
                    (size_t[]){0x02014b50, 0, 0, 0, 0, size, size, name | 12 << 16, 0, 0});
        add_numbers(&directory, 2, 3, (size_t[]){0, 0xffff, 0xffff});
        text_append(&directory, entry->name, name);
        add_numbers(&directory, 4, 3, (size_t[]){1 | 8 << 16, file.length, 0});
        add_numbers(&file, 2, 15,
                    (size_t[15]){0x4b50, 0x0403, [9] = size, [11] = size, [13] = name});
        text_append(&file, entry->name, name);
        text_append(&file, entry->data, size);
    }
    add_numbers(
        &directory, 2, 11,
        (size_t[]){0x4b50, 0x0605, 0, 0, count, count, directory.length, 0, file.length, 0, 0});
    text_append(&file, directory.data, directory.length);
    return (sample){"a/inner", file.data, file.length};
}

static size_t draw(uint64_t *random, size_t limit)
{
    *random = *random * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*random >> 33) % limit;
}

sample sample_damaged(arena *memory, sample good, uint64_t *random)
{
    static const unsigned char telling[] = "\0\1\2\x7f\x80\xff\\\n'\"({[}])-9.:,";
    unsigned char *bytes = arena_copy(memory, good.data, good.bytes);
    size_t size = good.bytes;
    for (size_t edits = 1 + draw(random, 3); edits > 0 && size > 0; edits--) {
        size_t at = draw(random, size);
        size_t from = draw(random, size);
        size_t run = 1 + draw(random, 8);
        size_t room = size - (at > from ? at : from);
        size_t kind = draw(random, 16);
        if (kind == 0)
            size = at;
        else if (kind < 3)
            memset(bytes + at, 0xff, run < room ? run : room);
        else if (kind < 7)
            memmove(bytes + at, bytes + from, run < room ? run : room);
        else
            bytes[at] = kind < 12 ? telling[draw(random, sizeof telling)]
                                  : (unsigned char)draw(random, 256);
    }
    return (sample){good.name, bytes, size};
}

void sample_write(sample contents, const char *path)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_true(contents.bytes == 0 || fwrite(contents.data, contents.bytes, 1, file) == 1);
    assert_int_equal(fclose(file), 0);
}
