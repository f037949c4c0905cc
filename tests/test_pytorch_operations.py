"""Each of PyTorch's layers and operations, translated to JAX, against PyTorch itself."""

# ruff: noqa: E501

import pytest
from helpers import target_for

pytestmark = pytest.mark.pytorch

# Each is a layer, and then the shape of one example.
LAYERS = {
    "nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2)": (4, 9),
    "nn.Conv2d(4, 6, (2, 3), padding='same')": (4, 6, 7),
    "nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode='reflect')": (4, 6, 7),
    "nn.Conv2d(4, 4, 3, padding=1, padding_mode='circular')": (4, 6, 7),
    "nn.Conv3d(2, 3, 2, padding=1, padding_mode='replicate')": (2, 3, 4, 5),
    "nn.ConvTranspose1d(4, 6, 4, stride=2, padding=1)": (4, 5),
    "nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2)": (4, 3, 5),
    "nn.MaxPool1d(3, 2)": (4, 9),
    "nn.MaxPool2d(3, 2, 1)": (4, 8, 8),
    "nn.MaxPool2d(3, 2, ceil_mode=True)": (4, 8, 7),
    "nn.MaxPool3d(2)": (2, 4, 4, 5),
    "nn.AvgPool1d(2)": (4, 9),
    "nn.AvgPool2d(3, 2, 1, ceil_mode=True)": (4, 8, 7),
    "nn.AvgPool2d(3, 2, 1, count_include_pad=False)": (4, 8, 7),
    "nn.AvgPool3d(2)": (2, 4, 4, 5),
    "nn.AdaptiveAvgPool1d(3)": (4, 7),
    "nn.AdaptiveAvgPool2d((2, 3))": (4, 8, 7),
    "nn.AdaptiveAvgPool3d(2)": (2, 4, 4, 5),
    "nn.AdaptiveMaxPool2d(1)": (4, 8, 7),
    "nn.AdaptiveMaxPool2d((2, 3))": (4, 8, 7),
    "nn.Upsample(scale_factor=2)": (4, 3, 5),
    "nn.Upsample((7, 4), mode='bilinear')": (4, 3, 5),
    "nn.Upsample((7, 4), mode='bicubic', align_corners=True)": (4, 3, 5),
    "nn.Upsample(scale_factor=1.7)": (4, 3, 5),
    "nn.Upsample(scale_factor=0.6, mode='linear')": (4, 9),
    "nn.Upsample(scale_factor=2, mode='trilinear', align_corners=True)": (2, 3, 2, 4),
    "nn.PixelShuffle(2)": (8, 3, 2),
    "nn.Unfold(2)": (2, 4, 5),
    "nn.BatchNorm1d(4)": (4,),
    "nn.BatchNorm2d(4, momentum=0.3)": (4, 5, 6),
    "nn.BatchNorm2d(4, affine=False, track_running_stats=False)": (4, 5, 6),
    "nn.InstanceNorm2d(4, affine=True)": (4, 5, 6),
    "nn.GroupNorm(2, 6)": (6, 5, 4),
    "nn.LayerNorm((5, 6))": (4, 5, 6),
    "nn.RMSNorm(6)": (5, 6),
    "nn.LocalResponseNorm(3)": (4, 5, 6),
    "nn.PReLU(4)": (4, 5),
    "nn.utils.parametrizations.weight_norm(nn.Linear(5, 6))": (4, 5),
    "nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)": (5, 8),
    "nn.TransformerEncoderLayer(8, 2, 16, dropout=0, norm_first=True)": (5, 8),
}
RECURRENT = [
    "nn.LSTM(5, 6, 2, batch_first=True)",
    "nn.LSTM(5, 16, bidirectional=True, bias=False)",
    "nn.GRU(5, 16, 2, bidirectional=True, batch_first=True)",
    "nn.RNN(5, 6)",
    "nn.RNN(5, 6, nonlinearity='relu')",
]
# Of `x`, which is (3, 4, 5, 6); `p`, its sigmoid; and `ids`, which is (3, 4) and below 4.
EXPRESSIONS = [
    "x.abs(), x.sign(), x.floor(), x.ceil(), x.trunc(), x.round(), -x, x.exp(), x.exp2(), x.expm1()",
    "p.sqrt(), p.rsqrt(), p.log(), p.log2(), p.log10(), p.log1p(), p.reciprocal(), p**x, 2**x, x**3",
    "x.sin(), x.cos(), p.tan(), p.asin(), p.acos(), x.atan(), x.atan2(p), x.sinh(), x.cosh(), x.erf()",
    "F.relu(x), F.relu6(4 * x), F.leaky_relu(x, 0.2), F.elu(x, 0.7), F.selu(x), F.celu(x), x.tanh()",
    "F.gelu(x), F.gelu(x, approximate='tanh'), F.silu(x), F.mish(x), F.softplus(x, 2), F.glu(x)",
    "F.hardswish(x), F.hardsigmoid(x), F.hardtanh(x), F.logsigmoid(x), x.clamp(min=0), x.clamp(max=p)",
    "x.add(p, alpha=2), x.sub(p, alpha=3), 1 - x, x / p, x % 0.7, x.fmod(0.7), x.lerp(p, 0.3)",
    "x * (ids // 2)[..., None, None], x * torch.div(-ids, 3, rounding_mode='trunc')[..., None, None]",
    "x.maximum(p), x.minimum(p), x.where(x > p, 2), x.masked_fill((x < 0) & ~(p >= 0.3), 5)",
    "x * ((x <= 0) | (x == p)), x * ((x != p) ^ (x > 0)), x * x.isnan().logical_or(x > 0).float()",
    "x.sum(), x.sum((1, -1)), x.mean(1, keepdim=True), x.prod(2), x.amax((0, 1)), x.amin(-1), x.max()",
    "x.max(1)[0], x.min(2, True)[0], x.argmax(1).float(), x.argmin(1, True).float(), x.min()",
    "x.var(1), x.std((2, 3), correction=0), *torch.var_mean(x, 1, keepdim=True), x.logsumexp(1)",
    "x.norm(dim=1), x.norm(1, (2, 3), True), F.normalize(x), x.softmax(1), x.log_softmax(-1)",
    "x.cumsum(1), x * (x > 0).any(1, True), x * (x > -1).all(2, True), x * (x > 0).sum(1, True)",
    "torch.cat([x, p], 1), torch.stack([x, p], 2), *x.split([1, 3], 1), *x.chunk(2, -1), *x.unbind()",
    "x[:, 1:, ::2, -3:], x[..., -1], x[1], x[:, None, 2], x.flip(1, 3), x.roll(2, 1), x.roll(3)",
    "F.pad(x, (1, 2, 0, -1), value=3), x.repeat(2, 1, 1, 2), x[:, :1].expand(2, -1, 3, -1, -1)",
    "x.flatten(1), x.transpose(1, 3).reshape(3, -1), x.mT, x.movedim(1, -1) + 1, x[:1].squeeze()",
    "x.topk(2, 1)[0], x.topk(2, largest=False)[1].float(), x.sort(1, True)[0], x.argsort(2).float()",
    "x.sort(dim=-1, stable=True)[0], x.mT.sort(dim=2, stable=True)[0], ids.float().histc(4, 0, 3)",
    "F.embedding_bag(ids, x[0, :, 0]), F.embedding_bag(ids[0], x[0, :, 0], torch.tensor([0, 1]), mode='sum')",
    "x[ids[:, 0] % 3], x[:, ids], x[ids % 3, :, ids], x.index_select(2, ids[0]), x.tril(1), x.triu()",
    "x[..., 0, 0].gather(1, ids), x[..., 0, 0].scatter_add(1, ids, p[..., 0, 0]), x.diagonal(1, 2, 3)",
    "x[..., 0, 0].scatter(1, ids[:, :1], 2), x[..., 0, 0].scatter(1, ids[:, :1], p[:, :1, 0, 0])",
    "x.unfold(2, 3, 2), x.repeat_interleave(2, 1), F.one_hot(ids, 4) * x[..., 0, :4]",
    "written(x, (slice(None), slice(1, 3)), p[:, :2]), written(x, 1, p[0]), written(x, x > 0, 0.0)",
    "written(x, (slice(None), torch.tensor([2, 0])), p[:, :2]), x.index_add(1, ids[0], p)",
    "F.embedding(ids, x[0, :, 0]), F.embedding(ids, x[0, :, 0], padding_idx=1)",
    "x + torch.arange(6), x * torch.arange(2, 14, 2), x * torch.linspace(0, 1, 6), torch.ones_like(x)",
    "x @ p.mT, x[0, 0] @ p[0, 0, 0], torch.einsum('abcd,abed->aec', x, p), x[0].bmm(p[0].mT)",
    "p[0, 0, :, :5].addmm(x[0, 0], p[0, 0].T, beta=2, alpha=3), p[0, ..., :5].baddbmm(x[0], x[1].mT)",
    "attend(x, p, x), attend(x, p, x, is_causal=True, scale=0.7), attend(x[0], p[0], x[0])",
    "attend(x, p, x, x[..., :5]), attend(x, p, x, torch.ones(5, 5).triu().bool()), attend(x, p, x.mT.mT)",
    "attend(x, p[:, :2], x[:, :2], enable_gqa=True), attend(x[:, :, :2], p, x), attend(x, p, x[..., :2])",
    "attend(x[:, :, :2], p, x, is_causal=True), attend(x[0, 0], p[0, 0], x[0, 0])",
    "F.cross_entropy(x[..., 0, :], ids[:, :1].expand(3, 6)), F.mse_loss(x, p), F.l1_loss(x, p)",
    "F.binary_cross_entropy_with_logits(x, p), F.cross_entropy(x[:, :, 0, 0], ids[:, 0])",
    "x * p.detach(), x * without_gradient(p), x.clone(), x.double().float(), x.long().float()",
    "torch.view_as_real(torch.view_as_complex(x.unflatten(3, (3, 2))) * torch.polar(p, x)[..., :3])",
]


