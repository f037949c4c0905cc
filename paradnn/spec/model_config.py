"""Finding a Hugging Face `config.json`: a file, an open model, or one on the hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.spec.config_axes import ModelConfig, convert, why_another_form
from paradnn.spec.open_models import OPEN_MODELS, open_model
from paradnn.textfile import read_text

HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")


def read_model_config(source: object, folder: Path) -> ModelConfig:
    """`source` is a file or its folder, relative to `folder`; an open model; or a hub id."""
    if name := _open_model(source, folder):
        return open_model(name)
    path, fields = read_config_file(source, folder)
    try:
        return convert(fields)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def fits_llm(source: str, folder: Path) -> bool:
    if _open_model(source, folder):
        return True
    return why_another_form(read_config_file(source, folder)[1]) is None


def _open_model(source: object, folder: Path) -> str | None:
    name = str(source).strip()
    is_open = name.lower() in OPEN_MODELS and not os.path.exists(folder / name)
    return name.lower() if is_open else None


def read_config_file(source: object, folder: Path) -> tuple[Path, dict[str, Any]]:
    """A config.json and its fields. Of a model on the hub, only that file is fetched."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{source!r} is not a path. Give that of a config.json, in quotes.")
    text = str(source).strip()
    path = folder / os.path.expanduser(text)  # noqa: PTH111
    if os.path.isdir(path):
        path /= "config.json"
    elif not os.path.exists(path):
        is_local = text.lower().endswith(".json") or os.path.isdir(path.parent)
        if is_local or not HUB_ID.fullmatch(text):
            raise InputError(
                f"there is no file {path}. Give a config.json's path relative to the sweep file, "
                f"a hub id such as OWNER/MODEL, or an open model. {suggest(text, OPEN_MODELS)}"
            )
        path = _download(text)
    try:
        fields = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: broken JSON: {error}. Fix it, or download it again.") from None
    return path, fields if isinstance(fields, dict) else {}


def _download(hub_id: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError(
            f"{hub_id} is no file here. For a hub id, run pip install 'paradnn[hub]'."
        ) from None
    try:
        return Path(hf_hub_download(hub_id, "config.json"))
    # Its errors depend on its version and on that version's HTTP library.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the config.json of {hub_id} could not be downloaded: {cause} "
            "Check the id, log in if the model is gated, or give the file's path."
        ) from None
