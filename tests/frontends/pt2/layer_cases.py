"""Cases for products, normalisation, attention, images, spectra and recurrence."""

from tests.frontends.pt2.exporting import torch
from tests.frontends.pt2.groups import (
    FLOATS,
    NAN,
    Group,
    matrices,
    named,
    random,
)

F, aten = torch.nn.functional, torch.ops.aten

LAYERS = Group(
    matrices,
    FLOATS,
    ((0,), (0,)),
    [
        lambda a, b: (F.linear(a, b[0], b[0, :, 0]), a @ b.mT, a @ b[0, 0], a.bmm(b.mT)),
        lambda a, b: (
            a[0].mm(b[0].T),
            a[0].mv(b[0, 0]),
            a[0, 0].dot(b[0, 0]),
            a[0, 0].outer(b[0, 1]),
        ),
        lambda a, b: torch.addmm(a[0, :, :1], a[0], b[0].T, beta=0.5, alpha=2),
        lambda a, b: torch.baddbmm(a[..., :4] * NAN, a, b.mT, beta=0),
        lambda a, b: (
            torch.addmv(a[0, :, 0], a[0], b[0, 0]),
            torch.einsum("bij,bkj->ik", a[:1], b[:1]),
        ),
        lambda a, b: torch.tensordot(a[0], b, ([1, 0], [2, 1])),
        lambda a, b: F.bilinear(a[:, :, 0].tanh(), b[:, 0].tanh(), b[:1] / 4, a[0, 0, :1]),
        lambda a, b: (F.layer_norm(a, [6], b[0, 0], b[0, 1]), F.rms_norm(a, [4, 6], b[0])),
        lambda a, b: torch.native_layer_norm(a, [4, 6], None, None, 1e-3),
        lambda a, b: F.group_norm(a, 2, b[0, :, 0], b[0, :, 1]),
        lambda a, b: torch.native_group_norm(a[:1], None, None, 1, 4, 6, 2, 1e-3),
        lambda a, b: F.batch_norm(a, b[0, :, 0], b[0, :, 1].abs() + 1, b[0, :, 2], b[0, :, 3]),
        lambda a, b: (F.batch_norm(a, None, None, training=True), F.instance_norm(a)),
        lambda a, b: (torch._weight_norm(a[0], b[0, :, :1]), F.dropout(a, 0.5, False)),
        lambda a, b: (F.dropout1d(a, 0.5, False), F.dropout(a + b, 0.5, False, inplace=True)),
        lambda a, b: F.alpha_dropout(a, 0.5, False),
        lambda a, b: F.scaled_dot_product_attention(a, b, b, is_causal=True),
        lambda a, b: F.scaled_dot_product_attention(a, b, a, a[..., :4], scale=0.25),
        lambda a, b: F.scaled_dot_product_attention(a, b, b, (a[..., :4] > 0) & (a[..., :1] > 0)),
        lambda a, b: F.scaled_dot_product_attention(
            a.view(-1, 4, 3, 2), b.view(-1, 2, 6, 2), a.view(-1, 2, 6, 2), enable_gqa=True
        ),
    ],
)

INTEGER_PRODUCTS = Group(
    matrices,
    ("int8", "int64"),
    None,
    [lambda a, b: a @ b.mT, lambda a, b: torch._int_mm(a[0], b[0].T.contiguous())],
)


def images(n, dtype):
    return random(dtype, n, 4, n + 6, 9), random(dtype, 4, 2, 3, 2)


CONVOLUTIONS = Group(
    images,
    ("float32", "float64"),
    ((0, 2), ()),
    [
        lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), 2),
        lambda x, w: (
            F.conv2d(x, w, padding="same", groups=2),
            F.conv2d(x[0, :2], w, padding="valid"),
        ),
        lambda x, w: (F.conv1d(x[:, :2, 0], w[..., 0], stride=2), F.conv3d(x[:, None], w[:, None])),
        lambda x, w: F.conv_transpose2d(x, w, w[:, 0, 0, 0], 2, 1, (1, 0), 2, (1, 2)),
        lambda x, w: F.conv_transpose1d(x[:, :, 0], w[..., 0], stride=3),
    ],
)

