"""From a PyTorch family to a `Graph`, through `torch.export`. It runs in PyTorch's own process."""

import dataclasses
import inspect
import io
import logging
import operator
import warnings
from collections.abc import Collection, Iterator
from contextlib import redirect_stderr
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import torch
import torch.fx.config
from torch import nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from paradnn.engine.failures import user_frame
from paradnn.engine.frameworks.conventions import loss_arguments, stated_by
from paradnn.engine.frameworks.loading import load_plugin
from paradnn.engine.frameworks.pytorch.gradients import mark_stopped_gradients, plain_gradient_modes
from paradnn.engine.frameworks.pytorch.graph import Call, Graph, Name, TensorType, known_as
from paradnn.engine.frameworks.pytorch.weightless import placeholder, without_weights
from paradnn.protocol import Failure
from paradnn.spec.plugin import Plugin
from paradnn.store.records import Cause

# Options that say where or how a tensor is stored. A result's dtype is known without its option.
_STORAGE_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}

# With that path, PyTorch's own transformer layers are one opaque operation in inference.
torch.backends.mha.set_fastpath_enabled(False)
torch.fx.config.do_not_emit_stack_traces = True
logging.getLogger("torch").setLevel(logging.CRITICAL)


class _Step(nn.Module):
    """The model's floating-point outputs, and last its own loss if it is trained by one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.has_loss = model.training and inspect.ismethod(getattr(model, "loss", None))

    def forward(self, inputs: Any) -> list[torch.Tensor]:
        parameters = inspect.signature(self.model.forward).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        if isinstance(inputs, dict) and (takes_any or inputs.keys() <= parameters.keys()):
            outputs = self.model(**inputs)
        else:
            outputs = self.model(*(inputs if type(inputs) in (tuple, list) else [inputs]))
        tensors = _tensors(outputs)
        if not tensors:
            raise Failure(Cause.MODEL_ERROR, "forward returns no tensor. Return its outputs")
        if not self.has_loss:
            return [each for each in tensors if each.is_floating_point()] or tensors
        *rows, classes = tensors[0].shape or (1,)
        labels = torch.arange(tensors[0].numel() // classes).reshape(rows) % classes
        loss = self.model.loss(outputs, *loss_arguments(self.model.loss, inputs, labels))
        return [tensors[0], loss.mean()]


def _tensors(tree: Any) -> list[torch.Tensor]:
    found = []
    for leaf in pytree.tree_leaves(tree):
        if dataclasses.is_dataclass(leaf):
            found += _tensors([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])
        elif isinstance(leaf, torch.Tensor):
            found.append(leaf)
    return found


def _build(plugin: Plugin, arguments: dict[str, Any]) -> Any:
    return _cached_module(load_plugin(plugin), **arguments)


@lru_cache(maxsize=1, typed=True)
def _cached_module(family: Any, /, **arguments: Any) -> Any:
    dtype = inspect.signature(family.__init__).parameters.get("dtype")
    if dtype and dtype.default is dtype.empty:
        arguments["dtype"] = torch.float32
    module = without_weights(lambda: family(**arguments))
    if any(map(nn.parameter.is_lazy, module.parameters())):
        _Step(module.eval())(module.inputs(2))
    return module


def input_values(plugin: Plugin, arguments: dict[str, Any], batch_size: int) -> list[Any]:
    torch.manual_seed(0)
    return [_array(each) for each in _tensors(_build(plugin, arguments).inputs(batch_size))]


def export_family(
    plugin: Plugin,
    arguments: dict[str, Any],
    training: bool,
    batch_size: int,
    known: Collection[str],
) -> Graph:
    return export(_build(plugin, arguments).train(training), batch_size, known)


def export(module: Any, batch_size: int, known: Collection[str]) -> Graph:
    """PyTorch breaks down what it can of the operations that are not `known`."""
    step = _Step(module)
    with (
        # Exporting warns of PyTorch's own deprecations, and prints the whole graph if it fails.
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(io.StringIO()),
        plain_gradient_modes(),
        # It would branch on the mask's values. `masks.py` finds causal masks instead.
        patch.object(nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal),
        patch.object(torch._VF, "lstm", _lstm),
    ):
        program = _exported(step, batch_size)
        mark_stopped_gradients(program.graph_module)
        table = torch.export.default_decompositions().materialize()
        program = program.run_decompositions(
            {each: rule for each, rule in table.items() if not known_as(_name_of(each), known)}
        )
    return _plain_graph(program, step, batch_size, known)


def _is_said_to_be_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    return bool(is_causal)


def _lstm(x: Any, *arguments: Any) -> Any:
    """Traced by PyTorch 2.11, the last states have a dimension too many."""
    outputs, *states = torch.lstm(x, *arguments)
    return outputs, *(state.flatten(1, -2) for state in states)


def _exported(step: _Step, batch_size: int) -> Any:
    try:
        return torch.export.export(step, (_example(step.model, batch_size),), strict=False)
    except (RuntimeError, AssertionError) as error:
        place, reason = user_frame(error), str(error).partition("\n")[0]
        where = f" at `{place.line}` in {place.name}" if place else ""
        if isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
            detail = (
                f"what it does depends on a tensor's values,{where}. Use torch.where, or a mask"
            )
        else:
            detail = f"torch.export fails{where}: {reason}"
        raise Failure(Cause.MODEL_ERROR, detail) from None


def _example(module: Any, batch_size: int) -> Any:
    """The inputs, without memory for them where the family's code allows that."""
    try:
        with torch.device("meta"):
            inputs = module.inputs(batch_size)
    except (RuntimeError, NotImplementedError):
        inputs = module.inputs(batch_size)
    return pytree.tree_map_only(torch.Tensor, placeholder, inputs)


