"""Every op of ops.h beside its PyTorch twin. Inputs that are f64 here take the dtype under test."""

import math

import torch
import torch.nn.functional as F
from binding import END
from compare import Case

INF, NAN = math.inf, math.nan


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def uniform(low, high, *shape):
    return torch.rand(shape, dtype=torch.float64) * (high - low) + low


def reals(*values):
    return torch.tensor(values, dtype=torch.float64)


def integers(*values):
    return torch.tensor(values)


def twin(name):
    special = {"log_sigmoid": F.logsigmoid, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}
    return special.get(name) or getattr(torch, name, None) or getattr(F, name)


def unary_cases(r):
    everywhere = "neg abs sign square floor ceil trunc round exp exp2 expm1 sin cos atan sinh cosh "
    everywhere += (
        "asinh tanh erf relu sigmoid log_sigmoid silu gelu gelu_tanh softplus mish hardswish"
    )
    domains = dict.fromkeys(everywhere.split(), (-4, 4))
    domains |= dict.fromkeys(
        ["reciprocal", "sqrt", "rsqrt", "log", "log2", "log10", "log1p"], (0.2, 5)
    )
    domains |= dict.fromkeys(["tan", "asin", "acos", "atanh"], (-0.9, 0.9))
    domains |= {"acosh": (1.2, 5), "logit": (0.1, 0.9)}
    edges = reals(0, -0.0, 1, -1, 0.5, 2.5, -1.5, 60, -60, INF, -INF, NAN)
    for name, domain in domains.items():
        ours, theirs = getattr(r, name), twin(name)
        yield Case(name, ours, theirs, (uniform(*domain, 3, 7),))
        # PyTorch's own vector and scalar code disagree on GELU of infinity.
        finite = edges[edges.isfinite()] if "gelu" in name else edges
        yield Case(f"{name} at the edges", ours, theirs, (finite,), order=0)
    kinked = "relu sigmoid log_sigmoid silu softplus mish abs tanh asinh hardswish"
    for name in kinked.split():
        yield Case(
            f"{name}'s slopes", getattr(r, name), twin(name), (reals(0, 200, -200),), order=1
        )
    whole = "neg abs sign square ceil trunc relu exp sqrt sigmoid log2 isnan isinf"
    for name in whole.split():
        yield Case(f"{name} of integers", getattr(r, name), twin(name), (integers(-3, 0, 1, 8),))
    for name in ["isnan", "isinf", "isfinite", "logical_not"]:
        yield Case(name, getattr(r, name), twin(name), (edges,))
    x = torch.cat([normal(9), reals(0, 0.5, -1, 90)])
    yield Case("leaky_relu", lambda x: r.leaky_relu(x, 0.1), lambda x: F.leaky_relu(x, 0.1), (x,))
    yield Case("elu", lambda x: r.elu(x, 1.5), lambda x: F.elu(x, 1.5), (x,), order=1)
    for low, high in [(-0.75, 0.25), (-INF, 0.25), (2, 1)]:
        yield with_arguments(r, "clamp", torch.clamp, (x,), low, high)
    yield with_arguments(r, "clamp", torch.clamp, (integers(-5, 0, 9),), -1, 3)
    for exponent in [2, 3, 0.5, -0.5, -1, 1.7, 0, 1]:
        yield with_arguments(r, "pow_scalar", torch.pow, (uniform(0.5, 2, 5),), exponent)
    for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
        yield with_arguments(r, f"{name}_scalar", twin(name), (reals(0, 0.5, 1, NAN),), 0.5)
        yield with_arguments(r, f"{name}_scalar", twin(name), (integers(-1, 0, 1) + 2**40,), 2**40)
    for name in ["add", "sub", "mul", "div"]:
        yield with_arguments(r, f"{name}_scalar", twin(name), (normal(5),), 0.3)
        yield with_arguments(r, f"{name}_scalar", twin(name), (integers(1, 2),), 0.3)


def with_arguments(r, name, theirs, inputs, *arguments, **flags):
    def ours(*tensors):
        return getattr(r, name)(*tensors, *arguments)

    label = f"{name}{[list(x.shape) for x in inputs]}{arguments}"
    return Case(label, ours, lambda *tensors: theirs(*tensors, *arguments), inputs, **flags)


