"""Expressions that between them reach every rule of the operator table.

Each is a line, or a part of one between semicolons, over the tensors of `inputs` and the helpers
here. PyTorch's functions need no prefix; `F` is torch.nn.functional, and `aten` the raw operators.
"""

import numpy
import torch


def inputs():
    torch.manual_seed(0)
    shapes = {
        "x": (4, 6),
        "y": (4, 6),
        "row": (6,),
        "four": (4,),
        "square": (6, 6),
        "cube": (2, 4, 6),
        "image": (2, 4, 6, 5),
        "video": (1, 4, 3, 4, 5),
        "filters": (4, 4, 3, 3),
        "gates": (24, 6),
    }
    made = {name: torch.randn(shape) for name, shape in shapes.items()}
    made["unit"] = torch.rand(4, 6) * 0.8 + 0.1
    made |= {"i": torch.randint(-9, 9, (4, 6)), "j": torch.randint(1, 4, (4, 6))}
    return made | {"ids": torch.tensor([3, 0, 2, 0]), "mask": torch.rand(4, 6) > 0.4}


def after(tensor, write):
    """A copy of the tensor, once `write` has changed it in place."""
    return written(tensor.clone(), write)


def put(tensor, index, value):
    return after(tensor, lambda copy: copy.__setitem__(index, value))


def accumulated(total, *terms):
    for term in terms:
        total += term
    return total


def written(tensor, write):
    write(tensor)
    return tensor


def unrecorded(function):
    with torch.no_grad():
        return function()


def halved(function, enabled=True):
    with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
        return function()


def halved_groups(a, b):
    """PyTorch exports this product only in bf16, and with rows that start on 16 bytes."""
    ends = torch.tensor([8, 16], dtype=torch.int32)
    return torch._grouped_mm(a.bfloat16(), b.bfloat16(), ends).float()


def moments(draws):
    """Of many random draws, rounded so coarsely that two generators agree."""
    return (torch.stack([draws.double().mean(), draws.double().std()]) * 4).round()


HELPERS = {each.__name__: each for each in (after, put, accumulated, written)}
HELPERS |= {each.__name__: each for each in (unrecorded, halved, halved_groups, moments)}
HELPERS |= {"F": torch.nn.functional, "aten": torch.ops.aten, "s_": numpy.s_}

