"""Options of XLA's compilers that suit a step, each named like any other formulation."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from paradnn.costs.tuning import EIGEN_CONVOLUTION, EIGEN_MATMUL, ONEDNN, ProbedKind
from paradnn.engine.formulations.rule import Target

# Otherwise XLA copies every weight matrix in each step, lest the optimizer overwrite it before
# the backward pass has read it.
_IN_PLACE = {"xla_cpu_copy_insertion_use_region_analysis": True}
# Some versions drop a barrier before they fuse, which is what batch norm's is there to prevent.
_KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# XLA joins matmuls that share an input, by copying their weights side by side in every step.
# Decoding does little else than read its weights, so that would triple their traffic.
_NO_MERGING = {"xla_gpu_dot_merger_threshold_mb": 0}
_GROUPED = re.compile(r"feature_group_count = (?!1 )")


def _ynnpack_keeps(*operations: str) -> dict[str, Any]:
    """What YNNPACK does not keep goes to Eigen, or to XLA's own loops."""
    kinds = ",".join(f"LIBRARY_FUSION_TYPE_{name}" for name in operations)
    return {"xla_cpu_experimental_ynn_fusion_type": kinds}


# The candidates that choose a CPU's library.
LIBRARIES = {
    EIGEN_CONVOLUTION: _ynnpack_keeps("INDIVIDUAL_DOT", "REDUCE"),
    EIGEN_MATMUL: _ynnpack_keeps("REDUCE"),
    ONEDNN: {"xla_cpu_experimental_onednn_custom_call": True},
}


def options_for(
    lowered: Any, target: Target, main_kind: ProbedKind, used: Collection[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """`used` are the formulations that the step has so far."""
    platform, mode = target.device.platform, target.placement.variant["mode"]
    if platform == "gpu" and mode == "decode":
        yield "separate-matmuls", _NO_MERGING
    if platform != "cpu":
        return
    if mode == "train":
        yield "in-place-update", _IN_PLACE
    if "fused-batch-norm" in used:
        yield "fused-batch-norm", _KEEP_BARRIERS
    library = target.winner(main_kind)
    # Only YNNPACK has a quick grouped convolution, and the probe has none to show that.
    is_grouped = main_kind == ProbedKind.CONVOLUTION and _GROUPED.search(lowered.as_text())
    if library in LIBRARIES and not is_grouped:
        yield library, LIBRARIES[library]
