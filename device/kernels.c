/* The cache holds two kinds of entry: a translation unit's binary, and for each kernel the key of a
 * unit that has it. So a program finds a kernel whichever program first compiled it. */
#include "device/kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/embedded.h"
#include "device/parallel.h"
#include "device/shared.h"

/* A compiler call costs about as much as a few small kernels, and its time can grow faster than its
 * input. */
enum { MOST_COMPILERS = 16, FEWEST_IN_UNIT = 2, MOST_IN_UNIT = 48 };

/* Each has its own arena and error slot, because units are built on several threads. */
typedef struct {
    error_slot error;
    arena memory;
    LIST(int) kernels; /* to compile; none if it came from the cache */
    size_t source_bytes;
    device_module *module;
    text binary;     /* kept only for an export */
    int exported_as; /* its number there, plus one */
    bool stored;
} unit;

typedef enum { TO_LOAD, TO_CACHE, TO_EXPORT, TO_FIND } purpose;

struct kernel_set {
    device *on;
    error_slot error;
    arena memory;
    LIST(unit *) units;

    /* Only while loading. */
    const kernel_source *sources;
    int count;
    purpose wanted;
    cache_key *keys; /* of the sources alone */
    unit **unit_of;
    int first_to_build;
};

static unit *add_unit(kernel_set *set)
{
    unit *added = NEW(&set->memory, unit);
    if (!added || !LIST_PUSH(&set->memory, set->units, added))
        return NULL;
    added->memory.error = &added->error;
    return added;
}

static cache_key key_of(kernel_set *set, const char *source)
{
    arena memory = {.error = &set->error};
    text expanded = {.memory = &memory};
    embedded_expand(source, &expanded);
    cache_key key = cache_key_add((cache_key){0}, text_string(&expanded), expanded.length);
    arena_release(&memory);
    return key;
}

static cache_key built_by(const char *toolchain, cache_key source)
{
    return cache_key_add(source, toolchain, strlen(toolchain));
}

/* A binary that does not load is a miss like any other. */
static unit *load_cached_unit(kernel_set *set, cache_key key)
{
    error_slot ignored = {0};
    arena memory = {.error = &ignored};
    text binary = {.memory = &memory};
    unit *found = cache_load(&set->on->shared->cache, key, &binary) ? add_unit(set) : NULL;
    if (found && set->wanted == TO_EXPORT) {
        found->binary.memory = &set->memory;
        text_append(&found->binary, binary.data, binary.length);
    } else if (found && set->wanted == TO_LOAD) {
        found->module = set->on->does->load(set->on, binary.data, binary.length, &ignored);
        found = found->module ? found : NULL;
    }
    arena_release(&memory);
    return found;
}

/* An export must not hand out the kernels of other programs, so it can take from the cache only
 * what has a unit to itself. That is worth it for templates, which are slow. */
static bool goes_alone(const kernel_set *set, int kernel)
{
    const kernel_source *source = &set->sources[kernel];
    return source->alone || (source->family && set->wanted == TO_EXPORT);
}

static cache_key unit_key(const kernel_set *set, const int *kernels, int count)
{
    cache_key key = built_by(set->on->toolchain, (cache_key){0});
    for (int i = 0; i < count; i++)
        key = cache_key_add(key, &set->keys[kernels[i]], sizeof key);
    return key;
}

static bool find_unit_key(kernel_set *set, int kernel, cache_key *key)
{
    if (set->wanted == TO_EXPORT) {
        *key = unit_key(set, &kernel, 1);
        return goes_alone(set, kernel);
    }
    const char *toolchain = set->on->toolchain[0] ? set->on->toolchain : set->on->any_toolchain;
    text pointer = {.memory = &set->memory};
    if (!cache_load(&set->on->shared->cache, built_by(toolchain, set->keys[kernel]), &pointer) ||
        pointer.length != sizeof *key)
        return false;
    memcpy(key, pointer.data, sizeof *key);
    return true;
}

static void find_cached(kernel_set *set)
{
    map seen = {.memory = &set->memory};
    for (int i = 0; i < set->count && error_ok(&set->error); i++) {
        set->keys[i] = key_of(set, set->sources[i].source);
        cache_key key;
        if (!find_unit_key(set, i, &key))
            continue;
        set->unit_of[i] = map_find(&seen, &key, sizeof key);
        if (!set->unit_of[i] && (set->unit_of[i] = load_cached_unit(set, key)))
            map_set(&seen, &key, sizeof key, set->unit_of[i]);
    }
}

