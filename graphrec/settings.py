"""Reading and validating flat settings."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from graphrec.errors import InputError

type Settings = dict[str, Any]


def merge_config(config: str | Path | None, overrides: Settings) -> Settings:
    """Return the settings of a YAML or JSON file, updated with those of `overrides` that are not None."""
    try:
        stored = yaml.safe_load(Path(config).expanduser().read_bytes()) or {} if config else {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the config file {config}: {error}") from None
    if not isinstance(stored, dict):
        raise InputError(f"{config} must hold lines of the form 'key: value'.")
    pairs = [*stored.items(), *overrides.items()]
    return {str(key).replace("-", "_"): value for key, value in pairs if value is not None}


def get_keys(config_class: type[BaseModel]) -> list[str]:
    """Return the keys by which users set the fields of `config_class`."""
    return [field.alias or name for name, field in config_class.model_fields.items()]


def partition_settings(settings: Settings, keys: Iterable[str]) -> tuple[Settings, Settings]:
    """Return the settings that are among `keys`, and the others."""
    selected = {key: settings[key] for key in keys if key in settings}
    return selected, {key: value for key, value in settings.items() if key not in selected}


def validate_keys(settings: Settings, known_keys: Iterable[str], subject: str = "this command") -> None:
    known_keys = list(dict.fromkeys(known_keys))
    for key in settings:
        if key not in known_keys:
            matches = difflib.get_close_matches(key, known_keys, 1)
            hint = f"Did you mean {matches[0]}?" if matches else f"The settings are {', '.join(known_keys)}."
            raise InputError(f"There is no setting {key!r} for {subject}. {hint}")


def validate_config[T: BaseModel](config_class: type[T], settings: Settings) -> T:
    validate_keys(settings, get_keys(config_class))
    try:
        return config_class.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        subject = f"`{first['loc'][0]}={first['input']!r}` is invalid" if first["loc"] else "Invalid settings"
        raise InputError(f"{subject}: {first['msg'].removeprefix('Value error, ')}.") from None