def _name_of(operation: Any) -> str:
    return str(operation).removeprefix("aten.").removesuffix(".default")


def _plain_graph(program: Any, step: _Step, batch_size: int, known: Collection[str]) -> Graph:
    signature, nodes = program.graph_signature, {node.name: node for node in program.graph.nodes}
    owned = dict(step.named_parameters(remove_duplicate=False))
    owned |= dict(step.named_buffers(remove_duplicate=False)) | program.constants
    # Tied weights are one parameter, under the first of their names.
    first_names = {id(tensor): Name(path) for path, tensor in reversed(owned.items())}
    names = {node: Name(node.name) for node in nodes.values()}
    inputs, parameters, frozen, buffers, vectors = {}, {}, set(), {}, {}
    for spec in signature.input_specs:
        node = nodes[spec.arg.name]
        if spec.kind == InputKind.USER_INPUT:
            if isinstance(node.meta["val"], torch.Tensor):
                inputs[names[node]] = _type_of(node.meta["val"])
            continue
        tensor = owned[spec.target]
        name = names[node] = first_names[id(tensor)]
        if spec.kind != InputKind.PARAMETER:
            buffers[name] = _array(tensor)
            continue
        parameters[name] = _type_of(tensor)
        if tensor.ndim < 2:
            vectors[name] = _array(tensor)
        if not tensor.requires_grad:
            frozen.add(name)
    calls = list(_calls(program.graph, names, known))
    outputs, updates = [], {}
    for spec in signature.output_specs:
        if spec.kind == OutputKind.USER_OUTPUT:
            outputs.append(names[nodes[spec.arg.name]])
        elif spec.kind == OutputKind.BUFFER_MUTATION:
            updates[first_names[id(owned[spec.target])]] = names[nodes[spec.arg.name]]
    loss = outputs.pop() if step.has_loss else None
    stated = stated_by(step.model, batch_size)
    return Graph(
        calls, inputs, parameters, frozen, buffers, vectors, outputs, loss, updates, stated
    )


def _calls(graph: Any, names: dict[Any, Name], known: Collection[str]) -> Iterator[Call]:
    """It adds to `names` those of the parts of a result."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, torch.fx.Node):
            return names[value]
        return value if isinstance(value, bool | int | float | str | None) else str(value)

    for node in graph.nodes:
        if node.op != "call_function" or not node.users:
            continue
        if node.target is operator.getitem:
            names[node] = Name(f"{node.args[0].name}[{node.args[1]}]")
            continue
        operation, module, value = _name_of(node.target), _module_of(node), node.meta.get("val")
        parts = value if isinstance(value, list | tuple) else [value]
        if not known_as(operation, known):
            detail = f"{module} uses {node.target}, which paradnn cannot translate to JAX"
            raise Failure(Cause.MODEL_ERROR, f"{detail}. Write that step with other operations")
        if not all(type(size) is int for part in _tensors(parts) for size in part.shape):
            detail = f"{module} uses {node.target}, whose shape depends on a tensor's values"
            raise Failure(Cause.MODEL_ERROR, f"{detail}. Use torch.where, or a mask")
        arguments, options = {}, {}
        for place, each in enumerate(node.target._schema.arguments):
            given = node.kwargs.get(each.name, each.default_value)
            if not each.kwarg_only:
                arguments[each.name] = plain(node.args[place] if place < len(node.args) else given)
            elif each.name not in _STORAGE_OPTIONS and given != each.default_value:
                options[each.name] = plain(given)
        results = {
            Name(f"{node.name}[{place}]" if parts is value else node.name): _type_of(part)
            for place, part in enumerate(parts)
            if part is not None
        }
        yield Call(operation, arguments, options, results, module)


def _module_of(node: Any) -> str:
    path, kind = list((node.meta.get("nn_module_stack") or {"": ("", "")}).values())[-1]
    path = path.removeprefix("model").lstrip(".") or "the model"
    return f"{path} ({str(kind).rpartition('.')[2]})"


def _type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))


def _array(tensor: torch.Tensor) -> Any:
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
