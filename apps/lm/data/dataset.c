/* Opens, checks and draws from token files. */
#include "apps/lm/data/dataset.h"

#include "formats/file_range.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* An llm.c shard starts with 256 int32: a magic number, a version and the count of tokens. */
enum { HEADER_BYTES = 1024, GPT2_MAGIC = 20240520, LLAMA_MAGIC = 20240801 };
enum { CHECKED_BYTES = 256 << 20, CHECKED_RUN = 1 << 19, RESIDENT_TOKENS = 8 << 20 };

static bool read_header(shard *part, uint64_t magic, error_slot *error)
{
    span file = part->tokens;
    if (file.size < HEADER_BYTES)
        return refuse(error, "%s has %zu bytes, but an llm.c shard's header takes %d", part->path,
                      file.size, HEADER_BYTES);
    uint64_t version = little_endian(file.bytes + 4, 4);
    uint64_t known_version = magic == GPT2_MAGIC ? 1 : 7;
    uint64_t count = little_endian(file.bytes + 8, 4);
    part->is_llama = magic == LLAMA_MAGIC;
    part->width = magic == GPT2_MAGIC ? 2 : 4;
    part->tokens = (span){file.bytes + HEADER_BYTES, file.size - HEADER_BYTES};
    if (version != known_version)
        return refuse(
            error, "%s is an llm.c shard of version %" PRIu64 "; only version %" PRIu64 " is known",
            part->path, version, known_version);
    if (count * part->width != part->tokens.size)
        return refuse(error, "%s should hold %" PRIu64 " tokens by its header, but holds %zu",
                      part->path, count, part->tokens.size / part->width);
    return true;
}

/* Ids of 32 or 64 bits that are read as 16 show as ids with all but zeros between them. This gives
 * the bytes that each seems to take, judging by both ends of the file. */
static size_t apparent_width(span file)
{
    enum { LEAST_BYTES = 64, SAMPLE_BYTES = 1 << 16, WIDE_VOCABULARY = 1 << 19 };
    size_t sample = file.size / 2 < SAMPLE_BYTES ? file.size / 2 : SAMPLE_BYTES;
    for (size_t width = 8; width > 2 && file.size >= LEAST_BYTES; width /= 2) {
        uint64_t most = 0;
        for (size_t at = 0; file.size % width == 0 && at < sample; at += width) {
            most |= little_endian(file.bytes + at, width);
            most |= little_endian(file.bytes + file.size - at - width, width);
        }
        /* With a small alphabet the high halves are small too, but then so are the low ones. */
        if (most > 0 && most < WIDE_VOCABULARY && (most <= UINT16_MAX || most & 0x8000))
            return width;
    }
    return 2;
}

static bool check_plain_file(const shard *part, int token_bits, error_slot *error)
{
    static const char numpy_mark[] = "\x93NUMPY";
    span file = part->tokens;
    if (file.size >= strlen(numpy_mark) && memcmp(file.bytes, numpy_mark, strlen(numpy_mark)) == 0)
        return refuse(error,
                      "%s has the header of a NumPy .npy file; write the ids alone, with tofile()",
                      part->path);
    if (file.size % 2)
        return refuse(error, "%s has an odd number of bytes (%zu), but tokens take two each",
                      part->path, file.size);
    if (file.size % part->width)
        return refuse(error, "%s has %zu bytes, which is no whole number of %d-bit ids", part->path,
                      file.size, token_bits);
    size_t bits = token_bits ? 16 : 8 * apparent_width(file);
    return bits == 16 || refuse(error,
                                "%s seems to hold %zu-bit ids, not 16-bit ones; set token_bits to "
                                "%zu, or to 16 if that is wrong",
                                part->path, bits, bits);
}

