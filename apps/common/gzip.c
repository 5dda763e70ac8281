/* Expands a gzipped file, of one member or of many, with zlib. */
#include "apps/common/gzip.h"

#include <errno.h>
#include <string.h>
#include <zlib.h>

enum { INPUT_BYTES = 8 << 20, GZIP_WRAPPER = 16 };

static bool expand(z_stream *stream, const char *path, span from, FILE *to, error_slot *error)
{
    int status = Z_OK;
    for (size_t at = 0; at < from.size || status != Z_STREAM_END;) {
        if (status == Z_STREAM_END)
            inflateReset(stream);
        unsigned char block[1 << 16];
        size_t offered = from.size - at < INPUT_BYTES ? from.size - at : INPUT_BYTES;
        stream->next_in = (unsigned char *)from.bytes + at;
        stream->avail_in = (unsigned)offered;
        stream->next_out = block;
        stream->avail_out = sizeof block;
        status = inflate(stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return refuse(error, "%s is a damaged gzip file: %s", path,
                          stream->msg ? stream->msg : "it ends too soon");
        size_t size = sizeof block - stream->avail_out;
        if (fwrite(block, 1, size, to) != size)
            return refuse(error, "cannot expand %s into a temporary file: %s", path,
                          strerror(errno));
        size_t reached = at + offered - stream->avail_in;
        if (reached / INPUT_BYTES > at / INPUT_BYTES)
            file_release(from, 0, reached);
        at = reached;
    }
    return true;
}

bool gzip_expand(pool *memory, const char *path, span *contents)
{
    if (contents->size < 2 || memcmp(contents->bytes, "\x1f\x8b", 2) != 0)
        return true;
    z_stream stream = {0};
    if (inflateInit2(&stream, GZIP_WRAPPER + MAX_WBITS) != Z_OK)
        return error_out_of_memory(memory->error);
    FILE *copy = tmpfile();
    bool expanded = copy ? expand(&stream, path, *contents, copy, memory->error)
                         : refuse(memory->error, "cannot expand %s into a temporary file: %s", path,
                                  strerror(errno));
    inflateEnd(&stream);
    expanded = expanded && stream_map(memory, copy, path, contents);
    if (copy)
        fclose(copy);
    return expanded;
}
