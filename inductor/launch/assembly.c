/* Adds buffers, kernels and launches to a program. */
#include "inductor/launch/assembly.h"

#include <inttypes.h>
#include <string.h>

static view new_buffer(site *at, buffer_kind kind, reel_dtype dtype, const shape *extents)
{
    return view_in_new_buffer(view_dense(NULL, dtype, extents), kind, at->origin,
                              at->assembly->program, at->memory);
}

view site_scratch(site *at, reel_dtype dtype, const shape *extents)
{
    return new_buffer(at, BUFFER_TEMPORARY, dtype, extents);
}

void site_note_spare_bytes(site *at, size_t bytes)
{
    program *code = at->assembly->program;
    code->spare_bytes = bytes > code->spare_bytes ? bytes : code->spare_bytes;
}

view site_spare_scratch(site *at, reel_dtype dtype, const shape *extents)
{
    const view made = site_scratch(at, dtype, extents);
    site_note_spare_bytes(at, made.buffer->bytes);
    return made;
}

view site_result(site *at, int number)
{
    const view *result = &at->results[number];
    return result->buffer ? *result : site_scratch(at, result->dtype, &result->shape);
}

view *site_shared_scratch(site *at, const char *contents)
{
    view *known = map_find(&at->assembly->shared, contents, strlen(contents));
    if (!known)
        map_set(&at->assembly->shared, contents, strlen(contents), known = NEW(at->memory, view));
    return known;
}

view site_counters(site *at, reel_dtype dtype, const shape *extents)
{
    view counters = new_buffer(at, BUFFER_DATA, dtype, extents);
    counters.buffer->data = arena_array(at->memory, counters.buffer->bytes, 1);
    return counters;
}

view site_device_dim(site *at, int dim)
{
    const size_dim described = size_dim_at(at->assembly->program->sizes, dim);
    view *home = site_shared_scratch(at, described.name);
    if (!home->buffer) {
        *home = new_buffer(at, BUFFER_DATA, REEL_I64, &no_axes);
        home->buffer->data = arena_copy(at->memory, &described.most, sizeof described.most);
    }
    return *home;
}

bool site_seldom_runs(const site *at, size blocks)
{
    if (!size_is_on_device(blocks))
        return false;
    const size_table *sizes = at->assembly->program->sizes;
    int64_t *dims = NEW_ARRAY(at->memory, int64_t, size_dim_count(sizes));
    for (int dim = 0; dim < size_dim_count(sizes); dim++)
        dims[dim] = size_dim_at(sizes, dim).on_device ? 0 : size_dim_at(sizes, dim).most;
    return size_evaluate(blocks, dims) == 0;
}

view site_fault_record(site *at, const node *check)
{
    assembly *work = at->assembly;
    view *record = map_find(&work->checks, (const void *)&check, sizeof(node *));
    if (record)
        return *record;
    const shape words = {1, {size_of(sizeof(fault_record) / sizeof(int64_t))}};
    if (!work->faults)
        work->faults = new_buffer(at, BUFFER_FAULTS, REEL_I64, &words).buffer;
    record = NEW(at->memory, view);
    *record = view_dense(work->faults, REEL_I64, &words);
    record->offset = size_mul(words.sizes[0], size_of(work->program->checks.count));
    LIST_PUSH(at->memory, work->program->checks, check);
    work->faults->bytes = (size_t)work->program->checks.count * sizeof(fault_record);
    map_set(&work->checks, (const void *)&check, sizeof(node *), record);
    return *record;
}

static launch *new_launch(site *at)
{
    program *into = at->assembly->program;
    launch *made = NEW(at->memory, launch);
    *made = (launch){.id = into->launches.count, .phase = at->phase, .origin = at->origin};
    LIST_PUSH(at->memory, into->launches, made);
    return made;
}

const kernel *site_adopt_kernel(site *at, const kernel *named)
{
    kernel *known = map_find(&at->assembly->kernels, named->name, strlen(named->name));
    if (known)
        return known;
    known = arena_copy(at->memory, named, sizeof *named);
    known->id = at->assembly->program->kernels.count;
    LIST_PUSH(at->memory, at->assembly->program->kernels, known);
    map_set(&at->assembly->kernels, named->name, strlen(named->name), known);
    return known;
}

