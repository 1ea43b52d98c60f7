"""Users' names in plots: whole, on as many lines as they need, in fonts that have their characters."""

import textwrap
from collections.abc import Iterable
from contextlib import suppress
from unicodedata import east_asian_width

from matplotlib import font_manager

from hashfed.tables import printable

_FONT = "DejaVu Sans"


def wrapped(name: str, columns: int = 32) -> str:
    text = printable(name)
    width = sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
    return textwrap.fill(text, max(1, columns * len(text) // max(1, width)))


def most_lines(names: Iterable[str]) -> int:
    return max((wrapped(name).count("\n") + 1 for name in names), default=1)


def fonts_for(text: str) -> tuple[list[str], bool]:
    """The font families that draw `text` between them, and whether they have all of its characters."""
    usual = font_manager.get_font(font_manager.findfont(_FONT))
    families, lacking = [_FONT], set(map(ord, printable(text))) - usual.get_charmap().keys()
    # matplotlib's own list is cached, and so lacks a font that was installed since.
    for file in sorted(font_manager.findSystemFonts()) if lacking else ():
        with suppress(OSError, RuntimeError):
            font = font_manager.get_font(file)
            if found := lacking & font.get_charmap().keys():
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                lacking -= found
    return families, not lacking