def binary_cases(r):
    arithmetic = ["add", "sub", "mul", "div", "remainder", "maximum", "minimum"]
    comparisons = ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]
    whole = integers(-7, 7, 0, 6, -6), integers(3, -3, 2, 6, -3)
    for name in [*arithmetic, "atan2", "logaddexp", *comparisons]:
        yield Case(name, getattr(r, name), twin(name), (normal(2, 1, 5), uniform(0.5, 2, 3, 1)))
    for name in [
        *arithmetic,
        *comparisons,
        "floor_divide",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
    ]:
        yield Case(f"{name} of integers", getattr(r, name), twin(name), whole)
        yield Case(
            f"{name} of i32 and i64", getattr(r, name), twin(name), (whole[0].int(), whole[1])
        )
    shifted = whole[0], integers(3, 1, 2, 0, 62)
    yield Case("shift_left", r.shift_left, torch.bitwise_left_shift, shifted)
    yield Case("shift_right", r.shift_right, torch.bitwise_right_shift, shifted)
    yield with_arguments(r, "bitcast", torch.Tensor.view, (integers(1 << 62, 0),), torch.float64)
    edges = reals(NAN, 1, INF, -INF, 0, 2, -1), reals(0, NAN, INF, -INF, 0, 2, INF)
    for name in ["mul", "div", "maximum", "minimum", "logaddexp", "floor_divide", *comparisons]:
        yield Case(f"{name} at the edges", getattr(r, name), twin(name), edges, order=0)
    yield Case("maximum of equals", r.maximum, torch.maximum, (reals(1, 2), reals(1, 3)))
    yield Case(
        "floor_divide",
        r.floor_divide,
        torch.floor_divide,
        (reals(7, -7, 1), reals(2, 2, 0.125)),
        order=0,
    )
    yield Case("pow", r.pow, torch.pow, (uniform(0.5, 2, 2, 3), normal(3)))
    yield Case("pow of integers", r.pow, torch.pow, (integers(2, -3, 5), integers(10, 3, 0)))
    yield Case("lerp", r.lerp, torch.lerp, (normal(2, 3), normal(3), uniform(0, 1, 2, 1)))
    mask = normal(3, 1) > 0
    yield Case("where", r.where, torch.where, (mask, normal(3, 4), normal(4)))
    yield with_arguments(r, "masked_fill", torch.masked_fill, (normal(3, 4), mask), -INF, order=0)
    yield with_arguments(r, "masked_fill", torch.masked_fill, (normal(3, 4), mask), 2)
    yield Case("a real times integers", r.mul, torch.mul, (normal(5), whole[0]))
    yield Case("a scalar beside a vector", r.mul, torch.mul, (normal(), whole[0].float()), order=0)
    yield Case("bools add as or", r.add, torch.add, (mask, mask.T))


def creation_cases(r):
    x, tape = normal(2, 3), r.tape_of
    for dtype in [torch.float32, torch.int64, torch.int32, torch.bool]:
        yield with_arguments(
            r, "cast", torch.Tensor.to, (reals(1.75, -1.75, 0, 3),), dtype, order=0
        )
    yield Case("cast_like", r.cast_like, lambda a, b: a.to(b.dtype), (integers(1, 2), x), order=0)
    yield Case("clone", r.clone, torch.clone, (x,))
    yield Case("detach", lambda x: r.mul(x, r.detach(x)), lambda x: x * x.detach(), (x,))
    yield with_arguments(r, "full_like", torch.full_like, (x,), 2.5)
    yield with_arguments(r, "one_hot", F.one_hot, (integers([0, 2], [3, 2]),), 4)
    yield Case(
        "full",
        lambda x: r.full(tape(x), torch.int32, (2, 2), 7),
        lambda _: torch.full((2, 2), 7).int(),
        (x,),
    )
    yield Case(
        "zeros", lambda x: r.zeros(tape(x), torch.bool, (3,)), lambda _: torch.zeros(3).bool(), (x,)
    )
    yield Case(
        "arange",
        lambda x: r.mul(r.arange(tape(x), 4), r.int(tape(x), 10**9)),
        lambda _: torch.arange(4) * 10**9,
        (x,),
    )
    data = integers(5, -6, 7)
    yield Case(
        "constant",
        lambda x: r.constant(tape(x), data.dtype, (3,), data.data_ptr(), data.nbytes),
        lambda _: data,
        (x,),
    )
    yield with_arguments(r, "all_reduce", lambda x, _: x + 0, (x,), 1)
    yield with_arguments(r, "all_gather", lambda x, _: x + 0, (x,), 0)
    yield with_arguments(r, "reduce_scatter", lambda x, *_: x + 0, (x,), 0, 0)
    yield with_arguments(r, "all_to_all", lambda x, *_: x + 0, (x,), 0, -1)
    yield with_arguments(r, "broadcast", lambda x, _: x + 0, (x,), 0)