/* The name comes from the content alone, so that other programs find the kernel in the cache. */
static const kernel *intern_kernel(site *at, const kernel *code)
{
    const char *key = arena_printf(at->memory, "%d %zu %d %s", code->threads, code->shared_bytes,
                                   code->cluster, code->source);
    kernel named = *code;
    named.name = arena_printf(at->memory, "%s_%010" PRIx64, code->name,
                              hash_bytes(0, key, strlen(key)) >> 24);
    const kernel *known = map_find(&at->assembly->kernels, named.name, strlen(named.name));
    if (known)
        return known;
    text source = {.memory = at->memory};
    const char *rest = code->source;
    for (const char *mark; (mark = strchr(rest, '$')); rest = mark + 1) {
        text_append(&source, rest, (size_t)(mark - rest));
        text_printf(&source, "%s", named.name);
    }
    text_append(&source, rest, strlen(rest));
    named.source = text_string(&source);
    return site_adopt_kernel(at, &named);
}

launch *site_kernel(site *at, const kernel *code, size blocks)
{
    if (at->options->target.cuda && size_most(blocks) > INT32_MAX)
        error_escape(at->memory->error, REEL_UNSUPPORTED,
                     "%s needs %" PRId64 " blocks, and a GPU launches at most %d", at->origin,
                     size_most(blocks), INT32_MAX);
    launch *made = new_launch(at);
    made->kernel = intern_kernel(at, code);
    made->blocks = blocks;
    return made;
}

void site_record_use(site *at, launch *by, buffer *used, bool writes)
{
    if (!used || used->kind == BUFFER_FAULTS) /* a report orders nothing */
        return;
    FOR_EACH (use, by->uses) {
        if (use->buffer == used) {
            use->writes |= writes;
            return;
        }
    }
    LIST_PUSH(at->memory, by->uses, (buffer_use){used, writes});
}

void site_pass_view(site *at, launch *to, const view *tensor, bool writes)
{
    size bytes = size_mul(tensor->offset, size_of((int64_t)dtype_bytes(tensor->dtype)));
    argument pointer = {.kind = tensor->buffer ? PASS_POINTER : PASS_SIZE,
                        .buffer = tensor->buffer,
                        .value = bytes};
    LIST_PUSH(at->memory, to->arguments, pointer);
    site_record_use(at, to, tensor->buffer, writes);
}

void site_pass_size(site *at, launch *to, size value)
{
    LIST_PUSH(at->memory, to->arguments, (argument){.kind = PASS_SIZE, .value = value});
}

int site_dim_words(const site *at)
{
    int dims = size_dim_count(at->assembly->program->sizes);
    return dims ? dims : 1;
}

void site_pass_dims(site *at, launch *to)
{
    size_table *sizes = at->assembly->program->sizes;
    if (!size_dim_count(sizes))
        site_pass_size(at, to, size_of(0));
    for (int dim = 0; dim < size_dim_count(sizes); dim++) {
        if (size_dim_at(sizes, dim).on_device)
            LIST_PUSH(at->memory, to->arguments,
                      (argument){.kind = PASS_POINTER, .buffer = site_device_dim(at, dim).buffer});
        else
            site_pass_size(at, to, size_of_dim(sizes, dim));
    }
}

void site_pass_tensor_map(site *at, launch *to, const tensor_map *map, bool writes)
{
    argument described = {.kind = PASS_TENSOR_MAP,
                          .buffer = map->tensor.buffer,
                          .map = arena_copy(at->memory, map, sizeof *map)};
    LIST_PUSH(at->memory, to->arguments, described);
    site_record_use(at, to, map->tensor.buffer, writes);
}

launch *site_call(site *at, const view *operands, int count, int written)
{
    launch *made = new_launch(at);
    made->call = at->op;
    for (int i = 0; i < count; i++) {
        LIST_PUSH(at->memory, made->operands, operands[i]);
        site_record_use(at, made, operands[i].buffer, i >= count - written);
        if (operands[i].buffer)
            made->bytes += view_bytes(&operands[i]);
    }
    return made;
}
