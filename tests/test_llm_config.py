"""`config`: a Hugging Face configuration as the axes of `llm`, against Transformers' own counts."""

import json
import os
from pathlib import Path

import pytest
from transformers_weights import RECORDED

import paradnn
from paradnn.costs.closed_forms import closed_form
from paradnn.errors import InputError
from paradnn.spec.llm_sizes import LlmSizes
from paradnn.spec.open_models import OPEN_MODELS, open_model_name
from paradnn.spec.sweep import read_sweep

LLAMA = RECORDED["tiny"]["llama"]["config"]
GRID = {"length": 5, "batch_size": 2}


def sweep_of(config, **axes):
    Path("config.json").write_text(json.dumps(config))
    return read_sweep({"config": "config.json"} | GRID | axes)


@pytest.mark.parametrize("name", RECORDED["full_size"])
def test_parameter_counts_are_those_of_transformers(name):
    theirs = RECORDED["full_size"][name]
    sweep = sweep_of(theirs["config"])
    (of,) = sweep
    assert closed_form(of).params == theirs["params"] - theirs["biases_and_head_norms"]
    assert bool(sweep.notices) == (theirs["biases_and_head_norms"] > 0)
    assert list(read_sweep({"config": name} | GRID)) == [of]


@pytest.mark.parametrize("name", RECORDED["counted"])
def test_missing_keys_have_the_defaults_of_transformers(name):
    theirs = RECORDED["counted"][name]
    (of,) = sweep_of(theirs["config"], length=10_000, positions=0 if "gpt2" not in name else 10_000)
    longer = (10_000 - 1024) * of["width"] * ("gpt2" in name)
    assert closed_form(of).params - longer == pytest.approx(theirs["params"], rel=0.005)
    windows = [kind.window > 0 for kind in LlmSizes.of(of).layer_kinds()]
    assert sum(windows) == sum(kind != "full_attention" for kind in theirs["layer_types"] or ())


# From each model's card or paper. Gemma's are without its vision encoder.
BILLIONS = {"llama-3.1-70b": 70.6, "llama-3.1-405b": 405.9, "qwen3-14b": 14.8, "qwen3-32b": 32.8}
BILLIONS |= {"qwen3-235b-a22b": 235, "gpt-oss-20b": 20.91, "gpt-oss-120b": 116.83}
BILLIONS |= {"gemma-3-1b": 1.0, "gemma-3-4b": 3.884, "gemma-3-12b": 11.771, "gemma-3-27b": 27.016}
BILLIONS |= {"deepseek-v3": 671, "mixtral-8x7b": 46.7}


def test_published_parameter_counts():
    planned = paradnn.plan({"config": list(BILLIONS)} | GRID, costs=True)
    assert list(planned["params"] / 1e9) == pytest.approx(list(BILLIONS.values()), rel=0.003)


@pytest.mark.parametrize("length", [128, 16384])
def test_a_named_shape_is_known_by_its_axes(length):
    names = [name for name in OPEN_MODELS if name != "llama-3.1-8b"]
    sweep = read_sweep({"config": names, "length": length, "batch_size": 1})
    assert [open_model_name(of.axes) for of in sweep] == names


def test_ids_stay_while_a_new_axis_changes_nothing():
    def id_of(**axes):
        return next(iter(read_sweep({"config": "mistral-7b", "batch_size": 1} | axes))).id

    # As release 0.2.0 gives them, whose Mistral had no window.
    assert id_of(length=1024, mode="decode") == id_of(length=1024, mode="decode", lora_rank=8)
    assert id_of(length=1024, mode="decode") == "1f170e3b84fb0108"
    assert id_of(length=8192, window=0, cache_dtype="fp8") == "0e167fb062f5d9e2"
    assert id_of(length=8192) != id_of(length=8192, window=0)


def test_a_grid_overrides_its_config_and_is_told_what_is_left_out():
    sweep = sweep_of(LLAMA | {"attention_bias": True}, layers=[1, 7])
    assert [(of["layers"], of["width"], of["head_dim"]) for of in sweep] == [(1, 16, 6), (7, 16, 6)]
    assert sweep.notices == ("config.json: llm leaves out attention biases.",)


def test_fewer_layers_are_the_models_first_ones():
    sweep = read_sweep({"config": ["gemma-3-4b", "deepseek-v3"], "layers": [2, 13]} | GRID)
    found = [(of["full_layers"], of["dense_layers"]) for of in sweep]
    assert found == [(0, 0), (2, 0), (0, 2), (0, 3)]


@pytest.mark.parametrize(
    ("fields", "window", "full_layers"),
    [
        (dict(model_type="qwen2", sliding_window=3), 0, 0),
        (dict(model_type="qwen2", use_sliding_window=True, max_window_layers=1), 4096, 1),
        (dict(model_type="qwen2", use_sliding_window="true"), 0, 0),
        (dict(model_type="mistral", sliding_window=None), 0, 0),
        (dict(model_type="gemma2", layer_types=["sliding_attention"] * 2), 4096, 0),
    ],
)
def test_which_layers_have_a_window(fields, window, full_layers):
    (of,) = sweep_of(LLAMA | fields)
    assert (of["window"], of["full_layers"]) == (window, full_layers)


def test_a_multimodal_model_gives_its_language_part_and_says_so():
    text = {key: value for key, value in LLAMA.items() if key != "model_type"}
    sweep = sweep_of({"model_type": "qwen3_vl", "text_config": text, "tie_word_embeddings": True})
    assert list(sweep) == list(sweep_of(LLAMA, tied=True))
    assert "everything but its language model" in sweep.notices[0]


