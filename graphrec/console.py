"""Log output. It goes to stderr, so that stdout carries only results."""

import logging
from collections.abc import Mapping

from rich.console import Console

# Without markup, a column named `[bold]` or `:smile:` stays text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


class ConsoleHandler(logging.Handler):
    """Prints each record as plain text. RichHandler would wrap and pad the lines."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record), soft_wrap=True)


handler = ConsoleHandler()
_logger = logging.getLogger("graphrec")
_logger.setLevel(logging.INFO)
_logger.addHandler(handler)
_logger.propagate = False  # A handler on the root logger would print each record again.


def format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "undefined" if value is None else f"{value:,}" if type(value) is int else str(value)


def format_metrics(values: Mapping[str, object]) -> str:
    return "  ".join(f"{name} {format_value(value)}" for name, value in values.items())
