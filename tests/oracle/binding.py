"""reel's C API through ctypes, read from the public headers so that nothing is declared twice.

`Reel.add(a, b)` calls reel_add. Tuples become shapes or axes, lists become arrays, and keyword
arguments fill the options struct that ends the parameters.
"""

import ctypes as c
import re
from pathlib import Path

import torch

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
DTYPES += [torch.int32, torch.int64, torch.bool]
DTYPES += [torch.float8_e4m3fn, torch.float8_e5m2, torch.uint8, torch.int8]
MODES = ["default", "eager", "no-graph", "max-autotune"]
END = 2**63 - 1
ZERO = 2.2250738585072014e-308
PLAIN_TYPES = {
    "void": None,
    "bool": c.c_bool,
    "int": c.c_int,
    "unsigned": c.c_uint,
    "double": c.c_double,
    "size_t": c.c_size_t,
    "int64_t": c.c_int64,
    "uint64_t": c.c_uint64,
}


class ReelError(Exception):
    pass


class Reel:
    def __init__(self, library, headers):
        self.library = c.CDLL(str(library))
        self.structs, self.signatures, self.header_of, self.called = {}, {}, {}, set()
        self.numbers = {}
        for header in sorted(Path(headers).glob("*.h"), key=lambda path: path.name != "types.h"):
            self._read(header)

    def _read(self, header):
        self.numbers |= dict(re.findall(r"^#define (\w+) (\d+)", header.read_text(), re.M))
        source = re.sub(
            r"/\*.*?\*/|^#[^\n]*|REEL_BEGIN_API", "", header.read_text(), flags=re.S | re.M
        )
        for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", source, re.S):
            fields = [field for line in body.split(";")[:-1] for field in self._fields(line)]
            self.structs[name] = type(name, (c.Structure,), {"_fields_": fields})
        for old, new in re.findall(r"typedef (\w+) (\w+);", source):
            self.structs[new] = self.structs[old]
        prototype = r"^(?!typedef)((?:const )?\w+ \**)\s*reel_(\w+)\(([^)]*)\)"
        for result, name, parameters in re.findall(prototype, source, re.M):
            named = [p for p in parameters.split(",") if p.strip() not in ("void", "...")]
            self.signatures[name] = (result, [re.sub(r"\w+$", "", p) for p in named])
            self.header_of[name] = header.name

    def _type(self, declared):
        base = declared.replace("const", "").replace("*", "").strip()
        if "*" not in declared:
            return PLAIN_TYPES.get(base, self.structs.get(base, c.c_int))
        if base in self.structs:
            return c.POINTER(self.structs[base])
        return c.c_char_p if base == "char" else c.c_void_p

    def _fields(self, line):
        if function := re.search(r"\(\*(\w+)\)", line):
            return [(function[1], c.c_void_p)]
        base, names = re.match(r"\s*((?:const )?\w+)\s(.*)", line, re.S).groups()
        fields = []
        for star, name, length in re.findall(r"(\*?)(\w+)(?:\[(\w+)\])?", names):
            kind = self._type(base + star)
            fields.append((name, kind * int(self.numbers.get(length, length)) if length else kind))
        return fields

    def _convert(self, value, kind):
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, torch.dtype):
            return DTYPES.index(value)
        if isinstance(value, list):
            return (c.c_int64 * len(value))(*[item or 0 for item in value])
        if isinstance(value, tuple) and issubclass(kind, c.Structure):
            return kind(len(value), tuple(value))
        if isinstance(value, dict):
            types = dict(kind._type_._fields_)
            return kind._type_(**{k: self._convert(v, types[k]) for k, v in value.items()})
        return c.cast(value, c.c_void_p) if isinstance(value, c._CFuncPtr) else value

    def __getattr__(self, name):
        result, parameters = self.signatures[name]
        function = getattr(self.library, "reel_" + name)
        function.restype = self._type(result)
        function.argtypes = kinds = [self._type(p) for p in parameters]

        def call(*arguments, **options):
            self.called.add(name)
            if len(arguments) < len(kinds):
                arguments += (options or None,)
            return function(*map(self._convert, arguments, kinds))

        return call

    def pieces(self, split, *arguments):
        """The views from reel_chunk or reel_split, whose last argument is their count."""
        parts = (c.c_void_p * arguments[-1])()
        split(*arguments, parts)
        return list(parts)

    def callback(self, function, *parameters):
        """A C function that returns a tensor. Keep it alive while it may be called."""
        kinds = [self._type(p) for p in parameters]
        return c.CFUNCTYPE(c.c_void_p, *kinds)(function)


class Session:
    """A context with one tape, and its data as PyTorch tensors."""

    def __init__(self, reel, device):
        self.reel, self.inputs, self.dims, self.step = reel, {}, {}, None
        self.context = reel.open(device=device, seed=1)
        self.tape = reel.tape_new(self.context)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reel.close(self.context)

    def check(self):
        if message := self.reel.error(self.context):
            raise ReelError(message.decode())

    def dim(self, size):
        """A token for a size that will be this in each run, but might have been larger."""
        name = f"dim{len(self.dims)}"
        self.dims[name] = size
        return self.reel.dim(self.tape, name, size + 3)

    def input(self, value, name=None, shape=None):
        name = name or f"input{len(self.inputs)}"
        self.inputs[name] = value
        return self.reel.input(self.tape, name, value.dtype, shape or tuple(value.shape))

    def compile(self, mode, **options):
        self.step = self.reel.compile(self.tape, mode=MODES.index(mode), **options)
        self.check()

    def run(self, **changed):
        for name, size in self.dims.items():
            self.reel.resize(self.step, name, size)
        for name, value in (self.inputs | changed).items():
            dense = value.detach().contiguous()
            self.reel.feed(self.step, name, dense.data_ptr(), dense.nbytes)
        self.reel.run(self.step)
        self.check()

    def _get(self, owner, describe, copy, name):
        info = self.reel.structs["reel_tensor_info"]()
        describe(owner, name, info)
        value = torch.empty(info.shape.sizes[: info.shape.rank], dtype=DTYPES[info.dtype])
        copy(owner, name, value.data_ptr(), value.nbytes)
        self.check()
        return value

    def fetch(self, name):
        return self._get(self.step, self.reel.describe_output, self.reel.fetch, name)

    def read(self, name):
        return self._get(self.context, self.reel.describe_variable, self.reel.read, name)

    def write(self, name, value):
        dense = value.detach().contiguous()
        self.reel.write(self.context, name, dense.data_ptr(), dense.nbytes)
        self.check()
