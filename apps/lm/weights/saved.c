/* Reads a saved model's weights by the model's own names, whatever the format. */
#include "apps/lm/weights/saved.h"

#include "apps/lm/tokenizer/files.h"
#include "apps/lm/weights/stacks.h"
#include "core/dtype.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

saved_model *saved_new(pool *memory, const char *path)
{
    saved_model *saved = POOL_NEW(memory, saved_model, 1);
    *saved = (saved_model){.path = path, .facts.best_val_loss = INFINITY, .tensors.memory = memory};
    return saved;
}

const tokenizer *saved_tokenizer(pool *memory, const saved_model *saved)
{
    const model_facts *facts = &saved->facts;
    if (facts->tokenizer)
        return facts->tokenizer;
    if (facts->tokenizer_home)
        return tokenizer_from_model(memory, facts->tokenizer_home);
    int64_t size = facts->config.vocab_size;
    if (model_is_gpt(&facts->config) ? size >= GPT2_VOCABULARY && size <= UINT16_MAX
                                     : saved->resume && is_gpt2_size(size)) {
        /* nanoGPT trains on GPT-2's tokens, with its padding, unless the data names others. */
        if (!saved->resume || !is_gpt2_size(size))
            notice(memory, "%s comes with no tokenizer, so GPT-2's is used", saved->path);
        return tokenizer_from_model(memory, "gpt2");
    }
    if (!saved->resume) {
        refuse(memory->error, "%s has no tokenizer.json or vocab.json beside it", saved->path);
        return NULL;
    }
    const char *name = json_string_value(json_object_get(facts->settings, "dataset"));
    refuse(memory->error,
           "%s has a vocabulary of %" PRId64
           " tokens, which is not GPT-2's, and no data/%s/meta.pkl lists them",
           saved->path, facts->config.vocab_size, name ? name : "NAME");
    return NULL;
}

void saved_list_stops(const saved_model *saved, token_list *stops)
{
    const model_facts *facts = &saved->facts;
    const json_t *named = json_object_get(
        facts->generation ? facts->generation : facts->config.description, "eos_token_id");
    if (json_is_integer(named))
        token_list_add(stops, (int32_t)json_integer_value(named));
    for (size_t i = 0; i < json_array_size(named); i++)
        token_list_add(stops, (int32_t)json_integer_value(json_array_get(named, i)));
}

static bool find_tensor(const saved_model *saved, const char *name, reel_shape shape,
                        stored_tensor *tensor)
{
    const stored_tensor *found = store_find(&saved->tensors, name);
    if (!found && strcmp(name, saved->facts.config.family->design->token_table) == 0 &&
        !saved->facts.config.own_head) /* of tied weights a file may keep either name */
        found = store_find(&saved->tensors, OUTPUT_HEAD);
    if (!found)
        return refuse(saved->tensors.memory->error, "%s: %s: it is missing", saved->path, name);
    *tensor = *found;
    if (!found->supported || found->info.shape.rank != 2)
        return true;
    if (saved->transposes && gpt_is_transposed(name))
        *tensor = stored_tensor_transposed(*found);
    if (strcmp(name, GPT_POSITION_TABLE) == 0 && found->info.shape.sizes[0] > shape.sizes[0])
        *tensor = stored_tensor_first(*found, shape.sizes[0]);
    return true;
}

static const char *shape_text(arena *memory, reel_shape shape)
{
    text sizes = {.memory = memory};
    for (int axis = 0; axis < shape.rank; axis++)
        text_printf(&sizes, "%s%" PRId64, axis ? " x " : "", shape.sizes[axis]);
    return shape.rank ? sizes.data : "one number";
}

static bool check_floats(const stored_tensor *tensor, reel_shape shape, error_slot *error)
{
    const reel_shape *stored = &tensor->info.shape;
    if (!tensor->supported || !dtype_is_real(tensor->info.dtype))
        return refuse(error, "%s: %s: its type is %s, not a float of 16, 32 or 64 bits",
                      tensor->values.path, tensor->info.name, tensor->stored_as);
    if (stored->rank == shape.rank &&
        memcmp(stored->sizes, shape.sizes, (size_t)shape.rank * sizeof(int64_t)) == 0)
        return true;
    arena scratch = {.error = error};
    refuse(error, "%s: %s: it is %s, but the model needs %s", tensor->values.path,
           tensor->info.name, shape_text(&scratch, *stored), shape_text(&scratch, shape));
    arena_release(&scratch);
    return false;
}

