/* Reading a graph from the JSON of torch/_export/serde/schema.py, where a union is an object with
 * one key. */
#include "import/fx.h"

#include "core/map.h"
#include "core/text.h"

#include <jansson.h>
#include <math.h>
#include <reel/tape.h>
#include <string.h>

enum { DEEPEST_REGION = 64, LAYOUT_STRIDED = 7 };

typedef struct {
    const char *path;
    arena *memory;
    int depth;
    fx_graph *graph;
    const json_t *types; /* of its tensors, by name */
    map slots;
} reader;

void fx_damaged(const char *path, error_slot *error, const char *format, ...)
{
    char reason[512];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    error_escape(error, REEL_FILE_ERROR, "%s is damaged: %s", path, reason);
}

static const json_t *typed(const reader *from, const json_t *value, json_type type,
                           const char *what)
{
    if (!value || json_typeof(value) != type)
        fx_damaged(from->path, from->memory->error, "\"%s\" is missing, or of the wrong kind",
                   what);
    return value;
}

static const json_t *field(const reader *from, const json_t *object, const char *key,
                           json_type type)
{
    return typed(from, json_object_get(object, key), type, key);
}

static const char *copy_string(const reader *from, const json_t *value, const char *what)
{
    return arena_string(from->memory, json_string_value(typed(from, value, JSON_STRING, what)));
}

/* A size that depends on data has no sample, and reads as 0. */
static int64_t read_size(const reader *from, const json_t *size, const char **symbol)
{
    const json_t *expression = json_object_get(size, "as_expr");
    if (expression && symbol)
        *symbol = copy_string(from, json_object_get(expression, "expr_str"), "expr_str");
    int64_t value = json_integer_value(
        expression ? json_object_get(json_object_get(expression, "hint"), "as_int")
                   : field(from, size, "as_int", JSON_INTEGER));
    if (value < 0 || value > REEL_MAX_ELEMENTS)
        fx_damaged(from->path, from->memory->error, "a tensor has a size or stride of %lld",
                   (long long)value);
    return value;
}

static void set_dtype(fx_type *type, json_int_t code)
{
    enum { SHORT = 3 };
    static const int codes[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, exported,   \
              ...)                                                                                 \
    [REEL_##id] = (exported),
#include "core/dtypes.def"
#undef DTYPE
    };
    type->unsupported = code >= 9 && code <= 11 ? "complex numbers" : "a dtype that reel lacks";
    for (int dtype = 0; dtype < COUNT_OF(codes); dtype++)
        if (codes[dtype] == code)
            *type = (fx_type){.dtype = (reel_dtype)dtype};
    if (code == SHORT)
        *type = (fx_type){.dtype = REEL_I32, .is_short = true};
}

fx_type fx_read_type(const json_t *meta, const char *path, arena *memory)
{
    const reader from = {.path = path, .memory = memory};
    const json_t *sizes = field(&from, meta, "sizes", JSON_ARRAY);
    const json_t *strides = field(&from, meta, "strides", JSON_ARRAY);
    fx_type type = {0};
    set_dtype(&type, json_integer_value(field(&from, meta, "dtype", JSON_INTEGER)));
    if (json_integer_value(field(&from, meta, "layout", JSON_INTEGER)) != LAYOUT_STRIDED)
        type.unsupported = "a sparse layout";
    if (json_array_size(sizes) > REEL_MAX_RANK)
        type.unsupported = "more than 8 axes";
    if (type.unsupported)
        return type;
    type.shape.rank = (int)json_array_size(sizes);
    for (int axis = 0; axis < type.shape.rank; axis++) {
        type.shape.sizes[axis] = read_size(&from, json_array_get(sizes, axis), &type.symbols[axis]);
        type.strides[axis] = read_size(&from, json_array_get(strides, axis), NULL);
    }
    type.offset = read_size(&from, json_object_get(meta, "storage_offset"), NULL);
    type.requires_grad = json_is_true(json_object_get(meta, "requires_grad"));
    return type;
}

