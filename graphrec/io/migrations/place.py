"""Format 1 to 2 for the next-place models."""

from typing import Any

WEIGHT_RENAMES: list[tuple[str, str]] = [
    (r"^answers\.", "targets."),
    (r"^liked\.", "preference_targets."),
    (r"^following\.", "transition_targets."),
    (r"^outside$", "outside_bias"),
    (r"^(candidate_|)units$", r"\1interval_weights"),
    (r"^reach\.", "distance_projection."),
    (r"^by_count$", "popularity_weight"),
    (r"\.from_(edge|state|match)\.", r".\1_projection."),
    (r"\.wish\.", ".query_projection."),
    (r"\.from_rivals\.", ".context_projection."),
    (r"\.narrow\.", ".bottleneck."),
]
ADDED_SETTINGS: dict[str, dict[str, Any]] = {  # The values that reproduce format-1 scores.
    "stam": {"unknown_km": 5.0, "query_gaps": 0},
    "prme-g": {"unknown_km": 5.0, "query_gaps": 0},
    "fpmc": {"unknown_km": 5.0},
    "distance2pre": {"unknown_km": 5.0},
}


def migrate_config(model: str, config: dict[str, Any]) -> dict[str, Any]:
    config = config | ADDED_SETTINGS.get(model, {})
    if model == "distance2pre":
        config["distance_bins"] = config.pop("bins", 24)
    elif model == "stam":
        config |= {key: "features" for key in ("time_gaps", "distances") if config.get(key) is False}
        config |= {} if config.get("visits") else {"memory": 2000, "hidden": 128}
    return config
