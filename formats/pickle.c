/* A pickle is a program for a stack machine; pickletools in Python's library documents its
 * opcodes. This machine builds values and has no way to call anything. */
#include "formats/pickle.h"

#include <string.h>

enum { MAX_PICKLE_BYTES = 16 << 20 }; /* tensors' contents lie outside the pickle */

typedef enum {
    MARK = '(',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_TUPLE = ')',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    BINUNICODE8 = 0x8d,
    BINBYTES8 = 0x8e,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
} opcode;

/* The bytes of the little-endian number that follows each opcode. */
static const unsigned char argument_widths[256] = {
    [BINFLOAT] = 8,       [BININT] = 4,          [BININT1] = 1,     [BININT2] = 2,
    [BINSTRING] = 4,      [SHORT_BINSTRING] = 1, [BINUNICODE] = 4,  [BINBYTES] = 4,
    [SHORT_BINBYTES] = 1, [BINGET] = 1,          [LONG_BINGET] = 4, [BINPUT] = 1,
    [LONG_BINPUT] = 4,    [PROTO] = 1,           [LONG1] = 1,       [SHORT_BINUNICODE] = 1,
    [BINUNICODE8] = 8,    [BINBYTES8] = 8,       [FRAME] = 8,
};

typedef struct {
    arena *memory;
    const char *path;
    const unsigned char *input;
    size_t bytes, at;
    bool has_more;  /* the file goes on past the limit */
    py_value stack; /* NULL is a mark */
    py_value memo;
    py_value *ids;
    py_value *result;
} machine;

static _Noreturn void fail(const machine *vm, const char *reason)
{
    error_escape(vm->memory->error, REEL_FILE_ERROR, "%s: not a readable pickle at byte %zu: %s",
                 vm->path, vm->at, reason);
}

static const unsigned char *take(machine *vm, uint64_t bytes)
{
    if (bytes > vm->bytes - vm->at)
        fail(vm, vm->has_more ? "it is longer than the limit of 16 MiB" : "it is cut short");
    vm->at += bytes;
    return vm->input + vm->at - bytes;
}

static py_value *value_at(const machine *vm, int depth)
{
    py_value *value = py_item(&vm->stack, vm->stack.count - depth);
    if (!value)
        fail(vm, "a value is missing");
    return value;
}

/* Moves the top `count` values into a list. */
static py_value *pop_list(machine *vm, int count)
{
    py_value *list = py_new(vm->memory, PY_LIST);
    for (int depth = count; depth > 0; depth--)
        py_append(vm->memory, list, value_at(vm, depth));
    vm->stack.count -= count;
    return list;
}

static py_value *pop_to_mark(machine *vm)
{
    int start = vm->stack.count;
    while (start > 0 && vm->stack.items[start - 1])
        start--;
    if (start == 0)
        fail(vm, "a mark is missing");
    py_value *list = pop_list(vm, vm->stack.count - start);
    vm->stack.count--;
    return list;
}

/* Items for an object of some other class are dropped: only plain containers are ever read. */
static void extend(machine *vm, py_kind kind, const py_value *items)
{
    py_value *container = value_at(vm, 1);
    if ((container->kind != kind && container->kind != PY_CALL) ||
        (kind == PY_DICT && items->count % 2))
        fail(vm, arena_printf(vm->memory, "the items do not fit %s", py_type_name(container)));
    for (int i = 0; container->kind == kind && i < items->count; i++)
        py_append(vm->memory, container, items->items[i]);
}

static py_value *take_string(machine *vm, py_kind kind, uint64_t bytes)
{
    py_value *value = py_string(vm->memory, (const char *)take(vm, bytes), bytes);
    value->kind = kind;
    return value;
}

static py_value *take_long(machine *vm, uint64_t width)
{
    if (width > 8) /* such as a random generator's state, which nothing here reads */
        return take_string(vm, PY_BYTES, width);
    const unsigned char *bytes = take(vm, width);
    uint64_t bits = little_endian(bytes, width);
    if (width > 0 && width < 8 && bytes[width - 1] >= 0x80)
        bits |= UINT64_MAX << (8 * width);
    return py_int(vm->memory, (int64_t)bits);
}

static py_value *big_endian_float(const machine *vm, uint64_t reversed)
{
    uint64_t bits = __builtin_bswap64(reversed);
    double real;
    memcpy(&real, &bits, sizeof real);
    return py_float(vm->memory, real);
}

static const char *take_line(machine *vm)
{
    const unsigned char *start = vm->input + vm->at;
    const unsigned char *end = memchr(start, '\n', vm->bytes - vm->at);
    const char *line =
        take_string(vm, PY_STRING, end ? (uint64_t)(end - start) : UINT64_MAX)->string;
    take(vm, 1);
    return line;
}

static py_value *global_name(machine *vm, opcode code)
{
    const py_value *parts = code == STACK_GLOBAL ? pop_list(vm, 2) : NULL;
    const char *module = parts ? parts->items[0]->string : take_line(vm);
    const char *member = parts ? parts->items[1]->string : take_line(vm);
    py_value *name = py_new(vm->memory, PY_NAME);
    name->string = arena_printf(vm->memory, "%.100s.%.100s", module, member);
    return name;
}

static py_value *pop_call(machine *vm)
{
    py_value *call = pop_list(vm, 2);
    call->kind = PY_CALL;
    bool is_dict = strcmp(call->items[0]->string, "collections.OrderedDict") == 0;
    return is_dict ? py_new(vm->memory, PY_DICT) : call;
}

