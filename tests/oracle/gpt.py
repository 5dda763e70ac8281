"""A small GPT's loss and every gradient, against PyTorch in f64 and under torch.autocast."""

import torch
import torch.nn.functional as F
from binding import Session
from torch import nn

BATCH, LENGTH, LAYERS, HEADS, WIDTH, VOCABULARY = 4, 32, 2, 2, 64, 67


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        parts = self.qkv(self.norm1(x)).chunk(3, -1)
        heads = [p.unflatten(-1, (HEADS, -1)).transpose(1, 2) for p in parts]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)])
        self.norm = nn.LayerNorm(WIDTH)
        for table in [self.tokens, self.positions]:
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, ids, targets):
        x = self.norm(self.blocks(self.tokens(ids) + self.positions.weight))
        return F.cross_entropy(
            F.linear(x, self.tokens.weight).flatten(0, 1), targets.flatten(), reduction="none"
        )


def our_losses(r, ids, targets):
    tape = r.tape_of(ids)
    x = r.nn_embedding(ids, "tokens", VOCABULARY, WIDTH)
    x = r.add(x, r.nn_embedding(r.arange(tape, LENGTH), "positions", LENGTH, WIDTH))
    for layer in range(LAYERS):
        r.scope_begin(tape, f"blocks.{layer}")
        parts = r.pieces(r.chunk, r.nn_linear(r.nn_layer_norm(x, "norm1"), "qkv", 3 * WIDTH), -1, 3)
        heads = [r.split_heads(p, HEADS) for p in parts]
        mixed = r.merge_heads(r.attention(*heads, causal=True))
        x = r.add(x, r.nn_linear(mixed, "out", WIDTH))
        hidden = r.gelu(r.nn_linear(r.nn_layer_norm(x, "norm2"), "up", 4 * WIDTH))
        x = r.add(x, r.nn_linear(hidden, "down", WIDTH))
        r.scope_end(tape)
    logits = r.nn_linear(
        r.nn_layer_norm(x, "norm"), "head", VOCABULARY, no_bias=True, weight_name="tokens.weight"
    )
    return r.flatten(r.cross_entropy_with(logits, targets, -100, per_target=True), 0, 1)


def our_results(r, device, mode, precision, model, batch):
    with Session(r, device) as session:
        losses = our_losses(r, *[session.input(x) for x in batch])
        r.output(losses, "losses")
        loss = r.mean_all(losses)
        for name, value in model.state_dict().items():
            r.output(r.grad(loss, r.variable(session.tape, name)), name)
            session.write(name, value)
        session.compile(mode, precision=precision)
        session.run()
        return {name: session.fetch(name) for name in ["losses", *model.state_dict()]}


def their_results(model, batch, device, dtype, autocast):
    copy = Gpt().to(device, dtype)
    copy.load_state_dict(model.state_dict())
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        losses = copy(*[x.to(device) for x in batch])
    losses.mean().backward()
    results = {"losses": losses} | {name: p.grad for name, p in copy.named_parameters()}
    return {name: value.detach().cpu() for name, value in results.items()}


def distances(results, exact):
    return {
        name: float((results[name] - value).norm() / value.norm()) for name, value in exact.items()
    }


def check_gpt(r, device, mode):
    """Each token's loss is compared, since the error of their mean is one draw of noise."""
    torch.manual_seed(0)
    model, batch = Gpt(), torch.randint(VOCABULARY, (2, BATCH, LENGTH))
    exact = their_results(model, batch, "cpu", torch.float64, autocast=False)
    single = distances(our_results(r, device, mode, torch.float32, model, batch), exact)
    mixed = distances(our_results(r, device, mode, torch.bfloat16, model, batch), exact)
    peer = "cuda" if device.startswith("cuda") else "cpu"
    autocast = distances(their_results(model, batch, peer, torch.float32, autocast=True), exact)
    ratios = {name: mixed[name] / autocast[name] for name in exact}
    print(
        f"gpt, {mode}: f32 is within {max(single.values()):.1e} of f64, and bf16 is "
        f"{min(ratios.values()):.2f} to {max(ratios.values()):.2f} times as far as autocast"
    )
    failures = [
        f"gpt in f32: {name} is off by {d:.1e}" for name, d in single.items() if not d <= 1e-4
    ]
    # A ratio near zero would mean that the products had not been in 16 bits at all.
    return failures + [
        f"gpt in bf16: {name} is {ratio:.2f} times as far from f64 as autocast"
        for name, ratio in ratios.items()
        if not 0.1 < ratio <= 2
    ]
