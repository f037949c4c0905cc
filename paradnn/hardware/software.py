"""The site that this runs on, and version clashes among the installed libraries."""

import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

_LIBRARIES = re.compile(
    r"jax|jaxlib|flax|optax|numpy|pandas|matplotlib|libtpu(-nightly)?|jax-(cuda|rocm)\d*-plugin"
    r"|nvidia-(cudnn|cublas)(-cu\d+)?"
)
# From this jax on, a flax older than the second fails with `get_opaque_trace_state`.
_JAX_NEEDING_NEW_FLAX, _NEW_FLAX = Version("0.11.dev0"), Version("0.12")


class Clash(NamedTuple):
    """`requirements` are the arguments of the `pip install` that fixes it."""

    problem: str
    requirements: tuple[str, ...]

    def __str__(self) -> str:
        quoted = " ".join(f"'{requirement}'" for requirement in self.requirements)
        return f"{self.problem} Fix it with: pip install {quoted}"


def site(variables: Mapping[str, str] = os.environ) -> str | None:
    """Kaggle is tested first, since it sets Colab's variable too."""
    if "KAGGLE_KERNEL_RUN_TYPE" in variables:
        return "Kaggle"
    return "Colab" if "COLAB_RELEASE_TAG" in variables else None


def in_notebook() -> bool:
    return site() is not None or "ipykernel" in sys.modules


def has_plugin(platform: str) -> bool:
    """Whether JAX's plug-in for `cuda`, `rocm` or `tpu` is installed, as a package or otherwise."""
    if platform == "tpu":
        return find_spec("libtpu") is not None or "TPU_LIBRARY_PATH" in os.environ
    names = [point.name for point in metadata.entry_points(group="jax_plugins")]
    if namespace := find_spec("jax_plugins"):
        names += [
            module.name for module in pkgutil.iter_modules(namespace.submodule_search_locations)
        ]
    return any(platform in name for name in names)


def libtpu_for_jax() -> SpecifierSet | None:
    """The versions of libtpu that the installed jax was released with."""
    requirements = map(Requirement, metadata.requires("jax") or ())
    return next((each.specifier for each in requirements if each.name == "libtpu"), None)


def installed() -> dict[str, str]:
    """The versions of the libraries that matter, JAX's plug-ins included.

    They are read anew each time, since a notebook installs libraries while its kernel lives.
    """
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        name = str(canonicalize_name(distribution.name or ""))
        if _LIBRARIES.fullmatch(name):
            found.setdefault(name, distribution.version)
    return dict(sorted(found.items()))


def clashes(versions: Mapping[str, str]) -> list[Clash]:
    """Each remedy pins jax where it is, since replacing it can lose the accelerator."""
    found = []
    jax, jaxlib, flax = (versions.get(name) for name in ("jax", "jaxlib", "flax"))
    if not (jax and jaxlib):
        return []
    pins = (f"jax=={jax}", f"jaxlib=={jaxlib}")
    if flax and Version(jax) >= _JAX_NEEDING_NEW_FLAX and Version(flax) < _NEW_FLAX:
        newer = f"flax>={_NEW_FLAX}"
        found.append(Clash(f"flax {flax} is too old for jax {jax}.", ("--upgrade", newer, *pins)))
    for name, plugin in versions.items():
        if name.endswith("-plugin") and Version(plugin).release != Version(jaxlib).release:
            found.append(
                Clash(
                    f"{name} {plugin} does not match jaxlib {jaxlib}.", (f"{name}=={jaxlib}", *pins)
                )
            )
    return found
