"""Keeping in an exported graph where gradients stop, and where they do not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.checkpoint import CheckpointFunction


@torch.library.custom_op("paradnn::stop_gradient", mutates_args=())
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


_stop_gradient.register_fake(torch.empty_like)


@contextmanager
def plain_gradient_modes() -> Iterator[None]:
    """While exporting, `no_grad` is the only mode, and it always means that gradients stop."""

    def enter(mode: Any) -> None:
        mode.stand_in = torch.set_grad_enabled(not mode.mode and torch.is_grad_enabled())

    def leave(mode: Any, *error: Any) -> None:
        mode.stand_in.__exit__(*error)

    with (
        patch.multiple(torch.inference_mode, __enter__=enter, __exit__=leave),
        # It runs its function under `no_grad`, and again in the backward pass.
        patch.object(CheckpointFunction, "apply", lambda function, _, *args: function(*args)),
    ):
        yield


def mark_stopped_gradients(module: Any) -> None:
    """Breaking operations down loses `detach` and `no_grad`, so they become an operation."""
    marker, graph = torch.ops.paradnn.stop_gradient.default, module.graph
    for node in list(graph.nodes):
        if node.target is torch.ops.aten.detach.default:
            node.target = marker
        elif node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            for result in list(node.users):
                with graph.inserting_after(result):
                    stopped = graph.call_function(marker, (result,))
                stopped.meta = dict(result.meta)
                result.replace_all_uses_with(stopped, lambda user, own=stopped: user is not own)
    module.recompile()
    for child in module.children():
        if isinstance(child, torch.fx.GraphModule):
            mark_stopped_gradients(child)
