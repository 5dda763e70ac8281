"""einsum, and the functions of nn.h without variables or spatial axes, beside PyTorch's."""

from itertools import product

import torch
import torch.nn.functional as F
from compare import Case
from op_cases import INF, NAN, integers, normal, reals, uniform, with_arguments
from torch.nn.attention import SDPBackend, sdpa_kernel


def dense_cases(r):
    x, weight = normal(2, 3, 4), normal(5, 4)
    yield Case("linear", r.linear, F.linear, (x, weight))
    yield Case("linear_bias", r.linear_bias, F.linear, (x, weight, normal(5)))
    yield Case("embedding", r.embedding, F.embedding, (integers([0, 4], [4, 2]), weight))
    for row in [0, -1]:
        indices = integers([0, 4], [4, 2])
        yield with_arguments(r, "embedding_padded", F.embedding, (indices, weight), row)
    yield Case(
        "batch_norm",
        lambda x, w, b: r.batch_norm(x, weight=w, bias=b, eps=0.01),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True, eps=0.01),
        (x, normal(3), normal(3)),
    )
    yield Case(
        "group_norm",
        lambda x, w, b: r.group_norm(x, 2, weight=w, bias=b, eps=0.01),
        lambda x, w, b: F.group_norm(x, 2, w, b, eps=0.01),
        (normal(2, 6, 3, 4) + 5, normal(6), normal(6)),
    )
    yield Case(
        "batch_norm, frozen",
        lambda x, m, v: r.batch_norm(
            x, running_mean=r.detach(m), running_var=r.detach(v), frozen=True
        ),
        lambda x, m, v: F.batch_norm(x, m.detach(), v.detach()),
        (x, normal(3), uniform(1, 2, 3)),
    )
    yield with_arguments(
        r, "layer_norm", lambda x, eps: F.layer_norm(x, [4], eps=eps), (x + 5,), 1e-3
    )
    yield with_arguments(r, "rms_norm", lambda x, eps: F.rms_norm(x, [4], eps=eps), (x,), 1e-3)


def einsum_cases(r):
    equations = {
        "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "b c h w, o c -> b o w h": [(2, 3, 4, 5), (6, 3)],
        "ba,Cb": [(2, 3), (4, 2)],
        "...ij,...jk": [(5, 1, 2, 3), (4, 3, 2)],
        "i...j->...": [(2, 3, 4, 5)],
        "...i->i": [(2, 3, 4)],
        "ii": [(3, 3)],
        "ijiki->kij": [(3, 2, 3, 4, 3)],
        "ij,ij->i": [(3, 1), (3, 4)],
        "ii,i->i": [(1, 1), (3,)],
        "i,j->ji": [(3,), (4,)],
        ",ij->j": [(), (2, 3)],
        "i,j,ij,k->k": [(3,), (4,), (3, 4), (2,)],
        "bn,anm,bm->ba": [(2, 5), (3, 5, 4), (2, 4)],
        "abcdefg,gfedcba->abcdefg": [(2, 1, 2, 1, 2, 1, 3), (3, 1, 2, 1, 2, 1, 2)],
        "ij,jk->ik": [(2, 0), (0, 3)],
    }
    for equation, shapes in equations.items():
        yield Case(
            f"einsum {equation}",
            lambda *xs, e=equation: r.einsum(e, list(xs), len(xs)),
            lambda *xs, e=equation: torch.einsum(e, *xs),
            tuple(normal(*shape) for shape in shapes),
        )


def rotary(x, positions, base, interleaved):
    half = x.shape[-1] // 2
    angles = positions[..., None] * base ** (-torch.arange(half, dtype=torch.float64) / half)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    return (torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)).to(
        x.dtype
    )


def attention(q, k, v, score=None, visible=None):
    """Flex attention written out. The callbacks take (score,) batch, head, query and key."""
    k, v = (t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    at = torch.meshgrid(*[torch.arange(n) for n in scores.shape], indexing="ij")
    scores = score(scores, *at) if score else scores
    seen = visible(*at) if visible else torch.ones_like(scores, dtype=torch.bool)
    any_seen = seen.any(-1, keepdim=True)
    return (scores.masked_fill(~seen & any_seen, -INF).softmax(-1) * any_seen).to(v.dtype) @ v


def flex(r, score=None, visible=None, **options):
    """reel_attention with callbacks that take the position's fields, then the extra inputs."""

    def ours(q, k, v, *extra):
        def fields(at):
            return at[0].batch, at[0].head, at[0].query, at[0].key, *extra

        callbacks = {}
        if score:
            callbacks["score"] = r.callback(
                lambda s, at, _: score(s, *fields(at)), "void *", "reel_position *", "void *"
            )
        if visible:
            callbacks["visible"] = r.callback(
                lambda at, _: visible(*fields(at)), "reel_position *", "void *"
            )
        return r.attention(q, k, v, **callbacks, **options)

    return ours


def unfused_attention(*qkv, **options):
    """The one backend of PyTorch's that has second derivatives."""
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*qkv, **options)