bool fx_is_contiguous(const fx_type *type)
{
    double dense = 1;
    for (int axis = type->shape.rank - 1; axis >= 0; axis--) {
        if (type->shape.sizes[axis] != 1 && (double)type->strides[axis] != dense)
            return false;
        dense *= (double)type->shape.sizes[axis];
    }
    return true;
}

bool fx_is_static(const fx_type *type)
{
    for (int axis = 0; axis < type->shape.rank; axis++)
        if (type->symbols[axis])
            return false;
    return true;
}

static fx_value read_slot(reader *from, const json_t *named, bool tensor, bool defines)
{
    const char *name = json_string_value(typed(from, named, JSON_STRING, "name"));
    fx_slot *slot = map_find(&from->slots, name, strlen(name));
    if (defines == (slot != NULL))
        fx_damaged(from->path, from->memory->error, "\"%.100s\" is %s", name,
                   defines ? "defined twice" : "used before it is defined");
    if (slot) {
        slot->uses++;
        return (fx_value){.kind = FX_SLOT, .slot = slot};
    }
    slot = NEW(from->memory, fx_slot);
    *slot =
        (fx_slot){.name = arena_string(from->memory, name), .number = from->graph->slot_count++};
    if (tensor) {
        fx_type type = fx_read_type(json_object_get(from->types, name), from->path, from->memory);
        slot->type = arena_copy(from->memory, &type, sizeof type);
    }
    map_set(&from->slots, name, strlen(name), slot);
    return (fx_value){.kind = FX_SLOT, .slot = slot};
}

/* JSON has no infinities, so PyTorch writes them as words. */
static double read_real(const reader *from, const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value);
    const char *word = json_string_value(typed(from, value, JSON_STRING, "as_float"));
    if (strcmp(word, "Infinity") == 0 || strcmp(word, "-Infinity") == 0)
        return word[0] == '-' ? -INFINITY : INFINITY;
    if (strcmp(word, "NaN") != 0)
        fx_damaged(from->path, from->memory->error, "\"%.20s\" is not a number", word);
    return NAN;
}

static fx_graph *read_graph(const json_t *graph, const char *path, arena *memory, int depth);
static fx_value read_union(reader *from, const json_t *choice, bool defines);

static fx_value read_item(reader *from, const char *tag, const json_t *item, bool defines)
{
    if (strcmp(tag, "as_tensor") == 0 || strcmp(tag, "as_name") == 0) {
        bool tensor = tag[3] == 't';
        return read_slot(from, tensor ? json_object_get(item, "name") : item, tensor, defines);
    }
    if (strncmp(tag, "as_sym_", 7) == 0 || strcmp(tag, "as_optional_tensor") == 0)
        return read_union(from, item, defines);
    if (strcmp(tag, "as_int") == 0 || strcmp(tag, "as_scalar_type") == 0)
        return (fx_value){.kind = FX_INT,
                          .integer = json_integer_value(typed(from, item, JSON_INTEGER, tag))};
    if (strcmp(tag, "as_float") == 0)
        return (fx_value){.kind = FX_REAL, .real = read_real(from, item)};
    if (strcmp(tag, "as_bool") == 0)
        return (fx_value){.kind = FX_BOOL, .integer = json_is_true(item)};
    if (strcmp(tag, "as_string") == 0)
        return (fx_value){.kind = FX_STRING, .string = copy_string(from, item, tag)};
    if (strcmp(tag, "as_graph") == 0)
        return (fx_value){.kind = FX_GRAPH,
                          .graph = read_graph(json_object_get(item, "graph"), from->path,
                                              from->memory, from->depth + 1)};
    static const char *const meaningless[] = {"as_none", "as_device", "as_layout",
                                              "as_memory_format"};
    for (int i = 0; i < COUNT_OF(meaningless); i++)
        if (strcmp(tag, meaningless[i]) == 0)
            return (fx_value){.kind = FX_NONE};
    return (fx_value){.kind = FX_OTHER};
}