static void assign(kernel_set *set, int kernel, unit *to)
{
    if (!to || !LIST_PUSH(&set->memory, to->kernels, kernel))
        return;
    to->source_bytes += strlen(set->sources[kernel].source);
    set->unit_of[kernel] = to;
}

static int compiler_count(void)
{
    return processor_count() < MOST_COMPILERS ? processor_count() : MOST_COMPILERS;
}

static int shared_unit_count(int kernels)
{
    int most = (kernels + FEWEST_IN_UNIT - 1) / FEWEST_IN_UNIT;
    int fewest = (kernels + MOST_IN_UNIT - 1) / MOST_IN_UNIT;
    int wanted = compiler_count() < most ? compiler_count() : most;
    return wanted > fewest ? wanted : fewest;
}

static bool is_missing_of(const kernel_set *set, int kernel, const char *family)
{
    const char *own = set->sources[kernel].family;
    return !set->unit_of[kernel] && (own && family ? strcmp(own, family) == 0 : own == family);
}

/* Each kernel goes to the lightest unit. */
static void divide_family(kernel_set *set, const char *family)
{
    int sharing = 0;
    for (int i = 0; i < set->count; i++)
        sharing += is_missing_of(set, i, family);
    int first = set->units.count;
    for (int i = shared_unit_count(sharing); i > 0; i--)
        add_unit(set);
    for (int i = 0; i < set->count && error_ok(&set->error); i++) {
        if (!is_missing_of(set, i, family))
            continue;
        unit *lightest = set->units.items[first];
        for (int j = first + 1; j < set->units.count; j++) {
            if (set->units.items[j]->source_bytes < lightest->source_bytes)
                lightest = set->units.items[j];
        }
        assign(set, i, lightest);
    }
}

/* The slowest units come first, so that they start first. */
static void divide_missing(kernel_set *set)
{
    for (int i = 0; i < set->count; i++)
        if (!set->unit_of[i] && goes_alone(set, i))
            assign(set, i, add_unit(set));
    divide_family(set, NULL);
    for (int i = 0; i < set->count && error_ok(&set->error); i++)
        if (!set->unit_of[i])
            divide_family(set, set->sources[i].family);
}

static bool store_unit(const kernel_set *set, const unit *built, const text *binary)
{
    const device *on = set->on;
    const disk_cache *cache = &on->shared->cache;
    cache_key key = unit_key(set, built->kernels.items, built->kernels.count);
    bool stored = cache_store(cache, key, binary->data, binary->length);
    FOR_EACH (kernel, built->kernels) {
        cache_key source = set->keys[*kernel];
        stored = stored && cache_store(cache, built_by(on->toolchain, source), &key, sizeof key);
        if (stored && on->any_toolchain[0])
            cache_store(cache, built_by(on->any_toolchain, source), &key, sizeof key);
    }
    return stored;
}

static void build_unit(void *data, int index)
{
    const kernel_set *set = data;
    device *on = set->on;
    unit *self = set->units.items[set->first_to_build + index];
    text joined = {.memory = &self->memory}, source = joined, binary = joined;
    FOR_EACH (kernel, self->kernels)
        text_printf(&joined, "%s\n", set->sources[*kernel].source);
    embedded_expand(text_string(&joined), &source);
    if (error_ok(&self->error) && on->does->build(on, text_string(&source), &binary)) {
        self->stored = store_unit(set, self, &binary);
        if (set->wanted == TO_LOAD)
            self->module = on->does->load(on, binary.data, binary.length, &self->error);
    }
    if (set->wanted == TO_EXPORT)
        self->binary = binary;
    else
        arena_release(&self->memory);
}

static void warn_of_cache(device *on)
{
    const disk_cache *cache = &on->shared->cache;
    if (on->shared->warned_of_cache || cache->limit_bytes == 0)
        return;
    on->shared->warned_of_cache = true;
    device_warn(on, CACHE_WARNING, cache->path, cache_problem(cache));
}

