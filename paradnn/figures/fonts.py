"""Text that the installed fonts can draw, so that no name becomes a row of boxes."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from anyascii import anyascii
from fontTools import subset
from matplotlib import font_manager

MAIN_FONT = "DejaVu Sans"
_USUAL_SIGNS = "×–−±µ≈†…“”"  # noqa: RUF001
# matplotlib's own font has no Chinese, Japanese or Korean. Linux, macOS and Windows may have these.
_CJK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo", "Microsoft YaHei", "Malgun Gothic"),
)


@cache
def families() -> list[str]:
    installed = set(font_manager.fontManager.get_font_names())
    # The generic name means the main font here, and an SVG's viewer can fall back on it.
    return [_latin_font(), "sans-serif", *(name for name in _CJK_FONTS if name in installed)]


def _latin_font() -> str:
    """The main font's usual characters. Cutting the whole font down takes half of a PDF's time."""
    options = subset.Options(layout_features=["kern"], hinting=False, notdef_outline=True)
    options.drop_tables += ["FFTM", "MATH"]
    path = Path(tempfile.mkdtemp(prefix="paradnn-"), "latin.ttf")
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    with subset.load_font(str(font_manager.findfont(MAIN_FONT)), options) as font:
        cutter = subset.Subsetter(options)
        cutter.populate(unicodes=[*range(32, 127), *map(ord, _USUAL_SIGNS)])
        cutter.subset(font)
        font.save(path)
    entry = font_manager.FontEntry(fname=str(path), name=f"{MAIN_FONT} Latin", size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return entry.name


@cache
def _characters() -> frozenset[int]:
    names = (MAIN_FONT if name == "sans-serif" else name for name in families())
    fonts = (font_manager.get_font(font_manager.findfont(name)) for name in names)
    return frozenset(code for font in fonts for code in font.get_charmap())


def drawable(text: str) -> str:
    """A character that no font has is written in Latin letters."""
    if text.isascii():
        return text
    return "".join(c if ord(c) in _characters() else anyascii(c) or "?" for c in text)
