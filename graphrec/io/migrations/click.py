"""Format 1 to 2: `(regex, replacement)` pairs for the weight keys of the click models, applied in order."""

from typing import Any

WEIGHT_RENAMES: list[tuple[str, str]] = [
    (r"^tally\.one_click$", "tally.pseudo_counts"),
    (r"^tally\.", "count_features."),
    (r"\.embedding\.profiles\.", ".embedding.spectral."),
    (r"^neighbours\.usual$", "neighbours.item_mean_label"),
    (r"^neighbours\.", "item_knn."),
    (r"^history\.by_rank$", "history.position_bias"),
    (r"^history\.by_age$", "history.time_bias"),
    (r"^history\.mix\.", "history.output_mlp."),
    (r"^project\.", "skip_projection."),
    (r"^refine\.", "node_mlp."),
    (r"^cross\.", "cross_attention."),
    (r"^on_edge\.", "edge_embedding."),
    (r"^fuse\.", "output_mlp."),
]


def migrate_config(model: str, config: dict[str, Any]) -> dict[str, Any]:
    """Add the later settings explicitly, because a resumed training would take their current defaults."""
    if "first_order" in config:
        config = {"segments": 0, "edge_features": False} | config
    return config | {"prune_from": min(config["prune_from"], 1)} if "prune_from" in config else config


def add_weights(weights: dict[str, Any]) -> dict[str, Any]:
    """Give the edge features' calibration factors the value 0, and mark the pairs of `edgeselect` as untested."""
    weights = dict(weights)
    if (calibration := weights.get("calibration")) is not None:
        weights["calibration"] = calibration.new_tensor([*calibration.tolist(), 0, 0])
    if weights.pop("pruning_cost", None) is not None:
        num_layers = sum(key.endswith(".alpha") for key in weights)
        weights["similarity_weights.0"] = weights["bias"].new_ones(num_layers)
        weights["q_value"] = weights["selections.0.edge_mask"].double() * 0 - 1
    return weights