def attention_cases(r):
    qkv = normal(2, 4, 5, 8), normal(2, 2, 6, 8), normal(2, 2, 6, 8)
    for options in [{}, {"causal": True}, {"scale": 0.25}]:
        flags = {
            "is_causal": "causal" in options,
            "scale": options.get("scale"),
            "enable_gqa": True,
        }
        yield Case(
            f"attention {options}",
            flex(r, **options),
            lambda *qkv, f=flags: unfused_attention(*qkv, **f),
            qkv,
        )
    yield Case(
        "attention with a soft cap",
        flex(r, score=lambda s, *_: r.mul_scalar(r.tanh(r.div_scalar(s, 2)), 2)),
        lambda *qkv: attention(*qkv, score=lambda s, *_: 2 * (s / 2).tanh()),
        qkv,
    )
    yield Case(
        "attention with a composite and a learned gain",
        flex(r, score=lambda s, b, h, q, k, gain: r.mul(r.silu(s), r.sigmoid(gain))),
        lambda q, k, v, gain: attention(q, k, v, score=lambda s, *_: F.silu(s) * gain.sigmoid()),
        (*qkv, normal(1)),
    )
    yield Case(
        "attention with ALiBi",
        flex(
            r,
            score=lambda s, b, h, q, k, slopes: r.add(
                s, r.mul(r.index_select(slopes, 0, h), r.sub(k, q))
            ),
        ),
        lambda q, k, v, slopes: attention(
            q, k, v, score=lambda s, b, h, i, j: s + slopes[h] * (j - i)
        ),
        (*qkv, uniform(0, 1, 4)),
    )
    yield Case(
        "attention with a learned bias",
        flex(
            r,
            score=lambda s, b, h, q, k, table: r.add(s, r.index(table, [h, r.abs(r.sub(q, k))], 2)),
        ),
        lambda q, k, v, table: attention(
            q, k, v, score=lambda s, b, h, i, j: s + table[h, (i - j).abs()]
        ),
        (*qkv, normal(4, 6)),
    )
    yield Case(
        "attention with a bias that only visible keys can read",
        flex(
            r,
            score=lambda s, b, h, q, k, table: r.add(
                r.div(s, r.add_scalar(r.sub(q, k), 1)), r.index_select(table, 0, r.sub(q, k))
            ),
            causal=True,
        ),
        lambda q, k, v, table: attention(
            q,
            k,
            v,
            score=lambda s, b, h, i, j: s / ((i - j).abs() + 1) + table[(i - j).abs()],
            visible=lambda b, h, i, j: i >= j,
        ),
        (*qkv, normal(6)),
    )
    yield Case(
        "attention to itself",
        lambda x: r.attention(x, x, x),
        lambda x: unfused_attention(x, x, x),
        qkv[:1],
        run_time_axes=(0, 2),
    )
    yield Case(
        "attention within documents",
        flex(
            r,
            visible=lambda b, h, q, k, ids: r.logical_and(
                r.gt(q, k), r.eq(r.index(ids, [b, q], 2), r.index(ids, [b, k], 2))
            ),
        ),
        lambda q, k, v, ids: attention(
            q, k, v, visible=lambda b, h, i, j: (i > j) & (ids[b, i] == ids[b, j])
        ),
        (*qkv, integers([0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 2])),
    )
    for interleaved in [False, True]:
        yield Case(
            f"rotary, interleaved={interleaved}",
            lambda x, at, i=interleaved: r.rotary(x, at, base=100, interleaved=i),
            lambda x, at, i=interleaved: rotary(x, at, 100, i),
            (qkv[0], integers(0, 1, 2, 7, 9)),
        )