RESAMPLING = Group(
    lambda n, dtype: (random(dtype, n, 2, 7, 9), random(dtype, n, 3, 5, 2)),
    ("float32", "float64"),
    ((0,), (0,)),
    [
        lambda x, g: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, 2, True, True)),
        lambda x, g: (F.max_pool1d(x[:, 0], 3, 2), F.max_pool3d(x, 2, return_indices=True)[1]),
        lambda x, g: (
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.avg_pool2d(x, 2, divisor_override=3),
        ),
        lambda x, g: (F.avg_pool1d(x[:, 0], 4, 2, 1, True), F.avg_pool3d(x[:, None], 2)),
        lambda x, g: (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool2d(x, 1)),
        lambda x, g: (F.adaptive_avg_pool1d(x[:, 0], 4), F.adaptive_avg_pool3d(x[:, None], 2)),
        lambda x, g: (F.adaptive_max_pool2d(x, (3, 4), True), F.adaptive_max_pool1d(x[:, 0], 2)),
        lambda x, g: F.avg_pool2d((x * 9).long(), 2),
        lambda x, g: F.adaptive_max_pool3d(x[:, None], 2),
        lambda x, g: F.max_unpool2d(
            *F.max_pool2d(x, 2, return_indices=True), 2, output_size=(7, 9)
        ),
        lambda x, g: F.fold(F.unfold(x, (2, 3), 2, 1, 2), (7, 9), (2, 3), 2, 1, 2),
        lambda x, g: [
            F.interpolate(x, (5, 13), mode=m) for m in ("nearest", "bilinear", "bicubic")
        ],
        lambda x, g: [F.interpolate(x, None, 1.7, m) for m in ("nearest-exact", "bilinear")],
        lambda x, g: [
            F.interpolate(x, (3, 4), mode=m, antialias=True) for m in ("bilinear", "bicubic")
        ],
        lambda x, g: F.interpolate(x[:, 0], 20, mode="linear", align_corners=True),
        lambda x, g: F.interpolate(x[:, None], scale_factor=2, mode="trilinear"),
        lambda x, g: aten.upsample_bilinear2d(x, [11, 15], False, 1.6, 1.7),
        lambda x, g: F.grid_sample(x, g, align_corners=False),
        lambda x, g: F.grid_sample(x, g, "bicubic", "reflection", True),
        lambda x, g: F.affine_grid(g[:1, :2, :3, 0], [1, 1, 3, 4], False),
    ],
)

COMPLEX = Group(
    matrices,
    ("float32",),
    ((0,), (0,)),
    [
        lambda a, b: torch.view_as_real(
            torch.view_as_complex(a.view(-1, 12, 2))
            * torch.polar(b[0, :, :3].abs(), b[0, :, 3:]).flatten()
        ),
        *named("abs angle neg conj exp real imag", lambda f, a, b: f(torch.complex(a, b))),
        *named("add sub mul div", lambda f, a, b: f(torch.complex(a, b), torch.complex(b, b + 9))),
        lambda a, b: (torch.complex(a, b).sum(1), a.to(torch.complex64)[:, 1:] * 2j),
        *named("fft ifft rfft irfft fft2 rfft2 irfft2", lambda f, a, b: f(a), torch.fft),
        lambda a, b: (torch.fft.fft(torch.complex(a, b), 5, 1, "ortho"), torch.fft.ifft2(a + 1j)),
        lambda a, b: torch.fft.irfft(torch.fft.rfft(a, 7, norm="forward"), 7),
        lambda a, b: [f(a, dim=(1, 2)) for f in (torch.fft.fftn, torch.fft.ifftn, torch.fft.rfftn)],
        lambda a, b: torch.istft(torch.complex(a[:1], b[:1]), 6, 2, 5, torch.hamming_window(5)),
        lambda a, b: torch.fft.irfftn(torch.complex(a, b), (3, 8)),
        lambda a, b: torch.stft(
            a.flatten(1), 8, 3, 6, torch.hann_window(6), return_complex=True
        ).abs(),
        lambda a, b: torch.stft(
            a[0, 0], 4, 1, None, b[0, 0, :4], False, "reflect", True, False, True
        ),
        lambda a, b: torch.stft(
            a.flatten(1), 8, 2, 3, b[0, 0, :3], False, return_complex=True, align_to_window=True
        ),
    ],
)


def recurrent(kind, **options):
    torch.manual_seed(0)
    layer = kind(6, 5, **options).requires_grad_(False)
    return lambda x, _: layer(x[0] if "Cell" in kind.__name__ else x)


RECURRENT = Group(
    matrices,
    ("float32",),
    None,
    [
        recurrent(torch.nn.LSTM, num_layers=2, bidirectional=True, batch_first=True),
        recurrent(torch.nn.LSTM, proj_size=3, bias=False),
        recurrent(torch.nn.GRU, bidirectional=True),
        recurrent(torch.nn.RNN),
        recurrent(torch.nn.RNN, nonlinearity="relu"),
        recurrent(torch.nn.LSTMCell),
        recurrent(torch.nn.GRUCell),
        recurrent(torch.nn.RNNCell),
        recurrent(torch.nn.RNNCell, nonlinearity="relu"),
    ],
)


EXPERTS = Group(
    lambda n, dtype: (random(dtype, n + 4, 8), random(dtype, 3, 8, 16)),
    ("bfloat16",),
    None,
    [lambda x, w: torch._grouped_mm(x, w, torch.tensor([2, 2, x.shape[0]], dtype=torch.int32))],
)
