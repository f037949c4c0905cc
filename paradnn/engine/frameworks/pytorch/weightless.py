"""Building a PyTorch module without memory for its matrices.

Meta tensors would do that too, but a model's own code may not expect their device.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

# Not 0, since a model may divide by a weight's norm while it is built.
_VALUE = 0.01
_COPIES = (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)


def placeholder(like: torch.Tensor, dtype: Any = None) -> torch.Tensor:
    """A tensor of that shape, whose elements are all the same one in memory."""
    return torch.full((), _VALUE).to(dtype or like.dtype).expand(like.shape)


class _Placeholders(TorchDispatchMode):
    """In this mode, writing to one of its placeholders does nothing, and a copy is another."""

    def __init__(self) -> None:
        super().__init__()
        # By their addresses, which views of them share.
        self._made: dict[int, torch.Tensor] = {}

    def make(self, like: torch.Tensor, dtype: Any = None) -> torch.Tensor:
        made = placeholder(like, dtype)
        return self._made.setdefault(made.data_ptr(), made)

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, options = next(iter(args), None), kwargs or {}
        if isinstance(first, torch.Tensor) and first.data_ptr() in self._made:
            if function in _COPIES:
                return self.make(first, options.get("dtype"))
            if function._schema.is_mutable:
                return first
        return function(*args, **options)


def without_weights(build: Callable[[], nn.Module]) -> nn.Module:
    """Buffers and vectors are real, since they may hold masks, indices or scales."""

    def drop_values(module: nn.Module, name: str, parameter: Any) -> None:
        if parameter is not None and not nn.parameter.is_lazy(parameter) and parameter.ndim > 1:
            # It stays the same parameter, so tied weights stay one.
            parameter.data = placeholders.make(parameter)

    torch.manual_seed(0)
    with (
        _Placeholders() as placeholders,
        nn.modules.module.register_module_parameter_registration_hook(drop_values),
    ):
        return build().float()