static bool open_shard(pool *memory, const char *path, bool needs_header, int token_bits,
                       shard *part)
{
    *part = (shard){.path = path, .width = token_bits ? (size_t)token_bits / 8 : 2};
    if (!file_map(memory, path, &part->tokens))
        return false;
    span file = part->tokens;
    uint64_t magic = file.size >= 8 ? little_endian(file.bytes, 4) : 0;
    bool has_magic = magic == GPT2_MAGIC || magic == LLAMA_MAGIC;
    /* Two tokens can spell the magic number, but hardly with a small version after them. */
    if (has_magic && (needs_header || little_endian(file.bytes + 4, 4) < 256)) {
        if (!read_header(part, magic, memory->error))
            return false;
    } else if (needs_header) {
        return refuse(memory->error, "%s is not an llm.c shard: it starts with %" PRIu64 ", not %d",
                      path, magic, GPT2_MAGIC);
    } else if (!check_plain_file(part, token_bits, memory->error)) {
        return false;
    }
    part->count = (int64_t)(part->tokens.size / part->width);
    return true;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const shard *)a)->path, ((const shard *)b)->path);
}

/* llm.c's names: tiny_shakespeare_val.bin, fineweb_train_000001.bin. */
static const char *shard_pattern(pool *memory, const char *name)
{
    return pool_format(memory, "?(*_)%s?(_+([0-9])).bin", name);
}

static bool open_shards(pool *memory, const char *folder, const char *name, split *data)
{
    const char *pattern = shard_pattern(memory, name);
    DIR *listing = opendir(folder);
    if (!listing)
        return refuse(memory->error, "cannot read the folder %s: %s", folder, strerror(errno));
    bool opened = true;
    size_t capacity = 0;
    for (const struct dirent *entry; opened && (entry = readdir(listing));) {
        if (fnmatch(pattern, entry->d_name, FNM_EXTMATCH | FNM_PERIOD) != 0)
            continue;
        data->shards =
            pool_reserve(memory, data->shards, &capacity, data->count + 1, sizeof(shard));
        opened = open_shard(memory, path_join(memory, folder, entry->d_name), true, 0,
                            &data->shards[data->count++]);
    }
    closedir(listing);
    data->absent = data->count == 0;
    if (data->absent)
        return refuse(memory->error, "%s is missing, and no llm.c shard is named *_%s_*.bin",
                      path_join(memory, folder, pool_format(memory, "%s.bin", name)), name);
    qsort(data->shards, data->count, sizeof(shard), compare_paths);
    return opened;
}

static bool open_split(pool *memory, const char *folder, const char *name, int token_bits,
                       split *data)
{
    const char *path = path_join(memory, folder, pool_format(memory, "%s.bin", name));
    if (!path_exists(path))
        return open_shards(memory, folder, name, data);
    data->shards = POOL_NEW(memory, shard, 1);
    data->count = 1;
    return open_shard(memory, path, false, token_bits, data->shards);
}

bool holds_token_files(pool *memory, const char *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    const char *pattern = shard_pattern(memory, "@(train|val)");
    const struct dirent *entry;
    while ((entry = readdir(listing)) &&
           fnmatch(pattern, entry->d_name, FNM_EXTMATCH | FNM_PERIOD) != 0)
        ;
    bool holds = entry != NULL;
    closedir(listing);
    return holds;
}

bool check_token_bits(int64_t token_bits, error_slot *error)
{
    return (token_bits % 16 == 0 && token_bits != 48) ||
           refuse(error, "token_bits is %" PRId64 ", but must be 16, 32, 64 or 0", token_bits);
}

bool dataset_open(pool *memory, const char *folder, int token_bits, dataset *data)
{
    *data = (dataset){0};
    if (!meta_read(memory, folder, &data->meta))
        return false;
    token_bits = token_bits ? token_bits : data->meta.token_bits;
    return open_split(memory, folder, "train", token_bits, &data->train) &&
           open_split(memory, folder, "val", token_bits, &data->val);
}

static uint64_t token_at(const shard *part, int64_t index)
{
    const unsigned char *at = part->tokens.bytes + (size_t)index * part->width;
    return part->width == 2 ? at[0] | (uint32_t)at[1] << 8 : little_endian(at, part->width);
}

