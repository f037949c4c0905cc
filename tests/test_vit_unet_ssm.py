"""`vit`, `unet` and `ssm`, against NumPy, Transformers and Diffusers."""

import jax
import numpy as np
import pytest
from helpers import variant

from paradnn.engine.frameworks.building import build_model
from paradnn.engine.tracing.counting import count_costs
from paradnn.families.ssm import chunked_scan
from paradnn.spec.validity import why_no_model


def costs(of):
    return count_costs(of, build_model(of)).costs


def initialised(of):
    """The model, and its own weights with none left at 0 or 1, its state and its inputs."""
    model, random = build_model(of), np.random.default_rng(0)
    params, state, inputs = jax.jit(model.initialise)()
    noisy = jax.tree.map(lambda x: x + 0.05 * random.standard_normal(x.shape, "float32"), params)
    return model, jax.tree.map(np.array, noisy), state, inputs


@pytest.mark.parametrize("length", [5, 150])
def test_the_chunked_scan_is_the_recurrence(length):
    random = np.random.default_rng(0)
    x, b, c = (random.normal(size=(2, length, *rest)) for rest in ((3, 4), (5,), (5,)))
    log_decay = -random.uniform(0, 0.2, (2, length, 3))
    state, expected = np.zeros((2, 3, 4, 5)), []
    for now in range(length):
        kept = np.exp(log_decay[:, now, :, None, None]) * state
        state = kept + np.einsum("bhp,bn->bhpn", x[:, now], b[:, now])
        expected.append(np.einsum("bhpn,bn->bhp", state, c[:, now]))
    outputs, last = jax.jit(chunked_scan)(x, log_decay, b, c)
    np.testing.assert_allclose(outputs, np.stack(expected, 1), atol=2e-4)
    np.testing.assert_allclose(last, state, atol=1e-4)


def test_ssm_decodes_what_it_would_predict_for_the_longer_prompt():
    of = variant("ssm", 2, 16, 4, 70, 30, 2, mode="infer")
    prefill, params, empty, tokens = initialised(of)
    decode = jax.jit(build_model(of.having(mode="decode")).apply)
    state = jax.jit(prefill.apply)(params, empty, tokens[:, :68])[1]
    for position in (68, 69):
        logits, state = decode(params, state, tokens[:, position, None])
    np.testing.assert_allclose(logits, jax.jit(prefill.apply)(params, empty, tokens)[0], atol=1e-4)


def test_decoding_an_ssm_costs_the_same_at_any_length():
    short, long = (costs(variant("ssm", 1, 32, 8, n, 30, 2, mode="decode")) for n in (16, 4096))
    assert (short.flops, short.bytes, short.tokens) == (long.flops, long.bytes, 2)


def test_vit_base_has_its_published_size():
    found = costs(variant("vit", 12, 768, 12, 16, 224, 1000, 1, mode="infer"))
    # torchvision's vit_b_16 has these parameters, and 17.56 billion multiply-adds.
    assert (found.params, round(found.flops / 2e9, 2)) == (86_567_656, 17.56)


def test_sizes_that_do_not_divide_are_invalid():
    assert "patch_size 5 does not divide" in why_no_model(variant("vit", 1, 8, 2, 5, 16, 4, 1))
    assert "cannot be halved" in why_no_model(variant("unet", 4, 1, 8, 12, 1))


def load(module, values):
    """`values` are in the order of the module's parameters, by which name Transformers may vary."""
    import torch

    values = list(values)
    assert [each.numel() for each in module.parameters()] == [each.size for each in values]
    with torch.no_grad():
        for parameter, value in zip(module.parameters(), values, strict=True):
            parameter.copy_(torch.tensor(value).reshape(parameter.shape))
    return module.eval()


def layer(params):
    """A dense layer, a convolution or a norm, as PyTorch stores it."""
    weight = params["kernel"] if "kernel" in params else params["scale"]
    weight = weight.transpose(3, 2, 0, 1) if weight.ndim == 4 else weight.T
    return [weight, params["bias"]] if "bias" in params else [weight]


