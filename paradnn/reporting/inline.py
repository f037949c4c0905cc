"""Showing a report in a notebook."""

import html
from pathlib import Path

HEIGHT = 900


def frame(page: Path, height: int = HEIGHT) -> str:
    """The page in a frame that keeps its styles and script to itself."""
    document = html.escape(page.read_text(encoding="utf-8"))
    attributes = f'sandbox="allow-scripts allow-downloads" width="100%" height="{height}"'
    return f'<div><iframe {attributes} srcdoc="{document}"></iframe></div>'


# Before Python 3.12, only the class of this system's paths can be derived from.
class ReportPath(type(Path())):  # type: ignore[misc]
    """The path of a report's page, which a notebook shows as the page itself."""

    def _repr_html_(self) -> str | None:
        # The paths that are made from this one are of this class too.
        return frame(self) if self.suffix == ".html" and self.is_file() else None