/* The index of the first element whose exponent has all its bits set, or else `count`. */
static size_t first_not_finite(const void *values, reel_dtype dtype, size_t count)
{
    /* Adding one to such an exponent carries into the sign, which tests a word's elements at once.
     */
    const uint64_t signs = dtype == REEL_F32 ? 0x8000000080000000U : 0x8000800080008000U;
    const uint64_t ones = signs >> (dtype == REEL_F16 ? 5 : 8);
    const size_t per_word = sizeof signs / dtype_bytes(dtype);
    size_t i = 0;
    for (const char *at = values; i + per_word <= count; at += sizeof signs, i += per_word) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        if (((word & ~signs) + ones) & signs)
            break;
    }
    while (i < count && isfinite(scalar_load(values, dtype, (int64_t)i).real))
        i++;
    return i;
}

static bool read_reals(const stored_tensor *tensor, reel_shape shape, reel_dtype dtype,
                       void *values, error_slot *error)
{
    if (!check_floats(tensor, shape, error) || !stored_tensor_read(tensor, dtype, values, error))
        return false;
    size_t count = tensor->info.bytes / dtype_bytes(tensor->info.dtype);
    size_t i = first_not_finite(values, dtype, count);
    return i == count || refuse(error, "%s: %s: element %zu is %f", tensor->values.path,
                                tensor->info.name, i, scalar_load(values, dtype, (int64_t)i).real);
}

bool read_floats(const stored_tensor *tensor, reel_shape shape, float *values, error_slot *error)
{
    return read_reals(tensor, shape, REEL_F32, values, error);
}

static bool read_tensor(const saved_model *saved, const reel_tensor_info *wanted, void *values)
{
    stored_tensor tensor = {0};
    return find_tensor(saved, wanted->name, wanted->shape, &tensor) &&
           read_reals(&tensor, wanted->shape, wanted->dtype, values, saved->tensors.memory->error);
}

bool saved_read(const saved_model *saved, const reel_tensor_info *parameter, void *values)
{
    if (saved->frozen && !lora_is_parameter(parameter->name))
        saved = saved->frozen;
    if (store_find(&saved->tensors, parameter->name))
        return read_tensor(saved, parameter, values);
    tensor_list parts = stack_parts(saved->tensors.memory, *parameter);
    char *next = values;
    FOR_EACH (part, parts) {
        if (!read_tensor(saved, part, next))
            return false;
        next += part->bytes;
    }
    return true;
}

/* Older code kept causal masks and rotary frequencies among the weights. */
static bool is_derived(const char *name)
{
    return fnmatch("*.attn.bias", name, 0) == 0 || fnmatch("*.attn.masked_bias", name, 0) == 0 ||
           fnmatch("*.rotary_emb.inv_freq", name, 0) == 0;
}

reel_dtype saved_dtype(const saved_model *saved)
{
    reel_dtype common = REEL_F32;
    FOR_EACH (each, saved->tensors.all) {
        const reel_tensor_info *info = &(*each)->info;
        if (is_derived(info->name))
            continue;
        if (!dtype_is_half(info->dtype) || (common != REEL_F32 && info->dtype != common))
            return REEL_F32;
        common = info->dtype;
    }
    return common;
}

/* The two may differ in dtype and in layout. */
static bool have_same_values(const stored_tensor *a, const stored_tensor *b, reel_shape shape,
                             error_slot *error)
{
    if (a->values.descriptor == b->values.descriptor && a->values.start == b->values.start &&
        memcmp(a->strides, b->strides, sizeof a->strides) == 0)
        return true;
    size_t count = (size_t)(shape.sizes[0] * shape.sizes[1]);
    arena scratch = {.error = error};
    float *values = NEW_ARRAY(&scratch, float, 2 * count);
    bool same =
        read_floats(a, shape, values, error) && read_floats(b, shape, values + count, error);
    for (size_t i = 0; same && i < count; i++)
        same = values[i] == values[count + i];
    arena_release(&scratch);
    return same;
}

