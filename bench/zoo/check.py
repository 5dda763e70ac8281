"""Exporting a model of the zoo, reading its plan, and comparing its first losses with PyTorch's."""

import json
import subprocess
from pathlib import Path
from typing import Any

import torch
from torch import nn

from zoo.models import Task, build

Result = dict[str, Any]

# Of each loss, or absolute below 1. Training amplifies rounding, and batch norm more so.
TOLERANCES = (1e-5, 1e-3, 1e-3, 1e-3)


def export(task: Task, path: Path) -> Path:
    torch.export.save(torch.export.export(task, task.samples), path)
    return path


def output_of(program: str, *arguments: object) -> str:
    command = [program, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise RuntimeError(run.stderr.strip() or f"reel ended with status {run.returncode}")
    return run.stdout


def run_reel(program: str, *arguments: object) -> Result:
    return json.loads(output_of(program, *arguments, "--json"))


def check_plan(path: Path, program: str) -> Result:
    """Plans for an H100, which need not be there."""
    lines = output_of(program, "explain", path, "--target", "sm_90").splitlines()
    return {"flagged": [line for line in lines if line.startswith("not coalesced")]}


def adamw(model: nn.Module, **options: bool) -> torch.optim.AdamW:
    """The optimizer of `reel bench`."""
    settings: Result = {"lr": 6e-4, "betas": (0.9, 0.95), "weight_decay": 0.1, **options}
    return torch.optim.AdamW(model.parameters(), **settings)


def first_losses(task: Task) -> list[float]:
    optimizer, losses = adamw(task), []
    for _ in TOLERANCES:
        optimizer.zero_grad()
        loss = task(*task.samples)
        loss.backward()
        nn.utils.clip_grad_norm_(task.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare_losses(task: Task, path: Path, program: str, device: str) -> Result:
    """PyTorch's side runs eagerly on the CPU, and both in f32."""
    options = ["--device", device, "--precision", "f32", "--steps", 1]
    ours = run_reel(program, "bench", export(task, path), *options)["losses"]
    theirs = first_losses(task)
    errors = [
        abs(mine - loss) / max(1, abs(loss)) if mine is not None else float("inf")
        for mine, loss in zip(ours, theirs, strict=True)
    ]
    agree = all(error <= most for error, most in zip(errors, TOLERANCES, strict=True))
    return {"agree": agree, "error": max(errors), "reel": ours, "pytorch": theirs}


def check(name: str, folder: Path, program: str, device: str) -> Result:
    return compare_losses(build(name, small=True), folder / f"{name}-small.pt2", program, device)