CASES = {
    "pointwise": """
        x.abs() + x.neg() + x.sign() + x.square() + x.floor() + x.ceil() + x.trunc() + x.frac()
        unit.reciprocal() + unit.sqrt() + unit.rsqrt() + x.exp() + x.exp2() + x.expm1() + x.sinc()
        unit.log() + unit.log2() + unit.log10() + unit.log1p() + x.sin() + x.cos() + unit.tan()
        unit.asin() + 2 * unit.acos() + x.atan() + x.sinh() + x.cosh() + x.tanh() + x.asinh()
        (unit + 1).acosh() + unit.atanh() + x.erf() + 2 * x.erfc(); x.deg2rad() + x.rad2deg()
        x * y; x / unit; i / j; x.detach() // 0.7; i // j; x % 0.7; i % -4; x.fmod(0.7); i.fmod(j)
        x.div(unit, rounding_mode="floor"); x.div(unit, rounding_mode="trunc")
        i.div(j, rounding_mode="trunc"); x.add(y, alpha=2); x.sub(3, alpha=2); 2 - x; i + 0.5
        mask + (x > 0); mask * x; unit ** y; x ** 2; unit ** 0.3; 2 ** x; i ** 2; j ** -1.0
        x.atan2(y); x.maximum(y) + 2 * x.minimum(y); x.max(y); x.logaddexp(y); x.xlogy(unit)
        x == y; i != 2; x < y; i <= j; x > 0; i >= 1.5; mask.logical_and(x); mask.logical_or(i)
        mask.logical_xor(i > 0); ~mask; ~i; i & j; i | 4; i ^ j; i << j; i >> 1; x.logical_not()
        x.clamp(-0.5, 0.5); x.clamp(min=y); x.clamp_max(0); i.clamp(0, 3); x.relu().clamp(min=0)
        where(mask, x, y); where(mask, 1.0, x); where(mask, 1, 0); x.masked_fill(mask, -1e30)
        i.masked_fill(mask, 7); x.masked_fill(mask, y.sum()); mask.masked_fill(x > 0, True)
        x.lerp(y, 0.3); x.lerp(y, unit); x.addcmul(y, unit, value=2); x.addcdiv(y, unit)
        x.round(); x.round(decimals=1); (i / (j - 1)).nan_to_num(1, 2); unit.logit(0.3)
        (i / (j - 1)).isnan(); (i / (j - 1)).isinf(); (i / (j - 1)).isneginf(); x.signbit()
        x.copysign(y); x.hypot(y); (i / (j - 1)).fmax(y); x.isclose(y, atol=0.5)
        (i * 20).to(uint8).long(); (i.to(int8) * 50).long(); x.double().float(); x.long(); i.bool()
        i.to(int8).view(uint8); i.to(uint8) << 5; i.to(int8) >> 1
        x.detach().float().view(torch.int32)
        x.detach().to(torch.float8_e4m3fn).view(uint8); x.detach().to(torch.float8_e5m2).float()
    """,
    "activations": """
        x.relu(); x.sigmoid(); F.logsigmoid(x); F.silu(x); F.mish(x); F.hardswish(x * 3); F.gelu(x)
        F.gelu(x, approximate="tanh"); F.leaky_relu(x, 0.2); F.elu(x, 0.5); F.celu(x, 2); F.selu(x)
        F.hardtanh(x); F.relu6(x * 5); F.hardsigmoid(x * 3); F.softplus(x, 2, 1); F.hardshrink(x)
        F.softshrink(x); F.threshold(x, 0.1, 5); F.prelu(cube, four); F.glu(x); x.softmax(0)
        x.log_softmax(-1); x.half().softmax(1, dtype=float32); x.sum().softmax(0)
        aten._safe_softmax(x.masked_fill(ids[:, None] > 2, -inf), 1)
    """,
    "creation": """
        zeros(2, 3); x.new_ones(3, dtype=int32); full_like(x, 2.5); full((2,), True); eye(3, 4)
        after(empty(2, 3), lambda c: c.fill_(x.sum())); after(x, lambda c: c[1].zero_())
        scalar_tensor(3); arange(5); arange(7, 1, -2); arange(0.5, 2, 0.4); linspace(-1, 2, 7)
        F.one_hot(ids, 5); tensor([1.5, 2.5]) * tensor(2.0); tensor([[1, 2]])
        moments(rand(9999)); moments(randn(9999)); moments(randint(3, 6, (9999,)))
        randperm(9).sort()[0]; moments(empty(9999).uniform_(1, 2))
        moments(empty(9999).exponential_(2)); moments(empty(9999).normal_(1, 2))
        moments(normal(ones(9999), 0.5)); moments(full((9999,), 0.7).bernoulli())
        moments(empty(9999).bernoulli_(0.25)); multinomial(eye(3), 1)
        moments(F.dropout(ones(9999), 0.5)); F.dropout(x, 0.5, training=False)
        moments(aten.native_dropout(ones(9999), 0.25, True)[1])
        F.dropout2d(ones(3, 9, 2, 2), 0.5).var((2, 3))
    """,
    "views": """
        x.view(2, -1); x.t().reshape(3, 8); x.view_as(cube[0]); x.t().contiguous(); x.detach() * x
        row.expand(2, -1); row.expand_as(x); image.flatten(1, 2); x.unflatten(1, (2, 3)); x.ravel()
        x[:1, None].squeeze(); x[:1].squeeze(1); x[:1, :1].squeeze((0, 1)); atleast_3d(row)
        cube.transpose(0, -1); cube.mT; x.T; image.permute(2, 0, 3, 1); x.type_as(i); x.to(y)
        image.movedim((0, 1), (3, 0)); x[-1]; x[1:-1, ::2]; x.narrow(1, -4, 2); x.split(4, 1)
        x.split([1, 3]); x.chunk(4, 1); x.tensor_split(4, 1); x.tensor_split([1, 3]); x.unbind(0)
        cube.diagonal(1, 2, 1); x.diagonal(-2); x.unfold(1, 3, 2); x.unfold(0, 2, 2)
        x.t().as_strided((3, 2), (5, 2), 1); aten.slice_copy(x, 0, 1)
    """,
    "writes": """
        after(x, lambda c: c.add_(y).relu_()); after(x, lambda c: c.t()[1:3].mul_(y.t()[:2]))
        after(x, lambda c: c.view(-1)[::5].fill_(2)); after(x, lambda c: c.t().reshape(-1).zero_())
        after(x, lambda c: c.t().contiguous().zero_()); after(x, lambda c: c.float().mul_(3))
        after(x, lambda c: c.double().mul_(3)); after(x, lambda c: c[2:].copy_(row))
        after(x, lambda c: c.diagonal().add_(four)); after(x, lambda c: c.unsqueeze_(0))
        after(x, lambda c: c.masked_fill_(mask, 1)); (x.t() + 1).t().view(-1).mul_(2)
        after(mask, lambda c: c.__iand__(x > 0)); after(x, lambda c: c.flip(0).zero_())
        put(x, s_[1:3, 2], 5.0); put(x, s_[:, ::2], y[:, :3]); put(x, mask, 0.5)
        put(cube, s_[:, mask], 2.0); put(x, ids > 1, row); put(x, ids[:3], y[1:])
        put(image, s_[:, ids[:3], ids[1:] - 3], four[0])
        put(image, s_[:, ids[:3], :, ids[1:]], 1.0)
        x.index_put((ids,), y, accumulate=True); after(x, lambda c: c.fill_diagonal_(-1e9))
        after(x, lambda c: F.dropout(c[1:], 1.0, inplace=True))
        x.detach().as_strided_scatter(ones(2, 2), (2, 2), (7, 2), 3)
    """,
    "arrange": """
        cat([x, y[:2]]); cat([empty(0), x, i], -1); stack([x, y], -1); vstack([row, x])
        hstack([x, y]); broadcast_tensors(row, x[:, :1]); meshgrid(row, four, indexing="xy")
        x.repeat(2, 1, 3); cube.tile(2); x.repeat_interleave(2, 1); x.repeat_interleave(2)
        x.repeat_interleave(ids, 0, output_size=5); cube.flip(0, 2); x.roll((1, -2), (0, 1))
        x.roll(5); x.rot90(3); x.tril(1); cube.triu(-1); x.diag_embed(-1, 2, 0); row.diag(1)
        x.diag(1); x.trace(); F.pad(x, (1, -2, 0, 3), value=2); F.pad(cube, (2, 1), "reflect")
        F.pad(image, (1, 2, 3, 0), "replicate"); F.pad(cube, (2, 1), "circular")
        F.pixel_shuffle(image, 2); F.pixel_unshuffle(cube, 2); F.channel_shuffle(image, 2)
        x.slice_scatter(y[:, :2], 1, -3, -1); x.select_scatter(row, 0, -1)
        x.diff(2, 0, y[:1], y[2:])
    """,
    "indexing": """
        x[ids - 2]; x[:, j]; image[:, j, j - 3]; image[j % 2, :, ids[:, None]]; x.take(i)
        x.index_select(1, ids); x.index_add(0, ids, y, alpha=2); x.index_copy(0, ids[:3], y[:3])
        x.index_fill(1, ids - 1, 3); x.gather(1, j[:2]); cube.take_along_dim(j[None], 2)
        x.scatter(1, ids[:, None], y[:, :1]); x.scatter(0, j, 2.0); x.scatter_add(1, j, y)
        x.scatter_reduce(1, j, y, "mean", include_self=False); x.scatter_reduce(0, j, y, "sum")
        x.scatter_reduce(1, j, y, "amax", include_self=False); x.scatter_reduce(0, j, y, "amin")
        x.scatter_reduce(1, j, y, "prod"); x.masked_scatter(mask, y); F.embedding(j, x, 2)
        F.embedding_bag(j, x); F.embedding_bag(ids, x, ids[1:3], mode="sum", padding_idx=2)
        F.embedding_bag(j, x, mode="sum", per_sample_weights=y); x.to(promote_types(x.dtype, int8))
        F.embedding_bag(j, x, padding_idx=2); F.embedding_bag(ids, x, arange(0, 4, 3))
        F.embedding_bag(ids, x, arange(0, 4, 2).clamp_(0, 1))
        bucketize(x, row.sort()[0]); searchsorted(j.sort()[0], i, right=True); isin(i, ids)
        x.detach().histc(4, -1, 1)
    """,
    "reductions": """
        x.sum(); cube.sum((0, 2), True); mask.sum(1); x.mean(0); i.mean(dtype=float32); x.max()
        cube.amax((0, 1)); x.amin(-1, True); x.prod(1); x.prod(); mask.any(); mask.all(0)
        cube.logsumexp((0, 2)); i.count_nonzero(); x.nansum(1); x.nanmean(); i.aminmax(dim=1)
        x.argmax(); x.argmin(0, True); x.max(1); j.float().min(0, True); x.sum().sum(0)
        x.kthvalue(2); x.median(); x.median(0); x.var(); x.std(1, False); cube.var((0, 1), True)
        var_mean(x, 0, correction=0.5); x.norm(); x.norm(1, 1); linalg.vector_norm(x, inf, 0)
        (x * (ids[:, None] > 0)).norm(dim=1); linalg.norm(x); F.normalize(x, 3); x.cumsum(1)
        mask.cumsum(0); x.cumprod(1); x.logcumsumexp(0); x.cummax(1)[0]; x.sort(0, True)
        j.argsort(stable=True); x.topk(2); x.topk(3, 0, largest=False)
    """,
    "products": """
        x @ square; cube @ row; cube.bmm(cube.mT); row.dot(row); x.mv(row); x[:, :1] @ y[:1]
        F.linear(cube, x, four); F.linear(x, row); row.addmm(x, square, beta=2, alpha=3)
        four.baddbmm(cube, cube.mT, beta=0); four.addbmm(cube, cube.mT); four.outer(row)
        linalg.vecdot(x, y); einsum("bij,kj->bki", cube, x); tensordot(image, x, ([2, 1], [1, 0]))
        F.bilinear(x[:, :4], y, cube, row[:2]); linalg.cross(x[:, :3], y[:, 3:]); cdist(x, y, 1)
        aten._trilinear(x[:, :4], cube, y, [1, 3], [0], [1, 2], [2, 3])
        row.vdot(x[0]); x.inner(cube); cube.inner(row)
        halved_groups(gates.view(18, 8)[:16], image.view(30, 8)[:16].view(2, 8, 8).mT)
        halved_groups(gates.view(18, 8)[:16].t(), image.view(30, 8)[:16])
        halved_groups(gates.view(18, 8)[:16].view(2, 8, 8), image.view(30, 8)[:16].t())
        cdist(cube, square); pdist(x); F.pairwise_distance(x, y); F.cosine_similarity(x, row[None])
    """,
    "attention": """
        F.scaled_dot_product_attention(image, image.cos(), image.sin(), is_causal=True, scale=0.3)
        F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], enable_gqa=True)
        F.scaled_dot_product_attention(cube, square[None], square[None], mask | (ids[:, None] > 0))
        F.scaled_dot_product_attention(image, image, image, square.masked_fill(square > 1, -inf))
        F.scaled_dot_product_attention(video, video, video, filters[:, :3, :1, :1] * four)
    """,
    "norms": """
        F.layer_norm(cube, (4, 6), x, y); F.layer_norm(x, (6,), eps=0.1); F.rms_norm(x, (6,), row)
        F.group_norm(image, 2, four, four.cos()); F.instance_norm(image, weight=four)
        F.batch_norm(image, None, None, four, four.cos(), True)
        F.batch_norm(cube, ids / 2, ids + 0.5, four); _weight_norm(cube, x[None, :, :1], 1)
        after(ids + 0.5, lambda c: F.batch_norm(cube, zeros(4), c, training=True, momentum=0.3))
        after(ids + 0.5, lambda c: F.instance_norm(image, zeros(4), c))
    """,
    "losses": """
        F.mse_loss(x, y); F.l1_loss(x, y, reduction="sum"); F.huber_loss(x, y, "none", 0.5)
        F.smooth_l1_loss(x, y, beta=0.5); F.binary_cross_entropy(unit, y.sigmoid(), j / 2)
        F.binary_cross_entropy_with_logits(x, unit, pos_weight=j[0] / 2)
        F.soft_margin_loss(x, i.sign().float()); F.kl_div(x, unit, reduction="batchmean")
        F.kl_div(x, y, reduction="sum", log_target=True); F.cross_entropy(x, ids, ignore_index=0)
        F.cross_entropy(cube, j[:2], ids + 0.5, label_smoothing=0.1); F.cross_entropy(x, unit)
        F.cross_entropy(cube, j[:2], reduction="none"); F.nll_loss(cube, j[:2], reduction="sum")
        F.nll_loss(x, ids, j[0] / 2, ignore_index=2); F.margin_ranking_loss(x, y, j - 2.0, 0.3)
        F.triplet_margin_loss(x, y, unit, 0.5, swap=True, reduction="none")
        F.cosine_embedding_loss(x, y, ids.sign() * 2 - 1, -0.5, reduction="none")
    """,
    "images": """
        F.conv1d(cube, filters[:, :2, 0], four, 2, 1, groups=2); F.conv2d(image[0], filters)
        F.conv2d(image, filters[:, :, :2], padding="same", dilation=(1, 2))
        F.conv3d(video, filters[:, :, None], stride=(1, 2, 1), padding=(0, 1, 1))
        F.conv_transpose2d(image, filters, four, 2, 1, 1); F.avg_pool1d(cube, 2)
        F.avg_pool2d(image, 3, 2, 1, True, False); F.avg_pool3d(video, 2, divisor_override=3)
        F.max_pool1d(cube, 2, 1, dilation=2); F.max_pool3d(video, (1, 2, 2))
        F.max_pool2d(image, 3, 2, 1, ceil_mode=True, return_indices=True)
        F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2, output_size=(6, 5))
        F.adaptive_avg_pool2d(image, (4, 2)); F.adaptive_avg_pool1d(cube, 1)
        F.adaptive_max_pool2d(image, 2); F.interpolate(image, scale_factor=1.7)
        F.interpolate(cube, 9, mode="linear", align_corners=True)
        F.interpolate(image, (4, 9), mode="bicubic"); F.interpolate(cube, 4, mode="nearest-exact")
        F.interpolate(image, (3, 2), mode="bilinear", antialias=True)
        F.interpolate(video, scale_factor=2.0, mode="trilinear"); F.unfold(image, (2, 3), 1, 1, 2)
        F.fold(cube, (4, 4), 2, padding=(1, 0), stride=2)
        F.grid_sample(image, cube.view(2, 4, 3, 2), align_corners=False)
        F.grid_sample(image, cube.view(2, 4, 3, 2), "bilinear", "reflection", True)
        F.grid_sample(video, cube.view(1, 2, 4, 2, 3), "nearest", "border", False)
        F.affine_grid(x.view(4, 2, 3), (4, 1, 3, 5), False)
    """,
    "recurrent": """
        lstm(cube, [x[None], y[None]], [gates, gates.cos()], False, 1, 0.0, True, False, False)
        gru(cube, cube[:, :2], [gates[:18], gates[6:]] * 2, False, 1, 0.0, True, True, True)
        rnn_tanh(cube, cube, [square, square.t(), row, row] * 2, True, 2, 0.0, True, False, False)
        lstm_cell(x, [y, unit], gates, gates.sin(), gates[:, 0], gates[:, 1])
        gru_cell(x, y, gates[:18], gates[6:]); rnn_relu_cell(x, y, square, square.t())
    """,
    # run_decompositions drops regions and detaching.
    "undecomposed": """
        x * unrecorded(lambda: (x * y).t()).t(); unrecorded(lambda: x.float()) * y
        after(x * y, lambda c: unrecorded(lambda: c.mul_(unit)))
        after(x * y, lambda c: c.detach()[1:].add_(unit[1:]))
        accumulated(tensor(0.0), x.sum(), y.square().sum()); accumulated((x + 1).detach(), y) * unit
        written(tensor([1.0, 2.0, 3.0]), lambda c: c[1:].mul_(row[:2]))[:2].exp()
        accumulated(unrecorded(lambda: (x + 1).t().contiguous()), y.t()).detach() * unit.t()
        accumulated(unrecorded(lambda: (x + 1).t().contiguous()), y.t())
        after(x, lambda c: unrecorded(lambda: F.normalize(y, dim=0, out=c)))
        halved(lambda: F.linear(x, square, row).relu()); halved(lambda: F.mse_loss(x @ square, y))
        halved(lambda: halved(lambda: x @ square, False) + 1); x * y.sum().item()
    """,
    "dims": """
        x.view(x.size(0) * 2, 3); x.flatten()[: x.numel() // 2]; x / x.size(0) ** 0.5
        arange(x.size(0) + 2)[2:, None] * x; x[-1:] + x; x[1:] - y[:-1]; x.var(0); x.mean(0)
        F.pad(x, (0, 0, 0, -x.size(0) % 3)); x.new_full((x.size(0) ** 2,), x.size(0))
        x.t().contiguous().as_strided((2, 2), (x.t().contiguous().stride(0), 1))
        x.cumprod(0); ones(sym_max(x.size(0), 5)); cat([x, y]).t().reshape(6, 2, -1)
        F.scaled_dot_product_attention(x[None], y[None], x[None], (x @ x.t() > 0).triu())
    """,
}