def keeping(reduce):
    return lambda x, axes: reduce(x, axes, keepdim=True)


def reduction_cases(r):
    x = normal(3, 4, 5)
    ties = reals([1, 5, 5], [2, 2, -1])
    many = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
    one = {name: twin(name) for name in ["prod", "any", "all", "logsumexp", "argmax", "argmin"]}
    one["norm"] = lambda x, axis, keepdim: torch.linalg.vector_norm(x, dim=axis, keepdim=keepdim)
    for name, theirs in (many | one).items():
        yield with_arguments(r, name, keeping(theirs), (x,), 0)
        yield with_arguments(r, name, keeping(theirs), (ties,), -1)
        yield with_arguments(
            r, name, keeping(theirs), (reals([1, NAN, 3], [0, 0, 0], [-INF] * 3),), 1, order=0
        )
    for name, theirs in many.items():
        yield with_arguments(r, f"{name}_over", keeping(theirs), (x,), (0, -1))
        yield Case(f"{name}_all", getattr(r, f"{name}_all"), theirs, (x,))
    for name in ["sum", "mean", "prod", "any", "all", "logsumexp"]:
        yield with_arguments(r, name, keeping(twin(name)), (normal(2, 0),), 1, order=0)
    for name in ["sum", "max", "argmax"]:
        yield with_arguments(r, name, keeping((many | one)[name]), (ties.int(),), 1)
    yield with_arguments(r, "sum", keeping(torch.sum), (x > 0,), 1)
    yield with_arguments(r, "prod", keeping(torch.prod), (reals([0, 2, 3], [0, 0, 1]),), 1, order=1)
    yield with_arguments(r, "norm", keeping(one["norm"]), (reals([0, 0], [3, 4]),), 1, order=1)
    for name in ["var", "std"]:
        for correction in [0, 1]:
            yield with_arguments(
                r,
                name,
                lambda x, axis, c, n=name: twin(n)(x, axis, correction=c, keepdim=True),
                (x + 3,),
                1,
                correction,
            )
    for name in ["softmax", "log_softmax", "cumsum"]:
        yield with_arguments(r, name, twin(name), (x,), 1)
        yield with_arguments(r, name, twin(name), (normal(2, 0),), -1)
    yield with_arguments(
        r, "softmax", torch.softmax, (reals([3e13, 7e13], [-INF, 0]),), -1, order=1
    )
    yield with_arguments(r, "cumsum", torch.cumsum, (ties.int(),), 0)
    row = reals([2, NAN, 1, 2, -INF, 1], [0, 3, 3, -1, 3, INF])
    for part in ["values", "indices"]:
        for down in [False, True]:
            yield Case(
                f"sort {part}, descending={down}",
                lambda x, part=part, down=down: getattr(r.sort(x, 1, down), part),
                lambda x, part=part, down=down: getattr(
                    x.sort(dim=1, descending=down, stable=True), part
                ),
                (row,),
            )
        yield Case(
            f"topk {part}",
            lambda x, part=part: getattr(r.topk(x, 0, 2), part),
            lambda x, part=part: getattr(x.topk(2, 0), part),
            (torch.randperm(15).double().view(5, 3),),
        )


def matmul_cases(r):
    shapes = [((3, 4), (4, 5)), ((4,), (4,)), ((4,), (4, 2)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3))]
    shapes += [
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((2, 0), (0, 3)),
    ]
    for a, b in shapes:
        yield with_arguments(r, "matmul", torch.matmul, (normal(*a), normal(*b)))