def wrapped(layer, shape):
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.layer = nn.Parameter(1 + torch.rand(shape)), eval(layer, {"nn": nn})

        def forward(self, x):
            return self.layer(x * self.scale)

        def inputs(self, batch_size):
            return torch.randn(batch_size, *shape)

    torch.manual_seed(0)
    return Net()


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_agrees(layer):
    from against_pytorch import assert_agrees

    module = wrapped(layer, LAYERS[layer])
    assert_agrees(module.train(), target_for())
    if "Norm" in layer or "Transformer" in layer:
        assert_agrees(module.eval())


@pytest.mark.parametrize("layer", RECURRENT)
def test_a_recurrent_layer_agrees_and_stays_one_loop(layer):
    from against_pytorch import assert_agrees

    module = wrapped(layer, (4, 5))
    assert_agrees(module.train(), target_for())
    both = assert_agrees(module.eval(), target_for(mode="infer"))
    assert both.flops() == both.pytorch_flops()
    assert sum(call.operation.endswith(".input") for call in both.graph.calls) == 1


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_operation_agrees_on_an_image_with_its_channels_last(expression):
    import torch
    from against_pytorch import assert_agrees
    from torch import nn
    from torch.nn import functional

    def written(x, place, value):
        x = x.clone()
        x[place] = value
        return x

    names = dict(torch=torch, F=functional, written=written)
    names["without_gradient"] = torch.no_grad()(torch.sin)
    names["attend"] = functional.scaled_dot_product_attention

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Conv2d(4, 4, 1)

        def forward(self, x, ids):
            x = self.first(x)
            return eval(f"[{expression}]", names | dict(x=x, p=x.sigmoid(), ids=ids))

        def inputs(self, batch_size):
            return 2 * torch.randn(batch_size, 4, 5, 6), torch.randint(4, (batch_size, 4))

    torch.manual_seed(0)
    assert_agrees(Net().eval())