static bool check_ids(const split *data, const shard *part, int64_t start, int64_t stop,
                      error_slot *error)
{
    for (int64_t i = start; i < stop; i++)
        if (token_at(part, i) >= (uint64_t)data->vocab_size)
            return refuse(error,
                          "%s: token %" PRId64 " has the id %" PRIu64
                          ", but the vocabulary has %" PRId64 " tokens (ids 0 to %" PRId64 ")",
                          part->path, i, token_at(part, i), data->vocab_size, data->vocab_size - 1);
    return true;
}

/* Mapped pages would otherwise pile up until the process seems as large as its data. */
static void release(const split *data, const shard *part, int64_t start, int64_t stop)
{
    if (data->tokens > RESIDENT_TOKENS)
        file_release(part->tokens, (size_t)start * part->width, (size_t)stop * part->width);
}

static bool check_shard(const split *data, const shard *part, error_slot *error)
{
    int64_t stride = CHECKED_RUN * (1 + (data->tokens * (int64_t)part->width - 1) / CHECKED_BYTES);
    for (int64_t start = 0; start < part->count; start += stride) {
        int64_t stop = start + CHECKED_RUN < part->count ? start + CHECKED_RUN : part->count;
        if (!check_ids(data, part, start, stop, error))
            return false;
        release(data, part, start, stop);
    }
    return true;
}

bool split_check(split *data, int64_t block_size, int64_t vocab_size, error_slot *error)
{
    *data = (split){data->shards, data->count, .block_size = block_size, .vocab_size = vocab_size};
    const shard *longest = data->shards;
    for (shard *part = data->shards; part < data->shards + data->count; part++) {
        part->first_window = data->windows;
        data->windows += part->count > block_size ? part->count - block_size : 0;
        data->tokens += part->count;
        longest = part->count > longest->count ? part : longest;
    }
    if (data->windows == 0)
        return refuse(
            error, "%s has %" PRId64 " tokens, but block_size %" PRId64 " needs at least %" PRId64,
            longest->path, longest->count, block_size, block_size + 1);
    for (size_t i = 0; i < data->count; i++)
        if (!check_shard(data, &data->shards[i], error))
            return false;
    return true;
}

bool split_examples(pool *memory, const split *data, example_list *all)
{
    *all = (example_list){0};
    for (const shard *part = data->shards; part < data->shards + data->count; part++) {
        if (!check_ids(data, part, 0, part->count, memory->error))
            return false;
        int32_t *ids = POOL_NEW(memory, int32_t, part->count);
        for (int64_t i = 0; i < part->count; i++)
            ids[i] = (int32_t)token_at(part, i);
        LIST_PUSH(&memory->arena, *all, (example){ids, ids, part->count});
    }
    return true;
}

static const shard *shard_of_window(const split *data, int64_t window)
{
    size_t low = 0;
    for (size_t high = data->count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(data->shards[middle].first_window <= window ? &low : &high) = middle;
    }
    return &data->shards[low];
}

int64_t split_epoch_rows(const split *data, int64_t length)
{
    return data->packed ? data->packed->row_count : data->tokens / length;
}

bool split_batch(const split *data, batch_key key, int64_t rows, int32_t *inputs, int32_t *targets,
                 error_slot *error)
{
    uint64_t state = scramble(scramble(scramble(0, key.seed), key.stream), key.index);
    for (int64_t row = 0; row < rows; row++) {
        int64_t window = (int64_t)(scramble(state, (uint64_t)row) % (uint64_t)data->windows);
        const shard *part = shard_of_window(data, window);
        int64_t start = window - part->first_window;
        int64_t stop = start + data->block_size;
        if (!check_ids(data, part, start, stop + 1, error))
            return false;
        for (int64_t i = start; i < stop; i++) {
            *inputs++ = (int32_t)token_at(part, i);
            *targets++ = (int32_t)token_at(part, i + 1);
        }
        release(data, part, start, stop);
    }
    return true;
}
