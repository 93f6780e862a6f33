"""Format 1 to 2 for the next-item models."""

from typing import Any

WEIGHT_RENAMES: list[tuple[str, str]] = [
    (r"^enter\.", "input_norm."),
    (r"^within\.", "attribute_blocks."),
    (r"^along\.", "sequence_blocks."),
    (r"^by_rank$", "position_bias"),
    (r"^concatenated\.", "output_projection."),
    (r"^transitions\.(offsets|target|weight|shape)$", r"transitions.adjacency.\1"),
    (r"^deeper_(item|user)s\.", r"\1_layers."),
    (r"^over_(item|depth)s\.", r"\1_attention."),
]


def migrate_config(model: str, config: dict[str, Any]) -> dict[str, Any]:
    """Add the later settings whose defaults depend on the data, and reset those that the binary loss ignored."""
    if "lookahead" in config:
        config = {"baskets": False} | ({"neighbors": 0, "id_dropout": 0.0} if "crossing" in config else {}) | config
    return config | {"negatives": 512, "lookahead": 0.0} if config.get("loss") == "binary" else config
