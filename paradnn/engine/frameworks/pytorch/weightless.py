"""Building a PyTorch module without memory for its matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def without_weights(build: Callable[[], nn.Module]) -> nn.Module:
    """Buffers and vectors are real, since they may hold masks, indices or scales."""

    def drop_values(module: nn.Module, name: str, parameter: Any) -> nn.Parameter | None:
        if parameter is None or nn.parameter.is_lazy(parameter):
            return None
        if parameter.is_meta or parameter.ndim < 2:
            return None
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(drop_values):
        torch.manual_seed(0)
        module = build().float()
    # PyTorch cannot trace a mix of meta and real tensors. Tied weights stay one tensor.
    stand_ins = {
        each: nn.Parameter(placeholder(each), each.requires_grad)
        for each in module.parameters()
        if each.is_meta
    }
    for owner in module.modules():
        for name, parameter in list(owner.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(owner, name, stand_ins.get(parameter, parameter))
    return module


def placeholder(like: torch.Tensor) -> torch.Tensor:
    """A tensor of that shape and dtype, whose elements are all the same one in memory."""
    return torch.zeros((), dtype=like.dtype).expand(like.shape)
