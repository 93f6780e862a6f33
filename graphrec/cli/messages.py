"""Rewrites the backticked parameter names in messages as command-line flags."""

import logging
import re
import sys
from functools import cached_property
from typing import Any

# The first two alternatives skip quoted user text.
PARAMETER = re.compile(r"""(?<!\w)'[^'\n]*'(?!\w)|(?<!\w)"[^"\n]*"|`(?P<key>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]*))?`""")


class FlagFormatter(logging.Formatter):
    def __init__(self, root: Any) -> None:
        super().__init__()
        self.root = root

    @cached_property
    def parameters(self) -> dict:
        """Those of the running command, and of train, to which any command's messages may refer."""
        subcommands = getattr(self.root, "commands", {})
        commands = [self.root, *(subcommands[name] for name in ["train", *sys.argv[1:2]] if name in subcommands)]
        return {parameter.name: parameter for command in commands for parameter in command.params}

    def format(self, record: logging.LogRecord) -> str:
        return PARAMETER.sub(self.format_parameter, super().format(record))

    def format_parameter(self, match: re.Match[str]) -> str:
        key, value = match["key"], match["value"]
        if key is None:
            return match[0]
        if (parameter := self.parameters.get(key)) is None:
            return f"--set {key}={'...' if value is None else value}"
        if parameter.param_type_name == "argument":
            return key.upper()
        return parameter.opts[0] if value is None or parameter.is_flag else f"{parameter.opts[0]} {value}"
