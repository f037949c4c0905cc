"""Text that the installed fonts can draw, so that no name becomes a row of boxes."""

from functools import cache

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

MAIN_FONT = "DejaVu Sans"
# matplotlib's own font has no Chinese, Japanese or Korean. Linux, macOS and Windows may have these.
_CJK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo", "Microsoft YaHei", "Malgun Gothic"),
)


@cache
def families() -> list[str]:
    installed = set(font_manager.fontManager.get_font_names())
    return [MAIN_FONT, *(name for name in _CJK_FONTS if name in installed)]


@cache
def _characters() -> frozenset[int]:
    fonts = (font_manager.get_font(font_manager.findfont(name)) for name in families())
    return frozenset(code for font in fonts for code in font.get_charmap())


def drawable(text: str) -> str:
    """A character that no font has is written in Latin letters."""
    if text.isascii():
        return text
    return "".join(c if ord(c) in _characters() else anyascii(c) or "?" for c in text)


def drop_ligatures(figure: Figure) -> None:
    """From matplotlib 3.11 on, the "fl" of "float32" makes a PDF embed its font a second time."""
    if hasattr(Text, "set_fontfeatures"):
        for text in figure.findobj(Text):
            text.set_fontfeatures(("-liga",))
