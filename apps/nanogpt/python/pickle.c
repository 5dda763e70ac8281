/* A pickle is a program for a stack machine; pickletools in Python's library documents its
 * opcodes. This machine builds values and has no way to call anything. */
#include "python/pickle.h"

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
    pool *memory;
    span input;
    size_t at;
    py_value stack; /* NULL is a mark */
    py_value memo;
} machine;

static const unsigned char *take(machine *vm, uint64_t size)
{
    if (size > vm->input.size - vm->at) {
        problem_set("it is cut short");
        return NULL;
    }
    vm->at += size;
    return vm->input.bytes + vm->at - size;
}

static bool push(machine *vm, py_value *value)
{
    py_append(vm->memory, &vm->stack, value);
    return true;
}

static py_value *top(const machine *vm)
{
    py_value *value = py_item(&vm->stack, vm->stack.count - 1);
    if (!value)
        problem_set("a value is missing");
    return value;
}

/* Moves the top `count` values into a list. */
static py_value *pop_list(machine *vm, size_t count)
{
    py_value *list = py_new(vm->memory, PY_LIST);
    for (size_t left = count; left > 0; left--) {
        py_value *item = left <= vm->stack.count ? vm->stack.items[vm->stack.count - left] : NULL;
        if (!item) {
            problem_set("a value is missing");
            return NULL;
        }
        py_append(vm->memory, list, item);
    }
    vm->stack.count -= count;
    return list;
}

static py_value *pop_to_mark(machine *vm)
{
    size_t start = vm->stack.count;
    while (start > 0 && vm->stack.items[start - 1])
        start--;
    if (start == 0) {
        problem_set("a mark is missing");
        return NULL;
    }
    py_value *list = pop_list(vm, vm->stack.count - start);
    vm->stack.count--;
    return list;
}

static bool push_list(machine *vm, py_value *list)
{
    return list && push(vm, list);
}

/* Items for an object of some other class are dropped: only plain containers are ever read. */
static bool extend(machine *vm, py_kind kind, const py_value *items)
{
    py_value *container = items ? top(vm) : NULL;
    if (!container)
        return false;
    if ((container->kind != kind && container->kind != PY_CALL) ||
        (kind == PY_DICT && items->count % 2))
        return refuse("the items do not fit %s", py_type_name(container));
    for (size_t i = 0; container->kind == kind && i < items->count; i++)
        py_append(vm->memory, container, items->items[i]);
    return true;
}

static bool push_string(machine *vm, py_kind kind, uint64_t size)
{
    const unsigned char *bytes = take(vm, size);
    if (!bytes)
        return false;
    py_value *value = py_string(vm->memory, (const char *)bytes, size);
    value->kind = kind;
    return push(vm, value);
}

static bool push_long(machine *vm, uint64_t size)
{
    if (size > 8) /* such as a random generator's state, which nothing here reads */
        return push_string(vm, PY_BYTES, size);
    const unsigned char *bytes = take(vm, size);
    if (!bytes)
        return false;
    uint64_t bits = little_endian(bytes, size);
    if (size > 0 && size < 8 && bytes[size - 1] >= 0x80)
        bits |= UINT64_MAX << (8 * size);
    return push(vm, py_int(vm->memory, (int64_t)bits));
}

static bool push_float(machine *vm, uint64_t reversed)
{
    uint64_t bits = __builtin_bswap64(reversed);
    double real;
    memcpy(&real, &bits, sizeof real);
    return push(vm, py_float(vm->memory, real));
}

static bool push_line(machine *vm)
{
    const unsigned char *start = vm->input.bytes + vm->at;
    const unsigned char *end = memchr(start, '\n', vm->input.size - vm->at);
    return push_string(vm, PY_STRING, end ? (uint64_t)(end - start) : UINT64_MAX) && take(vm, 1);
}

static bool push_name(machine *vm)
{
    const py_value *parts = pop_list(vm, 2);
    if (!parts)
        return false;
    py_value *name = py_new(vm->memory, PY_NAME);
    name->string =
        pool_format(vm->memory, "%.100s.%.100s", parts->items[0]->string, parts->items[1]->string);
    return push(vm, name);
}

static bool push_call(machine *vm)
{
    py_value *call = pop_list(vm, 2);
    if (!call)
        return false;
    call->kind = PY_CALL;
    bool is_dict = strcmp(call->items[0]->string, "collections.OrderedDict") == 0;
    return push(vm, is_dict ? py_new(vm->memory, PY_DICT) : call);
}

static bool push_persistent(machine *vm)
{
    const py_value *id = pop_list(vm, 1);
    py_value *name = py_new(vm->memory, PY_NAME);
    name->string = "persistent";
    return id && push(vm, name) && push(vm, id->items[0]) && push_call(vm);
}

