"""Users' text: reading a file of it, and bytes that are not UTF-8."""

from pathlib import Path

from paradnn.errors import InputError


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it as text or CSV in the UTF-8 encoding.")
    return text


def encodable(text: str) -> str:
    """Python keeps stray bytes of a name or a message as surrogates, which no file can hold."""
    return text.encode(errors="backslashreplace").decode().replace("\\udc", "\\x")
