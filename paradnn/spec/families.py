"""The built-in families. Adding one is adding a row, and the code that the row names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from paradnn.spec import llm_axes
from paradnn.spec.axes import SIZE, Axis, Value, one_of


@dataclass(frozen=True, kw_only=True)
class Family:
    """Code is named by its import path, so that reading this table imports no JAX."""

    # The Flax module. Its fields are the axes and `dtype`.
    module: str
    # Its own axes, without those that every family has.
    axes: Mapping[str, Axis]
    # Those axes and a batch size, for a variant that compiles in a moment.
    example: Mapping[str, Value]
    # The function that gives the costs without JAX. Without one, they are traced.
    closed_form: str | None = None
    # Given the axes, says why they describe no model.
    why_invalid: Callable[[Mapping[str, Any]], str | None] = lambda axes: None
    # A step's memory never falls as one of these axes grows.
    size_axes: tuple[str, ...] = ()
    # Whether its `layers` are in a `Stack`, which a pipeline can split.
    can_pipeline: bool = False
    # The accelerator check trains the example with SGD at this rate, which must make the loss fall
    # by far more than rounding moves it. None leaves the family out of that check.
    check_learning_rate: float | None = None
    # Whether it keeps a cache, which `infer` writes and `decode` reads.
    has_cache: bool = False
    # With tensor parallelism, this gives the dimension that is split from an array's name.
    tensor_dimension: Callable[[str], int | None] | None = None
    # Given the axes and a number of devices, says why those cannot split its layers.
    why_not_split: Callable[[Mapping[str, Any], int], str | None] = lambda axes, devices: None
    # Given the axes, names the optional ones that change nothing, and so are no part of the id.
    without_effect: Callable[[Mapping[str, Any]], Iterable[str]] = lambda axes: ()
    # Whether `remat` recomputes each of its `layers` on its own.
    remat_by_layer: bool = False
    # A plug-in may have had the name first, and then keeps it.
    yields_name: bool = False

    @cached_property
    def optional(self) -> dict[str, Value | None]:
        """Its optional axes, with their defaults."""
        return {name: axis.default for name, axis in self.axes.items() if axis.is_optional}

    @cached_property
    def required(self) -> frozenset[str]:
        """The axes that every record of it has, however old."""
        return frozenset(self.axes.keys() - self.optional.keys())


def _why_transformer_is_invalid(axes: Mapping[str, Any]) -> str | None:
    if axes["width"] % axes["heads"]:
        return f"a width of {axes['width']} does not divide among {axes['heads']} heads"
    return None


def _why_vit_is_invalid(axes: Mapping[str, Any]) -> str | None:
    if axes["image_size"] % axes["patch_size"]:
        return f"patch_size {axes['patch_size']} does not divide image_size {axes['image_size']}"
    return _why_transformer_is_invalid(axes)


def _why_unet_is_invalid(axes: Mapping[str, Any]) -> str | None:
    if axes["filters"] % 2:
        return f"the time's sines and cosines need even filters, and there are {axes['filters']}"
    if axes["levels"] > 31 or axes["image_size"] % 2 ** (axes["levels"] - 1):
        return (
            f"an image of {axes['image_size']} cannot be halved for each of {axes['levels']} levels"
        )
    return None


# The family of published architectures, which reports show as landmarks.
LANDMARKS = "real"
REAL_MODELS = (
    "resnet-50",
    "mobilenet-v1",
    "densenet-121",
    "squeezenet-1.1",
    "retinanet",
    "transformer-base",
    "gpt2-small",
)

FAMILIES = {
    "fc": Family(
        module="paradnn.families.fc:Fc",
        axes={"layers": SIZE, "nodes": SIZE, "input_size": SIZE, "output_size": SIZE},
        example=dict(layers=4, nodes=128, input_size=200, output_size=50, batch_size=64),
        closed_form="paradnn.costs.closed_forms:fc",
        size_axes=("layers", "nodes", "input_size", "output_size"),
        can_pipeline=True,
        check_learning_rate=0.05,
    ),
    "cnn": Family(
        module="paradnn.families.cnn:Cnn",
        axes={
            "block": one_of("residual", "bottleneck"),
            "blocks": SIZE,
            "filters": SIZE,
            "image_size": SIZE,
            "output_size": SIZE,
        },
        example=dict(
            block="bottleneck", blocks=1, filters=8, image_size=64, output_size=50, batch_size=16
        ),
        closed_form="paradnn.costs.closed_forms:cnn",
        size_axes=("blocks", "filters", "image_size", "output_size"),
        check_learning_rate=0.003,
    ),
    "rnn": Family(
        module="paradnn.families.rnn:Rnn",
        axes={
            "cell": one_of("basic", "lstm", "gru"),
            "layers": SIZE,
            "embedding_size": SIZE,
            "length": SIZE,
            "vocab_size": SIZE,
        },
        example=dict(
            cell="lstm", layers=2, embedding_size=64, length=10, vocab_size=32, batch_size=16
        ),
        closed_form="paradnn.costs.closed_forms:rnn",
        size_axes=("layers", "embedding_size", "length", "vocab_size"),
        check_learning_rate=1.0,
    ),
    "transformer": Family(
        module="paradnn.families.transformer:Transformer",
        axes={
            "layers": SIZE,
            "width": SIZE,
            "heads": SIZE,
            "length": SIZE,
            "vocab_size": SIZE,
            "causal": Axis((bool,), default=True),
        },
        example=dict(
            layers=2, width=64, heads=2, length=32, vocab_size=64, causal=True, batch_size=16
        ),
        closed_form="paradnn.costs.closed_forms:transformer",
        why_invalid=_why_transformer_is_invalid,
        size_axes=("layers", "length", "vocab_size"),
        can_pipeline=True,
        check_learning_rate=0.03,
    ),
    "llm": Family(
        module="paradnn.families.llm.model:Llm",
        axes=llm_axes.AXES,
        example=dict(layers=2, width=64, heads=4, kv_heads=2, head_dim=16, ffn=96, vocab_size=64)
        | dict(length=32, tied=False, experts=4, active_experts=2, batch_size=8),
        closed_form="paradnn.costs.llm:llm",
        why_invalid=llm_axes.why_invalid,
        size_axes=("layers", "ffn", "vocab_size", "length"),
        check_learning_rate=0.1,
        has_cache=True,
        tensor_dimension=llm_axes.tensor_dimension,
        why_not_split=llm_axes.why_not_split,
        without_effect=llm_axes.without_effect,
        remat_by_layer=True,
        yields_name=True,
    ),
    "dlrm": Family(
        module="paradnn.families.dlrm:Dlrm",
        axes=dict.fromkeys(
            ("tables", "rows", "embedding_size", "lookups", "layers", "nodes"), SIZE
        ),
        example=dict(tables=3, rows=100, embedding_size=16, lookups=4, layers=2, nodes=64)
        | dict(batch_size=64),
        closed_form="paradnn.costs.closed_forms:dlrm",
        size_axes=("tables", "rows", "embedding_size", "lookups", "layers", "nodes"),
        check_learning_rate=0.02,
        yields_name=True,
    ),
    "vit": Family(
        module="paradnn.families.vit:Vit",
        axes=dict.fromkeys(
            ("layers", "width", "heads", "patch_size", "image_size", "output_size"), SIZE
        ),
        example=dict(layers=2, width=64, heads=2, patch_size=8, image_size=32, output_size=50)
        | dict(batch_size=16),
        why_invalid=_why_vit_is_invalid,
        size_axes=("layers", "image_size", "output_size"),
        yields_name=True,
    ),
    "unet": Family(
        module="paradnn.families.unet:Unet",
        axes=dict.fromkeys(("levels", "blocks", "filters", "image_size"), SIZE),
        example=dict(levels=2, blocks=1, filters=8, image_size=8, batch_size=4),
        why_invalid=_why_unet_is_invalid,
        size_axes=("blocks",),
        yields_name=True,
    ),
    "ssm": Family(
        module="paradnn.families.ssm:Ssm",
        axes=dict.fromkeys(("layers", "width", "state_size", "length", "vocab_size"), SIZE),
        example=dict(layers=2, width=64, state_size=16, length=96, vocab_size=64, batch_size=4),
        size_axes=("layers", "state_size", "length", "vocab_size"),
        has_cache=True,
        yields_name=True,
    ),
    LANDMARKS: Family(
        module="paradnn.families.real:real_model",
        axes={"model": one_of(*REAL_MODELS)},
        example=dict(model="squeezenet-1.1", batch_size=2),
    ),
}