static bool remember(machine *vm, uint64_t index)
{
    py_value *value = top(vm);
    if (!value)
        return false;
    if (index > vm->at) /* each entry takes bytes of input, which bounds the table */
        return refuse("a memo index is out of range");
    while (vm->memo.count <= index)
        py_append(vm->memory, &vm->memo, NULL);
    vm->memo.items[index] = value;
    return true;
}

static bool recall(machine *vm, uint64_t index)
{
    py_value *value = py_item(&vm->memo, index);
    return value ? push(vm, value) : refuse("it refers to a value that it never stored");
}

static bool execute(machine *vm, opcode code, uint64_t argument)
{
    switch (code) {
    case PROTO:
    case FRAME:
        return true;
    case MARK:
        return push(vm, NULL);
    case POP:
    case BUILD: /* an object's attributes */
        return pop_list(vm, 1);
    case POP_MARK:
        return pop_to_mark(vm);
    case NONE:
        return push(vm, py_new(vm->memory, PY_NONE));
    case NEWTRUE:
    case NEWFALSE:
        return push(vm, py_bool(vm->memory, code == NEWTRUE));
    case BININT:
    case BININT1:
    case BININT2:
        return push(vm, py_int(vm->memory, (int32_t)argument));
    case LONG1:
        return push_long(vm, argument);
    case BINFLOAT:
        return push_float(vm, argument);
    case BINSTRING:
    case SHORT_BINSTRING:
    case BINUNICODE:
    case SHORT_BINUNICODE:
    case BINUNICODE8:
        return push_string(vm, PY_STRING, argument);
    case BINBYTES:
    case SHORT_BINBYTES:
    case BINBYTES8:
        return push_string(vm, PY_BYTES, argument);
    case EMPTY_LIST:
    case EMPTY_TUPLE:
    case EMPTY_SET:
        return push(vm, py_new(vm->memory, PY_LIST));
    case EMPTY_DICT:
        return push(vm, py_new(vm->memory, PY_DICT));
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return push_list(vm, pop_list(vm, 1U + code - TUPLE1));
    case TUPLE:
    case FROZENSET:
        return push_list(vm, pop_to_mark(vm));
    case APPEND:
        return extend(vm, PY_LIST, pop_list(vm, 1));
    case APPENDS:
    case ADDITEMS:
        return extend(vm, PY_LIST, pop_to_mark(vm));
    case SETITEM:
        return extend(vm, PY_DICT, pop_list(vm, 2));
    case SETITEMS:
        return extend(vm, PY_DICT, pop_to_mark(vm));
    case GLOBAL:
        for (int part = 0; part < 2; part++)
            if (!push_line(vm))
                return false;
        return push_name(vm);
    case STACK_GLOBAL:
        return push_name(vm);
    case REDUCE:
    case NEWOBJ:
        return push_call(vm);
    case BINPERSID:
        return push_persistent(vm);
    case BINPUT:
    case LONG_BINPUT:
        return remember(vm, argument);
    case MEMOIZE:
        return remember(vm, vm->memo.count);
    case BINGET:
    case LONG_BINGET:
        return recall(vm, argument);
    default:
        return refuse("opcode 0x%02x is not one of protocols 2 to 5 for plain data",
                      (unsigned)code);
    }
}

py_value *pickle_read(pool *memory, span pickle)
{
    if (pickle.size > MAX_PICKLE_BYTES) {
        problem_set("the pickle has %zu bytes; the limit is %d MiB", pickle.size,
                    MAX_PICKLE_BYTES >> 20);
        return NULL;
    }
    machine vm = {.memory = memory, .input = pickle};
    for (const unsigned char *code; (code = take(&vm, 1));) {
        if (*code == STOP && top(&vm))
            return top(&vm);
        size_t width = argument_widths[*code];
        const unsigned char *argument = take(&vm, width);
        if (!argument || !execute(&vm, *code, little_endian(argument, width)))
            break;
    }
    problem_prefix("not a readable pickle at byte %zu", vm.at);
    return NULL;
}

static void write_with_number(buffer *out, opcode code, uint64_t number)
{
    buffer_add_byte(out, code);
    for (int i = 0; i < argument_widths[code]; i++)
        buffer_add_byte(out, number >> (8 * i) & 0xff);
}

static void write_value(buffer *out, const py_value *value)
{
    if (value->kind == PY_STRING) {
        write_with_number(out, BINUNICODE, value->length);
        buffer_add(out, value->string, value->length);
    } else if (value->kind == PY_DICT) {
        buffer_add_byte(out, EMPTY_DICT);
        buffer_add_byte(out, MARK);
        for (size_t i = 0; i < value->count; i++)
            write_value(out, value->items[i]);
        buffer_add_byte(out, SETITEMS);
    } else {
        write_with_number(out, BININT, (uint64_t)value->integer);
    }
}

void pickle_write(buffer *out, const py_value *value)
{
    write_with_number(out, PROTO, 2);
    write_value(out, value);
    buffer_add_byte(out, STOP);
}
