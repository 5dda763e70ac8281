"""The operator table against PyTorch: values and gradients, as exported and once decomposed.

usage: operators.py [FAMILY...]

Many cases are exported as one program, since an export costs more than its operators.
"""

import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import torch
from importing import SOURCES, Function, ReelError, new_session, open_module, record
from operator_cases import CASES, HELPERS, inputs
from torch.utils._pytree import tree_leaves

INPUTS = inputs()
# Of the core set: derivatives, which no forward graph holds, and what the manual's limits rule out.
CORE_WITHOUT_A_ROW = r".*_backward|_fft_.*|nonzero|resize_|sym_storage_offset|sym_is_contiguous"
TABLE = (SOURCES / "import" / "operators.def").read_text()
RULE_BY_NAME = dict(re.findall(r'^OPERATOR\("(.*?)", +(\w+)', TABLE, re.M))
# Decomposing loses `detach`, and the gradients that PyTorch's own operators have at their kinks.
OTHER_GRADIENT_ONCE_DECOMPOSED = r"detach|norm\(dim"


def evaluate(case, tensors):
    return tree_leaves(eval(case, vars(torch) | HELPERS | dict(zip(INPUTS, tensors, strict=True))))


def restore_strides(graph):
    """Export writes a dynamic stride as the size that it equals, so no case could read one."""
    for view in graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
        base, _, (size, _) = view.args[:3]
        with graph.inserting_before(view):
            stride = graph.call_function(torch.ops.aten.sym_stride.int, (base, 0))
        stride.meta = dict(size.meta)
        view.replace_input_with(size, stride)


def export(family, cases):
    def all_results(*tensors):
        return [result for case in cases for result in evaluate(case, tensors)]

    rows = torch.export.Dim("rows", min=3, max=64)
    dynamic = tuple({0: rows} if name in ("x", "y") else None for name in INPUTS)
    program = torch.export.export(
        Function(all_results),
        tuple(INPUTS.values()),
        dynamic_shapes=(dynamic,) if family == "dims" else None,
    )
    if family == "dims":
        restore_strides(program.graph)
        program.graph_module.recompile()
    return program


def expectations(case, session, placed, outputs):
    """Yields what PyTorch gives for each result and gradient, with the same on reel's tape."""
    tensors = [value.clone().requires_grad_(value.is_floating_point()) for value in INPUTS.values()]
    for result in evaluate(case, tensors):
        output = next(outputs)
        yield "the value", result, output
        if not result.requires_grad:
            continue
        upstream = torch.randn_like(result)
        leaves = [(name, x) for name, x in zip(INPUTS, tensors, strict=True) if x.requires_grad]
        gradients = torch.autograd.grad(
            result, [x for _, x in leaves], upstream, retain_graph=True, allow_unused=True
        )
        sizes = session.reel.shape_of(output)
        given = session.input(upstream, shape=tuple(sizes.sizes[: sizes.rank]))
        for (name, x), gradient in zip(leaves, gradients, strict=True):
            if re.search(rf"(?<![.\w]){name}\b", case):
                found = session.reel.grad_with(output, given, placed[name])
                expected = torch.zeros_like(x) if gradient is None else gradient
                yield f"the gradient by {name}", expected, found


def failures(family, cases, path, values_only):
    with new_session() as session:
        shape = (session.dim(4), 6) if family == "dims" else None
        placed = {
            name: session.input(value, name, shape if name in ("x", "y") else None)
            for name, value in INPUTS.items()
        }
        outputs = iter(record(session, open_module(session, path), placed.values()))
        checks = [
            (f"{case}: {what}", expected, found)
            for case in cases
            for what, expected, found in expectations(case, session, placed, outputs)
            if what == "the value" or not re.search(values_only, case)
        ]
        for number, (_, _, found) in enumerate(checks):
            session.reel.output(found, str(number))
        session.compile("eager")
        session.run()
        for number, (what, expected, _) in enumerate(checks):
            tolerance = 2e-2 if "half" in what or "halved" in what else 2e-5
            try:
                torch.testing.assert_close(
                    session.fetch(str(number)), expected, rtol=tolerance, atol=tolerance
                )
            except AssertionError as difference:
                yield f"{what}: {' '.join(str(difference).split())}"


def rule_for(name):
    """Of an operator with its overload, such as add_.Tensor; None if it has no row."""
    plain = name.rpartition(".")[0]
    known = (name, plain, plain.removesuffix("_"))
    return next((RULE_BY_NAME[each] for each in known if each in RULE_BY_NAME), None)


def lacking_core_operators():
    for qualified in torch._C._dispatch_get_all_op_names():
        plain, _, overload = qualified.removeprefix("aten::").partition(".")
        overload = overload or "default"
        if "::" in plain or rule_for(f"{plain}.{overload}"):
            continue
        is_core = torch.Tag.core in getattr(getattr(torch.ops.aten, plain), overload).tags
        if is_core and not re.fullmatch(CORE_WITHOUT_A_ROW, plain):
            yield qualified


def unreached_rules(paths):
    """The rules of the table whose names are in none of the programs."""
    reached = set()
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            program = json.dumps(json.loads(archive.read(f"{path.stem}/models/model.json")))
        for name in re.findall(r'"target": "(?:torch\.ops\.)?(?:aten\.)?(.*?)"', program):
            reached.add(rule_for(name))
    return sorted(set(RULE_BY_NAME.values()) - reached)


def save_forms(family, cases, folder):
    forms = {family: export(family, cases)}
    if family != "undecomposed":
        forms[f"decomposed_{family}"] = forms[family].run_decompositions()
    for name, program in forms.items():
        torch.export.save(program, folder / f"{name}.pt2")
    return [folder / f"{name}.pt2" for name in forms]


def programs(families):
    """Cases by the name of their program, which is `plain` for all that export alike."""
    found = {}
    for family in families:
        cases = [case.strip() for case in re.split(r"[;\n]", CASES[family].strip())]
        found.setdefault(family if family in ("undecomposed", "dims") else "plain", []).extend(
            cases
        )
    return found


def check_program(family, cases, folder):
    for path in save_forms(family, cases, folder):
        values_only = "^$" if path.stem == family else OTHER_GRADIENT_ONCE_DECOMPOSED
        try:
            yield from (
                f"{path.stem}: {each}" for each in failures(family, cases, path, values_only)
            )
        except ReelError as error:
            yield f"{path.stem}: {error}"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        problems = [
            each
            for family, cases in programs(sys.argv[1:] or CASES).items()
            for each in check_program(family, cases, folder)
        ]
        if not sys.argv[1:]:
            unreached = unreached_rules(folder.iterdir())
            problems += [f"no case reaches the rule {rule}" for rule in unreached]
            problems += [f"no row for {name}" for name in lacking_core_operators()]
    print(*problems, f"{len(problems)} problems", sep="\n")
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