def view_cases(r):
    x = normal(2, 3, 4)
    same = [("reshape", (4, -1)), ("flatten", 1, -1), ("unflatten", -1, (2, -1)), ("unsqueeze", -1)]
    same += [
        ("transpose", 0, -1),
        ("permute", (2, 0, 1)),
        ("select", 1, -2),
        ("tril", 1),
        ("triu", -1),
    ]
    for name, *arguments in same:
        yield with_arguments(r, name, twin(name), (x,), *arguments)
    yield with_arguments(r, "squeeze", torch.squeeze, (normal(2, 1, 3),), 1)
    yield with_arguments(r, "expand", torch.Tensor.expand, (normal(3, 1),), (2, -1, 4))
    yield with_arguments(r, "flip", lambda x, axis: x.flip(axis), (x,), 1)
    yield with_arguments(
        r, "repeat_interleave", lambda x, axis, n: x.repeat_interleave(n, axis), (x,), 1, 2
    )
    for shift in [1, -5, 4, 0]:
        yield with_arguments(r, "roll", lambda x, axis, n: x.roll(n, axis), (x,), 2, shift)
    for bounds in [
        (1, END, 1),
        (0, -1, 1),
        (-100, 100, 3),
        (-2, END, 1),
        (5, 2, 1),
        (1, 6, 2),
        (9, 12, 1),
    ]:
        yield with_arguments(
            r, "slice", lambda x, _, a, b, c: x[:, a:b:c], (normal(2, 7),), 1, *bounds
        )
    for amounts in [(1, 2), (-1, 2), (0, -2)]:
        yield with_arguments(
            r, "pad", lambda x, _, a, b, v: F.pad(x, (a, b), value=v), (x,), -1, *amounts, 0.5
        )
    yield Case(
        "a reshape that copies",
        lambda x: r.reshape(r.transpose(x, 0, 2), (-1,)),
        lambda x: x.transpose(0, 2).reshape(-1),
        (x,),
    )
    yield Case(
        "chunk",
        lambda x: r.mul(*r.pieces(r.chunk, x, -1, 2)),
        lambda x: torch.mul(*x.chunk(2, -1)),
        (x,),
    )
    yield Case(
        "split",
        lambda x: r.mul(*r.pieces(r.split, x, 1, [1, 2], 2)),
        lambda x: torch.mul(*x.split([1, 2], 1)),
        (x,),
    )
    yield Case(
        "cat",
        lambda *xs: r.cat(list(xs), 3, 1),
        lambda *xs: torch.cat(xs, 1),
        (x, normal(2, 0, 4), normal(2, 1, 4)),
    )
    yield Case(
        "stack",
        lambda *xs: r.stack(list(xs), 2, -1),
        lambda *xs: torch.stack(xs, -1),
        (x, normal(2, 3, 4)),
    )
    yield Case(
        "narrow",
        lambda x, at: r.narrow(x, 2, at, 2),
        lambda x, at: x.narrow(2, int(at), 2),
        (x, integers(1)),
    )
    yield Case(
        "narrow for each row",
        lambda x, at: r.narrow(x, 1, at, 2),
        lambda x, at: torch.stack([x[0, :2], x[1, 3:]]),
        (normal(2, 5), integers([0], [3]).int()),
    )
    yield Case(
        "window",
        lambda x, a, b: r.window(x, 1, a, b),
        lambda x, a, b: x * integers([0, 1, 1, 0], [0, 0, 1, 1], [0] * 4),
        (normal(3, 4), integers([1], [-2], [3]), integers([-1], [9], [2])),
    )


