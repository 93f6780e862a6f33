"""The style of the matplotlib figures, with plain-text labels and font fallback."""

import functools
import io
import logging
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

logger = logging.getLogger(__name__)

# Okabe and Ito's palette, and color maps that color-blind readers can tell apart too.
COLORS = BLUE, YELLOW, GREEN, ORANGE, PURPLE, SKY = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"]
GRAY, TEXT_COLOR = "#9AA3AD", "#1F2933"
SEQUENTIAL, DIVERGING = "Blues", "RdBu_r"

FONT = "DejaVu Sans"  # Bundled with matplotlib.
STYLE: Any = {
    "font.family": [FONT, "sans-serif"],
    "font.size": 9,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=COLORS),
    "legend.frameon": False,
    "svg.fonttype": "none",  # Keeps text searchable.
    "svg.hashsalt": "graphrec",
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
}
METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class NotebookFigure(Figure):
    """A matplotlib figure that displays in a notebook without pyplot."""

    def render(self, file_format: str) -> bytes:
        file = io.BytesIO()
        with _apply_style():
            self.savefig(file, format=file_format, dpi=170, metadata=METADATA.get(file_format))
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render("png")


@contextmanager
def create_figure(width: float, height: float) -> Iterator[NotebookFigure]:
    """Yield a figure of this size in inches, and compute its layout once on exit."""
    with _apply_style():
        figure = NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")
        FigureCanvasAgg(figure)
        yield figure
        texts = figure.findobj(Text)
        fallbacks = find_fallback_fonts(frozenset("".join(text.get_text() for text in texts)) - {"\n"})
        for text in texts if fallbacks else []:
            text.set_fontfamily([FONT, *fallbacks, "sans-serif"])
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)  # "none" leaves a placeholder, for which `savefig` draws the figure twice.


@contextmanager
def _apply_style() -> Iterator[None]:
    logger = logging.getLogger("matplotlib.font_manager")  # It logs the weight of each fallback font.
    level = logger.level
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `find_fallback_fonts` logs it once.
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)


def escape_control_characters(text: object) -> str:
    """Escape the characters that neither fonts nor XML can represent."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in str(text))


def truncate_label(text: object, limit: int = 24) -> str:
    """Shorten `text` in the middle to a width of `limit`, because similar names often differ at the end."""
    text = escape_control_characters(text)
    if get_display_width(text) <= limit:
        return text
    length = limit * len(text) // get_display_width(text)
    return f"{text[: length - length // 3 - 1]}…{text[-(length // 3) :]}"


def get_display_width(text: str) -> int:
    """Return the width of `text`, in which an East Asian wide character counts twice."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def find_fallback_fonts(characters: frozenset[str]) -> list[str]:
    """Return the installed font families that have the `characters` that FONT lacks."""
    missing = _find_missing_glyphs(str(font_manager.findfont(FONT)), characters)
    families = []
    for path in sorted(font_manager.findSystemFonts(), key=_get_font_priority) if missing else []:
        with suppress(OSError, RuntimeError, ValueError):  # a font that matplotlib cannot use
            remaining = _find_missing_glyphs(path, missing)
            if remaining < missing:
                families.append(_register_font(path))
                missing = remaining
        if not missing:
            break
    if missing:
        _log_missing_font()
    return families


def _get_font_priority(path: str) -> tuple[bool, bool, str]:
    return "regular" not in path.lower(), "sans" not in path.lower(), path


def _find_missing_glyphs(path: str, characters: frozenset[str]) -> frozenset[str]:
    font = FT2Font(path)
    return frozenset(character for character in characters if not font.get_char_index(ord(character)))


@functools.cache
def _register_font(path: str) -> str:
    font_manager.fontManager.addfont(path)  # matplotlib's own list misses fonts installed after its first use
    return FT2Font(path).family_name


@functools.cache
def _log_missing_font() -> None:
    logger.info(
        "No installed font has some characters of your names, so PNG and PDF figures show boxes for them. "
        "For Chinese, Japanese or Korean install Noto Sans CJK (`apt install fonts-noto-cjk`) and explain again."
    )
