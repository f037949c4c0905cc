"""The site that this runs on, and version clashes among the installed libraries."""

import os
import re
from collections.abc import Mapping
from importlib import metadata
from typing import NamedTuple

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "libtpu", "numpy", "pandas", "matplotlib")
# From this jax on, a flax older than the second fails with `get_opaque_trace_state`.
_JAX_NEEDING_NEW_FLAX, _NEW_FLAX = (0, 11), (0, 12)


class Clash(NamedTuple):
    """`requirements` are the arguments of the `pip install` that mends it."""

    problem: str
    requirements: tuple[str, ...]

    def __str__(self) -> str:
        quoted = " ".join(f"'{requirement}'" for requirement in self.requirements)
        return f"{self.problem} Mend it with: pip install {quoted}"


def site(variables: Mapping[str, str] = os.environ) -> str | None:
    """Kaggle is tested first, since it sets Colab's variable too."""
    if "KAGGLE_KERNEL_RUN_TYPE" in variables:
        return "Kaggle"
    return "Colab" if "COLAB_RELEASE_TAG" in variables else None


def installed() -> dict[str, str]:
    """The versions of the libraries that matter, JAX's plug-ins included."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        name = (distribution.name or "").lower().replace("_", "-")
        if name in LIBRARIES or re.fullmatch(r"jax-(cuda|rocm)\d*-plugin", name):
            found.setdefault(name, distribution.version)
    return dict(sorted(found.items()))


def version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _release(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def clashes(versions: Mapping[str, str]) -> list[Clash]:
    """Each remedy pins jax where it is, since replacing it can lose the accelerator."""
    found = []
    jax, jaxlib, flax = (versions.get(name) for name in ("jax", "jaxlib", "flax"))
    if not (jax and jaxlib):
        return []
    pins = (f"jax=={jax}", f"jaxlib=={jaxlib}")
    if flax and _release(jax) >= _JAX_NEEDING_NEW_FLAX and _release(flax) < _NEW_FLAX:
        newer = f"flax>={'.'.join(map(str, _NEW_FLAX))}"
        found.append(Clash(f"flax {flax} is too old for jax {jax}.", ("--upgrade", newer, *pins)))
    for name, plugin in versions.items():
        if name.endswith("-plugin") and plugin != jaxlib:
            found.append(
                Clash(
                    f"{name} {plugin} does not match jaxlib {jaxlib}.", (f"{name}=={jaxlib}", *pins)
                )
            )
    return found