bool saved_settle_head(saved_model *saved)
{
    error_slot *error = saved->tensors.memory->error;
    model_config *config = &saved->facts.config;
    const stored_tensor *table = store_find(&saved->tensors, config->family->design->token_table);
    const stored_tensor *head = store_find(&saved->tensors, OUTPUT_HEAD);
    reel_shape shape = REEL_SHAPE(config->vocab_size, config->n_embd);
    if (config->own_head || !table || !head)
        return true;
    if (!check_floats(table, shape, error) || !check_floats(head, shape, error))
        return false;
    config->own_head = !have_same_values(table, head, shape, error);
    return error_ok(error);
}

static void mark_used(map *used, const saved_model *saved, const char *name)
{
    const stored_tensor *tensor = store_find(&saved->tensors, name);
    map_set(used, (const void *)&tensor, sizeof tensor, used);
}

bool saved_check_extras(const saved_model *saved, reel_context *ctx)
{
    if (saved->extras == EXTRAS_ARE_STATE)
        return true;
    pool scratch = pool_beside(saved->tensors.memory);
    map used = {.memory = &scratch.arena};
    mark_used(&used, saved, OUTPUT_HEAD);
    for (int i = 0; i < reel_variable_count(ctx); i++) {
        reel_tensor_info info;
        if (reel_describe_variable(ctx, reel_variable_name(ctx, i), &info) != REEL_OK ||
            !info.parameter)
            continue;
        mark_used(&used, saved, info.name);
        tensor_list parts = stack_parts(&scratch, info);
        FOR_EACH (part, parts)
            mark_used(&used, saved, part->name);
    }
    const char *first = NULL;
    int count = 0;
    FOR_EACH (each, saved->tensors.all)
        if (!map_find(&used, (const void *)each, sizeof *each) && !is_derived((*each)->info.name) &&
            count++ == 0)
            first = (*each)->info.name;
    const char *more = count > 1 ? pool_format(&scratch, " and %d more", count - 1) : "";
    if (count && saved->extras == EXTRAS_ARE_REFUSED)
        refuse(scratch.error, "%s holds %s%s, for which the model has no place", saved->path, first,
               more);
    else if (count && reel_rank(ctx) == 0)
        notice(
            &scratch,
            "%s holds %s%s, for which the model has no place; as in transformers, that is left out",
            saved->path, first, more);
    pool_free(&scratch);
    return error_ok(scratch.error);
}

/* Whether the variable takes its values from the files. */
static bool is_loaded(const saved_model *saved, reel_context *ctx, int index,
                      reel_tensor_info *info)
{
    return reel_describe_variable(ctx, reel_variable_name(ctx, index), info) == REEL_OK &&
           info->parameter && (saved->facts.config.lora.rank || !lora_is_parameter(info->name));
}

bool saved_load_weights(const saved_model *saved, reel_context *ctx)
{
    pool scratch = pool_beside(saved->tensors.memory);
    reel_tensor_info info;
    size_t largest = 0;
    for (int i = 0; i < reel_variable_count(ctx); i++)
        if (is_loaded(saved, ctx, i, &info) && info.bytes > largest)
            largest = info.bytes;
    /* One buffer serves all, as touching new pages costs more than reading does. */
    void *values = arena_array(&scratch.arena, largest, 1);
    bool loaded = saved_check_extras(saved, ctx);
    for (int i = 0; loaded && i < reel_variable_count(ctx); i++)
        loaded = !is_loaded(saved, ctx, i, &info) ||
                 (saved_read(saved, &info, values) &&
                  reel_write(ctx, info.name, values, info.bytes) == REEL_OK);
    pool_free(&scratch);
    return context_is_well(ctx, saved->tensors.memory->error) && loaded;
}
