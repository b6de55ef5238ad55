"""Cases for arithmetic, reductions, views and indexing."""

from tests.frontends.pt2.exporting import torch
from tests.frontends.pt2.groups import (
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    SOME,
    Group,
    edge_pairs,
    edges,
    matrices,
    named,
    random,
)

F, aten = torch.nn.functional, torch.ops.aten

UNARY = Group(
    lambda n, dtype: (edges(dtype),),
    NUMBERS,
    None,
    [
        *named("exp exp2 expm1 log log2 log10 log1p sqrt erf erfc sin cos tan sinh cosh tanh"),
        *named("asin acos atan asinh acosh atanh floor ceil trunc frac round abs neg square"),
        *named("rsqrt reciprocal sign sinc deg2rad rad2deg logical_not isnan isinf isfinite"),
        *named("isposinf isneginf signbit nan_to_num logit relu sigmoid"),
        lambda x: torch.round(x, decimals=1),
        lambda x: torch.logit(x, 0.125),
        lambda x: torch.nan_to_num(x, 1.0, 2.0),
        lambda x: (x.clamp(-1, 2), x.clamp(min=0.5), x.clamp_min(1), x.clamp_max(1)),
        lambda x: (x**2, x**3, x**0, 2**x),
        lambda x: (x.abs() ** 0.5, x.abs() ** -0.5, x**-1, x**1.5),
        lambda x: (x + 1, x * 2.5, 1 - x, x / 2, x // 2, x % 3, 3 / x),
        lambda x: (x > 0.5, x == 1, x <= 2, x != 0.5),
        lambda x: (x.float(), x.bool(), x.double(), x.type_as(torch.ones(1).half())),
    ],
)

ACTIVATIONS = Group(
    lambda n, dtype: (edges(dtype)[3:].clone(),),
    FLOATS,
    None,
    [
        *named("gelu silu mish hardtanh relu6 hardsigmoid hardswish leaky_relu elu", space=F),
        *named("selu celu softplus logsigmoid hardshrink softshrink softsign", space=F),
        lambda x: (F.gelu(x, approximate="tanh"), F.softplus(x, 2, 3), F.celu(x, 2.0)),
        lambda x: (F.threshold(x, 0.5, 7), F.prelu(x, x[4:5]), F.glu(x[1:])),
    ],
)

BINARY = Group(
    edge_pairs,
    NUMBERS,
    None,
    [
        *named("add sub mul div atan2 hypot copysign maximum minimum fmax fmin logaddexp xlogy"),
        *named("eq ne lt le gt ge logical_and logical_or logical_xor isclose"),
        *named("floor_divide remainder fmod", lambda f, a, b: f(a, b.masked_fill(b == 0, 5))),
        lambda a, b: torch.div(a, b.masked_fill(b == 0, 4), rounding_mode="trunc"),
        lambda a, b: torch.div(a, b.masked_fill(b == 0, 4), rounding_mode="floor"),
        lambda a, b: a.clamp(-3, 3) ** b.clamp(0, 3),
        lambda a, b: (torch.add(a, b, alpha=2), torch.rsub(a, b, alpha=3)),
        lambda a, b: (torch.addcmul(a, a, b, value=2), torch.addcdiv(a, a, b, value=2)),
        lambda a, b: (torch.lerp(a[3:], b[3:], 0.25), torch.lerp(a[3:], b[3:], b[7:8] + 0.25)),
        lambda a, b: (
            torch.where(a > b, a, b),
            torch.where(a > b, 2, b),
            torch.where(a > b, 1.5, 0),
        ),
        lambda a, b: (a.clamp(b, b + 1), b.masked_fill(b > 0, a[1, 0])),
    ],
)

BITS = Group(
    edge_pairs,
    ("int64", "int8", "uint8", "bool"),
    None,
    [
        lambda a, b: (a & b, a | b, a ^ b, ~a, a & True, torch.bitwise_xor(a, b)),
        lambda a, b: (a.short() << 2, a.int() << (b & 3), a.int() >> (b & 3)),
    ],
)

PROMOTION = Group(
    edge_pairs,
    ("float16", "bfloat16", "int8", "uint8", "int64", "bool"),
    None,
    [
        lambda a, b, other=other: (
            a * torch.ones(2, dtype=other),
            a + torch.tensor(3, dtype=other),
            a < torch.tensor([100.03, 1.0001]).to(other),
            a < torch.tensor(100.03).to(other),
            torch.cat([b, torch.ones(1, dtype=other)]),
        )
        for other in (torch.float64, torch.float16, torch.int64, torch.uint8)
    ],
)


def with_ties_and_nan(n, dtype):
    x = random(dtype, n, 4, 5)
    x[0, 1, 1] = x[0, 1, 3]
    if dtype.is_floating_point:
        x[0, 2, 2], x[0, 3, 0] = NAN, -INF
    return (x,)


REDUCTIONS = Group(
    with_ties_and_nan,
    SOME,
    ((0,),),
    [
        *named("sum prod mean amax amin any all nansum logsumexp", lambda f, x: f(x, 1)),
        *named("sum mean max min any all argmax argmin count_nonzero median var std"),
        *named("max min argmax argmin", lambda f, x: f(x, -1, keepdim=True)),
        *named("cumsum cumprod cummax cummin softmax log_softmax", lambda f, x: f(x, 2)),
        *named("var std var_mean std_mean", lambda f, x: f(x, (1, 2), correction=0.5)),
        lambda x: (x.sum((0, 2), keepdim=True), x.sum(1, dtype=torch.float64), x.sum([])),
        lambda x: (x.var(1, False), x.std(2, keepdim=True), x.argmax(keepdim=True)),
        lambda x: (x.aminmax(dim=1), x.any((1, 2)), x[:, :0].sum(1), x[:, :0].all(1)),
        lambda x: (x[0, 0, 0].sum(0), x[0, 0, 0].cumsum(-1), x[0, 0, 0].max(0)),
        lambda x: aten._safe_softmax(x.masked_fill(x[..., :1] > 0, -INF), -1),
        lambda x: (x.sort(stable=True), x.argsort(dim=1, stable=True, descending=True)),
        lambda x: (x.topk(2)[0], x.topk(2, 1, largest=False)[0], x.kthvalue(2)[0], x.median(2)[0]),
        lambda x: (x.nanmean(2), x[-1].trace()),
        lambda x: (torch.linalg.matrix_norm(x[-1]), torch.linalg.norm(x[-1], "fro")),
        lambda x: (x.diff(), x.diff(2, 1, prepend=x[:, :1]), x.diff(9)),
        lambda x: [torch.linalg.vector_norm(x, p, -1) for p in (0, 1, 2, 3, INF, -INF)],
        lambda x: (aten.norm(x, 1, [1]), F.normalize(x), torch.linalg.norm(x, dim=1)),
        lambda x: [torch.linalg.norm(x[0], p, (0, 1)) for p in (1, -INF)],
    ],
)

DISTANCES = Group(
    matrices,
    ("float32", "float64"),
    ((0,), (0,)),
    [
        lambda a, b: (F.cosine_similarity(a, b, -1), F.pairwise_distance(a, b)),
        lambda a, b: (torch.cdist(a, b), torch.cdist(a, b, 1), F.pdist(a[0])),
        lambda a, b: (F.huber_loss(a, b, delta=0.5), F.smooth_l1_loss(a, b, beta=2.0)),
        lambda a, b: (
            torch.cross(a[..., :3], b[..., 3:], 2),
            torch.linalg.cross(a[:, 1:], b[:, :3], dim=1),
        ),
        lambda a, b: (F.mse_loss(a, b), F.l1_loss(a, b, reduction="sum")),
        lambda a, b: F.binary_cross_entropy_with_logits(a, b.sigmoid(), pos_weight=b[0, 0].abs()),
        lambda a, b: (F.nll_loss(a, b.argmax(1)), F.cross_entropy(a, b.softmax(1))),
        lambda a, b: F.cross_entropy(a, b.argmax(1), b[0, :, 0].abs(), ignore_index=1),
        lambda a, b: F.cross_entropy(a, b.argmax(1), ignore_index=1, label_smoothing=0.1),
    ],
)

VIEWS = Group(
    matrices,
    ("float32", "bfloat16", "bool"),
    ((0,), (0,)),
    [
        lambda a, b: (a.view(-1, 6), a.reshape(-1, 3, 8), a.view_as(b), a.flatten(1), a.ravel()),
        lambda a, b: (a.unflatten(2, (-1, 2)), a[:, None].squeeze(), a[..., :1].squeeze((1, 2))),
        lambda a, b: (
            a.permute(2, 0, 1),
            a.mT,
            a[0].t(),
            a[0].T,
            a.swapaxes(0, 1),
            a.movedim(0, 2),
        ),
        lambda a, b: (a[:, :1].expand(2, -1, 3, -1), a[:1].expand_as(b), a.mT.contiguous()),
        lambda a, b: (a[:, 1:-1, ::4], a[:, 9:], a[-1], a.narrow(2, -3, 2), a.detach()),
        lambda a, b: (a.diagonal(1, 1, 2), a.unfold(2, 3, 2), aten.permute_copy(a, [2, 1, 0])),
        lambda a, b: (a.split(4, 2), a.split([1, 3], 1), a.chunk(3, 1), a.unbind(1)),
        lambda a, b: (a.tensor_split(4, 2), a.tensor_split([1, 9], 1)),
        lambda a, b: (a.view(torch.uint8), a.view(torch.uint8).view(torch.int16)),
        lambda a, b: (a.as_strided((2, 3), (5, 2), 1), a.mT.clone()[0, 1:].as_strided((3,), (2,))),
        lambda a, b: a.as_strided_scatter(b[0, :2, :3], (2, 3), (6, 2), 1),
        lambda a, b: (
            torch.cat([a, b], 1),
            torch.cat([a.new_empty(0), b], 2),
            torch.stack([a, b], -1),
        ),
        lambda a, b: (torch.hstack([a, b]), torch.vstack([a[0, 0], b[0]])),
        lambda a, b: torch.broadcast_tensors(a[:, :1], b[0]),
        lambda a, b: torch.meshgrid(a[0, 0], b[:, 0, 0], indexing="xy"),
        lambda a, b: (a.repeat(2, 1, 2, 1), a.tile(2), a.repeat_interleave(2, 1)),
        lambda a, b: (a.flip(0, 2), a.roll((1, -7), (1, 2)), a.roll(5)),
        lambda a, b: (torch.fft.fftshift(a), torch.fft.ifftshift(a[:, 1:], 1)),
        lambda a, b: a.transpose(0, -1) + aten.sym_is_contiguous(a.mT),
        lambda a, b: (a.triu(1), a.tril(-1), a.diag_embed(1), a[0].diag(), a[0, 0].diag(-1)),
        lambda a, b: a[0].clone().fill_diagonal_(1),
        lambda a, b: a[0].clone().resize_(2, 5),
        lambda a, b: a.slice_scatter(b[..., :3], 2, 1, None, 2),
        lambda a, b: a.select_scatter(b[:, 0], 1, -1).diagonal_scatter(b[:, :, 0], 0, 1, 2),
        lambda a, b: (F.pad(a, (1, -2, 0, 3), value=1), F.pad(a, (2, 1), "circular")),
        lambda a, b: [F.pad(a, (3, -1, 1, 2), mode) for mode in ("reflect", "replicate")],
        lambda a, b: (aten.reflection_pad1d(a, [1, 2]), aten.replication_pad2d(a, [1, 2, 0, 1])),
        lambda a, b: F.pixel_shuffle(a.view(-1, 4, 2, 3), 2),
        lambda a, b: (F.pixel_unshuffle(a[:, None], 2), F.channel_shuffle(a, 2)),
    ],
)

CREATION = Group(
    matrices,
    SOME,
    ((0,), (0,)),
    [
        lambda a, b: (torch.zeros(a.shape), torch.ones(a.shape[0], dtype=a.dtype), a.new_ones(2)),
        lambda a, b: (
            torch.zeros_like(a),
            torch.ones_like(a),
            torch.full_like(a, 1),
            a.new_zeros(()),
        ),
        lambda a, b: (
            torch.full([2], a.shape[0]),
            a.new_full(b.shape, 1),
            torch.scalar_tensor(2.5),
        ),
        lambda a, b: (torch.empty_strided((2, 3), (1, 2)).zero_(), torch.empty_like(a).copy_(b[0])),
        lambda a, b: (torch.arange(a.shape[0]), torch.arange(9, 0, -2), torch.arange(2, a.numel())),
        lambda a, b: (torch.arange(0, 1, 0.1), torch.arange(0.5, a.shape[0], 0.25)),
        lambda a, b: (torch.linspace(-1, 2, 7), torch.linspace(3, 4, 1), torch.logspace(0, 2, 4)),
        lambda a, b: (
            torch.hann_window(8),
            torch.hamming_window(7, False),
            torch.blackman_window(1),
        ),
        lambda a, b: (torch.arange(1.5, 5.1, 2, dtype=int), torch.linspace(4.3, -3, 9, dtype=int)),
        lambda a, b: (torch.eye(3, 4), torch.triu_indices(4, 3, 1), torch.tril_indices(3, 3)),
        lambda a, b: torch.tensor([[1.5, -INF]]) + torch.tensor(a.shape[0]),
    ],
)


def indexed(n, dtype):
    return random(dtype, n, 4, 6), torch.rand(n, 4, 6).argsort(-1)[..., :3].clone()


INDEXING = Group(
    indexed,
    SOME,
    ((0,), (0,)),
    [
        lambda x, i: (x[:, :, i[0]], x[:, i[0] % 4, i[0] - 6], x[i[0] * 0, :, i[0, 0]]),
        lambda x, i: (
            x.gather(2, i),
            x.index_select(2, i[0, 0]),
            x.take(i),
            x[0].take_along_dim(i[0, :1], 1),
        ),
        lambda x, i: (x.scatter(2, i, x), x.scatter(2, i, 1), x.scatter_add(2, i // 2, x)),
        lambda x, i: [x.scatter_reduce(2, i // 2, x, how) for how in ("prod", "amin", "mean")],
        lambda x, i: [
            x.scatter_reduce(2, i // 2, x, how, include_self=False)
            for how in ("sum", "amax", "mean")
        ],
        lambda x, i: (x.index_copy(2, i[0, 0], x[..., :3]), x.index_fill(2, i[0, 0], 1)),
        lambda x, i: x.index_add(2, i[0, 0] // 2, x[..., :3], alpha=2),
        lambda x, i: (x > 0).index_add(2, i[0, 0], x[..., :3] < 0, alpha=False),
        lambda x, i: aten.index_put(x, [None, None, i[0, 0]], x[0, 0, :3]),
        lambda x, i: aten.index_put(x, [i[0, 0] * 0, None, i[0, 0] // 2], x[0, :, 0], True),
        lambda x, i: x.index_put([x[..., 0] > 0], x[0, 0, 0]),
        lambda x, i: x.masked_scatter(x > 0, x.flip(1)),
        lambda x, i: (F.embedding(i, x[0].T), F.one_hot(i, 6)),
        lambda x, i: (torch.isin(i, i[0, 0]), torch.isin(i, 2, invert=True)),
        lambda x, i: (
            torch.bucketize(x, x[0, 0].sort()[0]),
            torch.searchsorted(x.sort()[0], x, right=True),
        ),
        lambda x, i: (x.histc(5, -1, 1), x.histc(3)),
        lambda x, i: [
            F.embedding_bag(i[:, 0], x[0].T, mode=mode) for mode in ("sum", "mean", "max")
        ],
        lambda x, i: F.embedding_bag(
            i[0].flatten(),
            x[0].T,
            torch.tensor([0, 0, 5, 12]),
            include_last_offset=True,
            padding_idx=2,
        ),
        lambda x, i: F.embedding_bag(i[0], x[0].T, mode="sum", per_sample_weights=x[0, :, :3]),
    ],
)

LATE_SIZES = Group(
    indexed,
    ("float32", "int32"),
    ((0,), (0,)),
    [
        lambda x, i: (x.relu().nonzero(), torch.where(x > 1), x[x > 0], x[x > 99].sum()),
        lambda x, i: (x[x[..., 0] > 0] * 2, x[:, i[0, :, 0] > 2], x.masked_select(x[0] > 0)),
        lambda x, i: torch.unique_consecutive(i // 3, return_inverse=True, return_counts=True),
        lambda x, i: (torch.unique_consecutive(i // 5, dim=1), (x > 1).nonzero_static(size=9)),
        lambda x, i: (y := x[x[..., 0] > 0], y.view(-1).add_(1), y[:, :2].reshape(-1).zero_()),
        lambda x, i: x.index_put([x > 0], x[x > 0] * 2),
        lambda x, i: torch.unique(i, return_inverse=True, return_counts=True),
        lambda x, i: (torch.unique(i // 3, dim=1), i.flatten().bincount(minlength=2)),
        lambda x, i: (x.repeat_interleave(i[0, :, 0], 1), torch.repeat_interleave(i[0, 0])),
        lambda x, i: (x * x[0, 0, 0].item(), x + i[0, 0, 0].item(), x.new_ones(i.max().item() + 1)),
        lambda x, i: (x[..., : i[0, 0, 0].item()], x[..., (i[0, 0, 0] - 4).item() :]),
    ],
)