def test_numbers_and_truth_values_may_be_in_quotes():
    quoted = {key: json.dumps(v) if isinstance(v, int) else v for key, v in LLAMA.items()}
    assert list(sweep_of(quoted)) == list(sweep_of(LLAMA))


def group(bits, kind, activations=None):
    weights = {"num_bits": bits, "type": kind}
    return {"config_groups": {"a": {"weights": weights, "input_activations": activations}}}


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "exl2", "bits": 4.25}, "int4-weights"),
        ({"quant_method": "mxfp4"}, "int4-weights"),
        ({"quant_method": "gptq", "bits": 8}, "int8-weights"),
        ({"quant_method": "awq", "bits": "4"}, "int4-weights"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "int8"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "int4-weights"),
        (group(8, "float", {"num_bits": 8}), "fp8"),
        (group(8, "int", {"num_bits": 8}), "int8"),
        (group(8, "float"), "int8-weights"),
        (group(4, "float", {"num_bits": 4}), "int4-weights"),
    ],
)
def test_a_quantization_config_sets_the_nearest_of_ours(stated, expected):
    sweep = sweep_of(LLAMA | {"quantization_config": stated}, mode="decode")
    assert [of["quantization"] for of in sweep] == [expected]
    assert f'sets quantization = "{expected}"' in sweep.notices[0]


@pytest.mark.parametrize("cache", ["FP8", {"type": "float", "zp_dtype": "torch.int8"}], ids=str)
def test_a_quantized_checkpoint_still_trains(cache):
    config = LLAMA | {"quantization_config": {"quant_method": "fp8", "kv_cache_scheme": cache}}
    sweep = sweep_of(config, mode=["train", "infer"], lora_rank=[0, 4])
    assert [of["quantization"] for of in sweep] == ["none", "int8-weights", "fp8"]
    assert {of["cache_dtype"] for of in sweep} == {"fp8"}
    own = sweep_of(config, mode="infer", quantization="none", cache_dtype="auto")
    assert (list(own), own.notices) == (list(sweep_of(LLAMA, mode="infer")), ())
    unknown = sweep_of(LLAMA | {"quantization_config": {"quant_method": "x"}}, mode="infer")
    assert "(x) is not known" in unknown.notices[0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"model_type": "bert"}, "its model_type is 'bert'"),
        (LLAMA | {"hidden_act": "relu"}, "its hidden_act is 'relu'"),
        (LLAMA | {"index_topk": 2048}, 'it has sparse attention.*family = "huggingface"'),
        (LLAMA | {"layer_types": ["mamba"]}, "its layer_types include 'mamba'"),
        (LLAMA | {"layer_types": "all"}, "layer_types: 'all' is not a list"),
        (LLAMA | {"hidden_size": None}, "it has no hidden_size"),
        (LLAMA | {"hidden_size": [1]}, "hidden_size: .* wrong type"),
        (LLAMA | {"hidden_size": "4k"}, "hidden_size: '4k' has the wrong type"),
        (LLAMA | {"num_hidden_layers": 10**9}, "num_hidden_layers: the limit is"),
        ([], "it has no model_type"),
    ],
)
def test_a_config_of_another_form_is_refused(config, message):
    with pytest.raises(InputError, match=f"grid 1, config: config.json: {message}"):
        sweep_of(config)


def test_real_configurations_are_read_or_refused_with_a_reason():
    if not (folder := os.getenv("PARADNN_MODEL_CONFIGS")):
        pytest.skip("set PARADNN_MODEL_CONFIGS to the folder of aiconfigurator's config.json files")
    params, reasons = {}, []
    for path in Path(folder).glob("*.json"):
        try:
            (of,) = read_sweep({"config": str(path)} | GRID)
            params[path.name.removesuffix("_config.json").partition("--")[2]] = closed_form(
                of
            ).params
        except InputError as error:
            reasons.append(str(error))
    assert len(params) >= 40
    assert [reason for reason in reasons if '"huggingface"' not in reason] == []
    published = {
        "Kimi-K2.5": 1026e9,
        "MiniMax-M2.5": 229e9,
        "Llama-4-Scout-17B-16E-Instruct": 108e9,
    }
    assert {name: params[name] for name in published} == pytest.approx(published, rel=0.003)


def test_a_config_is_found_beside_its_sweep_or_on_the_hub(monkeypatch):
    Path("sweeps/tiny").mkdir(parents=True)
    Path("sweeps/tiny/config.json").write_text(json.dumps(LLAMA), encoding="utf-8-sig")
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda *names: asked.append(names) or "sweeps/tiny/config.json",
    )

    def width(source):
        Path("sweeps/a.toml").write_text(
            f'[[grid]]\nfamily="llm"\nconfig="{source}"\nlength=4\nbatch_size=1'
        )
        return next(iter(read_sweep("sweeps/a.toml")))["width"]

    assert [width(source) for source in ("tiny/config.json", "tiny", "owner/model")] == [16] * 3
    for mistyped in ("tiny/confg", "tinny/config.json", "llama3-8b"):
        with pytest.raises(InputError, match="there is no file"):
            width(mistyped)
    assert asked == [("owner/model", "config.json")]


def test_defaults_and_places_follow_those_of_transformers():
    ministral = {k: v for k, v in LLAMA.items() if k != "num_key_value_heads"}
    (of,) = sweep_of(ministral | {"model_type": "ministral", "num_attention_heads": 16})
    assert of["kv_heads"] == 8
    partly = sweep_of(LLAMA | {"rope_parameters": {"partial_rotary_factor": 0.5}})
    assert "only part of a head is rotated" in partly.notices[0]
