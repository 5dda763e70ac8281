/* Naming, listing and joining the ranks' files of a sharded checkpoint. */
#include "formats/sharded_file.h"

#include "core/dtype.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NUMBER_DIGITS = 16 };

/* Beside the file itself, where a symbolic link leads. */
static const char *folder_of(const char *path, arena *memory)
{
    char resolved[PATH_MAX];
    return arena_printf(memory, "%s.parts", realpath(path, resolved) ? resolved : path);
}

static const char *rank_file(sharded_save save, int rank, arena *memory)
{
    const char *folder = folder_of(save.path, memory);
    return folder
               ? arena_printf(memory, "%s/%016" PRIx64 "-%d.safetensors", folder, save.number, rank)
               : NULL;
}

/* 0 unless `spelt` begins with one. */
static uint64_t read_number(const char *spelt)
{
    return strspn(spelt, "0123456789abcdef") == NUMBER_DIGITS ? strtoull(spelt, NULL, 16) : 0;
}

const char *sharded_prepare_rank_file(sharded_save save, int rank, arena *memory)
{
    const char *folder = folder_of(save.path, memory);
    if (folder && mkdir(folder, 0777) != 0 && errno != EEXIST)
        error_set(memory->error, REEL_FILE_ERROR, "cannot make %s: %s", folder, strerror(errno));
    return error_ok(memory->error) ? rank_file(save, rank, memory) : NULL;
}

static json_t *describe(const sharded_tensor *tensor)
{
    json_t *sizes = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        json_array_append_new(sizes, json_integer(tensor->shape.sizes[axis]));
    if (json_array_size(sizes) == (size_t)tensor->shape.rank)
        return json_pack("{so ss si sI}", "shape", sizes, "held_as", tensor->held_as, "parts",
                         tensor->part_count, "run", (json_int_t)tensor->run);
    json_decref(sizes);
    return NULL;
}

const char *sharded_index(sharded_save save, const sharded_tensor *tensors, int count,
                          arena *memory)
{
    for (int rank = 0; rank < save.rank_count && error_ok(memory->error); rank++) {
        const char *path = rank_file(save, rank, memory);
        if (path && access(path, R_OK) != 0)
            error_set(memory->error, REEL_FILE_ERROR,
                      "rank 0 cannot see %s; a sharded checkpoint needs a folder that all ranks "
                      "share",
                      path);
    }
    char number[NUMBER_DIGITS + 1];
    (void)snprintf(number, sizeof number, "%016" PRIx64, save.number);
    json_t *index = json_pack("{ss si s{}}", "save", number, "ranks", save.rank_count, "tensors");
    json_t *listed = json_object_get(index, "tensors");
    for (int i = 0; i < count; i++)
        json_object_set_new(listed, tensors[i].name, describe(&tensors[i]));
    char *spelt =
        json_object_size(listed) == (size_t)count ? json_dumps(index, JSON_COMPACT) : NULL;
    const char *kept = spelt ? arena_string(memory, spelt) : NULL;
    if (!spelt)
        error_out_of_memory(memory->error);
    free(spelt);
    json_decref(index);
    return error_ok(memory->error) ? kept : NULL;
}

static bool is_rank_file(const char *name)
{
    if (!read_number(name) || name[NUMBER_DIGITS] != '-')
        return false;
    const char *rank = name + NUMBER_DIGITS + 1;
    return strcmp(rank + strspn(rank, "0123456789"), ".safetensors") == 0;
}

void sharded_remove(const char *path, uint64_t number, bool others)
{
    arena memory = {.error = &(error_slot){0}};
    const char *folder = folder_of(path, &memory);
    DIR *listing = folder ? opendir(folder) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (is_rank_file(entry->d_name) && (read_number(entry->d_name) != number) == others)
            unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing) {
        closedir(listing);
        rmdir(folder); /* if that was all */
    }
    arena_release(&memory);
}

typedef struct {
    sharded_file *opened;
    const safetensors *own;
    arena *memory;
} joining;

static bool damaged(const joining *job, const char *name, const char *reason)
{
    return error_set(job->memory->error, REEL_FILE_ERROR,
                     "%s is not a whole sharded checkpoint: \"%s\" %s", job->own->file.path, name,
                     reason);
}

static bool read_entry(const joining *job, const char *name, json_t *entry, sharded_tensor *out)
{
    json_t *sizes = NULL;
    json_int_t parts = 0, run = 0;
    *out = (sharded_tensor){.name = name};
    bool valid = json_unpack(entry, "{so ss sI sI}", "shape", &sizes, "held_as", &out->held_as,
                             "parts", &parts, "run", &run) == 0 &&
                 json_is_array(sizes) && json_array_size(sizes) <= REEL_MAX_RANK && parts >= 1 &&
                 parts <= job->opened->rank_files.count && (parts == 1 || run > 0);
    for (size_t axis = 0; valid && axis < json_array_size(sizes); axis++) {
        valid = json_is_integer(json_array_get(sizes, axis));
        out->shape.sizes[out->shape.rank++] = json_integer_value(json_array_get(sizes, axis));
    }
    out->part_count = (int)parts;
    out->run = parts > 1 ? run : 0;
    return valid || damaged(job, name, "lacks a proper shape, held_as, parts or run");
}