def attention(params):
    parts = zip(*(np.split(each, 3) for each in layer(params["qkv"])), strict=True)
    return [*(each for part in parts for each in part), *layer(params["out"])]


def assert_same(model, params, state, inputs, expected):
    outputs = jax.jit(model.apply)(params, state, inputs)[0]
    np.testing.assert_allclose(outputs, expected.detach().numpy(), atol=2e-4)


@pytest.mark.pytorch
def test_vit_is_that_of_transformers():
    import torch
    import transformers

    model, params, state, images = initialised(variant("vit", 2, 16, 2, 4, 12, 7, 3, mode="infer"))
    sizes = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
    sizes |= dict(image_size=12, patch_size=4, num_labels=7, layer_norm_eps=1e-6)
    config = transformers.ViTConfig(**sizes, hidden_act="gelu_new")
    theirs = transformers.ViTForImageClassification(config)
    values = [params["class_token"], params["positions"], *layer(params["patches"])]
    order = [name for name, _ in theirs.named_parameters() if ".0." in name and "bias" in name]
    norms_first = "layernorm" in order[4]
    for own in params["stack"].values():
        dense, norms = (
            [*layer(own[f"{k}_0"]), *layer(own[f"{k}_1"])] for k in ("Dense", "LayerNorm")
        )
        values += attention(own["MultiHead_0"]) + (norms + dense if norms_first else dense + norms)
    load(theirs, [*values, *layer(params["norm"]), *layer(params["output"])])
    logits = theirs(torch.tensor(np.moveaxis(np.array(images), -1, 1))).logits
    assert_same(model, params, state, images, logits)


@pytest.mark.pytorch
def test_ssm_is_the_mamba_2_of_transformers():
    import torch
    import transformers

    model, params, state, tokens = initialised(variant("ssm", 2, 64, 8, 150, 30, 2))
    sizes = dict(hidden_size=64, num_hidden_layers=2, state_size=8, vocab_size=30, n_groups=1)
    config = transformers.Mamba2Config(
        **sizes, num_heads=2, head_dim=64, layer_norm_epsilon=1e-6, tie_word_embeddings=True
    )
    values = [params["tied"]["embedding"]]
    for own in (params["layer_0"], params["layer_1"]):
        values += [own["norm"]["scale"], own["step_bias"], own["log_rate"], own["skip"]]
        values += [own["taps"].T, own["bias"], *layer(own["input"]), own["gated_norm"]["scale"]]
        values += layer(own["output"])
    theirs = load(transformers.Mamba2ForCausalLM(config), [*values, params["norm"]["scale"]])
    assert_same(model, params, state, tokens, theirs(torch.tensor(np.array(tokens)).long()).logits)


@pytest.mark.pytorch
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_unet_is_that_of_diffusers():
    import torch
    from diffusers import UNet2DModel

    model, params, state, inputs = initialised(variant("unet", 2, 1, 8, 32, 2, mode="infer"))
    theirs = UNet2DModel(
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        norm_eps=1e-6,
    )

    def layers(owner, *names):
        return [each for name in names if name in owner for each in layer(owner[name])]

    def stage(*names):
        """Diffusers lists a stage's attention before its convolutions."""
        blocks, values = [params[name] for name in names], []
        for own in (each for each in blocks if "attention" in each):
            values += layer(own["norm_3"]) + attention(own["attention"])
        for own in blocks:
            values += layers(own, "norm_1", "conv_1", "time", "norm_2", "conv_2", "shortcut")
        return values

    values = layers(params, "input", "time_1", "time_2")
    values += stage("down_0_0") + layers(params, "halve_0") + stage("down_1_0")
    values += stage("up_1_0", "up_1_1") + layers(params, "double_1") + stage("up_0_0", "up_0_1")
    load(theirs, values + stage("middle_0", "middle_1") + layers(params, "norm", "output"))
    images, times = (torch.tensor(np.array(each)) for each in inputs)
    noise = theirs(images.permute(0, 3, 1, 2), times).sample.permute(0, 2, 3, 1)
    assert_same(model, params, state, inputs, noise)
