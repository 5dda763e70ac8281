"""Convolution, pooling, padding and interpolation, beside PyTorch's."""

from dataclasses import replace
from itertools import product

import torch
import torch.nn.functional as F
from compare import Case
from op_cases import INF, NAN, normal, reals

PAD_MODES = {"zeros": 0, "reflect": 1, "replicate": 2, "circular": 3}
INTERPOLATIONS = {"nearest": 0, "nearest-exact": 1, "linear": 2, "cubic": 3}


def paired(name, ours, theirs, inputs, *arguments, renamed=None, **options):
    """Both sides get the same arguments. `renamed` replaces the options on ours."""
    own = options if renamed is None else renamed
    return Case(
        f"{name} {list(inputs[0].shape)} {arguments or ''} {options}",
        lambda *xs: ours(*xs, *arguments, **own),
        lambda *xs: theirs(*xs, *arguments, **options),
        inputs,
    )


def convolution_cases(r):
    image = normal(2, 4, 7, 6)
    for options in [{}, {"stride": (2, 1), "padding": (1, 2)}, {"dilation": (2, 2), "groups": 2}]:
        weight = normal(6, 4 // options.get("groups", 1), 3, 2)
        yield paired("conv2d", r.conv2d, F.conv2d, (image, weight), **options)
    line, volume = normal(2, 4, 9), normal(2, 4, 4, 3, 5)
    for x, kernel, options in [
        (line, (3,), {"stride": (2,), "padding": (1,)}),
        (line, (1,), {}),
        (line, (4,), {"dilation": (2,), "padding": (3,), "groups": 2}),
        (image, (2, 3), {"stride": (2, 3), "padding": (0, 1)}),
        (volume, (2, 1, 3), {"stride": (1, 2, 2), "padding": (1, 0, 1), "dilation": (2, 1, 1)}),
        (volume, (1, 1, 1), {"stride": (2, 1, 3), "groups": 2}),
    ]:
        axes, groups = len(kernel), options.get("groups", 1)
        yield paired(
            "conv",
            lambda x, w, b, **o: r.conv(x, w, bias=b, **o),
            getattr(F, f"conv{axes}d"),
            (x, normal(6, 4 // groups, *kernel), normal(6)),
            **options,
        )
        added = tuple(s - 1 for s in options.get("stride", options.get("dilation", (1,))))
        yield paired(
            "conv_transpose",
            lambda x, w, b, **o: r.conv_transpose(x, w, bias=b, **o),
            getattr(F, f"conv_transpose{axes}d"),
            (x, normal(4, 6 // groups, *kernel), normal(6)),
            output_padding=added,
            **options,
        )
    yield Case(
        "conv, with the same size",
        lambda x, w: r.conv(x, w, same_padding=True, dilation=(1, 2)),
        lambda x, w: F.conv2d(F.pad(x, (2, 2, 1, 2)), w, dilation=(1, 2)),
        (image, normal(3, 4, 4, 3)),
    )
    yield Case(
        "conv, circular",
        lambda x, w: r.conv(x, w, padding=(1, 2), padding_mode=PAD_MODES["circular"]),
        lambda x, w: F.conv2d(F.pad(x, (2, 2, 1, 1), "circular"), w),
        (image, normal(3, 4, 3, 3)),
    )


def pool_cases(r):
    """Rounding makes ties, and most windows of `dark` are all -infinity."""
    line, image, volume = (normal(*s).round() for s in [(2, 3, 10), (2, 2, 7, 6), (1, 2, 4, 5, 6)])
    for name, (size, options) in product(
        ["max_pool2d", "avg_pool2d"], [(2, {}), (3, {"stride": (2, 1), "padding": (1, 1)})]
    ):
        yield paired(name, getattr(r, name), getattr(F, name), (image,), size, **options)
    yield Case(
        "an oblong pool",
        lambda x: r.max_pool2d(x, 2, kernel_width=3),
        lambda x: F.max_pool2d(x, (2, 3)),
        (image,),
    )
    for x, kernel, options in [
        (line, (3,), {"ceil_mode": True}),
        (line, (2,), {"stride": (5,), "padding": (1,), "ceil_mode": True}),
        (line, (11,), {"stride": (2,), "ceil_mode": True}),
        (image, (3, 3), {"stride": (2, 2), "padding": (1, 1), "ceil_mode": True}),
        (volume, (2, 3, 4), {"stride": (1, 2, 3), "padding": (1, 0, 2), "ceil_mode": True}),
    ]:
        largest, average = (getattr(F, f"{kind}_pool{len(kernel)}d") for kind in ["max", "avg"])
        average = without_halves(average)
        yield paired("max_pool", r.max_pool, largest, (x,), kernel, **options)
        yield paired("avg_pool", r.avg_pool, average, (x,), kernel, **options)
        ours = options | {"padding_not_counted": True}
        theirs = options | {"count_include_pad": False}
        yield paired("avg_pool", r.avg_pool, average, (x,), kernel, renamed=ours, **theirs)
    divisor = {"renamed": {"divisor": 5}, "divisor_override": 5}
    yield paired("avg_pool", r.avg_pool, F.avg_pool2d, (image,), (2, 3), **divisor)
    dark = image.masked_fill(image < 2, -INF)
    for x, dilation in product([image, dark], [(1, 1), (2, 1)]):
        options = {"stride": (1, 2), "padding": (1, 2), "dilation": dilation}
        case = paired("max_pool", r.max_pool, F.max_pool2d, (x,), (3, 4), **options)
        case.name += " of -inf" if x is dark else ""
        yield case
    spoilt = reals([1, NAN, 2, NAN, 0, -INF, -INF, 3])
    yield paired("max_pool of NaN", r.max_pool, F.max_pool1d, (spoilt,), (3,), stride=(1,))
    for kind, (x, sizes) in product(
        ["max", "avg"],
        [
            (line, (4,)),
            (line, (23,)),
            (normal(1, 1, 100), (3,)),
            (image, (1, 1)),
            (image, (7, 3)),
            (dark, (3, 4)),
            (volume, (3, 1, 4)),
        ],
    ):
        name = f"adaptive_{kind}_pool"
        theirs = without_halves(getattr(F, f"{name}{len(sizes)}d"))
        yield paired(name, getattr(r, name), theirs, (x,), sizes)


def without_halves(function):
    """For what PyTorch's CPU does not offer in 16 bits."""

    def widened(x, *arguments, **options):
        y = function(x if x.is_cuda else x.double(), *arguments, **options)
        return y if x.is_cuda else y.to(x.dtype)

    return widened


def padding_cases(r):
    x = normal(2, 3, 5)
    for (mode, number), amounts in product(PAD_MODES.items(), [(2, 4), (0, 1), (-2, 3), (3, -1)]):
        yield Case(
            f"pad_with {mode} {amounts}",
            lambda x, a=amounts, n=number: r.pad_with(x, -1, *a, n),
            lambda x, a=amounts, m=mode: F.pad(x, a, m.replace("zeros", "constant")),
            (x,),
        )


def interpolation(r, x, mode, size=None, scale=None, **options):
    names = {"linear": ["linear", "bilinear", "trilinear"][x.dim() - 3], "cubic": "bicubic"}
    theirs = without_halves(F.interpolate)
    return Case(
        f"interpolate {list(x.shape)} {mode} to {size} by {scale} {options}",
        lambda x: r.interpolate(
            x, size or (), mode=INTERPOLATIONS[mode], scale=scale or (), **options
        ),
        lambda x: theirs(x, size, scale, names.get(mode, mode), **options),
        (x,),
    )


def interpolation_cases(r):
    line, image, volume = normal(2, 2, 7), normal(1, 2, 5, 9), normal(1, 2, 3, 4, 2)
    targets = [
        (line, {"size": (100,)}),
        (line, {"scale": (1.7,)}),
        (image, {"scale": (2, 0.5)}),
        (image, {"size": (13, 4)}),
        (image, {"size": (1, 9)}),
        (normal(1, 2, 1, 2), {"size": (4, 7)}),
        (volume, {"size": (5, 3, 6)}),
    ]
    for x, target in targets:
        yield interpolation(r, x, "nearest", **target)
        yield interpolation(r, x, "nearest-exact", **target)
        for mode, aligned in product(["linear", "cubic"][: 1 + (x.dim() == 4)], [False, True]):
            yield interpolation(r, x, mode, align_corners=aligned, **target)
    for mode, aligned in product(["linear", "cubic"], [False, True]):
        x = normal(1, 1, 5, 23)
        yield interpolation(r, x, mode, (8, 5), antialias=True, align_corners=aligned)


def spatial_cases(r):
    torch.manual_seed(0)
    groups = [convolution_cases, pool_cases, padding_cases, interpolation_cases]
    cases = [case for group in groups for case in group(r)]
    # A scale that adds nothing to an axis is ignored only if its size is fixed.
    barely_scaled = [
        interpolation(r, normal(1, 2, 3, 9), m, scale=(3, 1.1)) for m in INTERPOLATIONS
    ]
    return (
        cases
        + barely_scaled
        + [
            replace(case, name=f"{case.name} with dims", run_time_axes=(0, 2, 3, 4), narrow=False)
            for case in cases[::3]
        ]
    )
