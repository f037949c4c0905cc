"""The weights of the recorded Transformers models, under our names and in our layout."""

import json
from pathlib import Path

import numpy as np
from data.record_transformers import weight

RECORDED = json.loads((Path(__file__).with_name("data") / "transformers.json").read_text())


def our_params(of, kind):
    theirs = {name: weight(name, shape) for name, shape in RECORDED["tiny"][kind]["shapes"].items()}
    if kind == "gpt2":
        return _gpt2(of, _under(theirs, "transformer."))
    theirs = {name.removesuffix(".weight"): value for name, value in theirs.items()}
    if kind == "gemma2":
        # Gemma stores a norm's scale less 1, and scales its embedding up.
        theirs = {name: value + name.endswith("norm") for name, value in theirs.items()}
        theirs["model.embed_tokens"] *= of["width"] ** 0.5
    params = {"embed": {"embedding": theirs["model.embed_tokens"]}}
    params["norm"] = {"scale": theirs["model.norm"]}
    if not of["tied"]:
        params["output"] = {"kernel": theirs["lm_head"].T}
    for number in range(of["layers"]):
        params[f"layer_{number}"] = _layer(of, _under(theirs, f"model.layers.{number}."))
    return params


def _under(weights, prefix):
    return {n.removeprefix(prefix): value for n, value in weights.items() if n.startswith(prefix)}


def _kernels(**matrices):
    return {name: {"kernel": matrix} for name, matrix in matrices.items()}


def _by_key_head(of, *parts):
    leading = parts[0].shape[:-1]
    grouped = [part.reshape(*leading, of["kv_heads"], -1) for part in parts]
    return np.concatenate(grouped, axis=-1).reshape(*leading, -1)


def _layer(of, own):
    norms = {"norm_1": "input", "norm_2": "post_attention"}
    if of["norm"] == "sandwich":
        norms |= dict(norm_1_after="post_attention", norm_2="pre_feedforward")
        norms |= dict(norm_2_after="post_feedforward")
    layer = {ours: {"scale": own[f"{name}_layernorm"]} for ours, name in norms.items()}
    attention = _under(own, "self_attn.")
    if of["kv_rank"]:
        layer["attention"] = _latent(of, attention)
    else:
        qkv = _by_key_head(of, *(attention[f"{part}_proj"].T for part in "qkv"))
        layer["attention"] = _kernels(qkv=qkv)
    layer["attention"] |= _kernels(attention_out=attention["o_proj"].T)
    for ours, prefix in (
        ("feed_forward", "mlp."),
        ("shared", "mlp.shared_expert."),
        ("shared", "mlp.shared_experts."),
    ):
        if "up_proj" in (mlp := _under(own, prefix)):
            layer[ours] = _kernels(**{n: mlp[f"{n}_proj"].T for n in ("gate", "up", "down")})
    if "mlp.shared_expert_gate" in own:
        # Its recorded weights are zeros, so it lets half of the shared expert's result through.
        layer["shared"]["down"]["kernel"] /= 2
    if "mlp.gate" in own:
        gate, up = np.split(own["mlp.experts.gate_up_proj"].swapaxes(1, 2), 2, axis=-1)
        down = own["mlp.experts.down_proj"].swapaxes(1, 2)
        layer["experts"] = _kernels(gate=gate, up=up, down=down, router=own["mlp.gate"].T)
    return layer


def _latent(of, own):
    def in_halves(matrix, heads):
        """DeepSeek rotates neighbouring columns together, and we the two halves."""
        by_head = matrix.T.reshape(len(matrix.T), heads, -1)
        plain, rotated = np.split(by_head, [-of["rotary_dim"]], axis=-1)
        joined = np.concatenate([plain, rotated[..., ::2], rotated[..., 1::2]], axis=-1)
        return joined.reshape(matrix.T.shape)

    up = own["kv_b_proj"].T.reshape(of["kv_rank"], of["heads"], -1)
    key_up, value_up = (x.reshape(len(up), -1) for x in np.split(up, [of["head_dim"]], axis=-1))
    query = in_halves(own["q_b_proj" if of["query_rank"] else "q_proj"], of["heads"])
    params = _kernels(query=query, key_up=key_up, value_up=value_up)
    params |= _kernels(kv_down=in_halves(own["kv_a_proj_with_mqa"], 1))
    params["kv_norm"] = {"scale": own["kv_a_layernorm"]}
    if of["query_rank"]:
        params |= _kernels(query_down=own["q_a_proj"].T)
        params["query_norm"] = {"scale": own["q_a_layernorm"]}
    return params


def _gpt2(of, theirs):
    def part(name, matrix="kernel"):
        return {matrix: theirs[f"{name}.weight"], "bias": theirs[f"{name}.bias"]}

    params = {"embed": {"embedding": theirs["wte.weight"]}, "positions": theirs["wpe.weight"]}
    params["norm"] = part("ln_f", "scale")
    for n in range(of["layers"]):
        joined = part(f"h.{n}.attn.c_attn")
        qkv = {name: _by_key_head(of, *np.split(x, 3, axis=-1)) for name, x in joined.items()}
        params[f"layer_{n}"] = {
            "norm_1": part(f"h.{n}.ln_1", "scale"),
            "norm_2": part(f"h.{n}.ln_2", "scale"),
            "attention": {"qkv": qkv, "attention_out": part(f"h.{n}.attn.c_proj")},
            "feed_forward": {"up": part(f"h.{n}.mlp.c_fc"), "down": part(f"h.{n}.mlp.c_proj")},
        }
    return params
