"""Grid points that name no runnable workload, whatever their family's code does."""

from paradnn.number_formats import matmul_format
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.units import counted


def why_no_model(variant: Variant) -> str | None:
    """Why the axes describe no model, on any device."""
    family = variant.built_in
    if variant["mode"] == "train" and (reason := _why_not_trained(variant)):
        return reason
    if family and variant["mode"] == "decode" and not family.has_cache:
        return f"{variant.family} keeps no cache to decode with. llm and ssm do"
    return family.why_invalid(variant.axes) if family else None


def _why_not_trained(variant: Variant) -> str | None:
    batch, passes, quantization = variant["batch_size"], variant.passes, variant["quantization"]
    if batch % passes:
        return f"a batch of {batch} does not divide into an accumulation of {passes}"
    if quantization != "none" and not variant.has_adapters:
        return 'quantization is not for training, but with llm\'s lora_rank. Set mode = "infer"'
    if matmul_format(quantization):
        return (
            f"no gradient passes through the rounded activations of {quantization}. "
            'Set quantization = "int8-weights" or "int4-weights"'
        )
    return None


def why_invalid(variant: Variant, devices: int, hosts: int = 1) -> str | None:
    """The reason and the remedy, or None.

    `variant` is resolved; `devices` is how many there are.
    """
    if reason := why_no_model(variant):
        return reason
    count, microbatches = variant["devices"], variant["microbatches"]
    batch = variant.pass_batch_size
    if count > devices:
        return f'needs {count} devices, and JAX has {devices}. Set devices = "all"'
    if count % hosts:
        return (
            f'{counted(count, "device")} cannot be spread over {hosts} hosts. Set devices = "all"'
        )
    if reason := _why_not_split(variant):
        return reason
    groups = count // variant.tensor_devices
    if batch % groups:
        each = f" in each of {variant.passes} passes" if variant.passes > 1 else ""
        takers = "devices" if groups == count else "groups of devices"
        return f"a batch of {batch}{each} does not divide among {groups} {takers}"
    if variant["parallelism"] == "expert" and (reason := _why_not_spread(variant, groups)):
        return reason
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
    family, count, each = variant.built_in, variant["devices"], variant["tensor_devices"]
    if variant["parallelism"] != "tensor" and each == 1:
        return None
    if not (family and family.tensor_dimension):
        able = [name for name, row in FAMILIES.items() if row.tensor_dimension]
        return f"only {' and '.join(able)} has tensor parallelism"
    if variant["parallelism"] == "tensor" and each > 1:
        return 'tensor_devices needs parallelism = "data", "fsdp" or "expert"'
    if count % each:
        return f"tensor_devices = {each} does not divide {counted(count, 'device')}"
    return family.why_not_split(variant.axes, variant.tensor_devices)


def _why_not_spread(variant: Variant, devices: int) -> str | None:
    experts = variant.axes.get("experts", 1) if variant.built_in else 1
    if experts == 1:
        return 'parallelism = "expert" needs an llm with experts'
    return f"{experts} experts do not divide among {devices} devices" if experts % devices else None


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
