"""Writes a tiny exported model that has one of everything, with PyTorch's own losses inside.

usage: write_fixture.py FILE.pt2

from_torch_2_11.pt2 came from this script under that release, and stands for the oldest files that
reel reads. test_module.c knows the model's names.
"""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(11, 8)
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.mix = nn.Conv1d(8, 8, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm1d(8)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.tokens.weight
        self.register_buffer("rates", torch.linspace(0.1, 1, 8), persistent=False)
        self.register_buffer("losses", torch.zeros(4))

    def forward(self, ids, present):
        places = torch.arange(ids.size(1))
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            waves = (places[:, None] * self.rates).sin() * self.tokens.weight.mean()
        x = self.frozen(self.tokens(ids) + waves)
        x = x + self.norm(self.mix(x.transpose(1, 2))).relu_().transpose(1, 2)
        mask = (places[:, None] >= places) & present[:, None, None, :]
        x = F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], mask)[:, 0]
        logits = self.head(x) * torch.tensor(0.5)
        loss = F.cross_entropy(logits.flatten(0, 1), ids.flip(1).flatten())
        return loss, {"logits": logits, "dropped": F.dropout(torch.ones_like(x), 0.5)}


def main():
    torch.manual_seed(0)
    model = Model()
    ids, present = torch.randint(11, (3, 5)), torch.arange(5) < torch.tensor([[5], [4], [2]])
    trained = copy.deepcopy(model)
    optimizer = torch.optim.SGD(trained.parameters(), 0.1)
    for step in range(4):
        optimizer.zero_grad()
        loss = trained(ids, present)[0]
        loss.backward()
        optimizer.step()
        model.losses[step] = loss.item()

    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=8192)}
    program = torch.export.export(
        model, (ids,), {"present": present}, dynamic_shapes={"ids": sizes, "present": sizes}
    )
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes:
            node.meta = {key: node.meta[key] for key in {"val", "nn_module_stack"} & set(node.meta)}
    torch.export.save(program, sys.argv[1])


if __name__ == "__main__":
    main()
