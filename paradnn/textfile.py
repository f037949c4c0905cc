"""Reading a user's text file."""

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
