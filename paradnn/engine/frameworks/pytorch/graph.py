"""An exported model in plain Python and NumPy, so that reading it takes no PyTorch."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from paradnn.engine.frameworks.conventions import Stated


@dataclass(frozen=True)
class Name:
    """Stands for a tensor among the arguments of a call."""

    text: str


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def is_floating(self) -> bool:
        return "float" in self.dtype


class Call(NamedTuple):
    """One of PyTorch's ATen operations. The arguments have the names and order of its schema."""

    # Such as `add.Tensor`.
    operation: str
    arguments: dict[str, Any]
    # Those that can only be given by name, where they are not at their defaults.
    options: dict[str, Any]
    # A name and type for each result.
    results: dict[Name, TensorType]
    # The module that makes the call, such as `encoder.layers.0 (Block)`.
    module: str


def known_as(operation: str, known: Container[str]) -> str | None:
    """Its name in the tables of operations, where `add.*` stands for every overload of `add`."""
    names = operation, f"{operation.partition('.')[0]}.*"
    return next((name for name in names if name in known), None)


class Graph(NamedTuple):
    calls: list[Call]
    inputs: dict[Name, TensorType]
    # Parameters and buffers have the names that the model gives them.
    parameters: dict[Name, TensorType]
    frozen: set[Name]
    # The values of the buffers, and of the parameters that have under two dimensions.
    buffers: dict[Name, Any]
    vectors: dict[Name, Any]
    outputs: list[Name]
    # The result of the family's own `loss`, if it has one.
    loss: Name | None
    # The buffers that a call changes, each with its new value.
    updates: dict[Name, Name]
    stated: Stated
