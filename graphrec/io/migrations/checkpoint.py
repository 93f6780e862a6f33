"""Format-1 keys of a checkpoint."""

from typing import Any

STATE_KEYS = {
    "checks": "validation_count",
    "stale": "bad_validation_count",
    "averaged": "ema_update_count",
    "best": "best_value",
    "best_check": "selected_validation",
}
GROUP_KEYS = {"learner": "online", "best": "selected"}


def migrate_checkpoint(state: dict[str, Any], groups: dict[str, Any], version: int) -> tuple[dict, dict]:
    if version > 1:
        return state, groups
    state = {key: value for key, value in state.items() if key not in ("lowest", "best_complexity")}
    return {STATE_KEYS.get(k, k): v for k, v in state.items()}, {GROUP_KEYS.get(k, k): v for k, v in groups.items()}