/* A list's tag is the plural of its items'. */
static fx_value read_union(reader *from, const json_t *choice, bool defines)
{
    if (json_object_size(choice) != 1)
        fx_damaged(from->path, from->memory->error, "an argument is not of one kind");
    void *only = json_object_iter((json_t *)choice);
    const char *tag = json_object_iter_key(only);
    const json_t *content = json_object_iter_value(only);
    if (!json_is_array(content) || !tag[0])
        return read_item(from, tag, content, defines);
    char *singular = arena_string(from->memory, tag);
    singular[strlen(singular) - 1] = '\0';
    fx_value list = {.kind = FX_LIST, .count = (int)json_array_size(content)};
    list.items = NEW_ARRAY(from->memory, fx_value, list.count);
    for (int i = 0; i < list.count; i++)
        list.items[i] = read_item(from, singular, json_array_get(content, i), defines);
    return list;
}

static fx_values read_flat(reader *from, const json_t *owner, const char *key, bool defines)
{
    const json_t *list = field(from, owner, key, JSON_ARRAY);
    fx_values flat = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        fx_value value = read_union(from, json_array_get(list, i), defines);
        if (value.kind != FX_LIST)
            LIST_PUSH(from->memory, flat, value);
        for (int item = 0; item < value.count; item++)
            LIST_PUSH(from->memory, flat, value.items[item]);
    }
    return flat;
}

/* The stack is "key,path,class;key,path,class", with the innermost module last. */
static const char *read_module(const reader *from, const json_t *node)
{
    const char *stack =
        json_string_value(json_object_get(json_object_get(node, "metadata"), "nn_module_stack"));
    const char *last = stack ? strrchr(stack, ';') : NULL;
    const char *path = stack ? strchr(last ? last : stack, ',') : NULL;
    if (!path || strncmp(path, ",_empty_nn_module_stack", 23) == 0)
        return "";
    size_t length = strcspn(path + 1, ",");
    return arena_printf(from->memory, "%.*s", length < 200 ? (int)length : 200, path + 1);
}

static fx_node read_node(reader *from, const json_t *json)
{
    static const char prefix[] = "torch.ops.";
    fx_node node = {.target = copy_string(from, json_object_get(json, "target"), "target"),
                    .module = read_module(from, json)};
    if (strncmp(node.target, prefix, strlen(prefix)) == 0)
        node.target += strlen(prefix);
    const json_t *inputs = field(from, json, "inputs", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        fx_argument argument = {copy_string(from, json_object_get(input, "name"), "name"),
                                read_union(from, json_object_get(input, "arg"), false)};
        LIST_PUSH(from->memory, node.arguments, argument);
    }
    node.results = read_flat(from, json, "outputs", true);
    return node;
}

static fx_graph *read_graph(const json_t *graph, const char *path, arena *memory, int depth)
{
    if (depth > DEEPEST_REGION)
        fx_damaged(path, memory->error, "its regions are nested more than %d deep", DEEPEST_REGION);
    reader from = {.path = path,
                   .memory = memory,
                   .depth = depth,
                   .graph = NEW(memory, fx_graph),
                   .types = json_object_get(graph, "tensor_values"),
                   .slots = {.memory = memory}};
    from.graph->inputs = read_flat(&from, graph, "inputs", true);
    const json_t *nodes = field(&from, graph, "nodes", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        fx_node node = read_node(&from, json_array_get(nodes, i));
        LIST_PUSH(memory, from.graph->nodes, node);
    }
    from.graph->outputs = read_flat(&from, graph, "outputs", false);
    return from.graph;
}

fx_graph *fx_read_graph(const json_t *graph, const char *path, arena *memory)
{
    return read_graph(graph, path, memory, 0);
}