def loss_cases(r):
    pair = normal(3, 4), normal(3, 4)
    chances = uniform(0.1, 0.9, 3, 4), uniform(0, 1, 3, 4)
    yield Case("mse", r.mse, F.mse_loss, pair, wide=True)
    yield Case("l1", r.l1, F.l1_loss, pair, wide=True)
    yield with_arguments(
        r,
        "huber",
        lambda a, b, delta: F.huber_loss(a, b, delta=delta),
        pair,
        0.7,
        wide=True,
        order=1,
    )
    yield Case(
        "binary_cross_entropy",
        r.binary_cross_entropy,
        F.binary_cross_entropy,
        chances,
        wide=True,
        order=1,
    )
    yield Case(
        "binary_cross_entropy of certainties",
        lambda p, t: r.binary_cross_entropy(p, r.cast_like(t, p)),
        lambda p, t: F.binary_cross_entropy(p, t.to(p.dtype)),
        (reals(0, 1, 1), integers(0, 1, 0)),
        wide=True,
        order=0,
    )
    yield Case(
        "binary_cross_entropy_with_logits",
        r.binary_cross_entropy_with_logits,
        F.binary_cross_entropy_with_logits,
        (pair[0] * 20, chances[1]),
        wide=True,
        order=1,
    )
    batch = normal(2, 3, 5) * 3, integers([0, -1, 4], [2, 2, -1])
    yield with_arguments(
        r,
        "cross_entropy",
        lambda x, t, skip: F.cross_entropy(x.mT, t, ignore_index=skip),
        batch,
        -1,
        wide=True,
    )
    yield Case(
        "cross_entropy, smoothed",
        lambda x, t: r.cross_entropy_with(x, t, -1, label_smoothing=0.2),
        lambda x, t: F.cross_entropy(x.mT, t, ignore_index=-1, label_smoothing=0.2),
        batch,
        wide=True,
    )
    yield Case(
        "cross_entropy for each target",
        lambda x, t: r.cross_entropy_with(x, t, -1, per_target=True),
        lambda x, t: F.cross_entropy(x.mT, t, ignore_index=-1, reduction="none"),
        batch,
        wide=True,
    )
    yield Case(
        "cross_entropy with an ignored row of NaN",
        lambda x, t: r.cross_entropy(x, t, 7),
        lambda x, t: F.cross_entropy(x[:1], t[:1]),
        (reals([1, -INF, 2], [NAN, INF, 0]), integers(2, 7)),
        wide=True,
        order=1,
    )


def weighted_loss_cases(r):
    logits, weights = normal(2, 3, 5) * 3, uniform(0.5, 2, 5)
    kinds = {"classes": integers([0, -100, 4], [2, 2, -100]), "shares": uniform(0, 1, 2, 3, 5)}
    for (kind, targets), smoothing, each in product(kinds.items(), [0, 0.2], [False, True]):
        yield Case(
            f"cross_entropy with weights, {kind}, smoothing={smoothing}, per_target={each}",
            lambda x, t, w, s=smoothing, e=each: r.cross_entropy_with(
                x, t, -100, class_weights=r.detach(w), label_smoothing=s, per_target=e
            ),
            lambda x, t, w, s=smoothing, e=each: F.cross_entropy(
                x.mT,
                t.mT if t.dim() == 3 else t,
                w.detach(),
                label_smoothing=s,
                reduction="none" if e else "mean",
            ),
            (logits, targets, weights),
            wide=True,
        )
    yield Case(
        "cross_entropy of shares",
        lambda x, t: r.cross_entropy(x, t, -100),
        F.cross_entropy,
        (normal(4, 5), normal(4, 5).softmax(1)),
        wide=True,
    )


def ctc_cases(r):
    """Among the targets are repeats, an empty one, one that just fits and one that cannot."""
    targets = integers(
        [1, 1, 3, 1], [3, -100, -100, -100], [9, 9, 9, 9], [4, 4, 1, 0], [3, 3, 3, 3]
    )
    batch = normal(8, 5, 5) * 2, targets, integers(8, 3, 5, 4, 6), integers(4, 1, 0, 3, 4)
    for blank, zeroed, each, axes in [
        (0, True, False, ()),
        (2, True, True, (0,)),
        (0, False, True, ()),
    ]:
        options = {"blank": blank, "zero_infinity": zeroed}
        yield Case(
            f"ctc_loss {options}, per_sequence={each}",
            lambda x, *rest, o=options, e=each: r.ctc_loss(
                r.log_softmax(x, -1), *rest, per_sequence=e, **o
            ),
            lambda x, *rest, o=options, e=each: F.ctc_loss(
                x.double().log_softmax(-1), *rest, reduction="none" if e else "mean", **o
            ).to(x.dtype),
            batch,
            order=int(zeroed),
            wide=True,
            run_time_axes=axes,
        )


def nn_cases(r):
    torch.manual_seed(0)
    return [
        case
        for group in [
            dense_cases,
            einsum_cases,
            attention_cases,
            loss_cases,
            weighted_loss_cases,
            ctc_cases,
        ]
        for case in group(r)
    ]
