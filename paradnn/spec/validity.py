"""Grid points that name no runnable workload, whatever their family's code does."""

from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.units import counted


def why_no_model(variant: Variant) -> str | None:
    """Why the axes describe no model, on any device."""
    family = variant.built_in
    if variant["mode"] == "train" and variant["quantization"] != "none":
        return 'quantization is not for training. Set mode = "infer" or "decode"'
    if family and variant["mode"] == "decode" and not family.has_cache:
        return f"{variant.family} keeps no cache to decode with. llm and ssm do"
    return family.why_invalid(variant.axes) if family else None


def why_invalid(variant: Variant, devices: int, hosts: int = 1) -> str | None:
    """The reason and the remedy, or None.

    `variant` is resolved; `devices` is how many there are.
    """
    if reason := why_no_model(variant):
        return reason
    count, batch, microbatches = variant["devices"], variant["batch_size"], variant["microbatches"]
    if count > devices:
        return f'needs {count} devices, and JAX has {devices}. Set devices = "all"'
    if count % hosts:
        return (
            f'{counted(count, "device")} cannot be spread over {hosts} hosts. Set devices = "all"'
        )
    if variant["parallelism"] == "tensor":
        if reason := _why_not_split(variant):
            return reason
    elif batch % count:
        return f"a batch of {batch} does not divide among {count} devices"
    if variant["parallelism"] != "pipeline":
        return 'microbatches above 1 need parallelism = "pipeline"' if microbatches > 1 else None
    pipelined = [name for name, family in FAMILIES.items() if family.can_pipeline]
    if variant.family not in pipelined:
        return f"only {' and '.join(pipelined)} can be pipelined"
    if variant["quantization"] != "none":
        return 'a pipeline cannot be quantized. Set parallelism = "data" or "fsdp"'
    if batch % microbatches:
        return f"a batch of {batch} does not divide into {microbatches} microbatches"
    if variant["layers"] % count:
        return f"{counted(variant['layers'], 'layer')} do not divide among {count} stages"
    return None


def _why_not_split(variant: Variant) -> str | None:
    family, count = variant.built_in, variant["devices"]
    if not (family and family.tensor_splits):
        able = [name for name, row in FAMILIES.items() if row.tensor_splits]
        return f"only {' and '.join(able)} has tensor parallelism"
    for axis in family.tensor_axes:
        if variant[axis] % count:
            return f"{axis} = {variant[axis]} does not divide among {count} devices"
    return None


def is_at_least(variant: Variant, other: Variant) -> bool:
    """Whether `variant` is `other` with no size made smaller."""
    if variant.family != other.family:
        return False
    family = variant.built_in
    growing = {"batch_size", *(family.size_axes if family else ())}
    return all(
        value >= other.axes[name] if name in growing else value == other.axes.get(name)
        for name, value in variant.axes.items()
    )