static py_value *pop_persistent(machine *vm)
{
    py_value *name = py_new(vm->memory, PY_NAME);
    name->string = "persistent";
    py_value *call = py_new(vm->memory, PY_CALL);
    py_append(vm->memory, call, name);
    py_append(vm->memory, call, value_at(vm, 1));
    py_append(vm->memory, vm->ids, value_at(vm, 1));
    vm->stack.count--;
    return call;
}

static void remember(machine *vm, uint64_t index)
{
    py_value *value = value_at(vm, 1);
    if (index > vm->at) /* each entry takes bytes of input, which bounds the table */
        fail(vm, "a memo index is out of range");
    while ((uint64_t)vm->memo.count <= index)
        py_append(vm->memory, &vm->memo, NULL);
    vm->memo.items[index] = value;
}

static py_value *recall(const machine *vm, uint64_t index)
{
    py_value *value = py_item(&vm->memo, (int64_t)index);
    if (!value)
        fail(vm, "it refers to a value that it never stored");
    return value;
}

/* What an opcode pushes. */
static py_value *build(machine *vm, opcode code, uint64_t argument)
{
    switch (code) {
    case MARK:
        return NULL;
    case NONE:
        return py_new(vm->memory, PY_NONE);
    case NEWTRUE:
    case NEWFALSE:
        return py_bool(vm->memory, code == NEWTRUE);
    case BININT:
    case BININT1:
    case BININT2:
        return py_int(vm->memory, (int32_t)argument);
    case LONG1:
        return take_long(vm, argument);
    case BINFLOAT:
        return big_endian_float(vm, argument);
    case BINSTRING:
    case SHORT_BINSTRING:
    case BINUNICODE:
    case SHORT_BINUNICODE:
    case BINUNICODE8:
        return take_string(vm, PY_STRING, argument);
    case BINBYTES:
    case SHORT_BINBYTES:
    case BINBYTES8:
        return take_string(vm, PY_BYTES, argument);
    case EMPTY_LIST:
    case EMPTY_TUPLE:
    case EMPTY_SET:
        return py_new(vm->memory, PY_LIST);
    case EMPTY_DICT:
        return py_new(vm->memory, PY_DICT);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return pop_list(vm, 1 + (int)code - TUPLE1);
    case TUPLE:
    case FROZENSET:
        return pop_to_mark(vm);
    case GLOBAL:
    case STACK_GLOBAL:
        return global_name(vm, code);
    case REDUCE:
    case NEWOBJ:
        return pop_call(vm);
    case BINPERSID:
        return pop_persistent(vm);
    case BINGET:
    case LONG_BINGET:
        return recall(vm, argument);
    default:
        fail(vm,
             arena_printf(vm->memory, "opcode 0x%02x is not one of protocols 2 to 5 for plain data",
                          (unsigned)code));
    }
}

static void execute(machine *vm, opcode code, uint64_t argument)
{
    switch (code) {
    case PROTO:
    case FRAME:
        break;
    case STOP:
        vm->result = value_at(vm, 1);
        break;
    case POP:
    case BUILD: /* an object's attributes */
        pop_list(vm, 1);
        break;
    case POP_MARK:
        pop_to_mark(vm);
        break;
    case APPEND:
        extend(vm, PY_LIST, pop_list(vm, 1));
        break;
    case APPENDS:
    case ADDITEMS:
        extend(vm, PY_LIST, pop_to_mark(vm));
        break;
    case SETITEM:
        extend(vm, PY_DICT, pop_list(vm, 2));
        break;
    case SETITEMS:
        extend(vm, PY_DICT, pop_to_mark(vm));
        break;
    case BINPUT:
    case LONG_BINPUT:
    case MEMOIZE:
        remember(vm, code == MEMOIZE ? (uint64_t)vm->memo.count : argument);
        break;
    default:
        py_append(vm->memory, &vm->stack, build(vm, code, argument));
    }
}

static void run(void *data)
{
    machine *vm = data;
    while (!vm->result) {
        opcode code = *take(vm, 1);
        size_t width = argument_widths[code];
        execute(vm, code, little_endian(take(vm, width), width));
    }
}

py_value *pickle_read(file_range *from, arena *memory)
{
    return pickle_read_with_ids(from, &(py_value){.kind = PY_LIST}, memory);
}

py_value *pickle_read_with_ids(file_range *from, py_value *ids, arena *memory)
{
    machine vm = {.memory = memory, .path = from->path, .ids = ids};
    vm.bytes = from->bytes < MAX_PICKLE_BYTES ? from->bytes : MAX_PICKLE_BYTES;
    arena input = {.error = memory->error};
    vm.input = range_load(range_part(*from, 0, vm.bytes), &input);
    vm.has_more = vm.bytes < from->bytes;
    bool read = vm.input && error_guard(memory->error, run, &vm);
    arena_release(&input);
    *from = range_part(*from, vm.at, from->bytes - vm.at);
    return read ? vm.result : NULL;
}

static void write_opcode(text *out, opcode code, uint64_t argument)
{
    text_append(out, &(char){(char)code}, 1);
    for (int i = 0; i < argument_widths[code]; i++)
        text_append(out, &(char){(char)(argument >> (8 * i))}, 1);
}

static void write_value(text *out, const py_value *value)
{
    if (value->kind == PY_STRING) {
        write_opcode(out, BINUNICODE, value->length);
        text_append(out, value->string, value->length);
    } else if (value->kind == PY_DICT) {
        write_opcode(out, EMPTY_DICT, 0);
        write_opcode(out, MARK, 0);
        FOR_EACH (item, *value)
            write_value(out, *item);
        write_opcode(out, SETITEMS, 0);
    } else {
        write_opcode(out, BININT, (uint64_t)value->integer);
    }
}

void pickle_write(text *out, const py_value *value)
{
    write_opcode(out, PROTO, 2);
    write_value(out, value);
    write_opcode(out, STOP, 0);
}
