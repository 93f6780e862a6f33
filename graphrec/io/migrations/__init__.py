"""Converts the manifests and weights of earlier formats to the current format."""

import re
from typing import Any

from graphrec.io.migrations import click, common, interest, place, sequence

TASK_MODULES = {"ctr": click, "next-item": sequence, "next-place": place, "interest": interest}
SCHEMA_KEYS = {
    "left_out": "excluded_columns",
    "dated": "has_timestamps",
    "carried": "item_attribute_columns",
    "notes": "messages",
}
FIELD_KEYS = {"kind": "field_type", "owner": "entity_type", "follows": "determined_by"}
NODE_KEYS = {"trained": "num_train_nodes", "listed": "num_catalog_nodes"}


def migrate_manifest(content: dict[str, Any], artifact_type: str, version: int) -> dict[str, Any]:
    """Return `content`, which was stored in format `version`, with the current keys."""
    if version == 1 and isinstance(content.get("config"), dict):
        for family in (click, interest, place, sequence):
            content = content | {"config": family.migrate_config(content.get("model", ""), content["config"])}
        return content
    # Formats that version 1 did not store take the schema's defaults, which read tables as version 1 did.
    if version > 1 or artifact_type != "dataset":
        return content
    try:
        schema = _rename_keys(content["schema"], SCHEMA_KEYS)
        schema["fields"] = [_rename_keys(field, FIELD_KEYS) for field in schema["fields"]]
        schema["excluded_columns"] = {
            column: "ignored" if reason == "--ignore" else reason
            for column, reason in schema["excluded_columns"].items()
        }
        nodes = {role: _rename_keys(entry, NODE_KEYS) for role, entry in content["nodes"].items()}
    except (KeyError, TypeError, AttributeError):
        return content  # Dataset.open reports the corrupt manifest.
    return content | {"schema": schema, "nodes": nodes}


def migrate_weights[T](weights: dict[str, T], task: str, version: int) -> dict[str, T]:
    """Return `weights`, which were stored in format `version`, with the current keys."""
    if version == 1:
        for pattern, replacement in [*common.WEIGHT_RENAMES, *TASK_MODULES[task].WEIGHT_RENAMES]:
            weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return click.add_weights(weights) if version == 1 and task == "ctr" else weights


def _rename_keys(content: dict[str, Any], new_keys: dict[str, str]) -> dict[str, Any]:
    return {new_keys.get(key, key): value for key, value in content.items()}
