"""Grid points that name no runnable workload, whatever their family's code does."""

from paradnn.spec.variant import Variant
from paradnn.units import counted


def why_invalid(variant: Variant, devices: int, hosts: int = 1) -> str | None:
    """The reason and the remedy, or None.

    `variant` is resolved; `devices` is how many there are.
    """
    count, batch, microbatches = variant["devices"], variant["batch_size"], variant["microbatches"]
    if count > devices:
        return f'needs {count} devices, and JAX has {devices}. Set devices = "all"'
    if count % hosts:
        return (
            f'{counted(count, "device")} cannot be spread over {hosts} hosts. Set devices = "all"'
        )
    if batch % count:
        return f"a batch of {batch} does not divide among {count} devices"
    if variant["parallelism"] != "pipeline":
        return 'microbatches above 1 need parallelism = "pipeline"' if microbatches > 1 else None
    if variant.family not in ("fc", "transformer"):
        return "only fc and transformer can be pipelined"
    if batch % microbatches:
        return f"a batch of {batch} does not divide into {microbatches} microbatches"
    if variant["layers"] % count:
        return f"{counted(variant['layers'], 'layer')} do not divide among {count} stages"
    return None


# A variant's memory grows with each of these, so what is larger than a misfit cannot fit.
_GROWING = {
    "fc": {"layers", "nodes", "input_size", "output_size"},
    "cnn": {"blocks", "filters", "image_size", "output_size"},
    "rnn": {"layers", "embedding_size", "length", "vocab_size"},
    "transformer": {"layers", "length", "vocab_size"},
}


def is_at_least(variant: Variant, other: Variant) -> bool:
    """Whether `variant` is `other` with no size made smaller."""
    if variant.family != other.family:
        return False
    growing = {"batch_size", *_GROWING.get(variant.family, ())}
    return all(
        value >= other.axes[name] if name in growing else value == other.axes.get(name)
        for name, value in variant.axes.items()
    )