/* The stretches of each part follow one another in the order of their ranks, and must fill it. */
static bool join_stretches(const joining *job, const sharded_tensor *listed, stored_tensor *whole)
{
    int ranks = job->opened->rank_files.count;
    range_stretch *stretches = NEW_ARRAY(job->memory, range_stretch, ranks);
    uint64_t *filled = NEW_ARRAY(job->memory, uint64_t, listed->part_count);
    if (!stretches || !filled)
        return false;
    whole->values = (file_range){job->own->file.path, .descriptor = -1, .stretches = stretches};
    for (int rank = 0; rank < ranks; rank++) {
        const stored_tensor *held =
            safetensors_find(job->opened->rank_files.items[rank], listed->held_as);
        if (!held)
            continue;
        if (!held->supported || (whole->supported && held->info.dtype != whole->info.dtype))
            return damaged(job, listed->name, "has parts of an unknown dtype, or of several");
        whole->supported = true;
        whole->info.dtype = held->info.dtype;
        whole->stored_as = held->stored_as;
        int part = rank % listed->part_count;
        uint64_t tooth = (uint64_t)listed->run * dtype_bytes(held->info.dtype);
        stretches[whole->values.stretch_count++] = (range_stretch){
            {filled[part], held->info.bytes, tooth, tooth * listed->part_count, tooth * part},
            held->values};
        filled[part] += held->info.bytes;
        whole->values.bytes += held->info.bytes;
    }
    uint64_t total = whole->values.bytes, each = total / (uint64_t)listed->part_count;
    uint64_t elements = each / dtype_bytes(whole->info.dtype);
    bool fills =
        whole->supported && stored_tensor_place(whole, NULL, whole->values, 0) &&
        whole->info.bytes == total &&
        (!listed->run || ((uint64_t)listed->run <= elements && elements % listed->run == 0));
    for (int part = 0; part < listed->part_count; part++)
        fills &= filled[part] == each;
    return fills || damaged(job, listed->name, "has parts that do not make up its shape");
}

static bool open_rank_files(const joining *job, sharded_save save)
{
    error_slot *error = job->memory->error;
    for (int rank = 0; rank < save.rank_count; rank++) {
        const char *path = rank_file(save, rank, job->memory);
        safetensors *file = path ? NEW(job->memory, safetensors) : NULL;
        if (file && access(path, F_OK) != 0)
            return error_set(error, REEL_FILE_ERROR,
                             "%s is a sharded checkpoint, and lacks %s; move or rename that folder "
                             "with it",
                             save.path, path);
        if (!file || !LIST_PUSH(job->memory, job->opened->rank_files, file) ||
            !safetensors_open(file, path, job->memory))
            return false;
    }
    return true;
}

static bool follow_index(const joining *job, json_t *index)
{
    const char *number = "", *name;
    json_t *listed = NULL, *entry;
    json_int_t ranks = 0;
    if (json_unpack(index, "{ss sI so}", "save", &number, "ranks", &ranks, "tensors", &listed) !=
            0 ||
        !read_number(number) || ranks < 1 || ranks > INT_MAX || !json_is_object(listed))
        return damaged(job, SHARDS_KEY, "lacks a proper save, ranks or tensors");
    if (!open_rank_files(job, (sharded_save){job->own->file.path, read_number(number), (int)ranks}))
        return false;
    json_object_foreach (listed, name, entry) {
        sharded_tensor facts;
        stored_tensor *whole = NEW(job->memory, stored_tensor);
        if (!whole || !read_entry(job, name, entry, &facts))
            return false;
        whole->info = (reel_tensor_info){arena_string(job->memory, name), .shape = facts.shape};
        if (!whole->info.name || !join_stretches(job, &facts, whole) ||
            !LIST_PUSH(job->memory, job->opened->tensors, whole))
            return false;
    }
    return true;
}

bool sharded_open(sharded_file *opened, const safetensors *own, arena *memory)
{
    const char *spelt = safetensors_metadata(own, SHARDS_KEY);
    const char *version = safetensors_metadata(own, "reel.version");
    if (!spelt || !version || strcmp(version, SHARDED_VERSION) != 0)
        return true;
    json_t *index = json_loads(spelt, JSON_REJECT_DUPLICATES, NULL);
    bool joined = follow_index(&(joining){opened, own, memory}, index);
    json_decref(index);
    return joined;
}

void sharded_close(sharded_file *opened)
{
    FOR_EACH (file, opened->rank_files)
        safetensors_close(*file);
}
