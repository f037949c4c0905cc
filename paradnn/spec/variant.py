"""One point of a grid."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES
from paradnn.spec.columns import FIELD_SUFFIX, public_names
from paradnn.spec.families import FAMILIES, Family
from paradnn.spec.plugin import Plugin

_DEFAULTS = {name: axis.default for name, axis in COMMON_AXES.items() if axis.default is not None}
_ID_LENGTH = 16
_ID_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))

# What tells two records of one platform apart: the id, the dtype and the device count.
Key = tuple[str, str | None, int | str | None]


@dataclass(frozen=True)
class Variant:
    """A family with a value for each of its own axes and each common axis."""

    family: str
    axes: Mapping[str, Any]
    plugin: Plugin | None = field(default=None, compare=False)

    @classmethod
    def of(cls, family: str, /, **axes: Any) -> "Variant":
        """A variant whose unnamed common and optional axes have their defaults."""
        own = {name: value for name, value in axes.items() if name not in COMMON_AXES}
        common = {name: axes.get(name, _DEFAULTS.get(name)) for name in COMMON_AXES}
        if (row := FAMILIES.get(family)) and row.required <= own.keys():
            own |= {name: value for name, value in row.optional.items() if own.get(name) is None}
        return cls(family, own | common)

    @classmethod
    def example(cls, family: str) -> "Variant":
        """A small variant of a built-in family."""
        return cls.of(family, **FAMILIES[family].example)

    def __getitem__(self, axis: str) -> Any:
        return self.axes[axis]

    def having(self, **axes: Any) -> "Variant":
        """A copy with some axes changed."""
        return Variant(self.family, {**self.axes, **axes}, self.plugin)

    def resolved(self, auto_dtype: str, all_devices: int) -> "Variant":
        """A copy with `auto` and `all` replaced. A plug-in without a dtype field is float32."""
        dtype, devices = self["dtype"], self["devices"]
        if dtype == "auto":
            dtype = auto_dtype if self.plugin is None or self.plugin.takes_dtype else "float32"
        return self.having(dtype=dtype, devices=all_devices if devices == "all" else devices)

    @property
    def built_in(self) -> Family | None:
        family = None if self.plugin else FAMILIES.get(self.family)
        # A record does not say whether a plug-in made it, but its axes do.
        if family and family.yields_name and not family.required <= self.axes.keys():
            return None
        return family

    @property
    def has_closed_form(self) -> bool:
        """Otherwise its costs are traced."""
        return bool(self.built_in and self.built_in.closed_form)

    @property
    def device_count(self) -> int:
        """One, while `devices` is still "all"."""
        return self["devices"] if isinstance(self["devices"], int) else 1

    @property
    def tensor_devices(self) -> int:
        """How many devices split each layer."""
        if self["parallelism"] == "tensor":
            return self.device_count
        return math.gcd(self.device_count, self["tensor_devices"])

    @property
    def device_groups(self) -> int:
        """How many groups of `tensor_devices` its devices make."""
        return self.device_count // self.tensor_devices

    @property
    def replicas(self) -> int:
        """The `device_groups` that each take a part of the batch."""
        if self["parallelism"] == "pipeline":
            return 1
        return math.gcd(self.device_groups, self.pass_batch_size)

    @property
    def passes(self) -> int:
        """How many parts of the batch a step runs in turn, adding up their gradients."""
        return int(self["accumulation"]) if self["mode"] == "train" else 1

    @property
    def pass_batch_size(self) -> int:
        return max(int(self["batch_size"]) // self.passes, 1)

    def one_pass(self) -> "Variant":
        """With the batch of one of its passes, and no `accumulation`."""
        if self["accumulation"] == 1:
            return self
        return self.having(batch_size=self.pass_batch_size, accumulation=1)

    @property
    def recomputes_layers(self) -> bool:
        """Whether `remat` redoes each layer on its own, with whatever prepares its weights."""
        family = self.built_in
        return bool(self["mode"] == "train" and self["remat"] and family and family.remat_by_layer)

    @property
    def has_adapters(self) -> bool:
        """Whether it trains the adapters of LoRA alone."""
        return bool(self["mode"] == "train" and self.built_in and self.axes.get("lora_rank"))

    @property
    def own_axes(self) -> dict[str, Any]:
        """The axes that are not common to all families."""
        return {name: value for name, value in self.axes.items() if name not in COMMON_AXES}

    def row(self, known_id: str | None = None) -> dict[str, Any]:
        """The columns of a table that describe it. An id that is known saves hashing it."""
        own = " ".join(name.removesuffix(FIELD_SUFFIX) for name in self.own_axes)
        return {
            "variant_id": known_id or self.id,
            "family": self.family,
            **self.axes,
            "own_axes": own,
        }

    @property
    def workload(self) -> dict[str, Any]:
        """The axes that say what work is done. Defaults are left out, so new axes change no id."""
        family, axes = self.built_in, self._without_defaults()
        unused = (*PLATFORM_AXES, *(family.without_effect(self.axes) if family else ()))
        return {name: value for name, value in axes.items() if name not in unused}

    def _without_defaults(self) -> dict[str, Any]:
        family = self.built_in
        defaults = _DEFAULTS | family.optional if family and family.optional else _DEFAULTS
        return {
            name: value
            for name, value in self.axes.items()
            if name not in defaults or value != defaults[name]
        }

    @cached_property
    def id(self) -> str:
        """The name of the workload, the same on every platform."""
        # A spreadsheet writes 1.0 as 1.
        axes = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in public_names(self.workload).items()
        }
        text = _ID_ENCODER.encode([self.family, axes])
        return hashlib.sha256(text.encode()).hexdigest()[:_ID_LENGTH]

    @property
    def key(self) -> Key:
        return self.id, self["dtype"], self["devices"]

    def __str__(self) -> str:
        axes = self._without_defaults()
        shown = {name: value for name, value in axes.items() if value is not None}
        return " ".join(
            [self.family, *(f"{name}={value}" for name, value in public_names(shown).items())]
        )
