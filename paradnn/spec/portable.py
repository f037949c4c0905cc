"""A sweep as files that another machine can read, with nothing left to look up."""

import json
from collections.abc import Sequence
from pathlib import Path

from paradnn.errors import InputError
from paradnn.spec.axes import Value
from paradnn.spec.columns import public_names
from paradnn.spec.plugin import KERAS_APPLICATIONS
from paradnn.spec.sweep import Grid, Sweep


def portable_files(sweep: Sweep) -> dict[str, bytes]:
    """`NAME.toml` and its plug-ins' code. A model's `config` has become the axes that it gave."""
    files: dict[str, bytes] = {}
    tables, ladders = [], list[str]()
    for grid in sweep.grids:
        heading = "[[comparison]]" if sweep.is_study else "[[grid]]"
        if grid.ladder is not None:
            # A ladder with several configurations has given several grids.
            name = f"{grid.ladder}-{len(ladders)}" if grid.ladder in ladders else grid.ladder
            heading, ladders = f"[ladder.{_toml(name)}]", [*ladders, name]
        lines = [heading, f"family = {_toml(_family(grid, files))}"]
        for axis, values in public_names(grid.values).items():
            if None not in values:
                lines.append(f"{_toml(axis)} = {_values(values)}")
        tables.append("\n".join(lines))
    return files | {f"{sweep.name}.toml": "\n\n".join(tables).encode()}


def _family(grid: Grid, files: dict[str, bytes]) -> str:
    """What names the family over there. A plug-in's code is added to `files`."""
    if grid.plugin is None:
        return grid.family
    source = grid.plugin.source
    if source.config is not None:
        # The name is part of each variant's id, so it must name this file over there too.
        path = Path(str(source.config_name))
        if path.is_absolute() or path.parts[:1] in (("~",), ()) or ".." in path.parts:
            raise InputError(
                f"{path} cannot be sent, since it is outside the sweep's folder. Copy it there."
            )
        file = path if path.suffix.lower() == ".json" else path / "config.json"
        files[str(file)] = source.config.encode()
        return source.name
    if source.module == KERAS_APPLICATIONS:
        return f"{source.module}:{source.attribute}"
    if source.pickle or not grid.plugin.files:
        raise InputError(
            f"{source.name} cannot be sent, since it is in no file beside the sweep. "
            f'Put it in one, and name it as "my_models.py:{source.name}".'
        )
    # Two plug-ins may each have a helper module of the same name.
    folder = f"{source.name}/" if source.file else ""
    files.update({folder + name: code for name, code in grid.plugin.files.items()})
    place = folder + Path(source.file).name if source.file else source.module
    return f"{place}:{source.attribute}"


def _values(values: Sequence[Value | None]) -> str:
    if isinstance(values, range):
        return f"{{ from = {values[0]}, to = {values[-1]}, step = {values.step} }}"
    return _toml(list(values))


def _toml(value: object) -> str:
    """Strings, numbers, booleans and lists of them are written as in JSON."""
    return json.dumps(value, ensure_ascii=False)
