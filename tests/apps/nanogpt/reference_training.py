"""The batches and updates of nanogpt's training, in PyTorch."""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

MASK = 2**64 - 1


def logged_losses(out_dir):
    records = map(json.loads, Path(out_dir, "log.jsonl").read_text().splitlines())
    return [record["loss"] for record in records if "loss" in record]


def batch(tokens, index, rows, length):
    """The training batch that nanogpt draws at this place in a run with the default seed."""

    def window(row):
        state = 0
        for word in (1337, 0, index, row):
            state = (state + (word + 1) * 0x9E3779B97F4A7C15) & MASK
            state = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & MASK
            state = ((state ^ state >> 27) * 0x94D049BB133111EB) & MASK
            state ^= state >> 31
        start = state % (len(tokens) - length)
        return tokens[start : start + length + 1].astype(np.int64)

    return torch.from_numpy(np.stack([window(row) for row in range(rows)]))


def adamw(parameters, betas=(0.9, 0.95), decay=0.1):
    matrices = {"params": [p for p in parameters if p.dim() >= 2], "weight_decay": decay}
    vectors = {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0}
    return torch.optim.AdamW([matrices, vectors], betas=betas)


def penalty_of(model, result):
    """What transformers adds to the loss of a mixture of experts."""
    balance = getattr(result, "aux_loss", None)
    return 0 if balance is None else model.config.router_aux_loss_coef * balance


def train(model, optimizer, tokens, rates, *, first=0, rows, length, micro_steps=1):
    """One iteration for each rate. Returns the loss of each one's first micro-step."""
    losses = []
    for iteration, rate in enumerate(rates, first):
        for micro_step in range(micro_steps):
            ids = batch(tokens, iteration * micro_steps + micro_step, rows, length)
            result = model(ids[:, :-1])
            loss = F.cross_entropy(result.logits.flatten(0, 1), ids[:, 1:].flatten())
            ((loss + penalty_of(model, result)) / micro_steps).backward()
            losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    return losses[::micro_steps]