static bool build_missing(kernel_set *set)
{
    device_shared *shared = set->on->shared;
    int count = set->units.count - set->first_to_build;
    parallel_for(count, compiler_count(), build_unit, set);
    int compiled = 0;
    for (int i = 0; i < count; i++) {
        const unit *built = set->units.items[set->first_to_build + i];
        if (!error_ok(&built->error) && built->kernels.count == 1)
            return error_set(&set->error, built->error.status, "kernel %s: %s",
                             set->sources[built->kernels.items[0]].name, built->error.message);
        if (!error_adopt(&set->error, &built->error))
            return false;
        if (!built->stored)
            warn_of_cache(set->on);
        compiled += built->kernels.count;
    }
    shared->kernels_compiled += compiled;
    shared->kernels_from_cache += set->count - compiled;
    return true;
}

static kernel_set *gather(device *on, const kernel_source *sources, int count, purpose wanted)
{
    kernel_set *set = device_share(on) ? malloc(sizeof *set) : NULL;
    if (!set) {
        error_out_of_memory(on->error);
        return NULL;
    }
    *set = (kernel_set){.on = on, .sources = sources, .count = count, .wanted = wanted};
    set->memory.error = &set->error;
    set->keys = NEW_ARRAY(&set->memory, cache_key, count);
    set->unit_of = NEW_ARRAY(&set->memory, unit *, count);
    find_cached(set);
    set->first_to_build = set->units.count;
    if (error_ok(&set->error) && wanted == TO_FIND)
        return set;
    if (error_ok(&set->error))
        divide_missing(set);
    if (error_ok(&set->error) && build_missing(set))
        return set;
    error_adopt(on->error, &set->error);
    kernels_free(set);
    return NULL;
}

kernel_set *kernels_load(device *on, const kernel_source *sources, int count,
                         device_function **functions)
{
    kernel_set *set = gather(on, sources, count, TO_LOAD);
    for (int i = 0; set && i < count; i++) {
        functions[i] =
            on->does->find(on, set->unit_of[i]->module, sources[i].name, sources[i].shared_bytes);
        if (!functions[i]) {
            kernels_free(set);
            return NULL;
        }
    }
    return set;
}

bool kernels_compile(device *on, const kernel_source *sources, int count)
{
    kernel_set *set = gather(on, sources, count, TO_CACHE);
    bool compiled = set != NULL;
    kernels_free(set);
    return compiled;
}

bool kernels_are_cached(device *on, const kernel_source *sources, int count)
{
    kernel_set *set = gather(on, sources, count, TO_FIND);
    bool cached = set != NULL;
    for (int i = 0; cached && i < count; i++)
        cached = set->unit_of[i] != NULL;
    kernels_free(set);
    return cached;
}

bool kernels_export(device *on, const kernel_source *sources, int count, arena *memory,
                    binary_list *binaries, int *binary_numbers)
{
    kernel_set *set = gather(on, sources, count, TO_EXPORT);
    for (int i = 0; set && i < count; i++) {
        unit *holder = set->unit_of[i];
        if (!holder->exported_as) {
            kernel_binary copy = {arena_copy(memory, holder->binary.data, holder->binary.length),
                                  holder->binary.length};
            LIST_PUSH(memory, *binaries, copy);
            holder->exported_as = binaries->count;
        }
        binary_numbers[i] = holder->exported_as - 1;
    }
    kernels_free(set);
    return error_ok(on->error) && error_ok(memory->error);
}

void kernels_free(kernel_set *set)
{
    if (!set)
        return;
    FOR_EACH (loaded, set->units) {
        if ((*loaded)->module)
            set->on->does->unload(set->on, (*loaded)->module);
        arena_release(&(*loaded)->memory);
    }
    arena_release(&set->memory);
    free(set);
}

bool kernels_refused(error_slot *error, const char *compiler, const char *log)
{
    enum { MOST_LINES = 3, MOST_BYTES = 800 };
    log = log[0] ? log : "it gave no reason";
    const char *start = strstr(log, "error");
    start = start ? start : log;
    while (start > log && start[-1] != '\n')
        start--;
    int length = 0;
    for (int lines = 0; start[length] && length < MOST_BYTES; length++) {
        if (start[length] == '\n' && (++lines == MOST_LINES || !start[length + 1]))
            break;
    }
    return error_set(error, REEL_UNSUPPORTED, "%s could not compile a kernel: %.*s", compiler,
                     length, start);
}