def indexing_cases(r):
    x, source = normal(3, 4), normal(3, 3)
    repeats, distinct = integers([0, 3, 3], [2, 2, 1], [1, 0, 0]), integers([0, 3], [2, 1])
    for index in [repeats, distinct]:
        yield Case(
            "gather", lambda x, i: r.gather(x, 1, i), lambda x, i: x.gather(1, i), (x, index)
        )
        yield Case(
            "scatter_add",
            lambda x, i, s: r.scatter_add(x, 1, i, s),
            lambda x, i, s: x.scatter_add(1, i, s[: len(i), : i.shape[1]]),
            (x, index, source),
        )
    yield Case(
        "scatter",
        lambda x, i, s: r.scatter(x, -1, i, s),
        lambda x, i, s: x.scatter(-1, i, s),
        (x, distinct, normal(2, 2)),
    )
    yield Case(
        "scatter a number",
        lambda x, i: r.scatter(x, 1, i, r.scalar(r.tape_of(x), 2)),
        lambda x, i: x.scatter(1, i, 2),
        (x, distinct),
    )
    for index in [integers(3, 0, 3).int(), repeats, torch.tensor(2)]:
        yield Case(
            "index_select",
            lambda x, i: r.index_select(x, 1, i),
            lambda x, i: x[:, i],
            (normal(2, 4, 3), index),
        )
    yield Case(
        "index_add",
        lambda x, i, s: r.index_add(x, 1, i, s),
        lambda x, i, s: x.index_add(1, i, s),
        (x, integers(1, 3, 1), source),
    )
    yield Case(
        "index",
        lambda x, i, j: r.index(x, [i, j], 2),
        lambda x, i, j: x[i, j],
        (normal(3, 4, 2), integers([2], [0]), integers(3, 1, 3)),
    )


def writing(r, name, view, their_view, write, their_write, *inputs):
    """Writes through a view of a copy of the first input, and gives the copy times the view."""

    def ours(x, *others):
        copy = r.clone(x)
        part = view(copy)
        write(part, *others)
        return r.mul(copy, r.sum_all(part))

    def theirs(x, *others):
        copy = x.clone()
        part = their_view(copy)
        their_write(part, *others)
        return copy * part.sum()

    return Case(name, ours, theirs, inputs, narrow=False)


def in_place_cases(r):
    x = normal(4, 6)
    views = {
        "itself": (lambda x: x, lambda x: x),
        "a row": (lambda x: r.select(x, 0, -1), lambda x: x[-1]),
        "a stride": (lambda x: r.slice(x, 1, 1, END, 2), lambda x: x[:, 1::2]),
        "a chain": (
            lambda x: r.select(
                r.slice(r.permute(r.reshape(x, (2, 3, 4)), (2, 0, 1)), 0, 1, 3, 1), 1, 0
            ),
            lambda x: x.view(2, 3, 4).permute(2, 0, 1)[1:3, 0],
        ),
        "a reshaped slice": (
            lambda x: r.reshape(r.slice(x, 1, 0, END, 2), (2, 6)),
            lambda x: x[:, ::2].view(2, 6),
        ),
        "a narrow": (lambda x: r.narrow(x, 0, r.int(r.tape_of(x), 1), 2), lambda x: x[1:3]),
    }
    for label, pair in views.items():
        other = uniform(0.5, 2, pair[1](x).shape[-1])
        for name in ["copy_", "mul_"]:
            yield writing(
                r,
                f"{name} to {label}",
                *pair,
                getattr(r, name),
                getattr(torch.Tensor, name),
                x,
                other,
            )
    pair, other = views["a stride"], uniform(0.5, 2, 3)
    for name in ["add_", "sub_", "div_"]:
        yield writing(r, name, *pair, getattr(r, name), getattr(torch.Tensor, name), x, other)
    yield writing(r, "lerp_", *pair, r.lerp_, torch.Tensor.lerp_, x, other, normal(4, 1))
    yield writing(r, "fill_", *pair, lambda x: r.fill_(x, 2), lambda x: x.fill_(2), x)
    yield writing(
        r,
        "masked_fill_",
        *pair,
        lambda x, m: r.masked_fill_(x, m, 2),
        lambda x, m: x.masked_fill_(m, 2),
        x,
        other > 1,
    )
    yield writing(
        r,
        "an overlapping copy_",
        *views["itself"],
        lambda x: r.copy_(r.slice(x, 1, 1, END, 1), r.slice(x, 1, 0, -1, 1)),
        lambda x: x[:, 1:].copy_(x[:, :-1].clone()),
        x,
    )


def op_cases(r):
    groups = [unary_cases, binary_cases, creation_cases, reduction_cases, matmul_cases]
    groups += [view_cases, indexing_cases, in_place_cases]
    torch.manual_seed(0)
    return [case for group in groups for case in group(r)]
